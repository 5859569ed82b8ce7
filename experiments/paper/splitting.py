"""What splitting buys"""

import numpy as np

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import Arm
from experiments.paper.records import Store

# Each penalty by DRS and summed into the loss, and the values of lambda.
PAIRS = {
    ("drs_kfac", "kfac_summed"): (0.5, 5.0, 50.0, 500.0),
    ("drs_paper", "renyi_summed"): (0.07, 0.7, 7.0),
}
LINES = {
    method: {value: Arm("small", method).changed(stability=value) for value in values}
    for pair, values in PAIRS.items()
    for method in pair
}
ARMS = [arm for line in LINES.values() for arm in line.values()]


def _best(store: Store, method: str) -> float:
    return np.nanmax([store.runs(arm).acc.mean() for arm in LINES[method].values()])


CLAIMS = [
    Claim(
        "Section 4.2: the Rényi penalty does better by DRS than summed, each at its best lambda",
        [*LINES["drs_paper"].values(), *LINES["renyi_summed"].values()],
        lambda store: _best(store, "drs_paper") > _best(store, "renyi_summed"),
    )
]


def section(store: Store) -> Section:
    rows, (figure, panels) = [], page.panels(len(PAIRS))
    for axes, pair in zip(panels, PAIRS, strict=True):
        for method in pair:
            made = {k: runs for k, arm in LINES[method].items() if (runs := store.runs(arm)).seeds}
            axes.plot(list(made), [runs.acc.mean() for runs in made.values()], "o-", label=method)
            for value, runs in made.items():
                scores = map(page.spread, (runs.acc, runs.bwt, runs.seconds))
                rows.append([f"`{method}`", f"{value:g}", *scores, page.seeds(runs)])
        axes.set(xlim=(min(PAIRS[pair]) / 2, 2 * max(PAIRS[pair])), xlabel="lambda")
        axes.set(xscale="log", ylabel="ACC (%)")
        axes.legend()
    blocks = [
        page.budgets(store, ["small"]),
        "Each pair has one penalty, by DRS and summed into the loss, and `renyi_summed` takes "
        "`finetune`'s rate. Lambda does not change the work, so one run of each method was "
        "[timed](experiments.md#hardware-and-time). `drs_paper` follows the paper's text here; "
        "[Table 1](#table-1-acc) also has its best reading. That table has runs of its own at the "
        "default lambda, which differ from these by rounding.",
        page.table(("Method", "Lambda", "ACC", "BWT", "Seconds", "Seeds"), rows),
    ]
    return Section(blocks, {"splitting": figure})
