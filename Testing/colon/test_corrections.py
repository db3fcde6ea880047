import numpy as np
import pytest

from PolypCADLib.colon.corrections import piece_at
from PolypCADLib.colon.morphology import dilate, erode
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.errors import Refusal
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.volume import Grid, Volume
from Testing.colon import tubes
from Testing.colon.tubes import COURSE, Abdomen


@pytest.fixture(scope="module")
def scan():
    return Abdomen().colon(0, 4).colon(6).flood(((-130, 10, 100), (-60, 50, 260)), 600).scan()


def on_scan(volume, scan):
    return resample_onto(volume, scan.ct.grid).values


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def test_the_found_lumen_given_back_as_a_mask_changes_nothing():
    scan = tubes.stretch(700, 40, stool=True, coat_mm=1.3)
    found = find_colon(scan)
    again = find_colon(scan, found.lumen)
    assert dice(on_scan(found.lumen, scan), on_scan(again.lumen, scan)) > 0.9995


@pytest.mark.parametrize("roughen", [dilate, erode])
def test_a_rough_mask_on_another_grid_gives_the_same_wall(roughen):
    scan = tubes.stretch(700, 40)
    found = find_colon(scan).lumen
    other = Grid((60, 60, 60), np.array([1.5, 1.7, 1.6]), np.array([45.0, -48.0, -46.0]), np.diag([-1.0, 1, 1]))
    mask = Volume(roughen(resample_onto(found, other).values).astype(np.int16) * 7, other)
    assert dice(on_scan(found, scan), on_scan(find_colon(scan, mask).lumen, scan)) > 0.998


def test_one_click_adds_or_removes_a_piece_with_its_fluid(scan):
    lumen = on_scan(find_colon(scan).lumen, scan)
    small_bowel, right_colon = (on_scan(piece_at(scan, point), scan) for point in (tubes.SMALL_BOWEL, (-98, 22, 190)))
    corrected = find_colon(scan, Volume((lumen | small_bowel) & ~right_colon, scan.ct.grid))
    assert corrected.lumen.at([*COURSE[:5], tubes.SMALL_BOWEL]).all()
    assert not (on_scan(corrected.lumen, scan) & right_colon).any()
    assert Volume(right_colon, scan.ct.grid).at(COURSE[6:]).all()


def test_a_click_on_the_wall_picks_the_piece_and_one_far_from_bowel_is_refused(scan):
    assert piece_at(scan, (0, 50, -3)).at(COURSE[1])
    with pytest.raises(Refusal, match="no piece of bowel"):
        piece_at(scan, (-100, 0, 20))


def test_a_mask_rescues_a_refused_scan_even_when_it_holds_only_fluid():
    scan = Abdomen().tube(COURSE[:3], 15, hu=500).scan()
    with pytest.raises(Refusal, match="No distended colon"):
        find_colon(scan)
    mask = Volume(Abdomen().tube(COURSE[:3], 17, hu=9999, folded=False).hu == 9999, scan.ct.grid)
    colon = find_colon(scan, mask)
    assert colon.lumen.at(COURSE[:3]).all()
    assert (colon.cleansed.at(COURSE[:3]) < -900).all()


def test_a_mask_that_misses_the_bowel_is_refused(scan):
    tissue = scan.ct.around((-100, 0, 20), 15).grid
    with pytest.raises(Refusal, match="covers no gas"):
        find_colon(scan, Volume(np.ones(tissue.shape, bool), tissue))
