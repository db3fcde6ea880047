"""Independent tools accept the export, and read back the same masks and sizes."""

import json
import shutil
import subprocess
import sysconfig

import numpy as np
import pydicom
import pytest
from scipy.spatial import KDTree

from PolypCADLib.errors import Refusal
from PolypCADLib.reporting.report import write_report
from PolypCADLib.results.folder import read_result
from PolypCADLib.results.review import ACCEPTED, REJECTED
from PolypCADLib.scans.dicom_series import list_series
from PolypCADLib.scans.images import read_volume
from Testing.harness.measurement_table import load_measurement_table
from Testing.reporting.tubes import POLYPS, reviewing, tube_ct, tube_result
from Testing.scans.dicom_writer import save, slices_of
from Testing.scans.forms import SAME_VOXELS, dicom, tilted, with_values


def without(ct, folder, missing):
    return save([image for index, image in enumerate(slices_of(ct)) if index not in missing], folder)


def anonymised(ct, folder):
    slices = slices_of(ct, SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoé", ClinicalTrialSponsorName="")
    for image in slices:
        del image.PatientBirthDate, image.AccessionNumber, image.StudyID, image.PatientSex, image.SliceThickness
    return save(slices, folder)


def with_blanked_dates(ct, folder):
    with pytest.warns(UserWarning, match="Invalid value"):
        return dicom(ct, folder, PatientBirthDate="00000000", StudyDate="20200231", StudyTime="ANON")


def once_lossy(ct, folder):
    lossy = {"LossyImageCompressionRatio": "4", "LossyImageCompressionMethod": "ISO_10918_1"}
    return dicom(ct, folder, LossyImageCompression="01", **lossy)


ON_THEIR_SLICES = {
    "gaps": lambda ct, folder: without(ct, folder, range(32, 44)),
    "anonymised": anonymised,
    **{name: SAME_VOXELS[name] for name in ("prone rows and columns", "decubitus, mirrored", "enhanced")},
}
BETWEEN_THEIR_SLICES = {
    "tilt": lambda ct, folder: dicom(tilted(ct, 14), folder),
    "uneven steps": lambda ct, folder: without(ct, folder, range(11, 35, 2)),
}


def dcmqi(tool, *arguments):
    subprocess.run(
        [shutil.which(tool, path=sysconfig.get_path("scripts")), *arguments], check=True, capture_output=True
    )


def read_back(result, scan=1):
    """The voxel centres and the measurements of each segment, as dcmqi reads them."""
    back, name = result / f"back-{scan}", result / "dicom" / f"scan-{scan}"
    back.mkdir()
    dcmqi("segimage2itkimage", "--inputDICOM", f"{name}-segmentation.dcm", "--outputDirectory", back)
    dcmqi("tid1500reader", "--inputDICOM", f"{name}-report.dcm", "--outputMetadata", back / "report.json")
    groups = json.loads((back / "report.json").read_text("utf-8"))["Measurements"]
    return [(read_volume(back / f"{group['ReferencedSegment']}.nrrd").points(), group) for group in groups]


def size_mm(group):
    (size,) = (each for each in group["measurementItems"] if each["quantity"]["CodeValue"] == "373197004")
    return float(size["value"])


def assert_reads_back(result, findings):
    for (points, group), finding in zip(read_back(result), findings, strict=True):
        assert len(points) == finding.mask.values.sum()
        assert KDTree(points).query(finding.mask.points())[0].max() < 0.02
        assert size_mm(group) == pytest.approx(finding.size_mm, abs=0.051)
        assert finding.segment in group["FindingSite"]["CodeMeaning"].lower()


def assert_valid(result):
    if not shutil.which("dciodvfy"):
        pytest.skip("everything passed but dciodvfy (dicom3tools), which is not installed")
    for path in result.glob("dicom/*"):
        check = subprocess.run(["dciodvfy", path], capture_output=True, errors="replace")
        assert [line for line in check.stderr.splitlines() if "Error" in line] == []
        assert check.returncode == 0


@pytest.mark.parametrize("form", [*ON_THEIR_SLICES, *BETWEEN_THEIR_SLICES])
def test_export_is_valid_and_reads_back_and_refers_to_its_source(form, tmp_path):
    result = tube_result(tmp_path, POLYPS, write={**ON_THEIR_SLICES, **BETWEEN_THEIR_SLICES}[form])
    write_report(result, dicom=True)

    findings = read_result(result).scans[0].findings
    assert_reads_back(result, findings)
    (series,) = list_series(tmp_path / "Quixote Dulcinea 0")
    origins = {(frame.header.SOPInstanceUID, frame.index + 1): frame.origin_lps_mm for frame in series.frames}
    segmentation = pydicom.dcmread(result / "dicom" / "scan-1-segmentation.dcm")
    assert segmentation.PatientName == series.header.PatientName
    assert segmentation.FrameOfReferenceUID == series.header.FrameOfReferenceUID
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        (image,) = frame.DerivationImageSequence[0].SourceImageSequence
        origin = origins[image.ReferencedSOPInstanceUID, image.get("ReferencedFrameNumber", 1)]
        offset = origin - np.array(frame.PlanePositionSequence[0].ImagePositionPatient, float)
        assert abs(offset @ series.normal) < 1.3 or form == "tilt"
        assert min(abs((origin - each.center_lps_mm) @ series.normal) - each.size_mm / 2 for each in findings) < 1.3
        assert (image.SpatialLocationsPreserved == "YES") == (np.linalg.norm(offset) < 0.01)
        assert image.SpatialLocationsPreserved == "YES" or form in BETWEEN_THEIR_SLICES
    assert_valid(result)


@pytest.mark.parametrize(
    ("write", "keyword", "expected"),
    [(with_blanked_dates, "PatientBirthDate", ""), (once_lossy, "LossyImageCompressionMethod", "ISO_10918_1")],
)
def test_the_export_is_valid_whatever_the_source_went_through(write, keyword, expected, tmp_path):
    result = tube_result(tmp_path, POLYPS[:1], write=write)
    write_report(result, dicom=True)
    assert pydicom.dcmread(result / "dicom" / "scan-1-segmentation.dcm").get(keyword) == expected
    assert_valid(result)


def test_overlapping_lesions_keep_their_whole_masks(tmp_path):
    result = tube_result(tmp_path, [POLYPS[0], {**POLYPS[1], "along_mm": 24}])
    write_report(result, dicom=True)
    assert_reads_back(result, read_result(result).scans[0].findings)
    assert_valid(result)


def test_export_follows_the_review_and_tracks_a_lesion_across_positions(tmp_path):
    result = tube_result(tmp_path, POLYPS, POLYPS)
    work, (large, small) = reviewing(result, "Dr Ünal \\ night")
    work.decide(large.sightings, REJECTED, "fold")
    work.annotate(small.sightings, status=ACCEPTED, comment="été\n大")
    write_report(result, dicom=True)

    ((_, supine),), ((_, prone),) = read_back(result, 1), read_back(result, 2)
    assert size_mm(supine) == 7
    assert supine["TrackingUniqueIdentifier"] == prone["TrackingUniqueIdentifier"]
    content = (result / "dicom" / "scan-2-report.dcm").read_bytes()
    assert all(words.encode() in content for words in ("C-RADS C2a (reviewed)", "112242", "Dr Ünal", "été 大"))
    name, (row,) = load_measurement_table(result / "dicom" / "scan-1-report.dcm", tmp_path)
    assert "C-RADS C2a, reviewed" in name
    assert row[:2] == ["Lesion 2 (sigmoid, sessile, accepted): été 大", 7]
    assert_valid(result)


def test_with_no_lesion_there_is_a_report_and_no_stale_segmentation(tmp_path):
    result = tube_result(tmp_path, POLYPS[:1])
    write_report(result, dicom=True)
    work, (lesion,) = reviewing(result)
    work.decide(lesion.sightings, REJECTED, "fold")
    write_report(result, dicom=True)

    (report,) = result.glob("dicom/*")
    assert b"C-RADS C1 (reviewed)" in report.read_bytes()
    name, rows = load_measurement_table(report, tmp_path)
    assert "C-RADS C1, reviewed" in name
    assert rows == [["Colon (no lesion outlined in this position)"]]
    assert_valid(result)


def test_other_images_under_the_same_uids_are_refused(tmp_path):
    result = tube_result(tmp_path, POLYPS)
    folder, ct = tmp_path / "Quixote Dulcinea 0", tube_ct()
    dicom(with_values(ct, ct.values[:, :, ::-1][::-1]), folder, SeriesInstanceUID=list_series(folder)[0].uid)
    with pytest.raises(Refusal, match="differs from the one"):
        write_report(result, dicom=True)
    shutil.rmtree(folder)
    with pytest.raises(Refusal, match="no longer where it was"):
        write_report(result, dicom=True)


def test_the_real_scans_export(real_result, tmp_path):
    result = shutil.copytree(real_result, tmp_path / "result")
    write_report(result, dicom=True)
    marked = [each for each in read_result(result).scans[0].findings if each.marked]
    assert_reads_back(result, sorted(marked, key=lambda each: each.lesion))
    assert_valid(result)
