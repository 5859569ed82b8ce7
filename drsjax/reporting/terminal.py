"""The tables that a command prints when it ends."""

from collections.abc import Callable, Mapping

from drsjax.errors import printable
from drsjax.reporting import tables
from drsjax.reporting.estimates import Estimate, with_deviation
from drsjax.store import results
from drsjax.store.results import Results

_COLUMNS = {
    "last_accuracy": "Last",
    "average_accuracy": "Average",
    "acc": "ACC",
    "bwt": "BWT",
    "forgetting": "Forgetting",
    "fwt": "FWT",
    "validation_acc": "Validation ACC",
}
_READOUTS = {"head": "Head", "mean": "Nearest mean", "gaussian": "Gaussian", "ridge": "Ridge"}
_SPREAD = "in percent, mean ± standard deviation over seeds"


def mean_and_spread(fractions: object) -> str:
    return tables.shown(with_deviation(fractions))


def readouts(
    runs: Mapping[str, Results], estimate: Callable[[object], Estimate], spread: str
) -> tables.Table:
    """A row for each run that has read-outs."""
    scored = {kind for run in runs.values() for of_seed in run["by_readout"] for kind in of_seed}
    kinds, rows = [kind for kind in _READOUTS if kind in scored], []
    for label, run in runs.items():
        if any(run["by_readout"]):
            sound = results.sound(run)
            columns = [results.of_readout(run, kind) for kind in kinds]
            columns += [results.array(run[key]) for key in ("calibration_error", "novelty_auroc")]
            rows.append([label, *(estimate(column[sound]) for column in columns)])
    headers = "Method", *(_READOUTS[kind] for kind in kinds), "Calibration error", "Novelty AUROC"
    caption = f"Last accuracy by read-out, and the default one's confidence, {spread}:"
    return tables.Table(headers, rows, caption, "readouts", "Read-outs")


def scores(runs: Mapping[str, Results]) -> str:
    """A row for each labelled run. Forward transfer has a column if `single` is among them."""
    summary = results.summarise(runs)
    has_transfer = any(fwt is not None for run in summary.values() for fwt in run["fwt"])
    hidden = [] if has_transfer else ["fwt"]
    if all(run["scenario"] == "task-incremental" for run in runs.values()):
        hidden += ["last_accuracy", "average_accuracy"]
    columns = [key for key in _COLUMNS if key not in hidden]
    rows = []
    for label, run in summary.items():
        seeds = str(len(run["seeds"]) - len(run["failed"]))
        if run["failed"]:
            seeds += f" (failed: seed {', '.join(map(str, run['failed']))})"
        rows.append([label, *(with_deviation(run[key]) for key in columns), seeds])
    headers = "Method", *(_COLUMNS[key] for key in columns), "Seeds"
    table = tables.plain(tables.Table(headers, rows, f"Test accuracy {_SPREAD}:"))
    by_readout = readouts(runs, with_deviation, _SPREAD)
    return f"{tables.plain(by_readout)}\n\n{table}" if by_readout.rows else table


def added_tasks(runs: Mapping[str, Results]) -> str:
    """The final accuracy of extended runs, on each task that it was measured on."""
    rows = []
    for method, run in runs.items():
        test = results.array(run["accuracy"])[:, -1]
        validation = results.array(run["validation"]["accuracy"])[:, -1]
        names, num_sound = run["task_names"][0], tables.Number(results.sound(run).sum())
        for task, name in enumerate(names):
            if (test[:, task] >= 0).any() or task == len(names) - 1:
                columns = with_deviation(test[:, task]), with_deviation(validation[:, task])
                rows.append([method, name, *columns, num_sound])
    headers = "Method", "Task", "Test", "Validation", "Seeds"
    caption = f"Accuracy {_SPREAD}. Earlier tasks have no data here, and are not tested."
    return tables.plain(tables.Table(headers, rows, caption))


def show(table: str, runs: Mapping[str, Results]) -> None:
    """Prints `table`, then a line for each labelled run that is no better than chance."""
    lines = (f"{label} {text}" for label, run in runs.items() for text in results.at_chance(run))
    print("", table, *(f"Warning   {printable(line)}" for line in lines), sep="\n", flush=True)
