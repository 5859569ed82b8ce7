"""The shipped configs against the paper's figures"""

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import PROTOCOLS, Arm
from experiments.paper.records import Store

# By protocol: the paper's ACC and BWT, and our seeds.
ROWS = {
    "cifar100": (71.8, -1.6, (0, 1, 2)),
    "tinyimagenet": (51.6, -2.5, (0, 1)),
    "cifar100_20": (79.5, -2.3, (0, 1)),
}
BESIDE = "single", "finetune", "drs_paper"
GROUPS = {
    name: [Arm(name, "drs_kfac", seeds=seeds), *(Arm(name, m, seeds=(0,)) for m in BESIDE)]
    for name, (*_, seeds) in ROWS.items()
}
GROUPS["pyramid"] = [arm._replace(protocol="pyramid") for arm in GROUPS["cifar100"]]
GROUPS["alexnet"] = [Arm("alexnet", name, seeds=(0,)) for name in ("drs_kfac", "sgp")]
ARMS = [arm for group in GROUPS.values() for arm in group]


def _claim(name: str) -> Claim:
    (acc, bwt, _), arm = ROWS[name], GROUPS[name][-1]

    def test(store: Store) -> bool:
        runs = store.runs(arm)
        return runs.acc.mean() > acc - 2 and runs.bwt.mean() > bwt - 2

    text = f"{PROTOCOLS[name].title}: ACC {acc} and BWT {bwt}, to within 2 points"
    return Claim(text, [arm], test)


CLAIMS = [_claim(name) for name in ROWS]


def _table(store: Store, name: str) -> str:
    rows = [["The paper's method, as published", *ROWS[name][:2], "", ""]] if name in ROWS else []
    for arm in GROUPS[name]:
        runs = store.runs(arm)
        scores = map(page.spread, (runs.acc, runs.bwt, runs.learned.mean(axis=1)))
        rows.append([f"`{arm.method}`", *scores, page.seeds(runs)])
    return page.table(("Method", "ACC", "BWT", "Just learned", "Seeds"), rows)


def section(store: Store) -> Section:
    blocks = [
        "Everything trains from scratch and stores no example. The paper has ResNet-18 and an "
        "unstated budget, so `single` shows what our network gives without any method. "
        '"Just learned" is the mean accuracy on each task as it ends. In the pictures, a band '
        "spans the seeds. `drs_paper` has "
        "[two departures](experiments.md#how-the-configs-were-chosen) from the paper's text, "
        "which help it. The pyramid is [`cifar100_pyramid`](experiments.md#the-gap-to-single)."
    ]
    for name in GROUPS:
        blocks += [f"### {PROTOCOLS[name].title}", f"{page.budget(store, name)}."]
        blocks.append(_table(store, name))
    blocks.append(
        "The AlexNet records, of about 76.5, are under GPM's protocol: batch normalisation, a "
        "fixed class order and up to 200 epochs. This one has none of those, so compare only "
        "its two rows."
    )
    made = {arm.method: runs for arm, runs in store.made(GROUPS["cifar100"]).items()}
    if not made:
        return Section(blocks, {})
    figure, (seen, first) = page.panels(2)
    for method, runs in made.items():
        page.by_task(seen, method, runs.seen)
        page.by_task(first, method, runs.accuracy[:, :, 0])
    seen.axhline(ROWS["cifar100"][0], color="grey", linestyle=":", label="the paper's final ACC")
    seen.set(xlabel="Tasks learned", ylabel="Test accuracy (%)", title="All tasks so far")
    first.set(xlabel="Tasks learned", title="The first task")
    first.sharey(seen)
    first.autoscale()
    figure.legend(*seen.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(PROTOCOLS["cifar100"].title)
    return Section(blocks, {"headline": figure})
