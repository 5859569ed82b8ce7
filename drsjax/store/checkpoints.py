"""Saves and restores a pytree of arrays. Only this module imports Orbax.

A checkpoint is a folder named by its step. Orbax writes it under another name and renames it, so
a folder with a number for a name was once whole. Its checksum tells whether it still is.
"""

import contextlib
import hashlib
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

from drsjax._trees import PyTree, by_name
from drsjax.errors import UserError
from drsjax.store import migrations
from drsjax.store.migrations import Arrays


class DamagedError(UserError):
    """A checkpoint that is not what was saved."""


def newest_first(folder: Path) -> list[Path]:
    steps = [path for path in folder.glob("*") if path.name.isdecimal()]
    return sorted(steps, key=lambda path: int(path.name), reverse=True)


def prune(folder: Path, keep: int = 2) -> None:
    """Removes all but the `keep` newest checkpoints, and any save that was cut short."""
    for path in (*newest_first(folder)[keep:], *folder.glob("[0-9]*.orbax-checkpoint-tmp*")):
        shutil.rmtree(path)


def _checksum(arrays: Arrays) -> np.ndarray:
    """The SHA-256 of each array's name, type, shape and bytes, in the order of their names."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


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


def save(folder: Path, step: int, tree: PyTree) -> None:
    arrays = {name: np.asarray(leaf) for name, leaf in by_name(tree).items()}
    arrays["format"] = np.asarray(migrations.FORMAT)
    folder.mkdir(exist_ok=True)
    context = ocp.Context()
    context.array.saving.use_compression = False  # Weights barely compress.
    with context, _one_error(folder):
        ocp.save(folder.absolute() / str(step), arrays | {"sha256": _checksum(arrays)})
    prune(folder)


@contextlib.contextmanager
def saver(folder: Path) -> Iterator[Callable[[int, PyTree], None]]:
    """Gives `save(step, tree)`, which writes in the background; `tree` must then stay as it is.

    Each call, and the context's end, waits for the save before it and raises what that raised.
    """
    pending: list[Future[None]] = []

    def wait() -> None:
        while pending:
            pending.pop().result()

    with ThreadPoolExecutor(1) as writer:

        def start(step: int, tree: PyTree) -> None:
            wait()
            pending.append(writer.submit(save, folder, step, tree))

        yield start
        wait()


def _load(path: Path) -> Arrays:
    try:
        stored = {name: np.asarray(array) for name, array in ocp.load(path.absolute()).items()}
    except MemoryError, PermissionError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise DamagedError(f"{path} is damaged and can't be read") from error
    if "sha256" in stored or stored.get("format") != 1:  # Format 1 has no checksum.
        checksum = stored.pop("sha256", ())
        if not np.array_equal(checksum, _checksum(stored)):
            raise DamagedError(f"{path} is damaged: its arrays do not match its checksum")
    return stored


def restore(path: Path, like: PyTree) -> PyTree:
    """The checkpoint at `path`, which must have the names, shapes and types of `like`."""
    wanted, leaves = by_name(like), []
    stored = migrations.upgraded_arrays(_load(path), wanted, path)
    for name, leaf in wanted.items():
        if name not in stored or stored[name].shape != np.shape(leaf):
            raise UserError(f"{path} does not fit this run: {name} is missing or has another shape")
        is_array = hasattr(leaf, "dtype")
        leaves.append(np.array(stored[name], leaf.dtype) if is_array else stored[name].item())
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def restore_newest(folder: Path, like: PyTree) -> tuple[PyTree | None, list[DamagedError]]:
    """The newest sound checkpoint, or None if there is none at all, and the damage passed over.

    The damaged ones are removed, but only once an older one has loaded.
    """
    prune(folder)
    paths, damage = newest_first(folder), []
    for path in paths:
        try:
            tree = restore(path, like)
        except DamagedError as error:
            damage.append(error)
            continue
        for newer in paths[: len(damage)]:
            shutil.rmtree(newer)
        return tree, damage
    if damage:
        raise UserError(f"{damage[0]}, and no earlier one is sound. Delete {folder} to start again")
    return None, []
