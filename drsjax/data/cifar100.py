"""Reads CIFAR-100 (Krizhevsky 2009), in its official binary or Python form."""

import codecs
import io
import pickle
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from drsjax.data import files
from drsjax.data.dataset import Dataset, from_arrays
from drsjax.errors import UserError

_RECORD_SIZE = 2 + 3 * 32 * 32  # the coarse label, the fine label, then the three colour planes


def wanted(name: PurePosixPath) -> bool:
    return name.name in ("train.bin", "test.bin", "fine_label_names.txt", "train", "test", "meta")


class _Inert:
    """Stands in for NumPy's classes, and only keeps the state that the pickle gives it."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Builds containers, numbers and text. No code that a file names is ever called."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _unpickle(content: bytes) -> dict[str, Any]:
    loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {_text(key): value for key, value in loaded.items()}


def _images(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _binary_split(content: bytes, name: str) -> tuple[np.ndarray, np.ndarray]:
    if len(content) % _RECORD_SIZE:
        raise UserError(f"{name} is truncated: it is not made of {_RECORD_SIZE}-byte records")
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_SIZE)
    return _images(records[:, 2:]), records[:, 1]


def _python_split(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    batch = _unpickle(content)
    *_, column_major, pixels = batch["data"].state
    planes = np.frombuffer(pixels, np.uint8).reshape(-1, 3072, order="F" if column_major else "C")
    return _images(planes), np.array(batch["fine_labels"], np.int64)


def parse(found: files.Files) -> Dataset:
    train, test = files.only(found, "train.bin"), files.only(found, "test.bin")
    if train is not None and test is not None:
        listing = files.only(found, "fine_label_names.txt")
        names = listing.decode("utf-8-sig", "replace").split() if listing else None
        return from_arrays(
            *_binary_split(train, "train.bin"), *_binary_split(test, "test.bin"), names
        )
    train, test, meta = (files.only(found, name) for name in ("train", "test", "meta"))
    if train is None or test is None:
        raise UserError("not CIFAR-100: expected train.bin and test.bin, or train and test")
    try:
        splits = *_python_split(train), *_python_split(test)
        names = list(map(_text, _unpickle(meta)["fine_label_names"])) if meta else None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"train, test or meta is not a CIFAR-100 pickle: {error!r}") from error
    return from_arrays(*splits, names)
