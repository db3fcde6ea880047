"""The soft-gating tree of Lu and others (eq. 12): a gate shares each candidate between two classifiers."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from PolypCADLib.learning.bags import bag_numbers, row_weights
from PolypCADLib.learning.milrvm import MILRVM, BagClassifier

_LARGE_MM = 9.5  # sizes are rounded to whole millimetres first


def gate_by_size(size_mm: ArrayLike) -> np.ndarray:
    """Gate labels that part large polyps from the rest."""
    return np.asarray(size_mm) >= _LARGE_MM


def gate_by_shape(shape: ArrayLike) -> np.ndarray:
    """Gate labels that part flat polyps from the rest."""
    return np.asarray(shape) == "flat"


class SoftGatingTree(BagClassifier):
    """Three copies of `estimator`, an MILRVM: `gate_`, and `leaves_` for its true and its false side."""

    def __init__(self, estimator: MILRVM | None = None):
        self.estimator = estimator

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        bags: ArrayLike | None = None,
        gate: ArrayLike | None = None,
    ) -> Self:
        """`gate` has a boolean for each row, of which only the positive rows' count.

        If those are all alike there is nothing to gate: `gate_` is None, and both leaves are one plain classifier.
        """
        x, positive = self._training_rows(X, y)
        weights, numbers = row_weights(sample_weight, x), bag_numbers(bags, x)
        side = np.zeros(len(x), bool) if gate is None else np.asarray(gate, bool)
        check_consistent_length(side, x)
        self.mean_ = np.average(x, axis=0, weights=weights)

        def fitted(rows: np.ndarray | slice, labels: np.ndarray, weights: np.ndarray) -> MILRVM:
            estimator = MILRVM() if self.estimator is None else clone(self.estimator)
            return estimator.fit(x[rows], labels[rows], weights[rows], numbers[rows])

        if len(np.unique(side[positive])) == 1:
            self.gate_, self.leaves_ = None, [fitted(slice(None), positive, weights)] * 2
        else:
            self.gate_ = fitted(positive, side, weights)
            self.leaves_ = [fitted(slice(None), positive, weights * share) for share in self._shares(x)]
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False)
        return (self._shares(x)[:, :, None] * [leaf.predict_proba(x) for leaf in self.leaves_]).sum(axis=0)

    def _shares(self, x: np.ndarray) -> np.ndarray:
        return np.full((2, len(x)), 0.5) if self.gate_ is None else self.gate_.predict_proba(x).T[::-1]
