"""The commands as Python functions. Each takes what the command line does, or arrays in memory.

    from drsjax import api

    results = api.run("custom", {"seeds": (0, 1)}, arrays={"x": x, "y": y}, workdir="runs/mine")

Bad input raises `drsjax.errors.UserError`.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drsjax import config as configs
from drsjax import experiment
from drsjax.errors import UserError
from drsjax.results import Results

_Folder = str | os.PathLike[str] | None


def _plan(
    config: str, settings: Mapping[str, Any] | None, workdir: _Folder
) -> tuple[experiment.Experiment, Path]:
    name, values = configs.resolve(config, settings or {})
    root = Path(workdir or configs.default_workdir(name, values)).expanduser()
    return configs.to_experiment(values), root


def run(
    config: str,
    settings: Mapping[str, Any] | None = None,
    *,
    arrays: Mapping[str, Any] | None = None,
    workdir: _Folder = None,
) -> dict[str, Results]:
    """Trains or resumes each method, and gives what its results.json holds.

    Args:
        config: A shipped config's name or a file, then optionally ":METHOD,METHOD".
        settings: Changes to it, by dotted key, such as {"train.epochs": 5}.
        arrays: The data, by the names that an .npz would use, in place of `data.path`.
        workdir: Where the run is kept. By default runs/NAME-HASH, by the settings.
    """
    finished = experiment.run(*_plan(config, settings, workdir), arrays)
    for method, results in finished.items():
        if len(results["failed"]) == len(results["seeds"]):
            raise UserError(f"every seed of {method} diverged; try a lower train.learning_rate")
    return finished


def inspect(
    config: str,
    settings: Mapping[str, Any] | None = None,
    *,
    arrays: Mapping[str, Any] | None = None,
    workdir: _Folder = None,
) -> Path:
    """Prints the tasks that `run` would train on, and gives the path of their contact sheet."""
    return experiment.inspect(*_plan(config, settings, workdir), arrays)
