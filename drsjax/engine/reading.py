"""Keeps each seed's read-outs up with its learner, and scores them. They never affect training."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from drsjax._trees import PyTree
from drsjax.data import Dataset, Stream, scenarios
from drsjax.data.dataset import Ids
from drsjax.engine import features
from drsjax.methods import learner
from drsjax.methods.base import Context, Method
from drsjax.models import Params
from drsjax.readouts import fitting, measures
from drsjax.readouts.fitting import Fitted, Readouts, Views
from drsjax.settings import ReadoutSettings

_MAX_NUMBERS = 2**27  # of features that are held at once: 512 MiB
_MAX_HELD_OUT = 1000
_ONE_IN = 5  # Without a validation split, this share of the training examples stands in for one.


class Reading(NamedTuple):
    """One seed's read-outs. Checkpoints store these fields.

    Attributes:
        encoder: The weights whose features the statistics are of.
        accuracy: By read-out, and for the "head": on the test and on the validation split.
        calibration_error: That of the default read-out, on all test examples after the last task.
        novelty_auroc: How well it told the later tasks' classes from those it knew, half-way.
    """

    readouts: Readouts
    encoder: Params
    accuracy: dict[str, Float[np.ndarray, "2 tasks tasks"]]
    calibration_error: Float[np.ndarray, ""]
    novelty_auroc: Float[np.ndarray, ""]


def blank(
    settings: ReadoutSettings, context: Context, method: Method, stream: Stream
) -> Reading | None:
    """A seed's reading before any task, or None if the head answers alone."""
    if settings.kind == "head":
        return None
    state = jax.eval_shape(method.init, jax.random.key(0))
    if not isinstance(state, learner.State):
        return None
    sizes = len(scenarios.components(stream)[1]), context.train.num_turns
    readouts = fitting.empty(settings, *sizes, features.width(context.model))
    encoder = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), state.params["encoder"])
    shape = 2, context.num_tasks, context.num_tasks
    accuracy = {kind: np.full(shape, np.nan) for kind in ("head", *readouts.trials)}
    return Reading(readouts, encoder, accuracy, np.array(np.nan), np.array(np.nan))


def _thinned(examples: Ids, most: int) -> Ids:
    return examples[:: -(-len(examples) // most) or 1]


class Reader:
    """The read-outs of one method on one dataset. `blank` is any seed's first reading."""

    def __init__(
        self, settings: ReadoutSettings, context: Context, dataset: Dataset, blank: Reading
    ) -> None:
        self.settings, self.blank, self._dataset = settings, blank, dataset
        self._extract = features.extractor(context.model, context.train)
        width = max(len(space.scatter) for space in blank.readouts.statistics.values())
        self._at_once = max(_MAX_NUMBERS // (width * context.train.num_turns), 1)

    def _views(self, encoder: Params, stream: Stream, task: int, x: np.ndarray) -> Views:
        pixels = None if stream.pixels is None else stream.pixels[task]
        return self._extract(encoder, x, stream.scaling, pixels)

    def _pieces(self, examples: Ids) -> list[Ids]:
        """Each is spread over all the examples."""
        count = -(-len(examples) // self._at_once)
        return [examples[start::count] for start in range(count)]

    def _held_out(self, stream: Stream, task: int, share: int) -> tuple[Ids, bool]:
        """Examples to choose settings on, and whether they are training examples."""
        has_validation = any(map(len, stream.validation))
        examples = stream.validation[task] if has_validation else stream.train[task][1::_ONE_IN]
        return _thinned(examples, share), not has_validation

    def _learned(
        self, reading: Reading, encoder: Params, stream: Stream, tasks: Sequence[int]
    ) -> Readouts | None:
        """With the statistics carried over to `encoder`, and the tasks added. None if it broke."""
        x, y, state = self._dataset.x_train, self._dataset.y_train, reading.readouts
        by_task, outputs = scenarios.components(stream)
        is_same = jax.tree.all(jax.tree.map(np.array_equal, encoder, reading.encoder))
        must_carry = state.statistics["plain"].counts.any() and not is_same
        held_views, held_components, borrowed = [], [], False
        for task in tasks:
            component_of = np.full(len(self._dataset.class_names), -1)
            component_of[stream.classes[task]] = by_task[task]
            held, borrowed = self._held_out(stream, task, -(-_MAX_HELD_OUT // len(tasks)))
            for piece in self._pieces(np.setdiff1d(stream.train[task], held)):
                views = self._views(encoder, stream, task, x[piece])
                if not np.isfinite(np.square(views).sum()):
                    return None
                if must_carry:
                    before = self._views(reading.encoder, stream, task, x[piece])
                    state, must_carry = fitting.carried(state, self.settings, before, views), False
                state = fitting.added(state, views, component_of[y[piece]])
            if len(held := held[component_of[y[held]] >= 0]):
                held_views.append(self._views(encoder, stream, task, x[held]))
                held_components.append(component_of[y[held]])
        if not held_views:
            return state
        held_out = np.concatenate(held_views), np.concatenate(held_components)
        state = fitting.tried(state, self.settings, outputs, *held_out)
        return fitting.added(state, *held_out) if borrowed else state

    def _answers(
        self, fitted: dict[str, Fitted], encoder: Params, stream: Stream, task: int, split: str
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Whether each read-out is right on each example, and the default one's confidence."""
        dataset = self._dataset
        x, y = (
            (dataset.x_test, dataset.y_test)
            if split == "test"
            else (dataset.x_train, dataset.y_train)
        )
        is_right: dict[str, list[bool]] = {kind: [] for kind in fitted}
        confidence: list[float] = []
        for piece in self._pieces(getattr(stream, split)[task]):
            views = self._views(encoder, stream, task, x[piece])
            right = scenarios.right_outputs(stream, task, y[piece])
            for kind, readout in fitted.items():
                logits = readout.logits(readout.scores(views))
                is_right[kind].extend(logits.argmax(axis=1) == right)
                if kind == self.settings.kind:
                    confidence.extend(softmax(logits, axis=1).max(axis=1))
        return {kind: np.array(marks) for kind, marks in is_right.items()}, np.array(confidence)

    def _auroc(self, readout: Fitted, encoder: Params, stream: Stream, seen: int) -> float:
        novelty: list[float] = []
        is_known: list[bool] = []
        for task, examples in enumerate(stream.test):
            for piece in self._pieces(_thinned(examples, _MAX_HELD_OUT)):
                views = self._views(encoder, stream, task, self._dataset.x_test[piece])
                novelty.extend(readout.novelty(views, readout.scores(views)))
                right = scenarios.right_outputs(stream, task, self._dataset.y_test[piece])
                is_known.extend(np.isin(right, np.concatenate(stream.outputs[:seen])))
        values, known = np.array(novelty), np.array(is_known, bool)
        return measures.auroc(values[known], values[~known])

    def after(
        self, reading: Reading, state: PyTree, stream: Stream, tasks: range, head: np.ndarray
    ) -> Reading | None:
        """A seed's reading once it has learned `tasks`, or None if its features are not finite.

        `head` is the head's accuracy on the test and the validation split of each task so far.
        """
        encoder, seen = state.params["encoder"], tasks.stop
        if not (readouts := self._learned(reading, encoder, stream, tasks)):
            return None
        outputs, default = scenarios.components(stream)[1], self.settings.kind
        fitted = {k: fitting.best(readouts, self.settings, k, outputs) for k in readouts.trials}
        accuracy, tested = copy.deepcopy(reading.accuracy), []
        accuracy["head"][:, seen - 1, :seen] = head
        for task in range(seen):
            for place, split in enumerate(("test", "validation")):
                is_right, confidence = self._answers(fitted, encoder, stream, task, split)
                for kind, marks in is_right.items():
                    accuracy[kind][place, seen - 1, task] = marks.sum() / (len(marks) or np.nan)
                if split == "test":
                    tested.append((confidence, is_right[default]))
        error = measures.calibration_error(*map(np.concatenate, zip(*tested, strict=True)))
        auroc = reading.novelty_auroc
        if seen == len(stream.classes) // 2 and stream.scenario == "class":
            auroc = np.array(self._auroc(fitted[default], encoder, stream, seen))
        return Reading(readouts, encoder, accuracy, np.array(error), auroc)
