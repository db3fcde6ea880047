"""Several scans of one patient, and what lowers a scan's quality."""

import os
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.reading import read_scan, read_scans
from PolypCADLib.scans.scan import Scan, checksum
from Testing.scans.dicom_writer import save, slices_of
from Testing.scans.forms import dicom, image_file, nrrd_header, reoriented, small_ct, two_series, with_values

CT = small_ct()
PRONE = {"PatientPosition": "FFP"}


def checksums(*paths):
    return [checksum(scan) for scan in read_scans(paths)]


def of_seeds(*seeds):
    return [checksum(Scan(small_ct(seed=seed))) for seed in seeds]


def test_a_patients_folder_gives_one_scan_for_each_position(tmp_path):
    for seed, position in enumerate(["HFS", "FFP", "HFDR"]):
        dicom(small_ct(seed=seed), tmp_path / f"{9 - seed}", PatientPosition=position, SeriesNumber=8 + seed)
    dicom(small_ct(spacing_mm=(5, 0.8, 0.7)), tmp_path / "thick", PatientPosition="HFS", SeriesNumber=3)
    dicom(CT, tmp_path / "derived", PatientPosition="FFP", ImageType=["DERIVED", "SECONDARY"], SeriesNumber=4)
    dicom(reoriented(CT, (1, 0, 2)), tmp_path / "coronal", PatientPosition="HFS", SeriesNumber=600)

    scans = list(read_scans([tmp_path]))

    assert [checksum(scan) for scan in scans] == of_seeds(0, 1, 2)
    assert "not read: series 3, 4." in scans[0].warnings[0]
    assert checksum(read_scan(scans[1].source.path, scans[1].source.series_uid)) == checksum(scans[1])
    with pytest.raises(Refusal, match="3 series where one is needed"):
        read_scan(tmp_path)


@pytest.mark.parametrize("thin_slices", [48, 24])
def test_the_thinner_reconstruction_is_chosen_only_if_it_covers_as_much(thin_slices, tmp_path):
    thin = small_ct((thin_slices, 30, 36), (1, 0.8, 0.7))
    dicom(thin, tmp_path / "thin")
    dicom(small_ct(spacing_mm=(2, 0.8, 0.7)), tmp_path / "thick")
    if thin_slices == 48:
        assert checksums(tmp_path) == [checksum(Scan(thin))]
    else:
        with pytest.raises(Refusal, match="no way to choose"):
            checksums(tmp_path)


def test_linked_folders_are_followed_once(tmp_path):
    (tmp_path / "patient").mkdir()
    (tmp_path / "patient" / "series").symlink_to(dicom(CT, tmp_path / "archive"))
    (tmp_path / "patient" / "loop").symlink_to(tmp_path / "patient")
    assert checksums(tmp_path / "patient") == of_seeds(0)


def test_a_position_in_a_folder_that_cannot_be_opened_is_not_left_out_quietly(tmp_path, monkeypatch):
    two_series(CT, tmp_path, second=PRONE)
    scandir = os.scandir

    def forbidding(path):
        if Path(path) == tmp_path / "b":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", forbidding)
    assert "a position may be missing" in read_scan(tmp_path).warnings[0]
    with pytest.raises(Refusal, match="permissions") as refusal:
        read_scan(tmp_path / "b")
    assert tmp_path.name not in str(refusal.value)


def test_descriptions_tell_positions_apart_when_the_header_is_wrong(tmp_path):
    two_series(CT, tmp_path, {"SeriesDescription": "CTC_SUPI"}, {"SeriesDescription": "PRON"})
    assert len(checksums(tmp_path)) == 2


def test_two_positions_under_one_series_uid_are_parted_and_found_again(tmp_path):
    first = {"SeriesInstanceUID": "1.2.3", "AcquisitionNumber": 1}
    two_series(CT, tmp_path, first, {**first, **PRONE, "AcquisitionNumber": 2})
    scans = list(read_scans([tmp_path]))
    again = [read_scan(scan.source.path, scan.source.series_uid) for scan in scans]
    assert len(scans) == 2
    assert list(map(checksum, again)) == list(map(checksum, scans))


def test_one_pass_in_several_acquisitions_is_one_scan(tmp_path):
    slices = slices_of(CT)
    for index, image in enumerate(slices):
        image.AcquisitionNumber = index // 8
    assert checksums(save(slices, tmp_path)) == of_seeds(0)


def test_one_file_chooses_its_series_in_an_ambiguous_folder(tmp_path):
    for seed in (0, 1):
        save(slices_of(small_ct(seed=seed)), tmp_path, lambda index, seed=seed: f"{seed}-{index}")
    assert checksums(tmp_path / "1-4", tmp_path / "0-7") == of_seeds(1, 0)


def test_the_list_of_series_names_no_patient(tmp_path):
    with pytest.raises(Refusal, match="colon") as refusal:
        checksums(two_series(CT, tmp_path, {"SeriesDescription": "QUIXOTE colon ACC7741903"}))
    assert "QUIXOTE" not in str(refusal.value)
    assert "7741903" not in str(refusal.value)


def test_different_patients_are_refused_before_any_pixels_are_read(tmp_path):
    two_series(CT, tmp_path, second={"PatientID": "P0043"})
    with pytest.raises(Refusal, match="different patients"):
        read_scans([tmp_path / "a", tmp_path / "b"])


def test_the_same_scan_twice_is_refused_in_any_form(tmp_path):
    folder = dicom(CT, tmp_path / "dicom")
    for again in (folder, folder / "0001.dcm", image_file(reoriented(CT, (2, 1, 0)), tmp_path), Scan(CT)):
        with pytest.raises(Refusal, match="same scan was given twice"):
            checksums(folder, again)


def test_four_scans_are_refused():
    with pytest.raises(Refusal, match="one to three"):
        read_scans([Scan(small_ct(seed=seed)) for seed in range(4)])


def test_only_the_caller_holds_a_scan(tmp_path):
    scans = read_scans([two_series(CT, tmp_path, second=PRONE)])
    first = weakref.ref(next(scans))
    assert first() is None
    assert next(scans).ct.grid.shape == CT.grid.shape


def test_one_changed_voxel_changes_the_checksum():
    changed = CT.values.copy()
    changed[11, 12, 13] += 1
    assert checksum(Scan(with_values(CT, changed))) != checksum(Scan(CT))


def test_a_scan_is_summed_once_a_run_and_anew_in_the_next(monkeypatch):
    scans, summed, crc32 = [Scan(small_ct(seed=seed)) for seed in (0, 1)], [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda plane: summed.append(1) or crc32(plane))
    before = checksums(*scans)
    assert len(summed) == 2 * len(CT.values)
    scans[0].ct.values[11, 12, 13] += 1
    assert checksums(*scans)[0] != before[0]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"SliceThickness": 2}, "2 mm thick: small and flat polyps may be missed"),
        ({"SliceThickness": 3}, "3 mm thick: many polyps, even large ones, may be missed"),
        ({"SliceThickness": 5}, "5 mm thick: many polyps"),
        ({"ContrastBolusRoute": "Oral & IV"}, "intravenous contrast"),
        ({"LossyImageCompression": "01"}, "lossy"),
    ],
)
def test_headers_that_lower_quality_give_a_warning(attributes, words, tmp_path):
    (warning,) = read_scan(dicom(CT, tmp_path, **attributes)).warnings
    assert words in warning


def test_oral_tagging_is_not_intravenous_contrast(tmp_path):
    assert read_scan(dicom(CT, tmp_path, ContrastBolusRoute="Oral", ContrastBolusAgent="Barium given")).warnings == ()


@pytest.mark.parametrize(("width", "warned"), [(4, False), (16, True)])
def test_a_prosthesis_gives_a_warning_and_a_clip_does_not(width, warned, tmp_path):
    ct = small_ct((40, 40, 40), (1.25, 1, 1))
    ct.values[8 : 8 + width, 8 : 8 + width, 8 : 8 + width] = 3071
    assert any("metal" in each for each in read_scan(image_file(ct, tmp_path)).warnings) == warned


def test_noise_below_air_is_not_padding(tmp_path):
    values = CT.values.copy()
    values[3, 3, 3] = -1130
    assert read_scan(image_file(with_values(CT, values), tmp_path)).ct.values[3, 3, 3] == -1024


def test_a_file_with_spacing_but_no_orientation_gives_a_warning(tmp_path):
    scan = read_scan(nrrd_header(tmp_path, "36 30 24\nspacings: 0.7 0.8 1.25", CT.values.tobytes()))
    np.testing.assert_allclose(scan.ct.grid.spacing_mm, CT.grid.spacing_mm)
    assert "no orientation" in scan.warnings[0]
