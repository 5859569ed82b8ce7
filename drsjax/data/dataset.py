"""A labelled dataset in memory."""

import hashlib
from typing import NamedTuple

import numpy as np

from drsjax.errors import UserError

MAX_BYTES = 32 * 2**30  # All of ImageNet at 64x64 takes half of this.


class Groups(NamedTuple):
    """The task or person that each example belongs to, as an index into `names`.

    `kind` is "task", "writer", "identity", or "shard" for LEAF's random pseudo-users.
    """

    kind: str
    names: tuple[str, ...]
    train: np.ndarray
    test: np.ndarray


class Dataset(NamedTuple):
    """Examples shaped (count, height, width, channels), and labels that index `class_names`.

    Examples are uint8 pixels or float32 values. A feature vector is one pixel of many channels.

    Attributes:
        num_validation: How many of the last training examples the source set aside for validation.
        notes: What the user should know about how the source was read.
        encoding: The source's values of black and white, if its numbers became 8-bit pixels.
        from_files: Whether it was read from files of images, and not given as arrays.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    class_names: tuple[str, ...]
    groups: Groups | None = None
    num_validation: int = 0
    notes: tuple[str, ...] = ()
    encoding: tuple[int, int] | None = None
    from_files: bool = False

    @property
    def holds_vectors(self) -> bool:
        return self.x_train.shape[1:3] == (1, 1)


def check_size(num_bytes: int, limit: int = MAX_BYTES) -> None:
    if num_bytes > limit:
        raise UserError(f"needs {num_bytes / 2**30:,.1f} GiB; the limit is {limit / 2**30:g} GiB")


def members(ids: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of range(count), its places in `ids`, in order."""
    ends = np.cumsum(np.bincount(ids, minlength=count))
    return np.split(np.argsort(ids, kind="stable"), ends[:-1])


def fingerprint(dataset: Dataset) -> str:
    """A SHA-256 of the examples, labels, groups and validation split, in order."""
    arrays = [*dataset[:4], *(dataset.groups[2:] if dataset.groups else ())]
    if dataset.num_validation:
        arrays.append(np.array([dataset.num_validation], np.int64))
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
