"""The report's figures. R[i, j] is the test accuracy on task j after training task i.

They show standard errors, since a 95% interval from three seeds would hide the curves.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from drsjax.reporting import estimates
from drsjax.reporting.drawing import literal
from drsjax.store import logs, metrics, results
from drsjax.store.results import Results

Runs = Mapping[str, Results]  # By label. Its order sets each one's colour.

_NUM_BLOCKS = 5
_MARKERS = "osD^vP*X"


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "marker": _MARKERS[number % len(_MARKERS)], "markersize": 4}


def _panels(
    count: int, columns: int, size: Sequence[float], **sharing: Any
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns + 1, size[1] * rows + 0.6), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing).ravel().tolist()
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _legend(figure: Figure, labels: Sequence[str], drawn: Sequence[bool] = ()) -> None:
    shown = [(i, label) for i, label in enumerate(labels) if not drawn or drawn[i]]
    names = [literal(label) for _, label in shown]
    widest = max((len(line) for name in names for line in name.splitlines()), default=0)
    columns = max(int(12 * figure.get_figwidth()) // (widest + 8), 1)
    handles = [Line2D([], [], **_style(i)) for i, _ in shown]
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(names) / columns))


def _whole_numbers(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def _accuracy(run: Results) -> np.ndarray:
    return results.array(run["accuracy"])[results.sound(run)]


def _curve(axes: Axes, x: np.ndarray, fractions: np.ndarray, number: int) -> bool:
    """A mean over seeds and its standard error. It says whether there was anything to draw."""
    mean, margin = estimates.with_error(fractions)
    axes.plot(x, mean, markevery=max(np.isfinite(mean).sum() // 20, 1), **_style(number))
    axes.fill_between(x, mean - margin, mean + margin, color=f"C{number % 10}", alpha=0.12, lw=0)
    return bool(np.isfinite(mean).any())


def _clipped(axes: Axes, low: float = 0) -> None:
    """Keeps the axis to what accuracy can be."""
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, low - 1), min(top, 101))
    axes.grid(alpha=0.25)


def _just_learned(accuracy: np.ndarray) -> np.ndarray:
    """R[i, i], which a method that measures only its last row does not have."""
    learned = metrics.just_learned(accuracy)
    return np.where(np.isnan(learned[:, :1]), np.nan, learned)


def over_tasks(runs: Runs) -> Figure:
    figure, (left, right) = _panels(2, 2, (4.5, 3.4), sharey=True)
    for number, run in enumerate(runs.values()):
        accuracy = _accuracy(run)
        tasks = np.arange(accuracy.shape[-1]) + 1
        _curve(left, tasks, metrics.over_seen_tasks(accuracy), number)
        _curve(right, tasks, _just_learned(accuracy), number)
    left.set(title="Accuracy over the tasks seen", xlabel="After task", ylabel="Test accuracy (%)")
    right.set(title="Plasticity: the task just learned", xlabel="Task")
    for axes in (left, right):
        _whole_numbers(axes.xaxis)
        _clipped(axes)
    _legend(figure, list(runs))
    return figure


def trade_off(runs: Runs) -> Figure | None:
    figure, (axes,) = _panels(1, 1, (6, 4))
    drawn = []
    for number, run in enumerate(runs.values()):
        accuracy = _accuracy(run)
        x, y = (
            estimates.with_error(f(accuracy).mean(axis=1))
            for f in (_just_learned, metrics.over_seen_tasks)
        )
        drawn.append(bool(np.isfinite(x.mean + y.mean)))
        style: dict[str, Any] = _style(number) | {"markersize": 8}
        axes.errorbar(x.mean, y.mean, y.margin, x.margin, elinewidth=0.6, **style)
    axes.set(xlabel="Mean plasticity (%)", ylabel="Mean accuracy over the tasks seen (%)")
    _clipped(axes)
    axes.set_xlim(max(axes.get_xlim()[0], -1), min(axes.get_xlim()[1], 101))
    _legend(figure, list(runs), drawn)
    return figure if any(drawn) else None


def block_forgetting(accuracy: np.ndarray, block: np.ndarray) -> np.ndarray:
    """By seed and i: the mean of R[j, j] - R[i, j] over the block's tasks j <= i."""
    lost = _just_learned(accuracy)[:, None, block] - accuracy[:, :, block]
    seen = block[None] <= np.arange(accuracy.shape[-1])[:, None]
    num_seen = np.where(seen.any(axis=1), seen.sum(axis=1), np.nan)
    return np.where(seen, lost, 0).sum(axis=-1) / num_seen


def forgetting(runs: Runs) -> Figure | None:
    tasks = np.arange(len(next(iter(runs.values()))["accuracy"][0]))
    if len(tasks) == 1:
        return None
    blocks = np.array_split(tasks, min(_NUM_BLOCKS, len(tasks)))
    blocks = [*(block for block in blocks if block[0] < tasks[-1]), tasks]
    figure, panels = _panels(len(blocks), 3, (3, 2.5), sharey=True)
    drawn = [False] * len(runs)
    for axes, block in zip(panels, blocks, strict=True):
        for number, run in enumerate(runs.values()):
            drawn[number] |= _curve(
                axes, tasks + 1, block_forgetting(_accuracy(run), block), number
            )
        first, last = block[[0, -1]] + 1
        title = f"Task {first}" if first == last else f"Tasks {first} to {last}"
        axes.set(title=title, xlabel="After task", xlim=(0.7, len(tasks) + 0.3))
        _whole_numbers(axes.xaxis)
    for axes in panels:
        _clipped(axes, -100)
    figure.supylabel("Forgetting (points)", size="medium")
    _legend(figure, list(runs), drawn)
    return figure if any(drawn) else None


def by_setting(name: str, lines: Mapping[str, Mapping[float, Results]]) -> Figure:
    """ACC against one setting. Each line's runs differ in nothing else."""
    figure, (left, right) = _panels(2, 2, (4.5, 3.2), sharex=True, sharey=True)
    for number, line in enumerate(lines.values()):
        x = sorted(line)
        runs = [line[value] for value in x]
        for axes, splits in ((left, [run["validation"] for run in runs]), (right, runs)):
            mean, margin = np.transpose([estimates.with_error(scores["acc"]) for scores in splits])
            axes.errorbar(x, mean, margin, elinewidth=0.6, capsize=2, **_style(number))
    values = sorted(set(itertools.chain(*lines.values())))
    for axes, split in ((left, "Validation"), (right, "Test")):
        axes.set(title=split, xlabel=literal(name))
        if values[0] > 0 and values[-1] > 8 * values[0]:
            axes.set_xscale("log")
        if len(values) <= 10:
            axes.set_xticks(values, [f"{value:g}" for value in values])
            axes.minorticks_off()
        _clipped(axes)
    left.set_ylabel("ACC (%)")
    _legend(figure, list(lines))
    return figure


def matrices(runs: Runs) -> Figure:
    """R for each run, averaged over the seeds that did not diverge."""
    inches = 5.5 if len(runs) == 1 else 3.4
    figure, panels = _panels(len(runs), 3, (inches, inches))
    for axes, (label, run) in zip(panels, runs.items(), strict=True):
        percent = estimates.with_error(_accuracy(run)).mean
        size, low = len(percent), min(100 * run["chance"], 50)
        image = axes.imshow(percent, vmin=low, vmax=100, extent=(0.5, size + 0.5, size + 0.5, 0.5))
        axes.set_title(literal(f"{label} (seeds: {len(_accuracy(run))})", 40), size="medium")
        axes.set(xlabel="Tested on task", ylabel="After training task")
        _whole_numbers(axes.xaxis)
        _whole_numbers(axes.yaxis)
        for i, j in np.argwhere(~np.isnan(percent)).tolist() if size <= 3.7 * inches else ():
            colour = "black" if percent[i, j] > (low + 100) / 2 else "white"
            text = f"{percent[i, j]:.0f}"
            axes.text(j + 1, i + 1, text, color=colour, ha="center", va="center", size=8)
    figure.colorbar(image, ax=panels, label="Test accuracy (%)", shrink=0.7)
    return figure


def residuals(rows: Mapping[str, Sequence[logs.Row]]) -> Figure | None:
    """One seed's |x - y| and gradient norm, for each run that splits."""
    drawn = [any(row.residual > 0 for row in log) for log in rows.values()]
    if not any(drawn):
        return None
    figure, (top, bottom) = _panels(2, 1, (9, 2.2), sharex=True)
    for number, log in itertools.compress(enumerate(rows.values()), drawn):
        steps = logs.total_steps(log, {})
        for axes, key in ((top, "residual"), (bottom, "gradient_norm")):
            values = [getattr(row, key) or np.nan for row in log]
            style = _style(number) | {"markevery": max(len(log) // 20, 1)}
            axes.semilogy(steps, values, linewidth=0.9, **style)
    ends = {row.task: step for row, step in zip(log, steps, strict=True)}
    for axes, step in itertools.product((top, bottom), ends.values() if len(ends) <= 40 else ()):
        axes.axvline(step, color="0.85", linewidth=0.7, zorder=0)
    top.set(ylabel="Residual |x - y|")
    bottom.set(ylabel="Gradient norm", xlabel="Gradient evaluations")
    _legend(figure, list(rows), drawn)
    return figure
