"""How far a classifier's confidence can be trusted."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

_NUM_BINS = 15


def calibration_error(
    confidence: Float[np.ndarray, " examples"], is_right: Bool[np.ndarray, " examples"]
) -> float:
    """The mean gap between confidence and accuracy, over 15 bins of equal width (ECE)."""
    bins = np.minimum(confidence * _NUM_BINS, _NUM_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / (len(bins) or np.nan))


def auroc(known: Float[np.ndarray, " m"], novel: Float[np.ndarray, " n"]) -> float:
    """The chance that a `novel` example has a higher novelty than a `known` one."""
    if not len(known) or not len(novel):
        return np.nan
    return float(stats.mannwhitneyu(novel, known).statistic) / (len(known) * len(novel))
