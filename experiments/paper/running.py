"""Makes the records that a store lacks, as sweeps. Runs that share a program train together."""

import functools
import multiprocessing
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from drsjax import config
from drsjax.errors import UserError
from drsjax.store import workdir
from drsjax.sweeps import cells, grid, jobs, runner
from drsjax.sweeps.groups import program as program_of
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
    if place.timed:  # Runs in one batch would share its time, and its compilation.
        values["run.cells_at_once"] = 1
    return grid.point(values, arm.method, dict(arm.changes))


def _record(folder: Path, split: str, timed: bool) -> dict[str, Any]:
    found = workdir.read_json(folder / "results.json")
    (matrix,) = (found if split == "test" else found["validation"])["accuracy"]
    rows = (row[: task + 1] for task, row in enumerate(matrix))
    return {
        "split": split,
        "accuracy": [[a and round(100 * a, 2) for a in row] for row in rows],
        "seconds": workdir.read_json(folder / "timing.json")["seconds"] if timed else None,
        "config": portable(found["config"]),
        "data": found["data"],
        "environment": found["environment"],
    }


def _sweep(place: Place, name: str, wanted: Wanted) -> list[str]:
    """Trains or resumes one group, writes its records, and gives its errors."""
    root, is_trial = place.root / name, wanted[0][1] in TRIAL_SEEDS
    points = {arm: _point(place, arm, tuple(s for a, s in wanted if a == arm)) for arm, _ in wanted}
    loader = cells.Loader(None, blind=is_trial)
    planned = runner.plan(list(points.values()), root, loader)
    kind, split = ("tune", "validation") if is_trial else ("sweep", "test")
    outcome = runner.run(planned, root, loader, jobs.launcher(None, root, {}), kind)
    for arm, point in points.items():
        for cell in planned.cells.get(point.label, ()):
            if cell.name not in outcome.errors:
                (path := place.store.path(arm, cell.seed)).parent.mkdir(parents=True, exist_ok=True)
                workdir.write_json(path, _record(root / cell.folder, split, place.timed))
    return [f"{wanted[0][0].protocol}/{cell}: {error}" for cell, error in outcome.errors.items()]


def _groups(wanted: Wanted, full: bool) -> dict[str, Wanted]:
    """The runs that differ only in their seeds and traced settings, by their workdir's name."""
    groups: dict[str, list[tuple[Arm, int]]] = {}
    for arm, seed in wanted:
        program = program_of(config.to_experiment(arm.resolve(full)), arm.method)
        mark = cells.digest([program, seed in TRIAL_SEEDS])
        groups.setdefault(f"{arm.protocol}-{arm.method}-{mark}", []).append((arm, seed))
    return dict(groups)


def run(place: Place, wanted: Wanted, processes: int) -> None:
    """Reports the runs that failed in training once the others are made."""
    groups, sweep = _groups(wanted, place.store.full), functools.partial(_sweep, place)
    if processes == 1:
        errors = list(map(sweep, groups, groups.values()))
    else:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share the GPU.
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(processes, spawn, max_tasks_per_child=1) as pool:
            errors = list(pool.map(sweep, groups, groups.values()))
    if any(errors):
        raise UserError("; ".join(error for own in errors for error in own))
