"""Validation trials"""

from typing import Any

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import PROTOCOLS, TRIAL_SEEDS, Arm
from experiments.paper.records import Store


def _trials(protocol: str, method: str, keys: str, *rows: tuple[Any, ...]) -> list[Arm]:
    arm = Arm(protocol, method, seeds=TRIAL_SEEDS)
    return [arm.changed(**dict(zip(keys.split(), row, strict=True))) for row in rows]


ARMS = [
    *_trials(
        "small",
        "drs_kfac",
        "latent step_size stability rank",
        (False, 1.0, 5.0, 64),
        (False, 5.0, 5.0, 64),
        (False, 30.0, 15.0, 0),
    ),
    *_trials("small", "lwf", "rate_factor", (0.4,), (0.2,), (0.8,)),
    *_trials("small", "sgp", "rate_factor", (1.0,), (0.5,), (2.0,)),
    *_trials("small", "gpm", "rate_factor", (1.0,), (0.5,), (2.0,)),
]
CLAIMS: list[Claim] = []


def section(store: Store) -> Section:
    rows = (
        [PROTOCOLS[arm.protocol].title, f"`{arm.label}`", *map(page.spread, (runs.acc, runs.bwt))]
        for arm in ARMS
        if (runs := store.runs(arm)).seeds
    )
    blocks = [
        f"Validation accuracy on seed {TRIAL_SEEDS[0]}, which no test figure on this page uses.",
        page.table(("Benchmark", "Trial", "ACC", "BWT"), rows),
    ]
    return Section(blocks, {})
