"""Reads CelebA (Liu et al. 2015) as a choice between smiling and not."""

from pathlib import PurePosixPath

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding import images
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, assemble
from drsjax.errors import UserError

_ATTRIBUTES = "list_attr_celeba.txt", "list_attr_celeba.csv"
_IDENTITIES = "identity_CelebA.txt"
_CLASSES = {"-1": "not smiling", "1": "smiling"}


def _is_photo(name: PurePosixPath) -> bool:
    """The unaligned photos in img_celeba have the same names as the aligned ones."""
    is_image = name.suffix.lower() in images.SUFFIXES
    return is_image and name.stem.isdecimal() and "img_celeba" not in name.parts


def wanted(name: PurePosixPath) -> bool:
    return _is_photo(name) or name.name in (*_ATTRIBUTES, _IDENTITIES, "img_align_celeba.zip")


def _column(table: File, photos: dict[str, File], heading: str = "") -> list[str]:
    """Each photo's value under `heading`, or in the last column."""
    values, place, width = {}, -1, 2
    for row in table.rows():
        if heading in row:  # The official header has no heading for the file name.
            place, width = row.index(heading) - len(row), len(row) + (row[0] != "image_id")
        elif len(row) == width:
            values[row[0].partition(".")[0]] = row[place]
    for number, photo in photos.items():
        if number not in values:
            what = heading or "identity"
            raise UserError(f"{table.name} has no whole {what} line for {photo.name}")
    return [values[number] for number in photos]


def parse(listing: Listing, side: int) -> Dataset:
    photos = listing.by_key(_is_photo, lambda name: name.stem)
    attributes = listing.only(_ATTRIBUTES[0]) or listing.only(_ATTRIBUTES[1])
    if not photos or not attributes:
        raise UserError(f"not CelebA: expected img_align_celeba and {_ATTRIBUTES[0]}")
    smiling = _column(attributes, photos, "Smiling")
    if odd := set(smiling) - set(_CLASSES):
        raise UserError(f"{attributes.name} gives Smiling as {min(odd)}, not as 1 or -1")
    identities = listing.only(_IDENTITIES)
    people = np.array(_column(identities, photos)) if identities else None
    x = images.read(list(photos.values()), side)
    y = np.array([_CLASSES[value] for value in smiling])
    return assemble({"": Split(x, y, people)}, group_kind="identity")
