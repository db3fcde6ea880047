"""Lesion measurements and the C-RADS category as a TID 1500 structured report."""

from collections.abc import Iterator, Sequence
from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from PolypCADLib import __version__
from PolypCADLib.reporting.dicom_terms import CATEGORY_CODES, SHAPE_CODES, SOFTWARE, Exported, replace_unprintable
from PolypCADLib.results.crads import Category, whole_mm
from PolypCADLib.results.review import Review

_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_MM = Code("mm", "UCUM", "millimeter")


def measurement_report(
    source: Dataset,
    segmentation: Dataset | None,
    lesions: list[Exported],
    category: Category,
    review: Review | None,
    warnings: Sequence[str],
    **about: Any,
) -> Dataset:
    """`lesions` are the segmentation's segments, in order."""
    groups = [
        _group(number, each, segmentation, source.SeriesInstanceUID)
        for number, each in enumerate(lesions, 1)
        if segmentation
    ]
    report = sr.MeasurementReport(
        _observers(review),
        procedure_reported=codes.LN.CTUnspecifiedBodyRegion,
        imaging_measurements=groups or [_no_lesions()],
        title=codes.DCM.ImagingMeasurementReport,
    )
    report[0].ContentSequence.append(_assessment(category, warnings))
    evidence = [source, *_outlined_images(source, segmentation), segmentation] if segmentation else [source]
    finished = category.reviewed and bool(review and review.finished)
    return sr.ComprehensiveSR(evidence, report, is_complete=finished, **about)


def _observers(review: Review | None) -> sr.ObservationContext:
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=generate_uid(entropy_srcs=[SOFTWARE, __version__]), name=SOFTWARE, model_name=f"{SOFTWARE} {__version__}"
    )
    person = None
    if review:
        # These characters part a DICOM name into components and values.
        name = "".join(each for each in review.reader if each.isprintable() and each not in "\\^=")
        name = name.encode()[:62].decode(errors="ignore")
        person = sr.ObserverContext(codes.DCM.Person, sr.PersonObserverIdentifyingAttributes(f"{name}^"))
    return sr.ObservationContext(person, sr.ObserverContext(codes.DCM.Device, device))


def _group(
    number: int, each: Exported, segmentation: Dataset, series_uid: str
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    finding, lesion = each.sighting.finding, each.lesion
    measures = (
        (codes.SCT.PolypSizeLargestDimension, finding.size_mm, _MM),
        (codes.SCT.Volume, finding.volume_mm3, Code("mm3", "UCUM", "cubic millimeter")),
        (codes.DCM.AttenuationCoefficient, finding.mean_hu, Code("[hnsf'U]", "UCUM", "Hounsfield unit")),
        (codes.DCM.DistanceFromAnus, finding.distance_from_anus_mm, _MM),
    )
    shape = SHAPE_CODES.get(lesion.shape)
    group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(each.tracking_uid, each.tracking_id),
        referenced_segment=sr.ReferencedSegment(
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            number,
            source_series=sr.SourceSeriesForSegmentation(series_uid),
        ),
        finding_type=each.finding_code,
        finding_sites=[sr.FindingSite(each.site_code)],
        measurements=[
            sr.Measurement(
                name,
                round(float(value), 1),
                unit,
                derivation=codes.SCT.Mean if name == codes.DCM.AttenuationCoefficient else None,
            )
            for name, value, unit in measures
        ],
        qualitative_evaluations=[sr.QualitativeEvaluation(codes.SCT.AssociatedMorphology, shape)] if shape else None,
    )
    summary = f"{lesion.status.capitalize()}; {whole_mm(lesion.size_mm)} mm over all positions."
    remarks = [summary, "Moved with gravity." if lesion.mobile else "", lesion.comment]
    group[0].ContentSequence.append(_comment(" ".join(filter(None, remarks))))
    return group


def _no_lesions() -> sr.MeasurementsAndQualitativeEvaluations:
    """highdicom writes no report without a group."""
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(generate_uid(), "Colon (no lesion outlined in this position)"),
        finding_sites=[sr.FindingSite(codes.SCT.Colon)],
    )
    group[0].ContentSequence.append(_comment("No lesion is outlined in this position."))
    return group


def _assessment(category: Category, warnings: Sequence[str]) -> sr.ContainerContentItem:
    """Of the patient, over all positions."""
    container = sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"), relationship_type=_CONTAINS
    )
    state = "reviewed" if category.reviewed else "unreviewed: no reader has confirmed it"
    remarks = (f"C-RADS {category.code} ({state}). {category.reason}", *category.limitations, *warnings)
    code = sr.CodeContentItem(codes.DCM.ColonOverallAssessment, CATEGORY_CODES[category.code[:2]], _CONTAINS)
    comments = map(_comment, (*remarks, "Made by research software. Not for diagnosis."))
    container.ContentSequence = sr.ContentSequence([code, *comments])
    return container


def _comment(text: str) -> sr.TextContentItem:
    return sr.TextContentItem(codes.DCM.Comment, replace_unprintable(text), _CONTAINS)


def _outlined_images(source: Dataset, segmentation: Dataset) -> Iterator[Dataset]:
    """What highdicom reads of each further image that the report rests on."""
    for reference in segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence:
        if reference.ReferencedSOPInstanceUID != source.SOPInstanceUID:
            image = Dataset()
            image.StudyInstanceUID, image.SeriesInstanceUID = source.StudyInstanceUID, source.SeriesInstanceUID
            image.SOPClassUID, image.SOPInstanceUID = source.SOPClassUID, reference.ReferencedSOPInstanceUID
            yield image
