import numpy as np
import pytest

from PolypCADLib.learning.convolution import ConvolutionalNetwork, Layer
from PolypCADLib.learning.descent import Descent, gradients, random_network

RING = (np.arange(6)[:, None] + [-1, 0, 1]) % 6
ALL = np.arange(6)[None]


def test_a_layer_is_a_convolution():
    x = np.arange(6, dtype=np.float32) ** 2
    layer = Layer(RING, np.array([[1], [-2], [1]], np.float32), np.array([0.5], np.float32))
    assert ConvolutionalNetwork((layer,))(x[None, :, None]).ravel().tolist() == [26.5, 2.5, 2.5, 2.5, 2.5, -33.5]


def test_gradients_match_finite_differences():
    random = np.random.default_rng(0)
    drawn = random_network([RING, RING, ALL], [2, 5, 4, 3], random)
    layers = [Layer(a.sources, a.weights.astype(float), random.normal(0, 0.1, a.bias.shape)) for a in drawn.layers]
    network, x = ConvolutionalNetwork(tuple(layers)), random.normal(size=(4, 6, 2))
    arrays = [array for layer in layers for array in (layer.weights, layer.bias)]
    for array, slope in zip(arrays, gradients(network, x, lambda output: 2 * output), strict=True):
        step = 1e-6 * random.normal(size=array.shape)
        before = np.sum(network(x) ** 2)
        array += step
        assert np.sum(network(x) ** 2) - before == pytest.approx(np.sum(slope * step), rel=1e-3)


def test_descent_learns_what_no_linear_model_can():
    random = np.random.default_rng(0)
    x = random.normal(size=(256, 6, 1)).astype(np.float32)
    roughness = np.abs(x - np.roll(x, 1, axis=1)).mean(axis=1, keepdims=True)
    network = random_network([RING, ALL], [1, 8, 1], random)
    descent = Descent(network, decay=0)
    for rate in np.linspace(0.05, 0, 200):
        descent.step(gradients(network, x, lambda output: output - roughness), rate)
    assert np.std(network(x) - roughness) < 0.2 * roughness.std()


@pytest.mark.parametrize(
    "spoilt",
    [{"weights": np.ones((4, 2))}, {"bias": np.ones(3)}, {"sources": RING + 1}, {"bias": np.array([np.nan, 0])}],
)
def test_layers_that_do_not_fit_together_are_rejected(spoilt):
    first = Layer(RING, np.ones((3, 1)), np.ones(1))
    second = {"sources": RING, "weights": np.ones((3, 2)), "bias": np.ones(2)}
    ConvolutionalNetwork((first, Layer(**second)))
    with pytest.raises(ValueError, match="do not fit"):
        ConvolutionalNetwork((first, Layer(**second | spoilt)))
