"""What the multiple-instance estimators share: bags of rows, weights and scaling."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length


def bag_numbers(bags: ArrayLike | None, x: np.ndarray) -> np.ndarray:
    """Number the bags from 0. With none given, each row is its own."""
    if bags is None:
        return np.arange(len(x))
    check_consistent_length(bags, x)
    return np.unique(np.asarray(bags), return_inverse=True)[1]


def row_weights(sample_weight: ArrayLike | None, x: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(x))
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True)
    if weights.shape != (len(x),) or not weights.any():
        raise ValueError("sample_weight needs one weight for each row, and they cannot all be zero.")
    return weights


def mean_and_scale(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation. A constant one gets an infinite scale, and so no weight."""
    mean = np.average(x, axis=0, weights=weights)
    scale = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))
    return mean, np.where(scale > 1e-9 * np.abs(mean), scale, np.inf)
