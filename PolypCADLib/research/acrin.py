"""TCIA's three spreadsheets of colonoscopy results for the ACRIN 6664 trial."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.results.cohort import patient_rows
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.tables import MissingHeader
from PolypCADLib.results.truth import PatientTruth, TrueLesion, Truth
from PolypCADLib.results.workbooks import Lines, read_workbook
from PolypCADLib.scans.dicom_choice import series_at
from PolypCADLib.scans.image_files import image_suffix

_FIRST_LESION_COLUMN, _LESION_COLUMNS = 3, 5
_CARCINOMAS = (
    "medullary",
    "mucinous",
    "signet ring cell",
    "squamous cell",
    "adenosquamous",
    "small cell",
    "undifferentiated",
)
_ADENOMAS = (
    "adenoma",
    "tubular adenoma",
    "tubulovillous adenoma",
    "villous adenoma",
    "tubulovillous adenoma with dysplasia",
)
_HISTOLOGY = dict(
    enumerate(
        [
            "adenocarcinoma",
            *(f"{kind} carcinoma" for kind in _CARCINOMAS),
            "carcinoma",
            "hyperplastic",
            "lipoma",
            *_ADENOMAS,
            "normal mucosa",
        ],
        start=1,
    )
) | {88: "other"}


def read_acrin(paths: Sequence[Path]) -> Truth:
    """Lesions with a segment and a size, but no point. Where a patient stands in two sheets, the lesions count."""
    truth, positive = Truth(), set()
    for path in paths:
        for line, cells in _rows(Path(path)):
            patient = cells[0].strip()
            known = truth.add(patient)
            if len(cells) > 1:
                positive.add(patient)
                try:
                    _add_lesions(known, patient, cells)
                except (ValueError, KeyError):
                    problem = "a lesion's segment is not 1 to 6, or its size is not a number"
                    raise Refusal(f"{Path(path).name}, row {line}: {problem}. Download the sheet again.") from None
    for patient in positive:
        truth.patients[patient].partial = not truth.patients[patient].lesions
    return truth


def center_of_slice(path: Path, series_uid: str | None, number: int) -> np.ndarray:
    """The LPS middle of a slice that the sheets name. Their numbers are DICOM instance numbers."""
    for series in [] if image_suffix(path) else series_at(path, series_uid):
        for frame in series.frames:
            if frame.instance_number == number:
                return (
                    frame.origin_lps_mm + np.array([frame.header.Rows, frame.header.Columns]) / 2 @ frame.steps_lps_mm
                )
    raise Refusal(f"The scan has no DICOM slice numbered {number}. Look for the lesion in its segment.")


def is_acrin_sheet(path: Path) -> bool:
    """A researcher's own table may have "TCIA" in its title too, but has a header line with a patient column."""
    try:
        if not _rows(path):
            return False
    except Refusal as refusal:
        if path.suffix.lower() == ".xls":
            raise Refusal(f"{refusal} It is not one of TCIA's ACRIN spreadsheets as they are downloaded.") from None
        return False
    try:
        patient_rows(path)
    except Refusal as refusal:  # any other cause is reported when it is read as the user's own table
        return isinstance(refusal, MissingHeader)
    return False


def _rows(path: Path) -> Lines:
    """Return the rows below TCIA's header, or none if the workbook has no such header."""
    rows = [(line, cells) for line, cells in next(iter(read_workbook(path).values()), []) if cells and cells[0].strip()]
    header = next((index for index, (_, cells) in enumerate(rows) if cells[0].strip().upper().startswith("TCIA")), None)
    return [] if header is None else rows[header + 1 :]


def _add_lesions(known: PatientTruth, patient: str, cells: list[str]) -> None:
    slices = {"supine": _slice_numbers(cells[1]), "prone": _slice_numbers(cells[2])}
    note = ", ".join(f"{position} slices {numbers}" for position, numbers in slices.items() if numbers)
    for lesion in known.lesions:
        lesion.note = lesion.note or note
    earlier = [(each.segment, each.size_mm, each.histology) for each in known.lesions]
    for start in range(_FIRST_LESION_COLUMN, len(cells) - _LESION_COLUMNS + 1, _LESION_COLUMNS):
        segment_code, size, _, _, histology_code = cells[start : start + _LESION_COLUMNS]
        if segment_code == size == "":
            continue
        histology = _HISTOLOGY.get(int(histology_code), "") if histology_code.isdecimal() else ""
        listed = dict(enumerate(SEGMENTS, 1))[int(segment_code)], float(size), histology
        if listed in earlier:
            earlier.remove(listed)
            continue
        known.lesions.append(
            TrueLesion(
                patient=patient,
                scan=0,
                lesion=str(len(known.lesions) + 1),
                center_lps_mm=None,
                segment=listed[0],
                size_mm=listed[1],
                histology=listed[2],
                source="ACRIN 6664 colonoscopy",
                note=note,
            )
        )


def _slice_numbers(cell: str) -> str:
    return "/".join(re.findall(r"\d+", re.sub(r"\d+\s*mm", "", cell)))
