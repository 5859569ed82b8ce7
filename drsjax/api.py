"""The commands as Python functions. Each takes what the command line does, or arrays in memory.

    from drsjax import api

    results = api.run("custom", {"seeds": (0, 1)}, arrays={"x": x, "y": y}, workdir="runs/mine")

Bad input raises `drsjax.errors.UserError`.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drsjax import config as configs
from drsjax._registry import METHODS
from drsjax.config import Values
from drsjax.errors import UserError, local_path

if TYPE_CHECKING:  # Each function imports what it needs, so a report loads no trainer.
    from drsjax.checks import Verdict
    from drsjax.data.decoding.npz import Arrays
    from drsjax.prediction import Answer, Classifier
    from drsjax.runs.experiment import Experiment
    from drsjax.store.results import Results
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
    config: str, settings: Values | None, workdir: FilePath | None
) -> tuple[Experiment, Path]:
    name, values = configs.resolve(config, settings or {})
    root = local_path(workdir or configs.default_workdir(name, values))
    return configs.to_experiment(values), root


def run(
    config: str,
    settings: Values | None = None,
    *,
    arrays: Arrays | None = None,
    workdir: FilePath | None = None,
) -> dict[str, Results]:
    """Trains or resumes each method of a config, and prints their scores.

    Args:
        config: A shipped config's name or a file, then optionally ":METHOD,METHOD".
        settings: Changes to it, by dotted key, such as {"train.epochs": 5}.
        arrays: The data, by the names that an .npz would use, in place of `data.path`.
        workdir: Where the run is kept. By default runs/NAME-HASH, by the settings.

    Returns:
        By method, what its results.json holds.

    Raises:
        UserError: For bad input, a workdir of another run, or a method whose seeds all diverged.
    """
    from drsjax.runs import plain

    experiment, root = _plan(config, settings, workdir)
    plain.train(experiment, root, arrays)
    return _checked(plain.show(root, list(experiment.methods)))


def inspect(
    config: str,
    settings: Values | None = None,
    *,
    arrays: Arrays | None = None,
    workdir: FilePath | None = None,
    examples: bool = False,
) -> Path:
    """Prints the tasks that `run` would train on, and draws them on a contact sheet.

    Args:
        config, settings, arrays, workdir: As for `run`.
        examples: For your own data the sheet shows each class's mean. With this it shows single
            examples, which then stay in the workdir until you delete the sheet.

    Returns:
        The path of the sheet.
    """
    from drsjax.runs import plain

    return plain.inspect(*_plan(config, settings, workdir), arrays, examples)


def sweep(
    config: str,
    settings: Values | None = None,
    *,
    grid: Values | None = None,
    arrays: Arrays | None = None,
    workdir: FilePath | None = None,
    executor: str | None = None,
    job: Mapping[str, object] | None = None,
) -> Outcome:
    """Runs methods x settings x seeds, apart from the cells that the workdir already holds.

    Args:
        config, settings, arrays: As for `run`.
        grid: The values of each setting that varies, such as {"drs_kfac.stability": [1, 5, 25]}.
            A method's own keys apply to it alone.
        workdir: By default runs/NAME-sweep.
        executor: "slurm" or "local" makes each group of cells a submitit job.
        job: submitit's parameters for them, such as {"gpus_per_node": 1}.

    Returns:
        The results of each choice of settings, and the error of each cell that could not run.

    Raises:
        UserError: For bad input, or if no cell at all can be made.
    """
    from drsjax.runs.loader import Loader
    from drsjax.sweeps import cells, jobs, runner
    from drsjax.sweeps.grid import points

    name, values = configs.resolve(config, settings or {})
    root = local_path(workdir or f"runs/{name}-sweep")
    loader = Loader(arrays, configs.to_experiment(values).run)
    planned = cells.plan(points(values, grid or {}), root, loader)
    launch = jobs.launcher(executor, root, job or {})
    return runner.show(runner.run(planned, root, loader, launch, "sweep"))


def tune(
    config: str,
    settings: Values | None = None,
    *,
    trials: int | None = None,
    space: Values | None = None,
    trial_seeds: Sequence[int] | None = None,
    arrays: Arrays | None = None,
    workdir: FilePath | None = None,
    executor: str | None = None,
    job: Mapping[str, object] | None = None,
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

    Returns:
        The winners' results, and the error of each cell that could not run.

    Raises:
        UserError: For bad input, such as a task without validation examples.
    """
    from drsjax.sweeps import jobs, runner, tuning

    name, values = configs.resolve(config, settings or {})
    root = local_path(workdir or configs.default_workdir(f"{name}-tune", values, "seeds", *METHODS))
    launch = jobs.launcher(executor, root, job or {})
    wanted = tuning.request(values, space or {}, trials, trial_seeds)
    return runner.show(tuning.tune(wanted, root, arrays, launch))


def resume(
    workdir: FilePath,
    settings: Values | None = None,
    *,
    arrays: Arrays | None = None,
    executor: str | None = None,
    job: Mapping[str, object] | None = None,
) -> Outcome:
    """Finishes what `run`, `extend`, `sweep` or `tune` began, under the settings that it stored.

    Args:
        workdir: That command's workdir. No config is read, so it may have changed since.
        settings: Any of `run.*`, and `data.path`, `data.layout` or a method's `meta_path` if the
            data has moved.
        arrays: The same data again, if it was given as arrays.
        executor, job: As for `sweep`, if the workdir holds a sweep or a tuning.

    Returns:
        The results of all that the workdir holds, and the error of each cell that could not run.

    Raises:
        UserError: If the folder is no workdir, or the data is missing or is not what it was.
    """
    from drsjax.sweeps import resuming

    run_settings, changes = configs.for_resuming(settings or {})
    return resuming.resume(local_path(workdir), changes, arrays, run_settings, executor, job or {})


def report(workdirs: FilePath | Sequence[FilePath], out: FilePath | None = None) -> Path:
    """Writes a self-contained HTML page, and its tables and figures as files.

    Args:
        workdirs: Those of runs, sweeps or tunings, any folders above or in them, or results files.
        out: The folder to write. By default report/ in the one workdir, or else in this folder.

    Returns:
        The path of the page.

    Raises:
        UserError: If no run there has finished, or a file in `out` would be overwritten.
    """
    from drsjax.reporting import page

    paths = _paths(workdirs)
    home = paths[0] if len(paths) == 1 and paths[0].is_dir() else Path()
    return page.write(paths, local_path(out or home / "report"))


def load(workdir: FilePath, method: str | None = None, seed: int | None = None) -> Classifier:
    """Opens a finished run's model. It needs none of the training data.

    Args:
        workdir: That of a run or a tuning, or the folder of one method or one choice of settings.
        method: Needed if it holds several.
        seed: By default the lowest that did not diverge.

    Returns:
        One seed's classifier.

    Raises:
        UserError: If there is no such finished run, or its checkpoint is damaged.
    """
    from drsjax import prediction

    return prediction.load(local_path(workdir), method, seed)


def predict(
    workdir: FilePath,
    files: FilePath | Sequence[FilePath],
    *,
    method: str | None = None,
    seed: int | None = None,
    task: str | int | None = None,
    top: int = 3,
    reject: bool = False,
) -> list[Answer]:
    """Classifies image files, or all the images in folders.

    Args:
        workdir, method, seed: As for `load`.
        task: Its name or number. Without one, a task-incremental run answers for each task.
        top: How many classes to give.
        reject: Whether a file that is far from every class first gets the label None.

    Returns:
        For each file and task, its `top` likeliest classes.

    Raises:
        UserError: As `load` does, or if a file is no image.
    """
    from drsjax import prediction

    return prediction.answers(load(workdir, method, seed), _paths(files), task, top, reject)


def evaluate(
    workdir: FilePath,
    data: FilePath | Arrays,
    *,
    method: str | None = None,
    seed: int | None = None,
    task: str | int | None = None,
    layout: str = "auto",
    picture: FilePath | None = None,
) -> dict[str, Any]:
    """Scores a finished run on labelled data: on its test split if it has one, or else on all.

    Args:
        workdir, method, seed: As for `load`.
        data: An image folder, an archive, an .npz, or arrays by name.
        task: For a task-incremental run. By default each example's task follows from the data.
        layout: Where an array of images has its channels, as `data.layout` says it.
        picture: Where to write the confusion picture, as a PNG.

    Returns:
        `accuracy`, `by_class` and the other fields that docs/models.md lists.

    Raises:
        UserError: As `load` does, if the data can't be read, or if no class of it is known.
    """
    from drsjax import _evaluation
    from drsjax.reporting import evaluation
    from drsjax.store.files import write_bytes

    source = data if isinstance(data, Mapping) else local_path(data)
    scores = _evaluation.evaluate(load(workdir, method, seed), source, task, layout)
    if picture:
        write_bytes(local_path(picture), evaluation.confusion(scores))
    return scores


def extend(
    finished: FilePath,
    data: FilePath | Arrays,
    *,
    workdir: FilePath,
    name: str | None = None,
    method: str | None = None,
    settings: Values | None = None,
) -> dict[str, Results]:
    """Teaches a finished run more tasks, from their data alone.

    Args:
        finished: A workdir, as for `load`. It is only read.
        data: An image folder, an archive, an .npz, or arrays by name. It is one task, unless it has
            task ids or task folders.
        workdir: Where the longer run is kept.
        name: That one task's name. By default the folder's or the file's.
        method: The one method to go on with. By default all but `joint`.
        settings: Any of `train.*`, `run.*` and `data.layout`, and a method's `rate_factor`,
            `schedule` and `stability`. The rest stay as they were.

    Returns:
        By method, what the longer run's results.json holds.

    Raises:
        UserError: If the run can't take this data, or as `run` does.
    """
    from drsjax.runs import extension

    run_settings, layout, changes = configs.for_added_tasks(settings or {})
    origin = data if isinstance(data, Mapping) else local_path(data)
    new = extension.NewData(origin, name, layout, changes)
    source, root = _paths([finished, workdir])
    methods = extension.train(source, root, [method] if method else [], new, run_settings)
    return _checked(extension.show(root, methods))


def check(method: str, settings: Values | None = None, *, scenario: str = "task") -> list[Verdict]:
    """Runs the contract suite on a method, built in or registered.

    Args:
        method: Its name.
        settings: Changes to its own settings, by dotted key, such as {"ewc.stability": 10}.
        scenario: "task", "domain" or "class".

    Returns:
        Each check's verdict.

    Raises:
        UserError: If the method is unknown, or can't run in that scenario.
    """
    from drsjax import checks

    return checks.check(method, configs.of_method(method, settings or {}), scenario)


def clear_cache() -> list[Path]:
    """Deletes the decoded copies of your own images.

    Those are what `run.cache_data` keeps, and what releases before 0.10.0 left in TFDS's folder.

    Returns:
        The folders that held them.
    """
    from drsjax.data.sources import cache

    return cache.clear()
