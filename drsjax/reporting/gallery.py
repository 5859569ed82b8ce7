"""Chooses the figures that a comparison has the data for, and captions them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from drsjax.reporting import comparisons, figures
from drsjax.reporting.comparisons import Comparison
from drsjax.settings import assignments
from drsjax.store import logs, results, variants

_MAX_POINTS = 24  # Past this, the trade-off shows each method's best alone.


class Picture(NamedTuple):
    """`name` is for files."""

    name: str
    title: str
    caption: str
    figure: Figure


def _lines(comparison: Comparison) -> dict[str, dict[str, dict[float, Any]]]:
    """By a numeric setting's name, then by the label of what else is fixed, each value's run."""
    found: dict[str, dict[str, dict[float, Any]]] = {}
    for method in dict.fromkeys(variant.method for variant in comparison.variants.values()):
        runs = [run for run in comparison.runs().values() if run["method"] == method]
        settings = [variants.settings_of(run) for run in runs]
        keys = comparisons.varying(settings)
        for key in keys:
            for run, own in zip(runs, settings, strict=True):
                if type(own.get(key)) in (int, float):
                    fixed = {other: own.get(other) for other in keys if other != key}
                    label = " ".join([method, *assignments(method, fixed)])
                    lines = found.setdefault(key.removeprefix(f"{method}."), {})
                    lines.setdefault(label, {})[own[key]] = run
    return {name: {k: v for k, v in lines.items() if len(v) > 1} for name, lines in found.items()}


def _first_log(variant: variants.Variant) -> list[logs.Row]:
    place = int(results.sound(variant.results).argmax())
    rows = logs.read(variant.sources[place].path.with_name(logs.NAME))
    return [row for row in rows if row.seed == variant.results["seeds"][place]]


def _candidates(comparison: Comparison) -> Iterator[tuple[str, str, str, Figure | None]]:
    best = comparison.runs(comparison.best)
    whose = "Each method has its best settings on validation. " * (
        len(best) < len(comparison.variants)
    )
    caption = f"{whose}Bands are standard errors. A falling right panel is a loss of plasticity."
    yield "over_tasks", "Accuracy and plasticity", caption, figures.over_tasks(best)

    points = best | comparison.runs() if len(comparison.variants) <= _MAX_POINTS else best
    caption = "The means of the two curves above, with standard errors. Up and right is better."
    yield "trade_off", "Stability against plasticity", caption, figures.trade_off(points)

    caption = f"{whose}What a block's tasks have lost since each was learned, ± a standard error."
    yield "forgetting", "Forgetting by blocks of tasks", caption, figures.forgetting(best)

    for name, lines in _lines(comparison).items():
        figure = figures.by_setting(name, lines) if lines else None
        caption = "Bars are standard errors. Choose by the left panel."
        yield re.sub(r"\W", "_", f"acc_by_{name}"), f"Accuracy against {name}", caption, figure

    caption = f"{whose}The mean over seeds."
    yield "matrices", "Accuracy matrices", caption, figures.matrices(best)

    rows = {label: _first_log(comparison.variants[label]) for label in best}
    caption = (
        "Each method's first seed; grey lines end a task. The residual also vanishes as the rate "
        "decays, so read it beside the gradient norm."
    )
    yield "residual", "The splitting's residual", caption, figures.residuals(rows)


def build(comparison: Comparison) -> list[Picture]:
    found = _candidates(comparison)
    return [Picture(name, title, text, figure) for name, title, text, figure in found if figure]
