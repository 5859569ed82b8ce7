"""What a person reads when a run ends: the table and the accuracy matrix's picture."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from tabulate import tabulate

from drsjax import results, workdir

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
    columns = [key for key in _COLUMNS if key != "fwt" or "single" in summary]
    rows = []
    for method, scores in summary.items():
        seeds = str(len(scores["seeds"]) - len(scores["failed"]))
        if scores["failed"]:
            seeds += f" (failed: seed {', '.join(map(str, scores['failed']))})"
        rows.append([method, *(mean_and_spread(scores[key]) for key in columns), seeds])
    headers = ["Method", *(_COLUMNS[key] for key in columns), "Seeds"]
    align = ["left", *["right"] * len(columns), "left"]
    body = tabulate(rows, headers, disable_numparse=True, colalign=align)
    return f"Test accuracy in percent, mean ± standard deviation over seeds:\n\n{body}"


def accuracy_picture(run: results.Results) -> bytes:
    """A PNG of the accuracy matrix, averaged over the seeds that finished."""
    finished = results.array(run["accuracy"])[~np.isnan(results.array(run["acc"]))]
    percent = 100 * finished.sum(axis=0) / (len(finished) or np.nan)
    size, low = len(percent), min(100 * run["chance"], 50)
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(percent, vmin=low, vmax=100, extent=(0.5, size + 0.5, size + 0.5, 0.5))
    figure.colorbar(image, label="Test accuracy (%)", shrink=0.8)
    title = f"{run['method']} on {run['data']['name']} (seeds averaged: {len(finished)})"
    axes.set(title=title, xlabel="Tested on task", ylabel="After training task")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if size <= 20:
        for i, j in np.argwhere(~np.isnan(percent)):
            colour = "black" if percent[i, j] > (low + 100) / 2 else "white"
            text = f"{percent[i, j]:.0f}"
            axes.text(j + 1, i + 1, text, color=colour, ha="center", va="center", size=8)
    return png(figure)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=120, metadata={"Comment": f"drsjax format {workdir.FORMAT}"})
    return buffer.getvalue()
