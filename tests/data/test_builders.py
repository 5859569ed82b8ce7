"""Small archives in the official formats, read from disk and from a loopback server."""

import functools
import hashlib
import http.server
import io
import os
import pickle
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import toy
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from drsjax import data
from drsjax.data import builders
from drsjax.errors import UserError
from drsjax.settings import DataSettings

CIFAR = toy.arrays((3,) * 4, side=32)
NAMES = ("apple", "bear", "cloud", "dolphin")
WNIDS = {"n02": (200, 30, 30), "n01": (20, 60, 220), "n03": (90, 90, 90)}


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def pack(folder, form):
    if form == "folder":
        return folder
    return Path(shutil.make_archive(str(folder), form, folder.parent, folder.name))


def planes(split):
    return CIFAR[f"x_{split}"].transpose(0, 3, 1, 2).reshape(-1, 3072)


def cifar_binary(root):
    contents = {"fine_label_names.txt": "\r\n".join(NAMES).encode()}
    for split in ("train", "test"):
        labels = CIFAR[f"y_{split}"][:, None]
        records = np.hstack([0 * labels + 19, labels, planes(split)])
        contents[f"{split}.bin"] = records.astype(np.uint8).tobytes()
    return write(root / "cifar-100-binary", contents)


def cifar_python(root, protocol=2):
    contents = {"meta": {b"fine_label_names": [name.encode() for name in NAMES]}}
    for split in ("train", "test"):
        contents[split] = {b"data": planes(split), b"fine_labels": CIFAR[f"y_{split}"].tolist()}
    pickles = {name: pickle.dumps(value, protocol) for name, value in contents.items()}
    return write(root / "cifar-100-python", pickles)


def jpeg(colour, side=64):
    buffer, image = io.BytesIO(), Image.new("RGB", (side, side), colour)
    (image.convert("L") if len(set(colour)) == 1 else image).save(buffer, "JPEG")
    return buffer.getvalue()


def tiny_imagenet(root, val_by_class=False):
    contents = {
        "words.txt": b"n00\tentity\nn01\tblue whale, rorqual\nn02\ttomato\nn03\tstone\n",
        "test/images/test_0.JPEG": b"unlabelled, so never read",
        "train/n01/images/._n01_0.JPEG": b"macOS",
        "train/.DS_Store": b"macOS",
    }
    lines = []
    for number, (wnid, colour) in enumerate(WNIDS.items()):
        contents |= {f"train/{wnid}/images/{wnid}_{i}.JPEG": jpeg(colour) for i in range(3)}
        contents[f"val/{wnid if val_by_class else 'images'}/val_{number}.JPEG"] = jpeg(colour)
        lines.append(f"val_{number}.JPEG\t{wnid}\t0\t0\t63\t63\r\n")
    if not val_by_class:
        contents["val/val_annotations.txt"] = "".join(lines).encode("utf-8-sig")
    return write(root / "tiny-imagenet-200", contents)


def load(name, path="", **settings):
    return data.load(DataSettings(name=name, path=str(path), **settings))


def assert_is_cifar(dataset):
    for name, expected in CIFAR.items():
        np.testing.assert_array_equal(getattr(dataset, name), expected)
    assert dataset.class_names == NAMES


@pytest.mark.parametrize("form", ["folder", "gztar"])
@pytest.mark.parametrize(
    "make", [cifar_binary, cifar_python, functools.partial(cifar_python, protocol=4)]
)
def test_cifar100(make, form, tmp_path):
    assert_is_cifar(load("cifar100", pack(make(tmp_path), form)))
    assert "tensorflow" not in sys.modules


def test_thousands_of_examples_come_back_whole_and_in_order(tmp_path, rng):
    records = rng.integers(0, 100, (2500, 3074), np.uint8)
    contents = {"train.bin": records.tobytes(), "test.bin": records[::-1].tobytes()}
    dataset = load("cifar100", write(tmp_path / "large", contents))
    np.testing.assert_array_equal(dataset.y_train, records[:, 1])
    np.testing.assert_array_equal(dataset.x_train[..., 0].reshape(-1, 1024), records[:, 2:1026])
    np.testing.assert_array_equal(dataset.x_test, dataset.x_train[::-1])


def test_a_split_stored_in_parts_comes_back_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(builders, "_PART_BYTES", 3 * 3072)
    assert_is_cifar(load("cifar100", cifar_binary(tmp_path)))


@pytest.mark.parametrize(
    ("form", "val_by_class", "size"),
    [("zip", False, 32), ("folder", False, 64), ("folder", True, 32)],
)
def test_tiny_imagenet(form, val_by_class, size, tmp_path):
    path = pack(tiny_imagenet(tmp_path, val_by_class), form)
    dataset = load("tiny_imagenet", path, image_size=size)
    assert dataset.class_names == ("n01 blue whale", "n02 tomato", "n03 stone")
    assert dataset.x_train.shape == (9, size, size, 3)
    colours = np.array([WNIDS[wnid] for wnid in sorted(WNIDS)])
    np.testing.assert_allclose(dataset.x_train.mean((1, 2)), colours[dataset.y_train], atol=2)
    np.testing.assert_allclose(dataset.x_test.mean((1, 2)), colours[dataset.y_test], atol=2)


def test_changed_data_is_not_served_from_the_cache(tmp_path):
    folder = tiny_imagenet(tmp_path)
    assert len(load("tiny_imagenet", folder).class_names) == 3
    shutil.rmtree(folder / "train/n02")
    assert load("tiny_imagenet", folder).class_names == ("n01 blue whale", "n03 stone")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train/n01/images/n01_1.JPEG", jpeg((1, 2, 3))[:300], "n01_1.JPEG is not a whole image"),
        ("train/n01/images/n01_1.JPEG", jpeg((1, 2, 3), 32), "n01_1.JPEG is 32x32"),
        ("val/val_annotations.txt", b"", "val_0.JPEG has no line in val/val_annotations.txt"),
        ("copy/train/n01/images/n01_1.JPEG", jpeg((1, 2, 3)), "holds both"),
    ],
    ids=["corrupt", "small", "unlabelled", "twice"],
)
def test_a_bad_tiny_imagenet_file_is_named(name, content, cause, tmp_path):
    with pytest.raises(UserError, match=f"tiny-imagenet-200: .*{cause}"):
        load("tiny_imagenet", write(tiny_imagenet(tmp_path), {name: content}))


@pytest.mark.parametrize("form", ["zip", "gztar"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_archive_is_named(form, share, tmp_path):
    archive = pack(cifar_binary(tmp_path), form)
    os.truncate(archive, int(archive.stat().st_size * share))
    with pytest.raises(UserError, match=archive.name):
        load("cifar100", archive)


def test_the_wrong_dataset_is_named(tmp_path):
    with pytest.raises(UserError, match="not CIFAR-100"):
        load("cifar100", tiny_imagenet(tmp_path))
    with pytest.raises(UserError, match="not Tiny-ImageNet"):
        load("tiny_imagenet", cifar_binary(tmp_path))


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    folder = write(cifar_python(tmp_path), {"train": pickle.dumps(MakesAFolder())})
    with pytest.raises(UserError, match=r"not a CIFAR-100 pickle.*mkdir"):
        load("cifar100", folder)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A CIFAR archive on a loopback server, in the official one's place."""
    archive = pack(cifar_binary(tmp_path / "site"), "gztar")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        builder = builders.DrsjaxCifar100
        monkeypatch.setattr(builder, "URL", f"http://127.0.0.1:{server.server_port}/{archive.name}")
        monkeypatch.setattr(builder, "SIZE", archive.stat().st_size)
        monkeypatch.setattr(builder, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
        yield archive
        server.shutdown()


def test_downloads_once(served):
    assert_is_cifar(load("cifar100"))
    served.unlink()
    assert_is_cifar(load("cifar100"))


@pytest.mark.parametrize(
    ("damage", "cause"), [(Path.unlink, "404"), (lambda p: os.truncate(p, 99), "checksum")]
)
def test_a_failed_download_says_what_to_do_and_that_works(damage, cause, served):
    content = served.read_bytes()
    damage(served)
    with pytest.raises(
        UserError, match=f"{cause}.*Download http://127.0.0.1.*/{served.name}"
    ) as error:
        load("cifar100")
    target = Path(str(error.value).partition("put it at ")[2].partition(", or")[0])
    target.write_bytes(content)
    assert_is_cifar(load("cifar100"))


def test_the_switch_for_cloud_look_ups_still_exists():
    assert "_is_gcs_disabled" in Path(gcs_utils.__file__).read_text()
