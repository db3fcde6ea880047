import numpy as np
import pytest

from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.models.model import load_model
from PolypCADLib.psm.curves import ARC_MM, CURVES, trace_curves
from PolypCADLib.psm.description import describe
from PolypCADLib.psm.merging import merge_candidates
from PolypCADLib.research.measures import dice
from PolypCADLib.scans.volume import Volume
from Testing.candidates.walls import ball, coordinates, wall_with


def seed_at(wall, point):
    return Seeds(*wall.nearest_surface(np.array(point, float)))


def test_curves_run_over_a_hemisphere_and_on_along_the_wall():
    wall = wall_with("hemisphere")
    points = trace_curves(wall, seed_at(wall, (0, 0, 5))).points()[0]
    assert len(points) == CURVES
    assert np.linalg.norm(points[:, ARC_MM < 6], axis=-1) == pytest.approx(4.9, abs=0.3)
    assert points[:, (ARC_MM > 11) & (ARC_MM < 30), 2] == pytest.approx(0, abs=0.2)


def test_curves_follow_a_head_round_to_its_stalk():
    wall = wall_with("stalked")
    points = trace_curves(wall, seed_at(wall, (0, 0, 20))).points()[0]
    on_stalk = (np.hypot(points[..., 0], points[..., 1]) < 2.5) & (np.abs(points[..., 2] - 5) < 2)
    assert on_stalk.any(axis=1).all()


@pytest.mark.parametrize("spacing_mm", [(1, 1, 1), (1.25, 0.6, 0.6)])
@pytest.mark.parametrize(("shape", "radius_mm", "height_mm"), [("hemisphere", 5, 0), ("stalked", 6, 14)])
def test_a_seed_on_the_flank_gives_the_whole_polyp_without_its_stalk(shape, radius_mm, height_mm, spacing_mm):
    wall = wall_with(shape, spacing_mm, noise_hu=25)
    (outline,) = load_model().segmenter(wall, seed_at(wall, (0.7 * radius_mm, 0, height_mm + 0.7 * radius_mm)))
    x, y, z = coordinates(wall.ct.grid)
    truth = Volume((ball(x, y, z, radius_mm, (0, 0, height_mm)) > 0) & (z > -0.01), wall.ct.grid)  # with its base
    assert dice(outline.solid.mask, truth) > 0.8
    assert outline.solid.diameters_mm[:2] == pytest.approx([2 * radius_mm] * 2, abs=1.2)
    if shape == "hemisphere":
        assert outline.solid.diameters_mm[2] == pytest.approx(radius_mm, abs=1.2)
        assert np.linalg.norm(outline.tip - (0, 0, radius_mm)) < 1.5


@pytest.mark.parametrize("point", [(0, 0, 0), (0, 0, 28), (0, 0, -28), (30, 30, 0)])
def test_every_feature_is_finite_where_there_is_nothing_to_outline(point):
    wall = wall_with("bare")
    seeds = seed_at(wall, point)
    features = describe(wall, seeds, load_model().segmenter(wall, seeds))
    assert [name for name, value in features.items() if not np.isfinite(value).all()] == []


def test_a_lobe_gives_its_score_to_the_whole_polyp_and_a_neighbour_stays_apart():
    centers = np.array([[7, 0, 0], [0, 0, 0], [16, 0, 0]], float)
    sizes_mm, scores, overlaps = np.array([[6, 20, 6], [0.99, 0.8, 0.7], [0.3, 0.9, 0.95]])
    assert merge_candidates(centers, sizes_mm, scores, overlaps) == [(0, 1), (2, 2)]


def test_an_unlikely_large_outline_does_not_swallow_a_likely_polyp():
    centers = np.array([[7, 0, 0], [0, 0, 0]], float)
    assert merge_candidates(centers, np.array([6, 20]), np.array([0.9, 0.1]), np.array([0.5, 0.9]))[0] == (0, 0)
