"""Notices when the code of a user's method or encoder no longer computes what it was trained to.

A workdir stores no code. So a run with such a part keeps its logits on a few made-up inputs.
"""

import jax
import numpy as np

from drsjax._registry import BUILT_IN_ENCODERS, BUILT_IN_METHODS
from drsjax._trees import PyTree, take
from drsjax.data import Stream
from drsjax.errors import UserError
from drsjax.methods.base import Method
from drsjax.store.files import read_json, write_json
from drsjax.store.folder import RunFolder

_SIZES = 0.1, 0.5, 1.0, 1.0, 1.0, 2.0  # of the noise in each input
_TOLERANCE = 0.01  # of the largest logit, for other devices and library versions
_RULED_OUT = 1e20  # A logit this large only masks an output.


def is_needed(method: str, encoder: str) -> bool:
    return encoder not in BUILT_IN_ENCODERS or method not in BUILT_IN_METHODS


@jax.default_matmul_precision("highest")
def logits(method: Method, states: PyTree, shape: tuple[int, ...], stream: Stream) -> np.ndarray:
    """By (seed, task, input, output), for the first and the last task. It is 0 where not finite."""
    noise = np.random.RandomState(0).normal(size=(len(_SIZES), *shape))
    inputs = (noise * np.reshape(_SIZES, (-1, 1, 1, 1))).astype(np.float32)
    task_ids = [0, len(stream.classes) - 1] if stream.scenario == "task" else [None]
    predict, num_seeds = jax.jit(method.predict), len(jax.tree.leaves(states)[0])
    values = np.array(
        [[predict(take(states, i), task, inputs) for task in task_ids] for i in range(num_seeds)],
        float,
    )
    return np.where(np.abs(values) < _RULED_OUT, values, 0)


def write(folder: RunFolder, by_seed: np.ndarray) -> None:
    write_json(folder.probe_file, {"logits": by_seed.tolist()})


def check(folder: RunFolder, place: int, now: np.ndarray) -> None:
    """Refuses unless `now` are the stored logits of the folder's seed at `place`."""
    stored = np.array(read_json(folder.probe_file)["logits"][place])
    if stored.shape != now.shape or np.abs(now - stored).max() > _TOLERANCE * np.abs(stored).max():
        raise UserError(
            f"{folder.path} no longer gives the outputs that it stored: the code of its method or "
            "encoder has changed. Use the --plugin that it was trained with, or train it again"
        )
