"""Fitted models as plain arrays, which predict without scikit-learn and are stored without pickles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, softmax

from PolypCADLib.errors import Refusal
from PolypCADLib.kernels import in_parallel, kernel

_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "logistic": expit,
    "softmax": lambda raw: softmax(raw, axis=1),
}
_PATH = (np.arange(64) + 0.5) / 64
"""Where gradients are sampled, on the way from the average row to the one that is explained."""
_NETWORK_ROWS = 2048
_TREE_ROWS = 64


class Predictor:
    """A model of rows of features."""

    @property
    def feature_count(self) -> int:
        raise NotImplementedError

    def predict(self, x: np.ndarray) -> np.ndarray:
        """For each row, the positive class's probability or the estimate. With several outputs, a column for each."""
        raise NotImplementedError

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """For each row and feature, its share of how far the log-odds or estimate lies from an average row's."""
        raise NotImplementedError

    def _rows(self, x: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        if np.ndim(x) != 2 or np.shape(x)[1] != self.feature_count:
            raise ValueError(f"Expected rows of {self.feature_count} features, not an array of shape {np.shape(x)}.")
        return np.require(x, dtype, ["C", "W"])


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    center: np.ndarray
    weights: np.ndarray
    bias: float
    """The raw output at the centre."""
    link: str

    def __post_init__(self) -> None:
        _require(self.center.ndim == 1 and self.weights.shape == self.center.shape and self.link in _LINKS)
        _require_finite(self.center, self.weights, self.bias)

    @property
    def feature_count(self) -> int:
        return len(self.center)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return _LINKS[self.link](self.contributions(x).sum(axis=1) + self.bias)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return (self._rows(x) - self.center) * self.weights


@dataclass(frozen=True, eq=False)
class Ridge(Linear):
    covariance: np.ndarray
    variance_at_center: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.covariance.shape == self.center.shape * 2 and self.variance_at_center >= 0)
        _require_finite(self.covariance, self.variance_at_center)

    def predict_std(self, x: np.ndarray) -> np.ndarray:
        """The standard deviation of a true value about the estimate."""
        offset = self._rows(x) - self.center
        return np.sqrt(self.variance_at_center + ((offset @ self.covariance) * offset).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Gated(Predictor):
    """Rows 0 to 2 of the weights and biases are the gate, its true leaf and its false leaf."""

    center: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    def __post_init__(self) -> None:
        _require(self.center.ndim == 1 and self.weights.shape == (3, len(self.center)) and self.biases.shape == (3,))
        _require_finite(self.center, self.weights, self.biases)

    @property
    def feature_count(self) -> int:
        return len(self.center)

    def predict(self, x: np.ndarray) -> np.ndarray:
        gate, first, second = expit((self._rows(x) - self.center) @ self.weights.T + self.biases).T
        return gate * first + (1 - gate) * second

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Integrated gradients."""
        offset = self._rows(x) - self.center
        gate, first, second = (self.weights @ offset.T)[:, :, None] * _PATH + self.biases[:, None, None]
        # The first leaf's share of the probability that the row is positive, and that it is not.
        yes, no = (expit(gate + log_expit(sign * first) - log_expit(sign * second)) for sign in (1, -1))
        slopes = [
            yes - no,
            yes * expit(-first) + no * expit(first),
            (1 - yes) * expit(-second) + (1 - no) * expit(second),
        ]
        return offset * (np.mean(slopes, axis=2).T @ self.weights)


@dataclass(frozen=True, eq=False)
class Boosted(Predictor):
    """A sum of trees, whose nodes lie in shared arrays. Both children of a leaf are the leaf itself."""

    input_count: int
    roots: np.ndarray
    depths: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_goes_right: np.ndarray
    children: np.ndarray
    value: np.ndarray
    """A leaf's value, or the mean over the training rows that passed through the node."""
    bias: float
    link: str

    def __post_init__(self) -> None:
        # The kernel checks no bounds.
        nodes, trees = len(self.value), len(self.roots)
        for array, dtype, shape, limit in (
            (self.roots, np.uint32, (trees,), nodes),
            (self.depths, np.uint32, (trees,), nodes),
            (self.feature, np.uint32, (nodes,), self.input_count),
            (self.children, np.uint32, (nodes, 2), nodes),
            (self.threshold, np.float32, (nodes,), np.inf),
            (self.missing_goes_right, np.uint8, (nodes,), 2),
            (self.value, np.float64, (nodes,), np.inf),
        ):
            _require(array.dtype == dtype and array.shape == shape and bool((array < limit).all()))
        _require(self.link in _LINKS)
        _require_finite(self.value, self.bias)

    @property
    def feature_count(self) -> int:
        return self.input_count

    def predict(self, x: np.ndarray) -> np.ndarray:
        raw = np.full(len(x), float(self.bias))
        trees = self.roots, self.depths, self.feature, self.threshold, self.missing_goes_right, self.children
        in_parallel(_add_trees, len(x), self._rows(x, np.float32), *trees, self.value, raw)
        return _LINKS[self.link](raw)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Each split on a row's path credits its feature with the change in the expected value."""
        x = self._rows(x, np.float32)
        shares, row, node = np.zeros(x.shape), np.arange(len(x))[:, None], np.tile(self.roots, (len(x), 1))
        for _ in range(self.depths.max(initial=0)):
            seen = x[row, self.feature[node]]
            child = self.children[
                node, np.where(np.isnan(seen), self.missing_goes_right[node], seen > self.threshold[node])
            ]
            np.add.at(shares, (row, self.feature[node]), self.value[child] - self.value[node])
            node = child
        return shares


@dataclass(frozen=True, eq=False)
class Network(Predictor):
    """Dense float32 layers with ReLU between them."""

    center: np.ndarray
    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    link: str

    def __post_init__(self) -> None:
        widths = [len(self.center), *map(len, self.biases)]
        _require([layer.shape for layer in self.weights] == list(zip(widths, widths[1:], strict=False)))  # noqa: RUF007
        _require(self.link in _LINKS and all(each.ndim == 1 for each in (self.center, *self.biases)))
        _require_finite(self.center, *self.weights, *self.biases)

    @property
    def feature_count(self) -> int:
        return len(self.center)

    def predict(self, x: np.ndarray) -> np.ndarray:
        x = self._rows(x, np.float32)
        blocks = np.split(x, range(_NETWORK_ROWS, len(x), _NETWORK_ROWS))  # small enough to stay in the cache
        raw = np.concatenate([self._layers(block - self.center)[-1] for block in blocks])
        return _LINKS[self.link](raw[:, 0].astype(float) if raw.shape[1] == 1 else raw)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Integrated gradients of the first output."""
        offset = self._rows(x, np.float32) - self.center
        hidden = self._layers(_PATH.astype(np.float32)[:, None, None] * offset)[:-1]
        slope = self.weights[-1][None, None, :, 0]
        for layer, active in zip(self.weights[-2::-1], hidden[::-1], strict=True):
            slope = (slope * (active > 0)) @ layer.T
        return offset * slope.mean(axis=0)

    def _layers(self, offset: np.ndarray) -> list[np.ndarray]:
        outputs: list[np.ndarray] = []
        for layer, bias in zip(self.weights, self.biases, strict=True):
            outputs.append((np.maximum(outputs[-1], 0, out=outputs[-1]) if outputs else offset) @ layer)
            outputs[-1] += bias
        return outputs


@dataclass(frozen=True, eq=False)
class Vote(Predictor):
    """The weighted mean of its members' predictions, and of their contributions."""

    members: tuple[Predictor, ...]
    weights: np.ndarray

    def __post_init__(self) -> None:
        _require(self.weights.shape == (len(self.members),) and self.weights.min() >= 0 < self.weights.sum())
        _require(len({member.feature_count for member in self.members}) == 1)

    @property
    def feature_count(self) -> int:
        return self.members[0].feature_count

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights / self.weights.sum(), [member.predict(x) for member in self.members], 1)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights / self.weights.sum(), [member.contributions(x) for member in self.members], 1)


_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Linear, Ridge, Gated, Boosted, Network, Vote)}


def to_arrays(predictor: Predictor | tuple[Predictor, ...]) -> dict[str, np.ndarray]:
    """Arrays of numbers and text, for `numpy.savez`."""
    return _flattened(predictor, "")


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Any:
    """The predictor that `to_arrays` was given."""
    try:
        return _rebuilt(arrays, "")
    except (KeyError, ValueError, TypeError, AttributeError, IndexError):
        raise Refusal("The model is damaged, or is from a newer PolypCAD. Copy or train it again, or update.") from None


def _flattened(value: Any, name: str) -> dict[str, np.ndarray]:
    if isinstance(value, tuple):
        parts = {"count": len(value)} | {str(index): each for index, each in enumerate(value)}
    elif type(value) in _KINDS.values():
        parts = {"kind": type(value).__name__} | {each.name: getattr(value, each.name) for each in fields(value)}
    else:
        return {name[:-1]: np.asarray(value)}
    return {key: array for part, each in parts.items() for key, array in _flattened(each, f"{name}{part}.").items()}


def _rebuilt(arrays: Mapping[str, np.ndarray], name: str) -> Any:
    if f"{name}count" in arrays:
        return tuple(_rebuilt(arrays, f"{name}{index}.") for index in range(int(arrays[f"{name}count"])))
    if f"{name}kind" in arrays:
        kind = _KINDS[str(arrays[f"{name}kind"])]
        return kind(*(_rebuilt(arrays, f"{name}{each.name}.") for each in fields(kind)))
    array = arrays[name[:-1]]
    return np.require(array, requirements=["C", "W"]) if array.ndim else array.item()


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("The predictor's arrays do not fit together.")


def _require_finite(*arrays: np.ndarray | float) -> None:
    _require(all(np.isfinite(array).all() for array in arrays))


@kernel
def _add_trees(
    start: int,
    stop: int,
    x: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    missing_goes_right: np.ndarray,
    children: np.ndarray,
    value: np.ndarray,
    raw: np.ndarray,
) -> None:
    # Many rows descend a level together, with no branch: a walk of one row mostly waits on mispredicted ones.
    nodes = np.empty(_TREE_ROWS, np.uint32)
    for first in range(start, stop, _TREE_ROWS):
        block = x[first : min(first + _TREE_ROWS, stop)]
        for tree in range(len(roots)):
            for row in range(len(block)):
                nodes[row] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(len(block)):
                    node = nodes[row]
                    seen = block[row, feature[node]]
                    right = missing_goes_right[node] if np.isnan(seen) else np.uint8(seen > threshold[node])
                    nodes[row] = children[node, right]
            for row in range(len(block)):
                raw[first + row] += value[nodes[row]]
