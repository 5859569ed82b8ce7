"""Seeded properties: what is written reads back, and damage is never misread or a crash."""

import gzip
import io
from pathlib import PurePosixPath

import formats
import numpy as np
import pytest
from formats import pack, parse

from drsjax import data
from drsjax.data.decoding import decoders, files, npz
from drsjax.data.readers import casia, idx
from drsjax.errors import UserError


def in_memory(content):
    return files.File(PurePosixPath("file"), len(content), lambda: io.BytesIO(content))


@pytest.mark.parametrize("seed", range(10))
def test_idx_reads_back_and_every_cut_is_refused(seed):
    rng = np.random.default_rng(seed)
    array = rng.integers(0, 256, rng.integers(1, 5, rng.choice([1, 3])), np.uint8)
    for content in (formats.idx(array), gzip.compress(formats.idx(array))):
        np.testing.assert_array_equal(idx.array(in_memory(content), array.ndim), array, strict=True)
        for size in range(len(content)):
            with pytest.raises(UserError):
                idx.array(in_memory(content[:size]), array.ndim)


@pytest.mark.parametrize("seed", range(10))
def test_gnt_reads_back_and_every_cut_within_a_record_is_refused(seed):
    rng = np.random.default_rng(seed)
    characters = rng.choice(list("啊座齄丂z9、"), 4).tolist()
    samples = [(c, rng.integers(0, 256, (*rng.integers(1, 7, 2), 1))) for c in characters]
    content = formats.gnt(*((c, bitmap[..., 0]) for c, bitmap in samples))
    np.testing.assert_equal(list(casia.records(in_memory(content))), samples)
    for size in set(range(len(content))) - set(np.cumsum([10 + b.size for _, b in samples])):
        with pytest.raises(UserError):
            list(casia.records(in_memory(content[:size])))


def damaged(content, rng, cut_only=False):
    """Cut short, or with a byte changed: near either end, where headers are, or anywhere."""
    place = int(rng.choice([rng.integers(len(content)), rng.integers(-200, 200)])) % len(content)
    if cut_only or rng.random() < 0.3:
        return content[:place]
    return content[:place] + bytes([content[place] ^ rng.integers(1, 256)]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("name", "make", "checksummed"),
    [
        ("cifar10", formats.cifar10, False),
        ("cifar10", lambda root: formats.cifar10(root, binary=False), False),
        ("cifar10", lambda root: pack(formats.cifar10(root), "gztar"), True),
        ("cifar10", lambda root: pack(formats.cifar10(root), "tar"), False),
        ("mnist", formats.mnist, True),
        ("emnist", lambda root: pack(formats.emnist(root), "zip"), True),
        ("emnist", formats.leaf, False),
        ("celeba", lambda root: formats.celeba(root, 6), False),
        ("casia", formats.casia, False),
        ("imagenet", formats.downsampled_imagenet, False),
        ("omniglot", lambda root: pack(formats.omniglot(root), "zip"), False),
    ],
)
def test_damage_gives_a_message_or_a_dataset(name, make, checksummed, tmp_path, rng):
    source = make(tmp_path)
    whole, refusals = parse(name, source), 0
    paths = sorted(p for p in source.rglob("*") if p.is_file()) if source.is_dir() else [source]
    for _ in range(60):
        path = rng.choice(paths)
        content = path.read_bytes()
        # One changed byte can make a pickle ask for gigabytes.
        path.write_bytes(damaged(content, rng, cut_only=content[:1] == b"\x80"))
        try:
            found = parse(name, source)
        except UserError:
            refusals += 1
        else:
            assert found.x_train.shape[1:] == whole.x_train.shape[1:]
            if checksummed:
                np.testing.assert_equal(found[:4], whole[:4])
        path.write_bytes(content)
    assert refusals >= 5


def test_a_damaged_npz_is_refused_or_unharmed(rng):
    arrays = {"x": rng.normal(size=(10, 3)), "y": np.arange(10) % 2}
    content, whole, refusals = formats.npz(**arrays), data.from_arrays(**arrays), 0
    for _ in range(1000):
        try:
            found = data.from_arrays(**npz.load(io.BytesIO(damaged(content, rng))))
        except UserError:
            refusals += 1
        else:
            np.testing.assert_equal(found[:4], whole[:4])
    assert refusals > 500


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP"])
@pytest.mark.filterwarnings("ignore:::PIL")
def test_a_cut_image_is_refused_or_unharmed(form, rng):
    content = formats.encoded(rng.integers(0, 256, (6, 8, 3), np.uint8), form)
    whole, refusals = decoders.decode(content, "file"), 0
    for size in range(0, len(content), 3):
        try:
            np.testing.assert_array_equal(decoders.decode(content[:size], "file"), whole)
        except UserError:
            refusals += 1
    assert refusals > len(content) / 6
