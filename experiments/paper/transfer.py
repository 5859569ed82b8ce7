"""Figure 6: forward transfer"""

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import PROTOCOLS, Arm
from experiments.paper.records import Store
from experiments.paper.tables import fwt

STREAMS = "small_20", "tiny_20", "emnist_20", "tiny_100"
METHODS = "drs_kfac", "drs_paper", "ewc", "spg", "upgd", "wsn"
ARMS = [Arm(stream, method) for stream in STREAMS for method in ("single", *METHODS)]


def _is_positive_and_highest(store: Store) -> bool | None:
    """One stream on which it is not settles it."""

    def on(stream: str) -> bool | None:
        ours = Arm(stream, "drs_paper")
        if not store.is_whole(ours, Arm(stream, "single")):
            return None
        return bool(fwt(store, ours).mean() > 0) and page.leads(store, fwt, [ours], METHODS[2:])

    verdicts = [on(stream) for stream in STREAMS]
    return False if False in verdicts else all(verdicts) or None


CLAIMS = [
    Claim(
        "Figure 6: forward transfer is positive, and the highest, on all four streams",
        [],
        _is_positive_and_highest,
    )
]


def section(store: Store) -> Section:
    figure, panels = page.panels(len(STREAMS))
    for axes, stream in zip(panels, STREAMS, strict=True):
        for place, method in enumerate(METHODS):
            if len(values := fwt(store, Arm(stream, method))):
                axes.bar(place, values.mean(), color=f"C{place}")
                axes.plot([place] * len(values), values, "k.")
        axes.set_xticks(range(len(METHODS)), METHODS, rotation=45)
        axes.set_xlim(-0.6, len(METHODS) - 0.4)
        axes.axhline(0, color="black", linewidth=0.5)
        axes.set(title=PROTOCOLS[stream].title, ylabel="Points above single")
    gaps = "" if store.is_whole(*ARMS) else " A method without a bar has yet to run."
    blocks = [
        page.budgets(store, STREAMS),
        f"Each dot is a seed. Tiny-ImageNet in 100 tasks stands in for ImageNet.{gaps}",
    ]
    return Section(blocks, {"figure6": figure})
