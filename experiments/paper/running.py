"""Makes the records that a store lacks, as sweeps. Runs that share a program train together."""

import functools
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from drsjax.errors import UserError
from drsjax.runs.loader import Loader
from drsjax.store.migrations import Json
from drsjax.sweeps import cells, grid, jobs, runner
from experiments.paper.protocols import TRIAL_SEEDS, Arm
from experiments.paper.records import Store, portable

Wanted = Sequence[tuple[Arm, int]]


class Place(NamedTuple):
    """Where runs are made. `paths` has the local copies, by `data.name`."""

    store: Store
    root: Path
    paths: Mapping[str, str]
    timed: bool


def _point(place: Place, arm: Arm, seeds: tuple[int, ...]) -> grid.Point:
    values = arm.resolve(place.store.full)
    values["seeds"] = seeds
    values["data.path"] = place.paths.get(values["data.name"], "")
    values["sbmcl.meta_path"] = place.paths.get(values["sbmcl.meta_data"], "")
    if place.timed:  # Runs in one group would share its time, and its compilation.
        values["run.cells_at_once"] = 1
    return grid.point(values, arm.method, dict(arm.changes))


def _record(arm: Arm, cell: cells.Cell, split: str, timed: bool) -> Json:
    results = cell.folder.results()
    (matrix,) = (results if split == "test" else results["validation"])["accuracy"]
    rows = (row[: task + 1] for task, row in enumerate(matrix))
    return {
        "label": arm.label,
        "seed": cell.spec.seeds[0],
        "split": split,
        "accuracy": [[a and round(100 * a, 2) for a in row] for row in rows],
        "seconds": cell.folder.seconds() if timed else None,
        "config": portable(results["config"]),
        "data": results["data"] | {"class_names": None},
        "environment": results["environment"],
    }


def _sweep(place: Place, name: str, wanted: Wanted) -> list[str]:
    """Trains or resumes one sweep, writes its records, and gives its errors."""
    root, protocol, is_trial = place.root / name, wanted[0][0].protocol, wanted[0][1] in TRIAL_SEEDS
    points = {arm: _point(place, arm, tuple(s for a, s in wanted if a == arm)) for arm, _ in wanted}
    loader = Loader(None, points[wanted[0][0]].experiment.run, blind=is_trial)
    planned = cells.plan(list(points.values()), root, loader)
    kind, split = ("tune", "validation") if is_trial else ("sweep", "test")
    outcome = runner.run(planned, root, loader, jobs.launcher(None, root, {}), kind)
    arms = {point.label: arm for arm, point in points.items()}
    finished = (cell for cell in planned.cells if cell.folder.is_finished)
    records = [_record(arms[cell.name], cell, split, place.timed) for cell in finished]
    place.store.add(protocol, records, place.root / ".lock")
    return [f"{protocol}/{cell}: {error}" for cell, error in outcome.errors.items()]


def _groups(wanted: Wanted) -> dict[str, Wanted]:
    """A sweep for each protocol and method, and another for their trials, by its workdir's name."""
    groups: dict[str, list[tuple[Arm, int]]] = {}
    for arm, seed in wanted:
        kind = "trials" if seed in TRIAL_SEEDS else "tests"
        groups.setdefault(f"{arm.protocol}-{arm.method}-{kind}", []).append((arm, seed))
    return dict(groups)


def run(place: Place, wanted: Wanted, processes: int) -> None:
    """Reports the runs that failed in training once the others are made."""
    groups, sweep = _groups(wanted), functools.partial(_sweep, place)
    if processes == 1:
        errors = list(map(sweep, groups, groups.values(), strict=True))
    else:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share the GPU.
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(processes, spawn, max_tasks_per_child=1) as pool:
            errors = list(pool.map(sweep, groups, groups.values()))
    if any(errors):
        raise UserError("; ".join(error for of_sweep in errors for error in of_sweep))
