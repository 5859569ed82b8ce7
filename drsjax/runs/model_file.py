"""model.json: all that it takes to use a run's weights without its data."""

from typing import NamedTuple

import numpy as np

from drsjax.data import Stream, inputs
from drsjax.data.inputs import Inputs
from drsjax.engine.problems import Problem
from drsjax.errors import UserError
from drsjax.store.files import read_json, write_json
from drsjax.store.folder import RunFolder
from drsjax.store.spec import RunSpec


class ModelFile(NamedTuple):
    """Its content. The streams, one for each seed, have no examples."""

    inputs: Inputs
    class_names: tuple[str, ...]
    streams: list[Stream]


def write(folder: RunFolder, problem: Problem) -> None:
    streams = problem.streams
    content = {
        "inputs": inputs.of(problem.dataset, problem.data.name)._asdict(),
        "class_names": problem.dataset.class_names,
        "scaling": [None if s.scaling is None else s.scaling.tolist() for s in streams],
        "task_names": [s.names for s in streams],
        "task_classes": [[classes.tolist() for classes in s.classes] for s in streams],
        "task_outputs": [[outputs.tolist() for outputs in s.outputs] for s in streams],
    }
    write_json(folder.model_file, content)


def read(folder: RunFolder, spec: RunSpec) -> ModelFile:
    if not folder.model_file.exists():
        raise UserError(
            f"{folder.path} has no model.json. `drsjax resume` on its workdir writes the file from "
            "the data"
        )
    content, streams = read_json(folder.model_file), []
    for place, seed in enumerate(spec.seeds):
        names, scaling = content["task_names"][place], content["scaling"][place]
        no_examples = [np.zeros(0, int)] * len(names)
        stream = Stream(
            seed=seed,
            classes=list(map(np.array, content["task_classes"][place])),
            train=no_examples,
            validation=no_examples,
            test=no_examples,
            names=names,
            scenario=spec.data.scenario,
            outputs=list(map(np.array, content["task_outputs"][place])),
            pixels=None,
            scaling=scaling and np.array(scaling),
            head_multiple=spec.data.head_multiple,
        )
        streams.append(stream)
    form = content["inputs"]
    encoding = form["encoding"] and tuple(form["encoding"])
    like = Inputs(tuple(form["shape"]), encoding, form["from_files"], form["padded"])
    return ModelFile(like, tuple(content["class_names"]), streams)
