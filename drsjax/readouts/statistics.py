"""What a read-out keeps of the classes: counts, means and scatter.

They merge exactly, so on fixed features neither order nor batching changes them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg

Rows = Float[np.ndarray, "examples width"]

MAX_BY_CLASS = 2**25  # numbers in the classes' own scatters: 128 MiB. Past it, none is kept.


class Statistics(NamedTuple):
    """The scatter is the sum of (x - its class's mean)(x - its class's mean)ᵀ.

    Attributes:
        scatter: Over all the examples.
        by_class: Over each class's, or None.
    """

    counts: Float[np.ndarray, " classes"]
    means: Float[np.ndarray, "classes width"]
    scatter: Float[np.ndarray, "width width"]
    by_class: Float[np.ndarray, "classes width width"] | None

    @property
    def freedom(self) -> float:
        """The pooled scatter's degrees of freedom."""
        return max(float(self.counts.sum() - np.count_nonzero(self.counts)), 1.0)


def empty(num_classes: int, width: int, by_class: bool = True) -> Statistics:
    fits = by_class and num_classes * width**2 <= MAX_BY_CLASS
    return Statistics(
        counts=np.zeros(num_classes),
        means=np.zeros((num_classes, width), np.float32),
        scatter=np.zeros((width, width), np.float32),
        by_class=np.zeros((num_classes, width, width), np.float32) if fits else None,
    )


def added(old: Statistics, rows: Rows, labels: Int[np.ndarray, " examples"]) -> Statistics:
    """With more examples, of new classes or known ones (Chan, Golub and LeVeque 1979)."""
    counts, means, deviations = old.counts.copy(), old.means.copy(), []
    by_class = None if old.by_class is None else old.by_class.copy()
    for label in np.unique(labels):
        members = rows[labels == label]
        mean, share = members.mean(axis=0), len(members) / (counts[label] + len(members))
        gap = mean - means[label]
        deviations.append(np.vstack([members - mean, gap * float(counts[label] * share) ** 0.5]))
        counts[label] += len(members)
        means[label] += share * gap
        if by_class is not None:
            by_class[label] += deviations[-1].T @ deviations[-1]
    stacked = np.vstack([rows[:0], *deviations])
    return Statistics(counts, means, old.scatter + stacked.T @ stacked, by_class)


def shrunk(covariance: np.ndarray, shrinkage: float, unit: float | None = None) -> np.ndarray:
    """covariance + shrinkage unit I. By default `unit` is the mean variance, or 1 if that is 0."""
    result = covariance.copy()
    result.flat[:: len(result) + 1] += shrinkage * (unit or covariance.diagonal().mean() or 1)
    return result


def regress(covariance: np.ndarray, shrinkage: float, targets: np.ndarray) -> np.ndarray:
    """shrunk(covariance)⁻¹ targets"""
    return linalg.cho_solve(linalg.cho_factor(shrunk(covariance, shrinkage)), targets)


def carried(old: Statistics, before: Rows, after: Rows, ridge: float) -> Statistics:
    """Moved as the features of some examples moved, from `before` to `after`.

    The change is regressed on the old features, with a ridge towards no change. What that affine
    map leaves unexplained is added to the scatter.
    """
    centre, change = before.mean(axis=0), after - before
    shift = change.mean(axis=0)
    inputs, change = before - centre, change - shift
    slope = regress(inputs.T @ inputs, ridge, inputs.T @ change)
    residuals = change - inputs @ slope
    noise = residuals.T @ residuals / len(residuals)
    linear = slope + np.eye(len(slope), dtype=slope.dtype)
    means = (old.means + (old.means - centre) @ slope + shift) * (old.counts > 0)[:, None]
    scatter = linear.T @ old.scatter @ linear + old.freedom * noise
    by_class = old.by_class
    if by_class is not None:
        by_class = by_class.copy()
        for label in np.flatnonzero(old.counts):
            by_class[label] = linear.T @ by_class[label] @ linear + (old.counts[label] - 1) * noise
    return Statistics(old.counts, means, scatter, by_class)
