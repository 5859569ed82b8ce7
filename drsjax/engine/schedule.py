"""Which examples each seed meets, and when. It is all NumPy, on the host."""

from collections.abc import Sequence

import numpy as np

from drsjax.batch import Picks, TaskTable
from drsjax.data import Stream, scenarios, stream
from drsjax.engine import programs
from drsjax.methods.base import Method
from drsjax.settings import TrainSettings


def _table(own: Stream, method: Method) -> TaskTable:
    def padded(rows: list[np.ndarray]) -> np.ndarray:
        width = max(map(len, rows))
        return np.array(
            [np.pad(r, (0, width - len(r)), constant_values=-1) for r in rows], np.int32
        )

    class_mask = test_mask = scenarios.competing(own)
    if method.joint and own.scenario != "task":
        class_mask = test_mask[[-1] * len(test_mask)]
    elif method.mask_old_classes and own.scenario == "class":
        class_mask = scenarios.used(own)
    tables = padded(own.classes), padded(own.outputs), class_mask, test_mask
    return TaskTable(*tables, own.pixels, own.scaling, scenarios.shared_outputs(own))


class Schedule:
    """The stages of training. Seeds are known by their position in `streams` and `traced`.

    In a sweep one seed may hold several positions, each with other settings. A stage is one task,
    or all of them for a joint method. It is a row of blocks, each one call of the method's `step`.

    Attributes:
        indices: For "train", "validation" and "test", the examples by seed and task. Those of
            "train" go by stage.
        longest: The size of each of those splits' largest task.
    """

    def __init__(
        self,
        method: Method,
        streams: Sequence[Stream],
        traced: Sequence[programs.Traced],
        train: TrainSettings,
    ) -> None:
        self.streams, self.block_size, self.joint = streams, method.block_size, method.joint
        self._traced = [{key: np.float32(value) for key, value in own.items()} for own in traced]
        self._train, self._pass_size = train, method.pass_size
        stages = [[np.concatenate(s.train)] if method.joint else s.train for s in streams]
        self.num_tasks, self.num_stages = len(streams[0].classes), len(stages[0])
        self.indices = {
            "train": stages,
            "validation": [s.validation for s in streams],
            "test": [s.test for s in streams],
        }
        self.longest = {
            split: max(len(task) for tasks in by_seed for task in tasks)
            for split, by_seed in self.indices.items()
        }
        self._tables = [_table(s, method) for s in streams]
        self._task_ends = [np.cumsum(s.sizes()[:, 0]) for s in streams] if method.joint else None
        self.task_known = streams[0].scenario == "task"
        sizes = np.array([[len(stage) for stage in own] for own in stages]).T
        self._steps = stream.num_steps(sizes, train.epochs, train.batch_size, train.min_steps)
        if method.joint and train.min_steps:  # It gets what its tasks would, one after another.
            by_task = np.array([s.sizes()[:, 0] for s in streams]).T
            budget = train.epochs, train.batch_size, train.min_steps
            self._steps = stream.num_steps(by_task, *budget).sum(axis=0, keepdims=True)
        self._blocks = -(-self._steps // self.block_size)
        self.ragged = bool(np.ptp(self._blocks, axis=1).any())

    def num_steps(self, stage: int) -> np.ndarray:
        """Each seed's budget of gradient evaluations. It is the same for every method."""
        return self._steps[stage]

    def budgets(self) -> list[int]:
        """The same over all stages."""
        return self._steps.sum(axis=0).tolist()

    def num_blocks(self, stage: int) -> int:
        return int(self._blocks[stage].max())

    def steps_done(self, stage: int, num_blocks: int) -> np.ndarray:
        """Each seed's steps after `num_blocks`. Padding comes first, so the last block is whole."""
        return self.num_steps(stage) - (self.num_blocks(stage) - num_blocks) * self.block_size

    def num_tasks_seen(self, stage: int) -> int:
        return self.num_tasks - (self.num_stages - 1 - stage)

    def seed(self, seed: int, task: int) -> programs.Seed:
        size = len(self.indices["train"][seed][min(task, self.num_stages - 1)])
        number = np.uint32(self.streams[seed].seed)
        table, traced = self._tables[seed], self._traced[seed]
        return programs.Seed(number, table, np.int32(task), np.int32(size), traced)

    def _picks(self, seed: int, task: int, split: str, places: np.ndarray) -> Picks:
        """The examples at `places` in a task or a stage. -1, which marks padding, stays."""
        examples, tasks = self.indices[split][seed][task], np.full(places.shape, task, np.int32)
        if split == "train" and self._task_ends:
            tasks[:] = np.searchsorted(self._task_ends[seed], places, side="right")
        return Picks(np.where(places < 0, -1, examples[places]) if len(examples) else places, tasks)

    def block(self, seed: int, stage: int, block: int) -> tuple[Picks, np.ndarray, np.ndarray]:
        """The examples, the number and the progress of each of a block's steps."""
        steps = self.steps_done(stage, block)[seed] + np.arange(self.block_size)
        real, size = np.maximum(steps, 0), len(self.indices["train"][seed][stage])
        number, batch_size = self.streams[seed].seed, self._train.batch_size
        places = stream.minibatches(size, number, stage, real, batch_size)
        progress = (steps / self.num_steps(stage)[seed]).astype(np.float32)
        return self._picks(seed, stage, "train", places), real, progress

    def one_pass(self, seed: int, task: int, split: str) -> Picks:
        """The batches of a pass over a task: all of it, or a sample of a large training set."""
        places, longest = np.arange(len(self.indices[split][seed][task])), self.longest[split]
        if split == "train" and self._pass_size:
            places = stream.sample(places, self.streams[seed].seed, task, self._pass_size)
            longest = min(longest, self._pass_size)
        return self._picks(seed, task, split, programs.in_batches(places, longest))
