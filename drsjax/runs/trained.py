"""Rebuilds a finished run's learners from its folders alone."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from drsjax import models
from drsjax._trees import PyTree
from drsjax.data import Stream
from drsjax.data.inputs import Inputs
from drsjax.engine import problems
from drsjax.errors import UserError, naming
from drsjax.methods import METHODS
from drsjax.methods.base import Method
from drsjax.runs import probe, training
from drsjax.runs.experiment import Experiment
from drsjax.runs.training import Progress
from drsjax.settings import DataSettings, ModelSettings, TrainSettings
from drsjax.store import checkpoints, workdir
from drsjax.store.variants import Source, Variant


class Trained(NamedTuple):
    """A variant's learners. `state` and `progress` go by seed, and the streams have no examples."""

    experiment: Experiment
    method: Method
    inputs: Inputs
    class_names: tuple[str, ...]
    streams: list[Stream]
    state: PyTree
    progress: Progress


def _experiment(variant: Variant, seeds: tuple[int, ...]) -> Experiment:
    name, config = variant.method, variant.results["config"]
    for part, known in ((name, METHODS), (config["model"]["encoder"], models.ENCODERS)):
        if part not in known:
            raise UserError(f"{part} is not part of drsjax; name the file that has it, as --plugin")
    try:
        return Experiment(
            {name: METHODS[name].Settings(**config[name])},
            seeds,
            DataSettings(**config["data"]),
            ModelSettings(**config["model"]),
            TrainSettings(**config["train"]),
        )
    except TypeError as error:
        raise UserError(f"the run has a setting that is unknown here ({error})") from error


def _model_file(source: Source) -> dict[str, Any]:
    path = source.path.with_name("model.json")
    if checkpoints.latest(path.with_name("checkpoints")) is None:
        raise UserError(f"{path.parent} has no checkpoint, so it holds no weights")
    if not path.exists():
        raise UserError(
            f"{path.parent} has no model.json, as before 0.4.0. Give its `drsjax run` command once "
            "more: that writes the file, and trains nothing"
        )
    keys = "inputs", "class_names", "scaling", "task_names", "task_classes", "task_outputs"
    return workdir.read_json(path, *keys)


def _stream(model: dict[str, Any], place: int, seed: int, data: DataSettings) -> Stream:
    classes, outputs = (
        [np.array(own) for own in model[key][place]] for key in ("task_classes", "task_outputs")
    )
    none, scaling = [np.zeros(0, int)] * len(classes), model["scaling"][place]
    names = model["task_names"][place]
    if scaling:  # Before 0.10.0 it had no row of blanks, and the means serve as those.
        scaling = np.array([*scaling, scaling[0]][:3])
    tasks = classes, none, none, none, names
    return Stream(seed, *tasks, data.scenario, outputs, None, scaling, data.head_multiple)


def load(variant: Variant, places: list[int]) -> Trained:
    """The learners of the variant's seeds at `places`."""
    sources = [variant.sources[place] for place in places]
    with naming(sources[0].path.parent):
        experiment = _experiment(variant, tuple(variant.results["seeds"][i] for i in places))
    files = [_model_file(source) for source in sources]
    streams = [
        _stream(file, source.place, seed, experiment.data)
        for file, source, seed in zip(files, sources, experiment.seeds, strict=True)
    ]
    form = files[0]["inputs"]
    encoding = form["encoding"] and tuple(form["encoding"])
    inputs = Inputs(tuple(form["shape"]), encoding, form["from_files"], form["padded"])
    context = problems.build_context(streams[0], inputs.shape, experiment.model, experiment.train)
    method = problems.build_method(variant.method, context, experiment.methods[variant.method], {})
    shapes = problems.state_shapes(method)

    @functools.cache
    def restore(source: Source) -> tuple[PyTree, Progress]:
        count = source.num_seeds
        like = jax.tree.map(lambda a: jax.ShapeDtypeStruct((count, *a.shape), a.dtype), shapes)
        path: Any = checkpoints.latest(source.path.with_name("checkpoints"))
        return training.restore(path, like, training.no_progress(count, context.num_tasks))

    states, parts = [], []
    for source in sources:
        state, progress = restore(source._replace(place=0))
        states.append(jax.tree.map(lambda leaf, i=source.place: leaf[i], state))
        parts.append(progress.of([source.place]))
    test, validation, failed_stage = map(np.concatenate, zip(*(p[2:5] for p in parts), strict=True))
    seconds = sum(part.seconds for part in parts)
    progress = Progress(context.num_tasks, 0, test, validation, failed_stage, seconds)
    state = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
    if all(source.path.with_name(probe.NAME).exists() for source in sources):
        by_seed = probe.logits(method, state, inputs.shape, streams[0])
        for source, logits, stage in zip(sources, by_seed, failed_stage, strict=True):
            if stage < 0:
                probe.check(source.path.parent, source.place, logits)
    class_names = tuple(files[0]["class_names"])
    return Trained(experiment, method, inputs, class_names, streams, state, progress)
