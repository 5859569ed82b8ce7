"""Reads the numbered files in which CIFAR and downsampled ImageNet store a split."""

import codecs
import io
import pickle
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from drsjax.data.dataset import check_size
from drsjax.data.decoding.files import File, Listing
from drsjax.data.decoding.splits import Split, joined, natural_key
from drsjax.errors import UserError

# Gives a file's rows, each a square image's red, green and blue planes, and their labels.
Read = Callable[[File], list[np.ndarray]]


class _Inert:
    """Stands in for NumPy's classes, and only keeps the state that the pickle gives it."""

    def __init__(self, *_: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Builds containers, numbers and text."""

    def find_class(self, module: str, name: str) -> object:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _array(value: object) -> np.ndarray:
    """A pickled list, or a pickled uint8 array."""
    if not isinstance(value, _Inert):
        return np.array(value)
    _, shape, _, column_major, content = value.state
    return np.frombuffer(content, np.uint8).reshape(shape, order="F" if column_major else "C")


def unpickled(file: File, *keys: str) -> list[np.ndarray]:
    """The values of `keys` in a pickled dictionary. No code that the file names is ever run."""
    content = file.read()
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return [_array(loaded[key if key in loaded else key.encode()]) for key in keys]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"{file.name} is not a pickle of {', '.join(keys)}: {error!r}") from error


def matching(listing: Listing, pattern: str) -> list[File]:
    """The files whose names match, in the order of their numbers."""
    chosen = listing.by_key(lambda p: bool(re.fullmatch(pattern, p.name)), lambda p: p.name)
    return [chosen[name] for name in sorted(chosen, key=natural_key)]


def _join(batches: list[File], read: Read) -> Split:
    check_size(sum(file.size for file in batches))
    parts = []
    for file in batches:
        rows, y = read(file)
        side = round((rows.size / max(y.size, 1) / 3) ** 0.5)
        if rows.shape != (y.size, 3 * side**2) or y.ndim != 1 or rows.size == 0:
            raise UserError(f"{file.name} has pixels of shape {rows.shape} and {y.size} labels")
        x = np.ascontiguousarray(rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1))
        parts.append(Split(x, y))
        if parts[0].x.shape[1] != side:
            raise UserError(f"{batches[0].name} and {file.name} hold images of different sizes")
    return joined(parts)


def splits(train: list[File], test: list[File], read: Read) -> dict[str, Split]:
    return {"train": _join(train, read), "test": _join(test, read)}
