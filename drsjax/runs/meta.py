"""Meta-training: an ordinary run on episodes of other classes, whose end the stream starts from."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from drsjax import data
from drsjax.data import Dataset, Stream, inputs
from drsjax.data.dataset import members
from drsjax.engine import loop, problems
from drsjax.engine.driver import Driver
from drsjax.engine.loop import Snapshot
from drsjax.engine.problems import Problem
from drsjax.engine.schedule import Traced
from drsjax.errors import UserError, naming
from drsjax.methods.base import Method, MethodSettings
from drsjax.methods.parts.episodes import MetaSettings
from drsjax.runs import recording
from drsjax.runs.recording import Label
from drsjax.settings import DataSettings, RunSettings, TrainSettings
from drsjax.store.folder import RunFolder

# An image that two datasets share by chance, such as a blank one, shows no overlap.
_MAX_SHARED = 0.01


def _check_disjoint(problem: Problem, meta: Dataset, x: np.ndarray, name: str) -> None:
    def words(dataset: Dataset) -> set[str]:
        return {label.lower() for label in dataset.class_names if not label.isdecimal()}

    ours = {hash(image.tobytes()) for image in problem.dataset.x_train}
    copies = sum(hash(image.tobytes()) in ours for image in x)
    if common := sorted(words(meta) & words(problem.dataset)):
        overlap = f"the class {common[0]}"
    elif name == problem.data.name != "custom":
        overlap = "its dataset"
    elif copies > _MAX_SHARED * min(len(x), len(ours)):
        overlap = f"{copies:,} images"
    else:
        return
    raise UserError(f"shares {overlap} with the stream, but meta-training needs other classes")


def source(settings: MetaSettings) -> DataSettings:
    """Its splits are joined again, so copies need not be kept on one side as in revision 2."""
    return DataSettings(settings.meta_data, settings.meta_path, revision=1)


def groups(problem: Problem, name: str, settings: MetaSettings, cached: bool = False) -> Dataset:
    """The meta-training data in the stream's form. An example is 2 x shots images of one class."""
    like, size = inputs.of(problem.dataset, problem.data.name), 2 * settings.shots
    with naming(f"{name}.meta_data {settings.meta_data} (see also {name}.meta_path)"):
        meta = data.load(source(settings), cached=cached)
        x = np.concatenate([meta.x_train, meta.x_test])
        y = np.concatenate([meta.y_train, meta.y_test])
        x = inputs.conform(like, x, "it", meta.from_files)
        _check_disjoint(problem, meta, x, settings.meta_data)
        if settings.meta_invert and x.dtype != np.uint8:
            raise UserError("meta_invert needs 8-bit images")
        shuffled = map(np.random.RandomState(0).permutation, members(y, len(meta.class_names)))
        picks = np.concatenate([ids[len(ids) % size :].reshape(-1, size) for ids in shuffled])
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


def train(
    problem: Problem,
    name: str,
    settings: MethodSettings,
    traced: Sequence[Traced],
    folder: RunFolder,
    run: RunSettings,
    labels: Sequence[Label],
) -> Snapshot:
    """Does or resumes the meta-training of the run in `folder`, and gives that run's start."""
    assert isinstance(settings, MetaSettings)
    dataset = groups(problem, name, settings, run.cache_data)
    classes, count, none = [np.arange(len(dataset.class_names))], len(dataset.y_train), np.arange(0)
    task = classes, [np.arange(count)], [none], [none], ["meta"]
    streams = [Stream(s.seed, *task, "task", classes, None, s.scaling) for s in problem.streams]
    epochs = -(-settings.meta_steps * settings.ways // count)
    rate, precision = problem.train.learning_rate, problem.train.precision
    budget = TrainSettings(epochs, settings.ways, rate, precision=precision)

    def build(values: Traced) -> Method:
        method = problems.build_method(name, problem.context, settings, values)
        return _learner(method, problem.image_shape[0])

    driver = Driver(build, dataset, streams, traced, budget, run)
    no_boards = dataclasses.replace(run, tensorboard=False)
    end = recording.train(driver, RunFolder(folder.meta), no_boards, labels)
    progress = loop.no_progress(len(streams), problem.context.num_tasks)._replace(
        failed_stage=end.progress.failed_stage, seconds=end.progress.seconds
    )
    return Snapshot(end.state, progress)
