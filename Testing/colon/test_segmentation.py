from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.errors import Refusal
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.scan import UNSCANNED_HU, Scan
from PolypCADLib.scans.volume import Grid, Volume
from Testing.colon import tubes
from Testing.colon.tubes import COURSE, Abdomen

NOT_COLON = [tubes.STOMACH, tubes.SMALL_BOWEL, tubes.LUNG, (0, 70, 200), (0, -120, 200), (0, 125, 200)]
DESCENDING = ((70, -20, 175), (140, 60, 260))


def check_holds_only(colon, course=COURSE):
    assert colon.lumen.at(course).all()
    assert not colon.lumen.at(NOT_COLON).any()


def warns(colon, words):
    return any(words in warning for warning in colon.warnings)


def with_values(scan, values):
    return Scan(Volume(np.ascontiguousarray(values), scan.ct.grid))


@pytest.fixture(scope="module")
def plain():
    return Abdomen().colon().scan()


def test_finds_the_colon_and_does_not_warn_of_plain_small_bowel_or_stomach(plain):
    colon = find_colon(plain)
    check_holds_only(colon)
    assert colon.warnings == ()
    assert colon.position == "supine"
    assert colon.depth_mm.at(COURSE[-1]) == pytest.approx(22, abs=5)
    assert np.array_equal(colon.cleansed.values, colon.ct.values)


@pytest.mark.parametrize("axes", [(1, 2), (0, 2)])
def test_a_header_that_states_the_wrong_position_changes_nothing(plain, axes):
    colon = find_colon(with_values(plain, np.flip(plain.ct.values, axes)))
    assert colon.lumen.values.sum() == find_colon(plain).lumen.values.sum()
    assert colon.position == "supine"


def test_keeps_narrow_pieces_between_collapsed_stretches():
    pocket = np.array([(108, 24, 205), (108, 30, 250)])
    colon = find_colon(Abdomen().colon(0, 3).colon(5).tube(pocket, 7).scan())
    assert colon.lumen.at([*pocket, *COURSE[:4], *COURSE[5:]]).all()
    assert not colon.lumen.at([tubes.STOMACH, tubes.LUNG]).any()


def test_keeps_a_wide_piece_beside_the_stomach():
    flexure = [(106, 30, 290), COURSE[5], (85, -5, 292)]
    colon = find_colon(Abdomen().colon(0, 4).colon(7).tube(flexure, 19).scan())
    check_holds_only(colon, flexure)


def test_follows_the_channel_through_a_ring_shaped_cancer():
    channel = [*np.linspace(COURSE[3], COURSE[4], 20), *np.linspace(COURSE[4], COURSE[5], 20)]
    colon = find_colon(
        Abdomen().colon().flood(DESCENDING, 45).tube([COURSE[3], *COURSE[4:6]], 2.2, folded=False).scan()
    )
    check_holds_only(colon)
    assert all(colon.lumen.around(point, 2).values.any() for point in channel)


def test_tagged_fluid_that_fills_a_stretch_is_lumen():
    colon = find_colon(Abdomen().colon().flood(((60, 2, 120), (140, 60, 330)), 650).scan())
    check_holds_only(colon)
    assert colon.ct.at(COURSE[4]) > 500 > -900 > colon.cleansed.at(COURSE[4])


@pytest.mark.parametrize("fluid_hu", [15, 600])
def test_fluid_levels_outrank_the_table(fluid_hu):
    abdomen = Abdomen().colon().flood(((-130, -90, 200), (100, -58, 300)), fluid_hu)
    colon = find_colon(abdomen.flood(((-130, -40, 100), (-60, -4, 200)), fluid_hu).scan())
    assert colon.gravity_lps == (0, -1, 0)
    assert colon.position == "prone"


def test_a_rectal_tube_does_not_let_the_room_in():
    colon = find_colon(Abdomen().colon().tube([COURSE[0], (0, 70, -8), (0, 110, -8)], 3.5, folded=False).scan())
    check_holds_only(colon)
    assert not colon.lumen.at((0, 108, -8))


@pytest.mark.parametrize("hu", [-1000, 600])
def test_small_bowel_filled_through_the_valve_is_left_out(hu):
    abdomen = Abdomen().colon().tube([COURSE[-1], (-55, 5, 148)], 4, folded=False)
    abdomen.tube([(-55, 5, 148), tubes.ILEUM, (-20, 30, 160), (20, 30, 150)], 10)
    colon = find_colon(abdomen.flood(((-125, -8, 105), (32, 44, 174)), hu).scan())
    check_holds_only(colon)
    assert not colon.lumen.at(tubes.ILEUM)


def test_a_rectum_that_streaks_brighten_is_not_lung():
    abdomen = Abdomen().colon(3).tube([COURSE[0], COURSE[1]], 20, hu=-890)
    assert find_colon(abdomen.scan()).lumen.at(COURSE[:2]).all()


def test_a_bulla_in_the_lung_is_not_gut():
    colon = find_colon(Abdomen().colon().tube([(-85, 25, 355), (-85, 25, 365)], 9, folded=False).scan())
    assert colon.warnings == ()
    assert not colon.lumen.at((-85, 25, 360))


def test_finds_fluid_behind_a_level_too_narrow_to_be_flat():
    abdomen = Abdomen().colon(0, 3).tube([(120, 20, 70), (110, 30, 200)], 12, hu=600)
    abdomen.tube([COURSE[3], (120, 12, 70)], 4, folded=False).flood(((110, 4, 60), (130, 20, 80)), 600)
    assert find_colon(abdomen.scan()).lumen.at((112, 28, 180))


def test_a_stretch_full_of_fluid_between_two_collapses_is_lumen_and_a_bone_is_not():
    sunken, bone = [(118, -12, 105), (110, 28, 215)], [(-60, 60, 40), (-60, 60, 110)]
    abdomen = Abdomen().colon(0, 2).colon(5).tube(sunken, 14, hu=500)
    colon = find_colon(abdomen.tube(bone, 17, hu=500).tube(bone, 9, hu=100, folded=False).scan())
    assert colon.lumen.at(sunken).all()
    assert (colon.cleansed.at(sunken) < -900).all()
    assert not colon.lumen.at(np.add(bone, (13, 0, 0))).any()


def test_a_pool_does_not_run_along_a_rib_that_it_touches():
    rib = [(132, 38, 230), (120, 70, 230), (40, 95, 230)]
    abdomen = Abdomen().colon().flood(((60, 32, 200), (140, 60, 330)), 650)
    colon = find_colon(abdomen.tube([(122, 40, 230), *rib], 5, hu=650, folded=False).scan())
    assert colon.lumen.at((108, 42, 270))
    assert not colon.lumen.at([(120, 70, 230), (80, 82, 230)]).any()


def test_a_bone_that_gas_lies_on_is_not_a_pool():
    bone = [(108, 66, 215), (108, 66, 300)]
    abdomen = Abdomen().tube(bone, 16, hu=700, folded=False).tube(bone, 12, hu=300, folded=False)
    colon = find_colon(abdomen.colon().scan())
    check_holds_only(colon)
    assert not colon.lumen.at([(108, 66, 240), (108, 70, 270)]).any()


def test_a_film_of_dense_fluid_does_not_lead_into_marrow():
    hu = np.full((70, 70, 130), -1000.0)
    hu[:, 3:67, 3:127] = 40
    hu[14:57, 16:43, 16:65] = hu[14:57, 16:48, 56:65] = 560  # a film of 3 mm with one deep end
    hu[10:61, 16:55, 71:114] = 560
    hu[14:57, 16:40, 16:65] = hu[10:61, 16:40, 71:114] = -1000
    hu[26:45, 43:60, 19:34] = 290
    ct = ndimage.gaussian_filter(hu, 0.6) + np.random.default_rng(0).normal(0, 15, hu.shape)
    colon = find_colon(Scan(Volume(ct.astype(np.int16), Grid(hu.shape, np.ones(3), np.zeros(3)))))
    in_pool, in_marrow = colon.lumen.at([(60, 44, 35), (26, 54, 35)])
    assert in_pool
    assert not in_marrow


def test_missing_slices_are_not_lumen(plain):
    values = plain.ct.values.copy()
    values[105:120] = UNSCANNED_HU
    colon = find_colon(with_values(plain, values))
    check_holds_only(colon)
    assert not colon.lumen.values[colon.cleansed.values == UNSCANNED_HU].any()
    assert not warns(colon, "field of view")


def test_a_colon_cut_by_the_field_is_kept_with_a_warning_whatever_the_padding(plain):
    rows, columns = np.indices(plain.ct.grid.shape[1:])
    outside = np.hypot((rows - 69.5) / 78, (columns - 84.5) / 62) > 1
    outside &= (columns > 130) | (np.hypot((rows - 69.5) / 70, (columns - 84.5) / 85) > 1.2)
    marked, hidden = (find_colon(with_values(plain, np.where(outside, hu, plain.ct.values))) for hu in (-2048, -1024))
    check_holds_only(marked, np.delete(COURSE, 3, axis=0))
    assert warns(marked, "field of view cuts the colon")
    assert np.array_equal(marked.lumen.values, hidden.lumen.values)
    assert np.array_equal(marked.cleansed.values, hidden.cleansed.values)


def test_warns_of_intravenous_contrast_once():
    scan = Abdomen().tube([(-60, 10, 300), (-40, 30, 280)], 45, hu=115, folded=False).colon().scan()
    assert warns(find_colon(scan), "intravenous")
    assert not warns(find_colon(replace(scan, warnings=("The header states intravenous contrast.",))), "intravenous")


def test_warns_of_poor_distension():
    assert warns(find_colon(Abdomen().colon(0, 5, radius_mm=12).scan()), "ml of colon is distended")


@pytest.mark.parametrize("pockets", [[], [COURSE[0], COURSE[7], COURSE[10]]])
def test_refuses_a_colon_that_is_not_distended(pockets):
    abdomen = Abdomen()
    for centre in pockets:
        abdomen.tube([centre, centre + 12], 16)
    with pytest.raises(Refusal, match="No distended colon"):
        find_colon(abdomen.scan())


@pytest.mark.parametrize("hu", [-1000, 40, UNSCANNED_HU])
def test_refuses_a_blank_volume(plain, hu):
    with pytest.raises(Refusal, match="No distended colon"):
        find_colon(with_values(plain, np.full_like(plain.ct.values, hu)))


@pytest.fixture(scope="module")
def real_colon(real_scan):
    return find_colon(real_scan)


def test_real_scan(real_colon):
    colon = real_colon
    assert 800 < colon.lumen.values.sum() * colon.lumen.grid.voxel_mm3 / 1000 < 950
    assert colon.lumen.around((5.6, -73.0, -361.9), 12).values.any()
    assert (colon.position, colon.warnings) == ("supine", ())
    assert np.count_nonzero(colon.cleansed.values != colon.ct.values) < 5000  # the rectal tube's marker


def test_a_round_field_that_cuts_the_real_flank_keeps_what_is_left(real_scan, real_colon):
    rows, columns = np.indices(real_scan.ct.grid.shape[1:])
    field = np.hypot(rows - 256, columns - 256) < 175
    lumen = find_colon(with_values(real_scan, np.where(field, real_scan.ct.values, np.int16(UNSCANNED_HU)))).lumen
    expected = np.count_nonzero(resample_onto(real_colon.lumen, real_scan.ct.grid).values & field)
    assert np.count_nonzero(lumen.values) == pytest.approx(expected, rel=0.03)


def test_the_real_scan_without_its_gas_is_refused(real_scan, real_colon):
    values = real_scan.ct.values.copy()
    values[resample_onto(real_colon.lumen, real_scan.ct.grid).values] = 20
    with pytest.raises(Refusal, match="No distended colon"):
        find_colon(with_values(real_scan, values))
