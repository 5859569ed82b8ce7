"""A labelled dataset in memory."""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from jaxtyping import Int, Shaped

from drsjax.errors import UserError

Images = Shaped[np.ndarray, "count height width channels"]
Pixels = Shaped[np.ndarray, "height width channels"]  # of one image
Ids = Int[np.ndarray, " count"]  # of examples, classes, groups or outputs

MAX_BYTES = 32 * 2**30  # All of ImageNet at 64x64 takes half of this.


class Groups(NamedTuple):
    """The task or person that each example belongs to, as an index into `names`.

    `kind` is "task", "writer", "identity", or "shard" for LEAF's random pseudo-users.
    """

    kind: str
    names: tuple[str, ...]
    train: Ids
    test: Ids


class Dataset(NamedTuple):
    """Examples for training and testing, and labels that index `class_names`.

    Examples are uint8 pixels or float32 values, or float64 where float32 would lose their signal.
    A feature vector is one pixel of many channels.

    Attributes:
        groups: Each example's task or person, if the source has them.
        num_validation: How many of the last training examples the source set aside for validation.
        notes: What the user should know about how the source was read.
        encoding: The source's values of black and white, if its numbers became 8-bit pixels.
        from_files: Whether it was read from files of images, and not given as arrays.
        copy_ids: For each training example, a number that it shares with its identical copies.
        num_test_copies: How many test examples the source also has among its training examples.
        label_ids: For data to add to a run, each class's label, if the source's were numbers.
    """

    x_train: Images
    y_train: Ids
    x_test: Images
    y_test: Ids
    class_names: tuple[str, ...]
    groups: Groups | None = None
    num_validation: int = 0
    notes: tuple[str, ...] = ()
    encoding: tuple[int, int] | None = None
    from_files: bool = False
    copy_ids: Ids | None = None
    num_test_copies: int = 0
    label_ids: tuple[int, ...] = ()

    @property
    def holds_vectors(self) -> bool:
        return self.x_train.shape[1:3] == (1, 1)


@functools.cache
def host_bytes() -> int:
    """The memory that this process may have: the machine's, or its container's if that is less."""
    limits = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def check_size(num_bytes: int, limit: int = MAX_BYTES) -> None:
    """Reading holds the data up to three times over: as read, converted, and split."""
    needs = f"needs {num_bytes / 2**30:,.1f} GiB"
    if num_bytes > limit:
        raise UserError(f"{needs}; the limit is {limit / 2**30:g} GiB")
    room = host_bytes() // 3
    if num_bytes > room:
        raise UserError(f"{needs}; the limit is {room / 2**30:.1f} GiB, a third of this memory")


def in_float32(dataset: Dataset) -> Dataset:
    if dataset.x_train.dtype == np.uint8:
        return dataset
    x_train, x_test = (np.asarray(x, np.float32) for x in (dataset.x_train, dataset.x_test))
    return dataset._replace(x_train=x_train, x_test=x_test)


def members(ids: Ids, count: int) -> list[Ids]:
    """For each of range(count), its places in `ids`, in order."""
    ends = np.cumsum(np.bincount(ids, minlength=count))
    return np.split(np.argsort(ids, kind="stable"), ends[:-1])


def fingerprint(dataset: Dataset) -> str:
    """A SHA-256 of the examples, labels, groups and validation split, in order."""
    # Stored runs hold this hash, so these arrays and their order are part of the format.
    arrays = [dataset.x_train, dataset.y_train, dataset.x_test, dataset.y_test]
    if dataset.groups:
        arrays += [dataset.groups.train, dataset.groups.test]
    if dataset.num_validation:
        arrays.append(np.array([dataset.num_validation], np.int64))
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
