"""Times contestants in turn, each in a process of its own.

A contestant is a generator of `Sample`s. Taking turns spreads the machine's drift over all of them,
and separate processes keep their thread pools, compiled programs and peak memory apart.
"""

import contextlib
import itertools
import multiprocessing
import os
import pkgutil
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Sample = dict[str, float]
Contestant = tuple[Any, ...]  # "module.function" within this package, and its arguments
Record = dict[str, list[float]]  # each quantity, by round

_SETTLE_SECONDS = 0.3  # BLAS and OpenMP threads spin for a while after their work.

_running: list[Iterator[Sample]] = []  # in a contestant's process, its generator


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_mb() -> float:
    """This process's peak resident memory, on Linux. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _start(contestant: Contestant) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contestants share the GPU.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.dup2(2, 1)  # Standard output is for the tables.
    # Imported by name, so that only a contestant's own process loads JAX or PyTorch.
    _running.append(pkgutil.resolve_name(f"benchmarks.{contestant[0]}")(*contestant[1:]))


def _sample() -> Sample:
    return {**next(_running[0]), "peak_mb": peak_mb()}


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, Record]:
    """Takes `rounds` samples of each contestant. Only one runs at any moment."""
    records: dict[str, Record] = {name: {} for name in contestants}
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (contestant,)))
            for name, contestant in contestants.items()
        }
        for _ in range(rounds):
            for name, pool in pools.items():
                time.sleep(_SETTLE_SECONDS)
                for quantity, value in pool.submit(_sample).result().items():
                    records[name].setdefault(quantity, []).append(float(f"{value:.5g}"))
    return records


def race_afresh(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, Record]:
    """`race` with a new process for each sample."""
    records: dict[str, Record] = {name: {} for name in contestants}
    for _, (name, contestant) in itertools.product(range(rounds), contestants.items()):
        for quantity, values in race({name: contestant}, 1)[name].items():
            records[name].setdefault(quantity, []).extend(values)
    return records


def ratios(top: list[float], bottom: list[float]) -> list[float]:
    """Round by round, so that each pair met the same machine."""
    return [a / b for a, b in zip(top, bottom, strict=True)]


def spread(values: list[float], digits: int = 2) -> str:
    """The median, with the range if there is one."""
    median = f"{statistics.median(values):.{digits}f}"
    if len(values) == 1:
        return median
    return f"{median} ({min(values):.{digits}f} to {max(values):.{digits}f})"
