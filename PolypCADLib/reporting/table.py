"""findings.csv: one row for each lesion in each scan that shows it."""

from PolypCADLib.results.crads import Category, whole_mm
from PolypCADLib.results.lesions import Lesion, Sighting
from PolypCADLib.results.study import StudyResult
from PolypCADLib.results.tables import table_bytes

COLUMNS = (
    *("lesion", "scan", "position", "status", "marked", "segment", "distance_from_anus_mm", "shape"),
    *("lesion_size_mm", "size_mm", "size_low_mm", "size_high_mm", "length_mm", "width_mm", "height_mm"),
    *("volume_mm3", "mean_hu", "x_lps_mm", "y_lps_mm", "z_lps_mm", "probability", "submerged", "mobile"),
    *("added_by_reader", "edited", "confidence", "reason", "comment", "c_rads", "c_rads_reviewed"),
)


def findings_csv(study: StudyResult, lesions: list[Lesion], category: Category) -> bytes:
    rows = [_row(study, lesion, each, category) for lesion in lesions for each in lesion.sightings]
    return table_bytes(rows, COLUMNS)


def _row(study: StudyResult, lesion: Lesion, sighting: Sighting, category: Category) -> dict[str, object]:
    finding, decision = sighting.finding, sighting.decision
    measures = {
        "distance_from_anus_mm": finding.distance_from_anus_mm,
        "size_mm": finding.size_mm,
        **dict(zip(("size_low_mm", "size_high_mm"), finding.size_interval_mm, strict=True)),
        **dict(zip(("length_mm", "width_mm", "height_mm"), finding.diameters_mm, strict=True)),
        "volume_mm3": finding.volume_mm3,
        "mean_hu": finding.mean_hu,
        **dict(zip(("x_lps_mm", "y_lps_mm", "z_lps_mm"), finding.center_lps_mm, strict=True)),
    }
    return {
        **{name: round(float(value), 1) for name, value in measures.items()},
        "lesion": lesion.number,
        "scan": sighting.scan_index + 1,
        "position": study.scans[sighting.scan_index].position,
        "status": sighting.status,
        "marked": int(finding.marked),
        "segment": finding.segment,
        "shape": finding.shape,
        "lesion_size_mm": whole_mm(lesion.size_mm),
        "probability": round(finding.probability, 4),
        "submerged": int(finding.submerged),
        "mobile": int(finding.mobile),
        "added_by_reader": int(sighting.by_reader),
        "edited": " ".join(sighting.edited),
        "confidence": decision and decision.confidence,
        "reason": decision and decision.reason,
        "comment": decision and decision.comment,
        "c_rads": category.code,
        "c_rads_reviewed": int(category.reviewed),
    }
