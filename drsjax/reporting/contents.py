"""The report's tables."""

import itertools
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

import numpy as np

from drsjax.reporting import comparisons, estimates
from drsjax.reporting.comparisons import Comparison
from drsjax.reporting.tables import Number, Table
from drsjax.settings import assignments
from drsjax.store import results, workdir
from drsjax.store.variants import Variant

_INTERVAL = "in percent: the mean over seeds ± half its 95% interval (Student's t)"
_ALL_PAIRS = 6  # methods, at most


def _scores(comparison: Comparison) -> Table:
    rows = []
    for label, run in comparison.runs().items():
        fwt = comparisons.forward_transfer(comparison, run)
        columns = run["acc"], run["bwt"], fwt, run["forgetting"], run["validation"]["acc"]
        counts = results.sound(run).sum(), len(run["failed"])
        rows.append([label, *map(estimates.of, columns), *map(Number, counts)])
    headers = "Method", "ACC", "BWT", "FWT", "Forgetting", "Validation ACC", "Seeds", "Diverged"
    caption = f"Test accuracy {_INTERVAL}. Forward transfer (FWT) needs a run of single."
    return Table("scores", "Scores", caption, headers, rows)


def _pairs(comparison: Comparison) -> Iterator[tuple[str, str]]:
    best = comparison.best
    for first, second in itertools.combinations(best, 2):
        if len(best) <= _ALL_PAIRS or first == best[0]:
            yield first, second
    leaders = {comparison.variants[label].method: label for label in best}
    for label, variant in comparison.variants.items():
        if label not in best:
            yield label, leaders[variant.method]


def _differences(comparison: Comparison) -> Table:
    runs, rows = comparison.runs(), []
    for first, second in _pairs(comparison):
        acc, bwt = (
            np.subtract(*comparisons.on_shared_seeds(runs[first], runs[second], key))
            for key in ("acc", "bwt")
        )
        counts = Number((acc > 0).sum()), Number(len(acc))
        rows.append([first, second, estimates.of(acc), estimates.of(bwt), *counts])
    headers = "A", "B", "ACC, A - B", "BWT, A - B", "A ahead on", "Shared seeds"
    caption = f"Differences on the same seeds, {_INTERVAL}, not corrected for the number of pairs."
    return Table("differences", "Paired differences", caption, headers, rows)


def _seconds(variant: Variant) -> float:
    files = [(source.path.with_name("timing.json"), source.num_seeds) for source in variant.sources]
    shares = [
        workdir.read_json(path, "seconds")["seconds"] / count if path.exists() else np.nan
        for path, count in files
    ]
    return fmean(shares)


def _costs(comparison: Comparison) -> Table:
    rows = []
    for label, variant in comparison.variants.items():
        run = variant.results
        work = Number(fmean(run["gradient_evaluations"])), Number(_seconds(variant), 1)
        place = "{device}, drsjax {drsjax}, jax {jax}".format(**run["environment"])
        rows.append([label, *work, Number(run.get("bytes_kept", np.nan)), place])
    headers = "Method", "Gradient evaluations", "Seconds", "Bytes kept", "Ran on"
    caption = (
        "For one seed. Seconds are its share of the wall time of all that trained with it, "
        "compilation included. Bytes kept are the weights and all else carried between tasks."
    )
    return Table("costs", "Cost", caption, headers, rows)


def _tasks(comparison: Comparison) -> Table:
    """Only where a task's position and name mean the same on every seed."""
    runs, rows = comparison.runs(comparison.best), []
    names = {tuple(own) for run in runs.values() for own in run.get("task_names", [()])}
    if len(names) == 1 and any(not name.isdecimal() for name in next(iter(names))):
        finals = [results.array(run["accuracy"])[:, -1] for run in runs.values()]
        for task, name in enumerate(next(iter(names))):
            rows.append([name, *(estimates.of(final[:, task]) for final in finals)])
    caption = f"Test accuracy after the last task, {_INTERVAL}."
    return Table("tasks", "Tasks", caption, ("Task", *runs), rows)


def tuning(records: Mapping[str, Mapping[str, Any]]) -> Table:
    """The trials in each method's tuning.json."""
    rows = []
    for method, record in records.items():
        seeds = ", ".join(map(str, record["seeds"]))
        for number, trial in enumerate(record["trials"]):
            settings = " ".join(assignments(method, trial["settings"]))
            mean = Number(100 * results.array(trial["validation_acc"]).mean(), 1)
            verdict = (
                "diverged" if np.isnan(mean.value) else "chosen" * (number == record["winner"])
            )
            rows.append([method, Number(number + 1), settings, mean, verdict, seeds])
    headers = "Method", "Trial", "Settings", "Validation ACC", "Outcome", "Seeds"
    caption = "Mean validation accuracy in percent. No trial saw the test split."
    return Table("tuning", "Tuning", caption, headers, rows)


def tuning_records(comparison: Comparison) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for variant in comparison.variants.values():
        folder = variant.sources[0].path.resolve().parent.parent
        if (
            path := folder.parent / "tuning.json"
        ).exists() and folder.parent.name == variant.method:
            record = workdir.read_json(path, "seeds", "trials", "winner", "folder")
            found |= {variant.method: record} if record["folder"] == folder.name else {}
    return found


def _seeds(comparison: Comparison) -> Table:
    rows = []
    for label, variant in comparison.variants.items():
        run = variant.results
        columns = 100 * results.array([run["acc"], run["bwt"], run["validation"]["acc"]])
        for seed, scores, source in zip(run["seeds"], columns.T, variant.sources, strict=True):
            rows.append([label, str(seed), *(Number(s, 2) for s in scores), str(source.path)])
    headers = "Method", "Seed", "ACC", "BWT", "Validation ACC", "File"
    return Table("seeds", "Every seed", "Accuracy in percent.", headers, rows)


def _settings(comparison: Comparison) -> Table:
    rows = []
    for label, variant in comparison.variants.items():
        config = workdir.flatten(variant.results["config"])
        own = {k: v for k, v in config.items() if k.startswith(f"{variant.method}.")}
        rest = {k: v for k, v in config.items() if k.startswith(("model.", "train."))}
        rest = {k: v for k, v in rest.items() if k not in comparison.protocol}
        rows.append([label, " ".join(assignments(variant.method, own | rest))])
    caption = "All that is not part of the protocol."
    return Table("settings", "Settings", caption, ("Method", "Settings"), rows)


def build(comparison: Comparison) -> list[Table]:
    """Those that have rows."""
    found = [make(comparison) for make in (_scores, _differences, _costs, _tasks)]
    found += [tuning(tuning_records(comparison)), _seeds(comparison), _settings(comparison)]
    return [table for table in found if table.rows]
