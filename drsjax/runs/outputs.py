"""Writes the files that begin and finish a method's folder. docs/outputs.md describes them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from drsjax._trees import PyTree
from drsjax.data import inputs
from drsjax.engine.problems import Problem
from drsjax.methods.base import MethodSettings
from drsjax.reporting import drawing, figures
from drsjax.runs import probe
from drsjax.settings import RunSettings
from drsjax.store import board, logs, results, workdir
from drsjax.store.results import Results


def is_finished(folder: Path) -> bool:
    return (folder / "results.json").exists()


def write_model(folder: Path, problem: Problem) -> None:
    """model.json: all that it takes to use the weights without the data."""
    streams = problem.streams
    content = {
        "inputs": inputs.of(problem.dataset, problem.data.name)._asdict(),
        "class_names": problem.dataset.class_names,
        "scaling": [None if s.scaling is None else s.scaling.tolist() for s in streams],
        "task_names": [s.names for s in streams],
        "task_classes": [[own.tolist() for own in s.classes] for s in streams],
        "task_outputs": [[own.tolist() for own in s.outputs] for s in streams],
    }
    workdir.write_json(folder / "model.json", content)


def write_probe(
    folder: Path, problem: Problem, name: str, settings: MethodSettings, state: PyTree
) -> None:
    """probe.json, if the method or the encoder is the user's own."""
    if probe.is_needed(name, problem.model.encoder):
        method, shape = problem.method(name, settings), problem.context.model.image_shape
        probe.write(folder, probe.logits(method, state, shape, problem.streams[0]))


def begin(folder: Path, run: Mapping[str, Any], problem: Problem, settings: RunSettings) -> bool:
    """Writes whatever is missing that takes no training, and says whether any training is left."""
    folder.mkdir(exist_ok=True)
    if not (folder / "run.json").exists():
        workdir.write_json(folder / "run.json", run)
    if not (folder / "model.json").exists():
        write_model(folder, problem)
    if not is_finished(folder):
        return True
    print(f"{folder.name} is already finished.", flush=True)
    if settings.tensorboard:
        found = workdir.read_json(folder / "results.json")
        with board.mirror(folder / logs.NAME, logs.of_seeds(found["seeds"], folder)) as show:
            show(results.array(found["accuracy"]), results.array(found["validation"]["accuracy"]))
    return False


def finish(folder: Path, found: Results, seconds: float, picture: bool = True) -> None:
    if picture:
        matrix = figures.matrices({found["method"]: found})
        workdir.write_bytes(folder / "accuracy.png", drawing.render(matrix))
    workdir.write_json(folder / "timing.json", {"seconds": round(seconds, 1)})
    workdir.write_json(folder / "results.json", found)  # last: it marks the method finished


def summarise(root: Path, methods: Sequence[str]) -> tuple[dict[str, Results], dict[str, Any]]:
    """Writes summary.json. Gives the results of `methods`, and the scores of all in `root`."""
    finished = results.read_all(root)
    summary = results.summarise({name: finished[name] for name in (*methods, *finished)})
    workdir.write_json(root / "summary.json", {"methods": dict(sorted(summary.items()))})
    return {name: finished[name] for name in methods}, summary
