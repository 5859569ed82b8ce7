"""Runs one method's compiled programs on many seeds, a chunk of seeds at a time."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from drsjax._trees import PyTree, stack, take
from drsjax.batch import Examples, Picks
from drsjax.data import Dataset, Stream, scaling
from drsjax.engine import capacity, feed, placement
from drsjax.engine.programs import Programs
from drsjax.engine.reading import Reader
from drsjax.engine.schedule import Block, Schedule, Traced
from drsjax.methods.base import Info, Method
from drsjax.settings import RunSettings, TrainSettings

States = list[PyTree]  # One entry for each chunk of seeds.


class Report(NamedTuple):
    """What one block of one chunk gave. `info` goes by the chunk's `positions`."""

    block: int
    positions: Int[np.ndarray, " seeds"]
    info: Info


def _one_call_late(outputs: Iterator[PyTree]) -> Iterator[PyTree]:
    """Fetches each output once the next has been started, so that no device waits for the host."""
    pending = next(outputs)
    for output in outputs:
        yield jax.device_get(pending)
        pending = output
    yield jax.device_get(pending)


class Driver:
    """`build(traced)` makes the method. Lists of `states` are updated in place."""

    def __init__(
        self,
        build: Callable[[Traced], Method],
        dataset: Dataset,
        streams: Sequence[Stream],
        traced: Sequence[Traced],
        train: TrainSettings,
        run: RunSettings,
        reader: Reader | None = None,
    ) -> None:
        self.reader, self.streams = reader, streams
        examples, scalings = (dataset.x_train, dataset.x_test), [s.scaling for s in streams]
        (x_train, x_test), scalings = scaling.for_device(examples, scalings)
        streams = [s._replace(scaling=rows) for s, rows in zip(streams, scalings, strict=True)]
        self.method = build(traced[0])
        self.schedule = Schedule(self.method, streams, traced, train, reader is not None)
        programs = Programs(build, train, self.schedule.ragged, self.schedule.task_known)
        splits = (
            Examples._make((x_train, dataset.y_train)),
            Examples._make((x_test, dataset.y_test)),
        )
        self.placement, self.whole_dataset = capacity.plan(programs, self.schedule, *splits, run)
        self._feeds = feed.build(*splits, self.schedule, self.placement, self.whole_dataset)

        compiled = functools.partial(
            placement.over_seeds, placement=self.placement, shared_examples=self.whole_dataset
        )
        # These two run so seldom that optimising them takes longer than it saves.
        plain = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None
        self._init = compiled(programs.init, compiler_options=plain)
        self._begin_task = compiled(programs.begin_task, donate_argnums=1, compiler_options=plain)
        self._step = compiled(programs.step, donate_argnums=1)
        self._end_task = compiled(programs.end_task, donate_argnums=1)
        self._evaluate = compiled(programs.evaluate)

    def _each(self, chunk: int, function: Callable[..., PyTree], *arguments: object) -> PyTree:
        """Stacks `function(position, *arguments)` over a chunk."""
        return stack(function(position, *arguments) for position in self.placement.chunks[chunk])

    def _turns(self, states: States) -> Iterator[int]:
        """Each chunk in turn, with its state on the devices for as long as the turn lasts."""
        for chunk in range(len(states)):
            if self.placement.parked:
                states[chunk] = self.placement.put(states[chunk])
            yield chunk
            if self.placement.parked:
                states[chunk] = jax.device_get(states[chunk])

    def _fed(self, picks: Picks, position: int, task: int, split: str) -> Picks:
        return picks._replace(indices=self._feeds[split].indices(position, task, picks.indices))

    def _block(self, position: int, stage: int, number: int) -> Block:
        block = self.schedule.block(position, stage, number)
        return block._replace(picks=self._fed(block.picks, position, stage, "train"))

    def _one_pass(self, position: int, task: int, split: str) -> Picks:
        return self._fed(self.schedule.one_pass(position, task, split), position, task, split)

    def to_host(self, chunks: Sequence[PyTree]) -> PyTree:
        """Joins the chunks into new NumPy arrays whose first axis is the position."""
        num_seeds = len(self.schedule.streams)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:num_seeds], *chunks)

    def to_chunks(self, state: PyTree) -> States:
        """Undoes `to_host`."""
        states = [take(state, positions) for positions in self.placement.chunks]
        return states if self.placement.parked else list(map(self.placement.put, states))

    def init(self) -> States:
        states: States = [None] * len(self.placement.chunks)
        for chunk in self._turns(states):
            states[chunk], _ = self._init(None, None, self._each(chunk, self.schedule.slot, 0))
        return states

    def begin_task(self, states: States, stage: int) -> None:
        for chunk in self._turns(states):
            slots = self._each(chunk, self.schedule.slot, stage)
            states[chunk], _ = self._begin_task(None, states[chunk], slots)

    def train(
        self, states: States, stage: int, first: int = 0, seconds: float = math.inf
    ) -> Iterator[Report]:
        """Runs blocks from `first`: at least one, then until the stage or about `seconds` ends.

        The first chunk's share of the time sets the number of blocks for all.
        """
        stop, deadline = self.schedule.num_blocks(stage), time.monotonic() + seconds / len(states)

        def infos(chunk: int) -> Iterator[Info]:
            nonlocal stop
            examples = self._feeds["train"].examples(chunk, stage)
            slots = self._each(chunk, self.schedule.slot, stage)
            for number in range(first, stop):
                blocks = self._each(chunk, self._block, stage, number)
                states[chunk], info = self._step(examples, states[chunk], slots, blocks)
                yield info
                if chunk == 0 and time.monotonic() >= deadline:
                    stop = number + 1
                    return

        for chunk in self._turns(states):
            positions = np.unique(self.placement.chunks[chunk])  # without the copies that fill it
            for number, info in enumerate(_one_call_late(infos(chunk)), first):
                yield Report(number, positions, take(info, slice(len(positions))))

    def end_task(self, states: States, stage: int) -> None:
        for chunk in self._turns(states):
            examples = self._feeds["train"].examples(chunk, stage)
            slots = self._each(chunk, self.schedule.slot, stage)
            picks = self._each(chunk, self._one_pass, stage, "train")
            states[chunk], _ = self._end_task(examples, states[chunk], slots, picks)

    def accuracy(self, states: States, seen: int) -> Float[np.ndarray, "2 positions seen"]:
        """On the test and the validation split. NaN stands for no examples, or broken weights."""
        visits = [(task, split) for split in ("test", "validation") for task in range(seen)]

        def counts(chunk: int) -> Iterator[jax.Array]:
            for task, split in visits:
                examples = self._feeds[split].examples(chunk, task)
                at_task = task if self.schedule.task_known else seen - 1
                slots = self._each(chunk, self.schedule.slot, at_task)
                picks = self._each(chunk, self._one_pass, task, split)
                yield self._evaluate(examples, states[chunk], slots, picks)[1]

        correct = [stack(_one_call_late(counts(chunk)), axis=1) for chunk in self._turns(states)]
        indices = self.schedule.indices
        sizes = [[len(tasks[task]) or np.nan for tasks in indices[split]] for task, split in visits]
        accuracy = self.to_host(correct) / np.transpose(sizes)
        return accuracy.reshape(-1, 2, seen).swapaxes(0, 1)
