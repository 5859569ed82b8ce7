"""One seed's sequence of tasks: which classes and examples, in which order.

Draws come from NumPy's `RandomState`, whose streams are frozen across NumPy releases.
"""

import enum
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from drsjax.data.dataset import Ids
from drsjax.data.scaling import Scaling

SPLITS = "train", "validation", "test"


class Purpose(enum.IntEnum):
    """Keeps a seed's draws apart. The numbers are part of the stored format: only append."""

    TASK_ORDER, VALIDATION, EPOCH_ORDER, SAMPLE, SIZE = range(5)


class Stream(NamedTuple):
    """One seed's tasks. Each list has an entry for each task.

    Attributes:
        classes: Its class ids.
        train, validation: Its examples, as sorted indices into the dataset's training examples.
        test: Its sorted indices into the dataset's test examples.
        outputs: The output of the head that stands for each of its classes.
        pixels: None, or where each pixel is taken from, with -1 for black.
        scaling: None, or the statistics that standardise each channel, as `data.scaling` has them.
        head_multiple: The head's outputs are rounded up to a multiple of this.
    """

    seed: int
    classes: list[Ids]
    train: list[Ids]
    validation: list[Ids]
    test: list[Ids]
    names: list[str]
    scenario: str
    outputs: list[Ids]
    pixels: Int[np.ndarray, "tasks pixels"] | None
    scaling: Scaling | None
    head_multiple: int = 1

    def sizes(self) -> Int[np.ndarray, "tasks 3"]:
        """The number of examples in each of `SPLITS`."""
        splits = self.train, self.validation, self.test
        return np.array([[len(examples) for examples in split] for split in splits]).T


def random(seed: int, purpose: Purpose, *keys: int) -> np.random.RandomState:
    return np.random.RandomState([seed, purpose, *keys])


def sample(examples: Ids, seed: int, task: int, size: int) -> Ids:
    """At most `size` of a task's examples, drawn without replacement, in their order."""
    return np.sort(random(seed, Purpose.SAMPLE, task).permutation(examples)[:size])


def num_steps(
    num_examples: np.ndarray, epochs: int, batch_size: int, min_steps: int = 0
) -> np.ndarray:
    """Each task's budget of gradient evaluations: whole epochs, enough for `min_steps`."""
    needed = -(-min_steps * batch_size // np.maximum(num_examples, 1))
    return -(-np.maximum(epochs, needed) * num_examples // batch_size)


@functools.lru_cache(maxsize=256)
def _epoch_order(seed: int, task: int, epoch: int, size: int) -> Ids:
    return random(seed, Purpose.EPOCH_ORDER, task, epoch).permutation(size).astype("i4")


def minibatches(size: int, seed: int, task: int, steps: np.ndarray, batch_size: int) -> np.ndarray:
    """Each step's places among `size` examples, from an endless row of freshly shuffled epochs."""
    epochs, places = np.divmod(steps[:, None] * batch_size + np.arange(batch_size), size)
    for epoch in np.unique(epochs):
        now = epochs == epoch
        places[now] = _epoch_order(seed, task, int(epoch), size)[places[now]]
    return places
