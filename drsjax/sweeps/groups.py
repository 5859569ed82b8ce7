"""Trains cells together: a group shares its compiled programs, its checkpoints and its job.

Its cells differ only in their seeds and traced settings. It lives in unfinished/NAME until each
has been written to its own folder.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drsjax import _locks
from drsjax.errors import UserError
from drsjax.runs import job
from drsjax.runs.experiment import method_settings
from drsjax.runs.loader import Loader
from drsjax.settings import Section
from drsjax.store import checkpoints
from drsjax.store.files import read_json, write_json
from drsjax.store.folder import RunFolder
from drsjax.store.spec import RunSpec, digest
from drsjax.sweeps.cells import Cell

_MAX_CELLS, _MAX_BYTES = 32, 4e9
_MEMBERS = "batch.json"


def _member(root: Path, cell: Cell) -> str:
    return cell.folder.path.relative_to(root).as_posix()


class Group(NamedTuple):
    root: Path
    cells: list[Cell]

    @property
    def members(self) -> list[str]:
        return [_member(self.root, cell) for cell in self.cells]

    @property
    def path(self) -> Path:
        return self.root / "unfinished" / f"{self.cells[0].spec.method}-{digest(self.members)}"


def _program(spec: RunSpec) -> str:
    """The same for runs that one compiled program can train."""

    def static(section: Section) -> dict[str, object]:
        return {key: value for key, value in vars(section).items() if key not in section.traced()}

    sections = spec.data, spec.model, spec.train, spec.readout, method_settings(spec)
    return repr([spec.method, spec.dataset["sha256"], *map(static, sections)])


def _capacity(spec: RunSpec, loader: Loader) -> int:
    if loader.run.cells_at_once:
        return loader.run.cells_at_once
    problem = loader.problem(spec, spec.seeds)
    try:
        size = problem.seed_bytes(spec.method, method_settings(spec))
    except Exception:  # The group will fail with this, and stop no other.
        return _MAX_CELLS
    return int(np.clip(_MAX_BYTES // max(size, 1), 1, _MAX_CELLS))


def _begun(root: Path) -> dict[Path, list[str]]:
    files = sorted(root.glob(f"unfinished/*/{_MEMBERS}"))
    return {file.parent: read_json(file)["cells"] for file in files}


def _are_finished(root: Path, members: Sequence[str]) -> bool:
    return all(RunFolder(root / member).is_finished for member in members)


def plan(root: Path, wanted: Sequence[Cell], loader: Loader) -> list[Group]:
    """Groups of the cells that are missing. One that has a checkpoint goes on as it began."""
    left, groups = {_member(root, cell): cell for cell in wanted}, []
    for path, members in _begun(root).items():
        can_resume = checkpoints.newest_first(RunFolder(path).checkpoints)
        if can_resume and left.keys() >= set(members) and not _are_finished(root, members):
            groups.append(Group(root, [left.pop(member) for member in members]))
    by_program: dict[str, list[Cell]] = {}
    for cell in left.values():
        if not cell.folder.is_finished:
            by_program.setdefault(_program(cell.spec), []).append(cell)
    for alike in by_program.values():
        count = -(-len(alike) // _capacity(alike[0].spec, loader))
        parts = np.array_split(np.arange(len(alike)), count)
        groups += [Group(root, [alike[i] for i in part]) for part in parts]
    return groups


def tidy(root: Path) -> None:
    """Removes the groups whose cells have all finished in others, and then the locks."""
    for path, members in _begun(root).items():
        if _are_finished(root, members):
            shutil.rmtree(path, ignore_errors=True)
    if all(path.match(".*.lock") for path in root.glob("unfinished/*")):
        shutil.rmtree(root / "unfinished", ignore_errors=True)


def _job(group: Group, loader: Loader) -> job.Job:
    spec = group.cells[0].spec
    problem = loader.problem(spec, [cell.spec.seeds[0] for cell in group.cells])
    if changes := spec.differences(loader.spec(problem, spec.method, method_settings(spec))):
        raise UserError(f"the data has changed since the sweep began: {changes[0]}")
    keep_weights = not loader.blind  # A trial's weights are of no use.
    return job.Job(problem, group.cells, RunFolder(group.path), loader.run, None, keep_weights)


def train(group: Group, loader: Loader) -> None:
    """Trains or resumes the group. Its own lock guards it, as a job may outlive the command."""
    with _locks.hold(group.path.with_name(f".{group.path.name}.lock"), group.path):
        if not _are_finished(group.root, group.members):
            write_json(group.path / _MEMBERS, {"cells": group.members})
            job.run(_job(group, loader))
        shutil.rmtree(group.path, ignore_errors=True)
