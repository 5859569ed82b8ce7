"""Small archives in the official formats, read from disk and from a loopback server."""

import functools
import hashlib
import http.server
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import formats
import numpy as np
import pytest
from formats import (
    CIFAR,
    NAMES,
    WNIDS,
    cifar_binary,
    cifar_python,
    jpeg,
    load,
    pack,
    tiny_imagenet,
    write,
)
from tensorflow_datasets.core.utils import gcs_utils

from drsjax import cli
from drsjax._registry import DATASETS
from drsjax.data.decoding import files
from drsjax.data.sources import builders, cache, catalog, reading
from drsjax.errors import UserError

cached = functools.partial(load, cached=True)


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


@pytest.mark.slow
def test_thousands_of_examples_come_back_whole_and_in_order(tmp_path, rng):
    records = rng.integers(0, 100, (2500, 3074), np.uint8)
    contents = {"train.bin": records.tobytes(), "test.bin": records[::-1].tobytes()}
    dataset = cached("cifar100", write(tmp_path / "large", contents))
    np.testing.assert_array_equal(dataset.y_train, records[:, 1])
    np.testing.assert_array_equal(dataset.x_train[..., 0].reshape(-1, 1024), records[:, 2:1026])
    np.testing.assert_array_equal(dataset.x_test, dataset.x_train[::-1])


def test_a_split_stored_in_parts_comes_back_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(builders, "_PART_BYTES", 3 * 3072)
    assert_is_cifar(cached("cifar100", cifar_binary(tmp_path)))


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
    assert len(cached("tiny_imagenet", folder).class_names) == 3
    shutil.rmtree(folder / "train/n02")
    assert cached("tiny_imagenet", folder).class_names == ("n01 blue whale", "n03 stone")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train/n01/images/n01_1.JPEG", jpeg((1, 2, 3))[:300], "n01_1.JPEG is not a whole image"),
        ("val/val_annotations.txt", b"", "val_0.JPEG .* has no line in val/val_annotations.txt"),
        ("copy/train/n01/images/n01_1.JPEG", jpeg((1, 2, 3)), "holds both"),
    ],
    ids=["corrupt", "unlabelled", "twice"],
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
    with pytest.raises(UserError, match=r"train is not a pickle of.*mkdir"):
        load("cifar100", folder)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Puts files under site/ on a loopback server, in the place of a builder's official ones."""
    site = tmp_path / "site"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def start(name, *paths):
            downloads = tuple(
                catalog.Download(
                    f"http://127.0.0.1:{server.server_port}/{path.relative_to(site)}",
                    path.stat().st_size,
                    hashlib.sha256(path.read_bytes()).hexdigest(),
                )
                for path in paths
            )
            source = DATASETS[name]
            assert {file.name for file in downloads} == {file.name for file in source.downloads}
            monkeypatch.setitem(DATASETS, name, source._replace(downloads=downloads))

        yield start
        server.shutdown()


@pytest.fixture
def served(serve, tmp_path):
    archive = pack(cifar_binary(tmp_path / "site"), "gztar")
    serve("cifar100", archive)
    return archive


def _packed_as(folder, name, form):
    return pack(folder, form).rename(folder.with_name(name))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("cifar10", lambda s: [_packed_as(formats.cifar10(s), "cifar-10-binary.tar.gz", "gztar")]),
        ("tiny_imagenet", lambda site: [pack(tiny_imagenet(site), "zip")]),
        ("mnist", lambda site: list(formats.mnist(site).iterdir())),
        ("fashion_mnist", lambda site: list(formats.mnist(site).iterdir())),
        ("emnist", lambda site: [pack(formats.emnist(site), "zip")]),
        (
            "omniglot",
            lambda site: [
                _packed_as(formats.omniglot(site), "images_evaluation.zip", "zip"),
                pack(formats.omniglot(site), "zip"),
            ],
        ),
    ],
)
def test_a_download_equals_a_local_copy(name, make, serve, tmp_path):
    paths = make(tmp_path / "site")
    serve(name, *paths)
    np.testing.assert_equal(load(name), load(name, paths[0].parent if paths[1:] else paths[0]))


def test_the_official_checksums_are_those_that_tfds_ships():
    folder = Path(gcs_utils.__file__).parents[2] / "url_checksums"
    for name in ("cifar10", "cifar100", "mnist", "fashion_mnist", "emnist", "omniglot"):
        rows = {
            tuple(line.split()[:3]) for line in (folder / f"{name}.txt").read_text().splitlines()
        }
        assert {tuple(map(str, file[:3])) for file in DATASETS[name].downloads} <= rows


@pytest.mark.parametrize("name", ["imagenet", "celeba", "casia", "custom"])
def test_data_that_cannot_be_downloaded_asks_for_a_path(name):
    with pytest.raises(UserError, match=f"{name} needs --config.data.path: a"):
        load(name)


def test_the_cache_keeps_groups_validation_notes_and_floats(tmp_path, rng):
    contents = {
        f"{task}/{split}/{label}/0.png": formats.encoded(rng.integers(0, 900, (5, 7), np.uint16))
        for task in ("é", "ß")
        for split in ("train", "val", "test")
        for label in "ab"
    }
    folder = write(tmp_path / "deep", contents | {"notes.txt": b""})
    expected = formats.parse("custom", folder)
    assert (expected.x_train.dtype, expected.num_validation, len(expected.notes)) == ("f4", 4, 1)
    for _ in range(2):
        np.testing.assert_equal(cached("custom", folder), expected._replace(from_files=True))


@pytest.mark.parametrize("hashed_bytes", [0, 2**31])
def test_a_change_that_keeps_size_and_date_is_seen(hashed_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_HASHED_BYTES", hashed_bytes)
    path = cifar_binary(tmp_path) / "train.bin"
    assert_is_cifar(cached("cifar100", path.parent))
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached("cifar100", path.parent).x_train[-1, -1, -1, -1] == 255


def test_data_that_changes_during_a_build_is_not_cached(tmp_path, monkeypatch):
    folder, parse = cifar_binary(tmp_path), reading.Origin.read

    def changing(self):
        write(folder, {"fine_label_names.txt": b"a b c d"})
        return parse(self)

    with monkeypatch.context() as patch:
        patch.setattr(reading.Origin, "read", changing)
        with pytest.raises(UserError, match="changed while it was being read"):
            cached("cifar100", folder)
    assert_is_cifar(cached("cifar100", cifar_binary(tmp_path)))


KILLED_IN_A_BUILD = """
import os, sys
from pathlib import Path
from drsjax.data.sources import builders, reading
builders._PART_BYTES, generate, calls = 3 * 3072, builders.DrsjaxImages._generate_examples, []
def dying(self, *columns):
    calls.append(1)
    if len(calls) == 3:
        os._exit(9)
    yield from generate(self, *columns)
builders.DrsjaxImages._generate_examples = dying
builders.load(reading.Origin("cifar100", Path(sys.argv[1]), 0))
"""


def test_a_killed_build_is_not_taken_for_complete(tmp_path):
    folder, root = cifar_binary(tmp_path), cache.own_data()
    assert subprocess.run([sys.executable, "-c", KILLED_IN_A_BUILD, folder]).returncode == 9
    assert any(root.glob("*/*/incomplete*/*array_record*"))
    assert_is_cifar(cached("cifar100", folder))
    assert not any(root.glob("*/*/incomplete*"))


@pytest.mark.parametrize("name", ["*train0.array_record*", "metadata.json", "dataset_info.json"])
def test_a_damaged_cache_is_named(name, tmp_path):
    folder = cifar_binary(tmp_path)
    cached("cifar100", folder)
    os.truncate(next(cache.own_data().rglob(name)), 20)
    with pytest.raises(UserError, match=r"the cache .* is damaged; delete it"):
        cached("cifar100", folder)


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


def test_an_interrupted_download_is_not_taken_for_complete(served, monkeypatch):
    def hang_up(_, source, target):
        target.write(source.read(1000))

    with monkeypatch.context() as patch:
        patch.setattr(http.server.SimpleHTTPRequestHandler, "copyfile", hang_up)
        with pytest.raises(UserError, match="could not get"):
            load("cifar100")
    assert_is_cifar(load("cifar100"))


def test_the_switch_for_cloud_look_ups_still_exists():
    assert "_is_gcs_disabled" in Path(gcs_utils.__file__).read_text()


def files_under(*folders):
    return sorted(path for folder in folders for path in folder.rglob("*"))


def test_a_read_only_tfds_folder_is_only_read(served, tmp_path):
    (root := tmp_path / "tfds").mkdir(mode=0o555)
    assert_is_cifar(load("cifar100"))
    assert not files_under(root)
    root.chmod(0o755)
    shutil.move(cache.home() / "tensorflow_datasets" / "drsjax", root)
    shutil.rmtree(cache.home())
    served.unlink()
    before = files_under(root)
    assert_is_cifar(load("cifar100"))
    assert files_under(root, cache.home()) == before


def test_without_array_record_a_download_is_read_uncached(served, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "array_record", None)
    assert_is_cifar(load("cifar100"))
    assert not (tmp_path / "tfds" / "drsjax").exists()


def test_clearing_deletes_own_data_and_keeps_the_downloads(served, tmp_path, capsys):
    load("cifar100")
    official = files_under(tmp_path / "tfds")
    folder = formats.image_folder(tmp_path, "{name}")
    np.testing.assert_equal(cached("custom", folder), load("custom", folder))
    (own,) = cache.own_data().glob("*/")
    assert cache.own_data().stat().st_mode & 0o077 == 0
    shutil.copytree(own, tmp_path / "tfds" / "drsjax" / own.name)  # as release 0.9.0 kept it
    assert cli.main(["clear-cache"]) == 0
    assert capsys.readouterr().out.count("Deleted") == 2
    assert (files_under(tmp_path / "tfds"), own.exists()) == (official, False)


def test_a_cache_without_room_gets_one_line(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise RuntimeError("write() failed: No space left on device; writing train0")

    monkeypatch.setattr(builders.DrsjaxImages, "download_and_prepare", no_room)
    with pytest.raises(UserError, match=r"can't write the cache in .*No space left on device$"):
        cached("cifar100", cifar_binary(tmp_path))
