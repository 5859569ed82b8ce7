"""Reads Omniglot (Lake et al. 2015). Each character's drawers 16 to 20 are its test set."""

import re
from pathlib import PurePosixPath

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding import files, images
from drsjax.data.decoding.files import Listing
from drsjax.data.decoding.splits import Split, assemble, divided
from drsjax.errors import UserError

_LAST_TRAINING_DRAWER = 15


def _is_drawing(name: PurePosixPath) -> bool:
    """ALPHABET/characterNN/CHARACTER_DRAWER.png"""
    return bool(re.search(r"[^/]/character[0-9]+/[0-9]+_[0-9]+\.png$", str(name), re.IGNORECASE))


def wanted(name: PurePosixPath) -> bool:
    return _is_drawing(name) or (files.is_archive(name) and name.name.startswith("images_"))


def parse(listing: Listing, side: int) -> Dataset:
    # The small sets repeat drawings of the whole one.
    drawings = list(listing.by_key(_is_drawing, lambda name: name.parts[-3:]).values())
    if not drawings:
        raise UserError("not Omniglot: expected images_*.zip, or ALPHABET/characterNN/*.png")
    x = images.read(drawings, side)
    y = np.array(["/".join(file.name.parts[-3:-1]) for file in drawings])
    drawers = np.array([int(file.name.stem.partition("_")[2]) for file in drawings])
    in_split = np.where(drawers <= _LAST_TRAINING_DRAWER, "train", "test")
    return assemble(divided(Split(x, y), in_split))
