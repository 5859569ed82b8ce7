"""Reads named arrays, from memory or from an .npz. docs/own-data.md lists the names."""

import contextlib
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from drsjax.data.dataset import Dataset, check_size
from drsjax.data.decoding import files, pixels
from drsjax.data.decoding.splits import Convert, Split, array_name, assemble, split_named, text
from drsjax.errors import UserError

Arrays = Mapping[str, ArrayLike]

_ROLES = {
    **dict.fromkeys(("x", "images", "features"), "x"),
    **dict.fromkeys(("y", "labels"), "y"),
    **dict.fromkeys(("t", "task", "tasks", "task_id", "task_ids"), "task"),
    "class_names": "class_names",
}


def _meaning(name: str) -> tuple[str, str] | None:
    """The role and the split of an array called, say, X_train or val_labels."""
    words = name.lower().split("_")
    role = _ROLES.get("_".join(word for word in words if not split_named(word)))
    return (role, split_named(name.lower())) if role else None


def as_array(values: object, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UserError(f"{name} is not one array: its examples differ in shape") from error
    if array.dtype != object:
        return array
    if all(isinstance(value, str) for value in array.flat):  # as pandas holds text
        return array.astype(str)
    raise UserError(f"{name} is an object array; convert it to numbers or text with .astype")


def from_arrays(
    layout: str = "auto", convert: Convert = pixels.on_one_scale, /, **arrays: ArrayLike
) -> Dataset:
    """The dataset of `x` and `y`, or of `x_train`, `y_train`, `x_test` and `y_test`."""
    known: dict[tuple[str, str], str] = {}
    for name in arrays:
        meaning = _meaning(name)
        if meaning and known.setdefault(meaning, name) != name:
            raise UserError(f"holds both {known[meaning]} and {name}; keep one")
    if ("x", "train") in known:  # Beside splits, a plain `labels` or `features` lists names.
        known = {key: name for key, name in known.items() if name not in ("labels", "features")}
    given = {meaning: as_array(arrays[name], name) for meaning, name in known.items()}
    names = given.pop(("class_names", ""), None)
    splits = {}
    for split in sorted({split for _, split in given} or {""}):
        if missing := [array_name(role, split) for role in "xy" if (role, split) not in given]:
            raise UserError(f"no array named {' or '.join(missing)}; it has {', '.join(arrays)}")
        splits[split] = Split(given["x", split], given["y", split], given.get(("task", split)))
    unused = [name for name in arrays if name not in known.values()]
    notes = [f"These arrays are not used: {', '.join(unused)}."] if unused else []
    class_names = None if names is None else text(names.ravel()).tolist()
    return assemble(splits, class_names, layout=layout, notes=notes, convert=convert)


def label_ids(arrays: Arrays) -> tuple[int, ...]:
    """The sorted training labels of arrays that `from_arrays` takes. Text labels give none."""
    names = {_meaning(name): name for name in arrays}
    labels = as_array(arrays[names.get(("y", "train")) or names["y", ""]], "y")
    return () if labels.dtype.kind in "US" else tuple(map(int, np.unique(labels)))


@contextlib.contextmanager
def _member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    try:
        with archive.open(f"{name}.npy") as file:
            yield file
    except (*files.READ_ERRORS, SyntaxError, TokenError) as error:
        raise UserError(f"can't read {name}: {error}") from error


def _declared_bytes(archive: zipfile.ZipFile, name: str) -> int:
    with _member(archive, name) as file:
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise UserError(
            f"{name} is an object array, which only unpickling could read; save it as numbers, "
            "or as text with .astype(str)"
        )
    return math.prod(shape) * dtype.itemsize


def load(source: Path | IO[bytes], wanted: Callable[[str], object] = _meaning) -> dict[str, Any]:
    """An .npz's arrays, with None for those whose names are not `wanted`."""
    try:
        archive = zipfile.ZipFile(source)
    except files.READ_ERRORS as error:
        raise UserError(f"not an .npz file, or a truncated one ({error})") from error
    with archive:
        arrays = dict.fromkeys(name[:-4] for name in archive.namelist() if name.endswith(".npy"))
        names = list(filter(wanted, arrays))
        check_size(sum(_declared_bytes(archive, name) for name in names))
        for name in names:
            with _member(archive, name) as file:
                arrays[name] = npy.read_array(file, allow_pickle=False)
                if file.read(1):  # This also makes zipfile check the CRC.
                    raise ValueError("it is longer than its header says")
    return arrays
