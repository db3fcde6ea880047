import numpy as np
import pytest

from PolypCADLib.candidates import flow
from PolypCADLib.candidates.smoothing import smooth_isotropic
from PolypCADLib.candidates.wall import SURFACE_HU
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Volume
from Testing.candidates.walls import centred_grid, coordinates, ct_of, wall_with


def dense_flow(image):
    """Eq. 7 on every inner voxel at every step, with k2 as an eigenvalue of the shape operator."""
    start = np.clip(image.values, flow.FLOOR_HU, flow.CEILING_HU).astype(float)
    f, inner = start.copy(), (slice(1, -1),) * 3
    steps = int(np.ceil(flow.FLOW_TIME_MM2 / flow.STABLE_STEP))
    for _ in range(steps):
        slopes = np.gradient(f)
        hessian = np.array([np.gradient(each) for each in slopes])
        for axis in range(3):
            hessian[axis, axis] = np.roll(f, 1, axis) + np.roll(f, -1, axis) - 2 * f
        gradient = np.stack(slopes, axis=-1)[inner]
        moving = np.linalg.norm(gradient, axis=-1) > 1e-6
        normal = gradient[moving] / np.linalg.norm(gradient[moving], axis=-1, keepdims=True)
        along = normal[:, :, None] * normal[:, None]
        across = np.eye(3) - along
        operator = -across @ np.moveaxis(hessian, (0, 1), (-2, -1))[inner][moving] @ across
        k2 = np.linalg.eigvalsh(operator + 1e6 * along)[:, 0]
        f[inner][moving] -= np.maximum(k2, 0) * flow.FLOW_TIME_MM2 / steps
        f = np.maximum(f, flow.FLOOR_HU)
    return start - f


def test_the_flow_removes_a_bump_and_leaves_a_straight_fold():
    wall = wall_with("bump and fold")
    x, _, z = coordinates(wall.smooth.grid)
    left = np.minimum(wall.smooth.values, flow.CEILING_HU) - wall.protrusion.values
    assert (wall.smooth.values[(x < 0) & (z >= 2)] > SURFACE_HU).any()
    assert (left[(x < 0) & (z >= 2)] < SURFACE_HU).all()
    assert wall.protrusion.values[x > 3].max() < 5


def test_a_fold_oblique_to_the_grid_responds_far_less_than_a_bump():
    fold = wall_with("fold").protrusion.around([0, 0, 0], 20).values
    assert fold.max() < wall_with("bump and fold").protrusion.values.max() / 8


def test_the_banded_flow_agrees_with_a_dense_one():
    image = wall_with("hemisphere", noise_hu=30).smooth.around([0, 0, 2], 11)
    image = Volume(image.values.copy(), image.grid)
    banded, dense = flow.protrusion(image, np.ones(image.grid.shape, bool)).values, dense_flow(image)
    assert dense.max() > 600
    assert np.abs(banded - dense)[dense > 50].mean() < 0.03 * dense[dense > 50].mean()
    assert np.abs(banded - dense).max() < 0.1 * dense.max()


def test_nothing_flows_outside_the_band():
    image = wall_with("hemisphere").smooth
    band = coordinates(image.grid)[0] < 0
    response = flow.protrusion(image, band).values
    assert response[band].any()
    assert not response[~band].any()


@pytest.mark.parametrize("spacing_mm", [(0.6, 0.6, 0.6), (1.25, 0.7, 0.7)])
def test_the_response_does_not_depend_on_the_scanners_spacing(spacing_mm):
    totals = [wall_with("hemisphere", each).protrusion.values.sum() for each in (spacing_mm, (1, 1, 1))]
    assert totals[0] == pytest.approx(totals[1], rel=0.1)


@pytest.mark.parametrize(("slice_mm", "within_mm"), [(1.25, 0.1), (2.5, 0.25)])  # sharpening bends a ramp a little
def test_smoothing_keeps_a_ramp_where_it_was(slice_mm, within_mm):
    grid = centred_grid((slice_mm, 0.55, 0.9), 30)
    ramp = np.array([10, 20, -15])
    smooth = smooth_isotropic(Volume(np.tensordot(ramp, coordinates(grid), 1).round().astype(np.int16), grid), 1, 0.7)
    inner = smooth.around([0, 0, 0], 8)
    assert np.abs(inner.values - np.tensordot(ramp, coordinates(inner.grid), 1)).max() < 15 * within_mm


def test_a_gap_through_a_fold_makes_no_bump():
    ct = ct_of("bump and fold")
    ct.values[:, 45:] = UNSCANNED_HU
    image = smooth_isotropic(ct, 1, 0.7)
    response = flow.protrusion(image, np.ones(image.grid.shape, bool)).values
    assert response[coordinates(image.grid)[0] > 3].max() < 20
