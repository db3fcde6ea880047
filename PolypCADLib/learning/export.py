"""Turning fitted scikit-learn estimators into portable predictors."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from PolypCADLib.learning.gating import SoftGatingTree
from PolypCADLib.learning.milrvm import MILRVM
from PolypCADLib.learning.portable import Boosted, Gated, Linear, Network, Ridge, Vote
from PolypCADLib.learning.regression import MultipleInstanceRidge

_FLOAT32 = np.finfo(np.float32)


def export(fitted: Any) -> Any:
    """A Predictor that gives the estimator's own predictions. Anything that it cannot reproduce is a TypeError."""
    return _exported(fitted, np.zeros(fitted.n_features_in_), np.ones(fitted.n_features_in_))


def _exported(model: Any, mean: np.ndarray, scale: np.ndarray) -> Any:
    """Export a model that was fitted to (x - mean) / scale."""
    match model:
        case Pipeline() if all(isinstance(step, StandardScaler) for _, step in model.steps[:-1]):
            for _, scaler in model.steps[:-1]:
                mean = mean + scale * (scaler.mean_ if scaler.with_mean else 0)
                scale = scale * (scaler.scale_ if scaler.with_std else 1)
            return _exported(model[-1], mean, scale)
        case VotingClassifier(voting="soft"):
            weights = np.ones(len(model.estimators)) if model.weights is None else np.array(model.weights, float)
            members = tuple(_exported(member, mean, scale) for member in model.estimators_)
            return Vote(members, weights[[member != "drop" for _, member in model.estimators]])
        case MILRVM():
            return Linear(*_about_mean(model, model.mean_, mean, scale), "logistic")
        case MultipleInstanceRidge():
            covariance = model.covariance_ / np.outer(scale, scale)
            return Ridge(*_about_mean(model, model.mean_, mean, scale), "identity", covariance, model.variance_at_mean_)
        case SoftGatingTree(gate_=None):
            return _exported(model.leaves_[0], mean, scale)
        case SoftGatingTree():
            parts = [_about_mean(part, model.mean_, mean, scale) for part in (model.gate_, *model.leaves_)]
            centers, weights, biases = map(np.array, zip(*parts, strict=True))
            return Gated(centers[0], weights, biases)
        case LogisticRegression() if len(model.classes_) == 2:
            return Linear(mean, model.coef_[0] / scale, float(model.intercept_[0]), "logistic")
        case LogisticRegression():
            return _network([model.coef_.T], [model.intercept_], "softmax", mean, scale)
        case MLPClassifier(activation="relu") | MLPRegressor(activation="relu", out_activation_="identity"):
            return _network(model.coefs_, model.intercepts_, model.out_activation_, mean, scale)
        case HistGradientBoostingClassifier(n_trees_per_iteration_=1, is_categorical_=None) | (
            HistGradientBoostingRegressor(loss="squared_error" | "absolute_error" | "quantile", is_categorical_=None)
        ):
            return _boosted(model, mean, scale)
    raise TypeError(f"{model!r} cannot be exported.")


def _about_mean(
    model: Any, own_mean: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    return mean + scale * own_mean, model.coef_ / scale, float(model.intercept_ + own_mean @ model.coef_)


def _network(weights: list, biases: list, link: str, mean: np.ndarray, scale: np.ndarray) -> Network:
    def single(array: np.ndarray) -> np.ndarray:
        # Weight decay leaves dead units with tiny weights, whose subnormal products are a hundred times slower.
        return np.ascontiguousarray(np.where(np.abs(array) < 1e-18, 0, array), np.float32)

    layers = [weights[0] / scale[:, None], *weights[1:]]
    return Network(single(mean), tuple(map(single, layers)), tuple(map(single, biases)), link)


def _boosted(model: Any, mean: np.ndarray, scale: np.ndarray) -> Boosted:
    trees = [iteration[0].nodes for iteration in model._predictors]
    nodes, sizes = np.concatenate(trees), [len(tree) for tree in trees]
    roots, leaf, feature = np.cumsum(sizes) - sizes, nodes["is_leaf"].astype(bool), nodes["feature_idx"]
    children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
    children[leaf] = np.flatnonzero(leaf)[:, None]

    value = nodes["value"].astype(float)
    for depth in reversed(range(nodes["depth"].max())):
        level = ~leaf & (nodes["depth"] == depth)
        value[level] = np.average(value[children[level]], axis=1, weights=nodes["count"][children[level]])

    threshold = nodes["num_threshold"] * scale[feature]
    if mean.any() or (scale != 1).any():
        # A threshold can equal a value in the data, which must still go left after the scaler's rounding.
        threshold += mean[feature] + 2 * _FLOAT32.eps * (np.abs(threshold) + np.abs(mean[feature]))
    return Boosted(
        input_count=len(mean),
        roots=roots.astype(np.uint32),
        depths=np.array([tree["depth"].max() for tree in trees], np.uint32),
        feature=feature.astype(np.uint32),
        threshold=np.minimum(threshold, _FLOAT32.max).astype(np.float32),
        missing_goes_right=(nodes["missing_go_to_left"] == 0).astype(np.uint8),
        children=children.astype(np.uint32),
        value=value,
        bias=float(model._baseline_prediction.item()),
        link="logistic" if is_classifier(model) else "identity",
    )
