"""Saves and restores a pytree of arrays. Only this module imports Orbax.

A checkpoint is a folder named by its step. Orbax writes it under another name and renames it, so
a folder with a number for a name was once whole, and the highest is whole now.
"""

import contextlib
import logging
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from drsjax._trees import by_name
from drsjax.errors import UserError
from drsjax.store import migrations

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


def _quiet_event_loop(earlier_hook: Callable[[Any], Any]) -> Callable[[Any], None]:
    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            earlier_hook(unraisable)

    return hook


@contextlib.contextmanager
def _one_error(folder: Path) -> Iterator[None]:
    """Turns a failed write into an `OSError`, and frees the room that it took.

    Orbax raises `ValueError`, logs it from each thread, and closes its event loop under the writes
    still pending, each of which then complains.
    """
    logger, hook = logging.getLogger("absl"), sys.unraisablehook

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logger.addFilter(is_news)
    sys.unraisablehook = _quiet_event_loop(hook)
    try:
        yield
    except ValueError as error:
        if not (code := re.search(r"os_error_code='(\d+)'", str(error))):
            raise
        with contextlib.suppress(OSError):
            prune(folder)
        raise OSError(
            f"can't write a checkpoint in {folder}: {os.strerror(int(code[1]))}. Once there is "
            "room, the same command resumes"
        ) from error
    else:  # After a failure the complaints come late, so the hook stays.
        sys.unraisablehook = hook
    finally:
        logger.removeFilter(is_news)


def save(folder: Path, step: int, tree: Any) -> None:
    arrays = {name: np.asarray(leaf) for name, leaf in by_name(tree).items()}
    folder.mkdir(exist_ok=True)
    context = ocp.Context()
    context.array.saving.use_compression = False  # Weights barely compress.
    with context, _one_error(folder):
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
    wanted, leaves = by_name(like), []
    stored = migrations.with_sketches(stored, wanted)
    for name, leaf in wanted.items():
        if name not in stored or np.shape(stored[name]) != np.shape(leaf):
            raise UserError(f"{path} does not fit this run: {name} is missing or has another shape")
        leaves.append(np.array(stored[name], getattr(leaf, "dtype", type(leaf))))
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
