"""Finishes a workdir of any command. Its stored specs are the truth, and no config is read."""

from collections.abc import Mapping
from pathlib import Path

from drsjax.data.decoding.npz import Arrays
from drsjax.errors import UserError, naming
from drsjax.runs import extension, plain
from drsjax.runs.experiment import Experiment, method_settings
from drsjax.runs.loader import Loader
from drsjax.settings import RunSettings
from drsjax.store import workdir
from drsjax.store.migrations import Json
from drsjax.sweeps import cells, jobs, runner, tuning
from drsjax.sweeps.runner import Outcome


def _methods(root: Path, changes: Json, arrays: Arrays | None, run: RunSettings) -> Outcome:
    folders = workdir.methods(root)
    lacking = [f for f in folders if not (f.is_finished and f.model_file.exists())]
    specs = [folder.spec().moved(changes) for folder in lacking]
    with naming(root):
        methods = {spec.method: method_settings(spec) for spec in specs}
    is_extension = folders[0].spec().dataset["extends"]
    if not specs:
        print(f"{root} is already finished.")
    elif is_extension:
        for spec in specs:
            extension.resume(spec, root, changes.get("data.layout"), arrays, run)
    else:
        first = specs[0]
        shared = first.data, first.model, first.train
        experiment = Experiment(methods, first.seeds, *shared, run, first.readout)
        plain.train(experiment, root, arrays)
    show = extension.show if is_extension else plain.show
    return Outcome(show(root, [folder.path.name for folder in folders]), {}, root)


def resume(
    root: Path,
    changes: Json,
    arrays: Arrays | None,
    run: RunSettings,
    executor: str | None,
    job: Mapping[str, object],
) -> Outcome:
    """`changes` are by dotted key. They say how to run, and where the data is now."""
    command = workdir.command(root)
    if command is None:
        raise UserError(f"{root} is not the workdir of a run, a sweep or a tuning")
    if command == "run":
        if executor or job:
            raise UserError(f"--executor and --job are for sweeps, and {root} holds a single run")
        return _methods(root, changes, arrays, run)
    launch = jobs.launcher(executor, root, job)
    if (root / tuning.PENDING_FILE).exists():
        return runner.show(tuning.tune(tuning.pending(root, changes), root, arrays, launch))
    planned = cells.stored(root, changes)
    if not planned.cells:
        raise UserError(f"{root} has no run on record; give its `drsjax {command}` again")
    return runner.show(runner.run(planned, root, Loader(arrays, run), launch, command))
