"""Probabilistic multiple-instance ridge regression (Lu and others, section 3)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import lasso_path
from sklearn.utils.validation import check_is_fitted, validate_data

from PolypCADLib.learning.bags import bag_numbers, mean_and_scale, row_weights

_EM_STEPS = 1000
_LEAST_NOISE = 1e-10


class MultipleInstanceRidge(RegressorMixin, BaseEstimator):
    """A linear regression that fits each bag by whichever of its rows comes nearest (eq. 10).

    `alpha` is lambda, on standardised features. Left as None it is the noise variance found by EM or, with `sparse`
    (a 1-norm penalty), the value with the best Bayesian information criterion. The noise is that of the rows which
    fitting chose: a row chosen without knowing the truth errs by more, so check intervals on other data.
    """

    def __init__(self, alpha: float | None = None, sparse: bool = False, max_iter: int = 50):
        self.alpha = alpha
        self.sparse = sparse
        self.max_iter = max_iter

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, bags: ArrayLike | None = None
    ) -> Self:
        """Rows with the same label in `bags` are one lesion, which weighs the mean of their weights."""
        x, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        weights, numbers = row_weights(sample_weight, x), bag_numbers(bags, x)
        scale, counts = mean_and_scale(x, weights)[1], np.bincount(numbers)
        bag_weights = np.bincount(numbers, weights) / counts

        self.chosen_ = np.arange(len(x))
        self._fit_rows(x, target, weights / counts[numbers], scale)
        tried = set()
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            error = np.abs(x @ self.coef_ + self.intercept_ - target)
            nearest = np.lexsort((error, numbers))[np.cumsum(counts) - counts]
            if len(counts) == len(x) or nearest.tobytes() in tried:
                break
            tried.add(nearest.tobytes())
            self.chosen_ = nearest
            self._fit_rows(x[nearest], target[nearest], bag_weights, scale)
        self.support_ = self.coef_ != 0
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The estimate and, if asked for, the standard deviation of a true value about it."""
        check_is_fitted(self)
        x = validate_data(self, X, reset=False)
        estimate = x @ self.coef_ + self.intercept_
        if not return_std:
            return estimate
        offset = x - self.mean_
        return estimate, np.sqrt(self.variance_at_mean_ + ((offset @ self.covariance_) * offset).sum(axis=1))

    def _fit_rows(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, scale: np.ndarray) -> None:
        count = weights.sum()
        self.mean_, y_mean = weights @ x / count, weights @ y / count
        z, target = (x - self.mean_) / scale * np.sqrt(weights)[:, None], (y - y_mean) * np.sqrt(weights)
        w, covariance, noise = _ridge(z, target, count, None if self.sparse else self.alpha)
        if self.sparse:
            w, covariance = _lasso(z, target, count, noise, self.alpha), np.zeros_like(covariance)
            kept = np.flatnonzero(w)
            noise = max(np.sum((target - z @ w) ** 2) / max(count - len(kept) - 1, 1), _LEAST_NOISE)
            covariance[np.ix_(kept, kept)] = noise * np.linalg.inv(
                z[:, kept].T @ z[:, kept] + noise * np.eye(len(kept))
            )
        self.coef_, self.covariance_ = w / scale, covariance / np.outer(scale, scale)
        self.intercept_ = y_mean - self.mean_ @ self.coef_
        self.noise_variance_, self.variance_at_mean_ = noise, noise * (1 + 1 / count)


def _ridge(z: np.ndarray, y: np.ndarray, count: float, alpha: float | None) -> tuple[np.ndarray, np.ndarray, float]:
    """The posterior mean and covariance (eq. 8) and the noise variance (eq. 9), for centred data."""
    spread, directions = np.linalg.eigh(z.T @ z)
    spread = np.where(spread > 1e-12 * spread[-1], spread, 0)  # rounding error must not pass for signal
    projected = (spread > 0) * (directions.T @ (z.T @ y))
    noise = max(y @ y / count, _LEAST_NOISE)
    for _ in range(_EM_STEPS):
        shrink = 1 / (spread + (noise if alpha is None else max(alpha, _LEAST_NOISE)))
        w = directions @ (shrink * projected)
        trace = noise * min(spread @ shrink + 1, count)  # the intercept adds the 1
        previous, noise = noise, max((np.sum((y - z @ w) ** 2) + trace) / count, _LEAST_NOISE)
        if abs(noise - previous) < 1e-10 * noise:
            break
    return w, noise * (directions * shrink) @ directions.T, noise


def _lasso(z: np.ndarray, y: np.ndarray, count: float, noise: float, alpha: float | None) -> np.ndarray:
    emptying = max(2 * np.abs(z.T @ y).max(), _LEAST_NOISE)
    lambdas = emptying * np.geomspace(1, 1e-3, 40) if alpha is None else np.array([alpha])
    path = lasso_path(z, y, alphas=lambdas / (2 * len(z)), max_iter=100_000)[1]
    criterion = ((y[:, None] - z @ path) ** 2).sum(axis=0) / noise + np.log(count) * np.count_nonzero(path, axis=0)
    return path[:, criterion.argmin()]
