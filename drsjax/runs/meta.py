"""Meta-training: an ordinary run on episodes of other classes, whose end the stream starts from."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drsjax import data
from drsjax.data import Dataset, Stream, inputs
from drsjax.data.dataset import members
from drsjax.engine import problems
from drsjax.engine.driver import Driver
from drsjax.engine.problems import Problem
from drsjax.engine.programs import Traced
from drsjax.errors import UserError, naming
from drsjax.methods.base import Method
from drsjax.runs import outputs, training
from drsjax.settings import DataSettings, RunSettings
from drsjax.store import checkpoints
from drsjax.store.logs import Label

# An image that two datasets share by chance, such as a blank one, shows no overlap.
_MAX_SHARED = 0.01


def _check_disjoint(problem: Problem, meta: Dataset, x: np.ndarray, name: str) -> None:
    def words(dataset: Dataset) -> set[str]:
        return {own.lower() for own in dataset.class_names if not own.isdecimal()}

    ours = {hash(image.tobytes()) for image in problem.dataset.x_train}
    copies = sum(hash(image.tobytes()) in ours for image in x)
    if common := sorted(words(meta) & words(problem.dataset)):
        found = f"the class {common[0]}"
    elif name == problem.data.name != "custom":
        found = "its dataset"
    elif copies > _MAX_SHARED * min(len(x), len(ours)):
        found = f"{copies:,} images"
    else:
        return
    raise UserError(f"shares {found} with the stream, but meta-training needs other classes")


def groups(problem: Problem, name: str, settings: Any, cached: bool = False) -> Dataset:
    """The meta-training data in the stream's form. An example is 2 x shots images of one class."""
    like, size = inputs.of(problem.dataset, problem.data.name), 2 * settings.shots
    # Its splits are joined again below, so copies need not be kept on one side.
    source = DataSettings(settings.meta_data, settings.meta_path, revision=1)
    with naming(f"{name}.meta_data {settings.meta_data} (see also {name}.meta_path)"):
        meta = data.load(source, cached=cached)
        x, y = (
            np.concatenate([meta.x_train, meta.x_test]),
            np.concatenate([meta.y_train, meta.y_test]),
        )
        x = inputs.conform(like, x, "it", meta.from_files)
        _check_disjoint(problem, meta, x, settings.meta_data)
        if settings.meta_invert and x.dtype != np.uint8:
            raise UserError("meta_invert needs 8-bit images")
        shuffled = map(np.random.RandomState(0).permutation, members(y, len(meta.class_names)))
        picks = np.concatenate([own[len(own) % size :].reshape(-1, size) for own in shuffled])
        if len(set(y[picks[:, 0]])) < 2:
            raise UserError(f"needs two classes of {size} examples or more; lower shots")
    x = (255 - x if settings.meta_invert else x)[picks].reshape(len(picks), -1, *x.shape[2:])
    return Dataset(x, y[picks[:, 0]], x[:1], y[:1], meta.class_names)


def _learner(method: Method, height: int) -> Method:
    """Takes only meta-steps. There is nothing to test, so `predict` just shows broken weights."""
    return Method(
        method.init,
        begin_task=lambda state, _: state,
        step=method.meta_step or method.step,
        end_task=lambda state, *_: state,
        predict=lambda state, task, x: method.predict(state, task, x[:, :height])[:, :1],
        pass_size=1,
    )


def is_due(problem: Problem, name: str, settings: Any, folder: Path) -> bool:
    """Whether the method meta-trains, and its run in `folder` has yet to."""
    begun = outputs.is_finished(folder) or checkpoints.latest(folder / "checkpoints")
    return not begun and problem.method(name, settings).meta_step is not None


def begin(
    problem: Problem,
    name: str,
    settings: Any,
    run: RunSettings,
    folder: Path,
    labels: Sequence[Label],
    each: Sequence[Traced] = (),
) -> None:
    """If the method meta-trains, does or resumes that, and stores it as the run's checkpoint 0."""
    if not is_due(problem, name, settings, folder):
        return
    dataset = groups(problem, name, settings, run.cache_data)
    classes, count = [np.arange(len(dataset.class_names))], len(dataset.y_train)
    task = classes, [np.arange(count)], [np.zeros(0, int)], [np.zeros(0, int)], ["meta"]
    streams = [Stream(s.seed, *task, "task", classes, None, s.scaling) for s in problem.streams]
    epochs = -(-settings.meta_steps * settings.ways // count)
    train = dataclasses.replace(
        problem.train, epochs=epochs, batch_size=settings.ways, crop=0, flip=False, min_steps=0
    )

    def build(traced: Traced) -> Method:
        method = problems.build_method(name, problem.context, settings, traced)
        return _learner(method, problem.dataset.x_train.shape[1])

    each = each or [problems.traced(train, settings)] * len(streams)
    driver = Driver(build, dataset, streams, each, train, run)
    (own := folder / "meta").mkdir(exist_ok=True)
    state, done = training.train(driver, own, dataclasses.replace(run, tensorboard=False), labels)
    progress = training.no_progress(len(streams), problem.context.num_tasks)
    progress = progress._replace(failed_stage=done.failed_stage, seconds=done.seconds)
    checkpoints.save(folder / "checkpoints", 0, {"state": state, "progress": progress})
    shutil.rmtree(own / "checkpoints")
