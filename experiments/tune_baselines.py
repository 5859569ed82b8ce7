"""Chooses each baseline's settings on validation accuracy, with the same number of trials each.

    python experiments/tune_baselines.py cifar100_small --path=cifar100.npz --workdir=DIR
    python experiments/tune_baselines.py mnist_small --path=mnist.npz --workdir=DIR

It climbs one setting at a time: up by its factor while that helps, or else down, and then the next
setting. A CIFAR-100 trial has only five of the ten tasks. No trial sees the test split.
DIR/tuning.json gets the scores.
"""

import argparse
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drsjax import config, data, workdir
from drsjax.settings import DataSettings
from drsjax.sweeps import grid, jobs, runner
from drsjax.sweeps.cells import Loader

SEED, CLASSES = 100, 50

# In order, the settings to climb, each with its first value and its factor.
Knobs = Mapping[str, tuple[float, float]]
RATE, SLOW = {"rate_factor": (1.0, 2.5)}, {"rate_factor": (0.4, 0.4)}
KNOBS: dict[str, Knobs] = {
    "finetune": {"rate_factor": (0.16, 0.4)},
    "drs_diagonal": {"stability": (100, 5), **RATE},
    "drs_l1": {"stability": (3, 5), **RATE},
    "l2": {"stability": (0.3, 4), **RATE},
    "ewc": {"stability": (100, 5), **RATE},
    "si": {"stability": (10, 5), **RATE},
    "lwf": {"stability": (2, 3), **SLOW},
    "vcl": {"initial_std": (0.02, 2), "spread_rate": (1, 10), **RATE},
    "evcl": {"elasticity": (100, 5), "initial_std": (0.02, 2), **RATE},
    "ucl": {"stability": (4, 4), **RATE},
    "tag": {"rate_factor": (0.16, 0.4), "sharpness": (5, 0.5)},
    "upgd": {"rate_factor": (0.4, 2.5), "noise": (1e-3, 10)},
    "spg": {**SLOW},
    "gpm": {"slack": (0.03, 3), **RATE},
    "sgp": {"stiffness": (10, 0.3), "slack": (0.03, 0.3), **RATE},
    "hat": {"sparsity": (0.75, 0.3), **RATE},
    "wsn": {**RATE, "capacity": (0.5, 0.6)},
    "ibpcl": {"concentration": (0.5, 2), **RATE, "mask_rate": (50, 3)},
    "ban": {"mask_rate": (50, 3), **RATE},
    "replay": {**SLOW, "stability": (1, 3)},
    "agem": {"rate_factor": (0.16, 2.5)},
    "pocl": {"rate_factor": (0.4, 2.5), "lookahead": (0.03, 3)},
    "sbmcl": {**RATE},
}


def climb(
    knobs: Knobs, score: Callable[[dict[str, float]], float], count: int
) -> list[dict[str, Any]]:
    """`count` trials. Each lap over the knobs takes the square roots of the last one's factors."""
    best = {key: float(start) for key, (start, _) in knobs.items()}
    trials: list[dict[str, Any]] = [{"settings": best, "validation_acc": score(best)}]

    def improves(key: str, factor: float) -> bool:
        nonlocal best
        trial = best | {key: float(f"{best[key] * factor:.2g}")}
        if len(trials) == count or any(trial == own["settings"] for own in trials):
            return False
        record = max(own["validation_acc"] for own in trials)
        trials.append({"settings": trial, "validation_acc": (acc := score(trial))})
        best = trial if acc > record else best
        return acc > record

    for lap, (key, (_, factor)) in itertools.product(range(count), knobs.items()):
        for direction in (1, -1):
            while improves(key, factor ** (direction / 2**lap)):
                pass
    return trials


def first_classes(settings: DataSettings) -> dict[str, np.ndarray]:
    whole = data.load(settings)
    train, test = whole.y_train < CLASSES, whole.y_test < CLASSES
    arrays = {"x_train": whole.x_train[train], "y_train": whole.y_train[train]}
    return arrays | {"x_test": whole.x_test[test], "y_test": whole.y_test[test]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", choices=("cifar100_small", "mnist_small"))
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--path", default="", help="a local copy of the data")
    parser.add_argument("--meta-path", default="", help="a local copy of sbmcl's meta_data")
    parser.add_argument("--methods", nargs="+", default=list(KNOBS), choices=KNOBS)
    parser.add_argument("--trials", type=int, default=3, help="for each method")
    options = parser.parse_args()
    changes = {"seeds": (SEED,), "data.num_tasks": 5, "sbmcl.meta_path": options.meta_path}
    _, values = config.resolve(options.config, changes | {"finetune.latent": False})
    loader = Loader(first_classes(DataSettings(values["data.name"], options.path)), blind=True)

    trials = {}
    for method in options.methods:
        root = options.workdir / method

        def score(trial: dict[str, float], method: str = method, root: Path = root) -> float:
            point = grid.point(values, method, {f"{method}.{k}": v for k, v in trial.items()})
            planned = runner.plan([point], root, loader)
            found = runner.run(planned, root, loader, jobs.launcher(None, root, {}), "tune")
            validation = found.results[point.label]["validation"]
            print(
                f"{point.label}: ACC {validation['acc'][0]}, BWT {validation['bwt'][0]}", flush=True
            )
            # A trial that diverged scores 0, and rounding keeps a tie a tie.
            return round(validation["acc"][0] or 0.0, 6)

        trials[method] = climb(KNOBS[method], score, options.trials)
    workdir.write_json(options.workdir / "tuning.json", {"seed": SEED, "trials": trials})


if __name__ == "__main__":
    main()
