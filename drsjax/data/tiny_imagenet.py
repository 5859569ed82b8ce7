"""Reads Tiny-ImageNet (Stanford CS231n). Its labelled validation set serves as the test set."""

import io
from pathlib import PurePosixPath

import numpy as np
from PIL import Image
from tqdm import tqdm

from drsjax.data import files
from drsjax.data.dataset import Dataset, from_arrays
from drsjax.errors import UserError

_SIDE = 64


def _split(name: PurePosixPath) -> str | None:
    """The split folder nearest to an image."""
    if name.suffix.lower() not in (".jpeg", ".jpg"):
        return None
    return next((part for part in name.parts[-2::-1] if part in ("train", "val", "test")), None)


def wanted(name: PurePosixPath) -> bool:
    return name.name in ("words.txt", "val_annotations.txt") or _split(name) in ("train", "val")


def _table(content: bytes | None) -> dict[str, str]:
    """The second column of a tab-separated file, by its first."""
    rows = (
        line.split("\t") for line in (content or b"").decode("utf-8-sig", "replace").splitlines()
    )
    return {row[0]: row[1].strip() for row in rows if len(row) > 1}


def _class_folder(name: PurePosixPath) -> str:
    return next(part for part in name.parts[-2::-1] if part != "images")


def _decode(found: files.Files, classes: dict[PurePosixPath, str]) -> tuple[np.ndarray, np.ndarray]:
    """Images and class ids, in an order that does not depend on the folder layout."""
    paths: dict[tuple[str, str], PurePosixPath] = {}
    for name, wnid in classes.items():
        if (first := paths.setdefault((wnid, name.name), name)) != name:
            raise UserError(f"holds both {first} and {name}; give the folder of one")
    images = np.empty((len(paths), _SIDE, _SIDE, 3), np.uint8)
    for row, key in enumerate(tqdm(sorted(paths), "Decoding images", leave=False, mininterval=1)):
        try:
            image = Image.open(io.BytesIO(found[paths[key]]))
            if image.size != (_SIDE, _SIDE):
                raise UserError(f"{paths[key]} is {image.width}x{image.height}, not 64x64")
            images[row] = np.asarray(image.convert("RGB"))  # some are greyscale
        except (OSError, Image.DecompressionBombError) as error:
            raise UserError(f"{paths[key]} is not a whole image file") from error
    return images, np.array([wnid for wnid, _ in sorted(paths)])


def parse(found: files.Files) -> Dataset:
    train = {name: _class_folder(name) for name in found if _split(name) == "train"}
    annotations = _table(files.only(found, "val_annotations.txt"))
    test = {
        name: annotations.get(name.name, _class_folder(name))
        for name in found
        if _split(name) == "val"
    }
    if not train or not test:
        raise UserError("not Tiny-ImageNet: expected JPEG files under train/ and val/")
    if unlabelled := [name for name, wnid in test.items() if wnid == "val"]:
        raise UserError(f"{unlabelled[0]} has no line in val/val_annotations.txt")
    # A cut-down copy may keep the validation images of the classes that it dropped.
    kept = set(train.values())
    test = {name: wnid for name, wnid in test.items() if wnid in kept}
    dataset = from_arrays(*_decode(found, train), *_decode(found, test))
    words = _table(files.only(found, "words.txt"))
    names = (f"{wnid} {words.get(wnid, '').split(',')[0]}".strip() for wnid in dataset.class_names)
    return dataset._replace(class_names=tuple(names))
