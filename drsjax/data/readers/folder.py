"""Reads the user's own images: [TASK/][train|val|test/]CLASS/*."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from drsjax.data import files, images, pixels
from drsjax.data.dataset import Dataset
from drsjax.data.files import File, Listing
from drsjax.data.splits import Convert, Split, assemble, divided, natural_key, split_named
from drsjax.errors import UserError

_LAYOUTS = "CLASS/*, train|val|test/CLASS/*, or one such folder for each task"


class _Levels(NamedTuple):
    """The depth of the folders that name each thing, or None."""

    split: int | None
    task: int | None
    label: int


def wanted(name: PurePosixPath) -> bool:
    """Every file is listed, so that those passed over can be counted."""
    return not files.is_archive(name)


def _in_class_folders(photos: list[File]) -> list[File]:
    """Leaves out the images beside the top folders, and checks that the rest are equally deep."""
    top = len(Path(os.path.commonpath([file.name.parent for file in photos])).parts)
    kept = [file for file in photos if len(file.name.parts) > top + 1]
    (depth, _), *_ = collections.Counter(len(file.name.parts) for file in kept).most_common()
    if odd := next((file for file in kept if len(file.name.parts) != depth), None):
        usual = next(file for file in kept if len(file.name.parts) == depth)
        raise UserError(f"{odd.name} is not as deep as {usual.name}; expected {_LAYOUTS}")
    return kept


def _levels(photos: Sequence[File]) -> _Levels:
    """A level with one name only wraps the others. One whose names are all splits is the split."""
    names = [{*level} for level in zip(*(file.name.parts[:-1] for file in photos), strict=True)]
    varied = [depth for depth, level in enumerate(names) if len(level) > 1]
    splits = {depth: {split_named(name) for name in names[depth]} for depth in varied}
    split_levels = [depth for depth in varied if len(splits[depth]) > 1 and "" not in splits[depth]]
    others = [depth for depth in varied if depth not in split_levels]
    for depth in others[:-1]:
        if len(splits[depth] - {""}) > 1:
            extra = min(name for name in names[depth] if not split_named(name))
            raise UserError(f"has a folder {extra} beside its splits; expected train, val or test")
    if len(others) not in (1, 2):
        cause = "folders nested too deeply" if others else "fewer than two class folders"
        raise UserError(f"has {cause}, as in {photos[0].name}; expected {_LAYOUTS}")
    task = others[0] if len(others) == 2 else None
    return _Levels(split_levels[0] if split_levels else None, task, others[-1])


def _check_none_is_empty(found: Listing, photos: Sequence[File], depth: int, kind: str) -> None:
    """No folder at `depth` may lack images while one beside it has some."""
    filled = {file.name.parts[: depth + 1] for file in photos}
    parents = {parts[:-1] for parts in filled}
    for folder in sorted({*found.folders, *(file.name.parent for file in found.files)}):
        if folder.parts and folder.parts[:-1] in parents and folder.parts not in filled:
            raise UserError(f"{folder} is an empty {kind}: it has no images")


def parse(found: Listing, side: int, convert: Convert = pixels.on_one_scale) -> Dataset:
    photos = [file for file in found.files if file.name.suffix.lower() in images.SUFFIXES]
    if not photos:
        raise UserError(f"has no image files; expected {_LAYOUTS}, or an .npz")
    if len({file.name.parent for file in photos}) == 1:
        _check_none_is_empty(found, photos, len(photos[0].name.parts) - 2, "class")
        raise UserError(f"has all its images in one folder; expected {_LAYOUTS}")
    photos = sorted(_in_class_folders(photos), key=lambda file: natural_key(str(file.name)))
    levels = _levels(photos)
    for depth, kind in zip(levels, ("split", "task", "class"), strict=True):
        if depth is not None:
            _check_none_is_empty(found, photos, depth, kind)
    notes = []
    if skipped := sorted({file.name for file in found.files} - {file.name for file in photos}):
        why = "Files that are not images in a class folder are left out"
        notes.append(f"{why}: {len(skipped)}, such as {skipped[0]}.")

    def column(depth: int | None) -> np.ndarray:
        return np.array(["" if depth is None else file.name.parts[depth] for file in photos])

    x, labels, tasks = images.read(photos, side), column(levels.label), column(levels.task)
    in_split = np.array([split_named(name) for name in column(levels.split)])
    whole = Split(x, labels, None if levels.task is None else tasks)
    return assemble(divided(whole, in_split), notes=notes, convert=convert)
