"""Reads ImageNet (Deng et al. 2009): as photos, or downsampled (Chrabaszcz et al. 2017).

Its labelled validation set serves as the test set.
"""

import io
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from drsjax.data.dataset import Dataset
from drsjax.data.decoding import files, images, npz
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble
from drsjax.data.readers import batches, pickles
from drsjax.errors import UserError, naming

_TRAIN, _TEST = r"train_data_batch_[0-9]+(\.npz)?", r"val_data(\.npz)?"
_SOLUTION = "LOC_val_solution.csv"


def _split(name: PurePosixPath) -> str | None:
    """The split folder nearest to an image."""
    return next((part for part in name.parts[-2::-1] if part in ("train", "val", "test")), None)


def is_photo(name: PurePosixPath) -> bool:
    return name.suffix.lower() in images.SUFFIXES and _split(name) in ("train", "val")


def wanted(name: PurePosixPath) -> bool:
    downsampled = re.fullmatch(rf"{_TRAIN}|{_TEST}|Imagenet[0-9]+_\w+\.zip", name.name)
    return bool(downsampled) or name.name == _SOLUTION or is_photo(name)


def from_photos(
    found: Listing, side: int, title: str, val_classes: Mapping[str, str], table: str
) -> Dataset:
    """Photos in class folders. Those of val may instead be in `val_classes`, read from `table`."""

    def key(name: PurePosixPath) -> tuple[str | None, str, str]:
        folder = next(part for part in name.parts[-2::-1] if part != "images")
        wnid = val_classes.get(name.name, folder) if _split(name) == "val" else folder
        if wnid in ("train", "val"):
            raise UserError(f"{name} is in no class folder, and has no line in {table}")
        return _split(name), wnid, name.name

    photos = files.by_key((file for file in found.files if is_photo(file.name)), key)
    # A cut-down copy may keep the validation images of the classes that it dropped.
    classes = {wnid for split, wnid, _ in photos if split == "train"}
    keys = [key for key in sorted(photos) if key[1] in classes]
    num_train = sum(split == "train" for split, _, _ in keys)
    if num_train == len(keys):
        raise UserError(f"not {title}: expected images of the same classes under train/ and val/")
    x, y = images.read([photos[key] for key in keys], side), [wnid for _, wnid, _ in keys]
    parts = {"train": slice(num_train), "test": slice(num_train, None)}
    return assemble({name: Split(x[part], y[part]) for name, part in parts.items()})


def _rows(file: File) -> batches.Rows:
    if file.name.suffix != ".npz":
        rows, labels = pickles.arrays(file, "data", "labels")
        return rows, labels
    content = io.BytesIO(file.read())
    with naming(file.name):
        arrays = npz.load(content, {"data", "labels"}.__contains__)
        if not arrays.keys() >= {"data", "labels"}:
            raise UserError(f"expected arrays named data and labels; it has {', '.join(arrays)}")
    return arrays["data"], arrays["labels"]


def parse(found: Listing, side: int) -> Dataset:
    train, test = batches.matching(found, _TRAIN), batches.matching(found, _TEST)
    if not train and not test:
        solution = found.only(_SOLUTION)
        rows = solution.rows() if solution else []
        classes = {f"{row[0]}.JPEG": row[1] for row in rows if len(row) > 1}
        return from_photos(found, side, "ImageNet", classes, _SOLUTION)
    if not train or not test:
        raise UserError("needs both train_data_batch_* and val_data; give the folder that has both")
    if len({file.name.suffix for file in train + test}) > 1:
        raise UserError("holds both the pickled and the .npz batches; give the folder of one")
    return assemble({"train": batches.join(train, _rows), "test": batches.join(test, _rows)})
