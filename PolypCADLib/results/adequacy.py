"""Which parts of the colon no position shows well enough."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from PolypCADLib.results.anatomy import FLUID
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import dot, frame_at, index_at, map_place, wrap_angle
from PolypCADLib.results.quality_warnings import INADEQUATE, LIMITATION, QualityWarning
from PolypCADLib.results.study import ScanResult, StudyResult

UNSEEN_MM, UNSEEN_FRACTION = 20, 0.5
"""A segment counts as unseen when this length or fraction of it is collapsed or was not scanned."""
INADEQUATE_HIDDEN_FRACTION, LIMITING_HIDDEN_CM2 = 0.25, 5.0
"""Of a segment's wall that untagged fluid hides in every position."""
_CAUSES = {
    "thick-slices": "thick slices",
    "noise": "noise",
    "streaks": "streaks",
    "field-of-view": "the edge of the scan",
    "distension": "poor distension",
    "excluded-bowel": "bowel that may be colon and was not searched",
    "cecum-unconfirmed": "a cecum that could not be confirmed",
    "unusual-shape": "a path that may be wrong",
}
_ANGLES_RAD = np.linspace(-np.pi, np.pi, 36, endpoint=False)


@dataclass(frozen=True)
class Limitation:
    text: str
    is_inadequate: bool
    """Whether the study is C0 for it."""


def find_limitations(study: StudyResult) -> list[Limitation]:
    """Return what limits the study. A segment is not limited if any one scan of the same colon shows it well."""
    if any(matching.is_mismatch for matching in study.matchings.values()):
        return [Limitation("The scans may be of different patients, so each is judged alone.", False)] + [
            Limitation(f"Scan {number}: {limitation.text}", limitation.is_inadequate)
            for number, scan in enumerate(study.scans, 1)
            for limitation in find_limitations(replace(study, scans=[scan], matchings={}))
        ]
    unseen = [segment for segment in SEGMENTS if all(_is_unseen(scan, segment) for scan in study.scans)]
    limitations = [Limitation(f"Not seen in full in any position: {', '.join(unseen)}.", True)] if unseen else []
    limited = defaultdict(list)
    for segment in (segment for segment in SEGMENTS if segment not in unseen):
        by_scan = [_find_limiting_warnings(scan, segment) for scan in study.scans if not _is_unseen(scan, segment)]
        if all(by_scan):
            causes = sorted({_CAUSES.get(warning.kind, warning.kind) for warnings in by_scan for warning in warnings})
            is_inadequate = all(any(warning.severity == INADEQUATE for warning in warnings) for warnings in by_scan)
            limited[" and ".join(causes), is_inadequate].append(segment)
    for (cause, is_inadequate), segments in limited.items():
        limitations.append(Limitation(f"Limited by {cause}: {', '.join(segments)}.", is_inadequate))
    hidden = {
        segment: sizes for segment, sizes in measure_hidden_wall(study).items() if sizes[1] >= LIMITING_HIDDEN_CM2
    }
    if hidden:
        parts = ", ".join(f"{segment} ({fraction:.0%} of its wall)" for segment, (fraction, _) in hidden.items())
        is_inadequate = any(fraction >= INADEQUATE_HIDDEN_FRACTION for fraction, _ in hidden.values())
        limitations.append(Limitation(f"Under untagged fluid in every position that shows it: {parts}.", is_inadequate))
    return limitations


def measure_hidden_wall(study: StudyResult) -> dict[str, tuple[float, float]]:
    """Return, by segment, the fraction and the cm^2 of wall that fluid hides in one scan and no other scan shows."""
    hidden = dict.fromkeys(SEGMENTS, (0.0, 0.0))
    for reference, scan in enumerate(study.scans):
        line = scan.anatomy.centreline
        if line.hidden_fraction is None or not line.hidden_fraction.any():
            continue
        along_mm, angle_rad = np.broadcast_arrays(line.along_mm[:, None], _ANGLES_RAD)
        is_hidden = _is_under_fluid(scan, along_mm, angle_rad)
        for other in (index for index in range(len(study.scans)) if index != reference):
            other_scan, mapped = study.scans[other], map_place(study, reference, other, along_mm, angle_rad)
            other_line = other_scan.anatomy.centreline
            is_absent = ~np.isin(line.segment, other_line.segment)[:, None]
            is_closed = other_line.state[index_at(other_line, mapped[0])] > FLUID
            is_hidden &= is_absent | is_closed | _is_under_fluid(other_scan, *mapped)
        ring_cm2 = 2 * np.pi * line.radius_mm * line.along_mm[1] / 100
        for index, segment in enumerate(SEGMENTS):
            weights = ring_cm2 * (line.segment == index)
            area_cm2 = float(weights @ is_hidden.mean(axis=1))
            hidden[segment] = max(hidden[segment], (area_cm2 / max(float(weights.sum()), 1e-6), area_cm2))
    return hidden


def _is_under_fluid(scan: ScanResult, along_mm: np.ndarray, angle_rad: np.ndarray) -> np.ndarray:
    line = scan.anatomy.centreline
    if line.hidden_fraction is None or scan.gravity_lps is None:
        return np.zeros(along_mm.shape, bool)
    _, _, up, side = frame_at(line, line.along_mm)
    gravity, rows = np.array(scan.gravity_lps), index_at(line, along_mm)
    lowest_rad = np.arctan2(dot(side, gravity), dot(up, gravity))
    return np.abs(wrap_angle(angle_rad - lowest_rad[rows])) < np.pi * line.hidden_fraction[rows]


def _find_limiting_warnings(scan: ScanResult, segment: str) -> list[QualityWarning]:
    return [w for w in scan.quality_warnings if w.severity in (LIMITATION, INADEQUATE) and segment in w.segments]


def _is_unseen(scan: ScanResult, segment: str) -> bool:
    return not any(
        row.segment == segment
        and row.unexamined_share < UNSEEN_FRACTION
        and row.unexamined_share * row.length_mm < UNSEEN_MM
        for row in scan.anatomy.quality
    )
