"""A review as truth for training and evaluation."""

from dataclasses import replace
from pathlib import Path

from PolypCADLib.results.cohort import Case
from PolypCADLib.results.ct_copies import ct_copy_path
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.lesions import lesions_of
from PolypCADLib.results.review import ACCEPTED, ORDINARY, REJECTED, Review
from PolypCADLib.results.study import ScanResult, StudyResult
from PolypCADLib.results.truth import RejectedMark, TrueLesion, Truth
from PolypCADLib.scans.images import write_volume


def truth_of(study: StudyResult, review: Review, patient: str) -> Truth:
    """Accepted sightings are lesions, and rejected ones are false marks.

    The rest of the colon is negative only if the reader has read all of it, and no mark is left without a verdict.
    """
    source = f"{review.mode if review.mode == ORDINARY else f'{review.mode} read'} by {review.reader or 'a reader'}"
    truth = Truth.of([], patients=[patient])
    known = truth.patients[patient]
    for lesion in lesions_of(study, review):
        known.rejected += [
            RejectedMark(patient, each.scan_index + 1, each.finding.center_lps_mm)
            for each in lesion.sightings
            if each.status == REJECTED
        ]
        if lesion.status != ACCEPTED:
            continue
        accepted = sorted(
            (each for each in lesion.sightings if each.status == ACCEPTED), key=lambda s: s.finding.size_mm
        )
        largest = {each.scan_index: each.finding for each in accepted}
        for index in range(len(study.scans)):
            # Where the reader did not point to it, it is still somewhere in its segment.
            finding = largest.get(index)
            known.lesions.append(
                TrueLesion(
                    patient=patient,
                    scan=index + 1,
                    lesion=str(lesion.number),
                    center_lps_mm=finding.center_lps_mm if finding else None,
                    size_mm=lesion.size_mm,
                    shape=lesion.shape,
                    segment=lesion.segment if lesion.segment in SEGMENTS else "",
                    submerged=bool(finding and finding.submerged),
                    source=source,
                    tip_lps_mm=finding.tip_lps_mm if finding else None,
                    mask=finding.mask if finding else None,
                )
            )
    # A mark that blinding or a raised threshold hid has had no verdict either.
    views = (review, replace(review, mode=ORDINARY, threshold=None))
    pending = any(each.is_pending for view in views for lesion in lesions_of(study, view) for each in lesion.sightings)
    unread_scans = {scan.checksum for scan in study.scans} - set(review.scans)
    known.partial = pending or bool(unread_scans) or not review.finished
    return truth


def case_of(folder: Path, study: StudyResult, patient: str, masks_folder: Path) -> Case:
    """The cohort's entry that leads to the same scans and colons. A colon that was corrected is written as a mask."""
    masks = [masks_folder / f"colon-{study.result_id}-{number}.nrrd" for number in range(1, len(study.scans) + 1)]
    for scan, path in zip(study.scans, masks, strict=True):
        if scan.given_mask:
            masks_folder.mkdir(parents=True, exist_ok=True)
            write_volume(scan.lumen, path)
    return Case(
        patient,
        tuple(_path_of(folder, scan) for scan in study.scans),
        tuple(path if scan.given_mask else None for scan, path in zip(study.scans, masks, strict=True)),
    )


def _path_of(folder: Path, scan: ScanResult) -> Path:
    path, copy = scan.source.path, ct_copy_path(folder, scan.checksum)
    if path is None or (copy.exists() and not path.exists()):
        return copy
    if path.is_dir():  # it may hold other series, and one file stands for its own
        from PolypCADLib.scans.dicom_series import list_series

        return next((each.first_file for each in list_series(path) if each.has_uid(scan.source.series_uid)), path)
    return path
