from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.models.following import follow_lesion
from PolypCADLib.models.model import load_model
from Testing.candidates.walls import wall_with


@pytest.fixture(params=["wall network", "patch network"])
def model(request):
    return load_model() if request.param == "wall network" else replace(load_model(), wall_network=None)


def followed(model, shape, point):
    wall = wall_with(shape, noise_hu=25)
    return follow_lesion(model, wall, Seeds(*wall.nearest_surface(np.array(point, float))))


def test_following_ends_at_a_sessile_polyp_s_foot(model):
    assert np.ptp(followed(model, "hemisphere", (0, 0, 5)).points(), axis=0)[:2] == pytest.approx(12, abs=4)


def test_a_stalked_polyp_is_not_followed(model):
    assert followed(model, "stalked", (0, 0, 20)) is None


def test_a_carpet_is_followed_from_near_its_rim_to_the_far_side():
    assert np.ptp(followed(load_model(), "carpet", (15, 0, 2)).points(), axis=0)[:2] == pytest.approx(44, abs=5)
