"""Brings a split's images to the devices: all of them once, or a task at a time.

A feed gives a chunk's examples for a task, and the indices among them of that task's places.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from drsjax.batch import Examples
from drsjax.engine.placement import Placement
from drsjax.engine.schedule import Schedule

_ALIGNMENT = 64  # A CPU device uses memory that starts on such a boundary without copying it.


def _take(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`values[indices]`, aligned."""
    size = indices.size * values[0].nbytes
    space = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = space[-space.ctypes.data % _ALIGNMENT :][:size].view(values.dtype)
    out = aligned.reshape(*indices.shape, *values.shape[1:])
    return np.take(values, indices, axis=0, out=out, mode="clip")


class WholeFeed(NamedTuple):
    """One copy on each device, which its seeds share. `tasks` has the indices by position."""

    split: Examples
    tasks: list[list[np.ndarray]]

    def examples(self, chunk: int, task: int) -> Examples:
        return self.split

    def indices(self, position: int, task: int, places: np.ndarray) -> np.ndarray:
        rows = self.tasks[position][task]
        return np.where(places < 0, -1, rows[places]) if len(rows) else places


class TaskFeed:
    """Each seed's own copy of its task. It holds that, and the one expected next."""

    def __init__(
        self, split: Examples, placement: Placement, schedule: Schedule, name: str
    ) -> None:
        self._split, self._placement, self._name = split, placement, name
        self._tasks, self._size = schedule.indices[name], max(schedule.longest[name], 1)
        self._loader = ThreadPoolExecutor(1)
        self._held: dict[tuple[int, int], Future[Examples]] = {}

    def _load(self, chunk: int, task: int) -> Examples:
        rows = [self._tasks[position][task] for position in self._placement.chunks[chunk]]
        indices = np.stack([np.pad(row, (0, self._size - len(row))) for row in rows])
        examples = jax.tree.map(lambda values: _take(values, indices), self._split)
        return jax.device_put(examples, self._placement.sharding())

    def _after(self, chunk: int, task: int) -> tuple[int, int]:
        """In training all chunks visit a task; in evaluation a chunk visits all tasks."""
        num_chunks, num_tasks = len(self._placement.chunks), len(self._tasks[0])
        if self._name == "train" and num_chunks > 1:
            return (chunk + 1) % num_chunks, task
        return chunk, min(task + 1, num_tasks - 1)

    def examples(self, chunk: int, task: int) -> Examples:
        wanted = (chunk, task), self._after(chunk, task)
        self._held = {key: self._held[key] for key in wanted if key in self._held}
        for key in wanted:
            if key not in self._held:
                self._held[key] = self._loader.submit(self._load, *key)
        return self._held[chunk, task].result()

    def indices(self, position: int, task: int, places: np.ndarray) -> np.ndarray:
        return places


def build(
    train: Examples, test: Examples, schedule: Schedule, placement: Placement, whole: bool
) -> dict[str, WholeFeed | TaskFeed]:
    """The feed of each of the schedule's splits."""
    if whole:
        train, test = jax.device_put((train, test), placement.sharding(by_seed=False))
    splits = {"train": train, "validation": train, "test": test}
    if whole:
        return {name: WholeFeed(split, schedule.indices[name]) for name, split in splits.items()}
    return {name: TaskFeed(split, placement, schedule, name) for name, split in splits.items()}
