import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.colon.blocks import to_blocks
from PolypCADLib.colon.morphology import depth_inside, dilate, farthest, grow, reach
from PolypCADLib.scans.volume import Grid, Volume


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=rng.integers(8, 24, 3)), 1.5) > 0
    spacing_mm, seeds = rng.uniform(1, 3, 3), rng.random(mask.shape) < 0.004
    assert depth_inside(mask, spacing_mm) == pytest.approx(ndimage.distance_transform_edt(mask, spacing_mm), abs=1e-4)
    assert np.array_equal(dilate(seeds, 2), ndimage.maximum_filter(seeds, 5))
    assert np.array_equal(reach(seeds, mask, 3), ndimage.binary_dilation(seeds, iterations=3, mask=mask))


def test_labels_meet_half_way():
    labels = np.array([[[1, 0, 0, 0, 0, 2]]], np.int32)
    assert grow(labels, np.ones(labels.shape, bool)).tolist() == [[[1, 1, 1, 2, 2, 2]]]


def test_the_farthest_voxel_is_found_round_a_bend():
    mask = np.ones((1, 3, 5), bool)
    mask[0, 1, :4] = False
    end, steps = farthest(mask, np.array([0, 0, 0]))
    assert (end.tolist(), steps) == ([0, 2, 0], 10)


def test_blocks_at_the_edge_summarise_only_their_own_voxels():
    values = np.random.default_rng(0).integers(-1000, 1000, (7, 8, 9)).astype(np.int16)
    blocks = to_blocks(Volume(values, Grid(values.shape, np.array([1.1, 0.7, 0.55]), np.zeros(3))), 2)
    last = values[6:, 6:, 8:]
    assert blocks.grid.shape == (4, 3, 3)
    assert (blocks.lowest_hu[-1, -1, -1], blocks.highest_hu[-1, -1, -1]) == (last.min(), last.max())
    assert blocks.mean_hu[-1, -1, -1] == pytest.approx(last.mean(), abs=1)
