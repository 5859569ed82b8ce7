"""The one loop over tasks and blocks. It yields events, which its caller logs, stores or shows."""

import copy
import math
import time
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from drsjax._trees import PyTree, stack, take
from drsjax.engine.driver import Driver, Report, States
from drsjax.engine.reading import Reader, Reading
from drsjax.methods.base import Info, Method

_MAX_LOSS = 1e6  # A mean loss above this has diverged, though it is still finite.


class Progress(NamedTuple):
    """All that a run has done, apart from the learners' states. Checkpoints store these fields.

    Attributes:
        stage: The stage in hand.
        block: How many of its blocks are done.
        test, validation: Accuracy after each task, on each task; NaN where not measured.
        failed_stage: The stage in which each seed diverged, or -1.
        seconds: Wall time so far, compilation and evaluation included.
    """

    stage: int
    block: int
    test: Float[np.ndarray, "seeds tasks tasks"]
    validation: Float[np.ndarray, "seeds tasks tasks"]
    failed_stage: Int[np.ndarray, " seeds"]
    seconds: float = 0.0


class Snapshot(NamedTuple):
    """The event from which a run can go on. Its arrays are on the host, by seed."""

    state: PyTree
    progress: Progress
    reading: Reading | None = None

    def of(self, positions: Sequence[int]) -> Snapshot:
        """That of some of the seeds, with their share of the time."""
        whole, rows = self.progress, list(positions)
        progress = whole._replace(
            test=whole.test[rows],
            validation=whole.validation[rows],
            failed_stage=whole.failed_stage[rows],
            seconds=whole.seconds * len(rows) / len(whole.test),
        )
        return Snapshot(take(self.state, rows), progress, take(self.reading, rows))


class Stepped(NamedTuple):
    """The event of one chunk's block. By position, it has the step reached and what it reported."""

    stage: int
    block: int
    steps: dict[int, int]
    infos: dict[int, Info]


class Diverged(NamedTuple):
    """The event of a seed that broke. The others go on unchanged."""

    stage: int
    position: int


Event = Snapshot | Stepped | Diverged


def no_progress(num_seeds: int, num_tasks: int) -> Progress:
    unmeasured = np.full((num_seeds, num_tasks, num_tasks), np.nan)
    return Progress(0, 0, unmeasured, unmeasured.copy(), np.full(num_seeds, -1))


def _copies(reading: Reading | None, count: int) -> Reading | None:
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), reading)


def blank(
    method: Method, num_seeds: int, num_tasks: int, reading: Reading | None = None
) -> Snapshot:
    """A snapshot with the shapes of the method's state, in place of its arrays."""
    one = jax.eval_shape(method.init, jax.random.key(0))
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct((num_seeds, *a.shape), a.dtype), one)
    return Snapshot(shapes, no_progress(num_seeds, num_tasks), _copies(reading, num_seeds))


def joined(parts: Sequence[Snapshot]) -> Snapshot:
    """One snapshot of all their seeds. It is at the first one's stage."""

    def concatenate(*leaves: PyTree) -> PyTree:
        return np.concatenate(leaves) if np.ndim(leaves[0]) else leaves[0]

    whole = jax.tree.map(concatenate, *parts)
    seconds = sum(part.progress.seconds for part in parts)
    return whole._replace(progress=whole.progress._replace(seconds=seconds))


def learn(
    driver: Driver, states: States, stage: int, first: int = 0, seconds: float = math.inf
) -> Iterator[Report]:
    """Runs a stage's blocks from `first` for about `seconds`, and whatever begins or ends it."""
    if first == 0:
        driver.begin_task(states, stage)
    for report in driver.train(states, stage, first, seconds):
        yield report
    if report.block + 1 == driver.schedule.num_blocks(stage):
        driver.end_task(states, stage)


def _failures(progress: Progress, broken: np.ndarray) -> Iterator[Diverged]:
    for position in broken.tolist():
        if progress.failed_stage[position] < 0:
            progress.failed_stage[position] = progress.stage
            yield Diverged(progress.stage, position)


def _reported(driver: Driver, progress: Progress, report: Report) -> Iterator[Event]:
    steps = driver.schedule.steps_done(progress.stage, report.block + 1)
    infos = {
        position: take(report.info, row)
        for row, position in enumerate(report.positions.tolist())
        if steps[position] > 0 and progress.failed_stage[position] < 0
    }
    yield Stepped(progress.stage, report.block, {p: int(steps[p]) for p in infos}, infos)
    yield from _failures(progress, report.positions[~(np.asarray(report.info.loss) < _MAX_LOSS)])


def _evaluated(driver: Driver, states: States, progress: Progress) -> Iterator[Diverged]:
    seen = driver.schedule.num_tasks_seen(progress.stage)
    test, validation = driver.accuracy(states, seen)
    sizes = np.array([stream.sizes()[:seen, 1:] for stream in driver.schedule.streams])
    broken = np.isnan(np.dstack([validation, test])) & (sizes > 0)
    yield from _failures(progress, np.flatnonzero(broken.any(axis=(1, 2))))
    sound = progress.failed_stage < 0
    progress.test[sound, seen - 1, :seen] = test[sound]
    progress.validation[sound, seen - 1, :seen] = validation[sound]


def _read(driver: Driver, reader: Reader, end: Snapshot) -> Generator[Diverged, None, Reading]:
    """Returns the new reading. The default read-out's accuracy takes the head's place."""
    progress, readings = end.progress, []
    seen = driver.schedule.num_tasks_seen(progress.stage)
    tasks = range(0 if driver.schedule.joint else seen - 1, seen)
    for position, stream in enumerate(driver.streams):
        reading, row = take(end.reading, position), np.s_[position, seen - 1, :seen]
        if progress.failed_stage[position] < 0:
            head = np.array([progress.test[row], progress.validation[row]])
            new = reader.after(reading, take(end.state, position), stream, tasks, head)
            if new is None:
                yield from _failures(progress, np.array([position]))
            reading = new or reading
            scores = reading.accuracy[reader.settings.kind][:, seen - 1, :seen]
            progress.test[row], progress.validation[row] = scores
        readings.append(reading)
    return stack(readings)


def train(
    driver: Driver, start: Snapshot | None = None, seconds: float = math.inf, evaluate: bool = True
) -> Iterator[Event]:
    """Trains from `start`, or from new weights, to the end or until every seed has diverged.

    It yields a `Snapshot` after each stage, and about every `seconds` within one.
    """
    schedule, began = driver.schedule, time.monotonic()
    if start is None:
        states, progress = driver.init(), no_progress(len(schedule.streams), schedule.num_tasks)
    else:
        states, progress = driver.to_chunks(start.state), copy.deepcopy(start.progress)
    reader, reading = driver.reader, start and start.reading
    if reader and not reading:
        reading = _copies(reader.blank, len(schedule.streams))
    began -= progress.seconds
    while progress.stage < schedule.num_stages and (progress.failed_stage < 0).any():
        for report in learn(driver, states, progress.stage, progress.block, seconds):
            yield from _reported(driver, progress, report)
        state, progress = driver.to_host(states), progress._replace(block=report.block + 1)
        if progress.block == schedule.num_blocks(progress.stage):
            if evaluate:
                yield from _evaluated(driver, states, progress)
            if evaluate and reader:
                reading = yield from _read(driver, reader, Snapshot(state, progress, reading))
            progress = progress._replace(stage=progress.stage + 1, block=0)
        progress = progress._replace(seconds=time.monotonic() - began)
        yield Snapshot(state, copy.deepcopy(progress), reading)


def snapshots(
    driver: Driver, start: Snapshot | None = None, seconds: float = math.inf, evaluate: bool = True
) -> Iterator[Snapshot]:
    """`train`, without its other events."""
    events = train(driver, start, seconds, evaluate)
    return (event for event in events if isinstance(event, Snapshot))
