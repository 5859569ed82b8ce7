"""The table that a command prints when it ends."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from drsjax.errors import printable
from drsjax.store import results

_COLUMNS = {
    "acc": "ACC",
    "bwt": "BWT",
    "forgetting": "Forgetting",
    "fwt": "FWT",
    "validation_acc": "Validation ACC",
}


def mean_and_spread(fractions: Sequence[float | None]) -> str:
    """Percent, as the mean ± the sample standard deviation of the values that exist."""
    values = 100 * np.array([value for value in fractions if value is not None])
    if len(values) < 2:
        return f"{values[0]:.1f}" if len(values) else "-"
    return f"{values.mean():z.1f} ± {values.std(ddof=1):.1f}"


def table(summary: Mapping[str, Mapping[str, Any]]) -> str:
    transfer = any(value is not None for scores in summary.values() for value in scores["fwt"])
    columns = [key for key in _COLUMNS if key != "fwt" or transfer]
    rows = []
    for method, scores in summary.items():
        seeds = str(len(scores["seeds"]) - len(scores["failed"]))
        if scores["failed"]:
            seeds += f" (failed: seed {', '.join(map(str, scores['failed']))})"
        rows.append([printable(method), *(mean_and_spread(scores[key]) for key in columns), seeds])
    headers = ["Method", *(_COLUMNS[key] for key in columns), "Seeds"]
    align = ["left", *["right"] * len(columns), "left"]
    body = tabulate(rows, headers, disable_numparse=True, colalign=align)
    return f"Test accuracy in percent, mean ± standard deviation over seeds:\n\n{body}"


def added_tasks(finished: Mapping[str, Mapping[str, Any]], first: int) -> str:
    """The final accuracy on each task from position `first` on."""
    rows = []
    for method, run in finished.items():
        for task, name in list(enumerate(run["task_names"][0]))[first:]:
            splits = run["accuracy"], run["validation"]["accuracy"]
            scores = (mean_and_spread([matrix[-1][task] for matrix in own]) for own in splits)
            rows.append([method, printable(name), *scores, len(run["seeds"]) - len(run["failed"])])
    headers = "Method", "Task", "Test", "Validation", "Seeds"
    body = tabulate(rows, headers, disable_numparse=True, colalign=["left"] * 2 + ["right"] * 3)
    title = "Accuracy in percent, mean ± standard deviation over seeds"
    return f"{title}. Earlier tasks have no data here, and are not tested.\n\n{body}"


def with_warnings(scores: str, runs: Mapping[str, results.Results]) -> str:
    """The table `scores`, then a line for each labelled run that is no better than chance."""
    lines = (f"{label} {text}" for label, run in runs.items() for text in results.at_chance(run))
    return "\n".join(["", scores, *(f"Warning   {printable(line)}" for line in lines)])
