"""Finds each cell's folder, METHOD/SETTINGS/seed_N, which is laid out as a run of one seed."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from drsjax import data
from drsjax.data import Dataset
from drsjax.engine import problems
from drsjax.engine.problems import Problem
from drsjax.errors import UserError
from drsjax.runs.experiment import Experiment
from drsjax.settings import assignments
from drsjax.store import variants, workdir
from drsjax.sweeps import grid


class Cell(NamedTuple):
    """One seed of a point, with no "auto" left.

    Attributes:
        name: For messages.
        folder: Within the workdir.
        run: What its run.json holds.
    """

    name: str
    folder: Path
    experiment: Experiment
    run: dict[str, Any]

    @property
    def method(self) -> str:
        return next(iter(self.experiment.methods))

    @property
    def seed(self) -> int:
        return self.experiment.seeds[0]


class Loader:
    """Builds problems, and keeps the last dataset. A `blind` one's have no test split."""

    def __init__(self, arrays: Mapping[str, Any] | None, blind: bool) -> None:
        self.arrays, self.blind = arrays, blind
        self._key: Any = None
        self._dataset: Dataset | UserError | None = None
        self._seen: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Loader, (self.arrays, self.blind)  # A job reads the files itself.

    def problem(self, experiment: Experiment, seeds: list[int]) -> tuple[Problem, dict[str, Any]]:
        """The problem, and the description of its data."""
        own = experiment.data
        key = own.name, own.path, own.layout, own.image_size, own.revision
        if self._dataset is None or key != self._key:
            self._dataset, self._seen = None, {}  # The host may have no room for two.
            try:
                self._dataset = data.load(own, self.arrays, experiment.run.cache_data)
                self._key = key
            except UserError as error:
                self._dataset = error
        if isinstance(self._dataset, UserError):
            raise self._dataset
        build: Any = problems.build_blind if self.blind else problems.build
        problem = build(self._dataset, own, experiment.model, experiment.train, seeds)
        if not self._seen:
            self._seen = data.describe(problem.dataset, own.name)
            self._seen |= {"num_test": 0, "official_size": None} if self.blind else {}
        return problem, self._seen


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _without_seeds(run: Mapping[str, Any]) -> dict[str, Any]:
    return {**run, "config": {**run["config"], "seeds": []}}


class Folders:
    """The folders of settings in a workdir. They are known by their runs, not by their names."""

    def __init__(self, root: Path) -> None:
        runs = {path.parents[1]: path for path in sorted(root.glob("*/*/seed_*/run.json"))}
        self._runs = {
            folder.relative_to(root): _without_seeds(workdir.read_run(path))
            for folder, path in runs.items()
        }

    def _find(self, point: grid.Point, run: Mapping[str, Any]) -> Path:
        run = _without_seeds(run)
        for folder, other in self._runs.items():
            if folder.parent.name == point.method and not workdir.differences(other, run):
                return folder
        words = ",".join(assignments(point.method, point.changes)) or "config"
        mark = digest([run["data"]["sha256"], variants.settings_of(run)])
        folder = Path(point.method, f"{re.sub(r'[^A-Za-z0-9=,._-]', '_', words)[:100]}-{mark}")
        self._runs[folder] = run
        return folder

    def cell(self, point: grid.Point, problem: Problem, seen: dict[str, Any]) -> Cell:
        """The point's cell on the problem's one seed."""
        seed = problem.streams[0].seed
        experiment = dataclasses.replace(point.experiment.decided(problem), seeds=(seed,))
        run = {"config": experiment.config(point.method), "data": seen}
        return Cell(name(point, seed), self._find(point, run) / f"seed_{seed}", experiment, run)


def name(point: grid.Point, seed: int) -> str:
    return f"{point.label}, seed {seed}"
