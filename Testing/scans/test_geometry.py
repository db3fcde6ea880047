"""Voxels end where their positions say."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from PolypCADLib.scans.assembly import assemble_scan
from PolypCADLib.scans.images import read_volume, resample_onto, write_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import UNSCANNED_HU, Scan, checksum
from PolypCADLib.scans.volume import Grid, Volume
from Testing.scans.dicom_writer import save, slices_of
from Testing.scans.forms import dicom, image_file, reoriented, sheared_nifti, small_ct, with_values

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
orders = st.permutations(range(3))
flips = st.sets(st.integers(0, 2)).map(tuple)
RAMP_HU_PER_MM = np.array([11.0, -13.0, 17.0])


def assembled(ct, keep=slice(None), **options):
    grid = ct.grid
    origins = grid.to_lps(np.outer(np.arange(grid.shape[0]), [1, 0, 0]))
    return assemble_scan(ct.values[keep], origins[keep], *(grid.axes * grid.spacing_mm[:, None])[1:], **options)


def ramp(points_lps_mm):
    """HU that tell where they are: a voxel misplaced by 0.2 mm is wrong by more than 2 HU."""
    return -750 + points_lps_mm @ RAMP_HU_PER_MM


def ramp_on(grid):
    values = ramp(grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)))
    return Volume(np.rint(values).astype(np.int16), grid)


def assert_is_the_ramp(scan, voxels):
    ct = scan.ct
    scanned = ct.values != UNSCANNED_HU
    expected = ramp(ct.grid.to_lps(np.argwhere(scanned)))
    unclipped = expected > -930
    assert np.abs(ct.values[scanned] - expected)[unclipped].max() < 4
    assert scanned.sum() > 0.85 * voxels
    np.testing.assert_allclose(ct.grid.axes @ ct.grid.axes.T, np.eye(3), atol=1e-6)


def leaning_grid(degrees, shape=(24, 30, 36)):
    axes = np.array([[0, 0, 1], [0, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], [1, 0, 0]])
    return Grid(shape, np.array([1.0, 0.8, 0.7]), np.array([-15.0, -8.0, -12.0]), axes)


@seeded
@given(orders, flips, st.booleans())
def test_any_axis_order_gives_the_same_scan(order, flips, overwrite):
    ct = small_ct()
    scan = assembled(reoriented(ct, order, flips), overwrite=overwrite)
    np.testing.assert_array_equal(scan.ct.values, small_ct().values)
    np.testing.assert_allclose(scan.ct.grid.to_lps([3, 5, 7]), ct.grid.to_lps([3, 5, 7]))


@seeded
@given(st.permutations(range(24)), st.booleans())
def test_any_slice_order_gives_the_same_scan(order, overwrite):
    assert checksum(assembled(small_ct(), order, overwrite=overwrite)) == checksum(Scan(small_ct()))


@seeded
@given(st.integers(0, 2**32 - 1), orders, flips, st.floats(-28, 28))
def test_a_rotated_and_tilted_scan_keeps_its_positions(seed, order, flips, tilt_degrees):
    turn = Rotation.random(rng=seed).as_matrix()
    grid = leaning_grid(tilt_degrees)
    grid = replace(grid, axes=grid.axes @ turn, origin_lps_mm=grid.origin_lps_mm @ turn)
    ct = ramp_on(grid)
    scan = assembled(reoriented(ct, order, flips))
    assert_is_the_ramp(scan, ct.values.size)
    assert (np.diag(scan.ct.grid.axes[:, ::-1]) > 0).all()


@seeded
@given(st.lists(st.floats(0.6, 2.9), min_size=12, max_size=30))
def test_uneven_steps_are_interpolated_in_place(steps_mm):
    heights_mm = np.cumsum(steps_mm) - 25
    origins = np.column_stack([np.full((len(steps_mm), 2), -5.0), heights_mm])
    plane = np.moveaxis(np.indices((12, 14, 1))[[1, 0, 2]], 0, -1)[:, :, 0] * 0.8
    scan = assemble_scan(ramp(origins[:, None, None] + plane), origins, [0, 0.8, 0], [0.8, 0, 0])
    assert (scan.ct.values != UNSCANNED_HU).all()
    assert_is_the_ramp(scan, scan.ct.values.size)
    ends = scan.ct.grid.to_lps([[0, 0, 0], [len(scan.ct.values) - 1, 0, 0]])
    np.testing.assert_allclose(ends, origins[[0, -1]])


@seeded
@given(st.integers(1, 25), st.integers(3, 20), st.sampled_from([0.8, 1.0, 1.25, 2.5]))
def test_missing_slices_leave_the_rest_in_place(start, count, step_mm):
    ct = small_ct((48, 30, 36), (step_mm, 0.8, 0.7))
    scan = assembled(ct, np.delete(np.arange(48), np.s_[start : start + count]))
    ct.values[start : start + count] = UNSCANNED_HU
    np.testing.assert_array_equal(scan.ct.values, ct.values)
    low_mm, high_mm = -400 + (start - 1) * step_mm, -400 + (start + count) * step_mm
    assert scan.warnings[0].startswith(f"{count} slices are missing, in 1 gap: ")
    stated = [float(word) for word in scan.warnings[0].split() if "." in word[:-1]]
    np.testing.assert_allclose(stated, [high_mm - low_mm, low_mm, high_mm], atol=0.051)


def test_one_missing_thin_slice_is_interpolated_so_that_the_wall_stays_whole():
    ct = ramp_on(leaning_grid(0))
    scan = assembled(ct, np.delete(np.arange(24), 9))
    assert_is_the_ramp(scan, ct.values.size / 0.86)
    assert scan.warnings[0].startswith("1 slice is missing, in 1 gap: 2.0 mm between z = -4.0 and -2.0 mm.")


def test_a_stretch_of_thicker_slices_is_no_gap():
    scan = assembled(small_ct((60, 30, 36), (1, 1, 1)), [*range(40), *range(43, 60, 4)])
    assert len(scan.warnings) == 1
    assert "uneven (1 to 4 mm)" in scan.warnings[0]


def test_positions_rounded_in_the_header_do_not_blur_or_warn():
    ct = small_ct((200, 30, 36), (0.625, 0.7, 0.7))
    origins = np.round([[0, 0, 0.625 * index] for index in range(200)], 1)
    scan = assemble_scan(ct.values, origins, [0, 0.7, 0], [0.7, 0, 0])
    np.testing.assert_array_equal(scan.ct.values, ct.values)
    assert scan.warnings == ()


@pytest.mark.parametrize(
    "write",
    [
        dicom,
        image_file,
        lambda ct, folder: image_file(ct, folder, "scan.mha"),
        lambda ct, folder: image_file(reoriented(ct, (2, 0, 1)), folder),
        lambda ct, folder: sheared_nifti(ct, folder, qform_code=0),
        lambda ct, folder: sheared_nifti(ct, folder, qform_code=1),
    ],
    ids=["DICOM", "NRRD", "MetaImage", "sagittal NRRD", "NIfTI", "NIfTI with a qform"],
)
def test_gantry_tilt_is_undone_with_a_warning(write, tmp_path):
    ct = ramp_on(leaning_grid(15))
    scan = read_scan(write(ct, tmp_path))
    assert_is_the_ramp(scan, ct.values.size)
    assert "gantry tilt of 15.0 degrees" in scan.warnings[0]
    np.testing.assert_allclose(scan.ct.grid.axes, np.eye(3)[::-1], atol=1e-4)


@pytest.mark.parametrize(("missing", "words"), [([9], "1 slice is missing"), (range(9, 14), "5 slices are missing")])
def test_a_tilted_scan_still_names_its_gaps(missing, words):
    ct = ramp_on(leaning_grid(-20))
    scan = assembled(ct, np.delete(np.arange(24), missing))
    assert_is_the_ramp(scan, ct.values.size * 19 / 24)
    assert [words in scan.warnings[0], "tilt of 20.0" in scan.warnings[1]] == [True, True]


@pytest.mark.parametrize("filler_hu", [UNSCANNED_HU, -1024, -1000, 0])
def test_a_saved_scan_reports_the_same_gaps_as_its_dicom(filler_hu, tmp_path):
    slices = slices_of(small_ct())
    scan = read_scan(save(slices[:5] + slices[9:14] + slices[20:], tmp_path / "dicom"))
    values = scan.ct.values.copy()
    values[5:9] = values[14:20] = filler_hu
    saved = read_scan(image_file(with_values(scan.ct, values), tmp_path))
    assert scan.warnings[0].startswith("10 slices are missing, in 2 gaps")
    assert (saved.warnings, checksum(saved)) == (scan.warnings, checksum(scan))


def test_a_gap_in_coronal_slices_is_named_by_its_own_axis():
    scan = assembled(reoriented(small_ct(), (1, 0, 2)), np.delete(np.arange(30), np.s_[10:16]))
    assert scan.warnings[0].startswith("6 slices are missing, in 1 gap: 5.6 mm between y = ")


def test_the_callers_pixels_are_left_alone_unless_it_gives_them_up():
    ct = small_ct()
    ct.values[:, 0] = -3024
    assert not np.shares_memory(assembled(ct).ct.values, ct.values)
    assert ct.values.min() == -3024
    assert np.shares_memory(assembled(ct, overwrite=True).ct.values, ct.values)


@pytest.mark.parametrize("name", ["mask.nrrd", "mask.nii.gz", "mask.mha"])
def test_a_mask_saved_another_way_round_lands_on_the_same_voxels(name, tmp_path):
    mask = with_values(small_ct(), small_ct().values > 45)
    write_volume(reoriented(mask, (2, 0, 1), (0, 2)), tmp_path / name)
    np.testing.assert_array_equal(resample_onto(read_volume(tmp_path / name), mask.grid).values, mask.values)


def test_the_real_scan_has_its_gaps_and_its_adenoma_in_place(real_scan):
    assert real_scan.ct.grid.shape == (570, 512, 512)
    (warning,) = real_scan.warnings
    assert all(part in warning for part in ("86 slices are missing", "35.2 mm", "28.8 mm", "7.2 mm"))
    around = real_scan.ct.around([5.6, -73.0, -361.9], 12).values
    assert -100 < real_scan.ct.at([5.6, -73.0, -361.9]) < 150
    assert (around < -800).mean() > 0.1
