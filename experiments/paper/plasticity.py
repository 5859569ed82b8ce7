"""Figure 1: stability against plasticity"""

import numpy as np

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import Arm
from experiments.paper.records import Runs, Store

METHODS = "drs_kfac", "drs_paper", "finetune", "kl_summed", "ewc", "upgd"
ARMS = [Arm("emnist", method) for method in METHODS]


def position(runs: Runs) -> np.ndarray:
    """(plasticity, stability) by seed: the means over tasks of the two curves."""
    return np.array([runs.learned.mean(axis=1), runs.seen.mean(axis=1)])


def _is_top_right(store: Store) -> bool:
    ours, *others = (position(store.runs(arm)).mean(axis=1) for arm in ARMS[1:])
    return bool((ours >= others).all())


CLAIMS = [Claim("Figure 1: the most stable and the most plastic", ARMS[1:], _is_top_right)]


def section(store: Store) -> Section:
    made = {arm.method: runs for arm, runs in store.made(ARMS).items()}
    rows = ([f"`{k}`", *map(page.spread, position(v)), page.seeds(v)] for k, v in made.items())
    blocks = [
        page.budgets(store, ["emnist"]),
        "The paper defines neither axis of its first panel. Here plasticity is the mean accuracy "
        "on each task as it ends, and online accuracy the mean of the second panel's curve. The "
        "tasks are i.i.d. shards, so there is little to forget. Only the first three methods "
        "were [tuned on EMNIST](results.md#how-their-settings-were-chosen).",
        page.table(("Method", "Plasticity", "Online accuracy", "Seeds"), rows),
    ]
    figure, (both, seen, new) = page.panels(3)
    for method, runs in made.items():
        both.scatter(*position(runs))
        page.by_task(seen, method, runs.seen)
        page.by_task(new, method, runs.learned)
    both.set(xlabel="Plasticity (%)", ylabel="Online accuracy (%)", title="(a) Each seed")
    seen.set(xlabel="Task", ylabel="Accuracy (%)", title="(b) All tasks so far")
    new.set(xlabel="Task", title="(c) The new task")
    figure.legend(*seen.get_legend_handles_labels(), loc="outside right upper")
    return Section(blocks, {"figure1": figure})
