"""Tables 1 to 3: all methods"""

from collections.abc import Callable, Mapping

import numpy as np

from drsjax._registry import BUILT_IN_METHODS
from experiments.paper import page, published
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import PROTOCOLS, Arm
from experiments.paper.published import COLUMNS
from experiments.paper.records import Store

METHODS = [name for name in BUILT_IN_METHODS if name != "frozen"]  # That one is for read-outs.
# The reading of the paper that validates best. It departs from the text of Algorithm 1.
TUNED = Arm(COLUMNS[0], "drs_paper").changed(
    warm_start=True,
    schedule="cosine",
    inner_steps=30,
    reflect_decoder=True,
    aggregate="moments",
    rate_factor=0.6,
)
ROWS = {f"`{method}`": Arm(COLUMNS[0], method) for method in METHODS}
ROWS["`drs_paper`, best reading"] = TUNED
ARMS = [row._replace(protocol=protocol) for protocol in COLUMNS for row in ROWS.values()]

USES = {
    **dict.fromkeys(("wsn", "ibpcl", "ban", "hat"), "Masks"),
    **dict.fromkeys(("replay", "agem", "pocl"), "Examples"),
    "sbmcl": "Meta-training",
    "single": "A network a task",
    "joint": "All tasks at once",
}

Score = Callable[[Store, Arm], np.ndarray]


def acc(store: Store, arm: Arm) -> np.ndarray:
    return store.runs(arm).acc


def bwt(store: Store, arm: Arm) -> np.ndarray:
    return store.runs(arm).bwt


def fwt(store: Store, arm: Arm) -> np.ndarray:
    return store.runs(arm).fwt(store.runs(Arm(arm.protocol, "single")))


def _leads(text: str, score: Score, protocols: tuple[str, ...], listed: Mapping) -> Claim:
    ours = [Arm(protocol, "drs_paper") for protocol in protocols]
    rivals = [name for name in published.RIVALS if name in listed]
    needed = [*ours, *(Arm(protocol, "single") for protocol in protocols)]
    return Claim(text, needed, lambda store: page.leads(store, score, ours, rivals))


_DISJOINT = [Arm(protocol, "drs_paper") for protocol in COLUMNS[:2]]
CLAIMS = [
    _leads("Table 1: the best mean ACC on disjoint tasks", acc, COLUMNS[:2], published.ACC),
    _leads("Table 1: the best ACC on shared labels", acc, COLUMNS[2:], published.ACC),
    Claim(
        "Table 2: a mean BWT near -1.9 on disjoint tasks, to within 2 points",
        _DISJOINT,
        lambda store: np.mean([bwt(store, arm) for arm in _DISJOINT]) > -3.9,
    ),
    _leads("Table 2: the best BWT on shared labels", bwt, COLUMNS[2:], published.BWT),
    _leads("Table 3: the best mean forward transfer", fwt, COLUMNS, published.FWT),
]


def _standing(store: Store, row: Arm) -> float:
    values = acc(store, row)
    return np.nan_to_num(values).sum() / max(len(values), 1)


def _table(store: Store, score: Score, theirs: Mapping[str, tuple[float, ...]]) -> str:
    rows = []
    for name, row in sorted(ROWS.items(), key=lambda item: -_standing(store, item[1])):
        method = row.method
        ours = [score(store, row._replace(protocol=protocol)) for protocol in COLUMNS]
        cells = [page.spread(scores) for scores in ours]
        if any(cell != "-" for cell in cells):
            counts = (int(np.isfinite(scores).sum()) for scores in ours)
            notes = [f", n={n}" * (0 < n < len(ARMS[0].seeds_in(store.full))) for n in counts]
            listed = method in theirs and row != TUNED
            papers = [f" ({figure})" for figure in theirs[method]] if listed else [""] * 3
            joined = map("".join, zip(cells, notes, papers, strict=True))
            rows.append([name, USES.get(method, ""), *joined])
    return page.table(("Method", "Uses", *(PROTOCOLS[name].title for name in COLUMNS)), rows)


def section(store: Store) -> Section:
    has_all = store.is_whole(*ARMS) and all(np.isfinite(acc(store, arm)).all() for arm in ARMS)
    legend = " A cell with fewer seeds than the rest gives their number as n, and a dash has none."
    gaps = "" if has_all else legend
    blocks = [
        page.budgets(store, COLUMNS),
        "The paper's figures are in brackets. They are for ResNet-18 and all of EMNIST, so compare "
        f"the order of the methods, not the levels. Rows follow the first column's ACC.{gaps}",
        "`drs_kfac`, `kfac_summed` and the baselines share one network, without the latent. The "
        "other `drs_` and summed methods, `finetune`, `single` and `joint` have the paper's latent "
        "and decoder. On EMNIST, `drs_kfac` and `kfac_summed` have them too. "
        "[Results](results.md#baselines) says how each was tuned.",
        "No baseline is tuned on EMNIST, whose tasks are short if the data is LEAF's sample, and "
        "some [hardly learn there](results.md#those-that-hardly-learn-emnist). Its tasks are "
        "alike, so a method that learns each one slowly gains from the later ones: read its BWT "
        "with its ACC.",
        f"The best reading of `drs_paper` won its [trials](#validation-trials): `{TUNED.label}`. "
        "Plain `drs_paper` follows the paper's text.",
    ]
    for title, score, theirs in (
        ("Table 1: ACC", acc, published.ACC),
        ("Table 2: BWT", bwt, published.BWT),
        ("Table 3: forward transfer, against `single`", fwt, published.FWT),
    ):
        blocks += [f"### {title}", _table(store, score, theirs)]
    return Section(blocks, {})
