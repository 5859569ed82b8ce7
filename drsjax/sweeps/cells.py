"""Finds each cell's folder, METHOD/SETTINGS/seed_N, which is laid out as a run of one seed."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from drsjax import settings
from drsjax.errors import UserError, one_line
from drsjax.runs import overview
from drsjax.runs.job import Target
from drsjax.runs.loader import Loader
from drsjax.store import variants, workdir
from drsjax.store.folder import RunFolder
from drsjax.store.migrations import Json
from drsjax.store.spec import RunSpec, digest, distinctions
from drsjax.sweeps.grid import Point

Cell = Target  # One seed of a point. Its name is the point's label.


def full_name(label: str, seed: int) -> str:
    return f"{label}, seed {seed}"


class Plan(NamedTuple):
    """The cells, why others can't be made, and lines on the data."""

    cells: list[Cell]
    errors: dict[str, str]
    lines: list[str]


def _settings_folder(point: Point, spec: RunSpec, root: Path, known: dict[Path, RunSpec]) -> Path:
    """A folder is known by its runs, not by its name. A new one is added to `known`."""
    for folder, other in known.items():
        if other.method == spec.method and not other.differences(spec):
            return folder
    words = ",".join(settings.assignments(point.method, point.changes)) or "config"
    name = f"{re.sub(r'[^A-Za-z0-9=,._-]', '_', words)[:100]}-{digest(spec.identity)}"
    known[root / point.method / name] = spec
    return root / point.method / name


def plan(points: Sequence[Point], root: Path, loader: Loader) -> Plan:
    """Writes nothing. If no cell at all can be made, that is bad input."""
    one_each = {folder.path.parent: folder for folder in workdir.cells(root)}
    known = {path: folder.spec() for path, folder in one_each.items()}
    earlier, planned = workdir.specs(root), Plan([], {}, [])
    for point in points:
        experiment = point.experiment.beside(earlier)
        for seed in experiment.seeds:
            try:
                problem = loader.problem(experiment, [seed])
                spec = loader.spec(problem, point.method, experiment.methods[point.method])
            except UserError as error:
                planned.errors[full_name(point.label, seed)] = one_line(error)
                continue
            if loader.blind and not all(map(len, problem.streams[0].validation)):
                raise UserError("a task has no validation examples; raise data.validation_fraction")
            folder = RunFolder(_settings_folder(point, spec, root, known) / f"seed_{seed}")
            planned.cells.append(Cell(point.label, spec, folder))
            planned.lines.extend(overview.summary(problem, spec.dataset))
            planned.lines.extend(overview.notes(problem, spec.dataset))
            planned.lines.extend(overview.stored_examples(problem, [spec]))
    if not planned.cells:
        raise UserError(next(iter(planned.errors.values())))
    return planned


def stored(root: Path, paths: Json) -> Plan:
    """The cells that `root` has on record, with any `paths` to their data given anew."""
    folders = list(variants.folders(root))
    specs = [folder.spec().moved(paths) for folder in folders]
    rows = zip(specs, distinctions(specs), folders, strict=True)
    cells = [
        Cell(settings.label(spec.method, values), spec, folder) for spec, values, folder in rows
    ]
    return Plan(cells, {}, [])
