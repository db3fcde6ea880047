"""Fitting a convolutional network by gradient descent."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from PolypCADLib.kernels import kernel, side_by_side
from PolypCADLib.learning.convolution import ConvolutionalNetwork, Layer

Slope = Callable[[np.ndarray], np.ndarray]
"""The derivative of a loss with respect to the network's output."""

_MOMENTUM = 0.9
_BIAS_RATE = 0.3


def random_network(
    sources: Sequence[np.ndarray], channels: Sequence[int], random: np.random.Generator
) -> ConvolutionalNetwork:
    """He's initial weights. `channels` starts with the input's."""
    layers = []
    for places, inputs, outputs in zip(sources, channels[:-1], channels[1:], strict=True):
        count = places.shape[1] * inputs
        weights = random.normal(0, np.sqrt(2 / count), (count, outputs))
        layers.append(Layer(places, weights.astype(np.float32), np.zeros(outputs, np.float32)))
    layers[-1].weights[:] *= 0.1
    return ConvolutionalNetwork(tuple(layers))


def gradients(network: ConvolutionalNetwork, x: np.ndarray, slope_of: Slope) -> list[np.ndarray]:
    """Of the loss, with respect to each layer's weights and then its bias."""
    output, seen = network.trace(x)
    slope, found = slope_of(output), list[np.ndarray]()
    for layer, (before, windows) in zip(network.layers[::-1], seen[::-1], strict=True):
        slope = slope.reshape(len(windows), -1)
        found[:0] = windows.T @ slope, np.ones(len(slope), slope.dtype) @ slope
        if before is not x:
            spread = np.matmul(slope, layer.weights.T, out=windows).reshape(len(x), -1, before.shape[2])
            slope = _gathered_back(spread, layer.sources.ravel(), before)
    return found


class Descent:
    """Muon (Jordan and others, 2024): a step along the orthogonal factor of the momentum. It changes the network."""

    def __init__(self, network: ConvolutionalNetwork, decay: float) -> None:
        self._arrays = [each for layer in network.layers for each in (layer.weights, layer.bias)]
        self._momenta = [np.zeros_like(each) for each in self._arrays]
        self._decay = decay

    def step(self, slopes: Sequence[np.ndarray], rate: float) -> None:
        parts = zip(self._arrays, self._momenta, slopes, strict=True)
        side_by_side(*(partial(self._move, *each, rate) for each in parts))

    def _move(self, array: np.ndarray, momentum: np.ndarray, slope: np.ndarray, rate: float) -> None:
        momentum *= _MOMENTUM
        momentum += slope
        ahead = slope + _MOMENTUM * momentum
        if array.ndim == 1:
            array -= rate * _BIAS_RATE * ahead / (np.sqrt(np.mean(ahead**2)) + 1e-12)
        else:
            array *= 1 - rate * self._decay
            array -= rate * _orthogonal(ahead)


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    """The same singular vectors with singular values of 1, except those that are nearly 0."""
    if matrix.shape[0] < matrix.shape[1]:
        return _orthogonal(matrix.T).T
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    return matrix @ ((vectors / np.sqrt(np.abs(squares) + 1e-5 * squares.sum() + 1e-30)) @ vectors.T)


@kernel
def _gathered_back(spread: np.ndarray, sources: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Sum the slopes of the windows at the places that they were taken from, through the ReLU."""
    total = np.zeros_like(active)
    for patch in range(len(spread)):
        for n in range(len(sources)):
            sums, slopes = total[patch, np.uint32(sources[n])], spread[patch, n]
            for channel in range(len(sums)):
                sums[channel] += slopes[channel]
        sums, values = total[patch].reshape(-1), active[patch].reshape(-1)
        for n in range(len(sums)):
            sums[n] *= values[n] > 0
    return total
