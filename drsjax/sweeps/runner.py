"""Runs the cells of a sweep that its workdir lacks."""

from pathlib import Path
from typing import NamedTuple

from drsjax.errors import printable
from drsjax.reporting import terminal
from drsjax.runs.loader import Loader
from drsjax.store import results, workdir
from drsjax.store.results import Results
from drsjax.sweeps import cells, groups
from drsjax.sweeps.jobs import Launcher


class Outcome(NamedTuple):
    """What a sweep, a tuning or `resume` gave.

    Attributes:
        results: By label, such as "drs_kfac stability=5": a results.json's content, for all seeds.
        errors: By cell, why it could not run. A seed that diverged is in its results' `failed`.
        workdir: Where the runs are.
    """

    results: dict[str, Results]
    errors: dict[str, str]
    workdir: Path


def run(planned: cells.Plan, root: Path, loader: Loader, launch: Launcher, command: str) -> Outcome:
    wanted = list({cell.folder: cell for cell in planned.cells}.values())
    errors = dict(planned.errors)
    workdir.check_command(root, command)
    with workdir.lock(root):
        workdir.record_sweep(root, command, errors)
        todo = groups.plan(root, wanted, loader)
        missing = [cell for cell in wanted if not cell.folder.is_finished]
        for cell in missing:
            cell.folder.write_spec(cell.spec)
        counts = f"Cells     {len(wanted) - len(missing)} finished, {len(missing)} to run"
        print(*dict.fromkeys(planned.lines), counts, f"Workdir   {root}\n", sep="\n", flush=True)
        for group, error in launch(todo, loader) if todo else ():
            failed = (cell for cell in group.cells if not cell.folder.is_finished)
            errors |= {cells.full_name(cell.name, *cell.spec.seeds): error for cell in failed}
            workdir.record_sweep(root, command, errors)
        groups.tidy(root)

    by_label: dict[str, list[tuple[Results, int]]] = {}
    for cell in planned.cells:
        if cell.folder.is_finished:
            by_label.setdefault(cell.name, []).append((cell.folder.results(), 0))
    return Outcome(
        {label: results.pooled(parts) for label, parts in by_label.items()}, errors, root
    )


def show(outcome: Outcome) -> Outcome:
    """Prints the scores, then each error with the cells that it stopped."""
    if outcome.results:
        terminal.show(terminal.scores(outcome.results), outcome.results)
    for message in dict.fromkeys(outcome.errors.values()):
        names = "; ".join(name for name, error in outcome.errors.items() if error == message)
        print(printable(f"Failed: {names}: {message}"), flush=True)
    return outcome
