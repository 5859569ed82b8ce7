"""A problem: what all the methods of an experiment share, with each "auto" decided by the data."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from drsjax import augmentation, models
from drsjax._trees import PyTree, num_bytes
from drsjax.data import Dataset, Stream, deal, scenarios
from drsjax.data.dataset import host_bytes
from drsjax.engine import reading
from drsjax.engine.driver import Driver
from drsjax.engine.schedule import Traced
from drsjax.errors import UserError, naming
from drsjax.methods import METHODS
from drsjax.methods.base import Context, Images, Logits, Method, MethodSettings
from drsjax.settings import (
    AUTO,
    DataSettings,
    ModelSettings,
    ReadoutSettings,
    RunSettings,
    Section,
    TrainSettings,
)

_HEAD_ALONE = ReadoutSettings("head")
_RATE = "train.learning_rate"


def for_method(context: Context, settings: MethodSettings) -> Context:
    """The context with the model that these settings ask for."""
    if settings.latent:
        return context
    return context._replace(model=context.model.rebuild(latent=False))


def _over_turns(method: Method, state: PyTree, task_id: Array | None, images: Images) -> Logits:
    predict = functools.partial(method.predict, state, task_id)
    return augmentation.over_turns(jax.lax.map(predict, augmentation.all_turns(images)))


def build_method(name: str, context: Context, settings: MethodSettings, traced: Traced) -> Method:
    """The method, with the values of `traced` in place of its own and of the learning rate."""
    changes = dict(traced)
    context = context._replace(learning_rate=changes.pop(_RATE, context.learning_rate))
    settings = dataclasses.replace(settings, **changes)
    method = METHODS[name].build(for_method(context, settings), settings)
    if context.train.rotations:
        method = method._replace(predict=functools.partial(_over_turns, method))
    if method.mask_old_classes is None:
        return method._replace(mask_old_classes=settings.mask_old_classes)
    if settings.mask_old_classes not in (method.mask_old_classes, type(settings).mask_old_classes):
        raise UserError(
            f"{name}.mask_old_classes can't be {settings.mask_old_classes}: the method sets it"
        )
    return method


def traced(train: TrainSettings, settings: MethodSettings) -> Traced:
    return {_RATE: train.learning_rate, **settings.traced()}


def state_bytes(method: Method) -> int:
    return num_bytes(jax.eval_shape(method.init, jax.random.key(0)))


def build_context(
    stream: Stream, shape: tuple[int, ...], model: ModelSettings, train: TrainSettings
) -> Context:
    head_size = scenarios.head_size(stream) * train.num_turns
    network = models.build(model, shape, head_size, stream.scenario != "task")
    return Context(network, len(stream.classes), train.learning_rate, train)


class Problem(NamedTuple):
    dataset: Dataset
    streams: list[Stream]
    context: Context
    data: DataSettings
    model: ModelSettings
    train: TrainSettings
    readout: ReadoutSettings = _HEAD_ALONE

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.dataset.x_train.shape[1:]

    def read_by(self, readout: ReadoutSettings) -> Problem:
        is_task_known = self.data.scenario == "task"
        readout = _decided(readout, kind="head" if is_task_known else "gaussian")
        if is_task_known and readout.kind != "head":
            raise UserError(f"readout.kind={readout.kind} needs data.scenario=class or domain")
        if readout.kind == "ridge" and not readout.random_features:
            raise UserError("readout.kind=ridge needs readout.random_features, such as 4096")
        return self._replace(readout=_HEAD_ALONE if readout.kind == "head" else readout)

    def reader(self, name: str, settings: MethodSettings) -> reading.Reader | None:
        method = build_method(name, self.context, settings, {})
        blank = reading.blank(self.readout, self.context, method, self.streams[0])
        return blank and reading.Reader(self.readout, self.context, self.dataset, blank)

    def seed_bytes(self, name: str, settings: MethodSettings) -> int:
        reader = self.reader(name, settings)
        return state_bytes(self.method(name, settings)) + num_bytes(reader and reader.blank)

    def method(self, name: str, settings: MethodSettings) -> Method:
        """The method, if it suits the problem."""
        method = build_method(name, self.context, settings, {})
        if method.needs_task_id and self.data.scenario != "task":
            raise UserError(
                f"{name} can't be {self.data.scenario}-incremental, where no task id is given at "
                f"test time: {method.needs_task_id}"
            )
        by_its_head = self.data.scenario == "class" and self.readout.kind == "head"
        if method.mask_old_classes and by_its_head and self.data.revision > 1:
            self._check_classes_compete(name, method)
        return method

    def _check_classes_compete(self, name: str, method: Method) -> None:
        stream = self.streams[0]
        for task, classes, examples in zip(stream.names, stream.classes, stream.train, strict=True):
            if len(classes) == 1 and len(examples) and not method.joint:
                raise UserError(
                    f"task {task} has one class, from which {name} would learn nothing: its loss "
                    "compares a task's own classes. Give each task two or more"
                )

    def check_fits(self, name: str, settings: MethodSettings) -> None:
        """Refuses a method whose states alone, with a checkpoint's copy, would fill the host."""
        needed = 2 * len(self.streams) * self.seed_bytes(name, settings)
        if needed > host_bytes():
            raise UserError(
                f"{name} needs over {needed / 2**30:,.1f} GiB for these seeds, and this machine "
                f"has {host_bytes() / 2**30:.1f}; use fewer seeds or a smaller network"
            )

    def chance(self) -> Float[np.ndarray, "seeds tasks"]:
        """The accuracy of the best guess: on the test split or, without one, in training."""
        labels, split = self.dataset.y_test, "test"
        if not any(map(len, self.streams[0].test)):
            labels, split = self.dataset.y_train, "train"
        return np.array(
            [scenarios.chance_by_task(s, labels, getattr(s, split)) for s in self.streams]
        )

    def driver(
        self, name: str, settings: MethodSettings, run: RunSettings, each: Sequence[Traced] = ()
    ) -> Driver:
        """`each` gives every stream its own continuous settings."""
        each = each or [traced(self.train, settings)] * len(self.streams)
        build = functools.partial(build_method, name, self.context, settings)
        reader = self.reader(name, settings)
        return Driver(build, self.dataset, self.streams, each, self.train, run, reader)


def _decided[S: Section](section: S, **choices: object) -> S:
    chosen = {key: value for key, value in choices.items() if getattr(section, key) == AUTO}
    return dataclasses.replace(section, **chosen)


def _num_tasks(dataset: Dataset, tasks: str) -> int:
    if tasks == "classes":
        return min(max(len(dataset.class_names) // 2, 1), 10)
    if tasks in ("given", "people"):
        count = len(dataset.groups.names) if dataset.groups else 1
        return count if tasks == "given" else min(count, 10)
    return 10


def _encoder(height: int, width: int) -> str:
    if min(height, width) < 12:
        return "mlp"
    return "small_cnn" if height * width <= 96**2 else "resnet18"


def auto_epochs(sizes: np.ndarray, batch_size: int) -> int:
    """What "auto" is under `data.revision` 1: one number for all tasks, by their mean size."""
    return int(np.clip(np.ceil(500 * batch_size / sizes[:, 0].mean()), 5, 100))


def auto_budget(train: TrainSettings) -> TrainSettings:
    """What "auto" epochs are: a budget that follows each task's own size."""
    return dataclasses.replace(train, epochs=5, min_steps=train.min_steps or 500)


def check_augmentation(dataset: Dataset, data: DataSettings, train: TrainSettings) -> None:
    asked = [key for key in ("crop", "flip", "distortion", "rotations") if getattr(train, key)]
    if dataset.holds_vectors and asked:
        raise UserError(f"feature vectors can't take train.{asked[0]}")
    if data.tasks in ("permuted", "rotated") and (train.distortion or train.rotations):
        raise UserError(f"data.tasks={data.tasks} can't take train.{asked[-1]}")
    if train.rotations and len(set(dataset.x_train.shape[1:3])) > 1:
        raise UserError("train.rotations needs square images; set data.image_size")


def build(
    dataset: Dataset,
    data: DataSettings,
    model: ModelSettings,
    train: TrainSettings,
    seeds: Sequence[int],
) -> Problem:
    data = _decided(data, tasks="given" if dataset.groups else "classes")
    data = _decided(data, num_tasks=_num_tasks(dataset, data.tasks))
    data = dataclasses.replace(data, output_multiple=data.head_multiple)
    with naming(data.path) if data.path else contextlib.nullcontext():
        dealt = {seed: deal(dataset, data, seed) for seed in set(seeds)}
        streams = [dealt[seed] for seed in seeds]
        check_augmentation(dataset, data, train)
    shape = dataset.x_train.shape[1:]
    model = _decided(model, encoder=_encoder(*shape[:2]))
    if data.revision == 1:
        sizes = streams[0].sizes()[: 1 if data.tasks == "given" else None]
        train = _decided(train, epochs=auto_epochs(sizes, train.batch_size))
    elif str(train.epochs) == AUTO:
        train = auto_budget(train)
    context = build_context(streams[0], shape, model, train)
    return Problem(dataset, streams, context, data, model, train)


def _blind(dataset: Dataset, x_test: np.ndarray, y_test: np.ndarray) -> Dataset:
    groups = dataset.groups and dataset.groups._replace(test=dataset.groups.train[: len(y_test)])
    return dataset._replace(x_test=x_test, y_test=y_test, groups=groups, num_test_copies=0)


def build_blind(
    dataset: Dataset,
    data: DataSettings,
    model: ModelSettings,
    train: TrainSettings,
    seeds: Sequence[int],
) -> Problem:
    """`build`, but nothing of the test split gets in, not even which classes it has.

    Training examples stand in for it while the tasks are dealt. The problem has no test examples.
    """
    size = len(dataset.y_train) - dataset.num_validation
    stand_in = _blind(dataset, dataset.x_train[:size], dataset.y_train[:size])
    problem = build(stand_in, data, model, train, seeds)
    streams = [s._replace(test=[task[:0] for task in s.test]) for s in problem.streams]
    # Padding is read from the first example, so there must be one.
    dataset = _blind(dataset, dataset.x_train[:1], dataset.y_train[:1])
    return problem._replace(dataset=dataset, streams=streams)
