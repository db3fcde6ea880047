"""The truth must describe the picture, so these tests read it back from the voxels."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import ConvexHull, distance

from PolypCADLib.results.anatomy import COLLAPSED
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.simulation import body
from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, SMALL_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient
from PolypCADLib.simulation.settings import GRAVITY_LPS

ONE_SCAN = replace(SMALL_SETTINGS, positions=("supine",), masses=0, stool=(0, 0), noise_hu=(15, 15))


def first_scan(index, **changes):
    return next(simulate_patient(DEVELOPMENT_SEEDS[100 + index], replace(ONE_SCAN, **changes)))


def mask_diameter_mm(lesion):
    points = lesion.mask.points()
    return distance.pdist(points[ConvexHull(points, qhull_options="QJ").vertices]).max()


def pairs(scans):
    second = {lesion.lesion: lesion for lesion in scans[1].lesions}
    return [(lesion, second[lesion.lesion]) for lesion in scans[0].lesions if lesion.lesion in second]


def test_a_seed_repeats_and_another_differs():
    one, again, other = (first_scan(index).scan.ct.values for index in (1, 1, 2))
    assert np.array_equal(one, again)
    assert not np.array_equal(one[100], other[100])


def test_the_lumen_is_gas_or_contrast_and_is_walled_in(crowded):
    for each in crowded:
        ct, lumen = each.scan.ct.at(each.lumen.points()[::50]), each.lumen.values
        assert np.mean((ct < -400) | (ct > 200)) > 0.95
        assert 0.08 < np.mean(ct > 200) < 0.25
        shell = ndimage.binary_dilation(lumen, iterations=2) & ~ndimage.binary_dilation(lumen)
        assert np.mean(each.scan.ct.at(each.lumen.grid.to_lps(np.argwhere(shell))) > -400) > 0.98


def test_fluid_lies_below_gas(crowded):
    for each in crowded:
        points = each.lumen.points()[::20]
        wet = points[each.scan.ct.at(points) > 500]
        below, above = (each.scan.ct.at(wet + way * np.array(GRAVITY_LPS[each.position])) for way in (4, -4))
        assert np.mean(above < -800) > 5 * np.mean(below < -800)


def test_lungs_stomach_and_bone_are_there_and_are_no_lumen(crowded):
    each = crowded[0]
    for label, low, high in ((body.LUNG, -920, -750), (body.BONE, 150, 1200), (body.STOMACH, -1024, 400)):
        points = each.organs.grid.to_lps(np.argwhere(each.organs.values == label))
        assert len(points) > 300
        assert low < np.median(each.scan.ct.at(points)) < high
        assert not each.lumen.at(points).any()


def test_the_colon_runs_through_its_segments_in_their_places(crowded):
    line = crowded[0].centreline
    assert np.array_equal(np.unique(line.segment), range(6))
    assert (np.diff(line.segment) >= 0).all()
    x, y, z = np.array([line.points_lps_mm[line.segment == each].mean(axis=0) for each in range(6)]).T
    assert x[4] < x[0] < x[2]
    assert z[0] < z[1] < z[2]
    assert z[5] < z[4]
    assert y[3] < y[0]
    assert crowded[0].lumen.at(line.points_lps_mm[line.state != COLLAPSED]).mean() > 0.85


def test_masks_hold_soft_tissue_of_the_stated_size(crowded):
    for each in crowded:
        errors = [mask_diameter_mm(lesion) - lesion.size_mm for lesion in each.lesions if lesion.size_mm >= 6]
        assert len(errors) >= 27
        # Voxel centres lie inside the outline, so the mask measures up to a voxel less at each end.
        assert -2.5 < min(errors) <= max(errors) < 0.6
        assert np.median(errors) > -1
        for lesion in each.lesions:
            assert np.mean(each.lumen.at(lesion.mask.points())) < 0.35
            assert np.linalg.norm(lesion.mask.points() - lesion.tip_lps_mm, axis=1).min() < 2
            if lesion.size_mm > 9 and lesion.shape != "flat":
                assert -120 < np.median(each.scan.ct.at(lesion.mask.points())) < 250


def test_shapes_and_fluid_are_as_labelled(crowded):
    each = crowded[0]
    assert {lesion.shape for lesion in each.lesions} == {"flat", "sessile", "pedunculated"}
    assert sum(lesion.submerged for lesion in each.lesions) >= 3
    for lesion in each.lesions:
        detail = each.details[lesion.lesion]
        assert lesion.segment in SEGMENTS
        assert lesion.shape != "flat" or detail.height_mm < 3.2
        near = each.lumen.around(lesion.tip_lps_mm, 1.5).points()
        if lesion.submerged:
            assert np.median(each.scan.ct.at(near)) > 100
        elif detail.wet_share == 0 and not detail.is_coated:
            assert each.scan.ct.at(near).min() < -500


def test_polyps_keep_their_place_on_a_wall_that_moves(crowded):
    first, second = (each.wall_points_lps_mm.reshape(-1, 3) for each in crowded)
    assert np.linalg.norm(first - second - (first - second).mean(axis=0), axis=1).mean() > 4
    drift = {"fixed": [], "swinging": []}
    for one, other in pairs(crowded):
        nearest = np.linalg.norm(first - one.center_lps_mm, axis=1).argmin()
        moved = (other.center_lps_mm - second[nearest]) - (one.center_lps_mm - first[nearest])
        drift["swinging" if one.shape == "pedunculated" else "fixed"].append(moved)
        assert one.shape == other.shape
    assert np.median([abs(one.size_mm - other.size_mm) for one, other in pairs(crowded)]) < 0.2
    assert np.median(np.linalg.norm(drift["fixed"], axis=1)) < 4
    assert np.mean(drift["swinging"], axis=0) @ GRAVITY_LPS["prone"] > 3


def test_most_stool_lies_low_in_both_positions(crowded):
    for each in crowded:
        stool = np.array([mimic.center_lps_mm for mimic in each.mimics if "stool" in mimic.kind])
        axis = each.centreline.points_lps_mm[distance.cdist(stool, each.centreline.points_lps_mm).argmin(axis=1)]
        assert len(stool) > 30
        assert np.mean((stool - axis) @ GRAVITY_LPS[each.position] > 0) > 0.62
        assert {"valve", "tube"} <= {mimic.kind for mimic in each.mimics}


def test_collapse_parts_the_lumen():
    each = first_scan(3, collapse_share=1, mimics=False)
    line = each.centreline
    shut = line.points_lps_mm[(line.radius_mm == 0) & (line.segment > 0)]
    assert len(shut) >= 5
    assert np.median(each.scan.ct.at(shut)) > -80
    assert np.sum(np.bincount(ndimage.label(each.lumen.values)[0].ravel())[1:] > 5000) >= 2


def test_deep_folds_reach_nearer_the_axis():
    def open_share(deep_fold_share):
        each = first_scan(7, deep_fold_share=deep_fold_share, collapse_share=0, polyps=(0, 0), fluid_share=(0, 0))
        rows = each.centreline.segment == 3
        half_way = (each.wall_points_lps_mm[rows] * 0.6) + 0.4 * each.centreline.points_lps_mm[rows, None]
        return each.lumen.at(half_way).mean()

    assert 1 - open_share(1) > 1.5 * (1 - open_share(0))


def test_more_smears_put_more_contrast_on_the_wall():
    scans = (first_scan(1, polyps=(0, 0), tagged_share=1, tagging_hu=(900, 900), smears=count) for count in (0, 400))
    bare, smeared = (np.count_nonzero(each.scan.ct.values > 200) for each in scans)
    assert smeared > bare + 20_000


def test_untagged_fluid_is_no_lumen_and_hides_no_listed_polyp():
    each = first_scan(4, tagged_share=0, fluid_share=(0.6, 0.6), polyps=(10, 10), size_mm=(6, 12))
    assert np.mean(each.scan.ct.at(each.lumen.points()) < -400) > 0.97
    assert len(each.lesions) >= 9
    for lesion in each.lesions:
        assert not lesion.submerged
        assert each.scan.ct.around(lesion.center_lps_mm, lesion.size_mm / 2 + 2).values.min() < -700


@pytest.mark.parametrize(("family", "shape"), [("bulky", "mass"), ("ring", "mass"), ("carpet", "flat")])
def test_large_lesions(family, shape):
    each = first_scan(5, polyps=(0, 0), diminutive_polyps=(0, 0), masses=1, mass_families=(family,))
    (lesion,) = each.lesions
    assert lesion.shape == shape
    assert 30 <= lesion.size_mm <= 80
    assert mask_diameter_mm(lesion) == pytest.approx(lesion.size_mm, abs=2.5)


def test_masks_lie_on_thick_slices():
    each = first_scan(6, slice_mm=(2.5,), polyps=(8, 8), size_mm=(6, 12))
    assert each.scan.ct.grid.spacing_mm[0] == 2.5
    assert each.scan.ct.values.flags.c_contiguous
    for volume in [each.lumen, *(lesion.mask for lesion in each.lesions)]:
        index = each.scan.ct.grid.to_index(volume.grid.origin_lps_mm)
        assert np.allclose(index, index.round(), atol=1e-6)
        assert np.array_equal(volume.grid.spacing_mm, each.scan.ct.grid.spacing_mm)
        assert volume.values.any()
