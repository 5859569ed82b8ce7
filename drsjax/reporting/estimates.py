"""Means over seeds, with their deviations, standard errors or Student's t intervals."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from drsjax.store import results


class Estimate(NamedTuple):
    """A mean ± a margin, in percent: two floats or two arrays, NaN without the seeds for them."""

    mean: Any
    margin: Any


def _count(fractions: object) -> np.ndarray:
    return np.isfinite(results.array(fractions)).sum(axis=0)


@np.errstate(invalid="ignore", divide="ignore")
def with_deviation(fractions: object) -> Estimate:
    """Over the first axis, from the n values that exist: the mean ± the sample deviation s."""
    values, count = 100 * results.array(fractions), _count(fractions)
    mean = np.nansum(values, axis=0) / count
    variance = np.nansum((values - mean) ** 2, axis=0) / np.maximum(count - 1, 0)
    return Estimate(mean, np.sqrt(variance))


def with_error(fractions: object) -> Estimate:
    """The mean ± s / sqrt(n)."""
    mean, deviation = with_deviation(fractions)
    return Estimate(mean, deviation / np.sqrt(_count(fractions)))


def with_interval(fractions: object) -> Estimate:
    """The mean ± half the 95% interval, t(0.975, n - 1) s / sqrt(n)."""
    mean, error = with_error(fractions)
    return Estimate(mean, special.stdtrit(_count(fractions) - 1, 0.975) * error)
