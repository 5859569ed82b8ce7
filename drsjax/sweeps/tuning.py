"""Chooses each method's settings on validation accuracy, then tests the winners on other seeds."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drsjax import config
from drsjax.config import Values
from drsjax.data.decoding.npz import Arrays
from drsjax.errors import UserError
from drsjax.reporting import contents, tables
from drsjax.runs.experiment import require_known
from drsjax.runs.loader import Loader
from drsjax.store import results, workdir
from drsjax.store.files import read_json, write_json
from drsjax.store.migrations import Json
from drsjax.sweeps import cells, grid, runner, spaces
from drsjax.sweeps.grid import Point
from drsjax.sweeps.jobs import Launcher
from drsjax.sweeps.runner import Outcome

PENDING_FILE = "pending.json"
_FIRST_SEED, _NUM_SEEDS = 100, 2


class Request(NamedTuple):
    """All that a tuning is to do. pending.json holds it until it is done.

    Attributes:
        values: The config of the final runs, by dotted key.
        trials: By method, each trial's changes to it.
        sha256: That of the trials' data, once it is known.
    """

    values: Json
    trial_seeds: Sequence[int]
    trials: dict[str, list[Json]]
    sha256: str | None = None


def request(values: Values, space: Values, count: int | None, trial_seeds: object) -> Request:
    final_seeds = config.to_experiment(values).seeds
    if trial_seeds is None:
        unused = (seed for seed in itertools.count(_FIRST_SEED) if seed not in final_seeds)
        trial_seeds = list(itertools.islice(unused, _NUM_SEEDS))
    seeds = config.parse(trial_seeds, (0,))
    if both := [seed for seed in seeds if seed in final_seeds]:
        raise UserError(f"seed {both[0]} is both a trial seed and one of the final seeds")
    return Request(dict(values), seeds, spaces.trials(values, space, count))


def pending(root: Path, changes: Values) -> Request:
    """The request that `root` has yet to finish, with today's `run` settings and `changes`."""
    stored = read_json(root / PENDING_FILE)
    for method in stored["trials"]:
        require_known(method, stored["values"]["model.encoder"])
    values = {**config.defaults(), **stored["values"], **changes}
    return Request(values, stored["trial_seeds"], stored["trials"], stored["sha256"])


def _record(wanted: Request, sha256: str, root: Path) -> None:
    if wanted.sha256 not in (None, sha256):
        raise UserError("the data has changed since the tuning began")
    sections = "methods", "seeds", "data", "model", "train", "readout", *wanted.trials
    values = {key: v for key, v in wanted.values.items() if key.partition(".")[0] in sections}
    workdir.record_sweep(root, "tune", {})
    write_json(root / PENDING_FILE, wanted._replace(values=values, sha256=sha256)._asdict())


def _judge(points: Sequence[Point], tried: Outcome) -> Json | None:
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
            {"settings": point.changes, "validation_acc": by_seed}
            for point, by_seed in zip(points, scores, strict=True)
        ],
        "winner": None if np.isnan(means).all() else int(np.nanargmax(means)),
    }


def tune(wanted: Request, root: Path, arrays: Arrays | None, launch: Launcher) -> Outcome:
    run, trials_root = config.to_experiment(wanted.values).run, root / workdir.TRIALS
    trial_values = wanted.values | {"seeds": wanted.trial_seeds}
    points = {
        method: [grid.point(trial_values, method, changes) for changes in trials]
        for method, trials in wanted.trials.items()
    }
    workdir.check_command(root, "tune")
    loader = Loader(arrays, run, blind=True)
    planned = cells.plan(list(itertools.chain(*points.values())), trials_root, loader)
    _record(wanted, planned.cells[0].spec.dataset["sha256"], root)
    tried = runner.run(planned, trials_root, loader, launch, "tune")

    judged = {method: _judge(trials, tried) for method, trials in points.items()}
    records = {method: record for method, record in judged.items() if record}
    errors, winners = dict(tried.errors), []
    for method, record in records.items():
        if record["winner"] is None:
            errors[method] = "every trial diverged; try a lower train.learning_rate"
        else:
            winners.append(
                grid.point(wanted.values, method, wanted.trials[method][record["winner"]])
            )
    if records:
        print(f"\n{tables.plain(contents.tuning(records))}\n", flush=True)
    if not winners:
        workdir.record_sweep(root, "tune", errors)
        return Outcome({}, errors, root)

    loader = Loader(arrays, run)
    planned = cells.plan(winners, root, loader)
    folders = {cell.spec.method: cell.folder.path.parent.name for cell in planned.cells}
    for method, record in records.items():
        write_json(root / method / workdir.TUNING_FILE, record | {"folder": folders.get(method)})
    planned.errors.update(errors)
    outcome = runner.run(planned, root, loader, launch, "tune")
    if not outcome.errors:
        (root / PENDING_FILE).unlink()
    return outcome
