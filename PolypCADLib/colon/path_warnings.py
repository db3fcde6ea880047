"""The quality warnings that follow from the path and its segments."""

import numpy as np

from PolypCADLib.colon.segments import CECUM, RECTUM, SegmentFit
from PolypCADLib.results.anatomy import Anatomy
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import on_path, rounded_point
from PolypCADLib.results.quality_warnings import INADEQUATE, LIMITATION, QualityWarning

MAX_OFF_PATH_FRACTION = 0.05
MIN_FIT_SCORE = 10.0
MAX_HIDDEN_FRACTION = 0.12
"""Of a segment's wall, under untagged fluid."""


def check_path(anatomy: Anatomy, fit: SegmentFit, known_starts_mm: dict[int, float]) -> list[QualityWarning]:
    """`known_starts_mm` holds the segment boundaries and the ends that the reader set."""
    line, warnings = anatomy.centreline, []
    if missing := tuple(row.segment for row in anatomy.quality if row.unexamined_share == 1):
        message = f"These segments were not found, and count as unexamined: {', '.join(missing)}."
        warnings.append(QualityWarning("missing-segments", message, INADEQUATE, missing))
    if anatomy.quality[RECTUM].length_mm == 0:
        message = "Distances from the anus are too short: they are measured from where the path starts."
        warnings.append(
            QualityWarning("distance-origin", message, position_lps_mm=rounded_point(line.points_lps_mm[0]))
        )
    if not anatomy.valve and line.segment[-1] == CECUM and CECUM + 1 not in known_starts_mm:
        message = (
            "The ileocecal valve was not found, so the cecum may be collapsed or removed. "
            "Inspect the end of the path. If it is the cecum, set the end of the cecum."
        )
        end = rounded_point(line.points_lps_mm[-1])
        warnings.append(QualityWarning("cecum-unconfirmed", message, LIMITATION, (SEGMENTS[CECUM],), end))
    if list(known_starts_mm.values()) != sorted(known_starts_mm.values()):
        message = "The segment boundaries that were set are out of order along the path. Set them again."
        warnings.append(QualityWarning("boundary-order", message))
    elif fit.score < MIN_FIT_SCORE:
        message = "The lumen does not have the usual shape of a colon. Check the path and the segments."
        warnings.append(QualityWarning("unusual-shape", message, LIMITATION, SEGMENTS))
    elif fit.is_turned:
        message = (
            "The colon lies as if the image's directions were wrong, and its segments are named by its shape. "
            "Check the path and the order of its pieces, then the patient's position in the header."
        )
        warnings.append(QualityWarning("orientation", message))
    is_off_path = ~on_path(anatomy)
    if (fraction := float(is_off_path.mean())) > MAX_OFF_PATH_FRACTION:
        message = (
            f"{fraction:.0%} of the wall lies off the path. It was searched, but the fly-through does not show it. "
            "Check whether it is colon, small bowel or stomach."
        )
        vertices = anatomy.surface.vertices_lps_mm[is_off_path]
        position = rounded_point(vertices[np.linalg.norm(vertices - np.median(vertices, axis=0), axis=1).argmin()])
        warnings.append(
            QualityWarning("off-path", message, position_lps_mm=position, extent=round(100 * fraction), extent_unit="%")
        )
    return warnings + _check_untagged_fluid(anatomy)


def _check_untagged_fluid(anatomy: Anatomy) -> list[QualityWarning]:
    """These are notices, since the category rests on the wall that fluid hides in every position."""
    line, warnings = anatomy.centreline, []
    for index, row in enumerate(anatomy.quality):
        if row.untagged_fluid_fraction > MAX_HIDDEN_FRACTION and line.hidden_fraction is not None:
            percent = round(100 * row.untagged_fluid_fraction)
            message = f"Untagged fluid covers {percent}% of the wall of the {row.segment}, which was not searched."
            deepest = rounded_point(line.points_lps_mm[np.argmax(line.hidden_fraction * (line.segment == index))])
            warnings.append(
                QualityWarning(
                    "untagged-fluid",
                    message,
                    segments=(row.segment,),
                    position_lps_mm=deepest,
                    extent=percent,
                    extent_unit="%",
                )
            )
    return warnings
