"""Chooses each method's settings for `cifar100_small` on validation accuracy, in six trials each.

    python experiments/tune_cifar100_small.py --workdir=DIR [--path=cifar100.npz]

A trial has `cifar100_small`'s tasks, but only five of them: it uses the first 50 classes. Its seed
is one that no reported figure uses. DIR/tuning.json gets validation scores and no test score.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from drsjax import config, data, experiment, workdir
from drsjax.settings import DataSettings

SEED = 100
RATES = [
    {"rate_factor": factor, "schedule": schedule}
    for factor, schedule in [(f, "cosine") for f in (0.25, 0.5, 1.0, 2.0, 4.0)]
    + [(1.0, "constant")]
]
TRIALS: dict[str, list[dict[str, Any]]] = {
    "drs_kfac": [
        {"stability": stability, "step_size": step_size, "rate_factor": factor, "damping": 0.0}
        for stability, step_size, factor in [
            (5.0, 1.0, 1.0),
            (20.0, 1.0, 1.0),
            (80.0, 1.0, 1.0),
            (5.0, 1.0, 2.0),
            (5.0, 5.0, 1.0),
            (4.0, 0.4, 1.0),
        ]
    ],
    "drs_paper": [
        {"prox_g": prox_g, "inner_steps": steps, "loss_scale": scale, "rate_factor": factor}
        for prox_g, steps, scale, factor in [
            ("exact", 70, "mean", 1.0),
            ("exact", 70, "sum", 1.0),
            ("gradient", 65, "mean", 1.0),
            ("gradient", 65, "sum", 1.0),
            ("gradient", 65, "sum", 0.25),
            ("gradient", 30, "mean", 0.25),
        ]
    ],
    "finetune": RATES,
    "single": RATES,
    "joint": RATES,
}


def write_half(source: str, target: Path) -> None:
    whole = data.load(DataSettings(name="cifar100", path=source))
    train, test = whole.y_train < 50, whole.y_test < 50
    np.savez(
        target,
        x_train=whole.x_train[train],
        y_train=whole.y_train[train],
        x_test=whole.x_test[test],
        y_test=whole.y_test[test],
    )


def main(root: Path, source: str, methods: list[str]) -> None:
    root.mkdir(parents=True, exist_ok=True)
    write_half(source, root / "half.npz")
    _, values = config.resolve("cifar100_small", {})
    values |= {"seeds": (SEED,), "data.num_tasks": 5, "data.path": str(root / "half.npz")}
    rows = []
    for method in methods:
        for number, trial in enumerate(TRIALS[method]):
            changes = {f"{method}.{key}": value for key, value in trial.items()}
            plan = config.to_experiment(values | changes | {"methods": (method,)})
            scores = experiment.run(plan, root / f"{method}_{number}")[method]["validation"]
            rows.append(
                {
                    "method": method,
                    "settings": trial,
                    "acc": scores["acc"][0],
                    "bwt": scores["bwt"][0],
                }
            )
            workdir.write_json(root / "tuning.json", {"seed": SEED, "validation": rows})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--path", default="", help="a local copy of CIFAR-100")
    parser.add_argument("--methods", nargs="+", choices=TRIALS, default=list(TRIALS))
    options = parser.parse_args()
    main(options.workdir, options.path, options.methods)
