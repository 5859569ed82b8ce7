"""The report's tables."""

import itertools
from collections.abc import Iterator, Mapping
from statistics import fmean

import numpy as np

from drsjax.reporting import comparisons, estimates, terminal
from drsjax.reporting.comparisons import Comparison
from drsjax.reporting.tables import Number, Table
from drsjax.settings import assignments, flatten
from drsjax.store import results, workdir
from drsjax.store.files import read_json
from drsjax.store.migrations import Json

_INTERVAL = "in percent: the mean over seeds ± half its 95% interval (Student's t)"
_ALL_PAIRS = 6  # methods, at most


def _scores(comparison: Comparison) -> Table:
    rows, is_task_known = [], comparison.protocol["data.scenario"] == "task"
    incremental = {} if is_task_known else {"Last": "last_accuracy", "Average": "average_accuracy"}
    for label, run in comparison.runs().items():
        fwt = results.forward_transfer(run, comparison.runs().values())
        columns = [run[key] for key in (*incremental.values(), "acc", "bwt")]
        columns += [fwt, run["forgetting"], run["validation"]["acc"]]
        counts = results.sound(run).sum(), len(run["failed"])
        rows.append([label, *map(estimates.with_interval, columns), *map(Number, counts)])
    names = *incremental, "ACC", "BWT", "FWT", "Forgetting", "Validation ACC"
    headers = "Method", *names, "Seeds", "Diverged"
    caption = f"Test accuracy {_INTERVAL}. Forward transfer (FWT) needs a run of single."
    return Table(headers, rows, caption, "scores", "Scores")


def _pairs(comparison: Comparison) -> Iterator[tuple[str, str]]:
    best = comparison.best
    for first, second in itertools.combinations(best, 2):
        if len(best) <= _ALL_PAIRS or first == best[0]:
            yield first, second
    leaders = {comparison.variants[label].spec.method: label for label in best}
    for label, variant in comparison.variants.items():
        if label not in best:
            yield label, leaders[variant.spec.method]


def _differences(comparison: Comparison) -> Table:
    runs, rows = comparison.runs(), []
    for first, second in _pairs(comparison):
        acc = comparisons.paired_differences(runs[first], runs[second], "acc")
        bwt = comparisons.paired_differences(runs[first], runs[second], "bwt")
        counts = Number(int((acc > 0).sum())), Number(len(acc))
        rows.append(
            [first, second, estimates.with_interval(acc), estimates.with_interval(bwt), *counts]
        )
    headers = "A", "B", "ACC, A - B", "BWT, A - B", "A ahead on", "Shared seeds"
    caption = f"Differences on the same seeds, {_INTERVAL}, not corrected for the number of pairs."
    return Table(headers, rows, caption, "differences", "Paired differences")


def _costs(comparison: Comparison) -> Table:
    rows = []
    for label, variant in comparison.variants.items():
        run = variant.results
        seconds = fmean(seed.folder.seconds() / seed.num_seeds for seed in variant.stored)
        work = Number(fmean(run["gradient_evaluations"])), Number(seconds, 1)
        place = "{device}, drsjax {drsjax}, jax {jax}".format(**run["environment"])
        rows.append([label, *work, Number(float(results.array(run["bytes_kept"]))), place])
    headers = "Method", "Gradient evaluations", "Seconds", "Bytes kept", "Ran on"
    caption = (
        "For one seed. Seconds are its share of the wall time of all that trained with it, "
        "compilation included. Bytes kept are the weights and all else carried between tasks."
    )
    return Table(headers, rows, caption, "costs", "Cost")


def _tasks(comparison: Comparison) -> Table:
    """Only where a task's position and name mean the same on every seed."""
    runs, rows = comparison.runs(comparison.best), []
    names = {tuple(of_seed) for run in runs.values() for of_seed in run["task_names"]}
    if len(names) == 1 and any(not name.isdecimal() for name in next(iter(names))):
        finals = [results.array(run["accuracy"])[:, -1] for run in runs.values()]
        for task, name in enumerate(next(iter(names))):
            rows.append([name, *(estimates.with_interval(final[:, task]) for final in finals)])
    caption = f"Test accuracy after the last task, {_INTERVAL}."
    return Table(("Task", *runs), rows, caption, "tasks", "Tasks")


def tuning(records: Mapping[str, Json]) -> Table:
    """The trials in each method's tuning.json."""
    rows = []
    for method, record in records.items():
        seeds = ", ".join(map(str, record["seeds"]))
        for number, trial in enumerate(record["trials"]):
            settings = " ".join(assignments(method, trial["settings"]))
            mean = Number(100 * results.array(trial["validation_acc"]).mean(), 1)
            verdict = "chosen" if number == record["winner"] else ""
            verdict = "diverged" if np.isnan(mean.value) else verdict
            rows.append([method, Number(number + 1), settings, mean, verdict, seeds])
    headers = "Method", "Trial", "Settings", "Validation ACC", "Outcome", "Seeds"
    caption = "Mean validation accuracy in percent. No trial saw the test split."
    return Table(headers, rows, caption, "tuning", "Tuning")


def tuning_records(comparison: Comparison) -> dict[str, Json]:
    """By method, the tuning.json that names one of its variants as the winner."""
    records = {}
    for variant in comparison.variants.values():
        folder, method = variant.stored[0].folder.path.resolve().parent, variant.spec.method
        path = folder.parent / workdir.TUNING_FILE
        if folder.parent.name == method and path.exists():
            record = read_json(path)
            if record["folder"] == folder.name:
                records[method] = record
    return records


def _seeds(comparison: Comparison) -> Table:
    rows = []
    for label, variant in comparison.variants.items():
        run = variant.results
        columns = 100 * results.array([run["acc"], run["bwt"], run["validation"]["acc"]])
        for seed, scores, stored in zip(run["seeds"], columns.T, variant.stored, strict=True):
            rows.append([label, str(seed), *(Number(s, 2) for s in scores), str(stored.path)])
    headers = "Method", "Seed", "ACC", "BWT", "Validation ACC", "File"
    return Table(headers, rows, "Accuracy in percent.", "seeds", "Every seed")


def _settings(comparison: Comparison) -> Table:
    rows = []
    for label, variant in comparison.variants.items():
        spec = variant.spec
        shared = flatten({"model": vars(spec.model), "train": vars(spec.train)})
        shared |= flatten({"readout": vars(spec.readout)}) if spec.readout.kind != "head" else {}
        shared = {key: value for key, value in shared.items() if key not in comparison.protocol}
        rows.append([label, " ".join(assignments(spec.method, spec.settings | shared))])
    caption = "All that is not part of the protocol."
    return Table(("Method", "Settings"), rows, caption, "settings", "Settings")


def build(comparison: Comparison) -> list[Table]:
    """Those that have rows."""
    by_readout = terminal.readouts(comparison.runs(), estimates.with_interval, _INTERVAL)
    built = [_scores(comparison), by_readout]
    built += [make(comparison) for make in (_differences, _costs, _tasks)]
    built += [tuning(tuning_records(comparison)), _seeds(comparison), _settings(comparison)]
    return [table for table in built if table.rows]
