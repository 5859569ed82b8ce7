"""Saves and restores a pytree of arrays. Only this module imports Orbax.

A checkpoint is a folder named by its step. Orbax writes it under another name and renames it, so
a folder with a number for a name was once whole, and the highest is whole now.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from drsjax.curvature import by_name
from drsjax.errors import UserError

FORMAT = 1


def latest(folder: Path) -> Path | None:
    steps = [path for path in folder.glob("*") if path.name.isdecimal()]
    return max(steps, key=lambda path: int(path.name), default=None)


def prune(folder: Path) -> None:
    """Removes older checkpoints, and saves that were cut short."""
    keep = latest(folder)
    for path in folder.glob("[0-9]*"):
        if path != keep and path.name.split(".orbax-checkpoint-tmp")[0].isdecimal():
            shutil.rmtree(path)


def save(folder: Path, step: int, tree: Any) -> None:
    arrays = {name: np.asarray(leaf) for name, leaf in by_name(tree).items()}
    folder.mkdir(exist_ok=True)
    context = ocp.Context()
    context.array.saving.use_compression = False  # Weights barely compress.
    with context:
        ocp.save(folder.absolute() / str(step), {**arrays, "format": np.asarray(FORMAT)})
    prune(folder)


@contextlib.contextmanager
def saver(folder: Path) -> Iterator[Callable[[int, Any], None]]:
    """Gives `save(step, tree)`, which writes in the background; `tree` must then stay as it is.

    Each call, and the context's end, waits for the save before it and raises what that raised.
    """
    pending: list[Future[None]] = []

    def wait() -> None:
        while pending:
            pending.pop().result()

    with ThreadPoolExecutor(1) as writer:

        def start(step: int, tree: Any) -> None:
            wait()
            pending.append(writer.submit(save, folder, step, tree))

        yield start
        wait()


def restore(path: Path, like: Any) -> Any:
    """The checkpoint at `path`, which must have the names, shapes and types of `like`."""
    try:
        stored = ocp.load(path.absolute())
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise UserError(f"{path} is damaged and can't be read ({type(error).__name__})") from error
    if stored.get("format") != FORMAT:
        raise UserError(f"{path} has checkpoint format {stored.get('format')}; upgrade drsjax")
    leaves = []
    for name, leaf in by_name(like).items():
        if name not in stored or np.shape(stored[name]) != np.shape(leaf):
            raise UserError(f"{path} does not fit this run: {name} is missing or has another shape")
        leaves.append(np.array(stored[name], getattr(leaf, "dtype", type(leaf))))
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
