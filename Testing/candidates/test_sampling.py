import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.candidates.sampling import frames_about, sample
from PolypCADLib.results.places import unit
from PolypCADLib.scans.volume import Grid, Volume


@pytest.mark.parametrize("step", [1, 2])
def test_samples_agree_with_scipy_inside_and_beyond_the_image(step):
    random = np.random.default_rng(step)
    values = random.integers(-3000, 3000, (9, 14, 23)).astype(np.int16)
    volume = Volume(values, Grid(values.shape, np.array([2, 0.7, 0.8]), np.ones(3))).crop(
        (slice(None, None, step),) * 3
    )
    points, offsets = random.uniform(0, 15, (5, 3)), random.normal(0, 5, (700, 3))
    frames = frames_about(unit(random.normal(size=(5, 3))))
    index = np.moveaxis(volume.grid.to_index(points[:, None] + offsets @ frames), -1, 0)
    expected = ndimage.map_coordinates(volume.values, index, float, order=1, mode="nearest")
    assert sample(volume, points, frames, offsets) == pytest.approx(expected, abs=15)  # it stops just short of a border
