"""Adds tasks to a finished run, from their own data alone.

The longer run is an ordinary one whose earlier tasks have no examples. It starts from the old
run's last checkpoint, padded with zeros for the new heads and outputs.
"""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from drsjax import (
    checkpoints,
    data,
    logs,
    outputs,
    problems,
    results,
    stored,
    trained,
    training,
    workdir,
)
from drsjax.data import Dataset, Stream, inputs, scenarios
from drsjax.data.stream import SPLITS
from drsjax.driver import Driver
from drsjax.errors import UserError, naming, printable
from drsjax.experiment import Experiment
from drsjax.problems import Problem
from drsjax.reporting import terminal
from drsjax.settings import DataSettings, RunSettings
from drsjax.stored import Variant
from drsjax.trained import Trained


class NewData(NamedTuple):
    """The data to add, the name of its task if it has no task ids, and an array's layout."""

    source: Path | Mapping[str, Any]
    name: str | None
    layout: str


class _Plan(NamedTuple):
    variant: Variant
    old: Trained
    experiment: Experiment
    problem: Problem
    run: dict[str, Any]


def _task_names(dataset: Dataset, new: NewData, earlier: Sequence[str]) -> list[str]:
    if dataset.groups and (len(dataset.groups.names) > 1 or not new.name):
        if new.name:
            raise UserError("the new data names its own tasks, so it takes no --name")
        names = list(dataset.groups.names)
    elif new.name or not isinstance(new.source, Path):
        names = [new.name or str(len(earlier) + 1)]
    else:
        path = new.source.absolute()
        names = [path.name if path.is_dir() else path.stem.removesuffix(".tar")]
    if known := [name for name in names if name in earlier]:
        advice = "give the new tasks alone" if len(names) > 1 else "give this one a --name"
        raise UserError(f"the run already has a task called {known[0]}; {advice}")
    return names


def _longer(
    old: Stream, dataset: Dataset, labels: np.ndarray, names: list[str], settings: DataSettings
) -> Stream:
    """One seed's tasks, then the dataset's, whose classes the run numbers by `labels`."""
    scenario = "task" if old.scenario == "task" else "domain"  # Outputs are numbered below.
    alone = dataclasses.replace(settings, num_tasks=len(names), scenario=scenario)
    new = data.deal(dataset, alone, old.seed, first=len(old.names))
    classes = [*old.classes, *(labels[own] for own in new.classes)]
    places = scenarios.outputs(classes, settings)
    if not all(map(np.array_equal, old.outputs, places)):
        raise UserError(
            f"these classes would change what the {old.scenario}-incremental run's outputs stand "
            "for, so they can't be added"
        )
    splits = {split: getattr(old, split) + getattr(new, split) for split in SPLITS}
    return old._replace(classes=classes, names=old.names + names, outputs=places, **splits)


def _seen(dataset: Dataset, num_classes: int, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The new data's description. Its hash covers all the data before it too."""
    seen = data.describe(dataset, earlier["name"])
    digest = hashlib.sha256((earlier["sha256"] + seen["sha256"]).encode()).hexdigest()
    totals = {key: earlier[key] + seen[key] for key in ("num_train", "num_test")}
    rest = {"official_size": None, "sha256": digest, "extends": earlier["sha256"]}
    return seen | totals | rest | {"num_classes": num_classes}


def _plan(variant: Variant, old: Trained, dataset: Dataset, new: NewData) -> _Plan:
    names = _task_names(dataset, new, [name for own in old.streams for name in own.names])
    known = set(old.class_names)
    class_names = (*old.class_names, *(name for name in dataset.class_names if name not in known))
    numbers = {name: number for number, name in enumerate(class_names)}
    labels = np.array([numbers[name] for name in dataset.class_names], np.int32)
    path = str(new.source) if isinstance(new.source, Path) else ""
    num_tasks = old.experiment.data.num_tasks + len(names)
    settings = dataclasses.replace(old.experiment.data, tasks="given", num_tasks=num_tasks)
    with naming(path or "arrays"):
        streams = [_longer(own, dataset, labels, names, settings) for own in old.streams]
    if again := [name for name in dataset.class_names if name in known]:
        note = (
            f"The run already has these classes, and takes them for the same: {', '.join(again)}."
        )
        dataset = dataset._replace(notes=(*dataset.notes, note))
    dataset = dataset._replace(
        y_train=labels[dataset.y_train], y_test=labels[dataset.y_test], class_names=class_names
    )
    # The record keeps how the first tasks were made.
    settings = dataclasses.replace(old.experiment.data, num_tasks=num_tasks, path=path)
    experiment = dataclasses.replace(old.experiment, data=settings)
    shared = experiment.model, experiment.train
    context = problems.build_context(streams[0], old.inputs.shape, *shared)
    seen = _seen(dataset, len(class_names), variant.results["data"])
    run = {"config": experiment.config(variant.method), "data": seen}
    problem = Problem(dataset, streams, context, settings, *shared)
    return _Plan(variant, old, experiment, problem, run)


def _padded(old: np.ndarray, shape: Sequence[int], value: float = 0) -> np.ndarray:
    widths = [(0, new - size) for size, new in zip(old.shape, shape, strict=True)]
    return np.pad(old, widths, constant_values=value)


def _carry_over(plan: _Plan, driver: Driver, folder: Path) -> None:
    """Writes the old run's log and state as the start of the new one."""
    old, first = plan.old, plan.problem.streams[0]
    rows = [
        row
        for path in dict.fromkeys(source.path for source in plan.variant.sources)
        for row in logs.read(path.with_name(logs.NAME))
    ]
    log_size = logs.write(folder / logs.NAME, rows)
    state = jax.tree.map(lambda a, b: _padded(a, b.shape), old.state, driver.to_host(driver.init()))
    wider = scenarios.head_size(first) > scenarios.head_size(old.streams[0])
    if wider and first.scenario != "task":
        driver.widen(states := driver.to_chunks(state))
        state = driver.to_host(states)
    shape = len(old.streams), len(first.names), len(first.names)
    test, validation = (_padded(a, shape, np.nan) for a in old.progress[2:4])
    progress = old.progress._replace(test=test, validation=validation, log_size=log_size)
    checkpoints.save(folder / "checkpoints", 0, {"state": state, "progress": progress})


def _train(plan: _Plan, folder: Path, run: RunSettings) -> None:
    name, before, problem = plan.variant.method, plan.variant.results, plan.problem
    driver = problem.driver(name, plan.experiment.methods[name], run)
    if checkpoints.latest(folder / "checkpoints") is None:
        _carry_over(plan, driver, folder)
    state, progress = training.train(driver, folder, run, logs.of_seeds(before["seeds"], folder))
    budgets = np.add(before["gradient_evaluations"], driver.schedule.budgets()).tolist()
    parts = problem.streams, problem.dataset.class_names, budgets
    found = results.collect(name, plan.run, *parts, state, progress)
    for sizes, earlier in zip(found["task_sizes"], before.get("task_sizes", ()), strict=False):
        sizes[: len(earlier)] = earlier
    outputs.finish(folder, found, progress.seconds)


def _plans(source: Path, methods: Sequence[str], new: NewData) -> dict[str, _Plan]:
    plans, datasets = {}, {}
    for name, variant in stored.by_method(source, methods).items():
        old = trained.load(variant, list(range(len(variant.sources))))
        if old.method.joint or not results.sound(variant.results).any():
            obstacle = "it needs all tasks' data" if old.method.joint else "every seed diverged"
            if methods:
                raise UserError(f"{name} can't take another task: {obstacle}")
            print(f"{name} is left out: {obstacle}.")
            continue
        if old.inputs not in datasets:
            datasets[old.inputs] = inputs.load(old.inputs, new.source, new.layout)
        plans[name] = _plan(variant, old, datasets[old.inputs], new)
    for folder in () if methods else stored.unfinished([source]):
        print(printable(f"{folder} is left out: it has not finished."))
    if not plans:
        raise UserError(f"no method in {source} can take another task")
    first, *others = plans.values()
    for other in others:
        if found := workdir.differences(first.run, other.run):
            pair = f"{first.variant.method} and {other.variant.method}"
            raise UserError(f"{pair} are not one experiment ({found[0]}); choose one, as --method")
    return plans


def extend(
    source: Path, root: Path, methods: Sequence[str], new: NewData, run: RunSettings
) -> dict[str, results.Results]:
    """Trains or resumes, in the workdir `root`, the finished methods of `source` on `new`."""
    if root.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--workdir must lie outside {source}, which stays as it is")
    plans = _plans(source, methods, new)
    first = next(iter(plans.values()))
    own, count = first.problem.streams[0], len(first.old.streams[0].names)
    with workdir.claim(root, {name: plan.run for name, plan in plans.items()}):
        for task in range(count, len(own.names)):
            classes = ", ".join(first.problem.dataset.class_names[c] for c in own.classes[task])
            print(printable(f"Task {task + 1:<4} {own.names[task]}: {classes}"))
        for note in first.problem.dataset.notes:
            print(f"Note      {printable(note)}")
        print(f"Workdir   {root}\n", flush=True)
        for name, plan in plans.items():
            if outputs.begin(root / name, plan.run, plan.problem, run):
                _train(plan, root / name, run)
        finished, _ = outputs.summarise(root, list(plans))
    print(f"\n{terminal.added_tasks(finished, count)}", flush=True)
    return finished
