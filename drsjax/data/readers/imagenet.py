"""Reads ImageNet (Deng et al. 2009), also downsampled (Chrabaszcz et al. 2017), and Tiny-ImageNet.

The labelled validation set of each serves as the test set.
"""

import io
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding import images, npz
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble
from drsjax.data.readers import batches
from drsjax.errors import UserError, naming

_TRAIN, _TEST = r"train_data_batch_[0-9]+(\.npz)?", r"val_data(\.npz)?"
_SOLUTION = "LOC_val_solution.csv"


def _split(name: PurePosixPath) -> str:
    """The split folder nearest to an image, if there is one."""
    return next((part for part in name.parts[-2::-1] if part in ("train", "val", "test")), "")


def _is_photo(name: PurePosixPath) -> bool:
    return name.suffix.lower() in images.SUFFIXES and _split(name) in ("train", "val")


def wanted(name: PurePosixPath) -> bool:
    downsampled = re.fullmatch(rf"{_TRAIN}|{_TEST}|Imagenet[0-9]+_\w+\.zip", name.name)
    return bool(downsampled) or name.name == _SOLUTION or _is_photo(name)


def _from_photos(
    listing: Listing, side: int, title: str, val_classes: Mapping[str, str], table: str
) -> Dataset:
    """Photos in class folders. Those of val may instead be in `val_classes`, read from `table`."""

    def key(name: PurePosixPath) -> tuple[str, ...]:
        folder = next(part for part in name.parts[-2::-1] if part != "images")
        wnid = val_classes.get(name.name, folder) if _split(name) == "val" else folder
        if wnid in ("train", "val"):
            raise UserError(f"{name} is in no class folder, and has no line in {table}")
        return _split(name), wnid, name.name

    photos = listing.by_key(_is_photo, key)
    # A cut-down copy may keep the validation images of the classes that it dropped.
    classes = {wnid for split, wnid, _ in photos if split == "train"}
    photos = {key: file for key, file in photos.items() if key[1] in classes}
    num_train = sum(split == "train" for split, _, _ in photos)
    if num_train == len(photos):
        raise UserError(f"not {title}: expected images of the same classes under train/ and val/")
    x = images.read(list(photos.values()), side)
    whole = Split(x, np.array([wnid for _, wnid, _ in photos]))
    train, test = whole.select(slice(num_train)), whole.select(slice(num_train, None))
    return assemble({"train": train, "test": test})


def _rows(file: File) -> list[np.ndarray]:
    if file.name.suffix != ".npz":
        return batches.unpickled(file, "data", "labels")
    content = io.BytesIO(file.read())
    with naming(file.name):
        arrays = npz.load(content, lambda name: name in ("data", "labels"))
        if not arrays.keys() >= {"data", "labels"}:
            raise UserError(f"expected arrays named data and labels; it has {', '.join(arrays)}")
    return [arrays["data"], arrays["labels"]]


def parse(listing: Listing, side: int) -> Dataset:
    train, test = batches.matching(listing, _TRAIN), batches.matching(listing, _TEST)
    if not train and not test:
        solution = listing.only(_SOLUTION)
        rows = solution.rows() if solution else []
        classes = {f"{row[0]}.JPEG": row[1] for row in rows if len(row) > 1}
        return _from_photos(listing, side, "ImageNet", classes, _SOLUTION)
    if not train or not test:
        raise UserError("needs both train_data_batch_* and val_data; give the folder that has both")
    if len({file.name.suffix for file in train + test}) > 1:
        raise UserError("holds both the pickled and the .npz batches; give the folder of one")
    return assemble(batches.splits(train, test, _rows))


def _table(file: File | None) -> dict[str, str]:
    """The second column of a tab-separated file, by its first."""
    rows = (line.split("\t") for line in (file.lines() if file else ()))
    return {row[0]: row[1].strip() for row in rows if len(row) > 1}


class Tiny:
    """The reader of Tiny-ImageNet (Stanford CS231n)."""

    def wanted(self, name: PurePosixPath) -> bool:
        return name.name in ("words.txt", "val_annotations.txt") or _is_photo(name)

    def parse(self, listing: Listing, side: int) -> Dataset:
        classes = _table(listing.only("val_annotations.txt"))
        words = _table(listing.only("words.txt"))
        dataset = _from_photos(listing, side, "Tiny-ImageNet", classes, "val/val_annotations.txt")
        names = [f"{wnid} {words.get(wnid, '').split(',')[0]}" for wnid in dataset.class_names]
        return dataset._replace(class_names=tuple(name.strip() for name in names))
