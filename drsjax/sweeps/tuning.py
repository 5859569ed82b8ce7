"""Chooses each method's settings on validation accuracy, then tests the winners on other seeds."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drsjax import config
from drsjax.errors import UserError
from drsjax.reporting import contents, tables
from drsjax.store import results, workdir
from drsjax.sweeps import grid, runner, spaces
from drsjax.sweeps.cells import Loader
from drsjax.sweeps.grid import Point
from drsjax.sweeps.jobs import Launcher
from drsjax.sweeps.runner import Outcome

_FIRST_SEED, _NUM_SEEDS = 100, 2


def _trial_seeds(given: Any, final: Sequence[int]) -> tuple[int, ...]:
    if given is None:
        unused = (seed for seed in itertools.count(_FIRST_SEED) if seed not in final)
        return tuple(itertools.islice(unused, _NUM_SEEDS))
    seeds = config.parse(given, (0,))
    if both := [seed for seed in seeds if seed in final]:
        raise UserError(f"seed {both[0]} is both a trial seed and one of the final seeds")
    return seeds


def _judge(points: Sequence[Point], tried: Outcome) -> dict[str, Any] | None:
    """A method's trials and its winner: the best mean, with no seed diverged, and the earliest.

    It is None if a trial is missing, since the method would not have had its share.
    """
    runs = [tried.results.get(point.label, {"seeds": ()}) for point in points]
    seeds = list(points[0].experiment.seeds)
    if any(run["seeds"] != seeds for run in runs):
        return None
    scores = [run["validation"]["acc"] for run in runs]
    means = results.array(scores).mean(axis=1)
    return {
        "seeds": seeds,
        "trials": [
            {"settings": point.changes, "validation_acc": own}
            for point, own in zip(points, scores, strict=True)
        ],
        "winner": None if np.isnan(means).all() else int(np.nanargmax(means)),
    }


def tune(
    values: Mapping[str, Any],
    space: Mapping[str, Any],
    count: int | None,
    trial_seeds: Any,
    root: Path,
    arrays: Mapping[str, Any] | None,
    launch: Launcher,
) -> Outcome:
    config.to_experiment(values)
    trial_values = {**values, "seeds": _trial_seeds(trial_seeds, values["seeds"])}
    points = {
        method: [grid.point(trial_values, method, changes) for changes in own]
        for method, own in spaces.trials(values, space, count).items()
    }
    runner.check(root, "tune")
    loader = Loader(arrays, blind=True)
    planned = runner.plan([p for own in points.values() for p in own], root / "trials", loader)
    runner.record(root, "tune", {})
    tried = runner.run(planned, root / "trials", loader, launch, "tune")

    records = {method: record for method, own in points.items() if (record := _judge(own, tried))}
    errors, winners = dict(tried.errors), {}
    for method, record in records.items():
        if record["winner"] is None:
            errors[method] = "every trial diverged; try a lower train.learning_rate"
        else:
            winners[method] = grid.point(values, method, points[method][record["winner"]].changes)
    if records:
        print(f"\n{tables.plain(contents.tuning(records))}\n", flush=True)
    if not winners:
        runner.record(root, "tune", errors)
        return Outcome({}, errors, root)

    loader = Loader(arrays, blind=False)
    planned = runner.plan(list(winners.values()), root, loader)
    for method, record in records.items():
        cells = planned.cells.get(winners[method].label) if method in winners else None
        (root / method).mkdir(exist_ok=True)
        folder = cells[0].folder.parent.name if cells else None
        workdir.write_json(root / method / "tuning.json", {**record, "folder": folder})
    planned.errors.update(errors)
    return runner.run(planned, root, loader, launch, "tune")
