"""Chooses each method's settings for `cifar100_small` on validation accuracy, in five trials each.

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


def trials(keys: str, *rows: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(keys.split(), row, strict=True)) for row in rows]


TRIALS = {
    "drs_kfac": trials(
        "temperature stability step_size",
        (2.0, 5.0, 1.0),
        (4.0, 5.0, 1.0),
        (4.0, 10.0, 1.0),
        (4.0, 20.0, 1.0),
        (4.0, 10.0, 3.0),
    ),
    "drs_paper": trials(
        "prox_g inner_steps loss_scale rate_factor",
        ("exact", 70, "sum", 0.25),
        ("gradient", 65, "sum", 0.25),
        ("gradient", 65, "mean", 0.25),
        ("gradient", 65, "sum", 1.0),
        ("gradient", 135, "sum", 0.25),
    ),
    "finetune": trials("rate_factor", (0.0625,), (0.125,), (0.25,), (0.5,), (1.0,)),
    "single": trials("rate_factor", (0.5,), (1.0,), (2.0,), (3.0,), (4.0,)),
    "joint": trials("rate_factor", (0.5,), (1.0,), (2.0,), (3.0,), (4.0,)),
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
    values |= {f"drs_kfac.{key}": 0 for key in ("rank", "examples", "positions")}  # exact Fisher
    values["drs_kfac.latent"] = True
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
