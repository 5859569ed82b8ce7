"""Joins the numbered files in which CIFAR and downsampled ImageNet store a split."""

import re
from collections.abc import Callable

import numpy as np

from drsjax.data.dataset import check_size
from drsjax.data.decoding import files
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, natural_key
from drsjax.errors import UserError

Rows = tuple[np.ndarray, np.ndarray]


def matching(found: Listing, pattern: str) -> list[File]:
    """The files whose names match, in the order of their numbers."""
    matches = (file for file in found.files if re.fullmatch(pattern, file.name.name))
    chosen = files.by_key(matches, lambda name: name.name)
    return [chosen[name] for name in sorted(chosen, key=natural_key)]


def join(batches: list[File], read: Callable[[File], Rows]) -> Split:
    """`read` gives labels, and rows that hold a square image's red, green and blue planes."""
    check_size(sum(file.size for file in batches))
    images, labels = [], []
    for file in batches:
        rows, own = read(file)
        side = round((rows.size / max(own.size, 1) / 3) ** 0.5)
        if rows.shape != (own.size, 3 * side**2) or own.ndim != 1 or rows.size == 0:
            raise UserError(f"{file.name} has pixels of shape {rows.shape} and {own.size} labels")
        images.append(np.ascontiguousarray(rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1)))
        labels.append(own)
        if images[0].shape[1] != side:
            raise UserError(f"{batches[0].name} and {file.name} hold images of different sizes")
    return Split(np.concatenate(images), np.concatenate(labels))
