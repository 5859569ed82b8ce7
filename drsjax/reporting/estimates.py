"""Means over seeds, with their standard errors or Student's t intervals."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from drsjax.store import results


class Estimate(NamedTuple):
    """A mean ± a margin, in percent. Each is NaN without the seeds for it."""

    mean: Any
    margin: Any


def with_error(fractions: Any) -> Estimate:
    """Over the first axis, from the values that exist: the mean ± s / sqrt(n)."""
    values = 100 * results.array(fractions)
    count = np.isfinite(values).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis=0) / count
        variance = np.nansum((values - mean) ** 2, axis=0) / (count - 1)
        return Estimate(mean, np.sqrt(variance / count))


def of(fractions: Any) -> Estimate:
    """The same with half the 95% interval: t(0.975, n - 1) s / sqrt(n)."""
    mean, error = with_error(fractions)
    count = np.isfinite(results.array(fractions)).sum(axis=0)
    return Estimate(mean, stats.t.ppf(0.975, count - 1) * error)
