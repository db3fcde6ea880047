"""One scan's lesions as DICOM: a Segmentation, and a TID 1500 measurement report that refers to it."""

import io
import warnings
from typing import Any

from pydicom import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, TM

from PolypCADLib import __version__
from PolypCADLib.errors import Refusal
from PolypCADLib.reporting.dicom_report import measurement_report
from PolypCADLib.reporting.dicom_segmentation import segmentation
from PolypCADLib.reporting.dicom_terms import SOFTWARE, Exported
from PolypCADLib.reporting.views import standing
from PolypCADLib.results.crads import Category
from PolypCADLib.results.lesions import Lesion
from PolypCADLib.results.review import Review
from PolypCADLib.results.study import StudyResult
from PolypCADLib.scans.dicom_series import Series

_REQUIRED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID", "FrameOfReferenceUID")
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "ReferringPhysicianName"),
    *("StudyID", "StudyDate", "StudyTime", "PositionReferenceIndicator"),
)
_COPIED_IF_SET = ("IssuerOfPatientID", "StudyDescription", "LossyImageCompression")


def dicom_files(
    study: StudyResult, index: int, series: Series, lesions: list[Lesion], category: Category, review: Review | None
) -> dict[str, bytes]:
    """The files by name. With no lesion there is no Segmentation, since it cannot be empty."""
    if missing := [keyword for keyword in _REQUIRED if not series.header.get(keyword)]:
        raise Refusal(
            f"The DICOM images of scan {index + 1} have no {missing[0]}, so nothing can refer to them. "
            "Anonymise them with a tool that replaces UIDs and does not remove them."
        )
    exported = [
        Exported(lesion, each, generate_uid(entropy_srcs=[study.result_id, str(lesion.number)]))
        for lesion in lesions
        for each in standing(lesion, index)
    ]
    scan = study.scans[index]
    with warnings.catch_warnings(action="ignore"):  # the libraries' remarks on a header quote the patient's name
        source = _patient_and_study(series.header)
        files = {}
        if outlined := [each for each in exported if each.sighting.finding.mask.values.any()]:
            about = _new_series("outlines", 900 + 2 * index, category)
            files["segmentation"] = segmentation(source, series, scan.grid, outlined, **about)
        about = _new_series("measurements", 901 + 2 * index, category)
        files["report"] = measurement_report(
            source, files.get("segmentation"), outlined, category, review, scan.warnings, **about
        )
        return {name: _encoded(dataset) for name, dataset in files.items()}


def _patient_and_study(header: Dataset) -> Dataset:
    """Only what files the export beside its images. Anonymisers leave much else in a state that is not valid."""
    source = Dataset()
    for keyword in (*_REQUIRED, *_MAY_BE_EMPTY, *(each for each in _COPIED_IF_SET if header.get(each))):
        setattr(source, keyword, str(header.get(keyword) or ""))
    if source.PatientSex not in ("M", "F", "O"):
        source.PatientSex = ""
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            parse(source.get(keyword))
        except ValueError:  # highdicom would raise it too, for a date such as 00000000
            setattr(source, keyword, "")
    for keyword in ("LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if header.get(keyword):
            source[keyword] = header[keyword]
    source.Modality, source.Rows, source.Columns = "CT", header.Rows, header.Columns
    return source


def _new_series(what: str, number: int, category: Category) -> dict[str, Any]:
    """Slicer shows no coded or text item of a report, so the series description carries the C-RADS category."""
    review_state = "reviewed" if category.reviewed else "unreviewed"
    return {
        "series_instance_uid": generate_uid(),
        "sop_instance_uid": generate_uid(),
        "series_number": number,
        "instance_number": 1,
        "series_description": f"{SOFTWARE} {what}, C-RADS {category.code}, {review_state} (research)",
        "manufacturer": SOFTWARE,
        "manufacturer_model_name": SOFTWARE,
        "software_versions": __version__,
    }


def _encoded(dataset: Dataset) -> bytes:
    dataset.SpecificCharacterSet = "ISO_IR 192"  # UTF-8; highdicom 0.27 has no parameter for it
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
