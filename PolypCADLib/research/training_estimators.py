"""The scikit-learn estimators that fill a model's learned parts."""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from PolypCADLib.learning.export import export
from PolypCADLib.learning.portable import Predictor

_LEAST_UPDATES = 300
_BATCH = 256


def boosted(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, trees: int = 200, depth: int = 6
) -> Predictor:
    """Boosted trees: a classifier for boolean targets, else a regressor. Few rows need few trees."""
    trees = min(trees, 40 + len(x) // 20)
    shared: dict[str, Any] = {
        "max_iter": trees,
        "max_depth": depth,
        "learning_rate": max(min(16 / trees, 0.1), 0.07),
        "max_bins": 63,
    }
    shared |= {"max_features": 0.3, "l2_regularization": 1.0, "early_stopping": False, "random_state": 0}
    kind = HistGradientBoostingClassifier if y.dtype == bool else HistGradientBoostingRegressor
    return export(kind(**shared).fit(x, y, sample_weight=weights))


def perceptron(x: np.ndarray, y: np.ndarray, layers: tuple[int, ...], epochs: int, decay: float = 0.01) -> Predictor:
    """Trained at a high rate and then settled at a low one."""
    scaler = StandardScaler().fit(x)
    scaled = scaler.transform(x).astype(np.float32, copy=False)
    epochs = max(epochs, _LEAST_UPDATES * _BATCH // max(len(x), _BATCH))
    mlp = MLPClassifier(layers, alpha=decay, batch_size=min(_BATCH, len(x)), random_state=0, warm_start=True, tol=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rate, share in ((2e-3, 0.6), (5e-4, 0.25), (1e-4, 0.15)):
            mlp.set_params(learning_rate_init=rate, max_iter=max(round(epochs * share), 1), n_iter_no_change=epochs)
            mlp.fit(scaled, y)
    return export(make_pipeline(scaler, mlp))
