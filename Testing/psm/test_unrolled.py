import numpy as np
import pytest

from PolypCADLib.candidates.patches import CHANNELS
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.models.model import load_model
from PolypCADLib.psm.curves import ARC_MM, CURVES, STEPS
from PolypCADLib.psm.tip import find_tips
from PolypCADLib.psm.unrolled import UNROLLED, interior_of, read_unrolled, unroll
from Testing.candidates.walls import wall_with


def seed_on(shape, point):
    wall = wall_with(shape, noise_hu=25)
    return wall, Seeds(*wall.nearest_surface(np.array(point, float)))


def test_the_profiles_cross_the_mucosa_at_one_depth_however_the_wall_bends():
    unrolled = unroll(*seed_on("fold", (0, 0, 3)))
    near = np.tile(UNROLLED.radii_mm < 20, UNROLLED.angles)
    assert unrolled.normals[0, near, 2].min() < np.cos(np.radians(40))
    gas_to_tissue = unrolled.patches[0, near, : 12 * CHANNELS : CHANNELS]
    assert (gas_to_tissue[:, 2] < 0).all()
    assert (gas_to_tissue[:, 4] > 0).all()


def test_a_hemisphere_is_scored_and_measured_and_its_interior_ends_at_its_foot():
    reading = read_unrolled(load_model().wall_network, *seed_on("hemisphere", (0, 0, 5)))
    assert reading.scores > 0.9
    assert reading.sizes_mm == pytest.approx(10, abs=1)
    (interior,) = interior_of(reading)
    assert interior[:, ARC_MM < 5].min() > 0.9
    assert interior[:, ARC_MM > 11].max() < 0.1


@pytest.mark.parametrize(("shape", "point"), [("bare", (0, 0, 0)), ("fold", (0, 0, 3))])
def test_bare_wall_and_a_fold_are_no_polyps(shape, point):
    assert read_unrolled(load_model().wall_network, *seed_on(shape, point)).scores < 0.05


def test_a_tip_stays_within_the_seed_s_interior():
    def classifier(features):  # it likes the farthest choice best
        return 0.5 + np.abs(features[:, -2]) / 30

    wall, seed = seed_on("bare", (0, 0, 0))
    interior = np.broadcast_to(ARC_MM < 2, (1, CURVES, STEPS)).astype(float)
    assert np.linalg.norm(find_tips(wall, seed, classifier).points - seed.points) > 4
    assert np.linalg.norm(find_tips(wall, seed, classifier, interior).points - seed.points) < 2
