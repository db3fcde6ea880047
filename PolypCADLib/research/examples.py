"""Scans with known lesions, prepared for training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from PolypCADLib.candidates.sampling import lattice, values_at
from PolypCADLib.candidates.wall import SURFACE_HU, Wall, wall_of
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.errors import Refusal
from PolypCADLib.research.froc import NO_LESION, hit_lesions, hit_rejected
from PolypCADLib.research.truth_sources import gather_truth
from PolypCADLib.results.cohort import Case, read_cohort
from PolypCADLib.results.truth import PatientTruth, TrueLesion
from PolypCADLib.scans.images import read_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import checksum

NEGATIVE, UNKNOWN, TOO_SMALL = -1, -2, -3
LEAST_POLYP_MM = 5.4
"""From here a lesion trains as a polyp."""
TOO_SMALL_MM = 4.5
"""Below this it trains as something not to mark, though a mark on it is not a false one."""
ON_POLYP_MM = 2.3
"""A point of the mucosa this near a polyp's mask is on it: a film of contrast holds the two apart."""


def everywhere(points: np.ndarray) -> np.ndarray:
    return np.ones(len(points), bool)


@dataclass(frozen=True, eq=False)
class Example:
    wall: Wall
    truth: PatientTruth
    """With only the lesions that have a point in this scan."""
    scan: int = 1
    checksum: str = ""
    usable: Callable[[np.ndarray], np.ndarray] = everywhere
    """Which points training may learn from."""
    visible: Callable[[np.ndarray], np.ndarray] = everywhere
    """Which points may even lie in the background of a patch."""
    groups: Callable[[np.ndarray], np.ndarray] | None = None
    """Names the part of the wall that each point is on, for cross-validation where scans share one patient's wall."""

    def polyps(self) -> list[tuple[int, TrueLesion]]:
        """The lesions to learn from, each with its index."""
        return [
            (index, lesion)
            for index, lesion in enumerate(self.truth.lesions)
            if lesion.size_mm >= LEAST_POLYP_MM and self.usable(np.array([lesion.center_lps_mm]))[0]
        ]

    def voxels_of(self, lesion: TrueLesion) -> np.ndarray:
        """Points that fill the lesion: its mask or, without one, the tissue within its radius."""
        if lesion.mask is not None and lesion.mask.values.any():
            return lesion.mask.points()
        radius = lesion.size_mm / 2
        ball = lattice(*[np.arange(-radius, radius + 0.5)] * 3).reshape(-1, 3)
        points = ball[np.linalg.norm(ball, axis=1) <= radius] + lesion.center_lps_mm
        tissue = points[values_at(self.wall.smooth, points) > SURFACE_HU]
        return tissue if len(tissue) else points

    def label(self, points: np.ndarray, within_mm: float) -> np.ndarray:
        """The index of the polyp that each point is on, or NEGATIVE; UNKNOWN beside one, or where truth is silent."""
        hit = hit_lesions(points, self.truth.lesions)
        small = np.isin(hit, [n for n, each in enumerate(self.truth.lesions) if each.size_mm < TOO_SMALL_MM])
        clear = hit == NO_LESION
        if self.truth.partial:
            clear &= hit_rejected(points, self.truth, self.scan)
        labels = np.select([~self.usable(points), clear, small], [UNKNOWN, NEGATIVE, TOO_SMALL], UNKNOWN)
        for index, lesion in self.polyps():
            near = np.flatnonzero(np.linalg.norm(points - lesion.center_lps_mm, axis=1) < lesion.size_mm + within_mm)
            labels[near[KDTree(self.voxels_of(lesion)).query(points[near])[0] <= within_mm]] = index
        return labels


@dataclass(frozen=True)
class LabelledScan:
    """An example that is loaded only when it is needed, since a cohort does not fit in memory."""

    patient: str
    load: Callable[[], Example]
    masks: int = 0
    """How many of its lesions have one."""


def cohort_scans(cohort: Path, truth: Path) -> list[LabelledScan]:
    """The scans of the patients whom the truth lists. The others are unknown, not negative."""
    cases = read_cohort(cohort)
    known = gather_truth([truth], cohort=cohort).for_patients(case.patient for case in cases)
    if not known:
        raise Refusal("The truth lists none of the cohort's patients. Check that both use the same patient IDs.")
    scans = []
    for case in (case for case in cases if case.patient in known):
        patient = known[case.patient]
        if any(each.scan > len(case.scans) for each in patient.lesions):
            raise Refusal(f"The truth names a scan of patient {case.patient} that the cohort lacks. Add its row.")
        for number in range(1, len(case.scans) + 1):
            here = [each for each in patient.lesions if each.scan == number]
            located = [each for each in here if each.center_lps_mm is not None]
            settled = {each.lesion for each in here if each.center_lps_mm is not None or not each.visible}
            # A lesion that nobody has located in this scan could be any of its candidates.
            incomplete = patient.partial or any(each.lesion not in settled for each in patient.lesions)
            load = partial(_load, case, number, replace(patient, lesions=located, partial=incomplete))
            scans.append(LabelledScan(case.patient, load, sum(each.mask is not None for each in located)))
    return scans


def _load(case: Case, number: int, truth: PatientTruth) -> Example:
    try:
        scan = read_scan(case.scans[number - 1])
        mask = case.masks[number - 1] if case.masks else None
        colon = find_colon(scan, read_volume(mask) if mask else None)
    except Refusal as refusal:
        raise Refusal(f"Patient {case.patient}, scan {number}: {refusal}") from None
    return Example(wall_of(scan, colon), truth, number, checksum(scan))
