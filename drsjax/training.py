"""The loop over tasks and blocks, with its log, checkpoints and progress bar."""

import copy
import os
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from tqdm import tqdm

from drsjax import checkpoints
from drsjax.driver import Driver, States
from drsjax.methods.base import Info
from drsjax.schedule import Schedule

LOG_FORMAT = 1
_LOG_HEADER = b"format,seed,task,step,loss,gradient_norm,residual\n"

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


def _resume(driver: Driver, folder: Path) -> tuple[States, Progress]:
    """The latest checkpoint, or the start."""
    states, schedule = driver.init(), driver.schedule
    unmeasured = np.full((len(schedule.streams), schedule.num_tasks, schedule.num_tasks), np.nan)
    progress = Progress(0, 0, unmeasured, unmeasured.copy(), np.full(len(unmeasured), -1))
    if path := checkpoints.latest(folder):
        stored = checkpoints.restore(path, {"state": driver.to_host(states), "progress": progress})
        states.clear()  # The devices may have no room for both.
        states = driver.to_chunks(stored["state"])
        progress = Progress(*(a if a.ndim else a.item() for a in stored["progress"]))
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


def _mark_failed(schedule: Schedule, progress: Progress, broken: np.ndarray) -> None:
    for i in np.flatnonzero(broken & (progress.failed_stage < 0)).tolist():
        progress.failed_stage[i] = progress.stage
        tqdm.write(f"Seed {schedule.streams[i].seed} diverged in task {progress.stage + 1}.")


def _record_block(schedule: Schedule, progress: Progress, info: Info, log: BinaryIO) -> None:
    steps = schedule.steps_done(progress.stage, progress.block)
    for i in np.flatnonzero((steps > 0) & (progress.failed_stage < 0)).tolist():
        place = LOG_FORMAT, schedule.streams[i].seed, progress.stage + 1, steps[i]
        values = ("" if np.isnan(column[i]) else f"{column[i]:.6g}" for column in info)
        log.write(",".join([*map(str, place), *values]).encode() + b"\n")
    _mark_failed(schedule, progress, ~np.less(info.loss, _MAX_LOSS))


def _evaluate(driver: Driver, states: States, progress: Progress) -> None:
    seen = driver.schedule.num_tasks_seen(progress.stage)
    test, validation = driver.evaluate(states, seen)
    _mark_failed(driver.schedule, progress, np.isnan(test).any(axis=1))
    sound = progress.failed_stage < 0
    progress.test[sound, seen - 1, :seen] = test[sound]
    progress.validation[sound, seen - 1, :seen] = validation[sound]


def _advance(
    driver: Driver, states: States, progress: Progress, log: BinaryIO, seconds: float, bar: tqdm
) -> Progress:
    """Runs blocks of one stage for about `seconds`, and whatever begins or ends that stage."""
    stage = progress.stage
    if progress.block == 0:
        driver.begin_task(states, stage)
    infos = driver.train(states, stage, progress.block, seconds, bar.update)
    for columns in zip(*(values.T for values in infos), strict=True):
        progress = progress._replace(block=progress.block + 1)
        _record_block(driver.schedule, progress, Info(*columns), log)
    if progress.block < driver.schedule.num_blocks(stage):
        return progress
    driver.end_task(states, stage)
    _evaluate(driver, states, progress)
    return progress._replace(stage=stage + 1, block=0)


def train(driver: Driver, folder: Path, checkpoint_seconds: float) -> Progress:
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
        (folder / "steps.csv").open("ab") as log,
        checkpoints.saver(folder / "checkpoints") as save,
    ):
        log.truncate(min(progress.log_size, log.tell()))  # Rows past the checkpoint come again.
        if log.seek(0, os.SEEK_END) == 0:
            log.write(_LOG_HEADER)
        while done < sum(blocks) and (progress.failed_stage < 0).any():
            bar.set_postfix_str(f"task {progress.stage + 1}/{schedule.num_stages}", refresh=False)
            progress = _advance(driver, states, progress, log, checkpoint_seconds, bar)
            done = sum(blocks[: progress.stage]) + progress.block
            log.flush()
            os.fsync(log.fileno())
            progress = progress._replace(seconds=time.monotonic() - start, log_size=log.tell())
            save(done, {"state": driver.to_host(states), "progress": copy.deepcopy(progress)})
    return progress
