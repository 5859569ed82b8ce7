"""Summaries of R[..., i, j], the accuracy on task j after training task i, for T tasks.

Each is NaN if an entry that it needs is, and where it needs two tasks but there is one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

Accuracy = Float[np.ndarray, "*seeds tasks tasks"]


def just_learned(accuracy: Accuracy) -> np.ndarray:
    """R[j, j], for each task j."""
    return np.diagonal(accuracy, axis1=-2, axis2=-1)


def over_seen_tasks(accuracy: Accuracy) -> np.ndarray:
    """mean_{j <= i} R[i, j], for each task i."""
    seen = np.tri(accuracy.shape[-1], dtype=bool)
    return np.where(seen, accuracy, 0).sum(axis=-1) / seen.sum(axis=-1)


def incremental(accuracy: Accuracy, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """A_T and mean_i A_i, where A_i is the accuracy over all examples of the tasks up to i.

    `sizes` has each task's number of examples, by seed.
    """
    weights = np.tri(accuracy.shape[-1]) * sizes[..., None, :]
    totals = weights.sum(axis=-1)
    right = np.where(weights == 0, 0, weights * accuracy).sum(axis=-1)
    by_stage = right / np.where(totals > 0, totals, np.nan)
    return {"last_accuracy": by_stage[..., -1], "average_accuracy": by_stage.mean(axis=-1)}


def with_nulls(values: np.ndarray) -> Any:
    """As lists for JSON, with None for NaN."""
    return np.where(np.isnan(values), None, values.astype(object)).tolist()  # type: ignore[call-overload]


def _mean_before_last(values: np.ndarray) -> np.ndarray:
    return values[..., :-1].sum(axis=-1) / (values.shape[-1] - 1 or np.nan)


def acc(accuracy: Accuracy) -> np.ndarray:
    """ACC = mean_j R[T, j]."""
    return accuracy[..., -1, :].mean(axis=-1)


def bwt(accuracy: Accuracy) -> np.ndarray:
    """Backward transfer = mean_{j < T} (R[T, j] - R[j, j])."""
    return _mean_before_last(accuracy[..., -1, :] - just_learned(accuracy))


def forgetting(accuracy: Accuracy) -> np.ndarray:
    """Forgetting = mean_{j < T} (max_{j <= i < T} R[i, j] - R[T, j])."""
    earlier = np.tri(accuracy.shape[-1], dtype=bool)
    earlier[-1] = False
    best = np.where(earlier, accuracy, -np.inf).max(axis=-2)
    return _mean_before_last(best - accuracy[..., -1, :])


def fwt(accuracy: Accuracy, single: Accuracy) -> np.ndarray:
    """Forward transfer = mean_j (R[j, j] - S[j, j]), where S is `single`'s on the same seed."""
    return (just_learned(accuracy) - just_learned(single)).mean(axis=-1)


def on_seeds(values: np.ndarray, seeds: Sequence[int], wanted: Sequence[int]) -> np.ndarray:
    """`values`, which go by `seeds`, for the `wanted` ones. It is NaN for a seed that it lacks."""
    by_seed, missing = dict(zip(seeds, values, strict=True)), np.full(values.shape[1:], np.nan)
    return np.array([by_seed.get(seed, missing) for seed in wanted])
