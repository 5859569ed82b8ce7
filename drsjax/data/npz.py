"""Reads an .npz of `x_train`, `y_train`, `x_test`, `y_test` and, optionally, `class_names`."""

import zipfile
from pathlib import Path

import numpy as np

from drsjax.data import files
from drsjax.data.dataset import Dataset, from_arrays
from drsjax.errors import UserError

_REQUIRED = ("x_train", "y_train", "x_test", "y_test")


def read(path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise UserError("not an .npz file, or a truncated one")
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        if missing := [name for name in _REQUIRED if name not in archive]:
            raise UserError(f"no array named {', '.join(missing)}; it has {', '.join(archive)}")
        for name in {*_REQUIRED, "class_names"} & set(archive):
            try:
                arrays[name] = archive[name]
            except (ValueError, *files.READ_ERRORS) as error:
                raise UserError(f"can't read {name}: {error}") from error
    names = arrays["class_names"].astype(str).ravel().tolist() if "class_names" in arrays else None
    x_train, y_train, x_test, y_test = (arrays[name] for name in _REQUIRED)
    return from_arrays(x_train, y_train, x_test, y_test, names)
