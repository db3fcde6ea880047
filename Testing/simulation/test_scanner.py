import numpy as np
import pytest

from PolypCADLib.simulation.canvas import signed_distance
from PolypCADLib.simulation.scanner import Noise, add_noise, blur


def test_blur_keeps_the_mean_and_has_the_asked_width():
    image = np.zeros((11, 11, 11), np.int16)
    image[5, 5, 5] = 30_000
    blur(image, np.array([0.3, 0.8, 1.3]))
    assert image.sum() == pytest.approx(30_000, rel=0.002)
    widths = [np.sqrt(np.average((axis - 5) ** 2, weights=image)) for axis in np.indices(image.shape)]
    assert widths == pytest.approx([0.3, 0.8, 1.3], abs=0.01)


def test_noise_fits_an_image_whose_padded_size_is_odd():
    image = np.zeros((2, 416, 416), np.int16)
    add_noise(np.random.default_rng(0), image, Noise(50, 0.25, 0, 1))
    assert image[:, 150:250, 150:250].std() == pytest.approx(50, rel=0.2)


@pytest.mark.parametrize("overlap", [0, 1])
def test_noise_has_its_strength_and_grain(overlap):
    image = np.zeros((40, 200, 200), np.int16)
    add_noise(np.random.default_rng(0), image, Noise(50, 0.25, overlap, 1))
    middle = image[:, 50:150, 50:150].astype(float)
    slices, rows, columns = (np.mean(middle * np.roll(middle, 1, axis)) / middle.var() for axis in range(3))
    assert middle.std() == pytest.approx(50, rel=0.1)
    assert slices == pytest.approx(overlap / 2, abs=0.05)
    assert columns > rows + 0.15  # streaks run from side to side


def test_signed_distance_is_finer_than_a_voxel():
    spacing = np.array([1.25, 0.7, 0.7])
    exact = np.linalg.norm(np.moveaxis(np.indices((30, 50, 50)), 0, -1) * spacing - 17.3, axis=-1) - 9
    found = signed_distance(np.tanh(exact / 2), spacing)
    assert np.abs(found - exact)[np.abs(exact) < 5].max() < 0.3
