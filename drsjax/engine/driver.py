"""Takes one method through training on many seeds, a chunk of seeds at a time."""

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from drsjax._trees import PyTree
from drsjax.batch import Examples, Picks
from drsjax.data import Dataset, Stream, scaling
from drsjax.engine import capacity, feed, placement
from drsjax.engine.programs import Programs, Traced
from drsjax.engine.schedule import Schedule
from drsjax.methods.base import Info, Method
from drsjax.settings import RunSettings, TrainSettings

States = list[PyTree]  # One entry for each chunk of seeds.


def _stack(trees: Sequence[PyTree], axis: int = 0) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def _collect(outputs: Iterable[PyTree]) -> PyTree:
    """Stacks outputs as (seed, call). Each is fetched one call late, so that no device waits."""
    fetched: list[PyTree] = []
    for output in outputs:
        fetched[-1:] = [*jax.device_get(fetched[-1:]), output]
    return _stack(fetched, axis=1)


class Driver:
    """Runs a method's programs on all seeds. `states` lists are updated in place."""

    def __init__(
        self,
        method: Callable[[Traced], Method],
        dataset: Dataset,
        streams: Sequence[Stream],
        traced: Sequence[Traced],
        train: TrainSettings,
        run: RunSettings,
    ) -> None:
        examples, scalings = (dataset.x_train, dataset.x_test), [s.scaling for s in streams]
        (x_train, x_test), scalings = scaling.for_device(examples, scalings)
        streams = [s._replace(scaling=rows) for s, rows in zip(streams, scalings, strict=True)]
        self.schedule = Schedule(method(traced[0]), streams, traced, train)
        programs = Programs(method, train, self.schedule.ragged, self.schedule.task_known)
        arrays: Any = x_train, dataset.y_train, x_test, dataset.y_test
        splits = Examples(*arrays[:2]), Examples(*arrays[2:4])
        self.placement, self.whole_dataset = capacity.plan(programs, self.schedule, *splits, run)
        self._feeds = feed.build(*splits, self.schedule, self.placement, self.whole_dataset)

        build = functools.partial(
            placement.over_seeds, placement=self.placement, shared_examples=self.whole_dataset
        )
        # These three run so seldom that optimising them takes longer than it saves.
        on_cpu = jax.default_backend() == "cpu"
        plain = {"xla_backend_optimization_level": 0} if on_cpu else None
        self._init = build(programs.init, compiler_options=plain)
        self._widen = build(programs.widen, donate_argnums=1, compiler_options=plain)
        self._begin_task = build(programs.begin_task, donate_argnums=1, compiler_options=plain)
        self._step = build(programs.step, donate_argnums=1)
        self._end_task = build(programs.end_task, donate_argnums=1)
        self._evaluate = build(programs.evaluate)

    def _by_seed(self, chunk: int, function: Callable[..., PyTree], *arguments: Any) -> PyTree:
        return _stack([function(seed, *arguments) for seed in self.placement.chunks[chunk]])

    def _turns(self, states: States) -> Iterator[int]:
        """Each chunk in turn, with its state on the devices for as long as the turn lasts."""
        for chunk in range(len(states)):
            if self.placement.parked:
                states[chunk] = self.placement.put(states[chunk])
            yield chunk
            if self.placement.parked:
                states[chunk] = jax.device_get(states[chunk])

    def _placed(self, picks: Picks, seed: int, task: int, split: str) -> Picks:
        return picks._replace(indices=self._feeds[split].places(seed, task, picks.indices))

    def _pass(
        self, program: Callable[..., Any], state: PyTree, chunk: int, task: int, split: str, at: int
    ) -> tuple[PyTree, PyTree]:
        """Runs `program` over a task's split, with the seeds at the task `at`."""

        def picks(seed: int) -> Picks:
            return self._placed(self.schedule.one_pass(seed, task, split), seed, task, split)

        examples = self._feeds[split].examples(chunk, task)
        seeds = self._by_seed(chunk, self.schedule.seed, at)
        return program(examples, state, seeds, self._by_seed(chunk, picks))

    def to_host(self, chunks: Sequence[PyTree]) -> PyTree:
        """Joins the chunks into new NumPy arrays whose first axis is the seed."""
        num_seeds = len(self.schedule.streams)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:num_seeds], *chunks)

    def to_chunks(self, state: PyTree) -> States:
        """Undoes `to_host`."""
        states = [jax.tree.map(lambda a, c=chunk: a[c], state) for chunk in self.placement.chunks]
        return states if self.placement.parked else [self.placement.put(s) for s in states]

    def init(self) -> States:
        states: States = [None] * len(self.placement.chunks)
        for chunk in self._turns(states):
            states[chunk], _ = self._init(None, None, self._by_seed(chunk, self.schedule.seed, 0))
        return states

    def widen(self, states: States) -> None:
        for chunk in self._turns(states):
            seeds = self._by_seed(chunk, self.schedule.seed, 0)
            states[chunk], _ = self._widen(None, states[chunk], seeds)

    def begin_task(self, states: States, stage: int) -> None:
        for chunk in self._turns(states):
            seeds = self._by_seed(chunk, self.schedule.seed, stage)
            states[chunk], _ = self._begin_task(None, states[chunk], seeds)

    def train(
        self,
        states: States,
        stage: int,
        first: int = 0,
        seconds: float = math.inf,
        on_block: Callable[[], Any] = lambda: None,
    ) -> Info:
        """Runs blocks from `first`: at least one, then until the stage or about `seconds` ends.

        The first chunk's share of the time sets the number of blocks for all. `on_block` is called
        for each block of each chunk. The result is indexed by seed and block.
        """
        source, stop = self._feeds["train"], self.schedule.num_blocks(stage)
        deadline = time.monotonic() + seconds / len(states)

        def plan(seed: int, block: int) -> tuple[Any, ...]:
            picks, *others = self.schedule.block(seed, stage, block)
            return self._placed(picks, seed, stage, "train"), *others

        def blocks(chunk: int) -> Iterator[Info]:
            nonlocal stop
            examples = source.examples(chunk, stage)
            seeds = self._by_seed(chunk, self.schedule.seed, stage)
            for block in range(first, stop):
                plans = self._by_seed(chunk, plan, block)
                states[chunk], info = self._step(examples, states[chunk], seeds, plans)
                yield info
                on_block()
                if chunk == 0 and time.monotonic() >= deadline:
                    stop = block + 1
                    return

        return self.to_host([_collect(blocks(chunk)) for chunk in self._turns(states)])

    def end_task(self, states: States, stage: int) -> None:
        for chunk in self._turns(states):
            states[chunk], _ = self._pass(
                self._end_task, states[chunk], chunk, stage, "train", stage
            )

    def evaluate(self, states: States, num_tasks: int) -> np.ndarray:
        """Accuracy by (test or validation, seed, task). NaN: no examples, or broken weights."""
        visits = [(task, split) for split in ("test", "validation") for task in range(num_tasks)]

        def count(chunk: int, task: int, split: str) -> PyTree:
            at = task if self.schedule.task_known else num_tasks - 1
            return self._pass(self._evaluate, states[chunk], chunk, task, split, at)[1]

        correct = [_collect(count(c, *visit) for visit in visits) for c in self._turns(states)]
        sizes = [[len(own[t]) or np.nan for own in self.schedule.indices[s]] for t, s in visits]
        accuracy = self.to_host(correct) / np.transpose(sizes)
        return accuracy.reshape(-1, 2, num_tasks).swapaxes(0, 1)
