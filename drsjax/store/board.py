"""TensorBoard logs. They mirror steps.csv and the accuracies, and are rebuilt at each start."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drsjax.errors import import_extra
from drsjax.settings import RunSettings
from drsjax.store import logs, metrics, workdir
from drsjax.store.logs import Label

_SUFFIX = f".drsjax-format-{workdir.FORMAT}"


def _library() -> Any:
    return import_extra("tensorboardX", "tensorboard")


def require(run: RunSettings) -> None:
    """Fails before any work if logs are wanted and can't be written."""
    if run.tensorboard:
        _library()


def _open(folder: Path) -> Any:
    for earlier in folder.glob(f"*{_SUFFIX}"):
        earlier.unlink()
    # An absolute path can't be taken for the address of a cloud store.
    return _library().SummaryWriter(str(folder.absolute()), purge_step=0, filename_suffix=_SUFFIX)


def _add(writer: Any, scalars: dict[str, Any], step: int) -> None:
    for tag, value in scalars.items():
        if not np.isnan(value):
            writer.add_scalar(tag, float(value), step)


def _scores(split: str, accuracy: np.ndarray) -> dict[str, Any]:
    by_task = {f"{split}_by_task/{j}": value for j, value in enumerate(accuracy[-1], 1)}
    return {f"{split}/acc": metrics.acc(accuracy), f"{split}/bwt": metrics.bwt(accuracy), **by_task}


@contextlib.contextmanager
def mirror(log: Path, labels: Sequence[Label]) -> Iterator[Callable[..., None]]:
    """Gives `show(test, validation)`, which adds what is new in the log and in those accuracies."""
    position = 0
    before: dict[int, Any] = {}
    shown: set[tuple[str, int, int]] = set()

    def show(test: np.ndarray, validation: np.ndarray) -> None:
        nonlocal position
        if not labels:
            return
        rows, position = logs.read(log, position), log.stat().st_size
        for row, step in zip(rows, logs.total_steps(rows, before), strict=True):
            values = {f"train/{key}": getattr(row, key) for key in row._fields[3:]}
            _add(writers[row.seed], values, step)
        for split, accuracy in (("test", test), ("validation", validation)):
            for i, task in np.argwhere(~np.isnan(accuracy).all(axis=-1)).tolist():
                if (split, i, task) not in shown:
                    shown.add((split, i, task))
                    scores = _scores(split, accuracy[i, : task + 1, : task + 1])
                    _add(writers[labels[i].number], scores, task + 1)
        for writer in writers.values():
            writer.flush()

    with contextlib.ExitStack() as stack:
        writers = {label.number: stack.enter_context(_open(label.board)) for label in labels}
        yield show
