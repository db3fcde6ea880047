"""The colon corrections that a result directory holds for a scan, so that a new run keeps them."""

from contextlib import suppress
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.folder import read_result
from PolypCADLib.results.review import (
    ORDINARY,
    ColonCorrection,
    corners_of,
    has_same_corners,
    is_about,
    read_review_files,
)
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.scans.volume import Volume


def read_reader_correction(result_directory: Path, scan: Scan, reader: str | None = None) -> ColonCorrection:
    """Return the correction of `scan` in the review by `reader` or, with no name, in the latest review with one."""
    reviews = read_review_files(result_directory, reader, ORDINARY).values()
    for review in sorted(reviews, key=lambda review: review.saved, reverse=True):
        if review.corrections and checksum(scan) in review.corrections:
            is_about(review, {checksum(scan): scan.ct.grid})  # raises if the scan has been moved
            return review.corrections[checksum(scan)]
    return ColonCorrection()


def read_current_correction(result_directory: Path, scan: Scan, reader: str | None) -> tuple[Volume | None, Landmarks]:
    """Return the reader's mask and landmarks for `scan`. Either defaults to what the stored result was made with."""
    correction = read_reader_correction(result_directory, scan, reader)
    mask, landmarks = correction.mask, correction.landmarks
    with suppress(Refusal):  # there is no result yet, or a damaged one that the new run replaces
        for previous in read_result(result_directory).scans:
            if previous.checksum == checksum(scan) and has_same_corners(corners_of(previous.grid), scan.ct.grid):
                mask = mask or (previous.lumen if previous.given_mask else None)
                landmarks = previous.landmarks if landmarks == Landmarks() else landmarks
    return mask, landmarks
