"""The features of shapes whose values can be worked out on paper."""

from types import SimpleNamespace

import numpy as np
import pytest

from PolypCADLib.psm.curves import ARC_MM, CURVES
from PolypCADLib.psm.features import PSM_GROUPS, PSM_NAMES, boundary_smoothness, psm_features
from PolypCADLib.psm.solid import diameters
from PolypCADLib.scans.volume import Volume
from Testing.candidates.walls import centred_grid, coordinates

ANGLES = np.arange(CURVES)[:, None] * 2 * np.pi / CURVES
GRID = centred_grid((0.5, 0.5, 0.5), 50)


def features_of(radius, height, boundary_mm, sizes, hu):
    points = np.stack(np.broadcast_arrays(radius * np.cos(ANGLES), radius * np.sin(ANGLES), height), axis=-1)
    outline = SimpleNamespace(
        points=points,
        interior=np.full(points.shape[:2], 0.8),
        boundary_mm=np.full(CURVES, boundary_mm),
        confidence=np.ones(CURVES),
        enclosed=SimpleNamespace(diameters_mm=sizes),
    )
    ct = Volume(np.broadcast_to(hu, GRID.shape).astype(np.int16), GRID)
    return dict(zip(PSM_NAMES, psm_features(outline, ct), strict=True))


def test_there_are_57_in_the_papers_groups():
    assert [len(group) for group in PSM_GROUPS.values()] == [9, 3, 5, 15, 9, 16]
    assert len(set(PSM_NAMES)) == 57


def test_a_hemisphere():
    boundary_mm = 15.375
    r = boundary_mm / (np.pi / 2)
    f = features_of(r * np.sin(ARC_MM / r), r * np.cos(ARC_MM / r), boundary_mm, (20, 16, 10), 40)
    assert [f[name] for name in PSM_GROUPS["dimensions"]] == pytest.approx([20, 16, 10, 3200, 320, 0.5, 0.8, 1.25, 2])
    area = 2 * np.pi * r**2
    assert (f["Area"], f["ProbSum"], f["ProbAvg"]) == pytest.approx((area, 0.8 * area, 0.8), rel=0.01)
    edges = np.array([0, 3.375, 6.375, 9.375, 12.375, 15.375])
    assert [f[f"Area_{band}"] for band in range(5)] == pytest.approx(-area * np.diff(np.cos(edges / r)), rel=0.02)
    assert (f["R1"], f["R2"], f["R3"]) == pytest.approx((r**2 / 3, r**2 / 3, r**2 / 12), rel=0.02)
    assert [f[name] for name in PSM_GROUPS["smoothness"]] == [0] * 5
    assert (f["IH8_soft"], f["IH8_air"]) == (1, 0)


def test_a_flat_disc_on_a_border_between_fat_and_contrast():
    f = features_of(ARC_MM, 0, 7.875, (15.75, 15.75, 0), np.where(coordinates(GRID)[0] > 0, 400, -100))
    assert np.isfinite(list(f.values())).all()
    assert f["Area"] == pytest.approx(np.pi * 7.875**2, rel=0.01)
    assert f["R1"] == pytest.approx(7.875**2 / 4, rel=0.02)
    assert (f["IH8_fat"], f["IH8_dense"]) == pytest.approx((0.5, 0.5), abs=0.08)


def test_smoothness_does_not_wrap_round_and_weighs_by_confidence():
    assert boundary_smoothness(np.arange(120.0), np.ones(120)) == pytest.approx([1, 2, 4, 8, 16])
    spike, confidence = np.zeros(120), np.ones(120)
    spike[60], confidence[60] = 10, 0.5
    assert boundary_smoothness(spike, confidence)[0] == pytest.approx(2 * 10 * 0.5 / (117 + 2 * 0.5))


def test_the_diameters_of_a_tilted_ellipse():
    along, across = np.array([[2, 1, 2], [1, 2, -2]]) / 3
    _, sizes = diameters(7 * np.cos(ANGLES) * along + 4 * np.sin(ANGLES) * across, np.cross(along, across), 3)
    assert sizes == pytest.approx((14, 8, 3), abs=0.15)
