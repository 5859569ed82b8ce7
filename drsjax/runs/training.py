"""The loop over tasks and blocks, with its log, checkpoints and progress bar."""

import copy
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from drsjax._trees import PyTree
from drsjax.engine.driver import Driver, States
from drsjax.engine.schedule import Schedule
from drsjax.methods.base import Info
from drsjax.settings import RunSettings
from drsjax.store import board, checkpoints, logs
from drsjax.store.logs import Label

# A mean loss above this has diverged, though it is still finite.
_MAX_LOSS = 1e6


class Progress(NamedTuple):
    """All that a run has done, apart from the learners' states. Arrays are updated in place.

    Attributes:
        stage: The stage in hand.
        block: How many of its blocks are done.
        test: Accuracy by (seed, after task, on task); NaN where not measured.
        validation: The same on the validation split.
        failed_stage: For each seed, the stage in which it diverged, or -1.
        seconds: Wall time so far, compilation and evaluation included.
        log_size: The bytes of the log that belong to the work so far.
    """

    stage: int
    block: int
    test: np.ndarray
    validation: np.ndarray
    failed_stage: np.ndarray
    seconds: float = 0.0
    log_size: int = 0

    def of(self, places: list[int]) -> "Progress":
        """That of some of the seeds, with their share of the time."""
        return self._replace(
            test=self.test[places],
            validation=self.validation[places],
            failed_stage=self.failed_stage[places],
            seconds=self.seconds * len(places) / len(self.test),
        )


def no_progress(num_seeds: int, num_tasks: int) -> Progress:
    unmeasured = np.full((num_seeds, num_tasks, num_tasks), np.nan)
    return Progress(0, 0, unmeasured, unmeasured.copy(), np.full(num_seeds, -1))


def restore(path: Path, state: PyTree, progress: Progress) -> tuple[PyTree, Progress]:
    """The checkpoint at `path`, which has the shapes of `state` and `progress`."""
    stored = checkpoints.restore(path, {"state": state, "progress": progress})
    return stored["state"], Progress(*(a if a.ndim else a.item() for a in stored["progress"]))


def _resume(driver: Driver, folder: Path) -> tuple[States, Progress]:
    """The latest checkpoint, or the start."""
    states = driver.init()
    progress = no_progress(len(driver.schedule.streams), driver.schedule.num_tasks)
    if path := checkpoints.latest(folder):
        state, progress = restore(path, driver.to_host(states), progress)
        states.clear()  # The devices may have no room for both.
        states = driver.to_chunks(state)
    checkpoints.prune(folder)
    return states, progress


def _position(schedule: Schedule, progress: Progress) -> str:
    stage, block = progress.stage, progress.block
    if block == 0:
        return f"after task {schedule.num_tasks_seen(stage - 1)} of {schedule.num_tasks}"
    steps = f"step {schedule.steps_done(stage, block).max()} of {schedule.num_steps(stage).max()}"
    if schedule.num_stages < schedule.num_tasks:
        return f"at {steps}"
    return f"in task {stage + 1} of {schedule.num_tasks}, at {steps}"


class _Loop(NamedTuple):
    driver: Driver
    states: States
    labels: Sequence[Label]
    log: logs.Writer
    bar: tqdm

    def mark_failed(self, progress: Progress, broken: np.ndarray) -> None:
        for i in np.flatnonzero(broken & (progress.failed_stage < 0)).tolist():
            progress.failed_stage[i] = progress.stage
            tqdm.write(f"{self.labels[i].name} diverged in task {progress.stage + 1}.")

    def record_block(self, progress: Progress, info: Info) -> None:
        steps = self.driver.schedule.steps_done(progress.stage, progress.block)
        for i in np.flatnonzero((steps > 0) & (progress.failed_stage < 0)).tolist():
            values = (float(column[i]) for column in info)
            self.log.add(self.labels[i].number, progress.stage + 1, steps[i], *values)
        self.mark_failed(progress, ~np.less(info.loss, _MAX_LOSS))

    def evaluate(self, progress: Progress) -> None:
        schedule = self.driver.schedule
        seen = schedule.num_tasks_seen(progress.stage)
        test, validation = self.driver.evaluate(self.states, seen)
        sizes = np.array([own.sizes()[:seen, 1:] for own in schedule.streams])
        broken = np.isnan(np.dstack([validation, test])) & (sizes > 0)
        self.mark_failed(progress, broken.any(axis=(1, 2)))
        sound = progress.failed_stage < 0
        progress.test[sound, seen - 1, :seen] = test[sound]
        progress.validation[sound, seen - 1, :seen] = validation[sound]

    def advance(self, progress: Progress, seconds: float) -> Progress:
        """Runs blocks of one stage for about `seconds`, and whatever begins or ends that stage."""
        driver, stage = self.driver, progress.stage
        if progress.block == 0:
            driver.begin_task(self.states, stage)
        infos = driver.train(self.states, stage, progress.block, seconds, self.bar.update)
        for columns in zip(*(values.T for values in infos), strict=True):
            progress = progress._replace(block=progress.block + 1)
            self.record_block(progress, Info(*columns))
        if progress.block < driver.schedule.num_blocks(stage):
            return progress
        driver.end_task(self.states, stage)
        self.evaluate(progress)
        return progress._replace(stage=stage + 1, block=0)


def train(
    driver: Driver, folder: Path, run: RunSettings, labels: Sequence[Label]
) -> tuple[PyTree, Progress]:
    """Trains to the end, or until every seed has diverged, resuming from what `folder` holds."""
    start, schedule = time.monotonic(), driver.schedule
    states, progress = _resume(driver, folder / "checkpoints")
    start -= progress.seconds
    blocks = [schedule.num_blocks(stage) for stage in range(schedule.num_stages)]
    done = sum(blocks[: progress.stage]) + progress.block
    if done:
        print(f"Resuming {folder.name} {_position(schedule, progress)}.", flush=True)

    counts = {"total": sum(blocks) * len(states), "initial": done * len(states)}
    with (
        tqdm(desc=folder.name, unit="block", mininterval=1, smoothing=0, **counts) as bar,
        logs.Writer(folder / logs.NAME, progress.log_size) as log,
        checkpoints.saver(folder / "checkpoints") as save,
        board.mirror(folder / logs.NAME, labels if run.tensorboard else ()) as show,
    ):
        loop = _Loop(driver, states, labels, log, bar)
        show(progress.test, progress.validation)
        while done < sum(blocks) and (progress.failed_stage < 0).any():
            bar.set_postfix_str(f"task {progress.stage + 1}/{schedule.num_stages}", refresh=False)
            progress = loop.advance(progress, run.checkpoint_seconds)
            done = sum(blocks[: progress.stage]) + progress.block
            progress = progress._replace(seconds=time.monotonic() - start, log_size=log.sync())
            save(done, {"state": driver.to_host(states), "progress": copy.deepcopy(progress)})
            show(progress.test, progress.validation)
    return driver.to_host(states), progress
