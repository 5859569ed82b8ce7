"""Chooses the figures that a comparison has the data for, and captions them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from drsjax import settings
from drsjax.reporting import figures
from drsjax.reporting.comparisons import Comparison
from drsjax.store import logs, results, variants

Lines = dict[str, dict[float, results.Results]]  # By what is fixed, then by the value that is not.

_MAX_POINTS = 24  # Past this, the trade-off shows each method's best alone.


class Picture(NamedTuple):
    """`name` is for files."""

    name: str
    title: str
    caption: str
    figure: Figure


def _lines(comparison: Comparison) -> dict[str, Lines]:
    """By a numeric setting's name, the lines of two runs or more that differ only in it."""
    by_name: dict[str, Lines] = {}
    for variant in comparison.variants.values():
        method, identity = variant.spec.method, variant.spec.identity
        siblings = (other.spec for other in comparison.variants.values())
        keys = settings.varying([spec.identity for spec in siblings if spec.method == method])
        for key in keys:
            if type(identity.get(key)) in (int, float):
                fixed = {other: identity.get(other) for other in keys if other != key}
                lines = by_name.setdefault(key.removeprefix(f"{method}."), {})
                lines.setdefault(settings.label(method, fixed), {})[identity[key]] = variant.results
    return {name: {k: v for k, v in lines.items() if len(v) > 1} for name, lines in by_name.items()}


def _first_log(variant: variants.Variant) -> list[logs.Row]:
    place = int(results.sound(variant.results).argmax())
    rows = logs.read(variant.stored[place].folder.log)
    return [row for row in rows if row.seed == variant.spec.seeds[place]]


def _candidates(comparison: Comparison) -> Iterator[tuple[str, str, str, Figure | None]]:
    best = comparison.runs(comparison.best)
    is_a_choice = len(best) < len(comparison.variants)
    whose = "Each method has its best settings on validation. " if is_a_choice else ""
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
    drawn = _candidates(comparison)
    return [Picture(name, title, text, figure) for name, title, text, figure in drawn if figure]
