"""However a volume lies in the scene, the worker gets the scan that the command line would read."""

import json
import os
import shutil

import numpy as np
import pytest
import slicer

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.assembly import assemble_scan
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.reading import read_scan, read_scans
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.worker.loaded_volumes import loaded_scan
from PolypCADLib.workstation import volume_files
from PolypCADLib.workstation.export import exporting
from PolypCADLib.workstation.jobs import SteppedJob
from Testing.scans import dicom_writer, forms
from Testing.workstation import volumes


@pytest.fixture(scope="module")
def ct(demo_study):
    return read_scan(demo_study.scan_paths[0]).ct.crop(np.s_[100:180, ::3, ::3])


@pytest.fixture
def handed_over(app, tmp_path):
    def handed_over(node):
        given = SteppedJob(exporting(node, tmp_path / "voxels", None)).wait()
        return loaded_scan(json.loads(json.dumps(given, default=os.fspath)), tmp_path / "result")

    return handed_over


def assert_same_scan(found, expected):
    assert found.grid.shape == expected.grid.shape
    corners = [(0, 0, 0), expected.grid.shape]
    assert found.grid.to_lps(corners) == pytest.approx(expected.grid.to_lps(corners), abs=0.01)
    assert np.abs(found.values.astype(int) - expected.values).max() <= 1


def loaded_from(path):
    return volumes.load_file(path / "0000.dcm" if path.is_dir() else path)


def stack_of(ct):
    origins = ct.grid.to_lps(np.outer(np.arange(len(ct.values)), (1, 0, 0)))
    return ct.values, origins, *(ct.grid.axes * ct.grid.spacing_mm[:, None])[1:]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("signs", [(1, 1, -1), (-1, -1, 1)])
def test_any_axis_order_and_mirroring(handed_over, ct, order, signs):
    flipped = ct.crop(tuple(slice(None, None, sign) for sign in signs))
    grid, order = flipped.grid, list(order)
    values = flipped.values.transpose(order).astype(np.float32)
    odd = Grid(values.shape, ct.grid.spacing_mm[order], grid.origin_lps_mm, (grid.axes * np.c_[list(signs)])[order])
    assert_same_scan(handed_over(volumes.add_volume(Volume(values, odd))).ct, ct)


def test_padding_is_unscanned(handed_over, ct):
    padded = Volume(ct.values.copy(), ct.grid)
    padded.values[:, :3] = -3024
    assert (handed_over(volumes.add_volume(padded)).ct.values[:, :3] == UNSCANNED_HU).all()


@pytest.mark.parametrize("tilt", [0, 0.25])
def test_gaps_and_tilt_under_an_acquisition_transform(handed_over, ct, tilt):
    pixels, origins, *steps = stack_of(ct)
    origins[:, 1] += tilt * (origins[:, 2] - origins[0, 2])
    kept = np.r_[:30, 45 : len(pixels)]
    expected = assemble_scan(pixels[kept], origins[kept], *steps)
    found = handed_over(volumes.add_stack(pixels[kept], origins[kept], *steps))
    assert_same_scan(found.ct, expected.ct)
    assert found.warnings == expected.warnings
    assert "missing" in found.warnings[0]


def test_a_volume_that_was_edited_is_not_mistaken_for_its_file(handed_over, ct, tmp_path):
    write_volume(ct, tmp_path / "ct.nrrd")
    node = volumes.load_file(tmp_path / "ct.nrrd")
    assert handed_over(node).source.path == tmp_path / "ct.nrrd"
    slicer.util.arrayFromVolume(node)[5, 40, 40] = 1234
    edited = handed_over(node)
    assert edited.ct.values[5, 40, 40] == 1234
    assert edited.source.path.parent == tmp_path / "result-scans"


def test_dicom_with_a_gap_that_slicer_spaced_evenly_is_put_right(handed_over, ct, tmp_path):
    """Add Data reads a series with no acquisition transform, and so can the DICOM module."""
    images = dicom_writer.slices_of(ct)
    dicom_writer.save(images[:30] + images[45:], tmp_path / "dicom")
    expected = read_scan(tmp_path / "dicom")
    for node in (volumes.load_file(tmp_path / "dicom" / "0000.dcm"), volumes.load_dicom(tmp_path / "dicom", False)):
        assert len(slicer.util.arrayFromVolume(node)) < len(expected.ct.values)
        found = handed_over(node)
        assert_same_scan(found.ct, expected.ct)
        assert found.source.series_uid == expected.source.series_uid
        volumes.put_under_matrix(node, np.eye(4))
        with pytest.raises(Refusal, match="evenly"):
            handed_over(node)


@pytest.mark.parametrize("transformed", [True, False])
@pytest.mark.parametrize("max_file_count", [1000, 10])
def test_a_series_in_several_directories_is_read_whole(
    handed_over, ct, tmp_path, monkeypatch, transformed, max_file_count
):
    """With a low `max_file_count`, the directories have only a large tree in common."""
    monkeypatch.setattr(volume_files, "MAX_SEARCHED_FILE_COUNT", max_file_count)
    images = dicom_writer.slices_of(ct)
    dicom_writer.save(images[:50], tmp_path / "dicom" / "first disc")
    dicom_writer.save(images[55:], tmp_path / "dicom" / "second disc" / "images")
    expected = read_scan(tmp_path / "dicom")
    actual = handed_over(volumes.load_dicom(tmp_path / "dicom", transformed))
    assert_same_scan(actual.ct, expected.ct)
    assert (actual.warnings, actual.source.series_uid) == (expected.warnings, expected.source.series_uid)
    assert (actual.source.path == tmp_path / "dicom") == (max_file_count == 1000)


@pytest.mark.parametrize("missing_from", ["disk", "database"])
def test_a_series_that_has_lost_files_since_loading_is_not_truncated(handed_over, ct, tmp_path, missing_from):
    images = dicom_writer.slices_of(ct)
    dicom_writer.save(images[:50], tmp_path / "dicom" / "first")
    dicom_writer.save(images[50:], tmp_path / "dicom" / "second")
    node = volumes.load_dicom(tmp_path / "dicom")
    node.SetAndObserveTransformNodeID(None)
    if missing_from == "disk":
        shutil.rmtree(tmp_path / "dicom" / "second")
    else:
        for image in images[50:]:
            del slicer.app.dicomDatabase().instances[image.SOPInstanceUID]
    assert_same_scan(handed_over(node).ct, ct)


@pytest.mark.parametrize(
    "form",
    [
        "scan.nii.gz",
        "mirrored sagittal NIfTI",
        "DICOM padding -1200 with its tag",
        "coronal DICOM",
        "JPEG-LS",
        "enhanced",
    ],
)
def test_files_that_slicer_loads_in_its_own_way_give_the_clean_scan(handed_over, tmp_path, form):
    clean = forms.small_ct()
    assert_same_scan(handed_over(loaded_from(forms.SAME_VOXELS[form](clean, tmp_path))).ct, clean)


@pytest.mark.parametrize("form", ["MR", "4D DICOM", "NaN in NIfTI", "a bare array", "truncated scan.nii", "vectors"])
def test_bad_files_that_slicer_loads_without_complaint_are_refused(handed_over, tmp_path, form):
    write, cause = forms.REFUSED[form]
    with pytest.raises(Refusal, match=cause):
        handed_over(loaded_from(write(forms.small_ct(), tmp_path)))


def test_a_moved_dicom_volume_keeps_its_patient_so_that_two_patients_are_refused(handed_over, ct, tmp_path):
    scans = []
    for shift_mm, patient in enumerate(("A", "B"), 1):
        dicom_writer.save(dicom_writer.slices_of(ct, PatientID=patient), tmp_path / patient)
        node, matrix = volumes.load_dicom(tmp_path / patient), np.eye(4)
        matrix[0, 3] = shift_mm
        volumes.put_under_matrix(node, matrix)
        scans.append(handed_over(node))
    with pytest.raises(Refusal, match="different patients"):
        read_scans(scans)
