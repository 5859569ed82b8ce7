"""TensorBoard logs. They mirror steps.csv and the accuracies, and are rebuilt at each start."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drsjax.errors import import_extra
from drsjax.store import logs, metrics
from drsjax.store.metrics import Accuracy
from drsjax.store.migrations import FORMAT

_SUFFIX = ".drsjax-format-"


def _open(folder: Path) -> Any:
    for earlier in folder.glob(f"*{_SUFFIX}*"):
        earlier.unlink()
    writer = import_extra("tensorboardX", "tensorboard").SummaryWriter
    # An absolute path can't be taken for the address of a cloud store.
    return writer(str(folder.absolute()), purge_step=0, filename_suffix=f"{_SUFFIX}{FORMAT}")


def _scores(split: str, accuracy: Accuracy) -> dict[str, Any]:
    by_task = {f"{split}_by_task/{j}": value for j, value in enumerate(accuracy[-1], 1)}
    return {f"{split}/acc": metrics.acc(accuracy), f"{split}/bwt": metrics.bwt(accuracy), **by_task}


@contextlib.contextmanager
def mirror(folders: Mapping[int, Path]) -> Iterator[Callable[..., None]]:
    """Gives `show(rows, test, validation)`, which adds the rows and the accuracies that are new.

    `folders` has one for each seed of the log, in the order of the accuracies.
    """
    before: dict[int, tuple[logs.Row, int]] = {}
    shown: set[tuple[str, int, int]] = set()

    def add(seed: int, scalars: Mapping[str, float], step: int) -> None:
        for tag, value in scalars.items():
            if not np.isnan(value):
                writers[seed].add_scalar(tag, float(value), step)

    def show(rows: Sequence[logs.Row], test: Accuracy, validation: Accuracy) -> None:
        if not folders:
            return
        for row, step in zip(rows, logs.total_steps(rows, before), strict=True):
            fields = "loss", "gradient_norm", "residual"
            add(row.seed, {f"train/{field}": getattr(row, field) for field in fields}, step)
        for split, accuracy in (("test", test), ("validation", validation)):
            for i, task in np.argwhere(~np.isnan(accuracy).all(axis=-1)).tolist():
                if (split, i, task) not in shown:
                    shown.add((split, i, task))
                    scores = _scores(split, accuracy[i, : task + 1, : task + 1])
                    add(list(folders)[i], scores, task + 1)
        for writer in writers.values():
            writer.flush()

    with contextlib.ExitStack() as stack:
        writers = {seed: stack.enter_context(_open(folder)) for seed, folder in folders.items()}
        yield show
