"""Turns the loop's events into a folder's log and checkpoints, TensorBoard logs and a bar."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from drsjax.engine import loop
from drsjax.engine.driver import Driver
from drsjax.engine.loop import Progress, Snapshot
from drsjax.engine.schedule import Schedule
from drsjax.errors import printable
from drsjax.settings import RunSettings
from drsjax.store import board, checkpoints, logs
from drsjax.store.folder import RunFolder


class Label(NamedTuple):
    """How a position appears: in the log's `seed` column, in messages and in TensorBoard."""

    number: int
    name: str
    board: Path


class Start(NamedTuple):
    """Where training begins: at a snapshot or with new weights, after some rows of the log."""

    snapshot: Snapshot | None = None
    rows: Sequence[logs.Row] = ()


def _place(schedule: Schedule, progress: Progress) -> str:
    stage, block = progress.stage, progress.block
    if block == 0:
        return f"after task {schedule.num_tasks_seen(stage - 1)} of {schedule.num_tasks}"
    steps = f"step {schedule.steps_done(stage, block).max()} of {schedule.steps[stage].max()}"
    if schedule.num_stages < schedule.num_tasks:
        return f"at {steps}"
    return f"in task {stage + 1} of {schedule.num_tasks}, at {steps}"


def _begin(
    driver: Driver, folder: RunFolder, start: Callable[[], Start]
) -> tuple[Snapshot | None, int]:
    """The folder's newest sound checkpoint or else `start()`, and the size of the log by then."""
    schedule = driver.schedule
    reading = driver.reader.blank if driver.reader else None
    blank = loop.blank(driver.method, len(schedule.streams), schedule.num_tasks, reading)
    like = {**blank._asdict(), "log_size": 0}
    stored, damage = checkpoints.restore_newest(folder.checkpoints, like)
    for error in damage:
        print(printable(f"{error}. The run goes back to the checkpoint before it."))
    if stored is None:
        beginning = start()
        return beginning.snapshot, logs.write(folder.log, beginning.rows)
    print(f"Resuming {folder.path.name} {_place(schedule, stored['progress'])}.", flush=True)
    log_size = logs.append(folder.log, stored["log_size"], [])
    return Snapshot(stored["state"], stored["progress"], stored["reading"]), log_size


def train(
    driver: Driver,
    folder: RunFolder,
    run: RunSettings,
    labels: Sequence[Label],
    start: Callable[[], Start] = Start,
) -> Snapshot:
    """Trains to the end, from what `folder` holds. Only if it holds nothing is `start` called."""
    schedule, num_chunks = driver.schedule, len(driver.placement.chunks)

    def blocks_done(progress: Progress) -> int:
        return schedule.blocks_before(progress.stage) + progress.block

    folder.path.mkdir(exist_ok=True)
    latest, log_size = _begin(driver, folder, start)
    progress = latest.progress if latest else loop.no_progress(len(labels), schedule.num_tasks)
    counts = {
        "total": schedule.blocks_before(schedule.num_stages) * num_chunks,
        "initial": blocks_done(progress) * num_chunks,
    }
    boards = {label.number: label.board for label in labels if run.tensorboard}
    pending: dict[tuple[int, int], logs.Row] = {}  # by block and position: chunks take turns
    with (
        tqdm(desc=folder.path.name, unit="block", mininterval=1, smoothing=0, **counts) as bar,
        checkpoints.saver(folder.checkpoints) as save,
        board.mirror(boards) as show,
    ):
        show(logs.read(folder.log) if boards else [], progress.test, progress.validation)
        for event in loop.train(driver, latest, run.checkpoint_seconds):
            if isinstance(event, loop.Stepped):
                for position, info in event.infos.items():
                    place = labels[position].number, event.stage + 1, event.steps[position]
                    values = float(info.loss), float(info.gradient_norm), float(info.residual)
                    pending[event.block, position] = logs.Row(*place, *values)
                bar.set_postfix_str(f"task {event.stage + 1}/{schedule.num_stages}", refresh=False)
                bar.update()
            elif isinstance(event, loop.Diverged):
                tqdm.write(f"{labels[event.position].name} diverged in task {event.stage + 1}.")
            else:
                latest, rows = event, [pending.pop(key) for key in sorted(pending)]
                log_size = logs.append(folder.log, log_size, rows)
                save(blocks_done(latest.progress), {**latest._asdict(), "log_size": log_size})
                show(rows, latest.progress.test, latest.progress.validation)
    assert latest is not None  # New weights always train for a block.
    return latest
