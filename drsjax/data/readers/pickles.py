"""Reads the pickled batches of CIFAR and ImageNet, and never runs code that a file names."""

import codecs
import io
import pickle
from typing import Any

import numpy as np

from drsjax.data.decoding.files import File
from drsjax.errors import UserError


class _Inert:
    """Stands in for NumPy's classes, and only keeps the state that the pickle gives it."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Builds containers, numbers and text."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _array(value: Any) -> np.ndarray:
    """A pickled list, or a pickled uint8 array."""
    if not isinstance(value, _Inert):
        return np.array(value)
    _, shape, _, column_major, content = value.state
    return np.frombuffer(content, np.uint8).reshape(shape, order="F" if column_major else "C")


def arrays(file: File, *keys: str) -> list[np.ndarray]:
    """The values of `keys` in a pickled dictionary."""
    content = file.read()
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return [_array(loaded[key if key in loaded else key.encode()]) for key in keys]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UserError(f"{file.name} is not a pickle of {', '.join(keys)}: {error!r}") from error
