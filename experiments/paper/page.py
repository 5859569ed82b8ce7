"""What the sections of the page are made of."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from drsjax.reporting import drawing
from drsjax.reporting.terminal import mean_and_spread
from drsjax.store import files
from experiments.paper.protocols import PROTOCOLS, Arm
from experiments.paper.records import Runs, Store

PENDING = "to be run"


class Claim(NamedTuple):
    """One of the paper's claims. `test` gives whether it holds, once all of `arms` have run.

    It gives None if their records lack what it needs.
    """

    text: str
    arms: Sequence[Arm]
    test: Callable[[Store], Any]

    def verdict(self, store: Store) -> str:
        if not store.is_whole(*self.arms) or (holds := self.test(store)) is None:
            return f"No verdict: {PENDING}"
        return "**Reproduced**" if holds else "**Not reproduced** under our reading"


def leads(
    store: Store,
    score: Callable[[Store, Arm], np.ndarray],
    ours: Sequence[Arm],
    rivals: Iterable[str],
) -> bool | None:
    """Whether `ours` have the best mean score, against each rival in their place.

    One rival that has all its runs and is ahead settles it. Otherwise it is None until all have.
    """
    groups = [ours, *([arm._replace(method=name) for arm in ours] for name in rivals)]
    means = [
        np.mean([score(store, arm) for arm in arms]) for arms in groups if store.is_whole(*arms)
    ]
    if store.is_whole(*ours) and not means[0] >= np.nanmax(means):
        return False
    return len(means) == len(groups) or None


class Section(NamedTuple):
    """Markdown blocks, and pictures, which follow them, by their file's stem."""

    blocks: list[str]
    pictures: dict[str, Figure]


def spread(percents: np.ndarray) -> str:
    """The mean ± the deviation. A seed that diverged is NaN, and is left out."""
    return mean_and_spread((percents[~np.isnan(percents)] / 100).tolist())


def seeds(runs: Runs) -> str:
    marks = np.where(np.isnan(runs.acc), " (diverged)", "")
    listed = (f"{seed}{mark}" for seed, mark in zip(runs.seeds, marks, strict=True))
    return ", ".join(listed) or PENDING


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return tabulate(list(rows), headers, "github", disable_numparse=True)


def budget(store: Store, protocol: str) -> str:
    """A protocol's network and budget, in words."""
    values = Arm(protocol, "finetune").resolve(store.full)
    aids = {"crops": "train.crop", "flips": "train.flip", "dropout": "model.dropout"}
    used = ", ".join(name for name, key in aids.items() if values[key]) or "no augmentation"
    return (
        f"`{values['model.encoder']}`, {values['train.epochs']} epochs a task "
        f"in batches of {values['train.batch_size']}; {used}"
    )


def budgets(store: Store, protocols: Iterable[str]) -> str:
    return "\n".join(f"- {PROTOCOLS[name].title}: {budget(store, name)}." for name in protocols)


def panels(count: int, rows: int = 1) -> tuple[Figure, Any]:
    figure = Figure((3.8 * count / rows, 3.2 * rows), layout="constrained")
    return figure, figure.subplots(rows, count // rows, squeeze=False).ravel()


def by_task(axes: Any, label: str, values: np.ndarray, first: int = 1) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    tasks = first + np.arange(values.shape[1])
    (line,) = axes.plot(tasks, values.mean(axis=0), label=label)
    low, high = values.min(axis=0), values.max(axis=0)
    axes.fill_between(tasks, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_bytes(path, drawing.render(figure))
