"""steps.csv: a row for each seed and block."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from drsjax.errors import UserError
from drsjax.store.files import write_bytes
from drsjax.store.migrations import FORMAT

_HEADER = b"format,seed,task,step,loss,gradient_norm,residual\n"


class Row(NamedTuple):
    seed: int
    task: int
    step: int
    loss: float
    gradient_norm: float
    residual: float


def _line(row: Row) -> bytes:
    values = row.loss, row.gradient_norm, row.residual
    numbers = ",".join("" if math.isnan(value) else f"{value:.6g}" for value in values)
    return f"{FORMAT},{row.seed},{row.task},{row.step},{numbers}\n".encode()


def write(path: Path, rows: Iterable[Row]) -> int:
    """Writes a whole log, and gives its size."""
    content = b"".join([_HEADER, *map(_line, rows)])
    write_bytes(path, content)
    return len(content)


def append(path: Path, size: int, rows: Iterable[Row]) -> int:
    """Puts `rows` on disk after the first `size` bytes of the log, and gives its new size."""
    with path.open("ab") as file:
        file.truncate(min(size, file.tell()))
        if file.seek(0, os.SEEK_END) == 0:
            file.write(_HEADER)
        file.writelines(map(_line, rows))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def _row(line: bytes) -> Row:
    _, seed, task, step, *values = line.split(b",")
    return Row(int(seed), int(task), int(step), *(float(value or "nan") for value in values))


def read(path: Path) -> list[Row]:
    """A log that is not there has no rows."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    try:
        return [_row(line) for line in lines[1:]]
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
