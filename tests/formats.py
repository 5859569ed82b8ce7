"""Writes small datasets in the official file formats, each from its specification."""

import gzip
import io
import json
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import toy
from PIL import Image

from drsjax import data
from drsjax._registry import DATASETS
from drsjax.data import holdout
from drsjax.data.decoding import files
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


def load(name, path="", cached=False, **settings):
    return data.load(DataSettings(name=name, path=str(path), **settings), cached=cached)


def parse(name, path, side=0):
    """What a dataset's reader gives, without the cache."""
    source = DATASETS[name]
    with files.listing(files.on_disk(path, source.reader.wanted), source.reader.wanted) as found:
        return holdout.completed(source.reader.parse(found, side or source.side))


def encoded(image, form="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        buffer, form, **options
    )
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def cifar10(root, binary=True):
    rows, labels, contents = planes("train"), CIFAR["y_train"], {}
    parts = {f"data_batch_{i + 1}": (rows[4 * i :][:4], labels[4 * i :][:4]) for i in range(3)}
    for name, (rows, labels) in (parts | {"test_batch": (planes("test"), CIFAR["y_test"])}).items():
        if binary:
            contents[f"{name}.bin"] = np.c_[labels, rows].astype(np.uint8).tobytes()
        else:
            contents[name] = pickle.dumps({b"data": rows, b"labels": labels.tolist()}, 2)
    if binary:
        contents["batches.meta.txt"] = "\n".join([*NAMES, "", ""]).encode()
    else:
        contents["batches.meta"] = pickle.dumps({b"label_names": [n.encode() for n in NAMES]}, 2)
    return write(root / "cifar-10-batches", contents)


def downsampled_imagenet(root, pickled=False):
    """Labels count from 1. Batch 10 must come after batch 2."""
    rows, labels = planes("train"), CIFAR["y_train"] + 1
    parts = {
        f"train/train_data_batch_{n}": (rows[i:][:4], labels[i:][:4])
        for n, i in ((1, 0), (2, 4), (10, 8))
    }
    parts["val/val_data"] = planes("test"), CIFAR["y_test"] + 1
    contents = {}
    for name, (rows, labels) in parts.items():
        batch = {"data": rows, "labels": labels.tolist(), "mean": rows.mean(axis=0)}
        contents |= {name: pickle.dumps(batch, 3)} if pickled else {f"{name}.npz": npz(**batch)}
    write(root / "unpacked", contents)
    for split in ("train", "val"):
        shutil.make_archive(
            root / "imagenet" / f"Imagenet32_{split}_npz", "zip", root / "unpacked" / split
        )
    return root / "imagenet"


def idx(array):
    header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def grey(split):
    return CIFAR[f"x_{split}"][:, :28, :28, 0]


def mnist(root):
    contents = {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        contents[f"{prefix}-images-idx3-ubyte.gz"] = gzip.compress(idx(grey(split)))
        contents[f"{prefix}-labels-idx1-ubyte.gz"] = gzip.compress(idx(CIFAR[f"y_{split}"]))
    return write(root / "mnist", contents)


def emnist(root, variant="byclass"):
    """EMNIST stores each image column by column."""
    contents = {}
    for split in ("train", "test"):
        columns = np.array([image.ravel(order="F") for image in grey(split)]).reshape(-1, 28, 28)
        name = f"emnist-{variant}-{split}"
        contents[f"{name}-images-idx3-ubyte.gz"] = gzip.compress(idx(columns))
        contents[f"{name}-labels-idx1-ubyte.gz"] = gzip.compress(idx(12 * CIFAR[f"y_{split}"] + 1))
    return write(root / "gzip", contents)


def leaf_json(x, y, users):
    rows = (x.reshape(len(x), -1) / 255).tolist()
    data = {
        u: {"x": rows[i :: len(users)], "y": y[i :: len(users)].tolist()}
        for i, u in enumerate(users)
    }
    counts = [len(own["y"]) for own in data.values()]
    return json.dumps({"users": users, "num_samples": counts, "user_data": data}).encode()


def leaf(root, users=("f0001_14", "f0002_41", "f0003_09")):
    contents = {
        f"{split}/all_data_0_keep_0_{split}_9.json": leaf_json(
            grey(split), 12 * CIFAR[f"y_{split}"] + 1, users
        )
        for split in ("train", "test")
    }
    return write(root / "femnist", contents)


def celeba(root, count=40):
    """Photo n shows person n % 4, and smiles, in red, if n is a multiple of 3."""
    contents, attributes, identities = {}, [str(count), "Bald Smiling Young "], []
    for n in range(1, count + 1):
        photo = Image.new("RGB", (178, 218), (250 * (n % 3 == 0), 60 * (n % 4), 5 * n))
        contents[f"img_align_celeba/{n:06}.jpg"] = encoded(photo, "JPEG")
        attributes.append(f"{n:06}.jpg -1 {' 1' if n % 3 == 0 else '-1'}  1")
        identities.append(f"{n:06}.jpg {n % 4}")
    contents["list_attr_celeba.txt"] = "\r\n".join(attributes).encode()
    contents["identity_CelebA.txt"] = "\r\n".join(identities).encode()
    return write(root / "celeba", contents)


def gnt(*samples):
    return b"".join(
        struct.pack("<I", 10 + bitmap.size)
        + character.encode("gbk").ljust(2, b"\0")
        + struct.pack("<HH", *bitmap.shape[::-1])
        + bitmap.astype(np.uint8).tobytes()
        for character, bitmap in samples
    )


def casia(root):
    """A wide black bar, a tall grey one, two squares and an empty record from each writer."""
    bitmaps = np.zeros((20, 80)), np.full((64, 16), 100), np.full((9, 9), 7), np.full((5, 5), 200)
    writer = gnt(*zip("啊座!A", bitmaps, strict=True), ("空", np.zeros((0, 5))))
    write(
        root, {f"train/{n}-f.gnt": writer for n in (1001, 1002, 1003)} | {"test/1241-f.gnt": writer}
    )
    for split, name in (("train", "Gnt1.1TrainPart1"), ("test", "Gnt1.1Test")):
        shutil.make_archive(root / "casia" / name, "zip", root / split)
    return root / "casia"


def omniglot(root):
    """Each drawing has as many black rows as five times its drawer's number."""
    contents = {}
    for character in (
        "Greek/character01",
        "Greek/character02",
        "Latin/character01",
        "Tagalog/character07",
    ):
        for drawer in (1, 2, 15, 16, 20):
            drawing = np.arange(105)[:, None].repeat(105, axis=1) >= 5 * drawer
            contents[f"{character}/0394_{drawer:02}.png"] = encoded(drawing)
    return write(root / "images_background", contents)


def image_folder(root, layout="{split}/{name}"):
    contents = {}
    for split in ("train", "test"):
        for i, (x, y) in enumerate(zip(CIFAR[f"x_{split}"], CIFAR[f"y_{split}"], strict=True)):
            folder = layout.format(split=split, name=NAMES[y], task=f"task{(2, 10)[y // 2]}")
            contents[f"{folder}/{'ab'[split == 'test']}{i}.png"] = encoded(x)
    return write(root / "photos", contents)
