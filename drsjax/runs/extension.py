"""Adds tasks to a finished run, from their own data alone.

The longer run is an ordinary one whose earlier tasks have no examples. It starts from the old
run's last checkpoint, padded with zeros for the new heads and outputs.
"""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from drsjax import data
from drsjax._trees import stack, take
from drsjax.data import Dataset, Stream, inputs, scaling, scenarios
from drsjax.data.decoding.npz import Arrays
from drsjax.data.stream import SPLITS
from drsjax.engine import loop, problems, reading
from drsjax.engine.problems import Problem
from drsjax.engine.reading import Reading
from drsjax.errors import UserError, local_path, naming, printable
from drsjax.reporting import terminal
from drsjax.runs import job, overview, trained
from drsjax.runs.experiment import method_settings
from drsjax.runs.recording import Start
from drsjax.runs.trained import Trained
from drsjax.settings import AUTO, DataSettings, RunSettings, flatten
from drsjax.store import logs, results, variants, workdir
from drsjax.store.folder import RunFolder
from drsjax.store.migrations import Json
from drsjax.store.results import Results
from drsjax.store.spec import RunSpec
from drsjax.store.variants import Variant


class NewData(NamedTuple):
    """The data to add, the name of its task if it has no task ids, and an array's layout.

    `changes` are the settings that it trains under in place of the run's, by dotted key.
    """

    source: Path | Arrays
    name: str | None
    layout: str
    changes: Json


class _Plan(NamedTuple):
    variant: Variant
    old: Trained
    spec: RunSpec
    problem: Problem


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
    classes = [*old.classes, *(class_ids[task] for task in new.classes)]
    places = scenarios.outputs(classes, settings)
    if not all(map(np.array_equal, old.outputs, places, strict=False)):
        raise UserError(
            f"these classes would change what the {old.scenario}-incremental run's outputs stand "
            "for, so they can't be added"
        )
    splits = {split: getattr(old, split) + getattr(new, split) for split in SPLITS}
    if old.scaling is not None:
        old = old._replace(scaling=scaling.completed(old.scaling, dataset.x_train, new.train))
    return old._replace(classes=classes, names=old.names + names, outputs=places, **splits)


def _description(dataset: Dataset, earlier: Json) -> Json:
    """That of all the data so far, the new `dataset` included."""
    new = data.describe(dataset, earlier["name"])
    sha256 = hashlib.sha256((earlier["sha256"] + new["sha256"]).encode()).hexdigest()
    totals = {key: earlier[key] + new[key] for key in ("num_train", "num_test", "num_test_copies")}
    changed = {"official_size": None, "sha256": sha256, "extends": earlier["sha256"]}
    return earlier | new | totals | changed | {"class_names": list(dataset.class_names)}


def _with_known_names(dataset: Dataset, old: Trained) -> Dataset:
    """The new data, with the classes that the run has spelled as it spells them."""
    names = old.spelled(dataset)
    again = [
        name if name == given else f"{name} (here {given})"
        for name, given in zip(names, dataset.class_names, strict=True)
        if name in old.class_names
    ]
    note = f"The run already has these classes, and takes them for the same: {', '.join(again)}."
    notes = (*dataset.notes, note) if again else dataset.notes
    return dataset._replace(class_names=tuple(names), notes=notes)


def _check_can_learn(old: Trained, stream: Stream) -> None:
    """One class teaches only a read-out, or a method that remembers earlier examples."""
    if old.end.reading:
        return
    method = old.method
    remembers = (method.stored_examples or method.meta_step) and not method.mask_old_classes
    if remembers and stream.scenario != "task":
        return
    for task in range(len(old.streams[0].names), len(stream.names)):
        if len(stream.classes[task]) == 1:
            raise UserError(
                f"task {stream.names[task]} has a single class, and {old.spec.method} learns only "
                "by telling a task's classes apart; add two or more classes at once"
            )


def _for_new_tasks(variant: Variant, changes: Json, revision: int) -> RunSpec:
    """The run's spec, with the user's changes and with "auto" epochs as they are today."""

    def section(name: str) -> Json:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in changes.items() if k.startswith(prefix)}

    old, train, sizes = variant.spec, variant.spec.train, variant.results["task_sizes"][0]
    if old.data.revision < revision and None not in sizes:
        # The run stored a number. It was "auto" if the first task's size or the mean gives it.
        autos = (problems.auto_epochs(np.array(s), train.batch_size) for s in (sizes[:1], sizes))
        if train.epochs in autos:
            train = problems.auto_budget(train)
    if "train.epochs" in changes:
        train = dataclasses.replace(train, min_steps=0)
    train = dataclasses.replace(train, **section("train"))
    settings = dataclasses.replace(method_settings(old), **section(old.method))
    return dataclasses.replace(
        old,
        settings=dict(vars(settings)),
        data=dataclasses.replace(old.data, revision=revision),
        train=problems.auto_budget(train) if str(train.epochs) == AUTO else train,
    )


def _earlier_settings(old: RunSpec, new: RunSpec) -> list[Json]:
    """For the record: the other values under which the first `num_tasks` tasks trained."""
    before, after = flatten(old.config()), flatten(new.config())
    changed = {k: v for k, v in before.items() if after[k] != v and not k.startswith("data.")}
    entries = [{"num_tasks": old.data.num_tasks, "settings": changed}] if changed else []
    return old.dataset["earlier_settings"] + entries


def _plan(variant: Variant, old: Trained, dataset: Dataset, new: NewData, revision: int) -> _Plan:
    names = _task_names(dataset, new, [name for stream in old.streams for name in stream.names])
    spec = _for_new_tasks(variant, new.changes, revision)
    path = str(new.source) if isinstance(new.source, Path) else ""
    # The spec keeps `data.tasks` as it was: it tells how the first tasks were made.
    settings = dataclasses.replace(spec.data, num_tasks=spec.data.num_tasks + len(names), path=path)
    given = dataclasses.replace(settings, tasks="given")
    with naming(path or "arrays"):
        dataset = _with_known_names(dataset, old)
        class_names = tuple(dict.fromkeys([*old.class_names, *dataset.class_names]))
        numbers = {name: number for number, name in enumerate(class_names)}
        ids = np.array([numbers[name] for name in dataset.class_names], np.int32)
        streams = [_longer(stream, dataset, ids, names, given) for stream in old.streams]
        _check_can_learn(old, streams[0])
        problems.check_augmentation(dataset, spec.data, spec.train)
    dataset = dataset._replace(
        y_train=ids[dataset.y_train], y_test=ids[dataset.y_test], class_names=class_names
    )
    description = _description(dataset, spec.dataset)
    description["task_names"] = streams[0].names
    description["earlier_settings"] = _earlier_settings(variant.spec, spec)
    spec = dataclasses.replace(spec, data=settings, dataset=description)
    context = problems.build_context(streams[0], old.inputs.shape, spec.model, spec.train)
    problem = Problem(dataset, streams, context, settings, spec.model, spec.train, spec.readout)
    return _Plan(variant, old, spec, problem)


def _grown(old: Reading | None, blank: Reading | None) -> Reading | None:
    """`old` in a corner of `blank`. What `blank` has no room for is dropped."""

    def grown(larger: np.ndarray | None, smaller: np.ndarray) -> np.ndarray | None:
        if larger is not None:
            larger = larger.copy()
            larger[tuple(map(slice, smaller.shape))] = smaller
        return larger

    return jax.tree.map(grown, blank, old, is_leaf=lambda node: node is None)


def _start(plan: _Plan) -> Start:
    """The old run's log, and its end in the shapes of the longer run."""

    def padded(old: np.ndarray, like: np.ndarray, value: float = 0) -> np.ndarray:
        widths = [(0, new - size) for size, new in zip(old.shape, like.shape, strict=True)]
        return np.pad(old, widths, constant_values=value)

    end, before, after = plan.old.end, plan.old.streams[0], plan.problem.streams[0]
    method = plan.problem.method(plan.spec.method, method_settings(plan.spec))
    unread = reading.blank(plan.spec.readout, plan.problem.context, method, after)
    blank = loop.blank(method, len(plan.spec.seeds), len(after.names), unread)
    state = jax.tree.map(padded, end.state, blank.state)
    if after.scenario != "task" and scenarios.head_size(after) > scenarios.head_size(before):
        widen = jax.jit(method.widen)
        state = stack(widen(take(state, place)) for place in range(len(plan.spec.seeds)))
    progress = end.progress._replace(
        stage=len(before.names),
        block=0,
        test=padded(end.progress.test, blank.progress.test, np.nan),
        validation=padded(end.progress.validation, blank.progress.validation, np.nan),
    )
    files = dict.fromkeys(seed.folder.log for seed in plan.variant.stored)
    rows = [row for log in files for row in logs.read(log)]
    return Start(loop.Snapshot(state, progress, _grown(end.reading, blank.reading)), rows)


def _plans(source: Path, methods: Sequence[str], new: NewData, revision: int) -> list[_Plan]:
    plans, datasets = [], {}
    for name, variant in variants.by_method(source, methods).items():
        is_sound = results.sound(variant.results).any()
        old = trained.load(variant, range(len(variant.stored))) if is_sound else None
        if old is None or old.method.joint:
            obstacle = "it needs all tasks' data" if old else "every seed diverged"
            if methods:
                raise UserError(f"{name} can't take another task: {obstacle}")
            print(f"{name} is left out: {obstacle}.")
            continue
        if old.inputs not in datasets:
            datasets[old.inputs] = inputs.load(old.inputs, new.source, new.layout, revision)
        plans.append(_plan(variant, old, datasets[old.inputs], new, revision))
    for folder in () if methods else variants.unfinished([source]):
        print(printable(f"{folder} is left out: it has not finished."))
    if not plans:
        raise UserError(f"no method in {source} can take another task")
    names = [plan.spec.method for plan in plans]
    for key in new.changes:
        if key.partition(".")[0] not in ("train", *names):
            raise UserError(f"{key} is set, but that method is not among {', '.join(names)}")
    for other in plans[1:]:
        if differences := plans[0].spec.differences(other.spec, seeds=True):
            raise UserError(
                f"{names[0]} and {other.spec.method} are not one experiment ({differences[0]}); "
                "choose one, as --method"
            )
    return plans


def train(
    source: Path, root: Path, methods: Sequence[str], new: NewData, run: RunSettings
) -> list[str]:
    """Trains or resumes in `root` the finished methods of `source` on `new`. It names them."""
    if root.resolve().is_relative_to(source.resolve()):
        raise UserError(f"--workdir must lie outside {source}, which stays as it is")
    revisions = (spec.data.revision for spec in workdir.specs(root))
    plans = _plans(source, methods, new, max(revisions, default=DataSettings.revision))
    relative = os.path.relpath(source.resolve(), root.resolve())
    stream, dataset = plans[0].problem.streams[0], plans[0].problem.dataset
    name = new.name if dataset.groups else stream.names[-1]  # The data's file may be renamed.
    origin = {"workdir": relative, "name": name, "layout": new.layout}
    specs = [
        dataclasses.replace(plan.spec, dataset=plan.spec.dataset | {"origin": origin})
        for plan in plans
    ]
    with workdir.claim(root, specs):
        for task in range(plans[0].old.spec.data.num_tasks, len(stream.names)):
            classes = ", ".join(dataset.class_names[label] for label in stream.classes[task])
            print(printable(f"Task {task + 1:<4} {stream.names[task]}: {classes}"))
        for note in dataset.notes:
            print(f"Note      {printable(note)}")
        for line in overview.stored_examples(plans[0].problem, specs):
            print(line)
        print(f"Workdir   {root}\n", flush=True)
        for plan, spec in zip(plans, specs, strict=True):
            target = job.Target(spec.method, spec, RunFolder(root / spec.method))
            past = job.Past(functools.partial(_start, plan), plan.variant.results)
            job.run(job.Job(plan.problem, [target], target.folder, run, past))
        workdir.write_summary(root)
    return [spec.method for spec in specs]


def resume(
    spec: RunSpec, root: Path, layout: str | None, arrays: Arrays | None, run: RunSettings
) -> None:
    """`train`, with the arguments that `spec` has on record."""
    if not (origin := spec.dataset["origin"]):
        raise UserError(f"{root} does not record what it extends; give its `drsjax extend` again")
    if arrays is None and not spec.data.path:
        raise UserError(f"{root} was given arrays; give them again, or an .npz as data.path")
    config = flatten(spec.config())
    changes = {k: v for k, v in config.items() if k.startswith(("train.", f"{spec.method}."))}
    source = local_path(spec.data.path) if arrays is None else arrays
    new = NewData(source, origin["name"], layout or origin["layout"], changes)
    train((root.resolve() / origin["workdir"]).resolve(), root, [spec.method], new, run)


def show(root: Path, methods: Sequence[str]) -> dict[str, Results]:
    """Prints the methods' accuracy on the added tasks, and gives their results."""
    finished = {name: RunFolder(root / name).results() for name in methods}
    terminal.show(terminal.added_tasks(finished), finished)
    return finished
