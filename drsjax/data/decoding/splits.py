"""Checks a source's splits against each other, and joins them into a `Dataset`."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from drsjax.data.dataset import Dataset, Groups, Images, check_size
from drsjax.data.decoding import pixels
from drsjax.errors import UserError

Convert = Callable[[Mapping[str, Images]], pixels.Converted]

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}


class Split(NamedTuple):
    """Examples, their labels and, if the source has them, their tasks or people."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None

    def select(self, rows: slice | np.ndarray) -> Split:
        return Split(self.x[rows], self.y[rows], None if self.groups is None else self.groups[rows])


def joined(parts: Sequence[Split]) -> Split:
    x, y = np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts])
    groups = [part.groups for part in parts if part.groups is not None]
    return Split(x, y, np.concatenate(groups) if groups else None)


def divided(whole: Split, names: np.ndarray) -> dict[str, Split]:
    """The examples, in order, under the name of the split that each one is in."""
    return {name: whole.select(names == name) for name in np.unique(names).tolist()}


def array_name(role: str, split: str) -> str:
    """As an .npz has it: x_train, or x where there are no splits."""
    return f"{role}_{split}" if split else role


def words(name: str) -> list[str]:
    """The words of a name such as seg_train or TestSet, in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def split_named(name: str) -> str:
    """Which of "train", "val" and "test" a word in `name` stands for; "" for none or several."""
    named = {_SPLIT_WORDS.get(word, "") for word in words(name)} - {""}
    return named.pop() if len(named) == 1 else ""


def natural_key(name: str) -> tuple[list[int | str], str]:
    """Sorts task2 before task10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def text(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    return values.astype(str)


def _ids(ids: np.ndarray, name: str, x_name: str, count: int) -> np.ndarray:
    """Labels or groups as a row of integers or of text."""
    if ids.shape not in ((count,), (count, 1)):
        raise UserError(f"{x_name} has {count} examples but {name} has shape {ids.shape}")
    if ids.dtype.kind in "US":
        return text(ids.ravel())
    if ids.dtype.kind == "f" and not np.isfinite(ids).all():
        raise UserError(f"{name} holds NaN or infinity")
    if ids.dtype.kind not in "biuf" or (ids.dtype.kind == "f" and (ids != ids.round()).any()):
        raise UserError(f"{name} holds values that are neither whole numbers nor text")
    return ids.ravel().astype(np.int64)


def _checked(
    splits: Mapping[str, Split], layout: str, convert: Convert
) -> tuple[list[Split], pixels.Encoding | None]:
    """Each split in the dataset's form. Messages use the names that its arrays have in an .npz."""
    checked: dict[str, Split] = {}
    xs = {}
    for split, given in splits.items():
        x_name, y_name, task_name = (array_name(role, split) for role in ("x", "y", "task"))
        xs[x_name] = x = pixels.channels_last(given.x, x_name, layout)
        if len(x) == 0:
            raise UserError(f"{x_name} holds no examples")
        groups = None if given.groups is None else _ids(given.groups, task_name, x_name, len(x))
        y = _ids(given.y, y_name, x_name, len(x))
        checked[split] = Split(x, y, groups)
        other, first = next(iter(checked.items()))
        shape, first_shape = x.shape[1:], first.x.shape[1:]
        if shape != first_shape:
            raise UserError(f"x_{other}'s examples are {first_shape}, {x_name}'s {shape}")
        if (groups is None) != (first.groups is None):
            raise UserError(f"only one of task_{other} and {task_name} is given")
        for role, a, b in (("y", first.y, y), ("task", first.groups, groups)):
            if a is not None and b is not None and a.dtype.kind != b.dtype.kind:
                names = f"{role}_{other} and {role}_{split}"
                raise UserError(f"one of {names} holds text and the other numbers")
    check_size(sum(x.nbytes for x in xs.values()))
    converted, encoding = convert(xs)
    return [s._replace(x=x) for s, x in zip(checked.values(), converted, strict=True)], encoding


def _in_one_spelling(splits: list[Split]) -> list[Split]:
    """Text labels that differ only in their Unicode form take the form that comes first."""
    if splits[0].y.dtype.kind != "U":
        return splits
    spellings: dict[str, str] = {}
    respelled = []
    for split in splits:
        labels, places = np.unique(split.y, return_inverse=True)
        chosen = [spellings.setdefault(unicodedata.normalize("NFC", a), a) for a in labels.tolist()]
        respelled.append(split._replace(y=np.array(chosen)[places]))
    return respelled


def _class_names(classes: np.ndarray, names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None or classes.dtype.kind == "U":
        return tuple(map(str, classes))
    if len(names) == len(classes):
        return tuple(names)
    lowest, highest = classes[0], classes[-1]
    if lowest < 0 or highest >= len(names):
        raise UserError(f"{len(names)} class names don't cover labels {lowest} to {highest}")
    return tuple(names[label] for label in classes)


def _groups(kind: str, train: np.ndarray, test: np.ndarray) -> Groups:
    distinct, ids = np.unique(np.concatenate([train, test]), return_inverse=True)
    if distinct.dtype.kind == "U":
        order = np.array(sorted(range(len(distinct)), key=lambda i: natural_key(distinct[i])))
        distinct, ids = distinct[order], np.argsort(order)[ids]
    return Groups(kind, tuple(map(str, distinct)), *np.split(ids.astype(np.int32), [len(train)]))


def assemble(
    splits: Mapping[str, Split],
    class_names: Sequence[str] | None = None,
    *,
    group_kind: str = "task",
    layout: str = "channels_last",
    notes: Sequence[str] = (),
    convert: Convert = pixels.on_one_scale,
) -> Dataset:
    """Joins "train" with any of "val" and "test", or takes the one split called "".

    Classes are numbered from 0, in the sorted order of their labels. Without "val" or "test", the
    test split is empty until `holdout.completed` makes one.
    """
    if set(splits) != {""} and ("" in splits or "train" not in splits):
        listed = " and ".join(name or "unsplit" for name in splits)
        raise UserError(f"holds {listed} data; expected a train split, or no splits at all")
    order = (name for name in ("", "train", "val", "test") if name in splits)
    checked, encoding = _checked({name: splits[name] for name in order}, layout, convert)
    train, *others = _in_one_spelling(checked)
    people = train.groups is not None and group_kind != "task"
    test = others.pop() if others else train.select(slice(0))
    if "val" in splits and "test" not in splits:
        notes = (*notes, "There is no test split, so the validation split serves as one.")

    # A rare class may have fallen wholly into some person's test examples.
    classes = np.unique(np.concatenate([train.y, test.y]) if people else train.y)
    names = _class_names(classes, class_names)
    for purpose, split in zip(("test", "validation"), (test, *others), strict=False):
        unknown = np.setdiff1d(split.y, classes)
        if len(unknown):
            raise UserError(f"class {unknown[0]} has {purpose} examples but no training examples")
    if others:
        train = joined([train, *others])
    y_train, y_test = (np.searchsorted(classes, s.y).astype(np.int32) for s in (train, test))
    groups = None
    if train.groups is not None and test.groups is not None:
        groups = _groups(group_kind, train.groups, test.groups)
    num_validation = sum(len(split.y) for split in others)
    dataset = Dataset(train.x, y_train, test.x, y_test, names, groups)
    return dataset._replace(num_validation=num_validation, notes=tuple(notes), encoding=encoding)
