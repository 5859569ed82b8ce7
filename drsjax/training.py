"""The loop over tasks and blocks, with its log, checkpoints and progress bar."""

import os
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from tqdm import tqdm

from drsjax import checkpoints
from drsjax.driver import Driver, States
from drsjax.methods.base import Info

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
    states = driver.init()
    unmeasured = np.full((len(driver.streams), driver.num_tasks, driver.num_tasks), np.nan)
    progress = Progress(0, 0, unmeasured, unmeasured.copy(), np.full(len(unmeasured), -1))
    if path := checkpoints.latest(folder):
        stored = checkpoints.restore(path, {"state": driver.to_host(states), "progress": progress})
        states = driver.to_device(stored["state"])
        progress = Progress(*(a if a.ndim else a.item() for a in stored["progress"]))
    checkpoints.prune(folder)
    return states, progress


def _position(driver: Driver, progress: Progress) -> str:
    stage, block = progress.stage, progress.block
    if block == 0:
        return f"after task {driver.num_tasks_seen(stage - 1)} of {driver.num_tasks}"
    steps = f"step {driver.steps_done(stage, block).max()} of {max(driver.num_steps(stage))}"
    if driver.num_stages < driver.num_tasks:
        return f"at {steps}"
    return f"in task {stage + 1} of {driver.num_tasks}, at {steps}"


def _mark_failed(driver: Driver, progress: Progress, broken: np.ndarray) -> None:
    for i in np.flatnonzero(broken & (progress.failed_stage < 0)).tolist():
        progress.failed_stage[i] = progress.stage
        tqdm.write(f"Seed {driver.streams[i].seed} diverged in task {progress.stage + 1}.")


def _record_block(driver: Driver, progress: Progress, info: Info, log: BinaryIO) -> None:
    steps = driver.steps_done(progress.stage, progress.block)
    for i in np.flatnonzero((steps > 0) & (progress.failed_stage < 0)).tolist():
        place = LOG_FORMAT, driver.streams[i].seed, progress.stage + 1, steps[i]
        values = ("" if np.isnan(column[i]) else f"{column[i]:.6g}" for column in info)
        log.write(",".join([*map(str, place), *values]).encode() + b"\n")
    log.flush()
    _mark_failed(driver, progress, ~np.less(info.loss, _MAX_LOSS))


def _evaluate(driver: Driver, states: States, progress: Progress) -> None:
    seen = driver.num_tasks_seen(progress.stage)
    test, validation = (
        np.stack([driver.evaluate(states, task, split) for task in range(seen)], axis=1)
        for split in ("test", "validation")
    )
    _mark_failed(driver, progress, np.isnan(test).any(axis=1))
    sound = progress.failed_stage < 0
    progress.test[sound, seen - 1, :seen] = test[sound]
    progress.validation[sound, seen - 1, :seen] = validation[sound]


def _advance(
    driver: Driver, states: States, progress: Progress, log: BinaryIO
) -> tuple[States, Progress]:
    """Runs one block, and whatever begins or ends its stage."""
    stage = progress.stage
    if progress.block == 0:
        states = driver.begin_task(states, stage)
    states, info = driver.step(states, stage, progress.block)
    progress = progress._replace(block=progress.block + 1)
    _record_block(driver, progress, info, log)
    if progress.block < driver.num_blocks(stage):
        return states, progress
    states = driver.end_task(states, stage)
    _evaluate(driver, states, progress)
    return states, progress._replace(stage=stage + 1, block=0)


def train(driver: Driver, folder: Path, checkpoint_seconds: float) -> Progress:
    """Trains to the end, or until every seed has diverged, resuming from what `folder` holds."""
    start = time.monotonic()
    states, progress = _resume(driver, folder / "checkpoints")
    start -= progress.seconds
    blocks = [driver.num_blocks(stage) for stage in range(driver.num_stages)]
    done = sum(blocks[: progress.stage]) + progress.block
    if done:
        print(f"Resuming {folder.name} {_position(driver, progress)}.", flush=True)

    saved_at = time.monotonic()
    bar = tqdm(
        desc=folder.name, total=sum(blocks), initial=done, unit="block", mininterval=1, smoothing=0
    )
    with bar, (folder / "steps.csv").open("ab") as log:
        log.truncate(min(progress.log_size, log.tell()))  # Rows past the checkpoint come again.
        if log.seek(0, os.SEEK_END) == 0:
            log.write(_LOG_HEADER)
        while done < sum(blocks) and (progress.failed_stage < 0).any():
            bar.set_postfix_str(f"task {progress.stage + 1}/{driver.num_stages}", refresh=False)
            states, progress = _advance(driver, states, progress, log)
            done += 1
            progress = progress._replace(seconds=time.monotonic() - start, log_size=log.tell())
            if progress.block == 0 or time.monotonic() - saved_at >= checkpoint_seconds:
                os.fsync(log.fileno())
                tree = {"state": driver.to_host(states), "progress": progress}
                checkpoints.save(folder / "checkpoints", done, tree)
                saved_at = time.monotonic()
            bar.update()
    return progress
