"""steps.csv: a row for each seed and block."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drsjax.errors import UserError
from drsjax.store import workdir

NAME = "steps.csv"
FORMAT = 1
_HEADER = b"format,seed,task,step,loss,gradient_norm,residual\n"


class Label(NamedTuple):
    """How one of a driver's seeds is known: in the log, in messages, and to TensorBoard."""

    number: int
    name: str
    board: Path


class Row(NamedTuple):
    seed: int
    task: int
    step: int
    loss: float
    gradient_norm: float
    residual: float


def of_seeds(seeds: Iterable[int], folder: Path) -> list[Label]:
    return [Label(seed, f"Seed {seed}", folder / "tensorboard" / f"seed_{seed}") for seed in seeds]


def _line(seed: int, task: int, step: int, *values: float) -> bytes:
    numbers = ("" if np.isnan(value) else f"{value:.6g}" for value in values)
    return ",".join([*map(str, (FORMAT, seed, task, step)), *numbers]).encode() + b"\n"


class Writer:
    """Appends to the first `size` bytes of a log. Rows past a checkpoint come again."""

    def __init__(self, path: Path, size: int) -> None:
        self._file = path.open("ab")
        self._file.truncate(min(size, self._file.tell()))
        if self._file.seek(0, os.SEEK_END) == 0:
            self._file.write(_HEADER)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, seed: int, task: int, step: int, *values: float) -> None:
        self._file.write(_line(seed, task, step, *values))

    def sync(self) -> int:
        """Puts the rows on disk, and gives the log's size."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._file.tell()


def write(path: Path, rows: Sequence[Row]) -> int:
    """Writes a whole log, and gives its size."""
    workdir.write_bytes(path, content := b"".join([_HEADER, *(_line(*row) for row in rows)]))
    return len(content)


def _row(line: bytes) -> Row:
    _, seed, task, step, *values = line.split(b",")
    return Row(int(seed), int(task), int(step), *(float(value or "nan") for value in values))


def read(path: Path, start: int = 0) -> list[Row]:
    """The rows from byte `start` on. A log that is not there has none."""
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(start, len(_HEADER)))
        try:
            return [_row(line) for line in file.read().splitlines()]
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged") from error


def total_steps(rows: Iterable[Row], before: dict[int, tuple[Row, int]]) -> list[int]:
    """Each row's step, counted over all its seed's tasks. `before` carries that between calls."""
    totals = []
    for row in rows:
        last, total = before.get(row.seed, (row._replace(step=0), 0))
        total += row.step - (last.step if last.task == row.task else 0)
        before[row.seed] = row, total
        totals.append(total)
    return totals
