import numpy as np
import pytest
from scipy.spatial import KDTree

from PolypCADLib.candidates.selection import LEAST_SCORE, MOST_CANDIDATES, Seeds, best_apart, cover_seeds, screen_peaks
from Testing.candidates.walls import wall_with


@pytest.mark.parametrize(("score", "expected"), [(0.3, MOST_CANDIDATES), (0.9, 144), (0.0, 0)])
def test_the_limit_on_candidates_never_drops_a_likely_polyp(score, expected):
    points = np.array([(x, y, 0) for x in range(-27, 29, 5) for y in range(-27, 29, 5)], float)
    seeds = Seeds(points, np.tile([0, 0, 1.0], (144, 1)))
    kept = screen_peaks(wall_with("bare"), seeds, lambda x: np.full(len(x), score), MOST_CANDIDATES, LEAST_SCORE)
    assert len(kept) == expected


def test_the_cover_lies_on_the_mucosa_and_leaves_no_room_for_a_polyp():
    cover = cover_seeds(wall_with("hemisphere"))
    from_centre = np.linalg.norm(cover.points, axis=1)
    assert np.minimum(np.abs(cover.points[:, 2]), np.abs(from_centre - 5)).max() < 0.6
    assert cover.normals[from_centre > 10] == pytest.approx(np.tile([0, 0, 1], (sum(from_centre > 10), 1)), abs=0.05)
    x, y = np.random.default_rng(0).uniform(-22, 22, (2, 2000))
    mucosa = np.column_stack([x, y, np.sqrt(np.maximum(25 - x**2 - y**2, 0))])
    assert KDTree(cover.points).query(mucosa)[0].max() < 4


def test_a_large_lesion_takes_few_places_and_a_small_polyp_beside_it_keeps_its_own():
    points = np.array([*((x, y, 0) for x in (0, 5, -5, 10, -10) for y in (0, 5, -5)), (14, 0, 0), (28, 28, 0)], float)
    seeds, scores = Seeds(points, np.tile([0, 0, 1.0], (17, 1))), np.linspace(0.99, 0.6, 17)
    kept = best_apart(seeds, scores, MOST_CANDIDATES, LEAST_SCORE, np.array([40.0] * 15 + [7, 40]))
    assert kept.points.tolist() == points[[0, 1, 15, 16]].tolist()
