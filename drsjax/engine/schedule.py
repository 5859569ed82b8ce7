"""Which examples each seed meets, and when. It is all NumPy, on the host."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from drsjax.batch import Picks, TaskTable
from drsjax.data import Stream, scenarios, stream
from drsjax.methods.base import Method
from drsjax.settings import TrainSettings

_PASS_BATCH_SIZE = 128  # for the passes that take no training step

Traced = Mapping[str, Any]  # The continuous settings, by name.


class Slot(NamedTuple):
    """What a program knows of one position: its seed, its settings and the task at hand."""

    seed: np.uint32
    table: TaskTable
    task_id: np.int32
    task_size: np.int32
    traced: Traced


class Block(NamedTuple):
    """The examples, the number and the progress of each step in one call of a method's `step`."""

    picks: Picks
    steps: Int[np.ndarray, " steps"]
    progress: Float[np.ndarray, " steps"]


def _padded(rows: list[np.ndarray], width: int) -> Int[np.ndarray, "rows width"]:
    return np.array([np.pad(row, (0, width - len(row)), constant_values=-1) for row in rows], "i4")


def _table(tasks: Stream, method: Method) -> TaskTable:
    class_mask = test_mask = scenarios.competing(tasks)
    if method.joint and tasks.scenario != "task":
        class_mask = test_mask[[-1] * len(test_mask)]
    elif method.mask_old_classes and tasks.scenario == "class":
        class_mask = scenarios.used(tasks)
    width = max(map(len, tasks.classes))
    classes, outputs = _padded(tasks.classes, width), _padded(tasks.outputs, width)
    shared = scenarios.shared_outputs(tasks)
    return TaskTable(classes, outputs, class_mask, test_mask, tasks.pixels, tasks.scaling, shared)


class Schedule:
    """The stages of training, for each position in `streams` and `traced`.

    In a sweep one seed may hold several positions, each with other settings. A stage is one task,
    or all of them for a joint method. It is a row of blocks, each one call of the method's `step`.
    Examples are picked by their places in a task's `indices`, with -1 for padding.

    Attributes:
        indices: For "train", "validation" and "test", the examples by position and task. Those of
            "train" go by stage.
        longest: The size of each of those splits' largest task.
        steps: The budget of gradient evaluations by stage and position, whatever the method.
        ragged: Whether the positions differ in their number of blocks for some stage.
    """

    def __init__(
        self,
        method: Method,
        streams: Sequence[Stream],
        traced: Sequence[Traced],
        train: TrainSettings,
        has_readout: bool = False,
    ) -> None:
        self.streams, self.block_size, self.joint = streams, method.block_size, method.joint
        self._traced = [{key: np.float32(value) for key, value in row.items()} for row in traced]
        self._batch_size, self._pass_size = train.batch_size, method.pass_size
        stages = [[np.concatenate(s.train)] if method.joint else s.train for s in streams]
        self.num_tasks, self.num_stages = len(streams[0].classes), len(stages[0])
        self.task_known = streams[0].scenario == "task"
        self.indices = {
            "train": stages,
            "validation": [s.validation for s in streams],
            "test": [s.test for s in streams],
        }
        self.longest = {
            split: max(len(task) for tasks in by_position for task in tasks)
            for split, by_position in self.indices.items()
        }
        self._tables = [_table(s, method) for s in streams]

        sizes = np.array([s.sizes()[:, 0] for s in streams]).T
        self._task_ends = sizes.cumsum(axis=0)
        if method.joint and not train.min_steps:
            sizes = sizes.sum(axis=0, keepdims=True)
        self.steps = stream.num_steps(sizes, train.epochs, train.batch_size, train.min_steps)
        if method.joint:  # Under `min_steps` it gets what its tasks would, one after another.
            self.steps = self.steps.sum(axis=0, keepdims=True)
        elif has_readout and (method.mask_old_classes or not method.stored_examples):
            # One class alone could only do harm to the network. The read-out learns it.
            self.steps *= np.array([[len(task) > 1 for task in s.classes] for s in streams]).T
        self._blocks = np.maximum(-(-self.steps // self.block_size), 1)
        self.ragged = bool(np.ptp(self._blocks, axis=1).any())

    def num_blocks(self, stage: int) -> int:
        return int(self._blocks[stage].max())

    def blocks_before(self, stage: int) -> int:
        return int(self._blocks[:stage].max(axis=1).sum())

    def steps_done(self, stage: int, num_blocks: int) -> Int[np.ndarray, " positions"]:
        """The steps after `num_blocks`. Padding comes first, so the last block is whole."""
        return self.steps[stage] - (self.num_blocks(stage) - num_blocks) * self.block_size

    def num_tasks_seen(self, stage: int) -> int:
        return self.num_tasks - (self.num_stages - 1 - stage)

    def slot(self, position: int, task: int) -> Slot:
        size = len(self.indices["train"][position][min(task, self.num_stages - 1)])
        seed, table = np.uint32(self.streams[position].seed), self._tables[position]
        return Slot(seed, table, np.int32(task), np.int32(size), self._traced[position])

    def _picks(self, position: int, task: int, split: str, places: np.ndarray) -> Picks:
        tasks = np.full(places.shape, task, np.int32)
        if split == "train" and self.joint:
            tasks[:] = np.searchsorted(self._task_ends[:, position], places, side="right")
        return Picks(places, tasks)

    def block(self, position: int, stage: int, block: int) -> Block:
        steps = self.steps_done(stage, block)[position] + np.arange(self.block_size)
        real, size = np.maximum(steps, 0), len(self.indices["train"][position][stage])
        seed = self.streams[position].seed
        places = stream.minibatches(size, seed, stage, real, self._batch_size)
        progress = (steps / max(self.steps[stage, position], 1)).astype(np.float32)
        return Block(self._picks(position, stage, "train", places), real, progress)

    def one_pass(self, position: int, task: int, split: str) -> Picks:
        """The batches of a pass over a task: all of it, or a sample of a large training set."""
        places, longest = np.arange(len(self.indices[split][position][task])), self.longest[split]
        if split == "train" and self._pass_size:
            places = stream.sample(places, self.streams[position].seed, task, self._pass_size)
            longest = min(longest, self._pass_size)
        num_batches = max(-(-longest // _PASS_BATCH_SIZE), 1)
        batches = _padded([places], num_batches * _PASS_BATCH_SIZE).reshape(num_batches, -1)
        return self._picks(position, task, split, batches)
