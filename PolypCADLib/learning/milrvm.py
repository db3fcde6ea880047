"""The multiple-instance relevance vector machine (Raykar and others, 2008)."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from PolypCADLib.learning.bags import bag_numbers, mean_and_scale, row_weights

_DROP_ALPHA = 1e6
_LEAST_ALPHA = 1e-2  # keeps the weights finite when the classes can be told apart without error
_INTERCEPT_ALPHA = 1e-8
_NEWTON_STEPS = 100


@dataclass(frozen=True)
class BagLikelihood:
    """The weighted log-likelihood of bags, each of which is positive if any of its rows is."""

    negatives: np.ndarray
    """A negative bag's likelihood is the product of its rows', so these need no bags."""
    negative_weights: np.ndarray
    positives: np.ndarray
    """Sorted by bag."""
    starts: np.ndarray
    bag_weights: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, positive: np.ndarray, bags: np.ndarray, weights: np.ndarray) -> Self:
        rows = np.flatnonzero(positive)[np.argsort(bags[positive], kind="stable")]
        _, starts, counts = np.unique(bags[rows], return_index=True, return_counts=True)
        return cls(x[~positive], weights[~positive], x[rows], starts, np.add.reduceat(weights[rows], starts) / counts)

    def keeping(self, columns: np.ndarray) -> Self:
        return replace(self, negatives=self.negatives[:, columns], positives=self.positives[:, columns])

    def value(self, w: np.ndarray) -> float:
        log_p = np.log(-np.expm1(-self._minus_log_miss(w)))
        return float(self.bag_weights @ log_p - self.negative_weights @ np.logaddexp(0, self.negatives @ w))

    def derivatives(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian."""
        s = expit(self.negatives @ w)
        gradient = -(self.negative_weights * s) @ self.negatives
        rooted = self.negatives * np.sqrt(self.negative_weights * s * (1 - s))[:, None]

        s, minus_log_miss = expit(self.positives @ w), self._minus_log_miss(w)
        b = np.exp(-minus_log_miss) / -np.expm1(-minus_log_miss)  # (1 - p) / p
        m = np.add.reduceat(self.positives * s[:, None], self.starts)
        pull = (self.bag_weights * b)[:, None] * m
        within = np.repeat(self.bag_weights * b, np.diff(self.starts, append=len(s))) * s * (1 - s)
        hessian = (self.positives.T * within) @ self.positives - pull.T @ ((b + 1)[:, None] * m) - rooted.T @ rooted
        return gradient + pull.sum(axis=0), hessian

    def _minus_log_miss(self, w: np.ndarray) -> np.ndarray:
        return np.maximum(np.add.reduceat(np.logaddexp(0, self.positives @ w), self.starts), 1e-300)


class BagClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of two classes that is fitted to bags and scores single rows."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _training_rows(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        x, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) != 2:
            raise ValueError(f"Only binary classification is supported. There are {len(self.classes_)} classes.")
        return x, labels == self.classes_[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class MILRVM(BagClassifier):
    """A linear classifier that needs only one row of each positive bag to score highly, and selects its own features.

    `alpha` is the precision of the prior on each standardised weight: where selection starts or, with
    `select_features` off, what it stays. After fitting, `support_` says which features were kept.
    """

    def __init__(self, alpha: float = 1.0, select_features: bool = True, max_iter: int = 300, tol: float = 1e-3):
        self.alpha = alpha
        self.select_features = select_features
        self.max_iter = max_iter
        self.tol = tol

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, bags: ArrayLike | None = None
    ) -> Self:
        """Positive rows with the same label in `bags` are one lesion, which weighs the mean of their weights."""
        x, positive = self._training_rows(X, y)
        weights = row_weights(sample_weight, x)
        self.mean_, scale = mean_and_scale(x, weights)
        design = np.column_stack([np.ones(len(x)), (x - self.mean_) / scale])
        likelihood = BagLikelihood.of(design, positive, bag_numbers(bags, x), weights)

        columns = np.arange(design.shape[1])
        alpha, w = np.where(columns, float(self.alpha), _INTERCEPT_ALPHA), np.zeros(len(columns))
        w[0] = np.log((likelihood.bag_weights.sum() + 1) / (likelihood.negative_weights.sum() + 1))
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            w, variance = _posterior_mode(likelihood, w, alpha)
            if not self.select_features:
                break
            previous, alpha = alpha, _next_alpha(alpha, w, variance)
            if np.abs(np.log(alpha / previous)).max() < self.tol:
                break
            if not (kept := alpha < _DROP_ALPHA).all():
                likelihood, columns, alpha, w = likelihood.keeping(kept), columns[kept], alpha[kept], w[kept]
        else:
            warnings.warn("MILRVM's feature selection had not settled: raise max_iter.", ConvergenceWarning, 2)

        self.alpha_, self.coef_ = np.full(x.shape[1], np.inf), np.zeros(x.shape[1])
        self.alpha_[columns[1:] - 1], self.coef_[columns[1:] - 1] = alpha[1:], w[1:] / scale[columns[1:] - 1]
        self.support_ = self.coef_ != 0
        self.intercept_ = w[0] - self.mean_ @ self.coef_
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return expit(np.outer(self.decision_function(X), [-1, 1]))


def _posterior_mode(likelihood: BagLikelihood, w: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method with a line search. Returns the weights, and their variances by Laplace's approximation."""

    def log_posterior(w: np.ndarray) -> float:
        return likelihood.value(w) - alpha @ w**2 / 2

    best = log_posterior(w)
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = likelihood.derivatives(w)
        gradient -= alpha * w
        # Bags make the likelihood curve upwards in places; without that part every step still climbs.
        curvatures, directions = np.linalg.eigh(-hessian)
        covariance = np.linalg.inv((directions * np.maximum(curvatures, 0)) @ directions.T + np.diag(alpha))
        step = covariance @ gradient
        while (reached := log_posterior(w + step)) < best and gradient @ step > 1e-12:
            step /= 2
        w, best = w + step, reached
        if gradient @ step < 1e-5:
            break
    return w, np.diag(covariance)


def _next_alpha(alpha: np.ndarray, w: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """MacKay's update of the precisions."""
    determined = 1 - alpha * variance
    updated = np.clip(determined / np.maximum(w**2, 1e-300), _LEAST_ALPHA, _DROP_ALPHA)
    # The evidence for such a feature rises all the way to infinite alpha, which the update takes many rounds to reach.
    updated[(determined < 0.01) & (w**2 <= np.maximum(determined, 1e-12) * variance)] = _DROP_ALPHA
    updated[0] = _INTERCEPT_ALPHA
    return updated
