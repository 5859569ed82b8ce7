"""Classifies new examples with one seed of a finished run."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped
from scipy.special import softmax

from drsjax import batch
from drsjax._trees import PyTree, take
from drsjax.data import inputs, scaling, scenarios
from drsjax.data.decoding import files, images
from drsjax.engine import features
from drsjax.errors import UserError, local_path
from drsjax.readouts import fitting
from drsjax.runs import trained
from drsjax.store import results, variants

_BATCH_SIZE, _FILES_AT_ONCE = 128, 1024


class Prediction(NamedTuple):
    """A classifier's answer for some examples.

    Attributes:
        labels: Each example's likeliest class, by name. With `reject`, None is "none of these".
        probabilities: Shaped (example, class). Each row adds up to 1.
        class_names: The name of each column.
    """

    labels: list[str | None]
    probabilities: Float[np.ndarray, "examples classes"]
    class_names: list[str]


class Answer(NamedTuple):
    """One class for one file. `task` is the task that the model was told, or "".

    A `label` of None, which has a probability of NaN, says that the file is of none of the classes.
    """

    file: str
    task: str
    label: str | None
    probability: float


def image_files(paths: Sequence[Path]) -> Iterator[Path]:
    """The paths, with each folder replaced by all the images below it."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        inside = files.on_disk(path, lambda name: name.suffix.lower() in images.SUFFIXES).values()
        if not (below := [file for file in inside if not file.is_dir()]):
            raise UserError(f"{path} has no image files")
        yield from below


class Classifier:
    """One trained learner, with its training's preprocessing. `api.load` makes it.

    Attributes:
        method, seed: Whose weights it has.
        tasks: The names of its tasks, in the order that it learned them.
        needs_task: Whether `predict` must be told the task.
        state: The method's state, as NumPy arrays. That of a built-in one has `params` and `heads`.
    """

    def __init__(self, learner: trained.Trained) -> None:
        self.trained, self._stream = learner, learner.streams[0]
        self.method, self.seed = learner.spec.method, self._stream.seed
        self.tasks = list(self._stream.names)
        self.needs_task = self._stream.scenario == "task" and len(self.tasks) > 1
        self.state = take(learner.end.state, 0)
        self._on_device = jax.device_put(self.state)

        def logits(
            state: PyTree, task_id: Array | None, x: Array, statistics: Array | None
        ) -> Array:
            return learner.method.predict(state, task_id, batch.scale(x, statistics))

        self._head = jax.jit(logits)
        self._extract = features.extractor(learner.context.model, learner.spec.train)
        self.readout = None
        if reading := take(learner.end.reading, 0):
            settings, (_, outputs) = learner.spec.readout, scenarios.components(self._stream)
            self.readout = fitting.best(reading.readouts, settings, settings.kind, outputs)

    def position(self, task: str | int | None) -> int | None:
        """The place in `tasks` of a name, or of a number from 1. It is None for any task."""
        listed = ", ".join(self.tasks)
        if task is None:
            if self.needs_task:
                raise UserError(f"the run is task-incremental, so name the task: one of {listed}")
            return 0 if self._stream.scenario == "task" else None
        if str(task) in self.tasks:
            return self.tasks.index(str(task))
        if str(task).isdecimal() and 1 <= int(task) <= len(self.tasks):
            return int(task) - 1
        raise UserError(f"no task is called {task}; there are {listed}")

    def columns(self, task: int | None) -> dict[str, list[int]]:
        """Each answer's outputs. One output may stand for several classes, and the reverse."""
        stream = self._stream
        named: dict[int, dict[int, str]] = {}
        for position in range(len(self.tasks)) if task is None else [task]:
            for label, output in zip(
                stream.classes[position], stream.outputs[position], strict=True
            ):
                named.setdefault(int(output), {})[int(label)] = self.trained.class_names[label]
        columns: dict[str, list[int]] = {}
        for output, names in sorted(named.items()):
            columns.setdefault(" / ".join(names.values()), []).append(output)
        return columns

    def prepare(self, examples: object) -> Shaped[np.ndarray, "examples height width channels"]:
        """Reads and converts examples once, for several calls of `classify`.

        Args:
            examples: A path, a list of paths, or an array whose first axis is the example.

        Returns:
            The examples in the size, colours and number type of the training data.

        Raises:
            UserError: If a file can't be read, or the examples are not of the model's kind.
        """
        like = self.trained.inputs
        if isinstance(examples, str | os.PathLike):
            examples = [examples]
        listed = examples if isinstance(examples, list | tuple) else ()
        if listed and all(isinstance(example, str | os.PathLike) for example in listed):
            paths = image_files([local_path(example) for example in listed])
            return np.concatenate([inputs.from_file(like, path) for path in paths])
        return inputs.from_array(like, examples, self.trained.spec.data.layout)

    def scores(self, x: np.ndarray, position: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each example's probability of each of `columns`, and its novelty, or NaN for a head."""
        columns, parts, novelty = self.columns(position).values(), [], np.full(len(x), np.nan)
        size = min(_BATCH_SIZE, len(x))
        for start in range(0, len(x), size):
            some = x[start : start + size]
            if self.readout:
                views = self._extract(self.state.params["encoder"], some, self._stream.scaling)
                scores = self.readout.scores(views)
                novelty[start : start + size] = self.readout.novelty(views, scores)
                parts.append(self.readout.logits(scores))
            else:
                parts.append(self._head_logits(np.resize(some, (size, *x.shape[1:])), position))
        logits = np.concatenate(parts, dtype=float)[: len(x)]
        allowed = np.isin(range(logits.shape[1]), np.concatenate(list(columns)))
        shares = softmax(np.where(allowed[None], logits, -np.inf), axis=1)
        return np.stack([shares[:, outputs].sum(axis=1) for outputs in columns], 1), novelty

    def _head_logits(self, x: np.ndarray, position: int | None) -> np.ndarray:
        task_id = position if self._stream.scenario == "task" else None
        (x,), (statistics,) = scaling.for_device([x], [self._stream.scaling])
        return self._head(self._on_device, task_id, x, statistics)

    def classify(
        self, x: np.ndarray, task: str | int | None = None, reject: bool = False
    ) -> Prediction:
        """Classifies the array that `prepare` gave. All else is as in `predict`."""
        if reject and not self.readout:
            raise UserError('only a read-out can answer "none of these", and this run has a head')
        position = self.position(task)
        names, (probabilities, novelty) = list(self.columns(position)), self.scores(x, position)
        best = zip(probabilities.argmax(axis=1), reject & (novelty > 1), strict=True)
        return Prediction([None if far else names[i] for i, far in best], probabilities, names)

    def predict(
        self, examples: object, task: str | int | None = None, reject: bool = False
    ) -> Prediction:
        """Classifies image files, folders of them, or an array of examples as `api.run` takes it.

        Args:
            examples: A path, a list of paths, or an array whose first axis is the example.
            task: Its name, or its number from 1. Only that task's classes then compete.
            reject: Whether an example that is far from every class gets the label None. So does
                one in twenty of the known classes' examples, or more once the features have moved.

        Returns:
            Each example's likeliest class, and its probability of every class.

        Raises:
            UserError: If the task is unknown, or needed and not given, or as in `prepare`.
        """
        self.position(task)
        return self.classify(self.prepare(examples), task, reject)


def load(path: Path, method: str | None, seed: int | None) -> Classifier:
    by_method = variants.by_method(path, [method] if method else [])
    if len(by_method) > 1:
        raise UserError(f"{path} holds {', '.join(by_method)}; choose one, as --method")
    (variant,) = by_method.values()
    seeds, sound = variant.results["seeds"], results.sound(variant.results)
    if seed is not None and seed not in seeds:
        raise UserError(f"{path} has no seed {seed}, only {', '.join(map(str, seeds))}")
    place = int(sound.argmax()) if seed is None else seeds.index(seed)
    if not sound[place]:
        raise UserError(
            f"seed {seeds[place]} of {variant.spec.method} diverged, so it has no model"
        )
    return Classifier(trained.load(variant, [place]))


def answers(
    model: Classifier, paths: Sequence[Path], task: str | int | None, top: int, reject: bool
) -> list[Answer]:
    if top < 1:
        raise UserError(f"top must be at least 1, not {top}")
    told: Sequence[str | int | None]
    told = model.tasks if model.needs_task and task is None else [task]
    names = ["" if (at := model.position(each)) is None else model.tasks[at] for each in told]
    all_files, rows = list(image_files(paths)), []
    for start in range(0, len(all_files), _FILES_AT_ONCE):
        some = all_files[start : start + _FILES_AT_ONCE]
        x = model.prepare(some)
        predictions = [model.classify(x, each, reject) for each in told]
        for place, file in enumerate(some):
            for name, prediction in zip(names, predictions, strict=True):
                shares, classes = prediction.probabilities[place], prediction.class_names
                if prediction.labels[place] is None:
                    rows.append(Answer(str(file), name, None, np.nan))
                best = np.argsort(-shares, kind="stable")[:top]
                rows += [Answer(str(file), name, classes[c], float(shares[c])) for c in best]
    return rows
