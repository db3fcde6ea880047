"""The rule that says whether a finding hits a lesion, and the FROC curves that follow from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from PolypCADLib.results.crads import whole_mm
from PolypCADLib.results.findings import REPORTED_SIZE_MM, SEGMENTS, Finding
from PolypCADLib.results.truth import PatientTruth, TrueLesion

HIT_MARGIN_MM = 2.0
LEAST_REACH_MM = 5.0
NO_LESION = -1

Group = Callable[[TrueLesion], bool]


def at_least(size_mm: float, limit_mm: int) -> bool:
    """Whether a size reaches a limit once it is rounded to whole millimetres."""
    return whole_mm(size_mm) >= limit_mm


GROUPS: dict[str, Group] = {
    "6 mm or more": lambda lesion: True,
    "6-9 mm": lambda lesion: not at_least(lesion.size_mm, 10),
    "10 mm or more": lambda lesion: at_least(lesion.size_mm, 10),
    "10 mm or more, not flat": lambda lesion: at_least(lesion.size_mm, 10) and lesion.shape != "flat",
    "sessile": lambda lesion: lesion.shape == "sessile",
    "pedunculated": lambda lesion: lesion.shape == "pedunculated",
    "flat": lambda lesion: lesion.shape == "flat",
    "mass": lambda lesion: lesion.shape == "mass",
    "submerged": lambda lesion: lesion.submerged,
}
"""Lesions under the reported size are in no curve, whatever their group."""


def hit_lesions(centers_lps_mm: ArrayLike, lesions: Sequence[TrueLesion]) -> np.ndarray:
    """For each centre in one scan, the index of the lesion that it hits, or NO_LESION.

    A hit is within the lesion's radius plus 2 mm of its centre, or within 5 mm. The relatively nearest one wins.
    """
    located = [index for index, lesion in enumerate(lesions) if lesion.center_lps_mm is not None]
    places = [lesions[index].center_lps_mm for index in located]
    reach_mm = [max(lesions[index].size_mm / 2 + HIT_MARGIN_MM, LEAST_REACH_MM) for index in located]
    return np.array([*located, NO_LESION])[_nearest(centers_lps_mm, places, reach_mm)]


def hit_rejected(centers_lps_mm: ArrayLike, truth: PatientTruth, scan: int) -> np.ndarray:
    """For each centre, whether a reader rejected that place. Under partial truth only these are known to be false."""
    places = [mark.center_lps_mm for mark in truth.rejected if mark.scan == scan]
    return _nearest(centers_lps_mm, places, [LEAST_REACH_MM] * len(places)) < len(places)


@dataclass(frozen=True)
class Sighting:
    """A lesion in one scan, with the most probable finding that hits it."""

    lesion: TrueLesion
    finding: Finding | None
    marked: bool = False
    """Whether any finding that hits it is marked."""

    @property
    def probability(self) -> float:
        return self.finding.probability if self.finding else -np.inf

    @property
    def approximate(self) -> bool:
        return self.lesion.center_lps_mm is None and self.lesion.visible


@dataclass
class PatientScore:
    """One patient's findings against their truth. Repeat hits are left out, being neither true nor false."""

    scan_count: int
    """0 for a case that failed: its lesions are missed, and it does not dilute the false marks."""
    partial: bool = False
    sightings: list[Sighting] = field(default_factory=list)
    false_findings: list[tuple[int, Finding]] = field(default_factory=list)
    """Each with its scan's number."""


def score_patient(findings: Sequence[Sequence[Finding]], truth: PatientTruth) -> PatientScore:
    """Match each scan's findings, marked or not, to the lesions. For a failed case pass no scans."""
    score = PatientScore(len(findings), truth.partial)
    everywhere = truth.in_each_scan(max(len(findings), 1))
    for scan in range(1, max([len(findings), *(lesion.scan for lesion in everywhere)]) + 1):
        ranked = sorted(findings[scan - 1], key=lambda each: -each.probability) if scan <= len(findings) else []
        lesions = [lesion for lesion in everywhere if lesion.scan == scan]
        centers = np.array([finding.center_lps_mm for finding in ranked])
        hits, rejected = hit_lesions(centers, lesions), hit_rejected(centers, truth, scan)
        for index, lesion in sorted(enumerate(lesions), key=lambda each: -each[1].size_mm):
            if lesion.center_lps_mm is None and lesion.visible:
                free = np.flatnonzero((hits == NO_LESION) & ~rejected)
                hits[[each for each in free if _could_be(ranked[each], lesion)][:1]] = index
            on_it = [ranked[each] for each in np.flatnonzero(hits == index)]
            score.sightings.append(Sighting(lesion, on_it[0] if on_it else None, any(each.marked for each in on_it)))
        false = (hits == NO_LESION) & (rejected | (not truth.partial))
        score.false_findings += [(scan, ranked[each]) for each in np.flatnonzero(false)]
    return score


@dataclass(frozen=True)
class Scored:
    """Targets or false findings, the most probable first. A target that nothing hit has probability minus infinity."""

    probability: np.ndarray
    marked: np.ndarray
    patient: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[tuple[float, bool, int]]) -> "Scored":
        table = np.array(list(rows), float).reshape(-1, 3)
        probability, marked, patient = table[np.argsort(-table[:, 0], kind="stable")].T
        return cls(probability, marked.astype(bool), patient.astype(int))


@dataclass(frozen=True)
class Froc:
    """Sensitivity against false marks per scan. With no targets or no scans, the figure that needs them is NaN."""

    targets: Scored
    false: Scored
    scan_counts: np.ndarray
    weights: np.ndarray
    """How often each patient counts: once, except in a bootstrap sample."""

    @property
    def target_count(self) -> int:
        return len(self.targets.patient)

    @property
    def ceiling(self) -> float:
        """The share of the targets that any candidate hits."""
        return self.at(0)[0]

    @property
    def marked(self) -> tuple[float, float]:
        """The sensitivity and the false marks per scan of the findings that are marked."""
        return self._rates(self.targets.marked, self.false.marked)

    def at(self, threshold: float) -> tuple[float, float]:
        """The sensitivity and the false marks per scan of the findings that reach a probability."""
        return self._rates(self.targets.probability >= threshold, self.false.probability >= threshold)

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Falling thresholds, from infinity, with the false marks per scan and the sensitivity at each."""
        scores = np.concatenate([[np.inf], self.targets.probability, self.false.probability])
        thresholds = np.unique(scores[scores > -np.inf])[::-1]
        false_marks = _ratio(self._reaching(self.false, thresholds), self.weights @ self.scan_counts)
        return thresholds, false_marks, _ratio(self._reaching(self.targets, thresholds), self._target_weight)

    def sensitivity_at(self, false_marks_per_scan: ArrayLike) -> np.ndarray:
        """The best sensitivity within each allowance. It is read off the steps, and never interpolated."""
        thresholds = self.thresholds_at(np.asarray(false_marks_per_scan))
        return _ratio(self._reaching(self.targets, thresholds), self._target_weight)

    @property
    def _target_weight(self) -> float:
        return self.weights[self.targets.patient].sum()

    def thresholds_at(self, false_marks_per_scan: np.ndarray) -> np.ndarray:
        """The lowest thresholds that allow no more false marks than these."""
        allowed = false_marks_per_scan * (self.weights @ self.scan_counts) + 1e-9
        first_too_many = np.searchsorted(np.cumsum(self.weights[self.false.patient]), allowed, side="right")
        return np.maximum(np.nextafter(np.append(self.false.probability, -1)[first_too_many], np.inf), 0)

    def _reaching(self, scored: Scored, thresholds: np.ndarray) -> np.ndarray:
        totals = np.append(0, np.cumsum(self.weights[scored.patient]))
        return totals[np.searchsorted(-scored.probability, -thresholds, side="right")]

    def _rates(self, found: np.ndarray, false: np.ndarray) -> tuple[float, float]:
        return (
            float(_ratio(self.weights[self.targets.patient[found]].sum(), self._target_weight)),
            float(_ratio(self.weights[self.false.patient[false]].sum(), self.weights @ self.scan_counts)),
        )


def froc(scores: Sequence[PatientScore], by: str = "scan", group: Group = GROUPS["6 mm or more"]) -> Froc:
    """The curve for one group of lesions.

    By "scan", a lesion counts in each scan that shows it. By "polyp" it counts once, found in any position, at its
    largest size. By "patient", one found lesion is enough. False marks come from the patients whose truth is complete
    or, if there are none, from the marks that readers rejected.
    """
    complete = [not score.partial and score.scan_count > 0 for score in scores]
    counted = complete if any(complete) else [True] * len(scores)
    false = [
        (finding.probability, finding.marked, index)
        for index, score in enumerate(scores)
        if counted[index]
        for _, finding in score.false_findings
    ]
    scan_counts = np.array([score.scan_count for score in scores]) * counted
    return Froc(targets_of(scores, by, group), Scored.of(false), scan_counts, np.ones(len(scores)))


def targets_of(scores: Sequence[PatientScore], by: str, group: Group) -> Scored:
    return Scored.of(
        (max(each.probability for each in unit), any(each.marked for each in unit), index)
        for index, score in enumerate(scores)
        for unit in sighting_units(score, by, group)
    )


def sighting_units(score: PatientScore, by: str, group: Group = GROUPS["6 mm or more"]) -> list[list[Sighting]]:
    """The patient's targets, each as the sightings of which one must be found."""

    def counts(lesion: TrueLesion) -> bool:
        return at_least(lesion.size_mm, REPORTED_SIZE_MM) and group(lesion)

    by_lesion: dict[str, list[Sighting]] = {}
    for sighting in score.sightings:
        by_lesion.setdefault(sighting.lesion.lesion, []).append(sighting)
    polyps = [unit for unit in by_lesion.values() if counts(max((s.lesion for s in unit), key=lambda s: s.size_mm))]
    return {
        "scan": [[each] for each in score.sightings if each.lesion.visible and counts(each.lesion)],
        "polyp": polyps,
        "patient": [[each for unit in polyps for each in unit]] if polyps else [],
    }[by]


def _nearest(centers_lps_mm: ArrayLike, places: Sequence, reach_mm: Sequence[float]) -> np.ndarray:
    """The index of the place that each centre is relatively nearest to, or len(places) if none is in reach."""
    offsets = np.reshape(centers_lps_mm, (-1, 1, 3)) - np.reshape(places, (1, -1, 3))
    relative = np.linalg.norm(offsets, axis=2) / reach_mm
    return np.column_stack([relative, np.ones(len(relative))]).argmin(axis=1)


def _could_be(finding: Finding, lesion: TrueLesion) -> bool:
    """For a lesion with no point: the same or a neighbouring segment, and a size within half of the true one."""
    if finding.segment not in SEGMENTS or lesion.segment not in SEGMENTS:
        return False
    segments_apart = abs(SEGMENTS.index(finding.segment) - SEGMENTS.index(lesion.segment))
    return segments_apart <= 1 and abs(finding.size_mm - lesion.size_mm) <= lesion.size_mm / 2


def _ratio(counts: ArrayLike, total: float) -> np.ndarray:
    return np.asarray(counts) / (total or np.nan)
