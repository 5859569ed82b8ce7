"""The commands as Python functions. Each takes what the command line does, or arrays in memory.

    from drsjax import api

    results = api.run("custom", {"seeds": (0, 1)}, arrays={"x": x, "y": y}, workdir="runs/mine")

Bad input raises `drsjax.errors.UserError`.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from drsjax import checks, prediction
from drsjax import config as configs
from drsjax.checks import Verdict
from drsjax.data.sources import cache
from drsjax.errors import UserError, local_path
from drsjax.methods import METHODS
from drsjax.prediction import Answer, Classifier
from drsjax.reporting import page
from drsjax.runs import experiment, extension
from drsjax.store.results import Results
from drsjax.sweeps import grid as grids
from drsjax.sweeps import jobs, runner, tuning
from drsjax.sweeps.cells import Loader
from drsjax.sweeps.runner import Outcome

FilePath = str | os.PathLike[str]


def _paths(given: FilePath | Sequence[FilePath]) -> list[Path]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return [local_path(path) for path in paths]


def _checked(finished: dict[str, Results]) -> dict[str, Results]:
    for method, results in finished.items():
        if len(results["failed"]) == len(results["seeds"]):
            raise UserError(f"every seed of {method} diverged; try a lower train.learning_rate")
    return finished


def _plan(
    config: str, settings: Mapping[str, Any] | None, workdir: FilePath | None
) -> tuple[experiment.Experiment, Path]:
    name, values = configs.resolve(config, settings or {})
    root = local_path(workdir or configs.default_workdir(name, values))
    return configs.to_experiment(values), root


def run(
    config: str,
    settings: Mapping[str, Any] | None = None,
    *,
    arrays: Mapping[str, Any] | None = None,
    workdir: FilePath | None = None,
) -> dict[str, Results]:
    """Trains or resumes each method, and gives what its results.json holds.

    Args:
        config: A shipped config's name or a file, then optionally ":METHOD,METHOD".
        settings: Changes to it, by dotted key, such as {"train.epochs": 5}.
        arrays: The data, by the names that an .npz would use, in place of `data.path`.
        workdir: Where the run is kept. By default runs/NAME-HASH, by the settings.
    """
    return _checked(experiment.run(*_plan(config, settings, workdir), arrays))


def inspect(
    config: str,
    settings: Mapping[str, Any] | None = None,
    *,
    arrays: Mapping[str, Any] | None = None,
    workdir: FilePath | None = None,
    examples: bool = False,
) -> Path:
    """Prints the tasks that `run` would train on, and gives the path of their contact sheet.

    For your own data the sheet shows each class's mean. With `examples` it shows single examples,
    which then stay in the workdir until you delete the sheet.
    """
    return experiment.inspect(*_plan(config, settings, workdir), arrays, examples)


def sweep(
    config: str,
    settings: Mapping[str, Any] | None = None,
    *,
    grid: Mapping[str, Any] | None = None,
    arrays: Mapping[str, Any] | None = None,
    workdir: FilePath | None = None,
    executor: str | None = None,
    job: Mapping[str, Any] | None = None,
) -> Outcome:
    """Runs methods x settings x seeds, apart from the cells that the workdir already holds.

    Args:
        config, settings, arrays: As for `run`.
        grid: The values of each setting that varies, such as {"drs_kfac.stability": [1, 5, 25]}.
            A method's own keys apply to it alone.
        workdir: By default runs/NAME-sweep.
        executor: "slurm" or "local" makes each batch of cells a submitit job.
        job: submitit's parameters for them, such as {"gpus_per_node": 1}.
    """
    name, values = configs.resolve(config, settings or {})
    (root,) = _paths(workdir or f"runs/{name}-sweep")
    loader = Loader(arrays, blind=False)
    planned = runner.plan(grids.points(values, grid or {}), root, loader)
    outcome = runner.run(planned, root, loader, jobs.launcher(executor, root, job or {}), "sweep")
    runner.show(outcome)
    return outcome


def tune(
    config: str,
    settings: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    space: Mapping[str, Any] | None = None,
    trial_seeds: Sequence[int] | None = None,
    arrays: Mapping[str, Any] | None = None,
    workdir: FilePath | None = None,
    executor: str | None = None,
    job: Mapping[str, Any] | None = None,
) -> Outcome:
    """Chooses each method's settings on validation ACC, then tests the winners on other seeds.

    Args:
        config, settings, arrays, executor, job: As for `sweep`.
        trials: How many each method gets. By default 8, or all of the smallest space.
        space: By key, a list of values, or "LOW:HIGH" on a logarithmic scale. A method with no key
            here searches around the config's values.
        trial_seeds: Each trial runs on these, which the config's seeds must not include. By
            default 100 and 101.
        workdir: By default runs/NAME-tune-HASH, by the shared settings.
    """
    name, values = configs.resolve(config, settings or {})
    (root,) = _paths(workdir or configs.default_workdir(f"{name}-tune", values, "seeds", *METHODS))
    launch = jobs.launcher(executor, root, job or {})
    outcome = tuning.tune(values, space or {}, trials, trial_seeds, root, arrays, launch)
    runner.show(outcome)
    return outcome


def report(workdirs: FilePath | Sequence[FilePath], out: FilePath | None = None) -> Path:
    """Writes a self-contained HTML page with its tables and figures, and gives the page's path.

    Args:
        workdirs: Those of runs, sweeps or tunings, any folders above or in them, or results files.
        out: The folder to write. By default report/ in the one workdir, or else in this folder.
    """
    paths = _paths(workdirs)
    home = paths[0] if len(paths) == 1 and paths[0].is_dir() else Path()
    return page.write(paths, _paths(out or home / "report")[0])


def load(workdir: FilePath, method: str | None = None, seed: int | None = None) -> Classifier:
    """A finished run's model. It needs none of the training data.

    Args:
        workdir: That of a run or a tuning, or the folder of one method or one choice of settings.
        method: Needed if it holds several.
        seed: By default the lowest that did not diverge.
    """
    return prediction.load(_paths(workdir)[0], method, seed)


def predict(
    workdir: FilePath,
    files: FilePath | Sequence[FilePath],
    *,
    method: str | None = None,
    seed: int | None = None,
    task: str | int | None = None,
    top: int = 3,
) -> list[Answer]:
    """The `top` likeliest classes of image files, or of all the images in folders.

    `workdir`, `method` and `seed` are as for `load`. Unless `task` gives a name or a number, a
    task-incremental run answers once for each of its tasks.
    """
    return prediction.answers(load(workdir, method, seed), _paths(files), task, top)


def extend(
    finished: FilePath,
    data: FilePath | Mapping[str, Any],
    *,
    workdir: FilePath,
    name: str | None = None,
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Results]:
    """Teaches a finished run more tasks, from their data alone. It gives what `run` does.

    Args:
        finished: As for `load`. It is only read.
        data: An image folder, an archive, an .npz, or arrays by name. It is one task, unless it has
            task ids or task folders.
        workdir: Where the longer run is kept.
        name: That one task's name. By default the folder's or the file's.
        method: The one method to go on with. By default all but `joint`.
        settings: Any of `train.*`, `run.*` and `data.layout`, and a method's `rate_factor`,
            `schedule` and `stability`. The rest stay as they were.
    """
    run_settings, layout, changes = configs.for_added_tasks(settings or {})
    origin = data if isinstance(data, Mapping) else local_path(data)
    new = extension.NewData(origin, name, layout, changes)
    source, root = _paths([finished, workdir])
    return _checked(extension.extend(source, root, [method] if method else [], new, run_settings))


def check(
    method: str, settings: Mapping[str, Any] | None = None, *, scenario: str = "task"
) -> list[Verdict]:
    """Runs the contract suite on a method, built in or registered, and gives each check's verdict.

    Args:
        method: Its name.
        settings: Changes to its own settings, by dotted key, such as {"ewc.stability": 10}.
        scenario: "task", "domain" or "class".
    """
    return checks.check(method, configs.of_method(method, settings or {}), scenario)


def clear_cache() -> list[Path]:
    """Deletes the decoded copies of your own images, and gives the folders that held them.

    Those are what `run.cache_data` keeps, and what releases before 0.10.0 left in TFDS's folder.
    """
    return cache.clear()
