"""Validation trials"""

from collections.abc import Iterable
from itertools import product
from typing import Any

from experiments.paper import page
from experiments.paper.page import Claim, Section
from experiments.paper.protocols import PROTOCOLS, TRIAL_SEEDS, Arm
from experiments.paper.records import Store


def _trials(arm: Arm, keys: str, rows: Iterable[tuple[Any, ...]]) -> list[Arm]:
    arm = arm._replace(seeds=TRIAL_SEEDS)
    return [arm.changed(**dict(zip(keys.split(), row, strict=True))) for row in rows]


def _rates(arm: Arm, *factors: float) -> list[Arm]:
    return _trials(arm, "rate_factor", zip(factors))


def _with(arm: Arm, key: str, value: Any) -> Arm:
    return arm._replace(changes=(*arm.changes, (key, value)))


_PAPER = Arm("small", "drs_paper")
_WARM = _PAPER.changed(warm_start=True, schedule="cosine", inner_steps=30)
_READINGS = [
    _PAPER,
    _PAPER.changed(inner_steps=345),
    *(
        reading
        for start in (_PAPER, _WARM)
        for reading in (
            start.changed(reflect_decoder=True),
            start.changed(aggregate="moments"),
            _with(start, "model.decoder_features", True),
        )
    ),
    _WARM,
    _WARM.changed(prox_g="exact"),
    _WARM.changed(loss_scale="sum"),
    _WARM.changed(optimizer="muon"),
    _WARM.changed(reflect_decoder=True, aggregate="moments"),
]
_WIDE, _MIDDLE = (
    _with(Arm("cifar100", "drs_kfac"), "model.encoder", name)
    for name in ("pooled_wide", "pooled_cnn")
)
_PYRAMID = _with(Arm("narrow", "drs_kfac"), "model.encoder", "pyramid_narrow")
_WIDE_PYRAMID = _with(Arm("cifar100", "drs_kfac"), "model.encoder", "pyramid_wide")

ARMS = [
    *_trials(_WIDE, "distillation stability", product((1.0, 3.0), (2.0, 8.0))),
    *_trials(_MIDDLE, "distillation stability", product((1.5,), (2.0, 8.0))),
    *_rates(_WIDE._replace(method="single"), 2.5),
    *_trials(_WIDE_PYRAMID, "decay_to stability", [("anchor", 0.4)]),
    *_trials(_PYRAMID, "decay_to stability", [("anchor", 0.4)]),
    _PYRAMID._replace(method="single", seeds=TRIAL_SEEDS),
    *_rates(Arm("cifar100", "finetune"), 0.1, 0.5, 2.5),
    *_rates(Arm("cifar100", "drs_paper"), 0.1, 0.25, 0.6),
    *_trials(
        Arm("alexnet", "drs_kfac"), "rate_factor stability", [(0.3, 5.0), (0.3, 20.0), (1.0, 20.0)]
    ),
    *_rates(Arm("alexnet", "sgp"), 0.15, 0.4, 1.0),
    *_trials(
        Arm("tiny_100", "drs_kfac"),
        "distillation temperature stability",
        product((0.0, 2.0), (4.0,), (1.0, 4.0, 16.0)),
    ),
    *(trial for reading in _READINGS for trial in _rates(reading, 0.1, 0.25, 0.6)),
    *_trials(
        Arm("small", "drs_kfac"),
        "latent step_size stability rank",
        [(False, 1.0, 5.0, 64), (False, 5.0, 5.0, 64), (False, 30.0, 15.0, 0)],
    ),
    *_rates(Arm("small", "lwf"), 0.4, 0.2, 0.8),
    *_rates(Arm("small", "sgp"), 1.0, 0.5, 2.0),
    *_rates(Arm("small", "gpm"), 1.0, 0.5, 2.0),
]
CLAIMS: list[Claim] = []


def section(store: Store) -> Section:
    rows = (
        [PROTOCOLS[arm.protocol].title, f"`{arm.label}`", *map(page.spread, (runs.acc, runs.bwt))]
        for arm, runs in store.made(ARMS).items()
    )
    blocks = [
        f"Validation accuracy on seed {TRIAL_SEEDS[0]}, which no test figure on this page uses.",
        page.table(("Benchmark", "Trial", "ACC", "BWT"), rows),
    ]
    return Section(blocks, {})
