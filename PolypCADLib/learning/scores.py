"""How much single features say about class and size."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import kendalltau


def fisher_scores(features: ArrayLike, positive: ArrayLike) -> np.ndarray:
    """Each column's squared difference of class means over the sum of its class variances (Lu, eq. 11)."""
    x, positive = np.asarray(features, float), np.asarray(positive, bool)
    gap = (x[positive].mean(axis=0) - x[~positive].mean(axis=0)) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.ptp(x, axis=0) > 0, gap / (x[positive].var(axis=0) + x[~positive].var(axis=0)), 0)


def concordance_index(predicted: ArrayLike, true: ArrayLike) -> float:
    """Of the pairs whose true values differ, the share that is predicted in the right order. A tie counts as half."""
    predicted_pairs, true_pairs = _untied_pairs(predicted), _untied_pairs(true)
    if not true_pairs:
        return np.nan
    if not predicted_pairs:
        return 0.5
    # Kendall's tau-b has the same numerator, and takes n log n steps.
    return float(1 + kendalltau(predicted, true).statistic * np.sqrt(predicted_pairs / true_pairs)) / 2


def _untied_pairs(values: ArrayLike) -> int:
    counts = np.unique(np.asarray(values), return_counts=True)[1]
    return int(counts.sum() ** 2 - counts @ counts) // 2
