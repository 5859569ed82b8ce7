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

from drsjax import data
from drsjax.data import Dataset, Stream, inputs, labels, scaling, scenarios
from drsjax.data.stream import SPLITS
from drsjax.engine import problems
from drsjax.engine.driver import Driver
from drsjax.engine.problems import Problem
from drsjax.errors import UserError, naming, printable
from drsjax.reporting import terminal
from drsjax.runs import outputs, overview, trained, training
from drsjax.runs.experiment import Experiment
from drsjax.runs.trained import Trained
from drsjax.settings import AUTO, DataSettings, RunSettings
from drsjax.store import checkpoints, logs, results, variants, workdir
from drsjax.store.variants import Variant


class NewData(NamedTuple):
    """The data to add, the name of its task if it has no task ids, and an array's layout.

    `changes` are the settings that it trains under in place of the run's, by dotted key.
    """

    source: Path | Mapping[str, Any]
    name: str | None
    layout: str
    changes: Mapping[str, Any]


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
    old: Stream, dataset: Dataset, class_ids: np.ndarray, names: list[str], settings: DataSettings
) -> Stream:
    """One seed's tasks, then the dataset's, whose classes the run numbers by `class_ids`."""
    scenario = "task" if old.scenario == "task" else "domain"  # Outputs are numbered below.
    alone = dataclasses.replace(settings, num_tasks=len(names), scenario=scenario)
    new = data.deal(dataset, alone, old.seed, first=len(old.names))
    classes = [*old.classes, *(class_ids[own] for own in new.classes)]
    places = scenarios.outputs(classes, settings)
    if not all(map(np.array_equal, old.outputs, places)):
        raise UserError(
            f"these classes would change what the {old.scenario}-incremental run's outputs stand "
            "for, so they can't be added"
        )
    splits = {split: getattr(old, split) + getattr(new, split) for split in SPLITS}
    if old.scaling is not None:
        old = old._replace(scaling=scaling.completed(old.scaling, dataset.x_train, new.train))
    return old._replace(classes=classes, names=old.names + names, outputs=places, **splits)


def _seen(dataset: Dataset, num_classes: int, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The new data's description. Its hash covers all the data before it too."""
    seen = data.describe(dataset, earlier["name"])
    digest = hashlib.sha256((earlier["sha256"] + seen["sha256"]).encode()).hexdigest()
    counts = "num_train", "num_test", "num_test_copies"
    totals = {key: earlier.get(key, 0) + seen[key] for key in counts}
    rest = {"official_size": None, "sha256": digest, "extends": earlier["sha256"]}
    return seen | totals | rest | {"num_classes": num_classes}


def _with_known_names(dataset: Dataset, old: Trained) -> Dataset:
    """The new data, with the classes that the run has spelled as it spells them."""
    if old.experiment.data.scenario != "task":  # With a head for each task, ids are its own.
        labels.check_ids(old.class_names, dataset.class_names, dataset.label_ids)
    names = labels.matched(old.class_names, dataset.class_names)
    again = [
        name if name == given else f"{name} (here {given})"
        for name, given in zip(names, dataset.class_names, strict=True)
        if name in old.class_names
    ]
    note = f"The run already has these classes, and takes them for the same: {', '.join(again)}."
    return dataset._replace(class_names=tuple(names), notes=dataset.notes + (note,) * bool(again))


def _check_can_learn(variant: Variant, old: Trained, stream: Stream) -> None:
    """One class teaches only a method that can set it against the earlier ones' examples."""
    method = old.method
    remembers = (method.stored_examples or method.meta_step) and not method.mask_old_classes
    if remembers and stream.scenario != "task":
        return
    for task in range(len(old.streams[0].names), len(stream.names)):
        if len(stream.classes[task]) == 1:
            raise UserError(
                f"task {stream.names[task]} has a single class, and {variant.method} learns only "
                "by telling a task's classes apart; add two or more classes at once"
            )


def _for_new_tasks(variant: Variant, old: Experiment, new: NewData, revision: int) -> Experiment:
    """The run's settings, with the user's changes and with "auto" epochs as they are today."""

    def changed(name: str, section: Any) -> Any:
        keys = [key for key in new.changes if key.startswith(f"{name}.")]
        return dataclasses.replace(section, **{k.partition(".")[2]: new.changes[k] for k in keys})

    train = old.train
    if old.data.revision < revision and "task_sizes" in variant.results:
        sizes = np.array(variant.results["task_sizes"][0])
        # The run stored a number. It was "auto" if the first task's size or the mean gives it.
        if train.epochs in (problems.auto_epochs(s, train.batch_size) for s in (sizes[:1], sizes)):
            train = problems.auto_budget(train)
    if "train.epochs" in new.changes:
        train = dataclasses.replace(train, min_steps=0)
    train = changed("train", train)
    return dataclasses.replace(
        old,
        methods={variant.method: changed(variant.method, old.methods[variant.method])},
        data=dataclasses.replace(old.data, revision=revision),
        train=problems.auto_budget(train) if str(train.epochs) == AUTO else train,
    )


def _earlier_settings(variant: Variant, run: dict[str, Any]) -> list[dict[str, Any]]:
    """For the record: the other values under which the first `num_tasks` tasks trained."""
    before, after = variants.settings_of(variant.results), variants.settings_of(run)
    changed = {k: v for k, v in before.items() if after[k] != v and not k.startswith("data.")}
    entry = {"num_tasks": before["data.num_tasks"], "settings": changed}
    return [*variant.results["data"].get("earlier_settings", []), *[entry] * bool(changed)]


def _plan(variant: Variant, old: Trained, dataset: Dataset, new: NewData, revision: int) -> _Plan:
    names = _task_names(dataset, new, [name for own in old.streams for name in own.names])
    experiment = _for_new_tasks(variant, old.experiment, new, revision)
    path = str(new.source) if isinstance(new.source, Path) else ""
    num_tasks = experiment.data.num_tasks + len(names)
    dealing = dataclasses.replace(experiment.data, tasks="given", num_tasks=num_tasks)
    with naming(path or "arrays"):
        dataset = _with_known_names(dataset, old)
        known = set(old.class_names)
        class_names = (*old.class_names, *(n for n in dataset.class_names if n not in known))
        numbers = {name: number for number, name in enumerate(class_names)}
        ids = np.array([numbers[name] for name in dataset.class_names], np.int32)
        streams = [_longer(own, dataset, ids, names, dealing) for own in old.streams]
        _check_can_learn(variant, old, streams[0])
        problems.check_augmentation(dataset, experiment.train)
    dataset = dataset._replace(
        y_train=ids[dataset.y_train], y_test=ids[dataset.y_test], class_names=class_names
    )
    # The record keeps how the first tasks were made.
    settings = dataclasses.replace(experiment.data, num_tasks=num_tasks, path=path)
    experiment = dataclasses.replace(experiment, data=settings)
    shared = experiment.model, experiment.train
    context = problems.build_context(streams[0], old.inputs.shape, *shared)
    seen = _seen(dataset, len(class_names), variant.results["data"])
    run = {"config": experiment.config(variant.method), "data": seen}
    if earlier := _earlier_settings(variant, run):
        seen["earlier_settings"] = earlier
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
    found = results.collect(name, plan.run, problem, budgets, state, progress)
    outputs.write_probe(folder, problem, name, plan.experiment.methods[name], state)
    for sizes, earlier in zip(found["task_sizes"], before.get("task_sizes", ()), strict=False):
        sizes[: len(earlier)] = earlier
    outputs.finish(folder, found, progress.seconds)


def _plans(source: Path, methods: Sequence[str], new: NewData, revision: int) -> dict[str, _Plan]:
    plans, datasets = {}, {}
    for name, variant in variants.by_method(source, methods).items():
        old = trained.load(variant, list(range(len(variant.sources))))
        if old.method.joint or not results.sound(variant.results).any():
            obstacle = "it needs all tasks' data" if old.method.joint else "every seed diverged"
            if methods:
                raise UserError(f"{name} can't take another task: {obstacle}")
            print(f"{name} is left out: {obstacle}.")
            continue
        if old.inputs not in datasets:
            datasets[old.inputs] = inputs.load(old.inputs, new.source, new.layout, revision)
        plans[name] = _plan(variant, old, datasets[old.inputs], new, revision)
    for folder in () if methods else variants.unfinished([source]):
        print(printable(f"{folder} is left out: it has not finished."))
    if not plans:
        raise UserError(f"no method in {source} can take another task")
    for key in new.changes:
        if key.partition(".")[0] not in ("train", *plans):
            raise UserError(f"{key} is set, but that method is not among {', '.join(plans)}")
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
    plans = _plans(source, methods, new, workdir.data_revision(root))
    first = next(iter(plans.values()))
    own, count = first.problem.streams[0], len(first.old.streams[0].names)
    with workdir.claim(root, {name: plan.run for name, plan in plans.items()}):
        for task in range(count, len(own.names)):
            classes = ", ".join(first.problem.dataset.class_names[c] for c in own.classes[task])
            print(printable(f"Task {task + 1:<4} {own.names[task]}: {classes}"))
        for note in first.problem.dataset.notes:
            print(f"Note      {printable(note)}")
        for plan in plans.values():
            for line in overview.stored_examples(plan.problem, plan.experiment.methods):
                print(line)
        print(f"Workdir   {root}\n", flush=True)
        for name, plan in plans.items():
            if outputs.begin(root / name, plan.run, plan.problem, run):
                _train(plan, root / name, run)
        finished, _ = outputs.summarise(root, list(plans))
    print(terminal.with_warnings(terminal.added_tasks(finished, count), finished), flush=True)
    return finished
