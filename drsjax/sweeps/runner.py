"""Runs the cells of a sweep that its workdir lacks."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from drsjax import _locks
from drsjax.errors import UserError, one_line, printable
from drsjax.reporting import terminal
from drsjax.runs import outputs, overview
from drsjax.store import results, workdir
from drsjax.store.results import Results
from drsjax.sweeps import cells, groups
from drsjax.sweeps.cells import Cell, Loader
from drsjax.sweeps.grid import Point
from drsjax.sweeps.jobs import Launcher


class Outcome(NamedTuple):
    """What a sweep or a tuning gave.

    Attributes:
        results: By label, such as "drs_kfac stability=5": a results.json's content, for all seeds.
        errors: By cell, why it could not run. A seed that diverged is in its results' `failed`.
        workdir: Where the cells are.
    """

    results: dict[str, Results]
    errors: dict[str, str]
    workdir: Path


class Plan(NamedTuple):
    """The cells by their point's label, why others can't be made, and lines on the data."""

    cells: dict[str, list[Cell]]
    errors: dict[str, str]
    lines: list[str]


def plan(points: Sequence[Point], root: Path, loader: Loader) -> Plan:
    """Writes nothing. If no cell at all can be made, that is bad input."""
    folders, found = cells.Folders(root), Plan({}, {}, [])
    revision = workdir.data_revision(root)
    for point in points:
        point = point._replace(experiment=point.experiment.up_to_revision(revision))
        for seed in point.experiment.seeds:
            try:
                problem, seen = loader.problem(point.experiment, [seed])
                cell = folders.cell(point, problem, seen)
            except UserError as error:
                found.errors[cells.name(point, seed)] = one_line(error)
                continue
            if loader.blind and not all(map(len, problem.streams[0].validation)):
                raise UserError("a task has no validation examples; raise data.validation_fraction")
            found.cells.setdefault(point.label, []).append(cell)
            found.lines.extend([*overview.summary(problem, seen), *overview.notes(problem, seen)])
            found.lines.extend(overview.stored_examples(problem, cell.experiment.methods))
    if not found.cells:
        raise UserError(next(iter(found.errors.values())))
    return found


def check(root: Path, kind: str) -> None:
    """Refuses a workdir of another command."""
    held = "run" if any(root.glob("*/run.json")) else kind
    if (root / "sweep.json").exists():
        held = workdir.read_json(root / "sweep.json", "command")["command"]
    if held != kind:
        raise UserError(f"{root} belongs to `drsjax {held}`. Use another --workdir")


def record(root: Path, kind: str, errors: dict[str, str]) -> None:
    root.mkdir(parents=True, exist_ok=True)
    workdir.write_json(root / "sweep.json", {"command": kind, "errors": errors})


def run(planned: Plan, root: Path, loader: Loader, launch: Launcher, kind: str) -> Outcome:
    wanted = list({cell.folder: cell for own in planned.cells.values() for cell in own}.values())
    errors = dict(planned.errors)
    check(root, kind)
    with _locks.hold(root / ".lock", root):
        record(root, kind, errors)
        missing = [cell for cell in wanted if not outputs.is_finished(root / cell.folder)]
        for cell in missing:
            (root / cell.folder).mkdir(parents=True, exist_ok=True)
            workdir.write_json(root / cell.folder / "run.json", cell.run)
        todo = groups.plan(root, wanted, loader)
        print(*dict.fromkeys(planned.lines), sep="\n")
        print(f"Cells     {len(wanted) - len(missing)} finished, {len(missing)} to run")
        print(f"Workdir   {root}\n", flush=True)
        for batch, error in launch(todo, loader) if todo else ():
            failed = (cell for cell in batch.cells if not outputs.is_finished(root / cell.folder))
            errors |= {cell.name: error for cell in failed}
            record(root, kind, errors)
        groups.tidy(root)

    found = {}
    for label, own in planned.cells.items():
        paths = (root / cell.folder / "results.json" for cell in own)
        if parts := [(workdir.read_json(path), 0) for path in paths if path.exists()]:
            found[label] = results.pooled(parts)
    return Outcome(found, errors, root)


def show(outcome: Outcome) -> None:
    """Prints the scores, then each error with the cells that it stopped."""
    if outcome.results:
        summary = {k: results.summarise({"": run})[""] for k, run in outcome.results.items()}
        print(terminal.with_warnings(terminal.table(summary), outcome.results))
    for message in dict.fromkeys(outcome.errors.values()):
        names = "; ".join(name for name, own in outcome.errors.items() if own == message)
        print(printable(f"Failed: {names}: {message}"), flush=True)
