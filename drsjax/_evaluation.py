"""Scores a finished run's classifier on any labelled data."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from drsjax.data import Dataset, inputs
from drsjax.data.dataset import Ids, Images
from drsjax.data.decoding.npz import Arrays
from drsjax.errors import UserError
from drsjax.prediction import Classifier
from drsjax.readouts import measures
from drsjax.store import metrics
from drsjax.store.migrations import FORMAT, Json


def _scored(dataset: Dataset) -> tuple[str, Images, Ids, Ids | None]:
    """The data's own test split if it has one, or else all of it, with any task ids."""
    groups = dataset.groups
    if len(dataset.y_test):
        return "test", dataset.x_test, dataset.y_test, groups and groups.test
    return "all", dataset.x_train, dataset.y_train, groups and groups.train


def _tasks_with(model: Classifier, name: str) -> list[int]:
    known, classes = np.array(model.trained.class_names), model.trained.streams[0].classes
    return [position for position, labels in enumerate(classes) if name in known[labels]]


def _by_task(
    model: Classifier, dataset: Dataset, truth: np.ndarray, task: str | int | None
) -> Iterator[tuple[int | None, np.ndarray]]:
    """The examples for each task that the model is told: by its name in the data, or by class."""
    if task is not None or not model.needs_task:
        yield model.position(task), np.ones(len(truth), bool)
        return
    groups = _scored(dataset)[3]
    if dataset.groups and groups is not None and set(dataset.groups.names) <= set(model.tasks):
        positions = np.array([model.tasks.index(name) for name in dataset.groups.names])[groups]
    else:
        positions = np.zeros(len(truth), int)
        for name in np.unique(truth):
            first, *others = _tasks_with(model, name) or [0]
            if others:
                raise UserError(f"the class {name} is in several tasks, so name one, as --task")
            positions[truth == name] = first
    yield from ((position, positions == position) for position in np.unique(positions).tolist())


def _answer_for(model: Classifier, position: int | None) -> dict[str, str]:
    """By class, the answer that is right. It names several classes if they share an output."""
    stream, columns = model.trained.streams[0], model.columns(position)
    by_output = {output: name for name, outputs in columns.items() for output in outputs}
    return {
        model.trained.class_names[label]: by_output[output]
        for task in (range(len(model.tasks)) if position is None else [position])
        for label, output in zip(stream.classes[task], stream.outputs[task], strict=True)
    }


def _mean(values: np.ndarray) -> float:
    return values.sum() / (len(values) or np.nan)


def evaluate(model: Classifier, source: Path | Arrays, task: str | int | None, layout: str) -> Json:
    dataset = inputs.read(model.trained.inputs, source, layout)
    names, (split, x, y, _) = model.trained.spelled(dataset), _scored(dataset)
    truth = np.array(names)[y]
    is_known = np.isin(truth, model.trained.class_names)
    if not is_known.any():
        example = model.trained.class_names[0]
        raise UserError(f"the model knows none of these classes; it has such names as {example}")

    answers, is_right = np.empty(len(y), object), np.zeros(len(y), bool)
    confidence, novelty = np.zeros((2, len(y)))
    for position, chosen in _by_task(model, dataset, truth, task):
        probabilities, novelty[chosen] = model.scores(x[chosen], position)
        confidence[chosen] = probabilities.max(axis=1)
        answers[chosen] = np.array(list(model.columns(position)))[probabilities.argmax(axis=1)]
        right = _answer_for(model, position)
        is_right[chosen] = answers[chosen] == [right.get(name) for name in truth[chosen]]

    is_far = np.where(np.isnan(novelty), np.nan, novelty > 1)
    figures = {
        "accuracy": is_right.mean(),
        "known_accuracy": is_right[is_known].mean(),
        "calibration_error": measures.calibration_error(confidence[is_known], is_right[is_known]),
        "novelty_auroc": measures.auroc(novelty[is_known], novelty[~is_known]),
        "known_rejected": _mean(is_far[is_known]),
        "unknown_rejected": _mean(is_far[~is_known]),
    }
    present = [names[label] for label in np.unique(y)]
    return {
        "format": FORMAT,
        **{key: metrics.with_nulls(np.asarray(value)) for key, value in figures.items()},
        "split": split,
        "num_examples": len(y),
        "unknown_classes": np.unique(truth[~is_known]).tolist(),
        "by_class": {name: float(is_right[truth == name].mean()) for name in present},
        "confusion": {
            name: dict(Counter(answers[truth == name]).most_common()) for name in present
        },
        "notes": list(dataset.notes),
    }
