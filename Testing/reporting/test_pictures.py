import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from PolypCADLib.reporting.colon_map import colon_map
from PolypCADLib.reporting.endoluminal import endoluminal_picture
from PolypCADLib.reporting.pictures import NO_DATA_RGB, OUTLINE_RGB, slice_picture
from PolypCADLib.results.anatomy import UNSCANNED
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Grid, Volume
from Testing.reporting.tubes import GRID, POLYPS, points_of, tube_ct
from Testing.results import made_up

POLYP = made_up.finding(grid=GRID, **POLYPS[0])
TURNED = Rotation.from_euler("xyz", [20, 100, -35], degrees=True).as_matrix()


def is_tinted(rgb):
    red, green, blue = np.moveaxis(rgb.astype(float), -1, 0)
    return (green > 0.74 * red) & (blue < 0.6 * red) & (red > 60)


@pytest.mark.parametrize("axes", [np.eye(3)[::-1], TURNED], ids=["axial", "oblique"])
@pytest.mark.parametrize(
    ("plane", "right_down_mm"), [("axial", (6, 10)), ("coronal", (6, -14)), ("sagittal", (10, -14))]
)
def test_slices_are_turned_and_scaled_as_a_radiologist_expects(plane, right_down_mm, axes):
    spacing_mm = np.array([1.25, 0.9, 1.0])
    grid = Grid((70, 90, 80), spacing_mm, -(np.array([35, 45, 40]) * spacing_mm) @ axes, axes)
    left_back_up = np.array([6.0, 10.0, 14.0])
    ball = np.linalg.norm(points_of(grid) - left_back_up, axis=-1) < 4
    center = left_back_up * np.eye(3)[["sagittal", "coronal", "axial"].index(plane)]

    picture = slice_picture(Volume(np.where(ball, 40, -1000), grid), center, plane, Volume(ball, grid))

    outline_mm = (np.argwhere((picture == OUTLINE_RGB).all(axis=-1))[:, ::-1] - 99.5) / 4
    np.testing.assert_allclose(outline_mm.mean(axis=0), right_down_mm, atol=0.4)
    np.testing.assert_allclose(np.ptp(outline_mm, axis=0), 8, atol=1)
    column, row = np.array(right_down_mm) * 4 + 100
    assert picture[row, column, 0] == pytest.approx(255 * (240 / 1500 + 0.5), abs=1)


def test_what_was_not_scanned_does_not_look_like_gas():
    ct = tube_ct()
    ct.values[22:] = UNSCANNED_HU
    assert tuple(slice_picture(ct, POLYP.center_lps_mm, "coronal")[50, 70]) == NO_DATA_RGB


def test_the_endoluminal_picture_shows_the_polyp_in_its_middle():
    picture = endoluminal_picture(tube_ct(), POLYP.center_lps_mm, POLYP.normal_lps, POLYP.mask, size_mm=12)
    tinted = is_tinted(picture)
    assert 0.08 < tinted.mean() < 0.4
    np.testing.assert_allclose(np.argwhere(tinted).mean(axis=0), len(picture) / 2, atol=12)


def test_the_endoluminal_picture_is_of_the_ct_and_not_of_the_mask():
    def picture(ct):
        return endoluminal_picture(ct, POLYP.center_lps_mm, POLYP.normal_lps, size_mm=12).astype(int)

    assert np.abs(picture(tube_ct()) - picture(tube_ct(()))).mean() > 3


def test_there_is_no_endoluminal_picture_of_a_collapsed_colon():
    assert endoluminal_picture(Volume(np.full(GRID.shape, 40), GRID), POLYP.center_lps_mm, POLYP.normal_lps) is None


def test_the_map_shows_unscanned_stretches_and_keeps_labels_apart():
    line = made_up.anatomy().centreline
    line.state[100:130] = UNSCANNED
    drawn = colon_map(line, [(str(number), "accepted", (5.0, 0.0, 60.0 + number)) for number in range(4)])

    unscanned = " ".join(stroke.points for stroke in drawn.strokes if stroke.kind == "unscanned")
    heights_mm = [-float(point.split(",")[1]) for point in unscanned.split()]
    assert (min(heights_mm), max(heights_mm)) == (100, 130)
    labels = np.array([marker.label_place for marker in drawn.markers])
    assert np.linalg.norm(labels[:, None] - labels, axis=-1)[np.triu_indices(4, 1)].min() > 18
