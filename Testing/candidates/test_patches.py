import numpy as np
import pytest

from PolypCADLib.candidates.patches import FINE, VERDICTS, read_patches, sample_patches
from PolypCADLib.candidates.sampling import frames_about
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.models.assessment import assess_candidates
from PolypCADLib.models.model import load_model
from Testing.candidates.walls import wall_with


def read_at(shape, point, network="network"):
    wall = wall_with(shape, noise_hu=25)
    return read_patches(getattr(load_model(), network), wall, *wall.nearest_surface(np.array(point, float)))


def test_a_quarter_turn_about_the_normal_changes_no_verdict():
    wall, point = wall_with("bump and fold", noise_hu=25), np.array([[-9.0, 1, 2]])
    frames = frames_about(np.array([[0.6, 0, 0.8]]))
    turned = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]) @ frames
    one, other = (load_model().network(sample_patches(wall, point, each))[0, :, :VERDICTS] for each in (frames, turned))
    assert np.ptp(one, axis=0).min() > 0.01
    assert other == pytest.approx(np.roll(one, -2, axis=0), abs=1e-3)


def test_a_polyp_read_from_its_flank_is_scored_measured_and_centred():
    reading = read_at("hemisphere", (2.5, 0, 4.3))
    assert reading.scores > 0.9
    assert reading.sizes_mm == pytest.approx(10, abs=1)
    assert reading.filled_mm3.sum() == pytest.approx(2 / 3 * np.pi * 5**3, rel=0.2)
    assert np.linalg.norm(reading.middles() - reading.points) > 0.5
    assert reading.middles()[0, 0] < reading.points[0, 0]


@pytest.mark.parametrize(("shape", "point"), [("bare", (0, 0, 0)), ("fold", (0, 0, 3))])
def test_bare_wall_and_a_fold_are_no_polyps(shape, point):
    assert read_at(shape, point, "earlier_network").scores < 0.05  # the other is trained to give the benefit of a doubt
    wall = wall_with(shape, noise_hu=25)
    (finding,) = assess_candidates(load_model(), "ensemble", wall, Seeds(*wall.nearest_surface(np.array(point, float))))
    assert finding.probability < 0.05


def test_no_points_give_an_empty_reading():
    reading = read_patches(load_model().network, wall_with("bare"), np.zeros((0, 3)), np.zeros((0, 3)))
    assert reading.masks.shape == (0, len(FINE.offsets_mm))
