"""One seed's sequence of tasks: which classes and examples, in which order.

Draws come from NumPy's `RandomState`, whose streams are frozen across NumPy releases.
"""

import functools
from typing import NamedTuple

import numpy as np

from drsjax.data.dataset import Dataset
from drsjax.errors import UserError

_CLASS_ORDER, _VALIDATION, _EPOCH_ORDER, _SAMPLE = range(4)


class Stream(NamedTuple):
    """Per task: its class ids, in label order, and its examples' indices in each split.

    `train` and `validation` index the dataset's training images, and `test` its test images.
    """

    seed: int
    classes: list[np.ndarray]
    train: list[np.ndarray]
    validation: list[np.ndarray]
    test: list[np.ndarray]


def deal(dataset: Dataset, num_tasks: int, validation_fraction: float, seed: int) -> Stream:
    """Shuffles the classes into tasks whose class counts differ by at most one."""
    num_classes = len(dataset.class_names)
    if num_tasks > num_classes:
        raise UserError(f"data.num_tasks is {num_tasks}, but the data has {num_classes} classes")
    order = np.random.RandomState([seed, _CLASS_ORDER]).permutation(num_classes)
    classes = np.array_split(order, num_tasks)

    held_out = np.zeros(len(dataset.y_train), bool)
    for label in range(num_classes):
        members = np.flatnonzero(dataset.y_train == label)
        count = min(round(validation_fraction * len(members)), len(members) - 1)
        held_out[np.random.RandomState([seed, _VALIDATION, label]).permutation(members)[:count]] = 1

    in_task = [np.isin(dataset.y_train, task) for task in classes]
    return Stream(
        seed,
        classes,
        train=[np.flatnonzero(members & ~held_out) for members in in_task],
        validation=[np.flatnonzero(members & held_out) for members in in_task],
        test=[np.flatnonzero(np.isin(dataset.y_test, task)) for task in classes],
    )


def chance(stream: Stream) -> float:
    """The accuracy of uniform guessing within each task, averaged over the tasks."""
    return float(np.mean([1 / len(classes) for classes in stream.classes]))


def sample(examples: np.ndarray, seed: int, task: int, size: int) -> np.ndarray:
    """At most `size` of a task's examples, drawn without replacement, in their order."""
    return np.sort(np.random.RandomState([seed, _SAMPLE, task]).permutation(examples)[:size])


def num_steps(num_examples: np.ndarray, epochs: int, batch_size: int) -> np.ndarray:
    """Each task's budget of gradient evaluations."""
    return -(-epochs * num_examples // batch_size)


@functools.lru_cache(maxsize=256)
def _epoch_order(seed: int, task: int, epoch: int, size: int) -> np.ndarray:
    return np.random.RandomState([seed, _EPOCH_ORDER, task, epoch]).permutation(size).astype("i4")


def minibatches(
    examples: np.ndarray, seed: int, task: int, steps: np.ndarray, batch_size: int
) -> np.ndarray:
    """The examples of each of `steps`, cut from an endless row of freshly shuffled epochs."""
    epochs, places = np.divmod(steps[:, None] * batch_size + np.arange(batch_size), len(examples))
    for epoch in np.unique(epochs):
        now = epochs == epoch
        places[now] = _epoch_order(seed, task, int(epoch), len(examples))[places[now]]
    return examples[places]
