"""Each benchmark's own formats. Tiny-ImageNet and CIFAR-100 go through their builders instead."""

import gzip
import shutil
import struct
import zipfile

import formats
import numpy as np
import pytest
from formats import CIFAR, NAMES, pack, parse, write
from PIL import Image

from drsjax.errors import UserError


def assert_holds(dataset, x_train, x_test):
    np.testing.assert_equal(dataset[:4], (x_train, CIFAR["y_train"], x_test, CIFAR["y_test"]))


def assert_is_grey(dataset):
    assert_holds(dataset, formats.grey("train")[..., None], formats.grey("test")[..., None])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("form", ["folder", "gztar", "zip"])
def test_cifar10(binary, form, tmp_path):
    dataset = parse("cifar10", pack(formats.cifar10(tmp_path, binary), form))
    assert_holds(dataset, CIFAR["x_train"], CIFAR["x_test"])
    assert dataset.class_names == NAMES


@pytest.mark.parametrize("pickled", [True, False])
@pytest.mark.parametrize("folder", ["imagenet", "unpacked", "."])
def test_downsampled_imagenet(pickled, folder, tmp_path):
    formats.downsampled_imagenet(tmp_path, pickled)
    assert_holds(parse("imagenet", tmp_path / folder), CIFAR["x_train"], CIFAR["x_test"])


@pytest.mark.parametrize("val_by_class", [True, False])
def test_an_imagenet_folder(val_by_class, tmp_path):
    contents, lines = {}, ["ImageId,PredictionString"]
    for i, (wnid, colour) in enumerate(sorted(formats.WNIDS.items())):
        photo = Image.new("RGB", (90 + i, 70), colour).convert(("CMYK", "RGB", "L")[i])
        contents[f"train/{wnid}/{wnid}_1.JPEG"] = formats.encoded(photo, "JPEG")
        contents[f"val/{wnid * val_by_class}/val_{i}.JPEG"] = formats.encoded(photo, "TIFF")
        lines.append(f"val_{i},{wnid} 1 2 3 4")
    if not val_by_class:
        contents["LOC_val_solution.csv"] = "\n".join(lines).encode()
    dataset = parse("imagenet", write(tmp_path, contents))
    colours = [colour for _, colour in sorted(formats.WNIDS.items())]
    assert dataset.x_train.shape == dataset.x_test.shape == (3, 32, 32, 3)
    np.testing.assert_allclose(
        [x[:, 9, 9] for x in (dataset.x_train, dataset.x_test)], [colours] * 2, atol=2
    )


def test_mnist_packed_unpacked_or_both(tmp_path):
    folder = formats.mnist(tmp_path)
    assert_is_grey(parse("mnist", folder))
    packed = list(folder.iterdir())
    write(folder, {p.stem.replace("-idx", ".idx"): gzip.decompress(p.read_bytes()) for p in packed})
    assert_is_grey(parse("mnist", folder))
    for path in packed:
        path.unlink()
    assert parse("fashion_mnist", folder).class_names == (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
    )


def test_emnist_is_turned_upright_and_by_class_is_chosen(tmp_path):
    assert parse("emnist", formats.emnist(tmp_path, "balanced")).class_names == tuple("1DPb")
    with pytest.raises(UserError, match="give ByClass, or a folder of one"):
        parse("emnist", formats.emnist(tmp_path, "bymerge"))
    assert_is_grey(parse("emnist", pack(formats.emnist(tmp_path), "zip")))


@pytest.mark.parametrize(("users", "kind"), [(["f0_1", "f1_1"], "writer"), (["7", "12"], "shard")])
def test_leaf(users, kind, tmp_path):
    folder = write(formats.leaf(tmp_path, users), {"all_data/all_data_0.json": b"not read"})
    dataset, order = parse("emnist", folder), np.r_[0:12:2, 1:12:2]
    np.testing.assert_array_equal(dataset.x_train[..., 0], formats.grey("train")[order])
    np.testing.assert_equal(
        (dataset.y_train, dataset.groups.train), (CIFAR["y_train"][order], order % 2)
    )
    assert (dataset.class_names, *dataset.groups[:2]) == (tuple("1DPb"), kind, tuple(users))


def test_unsplit_leaf_tests_a_fifth_of_each_writer(tmp_path):
    content = formats.leaf_json(formats.grey("test"), CIFAR["y_test"], ["f1", "f2"])
    dataset = parse("emnist", write(tmp_path, {"all_data_0.json": content}) / "all_data_0.json")
    assert np.bincount(dataset.groups.test).tolist() == [4, 4]


@pytest.mark.parametrize("form", ["folder", "zip", "kaggle"])
def test_celeba(form, tmp_path):
    folder = formats.celeba(tmp_path)
    if form == "zip":
        pack(folder / "img_align_celeba", "zip")
        shutil.rmtree(folder / "img_align_celeba")
    if form == "kaggle":
        lines = (folder / "list_attr_celeba.txt").read_text().splitlines()
        rows = [
            '"image_id";"Bald";"Smiling";"Young"',
            *(";".join(line.split()) for line in lines[2:]),
        ]
        (folder / "list_attr_celeba.txt").rename(folder / "list_attr_celeba.csv").write_text(
            "\n".join(rows)
        )
    dataset = parse("celeba", folder)
    assert (dataset.class_names, dataset.x_test.shape) == (
        ("not smiling", "smiling"),
        (8, 32, 32, 3),
    )
    for x, y, people in (
        (*dataset[:2], dataset.groups.train),
        (*dataset[2:4], dataset.groups.test),
    ):
        np.testing.assert_allclose(x[:, 9, 9, :2], np.c_[250 * y, 60 * people], atol=3)


def test_casia(tmp_path):
    dataset = parse("casia", formats.casia(tmp_path))
    assert (dataset.class_names, len(dataset.x_train)) == (("!", "A", "啊", "座"), 12)
    wide, tall = np.full((2, 32, 32), 255)
    wide[12:20], tall[:, 12:20] = 0, 100
    np.testing.assert_equal(
        (dataset.x_test[:2, ..., 0], dataset.y_test), ([wide, tall], [2, 3, 0, 1])
    )
    another = formats.gnt(*((name, np.full((4, 4), i)) for i, name in enumerate("啊座!A")))
    unsplit = parse("casia", write(tmp_path / "train", {"1004-f.gnt": another}))
    assert sorted(set(unsplit.y_test)) == [0, 1, 2, 3]


def test_omniglot_tests_on_unseen_drawers(tmp_path):
    dataset = parse("omniglot", pack(formats.omniglot(tmp_path), "zip"))
    assert dataset.class_names[1:3] == ("Greek/character02", "Latin/character01")
    drawers = [np.rint(21 * (1 - x.mean((1, 2, 3)) / 255)).tolist() for x in dataset[:4:2]]
    assert drawers == [[1, 2, 15] * 4, [16, 20] * 4]


LABELS, SHARD = "t10k-labels-idx1-ubyte.gz", "test/all_data_0_keep_0_test_9.json"


@pytest.mark.parametrize(
    ("name", "make", "file", "content", "cause"),
    [
        ("mnist", formats.mnist, LABELS, formats.idx(np.zeros(7)), "has 40 images but .* 7 labels"),
        ("mnist", formats.mnist, LABELS, b"<html>", "is not an IDX file"),
        ("mnist", formats.mnist, LABELS, formats.idx(np.zeros(40)) + b"0", "truncated or damaged"),
        ("mnist", formats.mnist, f"other/{LABELS}", formats.idx(np.zeros(40)), "holds both"),
        (
            "mnist",
            formats.mnist,
            "t10k-images-idx3-ubyte.gz",
            struct.pack(">4I", 2051, 10**9, 28, 28),
            "the limit is 4 GiB",
        ),
        (
            "emnist",
            formats.leaf,
            SHARD,
            b'{"user_data": {"f": {"x": [[0]], "y": [1]}}}',
            "x of shape",
        ),
        (
            "emnist",
            formats.leaf,
            SHARD,
            formats.leaf_json(np.full((1, 784), np.nan), np.ones(1), ["f"]),
            "outside 0 to 1",
        ),
        ("emnist", formats.leaf, SHARD, b"[]", "not whole LEAF JSON"),
        ("celeba", formats.celeba, "identity_CelebA.txt", b"000001.jpg 5", "line for .*000002.jpg"),
        ("celeba", formats.celeba, "img_align_celeba.zip", b"<html>", "whole zip"),
        ("casia", formats.casia, "1005-f.gnt", formats.gnt(("A", np.ones((3, 3))))[:-1], "byte 0"),
        ("casia", formats.casia, "1005-f.gnt", b"", "is empty"),
        ("cifar10", formats.cifar10, "test_batch.bin", b"123", "is truncated"),
        (
            "imagenet",
            formats.downsampled_imagenet,
            "train_data_batch_3.npz",
            formats.npz(x=[1]),
            "data and labels",
        ),
        (
            "imagenet",
            formats.downsampled_imagenet,
            "train_data_batch_3.npz",
            formats.npz(data=np.ones((2, 12)), labels=[1]),
            "1 labels",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(name, make, file, content, cause, tmp_path):
    with pytest.raises(UserError, match=cause) as error:
        parse(name, write(make(tmp_path), {file: content}))
    assert file in str(error.value)


@pytest.mark.parametrize(
    "name", ["cifar10", "imagenet", "mnist", "emnist", "celeba", "casia", "omniglot"]
)
def test_the_wrong_data_is_refused(name, tmp_path):
    with pytest.raises(UserError, match=r"expected|has no IDX file"):
        parse(name, formats.cifar_binary(tmp_path))


def test_casia_never_trains_on_its_test_writers(tmp_path):
    folder = formats.casia(tmp_path)
    (folder / "Gnt1.1TrainPart1.zip").unlink()
    with pytest.raises(UserError, match="only CASIA's test writers"):
        parse("casia", folder)
    with zipfile.ZipFile(folder / "HWDB1.1trn_gnt.zip", "w") as archive:
        archive.writestr("HWDB1.1trn_gnt.alz", b"ALZ\1")
    with pytest.raises(UserError, match=r"trn_gnt\.alz is an archive that drsjax can't open"):
        parse("casia", folder)
    (tmp_path / "train").rename(folder / "train")
    assert len(parse("casia", folder).x_train) == 12
