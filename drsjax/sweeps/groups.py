"""Trains cells together: a batch shares its compiled programs, its checkpoints and its job.

Its cells differ only in their seeds and traced settings. It lives in unfinished/NAME until each
has been written to its own folder.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from drsjax import _locks
from drsjax._trees import num_bytes
from drsjax.engine import problems
from drsjax.errors import UserError
from drsjax.runs import meta, outputs, training
from drsjax.runs.experiment import Experiment
from drsjax.settings import Section
from drsjax.store import checkpoints, logs, results, workdir
from drsjax.sweeps import cells
from drsjax.sweeps.cells import Cell, Loader

_MAX_CELLS, _MAX_BYTES = 32, 4e9


class Batch(NamedTuple):
    root: Path
    cells: list[Cell]

    @property
    def members(self) -> list[str]:
        return [cell.folder.as_posix() for cell in self.cells]

    @property
    def folder(self) -> Path:
        return self.root / "unfinished" / f"{self.cells[0].method}-{cells.digest(self.members)}"


def _static(section: Section) -> dict[str, Any]:
    return {key: value for key, value in vars(section).items() if key not in section.traced()}


def program(experiment: Experiment, method: str) -> str:
    """The same for runs that one compiled program can train."""
    sections = experiment.data, experiment.model, experiment.train, experiment.methods[method]
    return repr([method, *map(_static, sections)])


def _capacity(cell: Cell, loader: Loader) -> int:
    if cell.experiment.run.cells_at_once:
        return cell.experiment.run.cells_at_once
    problem, _ = loader.problem(cell.experiment, [cell.seed])
    method = problem.method(cell.method, cell.experiment.methods[cell.method])
    try:
        size = num_bytes(problems.state_shapes(method))
    except Exception:  # The batch will fail with this, and stop no other.
        return _MAX_CELLS
    return int(np.clip(_MAX_BYTES // max(size, 1), 1, _MAX_CELLS))


def _begun(root: Path) -> dict[Path, list[str]]:
    files = sorted(root.glob("unfinished/*/batch.json"))
    return {file.parent: workdir.read_json(file, "cells")["cells"] for file in files}


def plan(root: Path, wanted: Sequence[Cell], loader: Loader) -> list[Batch]:
    """Batches of the cells that are missing. One that has a checkpoint goes on as it began."""
    left, found = {cell.folder.as_posix(): cell for cell in wanted}, []
    for folder, members in _begun(root).items():
        missing = not all(outputs.is_finished(root / member) for member in members)
        if missing and left.keys() >= set(members) and checkpoints.latest(folder / "checkpoints"):
            found.append(Batch(root, [left.pop(member) for member in members]))
    groups: dict[str, list[Cell]] = {}
    for cell in left.values():
        if not outputs.is_finished(root / cell.folder):
            groups.setdefault(program(cell.experiment, cell.method), []).append(cell)
    for group in groups.values():
        count = -(-len(group) // _capacity(group[0], loader))
        parts = np.array_split(np.arange(len(group)), count)
        found += [Batch(root, [group[i] for i in part]) for part in parts]
    return found


def tidy(root: Path) -> None:
    """Removes the batches whose cells have all finished in others, and then the locks."""
    for folder, members in _begun(root).items():
        if all(outputs.is_finished(root / member) for member in members):
            shutil.rmtree(folder, ignore_errors=True)
    if all(path.match(".*.lock") for path in root.glob("unfinished/*")):
        shutil.rmtree(root / "unfinished", ignore_errors=True)


def _train(batch: Batch, loader: Loader) -> None:
    first, folders = batch.cells[0], [batch.root / cell.folder for cell in batch.cells]
    name, run = first.method, first.experiment.run
    problem, seen = loader.problem(first.experiment, [cell.seed for cell in batch.cells])
    if seen != first.run["data"]:
        raise UserError("the data has changed since the sweep began")
    each = [problems.traced(c.experiment.train, c.experiment.methods[name]) for c in batch.cells]
    driver = problem.driver(name, first.experiment.methods[name], run, each)
    labels = [
        logs.Label(i, cell.name, folders[i] / "tensorboard") for i, cell in enumerate(batch.cells)
    ]
    meta.begin(problem, name, first.experiment.methods[name], run, batch.folder, labels, each)
    states, progresses = training.train(driver, batch.folder, run, labels)

    rows, budgets = logs.read(batch.folder / logs.NAME), driver.schedule.budgets()
    for i, (cell, folder) in enumerate(zip(batch.cells, folders, strict=True)):
        if outputs.is_finished(folder):
            continue
        state = jax.tree.map(lambda a, i=i: a[i : i + 1], states)
        alone = problem._replace(streams=[problem.streams[i]])
        own = [row._replace(seed=cell.seed) for row in rows if row.seed == i]
        progress = progresses.of([i])._replace(log_size=logs.write(folder / logs.NAME, own))
        if not loader.blind:  # A trial's weights are of no use.
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
            checkpoints.save(folder / "checkpoints", 0, {"state": state, "progress": progress})
            outputs.write_model(folder, alone)
            outputs.write_probe(folder, alone, name, cell.experiment.methods[name], state)
        found = results.collect(name, cell.run, alone, [budgets[i]], state, progress)
        outputs.finish(folder, found, progress.seconds, picture=False)


def train(batch: Batch, loader: Loader) -> None:
    """Trains or resumes the batch. Its own lock guards it, as a job may outlive the command."""
    with _locks.hold(batch.root / "unfinished" / f".{batch.folder.name}.lock", batch.folder):
        if not all(outputs.is_finished(batch.root / cell.folder) for cell in batch.cells):
            batch.folder.mkdir(exist_ok=True)
            workdir.write_json(batch.folder / "batch.json", {"cells": batch.members})
            _train(batch, loader)
        shutil.rmtree(batch.folder, ignore_errors=True)
