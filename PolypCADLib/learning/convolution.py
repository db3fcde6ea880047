"""A convolutional network on any fixed set of places, as plain arrays."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from PolypCADLib.kernels import kernel


@dataclass(frozen=True, eq=False)
class Layer:
    sources: np.ndarray
    """For each place of the output, the places of the input in its window."""
    weights: np.ndarray
    """A row for each place of the window and each input channel, and a column for each output channel."""
    bias: np.ndarray

    def windows(self, x: np.ndarray) -> np.ndarray:
        """From (patch, place, channel) to a row for each patch and output place."""
        return x.take(self.sources, axis=1).reshape(-1, len(self.weights))

    def on(self, windows: np.ndarray, floor: float) -> np.ndarray:
        out = windows @ self.weights
        _add_and_clip(out, self.bias, np.float32(floor))
        return out.reshape(-1, len(self.sources), len(self.bias))


@dataclass(frozen=True, eq=False)
class ConvolutionalNetwork:
    """Layers in a chain, with ReLU between them."""

    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        for before, layer in pairwise(self.layers):
            shape = layer.sources.shape[1] * len(before.bias), len(layer.bias)
            is_finite = np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()
            if layer.weights.shape != shape or layer.sources.max() >= len(before.sources) or not is_finite:
                raise ValueError("The network's layers do not fit together.")

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """From float32 (patch, place, channel) to the last layer's (patch, place, channel)."""
        return self.trace(x)[0]

    def trace(self, x: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """The output, and each layer's input and windows."""
        seen: list[tuple[np.ndarray, np.ndarray]] = []
        for layer in self.layers:
            seen.append((x, layer.windows(x)))
            x = layer.on(seen[-1][1], -np.inf if layer is self.layers[-1] else 0)
        return x, seen


@kernel
def _add_and_clip(rows: np.ndarray, bias: np.ndarray, floor: float) -> None:
    """numpy is slow to broadcast over rows this short."""
    for n in range(len(rows)):
        for m in range(len(bias)):
            total = rows[n, m] + bias[m]
            rows[n, m] = total if total > floor else floor
