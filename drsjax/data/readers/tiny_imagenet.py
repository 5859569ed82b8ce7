"""Reads Tiny-ImageNet (Stanford CS231n). Its labelled validation set serves as the test set."""

from pathlib import PurePosixPath

from drsjax.data.dataset import Dataset
from drsjax.data.decoding.files import File, Listing
from drsjax.data.readers import imagenet


def wanted(name: PurePosixPath) -> bool:
    return name.name in ("words.txt", "val_annotations.txt") or imagenet.is_photo(name)


def _table(file: File | None) -> dict[str, str]:
    """The second column of a tab-separated file, by its first."""
    rows = (line.split("\t") for line in (file.lines() if file else ()))
    return {row[0]: row[1].strip() for row in rows if len(row) > 1}


def parse(found: Listing, side: int) -> Dataset:
    annotations, words = (_table(found.only(n)) for n in ("val_annotations.txt", "words.txt"))
    dataset = imagenet.from_photos(
        found, side, "Tiny-ImageNet", annotations, "val/val_annotations.txt"
    )
    names = (f"{wnid} {words.get(wnid, '').split(',')[0]}".strip() for wnid in dataset.class_names)
    return dataset._replace(class_names=tuple(names))
