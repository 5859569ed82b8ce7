"""What a person sees before any training: the opening lines, the tasks and their contact sheet."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from drsjax import batch
from drsjax._registry import DATASETS
from drsjax.data import labels, scaling, stream
from drsjax.data.dataset import members
from drsjax.engine import placement
from drsjax.engine.problems import Problem
from drsjax.errors import printable
from drsjax.methods.base import Method
from drsjax.reporting import drawing, tables
from drsjax.runs.experiment import method_settings
from drsjax.store.migrations import Json
from drsjax.store.spec import RunSpec

_KINDS = {
    "classes": "of different classes",
    "given": "as the data gives them",
    "shards": "that are i.i.d. shards, with no shift between them",
    "people": "of different people",
    "permuted": "of differently permuted pixels",
    "rotated": "of differently rotated images",
}
_LISTED_CLASSES, _SHEET_ROWS, _SHEET_COLUMNS = 100, 100, 10
_MIN_AVERAGED, _MAX_AVERAGED = 5, 1000  # distinct examples in a class's mean


def notes(problem: Problem, description: Json) -> list[str]:
    texts, first = list(problem.dataset.notes), problem.streams[0]
    if description["official_size"] is False:
        source = DATASETS[description["name"]]
        examples = f" and {source.num_examples:,} images" if source.num_examples else ""
        texts.append(
            f"This copy is not the official set, which has {source.num_classes} classes{examples}."
        )
    least = np.min([tasks.sizes() for tasks in problem.streams], axis=(0, 1))
    if (least < problem.data.task_sizes)[: 3 if description["num_test"] else 2].any():
        texts.append(
            "The data does not fill every task: some have only {:,} training, {:,} validation "
            "or {:,} test examples.".format(*least)
        )
    if problem.data.tasks == "given" and sum(map(len, first.classes)) > description["num_classes"]:
        texts.append("Some labels recur in several tasks. Each counts as one class.")
    if first.scenario == "task" and min(map(len, first.classes)) == 1:
        texts.append("A task with one class always scores 100%. Lower data.num_tasks.")
    if problem.data.name == "custom" and (alike := labels.lookalikes(problem.dataset.class_names)):
        texts.append(f"{' and '.join(map(repr, alike))} count as different classes.")
    if problem.data.revision == 1:
        texts.append(
            "This workdir keeps data.revision=1, the rules before 0.10.0, which may put copies "
            "of an example on both sides of a split. Start another workdir for today's rules."
        )
    return [f"Note      {printable(note)}" for note in texts]


def _methods(problem: Problem, specs: Sequence[RunSpec]) -> dict[str, Method]:
    return {spec.method: problem.method(spec.method, method_settings(spec)) for spec in specs}


def stored_examples(problem: Problem, specs: Sequence[RunSpec]) -> list[str]:
    """A line for each method whose checkpoints hold training examples."""
    counts = {name: method.stored_examples for name, method in _methods(problem, specs).items()}
    return [
        f"Note      {name} stores up to {count:,} training examples in the workdir's checkpoints."
        for name, count in counts.items()
        if count
    ]


def summary(problem: Problem, description: Json) -> list[str]:
    """The lines on the data, the scenario and the training."""
    data = problem.data
    sizes = "{num_classes} classes, {num_train:,} training and {num_test:,} test".format(
        **description
    )
    shape = description["image_shape"]
    kind = (
        f"vectors of {shape[2]}"
        if problem.dataset.holds_vectors
        else "images, {}x{}x{}".format(*shape)
    )
    tasks = f"{data.num_tasks} tasks {_KINDS[data.tasks]}" if data.num_tasks > 1 else "1 task"
    chance, train = np.nanmean(problem.chance()), problem.train
    more = f", or more to reach {train.min_steps} steps a task" if train.min_steps else ""
    return [
        f"Data      {description['name']}: {sizes} {kind}",
        f"Scenario  {data.scenario}-incremental, {tasks}, chance {chance:.1%}",
        f"Training  {problem.model.encoder}, epochs {train.epochs}{more}",
        *([] if data.scenario == "task" else [f"Read-out  {problem.readout.kind}"]),
    ]


def header(problem: Problem, specs: Sequence[RunSpec]) -> str:
    needs = {name: ", ".join(method.needs()) for name, method in _methods(problem, specs).items()}
    lines = [
        f"Methods   {', '.join(needs)}",
        *(f"Needs     {name}: {text}" for name, text in needs.items() if text),
        *summary(problem, specs[0].dataset),
        f"Seeds     {', '.join(map(str, specs[0].seeds))}",
        f"Device    {placement.device_name()}",
        *notes(problem, specs[0].dataset),
        *stored_examples(problem, specs),
    ]
    return "\n".join(lines)


def _class_name(problem: Problem, label: int) -> str:
    """Past Cyrillic, the sheet's font may draw boxes, so the class's id goes with its name."""
    name = problem.dataset.class_names[label]
    return f"{name} #{label}" if max(name, default="") > "\u052f" else name


def task_table(problem: Problem) -> str:
    """The first seed's tasks."""
    first, rows = problem.streams[0], []
    for name, sizes, classes in zip(first.names, first.sizes(), first.classes, strict=True):
        listed = ", ".join(_class_name(problem, label) for label in classes[:_LISTED_CLASSES])
        more = ", ..." if len(classes) > _LISTED_CLASSES else ""
        rows.append([name, *map(tables.Number, (*sizes, len(classes))), listed + more])
    headers = "Task", "Train", "Validation", "Test", "Classes", "Names"
    return tables.plain(tables.Table(headers, rows, f"The tasks of seed {first.seed}:"))


def _as_shown(problem: Problem, task: int, x: np.ndarray) -> np.ndarray:
    """8-bit images, as the task arranges them."""
    first = problem.streams[0]
    (x,), (statistics,) = scaling.for_device([x], [first.scaling])
    if first.pixels is not None:
        x = np.asarray(batch.rearrange(x, first.pixels[[task] * len(x)]))
    if x.dtype != np.uint8:
        x = np.asarray(np.clip(127.5 + 64 * batch.scale(x, statistics), 0, 255), np.uint8)
    return x


def examples(problem: Problem, task: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of a task's training images, as it arranges them, and their classes, each in turn."""
    first, dataset = problem.streams[0], problem.dataset
    shuffled = stream.random(first.seed, stream.Purpose.SAMPLE, task).permutation(first.train[task])
    turns = np.empty(len(shuffled), int)
    for places in members(dataset.y_train[shuffled], 0):
        turns[places] = np.arange(len(places))
    chosen = shuffled[np.argsort(turns, kind="stable")[:_SHEET_COLUMNS]]
    chosen = chosen[np.argsort(dataset.y_train[chosen], kind="stable")]
    return _as_shown(problem, task, dataset.x_train[chosen]), dataset.y_train[chosen]


def class_means(problem: Problem, task: int) -> tuple[np.ndarray, np.ndarray]:
    """The same with each class's mean. A class so small that it would show an example is grey."""
    first, dataset = problem.streams[0], problem.dataset
    classes, train = first.classes[task][:_SHEET_COLUMNS], first.train[task]
    if dataset.copy_ids is not None:
        train = train[np.unique(dataset.copy_ids[train], return_index=True)[1]]
    means = np.full((len(classes), *dataset.x_train.shape[1:]), 200, np.uint8)
    for mean, label in zip(means, classes, strict=True):
        if len(chosen := train[dataset.y_train[train] == label][:_MAX_AVERAGED]) >= _MIN_AVERAGED:
            image = dataset.x_train[chosen].mean(axis=0, keepdims=True, dtype=float)
            mean[:] = _as_shown(problem, task, image.astype(dataset.x_train.dtype))[0]
    return means, classes


def _picture(x: np.ndarray) -> np.ndarray:
    """An RGB image. A feature vector is folded into a square, and other channels are averaged."""
    if x.shape[:2] == (1, 1):
        side = math.isqrt(x.size - 1) + 1
        x = np.pad(x.ravel(), (0, side**2 - x.size), constant_values=255).reshape(side, side, 1)
    return x if x.shape[2] == 3 else x.mean(axis=2, keepdims=True).astype(np.uint8).repeat(3, 2)


def contact_sheet(problem: Problem, show_examples: bool) -> bytes:
    """A PNG with a row for each of the first seed's tasks: training examples, or class means."""
    draw, title = (examples, "examples") if show_examples else (class_means, "class means")
    first = problem.streams[0]
    num_rows, left, pitch = min(len(first.names), _SHEET_ROWS), -1.4, 1.25
    figure = Figure(figsize=(0.9 * (_SHEET_COLUMNS - left), 0.9 * (pitch * num_rows + 0.5)))
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])

    def label(x: float, y: float, text: str, **style: Any) -> None:
        short = printable(text if len(text) <= 28 else f"{text[:13]}…{text[-14:]}")
        short = textwrap.fill(short, 16)
        axes.text(x, y, short, parse_math=False, usetex=False, **style)

    axes.text(left + 0.1, -0.25, f"Seed {first.seed}: {title}", size=10, weight="bold")
    for task in range(num_rows):
        top = pitch * task
        label(left + 0.1, top + 0.45, first.names[task], size=8, va="center")
        for column, (x, y) in enumerate(zip(*draw(problem, task), strict=True)):
            picture = _picture(x)
            height, width = 0.9 * np.array(picture.shape[:2]) / max(picture.shape[:2])
            box = column, column + width, top + height, top
            axes.imshow(picture, extent=box, interpolation="nearest", aspect="auto")
            label(column + 0.45, top + 0.94, _class_name(problem, y), size=6, ha="center", va="top")
    axes.set(xlim=(left, _SHEET_COLUMNS), ylim=(pitch * num_rows, -0.5))
    return drawing.render(figure)
