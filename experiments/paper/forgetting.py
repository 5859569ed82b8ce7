"""Figures 3 and 5: 100 tasks"""

import numpy as np
from matplotlib.figure import Figure

from drsjax.reporting.figures import block_forgetting
from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import Arm
from experiments.paper.records import Runs, Store

METHODS = "finetune", "kl_summed", "renyi_summed", "drs_paper", "drs_kfac", "single"
ARMS = [Arm("tiny_100", method) for method in METHODS]
ARMS.append(ARMS[-1].changed(latent=False))  # on `drs_kfac`'s network
KL, RENYI, PAPER = ARMS[1:4]
# The paper's figures for the first block, on CASIA.
PUBLISHED = {"finetune": "over 15", "kl_summed": "over 13", "drs_paper": "below 4"}


def by_block(runs: Runs, size: int) -> np.ndarray:
    """F[seed, after task, block] = mean over the block's tasks so far of R[j, j] - R[i, j]."""
    blocks = np.arange(runs.accuracy.shape[-1]).reshape(-1, size)
    return np.dstack([block_forgetting(runs.accuracy, block) for block in blocks])


def _final(store: Store, arm: Arm) -> np.ndarray:
    """Each block's forgetting after the last task. A seed that diverged has lost everything."""
    return np.nan_to_num(by_block(store.runs(arm), 20)[:, -1], nan=100).mean(axis=0)


CLAIMS = [
    Claim(
        "Figure 3: forgetting stays below 4 points in every block",
        [PAPER],
        lambda store: _final(store, PAPER).max() < 4,
    ),
    Claim(
        "Figures 3 and 5: it forgets less than likelihood only, KL and Rényi",
        ARMS[:4],
        lambda store: np.argmin([_final(store, arm).mean() for arm in ARMS[:4]]) == 3,
    ),
    Claim(
        "Figure 3: without splitting, Rényi forgets less than KL",
        [KL, RENYI],
        lambda store: _final(store, RENYI).mean() < _final(store, KL).mean(),
    ),
]


def _figure(made: dict[str, Runs], size: int, rows: int) -> Figure:
    count = 100 // size
    figure, panels = page.panels(count + rows - 1, rows)
    for method, runs in made.items():
        blocks = by_block(runs, size)
        for block, axes in enumerate(panels[:count]):
            first = block * size
            page.by_task(axes, method, blocks[:, first:, block], first + 1)
            axes.set(title=f"Tasks {first + 1} to {first + size}", ylabel="Forgetting (points)")
        page.by_task(panels[count], method, by_block(runs, 100)[..., 0])
    panels[count].set(title="All tasks", xlabel="Tasks learned")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    for axes in panels[count + 1 :]:
        axes.remove()
    return figure


def section(store: Store) -> Section:
    made = {arm.label: runs for arm, runs in store.made(ARMS).items()}
    rows = []
    for method, runs in made.items():
        scores = (*by_block(runs, 20)[:, -1].T, runs.acc, runs.learned[:, -20:].mean(axis=1))
        cells = PUBLISHED.get(method, ""), *map(page.spread, scores), page.seeds(runs)
        rows.append([f"`{method}`", *cells])
    spans = (f"{first + 1}-{first + 20}" for first in range(0, 100, 20))
    headers = "Method", "The paper, 1-20", *spans, "ACC", "Just learned, 81-100", "Seeds"
    blocks = [
        page.budgets(store, ["tiny_100"]),
        "Tasks of two classes stand in for the paper's CASIA and ImageNet, so chance is 50. A "
        "block's forgetting is its tasks' accuracy as each ended, less that after task 100. The "
        "last score shows whether a method still learns as well as `single`. `drs_kfac` has no "
        "latent, and the settings that won its [trials](#validation-trials) here. `kl_summed` and "
        "`renyi_summed` take `finetune`'s rate.",
        page.table(headers, rows),
    ]
    made = {label: runs for label, runs in made.items() if not label.startswith("single")}
    pictures = {"figure3": _figure(made, 20, 2), "figure5": _figure(made, 10, 3)} if made else {}
    return Section(blocks, pictures)
