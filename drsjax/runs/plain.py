"""`run` and `inspect`: each method of an experiment, in its folder of one workdir."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from drsjax.data.decoding.npz import Arrays
from drsjax.engine.problems import Problem
from drsjax.methods.parts.episodes import MetaSettings
from drsjax.reporting import terminal
from drsjax.runs import job, meta, overview
from drsjax.runs.experiment import Experiment
from drsjax.runs.loader import Loader
from drsjax.store import checkpoints, workdir
from drsjax.store.files import write_bytes
from drsjax.store.folder import RunFolder
from drsjax.store.results import Results
from drsjax.store.spec import RunSpec


def _prepare(
    experiment: Experiment, root: Path, arrays: Arrays | None
) -> tuple[Problem, list[RunSpec]]:
    experiment = experiment.beside(workdir.specs(root))
    loader = Loader(arrays, experiment.run)
    problem = loader.problem(experiment, experiment.seeds)
    return problem, [loader.spec(problem, *method) for method in experiment.methods.items()]


def inspect(experiment: Experiment, root: Path, arrays: Arrays | None, examples: bool) -> Path:
    """Prints the first seed's tasks, and writes their contact sheet into the workdir `root`.

    The sheet shows single examples of the user's own data only if `examples` asks for them.
    """
    source = experiment.data
    examples |= arrays is None and not source.path and not source.name.startswith("tfds:")
    problem, specs = _prepare(experiment, root, arrays)
    workdir.check(root, specs)
    root.mkdir(parents=True, exist_ok=True)
    write_bytes(sheet := root / "tasks.png", overview.contact_sheet(problem, examples))
    print(overview.header(problem, specs), overview.task_table(problem), sep="\n\n")
    hint = " (class means; --examples draws single examples, and so stores them)"
    print(f"\nContact sheet: {sheet}{'' if examples else hint}", flush=True)
    return sheet


def _checked(experiment: Experiment, problem: Problem, spec: RunSpec, root: Path) -> RunSpec:
    """Refuses a run that can't be done, so that its fault need not wait for its turn."""
    settings, folder = experiment.methods[spec.method], RunFolder(root / spec.method)
    if folder.is_finished:
        return spec
    problem.check_fits(spec.method, settings)
    if not isinstance(settings, MetaSettings):
        return spec
    if not checkpoints.newest_first(folder.checkpoints):
        meta.groups(problem, spec.method, settings, experiment.run.cache_data)
        return spec
    meta_sha256 = spec.dataset["meta_sha256"] or folder.spec().dataset["meta_sha256"]
    return dataclasses.replace(spec, dataset=spec.dataset | {"meta_sha256": meta_sha256})


def show(root: Path, methods: Sequence[str]) -> dict[str, Results]:
    """Prints the table of all that `root` holds, and gives the results of `methods`."""
    finished = workdir.finished(root)
    chosen = {name: finished[name] for name in methods}
    terminal.show(terminal.scores(chosen | finished), chosen)
    return chosen


def train(experiment: Experiment, root: Path, arrays: Arrays | None) -> None:
    """Runs or resumes each method in the workdir `root`."""
    problem, specs = _prepare(experiment, root, arrays)
    specs = [_checked(experiment, problem, spec, root) for spec in specs]
    with workdir.claim(root, specs):
        print(f"{overview.header(problem, specs)}\nWorkdir   {root}\n", flush=True)
        for spec in specs:
            target = job.Target(spec.method, spec, RunFolder(root / spec.method))
            job.run(job.Job(problem, [target], target.folder, experiment.run))
        workdir.write_summary(root)
