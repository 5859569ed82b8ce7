"""The classifiers that `Statistics` give. In each, all classes are equally likely beforehand.

The mean of n examples is off by chance, which adds e / n to its squared distance from any point,
where e is that of an example from its class's true mean. The scorers that go by distance take
that off again, or a class of few examples would hardly ever win.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from drsjax.readouts.statistics import Rows, Statistics, regress, shrunk

_HALF_TRUSTED = 50  # A class of this many examples gets half of `class_share`.


class Scorer(NamedTuple):
    """An example's score for a class is the sum of two terms. Only the first sets classes apart."""

    by_class: Callable[[Rows], Float[np.ndarray, "examples classes"]]
    common: Callable[[Rows], Float[np.ndarray, " examples"]] = lambda rows: np.zeros(len(rows))


def _squares(rows: Rows) -> Float[np.ndarray, " examples"]:
    return np.einsum("ij,ij->i", rows, rows)


def _whitener(
    covariance: np.ndarray, shrinkage: float, unit: float, freedom: float
) -> tuple[np.ndarray, float]:
    """W with WᵀW = (covariance + shrinkage unit I)⁻¹, and e in that metric.

    Examples that the covariance was not estimated from lie farther out, by 1 / (1 - e / freedom).
    """
    root = linalg.cholesky(shrunk(covariance, shrinkage, unit), lower=True, check_finite=False)
    whitener, _ = linalg.lapack.strtri(root, lower=True)
    within = max(len(root) - shrinkage * unit * float(np.square(whitener).sum()), 0)
    return whitener, within / max(1 - within / freedom, 1e-3)


def _pooled(statistics: Statistics) -> tuple[np.ndarray, float]:
    """The pooled covariance, and its mean variance."""
    covariance = statistics.scatter / statistics.freedom
    return covariance, float(covariance.diagonal().mean()) or 1.0


def _nearest(statistics: Statistics, whitener: np.ndarray, expected: float) -> Scorer:
    """-|W (x - mean)|^2 / 2, for a matrix or a scalar W."""
    centre = statistics.means[statistics.counts > 0].mean(axis=0)  # for the sake of rounding
    transposed = whitener.T
    white_means = np.dot(statistics.means - centre, transposed)
    weights = np.dot(white_means, whitener).T
    offsets = (expected / np.maximum(statistics.counts, 1) - _squares(white_means)) / 2
    return Scorer(
        by_class=lambda rows: (rows - centre) @ weights + offsets,
        common=lambda rows: -_squares(np.dot(rows - centre, transposed)) / 2,
    )


def nearest_mean(statistics: Statistics) -> Scorer:
    """-|x - mean|^2 / 2, in units of the mean variance."""
    _, unit = _pooled(statistics)
    return _nearest(statistics, np.array(unit**-0.5, np.float32), len(statistics.scatter))


def gaussian(statistics: Statistics, shrinkage: float, class_share: float = 0.0) -> Scorer:
    """The log density of each class's Gaussian, up to one constant.

        covariance = a S_class + (1 - a) S + shrinkage (trace(S) / width) I

    S is the pooled covariance, and a is `class_share` n / (n + 50) for a class of n examples. A
    share of 0 is linear discriminant analysis.
    """
    pooled, unit = _pooled(statistics)
    if not class_share or statistics.by_class is None:
        return _nearest(statistics, *_whitener(pooled, shrinkage, unit, statistics.freedom))
    parts = {}
    for label in np.flatnonzero(statistics.counts):
        count = float(statistics.counts[label])
        share = class_share * count / (count + _HALF_TRUSTED)
        covariance = share / max(count - 1, 1) * statistics.by_class[label] + (1 - share) * pooled
        whitener, expected = _whitener(covariance, shrinkage, unit, statistics.freedom)
        log_determinant = np.log(whitener.diagonal() * unit**0.5).sum()
        parts[label] = whitener, expected / count / 2 + log_determinant

    def by_class(rows: Rows) -> np.ndarray:
        scores = np.zeros((len(rows), len(statistics.counts)))
        for label, (whitener, offset) in parts.items():
            scores[:, label] = offset - _squares((rows - statistics.means[label]) @ whitener.T) / 2
        return scores

    return Scorer(by_class)


def ridge(statistics: Statistics, shrinkage: float) -> Scorer:
    """Least squares on one-hot targets, with an intercept, as if the classes were of one size."""
    known = statistics.counts > 0
    centre, num_known = statistics.means[known].mean(axis=0), int(known.sum())
    means = (statistics.means - centre) * known[:, None]
    covariance = statistics.scatter / float(statistics.counts.sum()) + means.T @ means / num_known
    weights = regress(covariance, shrinkage, means.T / num_known)
    return Scorer(lambda rows: (rows - centre) @ weights)


@functools.lru_cache(maxsize=1)
def _projection(width: int, count: int) -> np.ndarray:
    return np.random.RandomState(0).normal(size=(width, count)).astype(np.float32)


def random_features(rows: Rows, count: int) -> Rows:
    """relu(x P / |x|), for a fixed standard normal P, as in RanPAC. Stored runs depend on P."""
    lengths = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-20)
    return np.maximum(rows / lengths @ _projection(rows.shape[1], count), 0)
