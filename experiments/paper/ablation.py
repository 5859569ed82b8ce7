"""Figure 4: alpha and the latent"""

import numpy as np

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import FULL_SEEDS, Arm
from experiments.paper.records import Store

ALPHAS = 0.3, 0.5, 1.0, 2.0, 2.5
PAPER = Arm("mlp", "drs_paper", seeds=FULL_SEEDS)
BY_ALPHA = [PAPER if alpha == 2 else PAPER.changed(alpha=alpha) for alpha in ALPHAS]
DETERMINISTIC = PAPER._replace(changes=(("model.sample_latent", False),))
ARMS = [*BY_ALPHA, DETERMINISTIC, *(PAPER._replace(method=m) for m in ("renyi_summed", "drs_kfac"))]
PUBLISHED = {PAPER: "about 77 in (a), 79.1 in the text", DETERMINISTIC: "76.3, in 0.91 of the time"}


def _beats(store: Store, better: Arm, worse: Arm) -> bool:
    """By more than twice the standard error of the differences, seed by seed."""
    gaps = store.runs(better).acc - store.runs(worse).acc
    return gaps.mean() > 2 * gaps.std(ddof=1) / len(gaps) ** 0.5


def _times(store: Store) -> dict[Arm, float]:
    """The median timed seed of each arm that has any, relative to that of `drs_paper`."""
    timed = {arm: runs.seconds[~np.isnan(runs.seconds)] for arm, runs in store.made(ARMS).items()}
    medians = {arm: float(np.median(seconds)) for arm, seconds in timed.items() if len(seconds)}
    return {arm: time / medians[PAPER] for arm, time in medians.items() if PAPER in medians}


def _is_faster(store: Store) -> bool | None:
    ratio = _times(store).get(DETERMINISTIC)
    return None if ratio is None else ratio < 0.95


CLAIMS = [
    Claim(
        "Figure 4: alpha 2 beats 0.3, 0.5 and 1, each by two standard errors",
        BY_ALPHA,
        lambda store: all(_beats(store, PAPER, arm) for arm in BY_ALPHA[:3]),
    ),
    Claim(
        "Figure 4: a sampled latent beats a deterministic one, by two standard errors",
        [PAPER, DETERMINISTIC],
        lambda store: _beats(store, PAPER, DETERMINISTIC),
    ),
    Claim(
        "Figure 4: the deterministic latent is about 9% faster, or at least 5%",
        [PAPER, DETERMINISTIC],
        _is_faster,
    ),
]


def section(store: Store) -> Section:
    made = store.made(ARMS)
    times = _times(store)
    rows = []
    for arm, runs in made.items():
        time = f"{times[arm]:.2f}" if arm in times else "-"
        scores = page.spread(runs.acc), page.spread(runs.bwt), time, page.seeds(runs)
        rows.append([f"`{arm.label}`", PUBLISHED.get(arm, ""), *scores])
    blocks = [
        page.budgets(store, ["mlp"]),
        "That makes the paper's 10,000 steps. Plain `drs_paper` has alpha 2. Nothing is tuned for "
        "this network. A time is the median of the seeds that were "
        "[timed](experiments.md#hardware-and-time), and a dash has none.",
        page.table(("Method", "The paper's ACC", "ACC", "BWT", "Relative time", "Seeds"), rows),
    ]
    figure, (orders, cost) = page.panels(2)
    for alpha, arm in zip(ALPHAS, BY_ALPHA, strict=True):
        if arm in made:
            orders.plot([alpha] * len(made[arm].seeds), made[arm].acc, "k.")
            orders.plot(alpha, made[arm].acc.mean(), "C0_", markersize=18)
    orders.set(xlabel="alpha", ylabel="ACC (%)", title="(a) Each seed, and the mean")
    shown = [arm for arm in times if arm == PAPER or arm not in BY_ALPHA]
    cost.barh([arm.label.replace(",", "\n") for arm in shown], [times[arm] for arm in shown])
    cost.set(title="(b) Relative time")
    return Section(blocks, {"figure4": figure})
