"""Reads the user's own images: [TASK/][train|val|test/]CLASS/*."""

import os
import re
import statistics
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.data.decoding import files, images, pixels
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Convert, Split, assemble, divided, natural_key, words
from drsjax.errors import UserError

_EXPECTED = "expected CLASS/*, train|val|test/CLASS/*, or one such folder for each task"
# More than `splits.split_named` knows, since a folder that is missed would be trained on.
_SPLIT_WORDS = {
    "train": "train|training|trn",
    "val": "val|valid|validation|validate|dev|devel|development",
    "test": "test|tests|testing|tst",
    "held out": "eval|evaluation|holdout|heldout",  # for testing, unless another folder is
}
_SUFFIXES = "set|sets|data|dataset|images|imgs|split"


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
    depth = statistics.mode(len(file.name.parts) for file in kept)
    if odd := [file for file in kept if len(file.name.parts) != depth]:
        usual = next(file for file in kept if len(file.name.parts) == depth)
        raise UserError(f"{odd[0].name} is not as deep as {usual.name}; {_EXPECTED}")
    return kept


def _words(name: str) -> list[str]:
    return re.sub(r"\b(hold|held) out", r"\1out", " ".join(words(name))).split()


def _role(name: str) -> str:
    """The key of `_SPLIT_WORDS` that a folder's name stands for; "" for none or several."""
    roles = {
        role
        for role, pattern in _SPLIT_WORDS.items()
        if any(re.fullmatch(f"({pattern})({_SUFFIXES})?", word) for word in _words(name))
    }
    if roles & {"val", "test"}:
        roles.discard("held out")
    return roles.pop() if len(roles) == 1 else ""


def _may_train(name: str) -> bool:
    """Also for names such as trainval, which are no one split."""
    return any(re.match("trn$|train(?!s$|ers?$)", word) for word in _words(name))


def _splits(names: set[str]) -> dict[str, str]:
    """The split that each of a level's folders is."""
    roles = {name: _role(name) for name in names}
    spare = [split for split in ("test", "val") if split not in roles.values()]
    extra = [name for name in sorted(names) if roles[name] == "held out"]
    if extra and not spare:
        raise UserError(f"has a folder {extra[0]} beside both val and test; move it away")
    return {name: spare[0] if role == "held out" else role for name, role in roles.items()}


def _check_no_split(names: set[str]) -> None:
    """Refuses a level of tasks that may be splits, whose held-out images would be trained on."""
    kinds = {name: _role(name) or ("unclear" if _may_train(name) else "") for name in sorted(names)}
    if len(set(kinds.values())) > 1:
        split = next(name for name in kinds if kinds[name])
        extra = min((name for name in kinds if name != split), key=_role)
        raise UserError(
            f"has a folder {extra} beside its split {split}; call the splits train, val and test "
            f"or, if these are tasks, rename {split}"
        )


def _levels(photos: Sequence[File], lone_class: bool) -> _Levels:
    """A level with one name only wraps the others. One whose names are all splits is the split."""
    names = [{*level} for level in zip(*(file.name.parts[:-1] for file in photos), strict=True)]
    varied = [depth for depth, level in enumerate(names) if len(level) > 1]
    roles = {depth: set(map(_role, names[depth])) for depth in varied}
    split_levels = [depth for depth in varied if len(roles[depth]) > 1 and "" not in roles[depth]]
    others = [depth for depth in varied if depth not in split_levels]
    for depth in others[:-1]:
        _check_no_split(names[depth])
    if len(others) == 2 and not split_levels and len(names[others[1]]) <= 3:
        # A class may be called train, but hardly one of the two or three that every task has.
        pairs = {(file.name.parts[others[0]], file.name.parts[others[1]]) for file in photos}
        if {outer for outer, inner in pairs if _role(inner) == "train"} == names[others[0]]:
            _check_no_split(names[others[1]])
    if lone_class and not others:
        others = [depth for depth in range(len(names)) if depth not in split_levels][-1:]
    if len(others) not in (1, 2):
        cause = "folders nested too deeply" if others else "fewer than two class folders"
        raise UserError(f"has {cause}, as in {photos[0].name}; {_EXPECTED}")
    task = others[0] if len(others) == 2 else None
    return _Levels(split_levels[0] if split_levels else None, task, others[-1])


def _check_none_is_empty(listing: Listing, photos: Sequence[File], depth: int, kind: str) -> None:
    """No folder at `depth` may lack images while one beside it has some."""
    filled = {file.name.parts[: depth + 1] for file in photos}
    parents = {parts[:-1] for parts in filled}
    for folder in sorted({*listing.folders, *(file.name.parent for file in listing.files)}):
        if folder.parts and folder.parts[:-1] in parents and folder.parts not in filled:
            raise UserError(f"{folder} is an empty {kind}: it has no images")


def parse(
    listing: Listing, side: int, convert: Convert = pixels.on_one_scale, lone_class: bool = False
) -> Dataset:
    """`lone_class` admits a source with one class folder, as when adding to a run."""
    photos = [file for file in listing.files if file.name.suffix.lower() in images.SUFFIXES]
    if not photos:
        raise UserError(f"has no image files; {_EXPECTED}, or an .npz")
    if len({file.name.parent for file in photos}) == 1:
        _check_none_is_empty(listing, photos, len(photos[0].name.parts) - 2, "class")
        if not (lone_class and photos[0].name.parent.parts):
            raise UserError(f"has all its images in one folder, a single class; {_EXPECTED}")
    else:
        photos = _in_class_folders(photos)
    photos.sort(key=lambda file: natural_key(str(file.name)))
    levels = _levels(photos, lone_class)
    for depth, kind in ((levels.split, "split"), (levels.task, "task"), (levels.label, "class")):
        if depth is not None:
            _check_none_is_empty(listing, photos, depth, kind)
    notes = []
    if skipped := sorted({file.name for file in listing.files} - {file.name for file in photos}):
        why = "Files that are not images in a class folder are left out"
        notes.append(f"{why}: {len(skipped)}, such as {skipped[0]}.")

    def column(depth: int | None) -> np.ndarray:
        return np.array(["" if depth is None else file.name.parts[depth] for file in photos])

    split_of = _splits(set(column(levels.split)))
    in_split = np.array([split_of[name] for name in column(levels.split)])
    x = images.read(photos, side, np.isin(in_split, ("", "train")))
    whole = Split(x, column(levels.label), None if levels.task is None else column(levels.task))
    return assemble(divided(whole, in_split), notes=notes, convert=convert)
