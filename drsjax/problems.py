"""A problem: what all the methods of an experiment share, with each "auto" decided by the data."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from drsjax import models
from drsjax.data import Dataset, Stream, deal, scenarios
from drsjax.driver import Driver
from drsjax.errors import UserError, naming
from drsjax.methods import METHODS
from drsjax.methods.base import Context, Method, MethodSettings
from drsjax.settings import AUTO, DataSettings, ModelSettings, RunSettings, Section, TrainSettings

_S = TypeVar("_S", bound=Section)


class Problem(NamedTuple):
    dataset: Dataset
    streams: list[Stream]
    context: Context
    data: DataSettings
    model: ModelSettings
    train: TrainSettings

    def method(self, name: str, settings: MethodSettings) -> Method:
        method = METHODS[name].build(self.context, settings)
        if method.needs_task_id and self.data.scenario != "task":
            raise UserError(
                f"{name} can't be {self.data.scenario}-incremental, where no task id is given at "
                f"test time: {method.needs_task_id}"
            )
        return method._replace(mask_old_classes=settings.mask_old_classes)

    def driver(self, method: Method, run: RunSettings) -> Driver:
        return Driver(method, self.dataset, self.streams, self.train, run)


def _decided(section: _S, **choices: Any) -> _S:
    chosen = {key: value for key, value in choices.items() if getattr(section, key) == AUTO}
    return dataclasses.replace(section, **chosen)


def _num_tasks(dataset: Dataset, tasks: str) -> int:
    if tasks == "classes":
        return min(max(len(dataset.class_names) // 2, 1), 10)
    if dataset.groups and tasks in ("given", "people"):
        count = len(dataset.groups.names)
        return count if tasks == "given" else min(count, 10)
    return 10


def _encoder(height: int, width: int) -> str:
    if min(height, width) < 12:
        return "mlp"
    return "small_cnn" if height * width <= 96**2 else "resnet18"


def _epochs(stream: Stream, batch_size: int) -> int:
    """The same for every seed, since it follows the mean size of a task."""
    return int(np.clip(np.ceil(500 * batch_size / stream.sizes()[:, 0].mean()), 5, 100))


def build(
    dataset: Dataset,
    data: DataSettings,
    model: ModelSettings,
    train: TrainSettings,
    seeds: Iterable[int],
) -> Problem:
    data = _decided(data, tasks="given" if dataset.groups else "classes")
    data = _decided(data, num_tasks=_num_tasks(dataset, data.tasks))
    with naming(data.path) if data.path else contextlib.nullcontext():
        streams = [deal(dataset, data, seed) for seed in seeds]
        if dataset.holds_vectors and (train.crop or train.flip):
            raise UserError("feature vectors can't take train.crop or train.flip")
    shape = dataset.x_train.shape[1:]
    model = _decided(model, encoder=_encoder(*shape[:2]))
    train = _decided(train, epochs=_epochs(streams[0], train.batch_size))
    network = models.build(model, shape, scenarios.head_size(streams[0]), data.scenario != "task")
    context = Context(network, data.num_tasks, train.learning_rate)
    return Problem(dataset, streams, context, data, model, train)
