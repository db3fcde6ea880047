"""DICOM series after an anonymizer, with attributes that vary between slices, and in unusual encodings."""

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.reading import read_scan, read_scans
from PolypCADLib.scans.scan import Scan, checksum
from Testing.scans.dicom_writer import compressed, save, slices_of
from Testing.scans.forms import dicom, small_ct, two_series, with_values

CT = small_ct()
OTHER_CT = with_values(CT, np.ascontiguousarray(CT.values[:, ::-1, ::-1]))
SLICE_COUNT = len(CT.values)


def set_attribute(keyword, get_value, indices=range(SLICE_COUNT)):
    slices = slices_of(CT)
    for index in indices:
        setattr(slices[index], keyword, get_value(index))
    return slices


def get_origins(offset_mm):
    return CT.grid.to_lps(np.outer(np.arange(SLICE_COUNT), [1, 0, 0])) + offset_mm


def assert_is_clean(scan, expected_warning=None):
    np.testing.assert_array_equal(scan.ct.values, CT.values)
    corners = [(0, 0, 0), CT.grid.shape]
    np.testing.assert_allclose(scan.ct.grid.to_lps(corners), CT.grid.to_lps(corners), atol=0.05)
    assert [expected_warning in warning for warning in scan.warnings] == ([True] if expected_warning else [])


def replace_bytes(directory, old, new):
    for path in directory.iterdir():
        assert old in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old, new))
    return directory


VARYING = {
    "a series UID for every file": ("SeriesInstanceUID", lambda index: f"1.2.{index + 1}"),
    "empty series UIDs": ("SeriesInstanceUID", lambda index: ""),
    "some empty series UIDs": ("SeriesInstanceUID", lambda index: "" if index % 7 == 0 else "1.2.3"),
    "one instance UID": ("SOPInstanceUID", lambda index: "1.2.3"),
    "a frame of reference for every file": ("FrameOfReferenceUID", lambda index: f"1.2.{index + 1}"),
    "some empty patient IDs": ("PatientID", lambda index: "" if index > 20 else "P0042"),
    "some empty patient positions": ("PatientPosition", lambda index: "" if index < 3 else "FFS"),
    "alternating acquisitions": ("AcquisitionNumber", lambda index: index % 2),
    "orientation": ("ImageOrientationPatient", lambda index: [1, 0, (index % 3 - 1) / 500, 0, 1, 0]),
    "pixel spacing": ("PixelSpacing", lambda index: [0.8, 0.703 if index > 20 else 0.7]),
    "in-plane position": ("ImagePositionPatient", lambda index: [*get_origins([(index % 3 - 1) / 8, 0, 0])[index]]),
}


@pytest.mark.parametrize("has_instance_numbers", [True, False])
@pytest.mark.parametrize("form", VARYING)
def test_varying_attribute_leaves_one_whole_scan(form, has_instance_numbers, tmp_path):
    slices = set_attribute(*VARYING[form])
    for image in [] if has_instance_numbers else slices:
        del image.InstanceNumber
    scan = read_scan(save(slices, tmp_path))
    assert_is_clean(scan)
    assert_is_clean(read_scan(scan.source.path, scan.source.series_uid))
    assert_is_clean(read_scan(tmp_path / "0007.dcm", slices[7].SeriesInstanceUID))


@pytest.mark.parametrize("offset_mm", [0, 0.5, 30, 500])
@pytest.mark.parametrize("series_uid", ["", "1.2.3"])
@pytest.mark.parametrize("label", [{"PatientPosition": "FFP"}, {"SeriesDescription": "prone"}])
def test_two_positions_without_distinct_uids_are_two_scans(label, series_uid, offset_mm, tmp_path):
    shared = {"SeriesInstanceUID": series_uid, "FrameOfReferenceUID": "1.2.4"}
    dicom(CT, tmp_path / "a", **shared)
    dicom(OTHER_CT, tmp_path / "b", origins=get_origins([0, 0, offset_mm]), **shared, **label)
    scans = list(read_scans([tmp_path]))
    assert [checksum(scan) for scan in scans] == [checksum(Scan(CT)), checksum(Scan(OTHER_CT))]
    assert checksum(read_scan(scans[1].source.path, scans[1].source.series_uid)) == checksum(scans[1])


@pytest.mark.parametrize(("directory", "cause"), [("b", "no way to choose"), ("a", "two scans alternate")])
def test_indistinguishable_scans_are_never_interleaved(directory, cause, tmp_path):
    shared = {"SeriesInstanceUID": "", "FrameOfReferenceUID": ""}
    dicom(CT, tmp_path / "a", **shared)
    slices = slices_of(OTHER_CT, origins=get_origins([0, 0, 0.5]), **shared)
    save(slices, tmp_path / directory, lambda index: f"other-{index}")
    with pytest.raises(Refusal, match=cause):
        read_scan(tmp_path)


def test_a_series_whose_uid_changes_midway_is_joined(tmp_path):
    slices = set_attribute("SeriesInstanceUID", lambda index: "1.2.3", range(21, SLICE_COUNT))
    assert_is_clean(read_scan(save(slices, tmp_path)), "2 series that continue one another")


@pytest.mark.parametrize("overlap", [1, 3])
def test_overlapping_acquisitions_give_the_whole_scan(overlap, tmp_path):
    slices = set_attribute("AcquisitionNumber", lambda index: 1 + index // 12)
    repeats = slices_of(OTHER_CT, SeriesInstanceUID=slices[0].SeriesInstanceUID, AcquisitionNumber=2)[12 - overlap : 12]
    for number, image in enumerate([*slices[:12], *repeats, *slices[12:]], 1):
        image.InstanceNumber, image.FrameOfReferenceUID = number, "1.2.4"
    assert_is_clean(read_scan(save(repeats + slices, tmp_path)), f"{overlap} slice(s) repeat the position")


@pytest.mark.parametrize("file_name", ["", "0003.dcm"])
@pytest.mark.parametrize(
    ("keyword", "value"), [("ImagePositionPatient", None), ("PixelSpacing", [0.9, 0.9]), ("Rows", 15)]
)
def test_a_slice_that_does_not_fit_is_reported(keyword, value, file_name, tmp_path):
    scan = read_scan(save(set_attribute(keyword, lambda index: value, [SLICE_COUNT - 1]), tmp_path) / file_name)
    assert len(scan.ct.values) == SLICE_COUNT - 1
    assert "Some images of this series were not read" in scan.warnings[0]


def test_a_short_series_that_is_skipped_is_reported(tmp_path):
    save(slices_of(OTHER_CT, SeriesNumber=9, PatientPosition="FFP")[:10], dicom(CT, tmp_path) / "short")
    assert_is_clean(read_scan(tmp_path), "not read: series 9")


def test_one_file_of_a_series_in_two_directories_is_reported(tmp_path):
    save(slices_of(CT), tmp_path, lambda index: f"DIR{index // 20}/{index}.dcm")
    assert "neighboring directory holds further slices" in read_scan(tmp_path / "DIR0/3.dcm").warnings[0]
    assert_is_clean(read_scan(tmp_path))


@pytest.mark.parametrize(("name", "expected_warning"), [("placeholder.dcm", None), ("9999.dcm", "may be missing")])
def test_an_empty_file_beside_a_series_is_skipped(name, expected_warning, tmp_path):
    (dicom(CT, tmp_path) / name).touch()
    assert_is_clean(read_scan(tmp_path), expected_warning)


def test_an_emptied_slice_without_an_extension_is_named(tmp_path):
    (save(slices_of(CT), tmp_path, lambda index: f"IM{index}") / "IM23").write_bytes(b"")
    with pytest.raises(Refusal, match="'IM23' is truncated"):
        read_scan(tmp_path)


@pytest.mark.parametrize("attribute", [{"PatientName": "Panza^Sancho"}, {"PatientBirthDate": "19500101"}])
def test_two_patients_with_an_anonymizers_constant_id_are_rejected(attribute, tmp_path):
    two_series(CT, tmp_path, second={"PatientPosition": "FFP", "StudyInstanceUID": "1.2.3", **attribute})
    for paths in ([tmp_path], [tmp_path / "a", tmp_path / "b"]):
        with pytest.raises(Refusal, match="different patients"):
            read_scans(paths)


def test_decimal_commas_are_read(tmp_path):
    dicom(CT, tmp_path, rescale=lambda index: (0.5, 0))
    for number in (b"0.700000", b"0.800000", b"-12.500000", b"1.250", b"0.5 "):
        replace_bytes(tmp_path, number, number.replace(b".", b","))
    assert_is_clean(read_scan(tmp_path))


@pytest.mark.parametrize("is_little_endian", [True, False])
def test_explicit_vr_without_file_meta_is_read(is_little_endian, tmp_path):
    for index, image in enumerate(slices_of(CT)):
        image.PixelData = image.pixel_array.astype("<i2" if is_little_endian else ">i2").tobytes()
        bare = Dataset({element.tag: element for element in image})
        options = {"implicit_vr": False, "little_endian": is_little_endian, "force_encoding": True}
        pydicom.dcmwrite(tmp_path / f"{index}.dcm", bare, **options)
    assert_is_clean(read_scan(tmp_path))


def test_attributes_that_are_constant_in_ct_may_be_absent(tmp_path):
    slices = slices_of(CT)
    for image in slices:
        del image.PhotometricInterpretation, image.SamplesPerPixel, image.BitsStored, image.HighBit
    assert_is_clean(read_scan(save(slices, tmp_path)))


def write_with_syntax(directory, syntax, slices=None):
    for index, image in enumerate(slices or slices_of(CT)):
        image.file_meta.TransferSyntaxUID, image.preamble = syntax, bytes(128)
        pydicom.dcmwrite(
            directory / f"{index:04}.dcm", image, implicit_vr=False, little_endian=True, force_encoding=True
        )
    return directory


def test_philips_private_syntax_is_read(tmp_path):
    assert_is_clean(read_scan(write_with_syntax(tmp_path, "1.3.46.670589.33.1.4.1")))


REJECTED = {
    "private syntax": (lambda directory: write_with_syntax(directory, "1.2.3.4.5"), "transfer syntax 1.2.3.4.5"),
    "video syntax": (
        lambda directory: write_with_syntax(directory, uid.MPEG2MPML, compressed(slices_of(CT), uid.RLELossless)),
        "transfer syntax .*MPEG2",
    ),
    "invalid number": (
        lambda directory: replace_bytes(dicom(CT, directory), b"0.700000", b"0.7 mm  "),
        "invalid PixelSpacing.*0.7 mm",
    ),
    "wrong matrix": (
        lambda directory: save(set_attribute("Columns", lambda index: 30), directory),
        "30 x 30 pixels need 1800 bytes, but PixelData has 2160",
    ),
    "one slice without rescale": (
        lambda directory: save(set_attribute("RescaleIntercept", lambda index: None, [5]), directory),
        "0005.dcm' has no RescaleIntercept",
    ),
    "default pixel spacing": (
        lambda directory: dicom(CT.crop(np.s_[:, :, :30]), directory, PixelSpacing=[1, 1], ReconstructionDiameter=21),
        "PixelSpacing is 1 mm, but ReconstructionDiameter implies 0.7 mm",
    ),
}


@pytest.mark.parametrize("form", REJECTED)
def test_message_names_the_file_and_the_true_cause(form, tmp_path):
    write, cause = REJECTED[form]
    with pytest.raises(Refusal, match=cause) as error:
        read_scan(write(tmp_path))
    assert ".dcm'" in str(error.value)
    assert "corrupt" not in str(error.value)


@pytest.mark.parametrize(
    ("keyword", "get_value"), [("PatientID", str), ("ImagePositionPatient", lambda index: [0] * 3)]
)
def test_slices_that_form_no_volume_are_not_called_a_single_slice(keyword, get_value, tmp_path):
    with pytest.raises(Refusal, match="24 CT images form no volume"):
        read_scan(save(set_attribute(keyword, get_value), tmp_path))
