"""The one job behind run, extend and sweep: trains some runs together, and finishes each."""

import shutil
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import NamedTuple

import numpy as np

import drsjax
from drsjax._trees import num_bytes
from drsjax.engine import placement, problems
from drsjax.engine.loop import Snapshot
from drsjax.engine.problems import Problem
from drsjax.engine.reading import Reading
from drsjax.methods import learner
from drsjax.reporting import drawing, figures
from drsjax.runs import meta, model_file, probe, recording
from drsjax.runs.experiment import method_settings
from drsjax.runs.recording import Label, Start
from drsjax.settings import RunSettings
from drsjax.store import board, checkpoints, logs, metrics, results
from drsjax.store.folder import RunFolder
from drsjax.store.results import Results
from drsjax.store.spec import RunSpec


class Target(NamedTuple):
    """A run to finish: its name in messages, its spec and its folder."""

    name: str
    spec: RunSpec
    folder: RunFolder


class Past(NamedTuple):
    """The finished run that a job goes on from. `start()` gives its state in the new shapes."""

    start: Callable[[], Start]
    results: Results


class Job(NamedTuple):
    """Runs that differ only in their seeds and traced settings.

    Attributes:
        problem: Its streams are those of each target's seeds in turn.
        folder: Where the log and the checkpoints are kept in training. A lone target's own
            folder will do; from any other they are copied out at the end.
        keep_weights: Whether the targets get a model, or only their results.
    """

    problem: Problem
    targets: Sequence[Target]
    folder: RunFolder
    run: RunSettings
    past: Past | None = None
    keep_weights: bool = True

    @property
    def is_in_place(self) -> bool:
        return self.folder == self.targets[0].folder


def _labels(job: Job) -> list[Label]:
    labels: list[Label] = []
    for target in job.targets:
        for seed in target.spec.seeds:
            name, folder = f"{target.name}, seed {seed}", target.folder.tensorboard
            if job.is_in_place:
                labels.append(Label(seed, name, folder / f"seed_{seed}"))
            else:
                labels.append(Label(len(labels), name, folder))
    return labels


def _readouts(spec: RunSpec, reading: Reading | None, sizes: np.ndarray) -> Results:
    """Their fields of the results. `sizes` go by seed, task and split."""
    if reading is None:
        unmeasured = dict.fromkeys(("calibration_error", "novelty_auroc"), [None] * len(sizes))
        return {"readout": "head", "by_readout": [{}] * len(sizes), **unmeasured}

    def scores(accuracy: np.ndarray, sizes: np.ndarray) -> Results:
        test, validation = (results.scores(accuracy[i], sizes[:, 2 - i]) for i in range(2))
        return test | {"validation": validation}

    return {
        "readout": spec.readout.kind,
        "by_readout": [
            {kind: scores(by_seed[place], of_seed) for kind, by_seed in reading.accuracy.items()}
            for place, of_seed in enumerate(sizes)
        ],
        "calibration_error": metrics.with_nulls(reading.calibration_error),
        "novelty_auroc": metrics.with_nulls(reading.novelty_auroc),
    }


def _results(
    spec: RunSpec, problem: Problem, end: Snapshot, steps: np.ndarray, past: Past | None
) -> Results:
    """They hold no time, so the same run always gives the same file."""
    streams, chance, progress = problem.streams, problem.chance(), end.progress
    sizes = [stream.sizes().tolist() for stream in streams]
    if past:  # The earlier tasks have no examples here.
        steps = steps + past.results["gradient_evaluations"]
        pairs = zip(past.results["task_sizes"], sizes, strict=True)
        sizes = [earlier + now[len(earlier) :] for earlier, now in pairs]
    counts = results.array([[of_task or [None] * 3 for of_task in seed] for seed in sizes])
    stages = zip(spec.seeds, progress.failed_stage.tolist(), strict=True)
    versions = {name: metadata.version(name) for name in ("jax", "flax", "optax")}
    return {
        "method": spec.method,
        "seeds": list(spec.seeds),
        "scenario": f"{spec.data.scenario}-incremental",
        "chance": float(np.nanmean(chance)),
        "failed": [{"seed": seed, "task": stage + 1} for seed, stage in stages if stage >= 0],
        **results.scores(progress.test, counts[..., 2]),
        "validation": results.scores(progress.validation, counts[..., 1]),
        **_readouts(spec, end.reading, counts),
        "gradient_evaluations": steps.tolist(),
        "bytes_kept": num_bytes((learner.kept(end.state), end.reading and end.reading.readouts))
        // len(streams),
        **spec.to_json(),
        "class_names": list(problem.dataset.class_names),
        "task_classes": [[classes.tolist() for classes in stream.classes] for stream in streams],
        "task_names": [stream.names for stream in streams],
        "task_sizes": sizes,
        "task_chance": metrics.with_nulls(chance),
        "environment": {"device": placement.device_name(), "drsjax": drsjax.__version__} | versions,
    }


def _copy_out(job: Job, folder: RunFolder, end: Snapshot, rows: Sequence[logs.Row]) -> None:
    log_size = logs.write(folder.log, rows)
    if job.keep_weights:
        shutil.rmtree(folder.checkpoints, ignore_errors=True)
        checkpoints.save(folder.checkpoints, 0, {**end._asdict(), "log_size": log_size})


def _finish(job: Job, target: Target, problem: Problem, end: Snapshot, steps: np.ndarray) -> None:
    spec, folder = target.spec, target.folder
    if job.keep_weights:
        model_file.write(folder, problem)
    if job.keep_weights and probe.is_needed(spec.method, spec.model.encoder):
        method, shape = problem.method(spec.method, method_settings(spec)), problem.image_shape
        probe.write(folder, probe.logits(method, end.state, shape, problem.streams[0]))
    content, picture = _results(spec, problem, end, steps, job.past), None
    if job.is_in_place:
        picture = drawing.render(figures.matrices({spec.method: content}))
    folder.finish(content, end.progress.seconds, picture)
    checkpoints.prune(folder.checkpoints, keep=1)
    shutil.rmtree(RunFolder(folder.meta).checkpoints, ignore_errors=True)


def _revisit(job: Job) -> None:
    """Writes what a finished run lacks that takes no training."""
    folder = job.folder
    print(f"{folder.path.name} is already finished.", flush=True)
    if not folder.model_file.exists():
        model_file.write(folder, job.problem)
    if job.run.tensorboard:
        stored = folder.results()
        test, validation = map(
            results.array, (stored["accuracy"], stored["validation"]["accuracy"])
        )
        with board.mirror({label.number: label.board for label in _labels(job)}) as show:
            show(logs.read(folder.log), test, validation)


def run(job: Job) -> None:
    """Trains or resumes the job, and finishes each target that is not finished yet."""
    if job.folder.is_finished:
        return _revisit(job)
    specs = [target.spec for target in job.targets for _ in target.spec.seeds]
    name, settings, labels = specs[0].method, method_settings(specs[0]), _labels(job)
    traced = [problems.traced(spec.train, method_settings(spec)) for spec in specs]
    driver = job.problem.driver(name, settings, job.run, traced)

    def start() -> Start:
        if job.past:
            return job.past.start()
        if driver.method.meta_step:
            return Start(
                meta.train(job.problem, name, settings, traced, job.folder, job.run, labels)
            )
        return Start()

    end = recording.train(driver, job.folder, job.run, labels, start)
    rows = [] if job.is_in_place else logs.read(job.folder.log)
    steps, first = driver.schedule.steps.sum(axis=0), 0
    for target in job.targets:
        seeds = dict(enumerate(target.spec.seeds, first))  # by position
        first += len(seeds)
        if target.folder.is_finished:
            continue
        part = end.of(list(seeds))
        if not job.is_in_place:
            renumbered = [row._replace(seed=seeds[row.seed]) for row in rows if row.seed in seeds]
            _copy_out(job, target.folder, part, renumbered)
        problem = job.problem._replace(streams=[job.problem.streams[place] for place in seeds])
        _finish(job, target, problem, part, steps[list(seeds)])
