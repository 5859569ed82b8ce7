"""A labelled image dataset in memory, and the checks that every source goes through."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from drsjax.errors import UserError


class Dataset(NamedTuple):
    """uint8 images shaped (count, height, width, channels), and labels that index `class_names`."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    class_names: tuple[str, ...]


def _channels_last(images: np.ndarray, name: str) -> np.ndarray:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and (images.shape[1] in (1, 3)) != (images.shape[3] in (1, 3)):
        return images if images.shape[3] in (1, 3) else np.moveaxis(images, 1, -1)
    raise UserError(
        f"{name} has shape {images.shape}; expected (count, height, width), or that with "
        "exactly one axis of 1 or 3 channels"
    )


def _pixels(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    """Both splits as uint8, read on one scale: whole numbers to 255, or floats to 1."""
    if train.dtype == test.dtype == np.uint8:
        return [train, test]
    for name, images in (("x_train", train), ("x_test", test)):
        if images.dtype.kind not in "iuf" or not np.isfinite(images).all():
            raise UserError(f"{name} holds NaN, infinity or values that are not numbers")
    unit = [images.dtype.kind == "f" and images.max() <= 1 for images in (train, test)]
    low, high = min(train.min(), test.min()), max(train.max(), test.max())
    if unit[0] != unit[1]:
        raise UserError("one of x_train and x_test runs from 0 to 1 and the other does not")
    if low < 0 or high > 255 or not (unit[0] or all((x % 1 == 0).all() for x in (train, test))):
        raise UserError(
            f"pixels run from {low:g} to {high:g}; expected whole numbers from 0 to 255, "
            "or floats from 0 to 1"
        )
    return [np.rint(x * 255.0 if unit[0] else x).astype(np.uint8) for x in (train, test)]


def _labels(labels: np.ndarray, count: int, split: str) -> np.ndarray:
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(f"x_{split} has {count} images but y_{split} has shape {labels.shape}")
    if count == 0:
        raise UserError(f"there are no {split} images")
    if labels.dtype.kind in "US":
        return labels.ravel().astype(str)
    if (
        labels.dtype.kind not in "biuf"
        or not (np.isfinite(labels) & (labels == labels.round())).all()
    ):
        raise UserError(f"y_{split} holds labels that are neither whole numbers nor text")
    return labels.ravel().astype(np.int64)


def _names(classes: np.ndarray, names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None or classes.dtype.kind == "U":
        return tuple(map(str, classes))
    if len(names) == len(classes):
        return tuple(names)
    if classes[0] < 0 or classes[-1] >= len(names):
        raise UserError(
            f"{len(names)} class names don't cover labels {classes[0]} to {classes[-1]}"
        )
    return tuple(names[label] for label in classes)


def from_arrays(
    x_train: np.ndarray,
    y_train: np.ndarray,
    x_test: np.ndarray,
    y_test: np.ndarray,
    class_names: Sequence[str] | None = None,
) -> Dataset:
    """Checks the arrays, and numbers the classes that they hold from 0, in sorted order."""
    x_train, x_test = _channels_last(x_train, "x_train"), _channels_last(x_test, "x_test")
    if x_train.shape[1:] != x_test.shape[1:]:
        raise UserError(f"x_train's images are {x_train.shape[1:]}, x_test's {x_test.shape[1:]}")
    y_train, y_test = _labels(y_train, len(x_train), "train"), _labels(y_test, len(x_test), "test")
    if y_train.dtype.kind != y_test.dtype.kind:
        raise UserError("one of y_train and y_test holds text and the other numbers")
    classes, y_train = np.unique(y_train, return_inverse=True)
    if len(unknown := np.setdiff1d(y_test, classes)):
        raise UserError(f"class {unknown[0]} has test images but no training images")
    if len(untested := np.setdiff1d(classes, y_test)):
        raise UserError(f"class {untested[0]} has training images but no test images")
    x_train, x_test = map(np.ascontiguousarray, _pixels(x_train, x_test))  # for fast gathers
    y_test = np.searchsorted(classes, y_test)
    names = _names(classes, class_names)
    return Dataset(x_train, y_train.astype(np.int32), x_test, y_test.astype(np.int32), names)


def resize(dataset: Dataset, size: int) -> Dataset:
    """Makes every image `size` pixels square, bicubically. A size of 0 changes nothing."""
    if size == 0 or dataset.x_train.shape[1:3] == (size, size):
        return dataset

    def resized(images: np.ndarray) -> np.ndarray:
        result = np.empty((len(images), size, size, images.shape[-1]), np.uint8)
        for source, target in zip(images, result, strict=True):
            image = Image.fromarray(source[..., 0] if source.shape[-1] == 1 else source)
            target[:] = np.atleast_3d(
                np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
            )
        return result

    return dataset._replace(x_train=resized(dataset.x_train), x_test=resized(dataset.x_test))


def fingerprint(dataset: Dataset) -> str:
    """A SHA-256 of the images and labels, in order."""
    digest = hashlib.sha256()
    for array in dataset[:4]:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
