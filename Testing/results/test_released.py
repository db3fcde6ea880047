"""What release 0.5.0 stored opens whole."""

import pydicom
import pytest

from PolypCADLib.reporting.report import write_report
from PolypCADLib.results.folder import find_ct, read_result
from PolypCADLib.results.lesions import lesions_of, narrowings_of
from PolypCADLib.results.reads import reads_of
from PolypCADLib.results.review import ACCEPTED, REJECTED, SECOND_READER, UNREVIEWED, read_review
from PolypCADLib.results.reviewing import Reviewing
from Testing.results.released import READER, assert_stored_values, extract_released_result, read_expected_values

EXPECTED = read_expected_values()


@pytest.fixture
def result_directory(tmp_path):
    return extract_released_result(tmp_path)


def test_the_result_and_its_cts_keep_every_value(result_directory):
    assert_stored_values(read_result(result_directory), EXPECTED["result"])
    assert_stored_values([find_ct(result_directory, index).ct for index in range(2)], EXPECTED["cts"])


def test_the_review_keeps_every_value_and_gives_the_same_lesions(result_directory):
    study, review = read_result(result_directory), read_review(result_directory)
    assert_stored_values(review, EXPECTED["review"])
    assert [
        (lesion.status, lesion.size_mm, lesion.segment, lesion.shape, lesion.confidence, len(lesion.sightings))
        for lesion in lesions_of(study, review)
    ] == [
        (ACCEPTED, 12.5, "sigmoid", "pedunculated", 85, 2),
        (REJECTED, 8.2, "rectum", "sessile", None, 2),
        (UNREVIEWED, 26.7, "rectum", "flat", None, 1),
        (ACCEPTED, 33.4, "rectum", "mass", 40, 1),
    ]
    assert [is_cleared for _, _, is_cleared in narrowings_of(study, review)] == [True]


def test_an_edit_keeps_the_rest_of_the_review(result_directory):
    Reviewing(result_directory, read_result(result_directory), READER, timing=False).set(extracolonic="E4")
    review = read_review(result_directory)
    assert_stored_values(review, EXPECTED["review"] | {"extracolonic": "E4", "saved": review.saved})


def test_the_second_reader_read_keeps_both_passes(result_directory):
    assert_stored_values(read_review(result_directory, "Reader B", SECOND_READER), EXPECTED["read"])
    assert [
        (read.aided, read.seconds, read.patient_confidence, [lesion.confidence for lesion in read.lesions])
        for read in reads_of(result_directory)
    ] == [(False, 1.546, 55, [60]), (True, 1.876, 95, [60, 90])]


def test_the_result_can_be_reported_and_exported_again(result_directory):
    assert write_report(result_directory, dicom=True).category.code == "C2b"
    segmentation = pydicom.dcmread(result_directory / "dicom" / "scan-2-segmentation.dcm")
    assert (segmentation.PatientID, len(segmentation.SegmentSequence)) == ("PHANTOM-1", 2)
