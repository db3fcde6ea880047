"""The detector's findings and a reader's decisions, joined into lesions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from PolypCADLib.results import places
from PolypCADLib.results.anatomy import Narrowing
from PolypCADLib.results.findings import Finding, Point, flatten_findings
from PolypCADLib.results.review import ACCEPTED, REJECTED, UNREVIEWED, Decision, Review
from PolypCADLib.results.study import ScanResult, StudyResult
from PolypCADLib.scans.volume import Volume

_SAME_PLACE_MM = 3
_SAME_SIZE_RATIO = 2
_SAME_NARROWING_MM = 15


@dataclass(frozen=True, eq=False)
class Sighting:
    """A lesion as one scan shows it."""

    scan_index: int
    finding: Finding
    """With the reader's edits. `marked` follows the threshold in use, and `lesion` is the lesion's number."""
    crop: Volume | None
    """The CT round it; None where this run found nothing."""
    decision: Decision | None = None
    detected: Finding | None = None
    """This run's finding at the same place."""

    @property
    def status(self) -> str:
        return self.decision.status if self.decision else UNREVIEWED

    @property
    def by_reader(self) -> bool:
        return bool(self.decision and self.decision.by_reader)

    @property
    def edited(self) -> tuple[str, ...]:
        return self.decision.edited if self.decision else ()

    @property
    def is_pending(self) -> bool:
        """It is on the reader's list, and has no verdict."""
        return self.status == UNREVIEWED and (self.finding.marked or self.by_reader)


@dataclass(frozen=True, eq=False)
class Lesion:
    """Counted once, however many scans show it."""

    number: int
    status: str
    size_mm: float
    shape: str
    segment: str
    distance_from_anus_mm: float
    mobile: bool
    probability: float
    confidence: int | None
    comment: str
    reason: str
    sightings: list[Sighting]


def lesions_of(study: StudyResult, review: Review | None = None, threshold: float | None = None) -> list[Lesion]:
    """Every lesion that is marked or that the reader has touched, rejected ones too, in order of number.

    The threshold is the one given, else the review's, else the model's. A blinded review sees only its own lesions.
    """
    threshold = review.threshold if review and threshold is None else threshold
    sightings = [each for index in range(len(study.scans)) for each in _sightings(study, index, review, threshold)]
    links = {
        each.detected.lesion: each.decision.link for each in reversed(sightings) if each.decision and each.detected
    }
    groups = defaultdict(list)
    for each in sightings:
        link = each.decision.link if each.decision else links.get(each.finding.lesion)
        groups[("detector", each.finding.lesion) if link is None else ("reader", link)].append(each)

    detected = flatten_findings(sighting.detected for sighting in sightings if sighting.detected)
    spare_numbers = count(1 + max((finding.lesion for finding in detected), default=0))
    lesions: dict[int, Lesion] = {}
    for _, group in sorted(groups.items()):
        if any(each.finding.marked or each.decision for each in group):
            free = {each.detected.lesion for each in group if each.detected} - lesions.keys()
            number = min(free) if free else next(spare_numbers)
            lesions[number] = _lesion(number, group)
    return [lesions[number] for number in sorted(lesions)]


def select_decision_targets(lesion: Lesion, selected: Sighting, status: str) -> list[Sighting]:
    """Return `selected` and the other sightings of `lesion` to which a change to `status` extends.

    An automatic link may be wrong, so it never carries a rejection, and carries nothing to an unmarked candidate.
    """

    def is_target(other: Sighting) -> bool:
        if all(sighting.decision and sighting.decision.is_linked_by_reader for sighting in (selected, other)):
            return other.status != REJECTED or lesion.status == REJECTED
        is_listed = other.finding.marked or other.by_reader
        return is_listed and REJECTED not in (status, other.status) and selected.status != REJECTED

    return [selected, *(other for other in lesion.sightings if other is not selected and is_target(other))]


def is_same_place(decision: Decision, finding: Finding) -> bool:
    """A verdict on a small bump says nothing of a mass beside or round it."""

    def matches(center_lps_mm: Point, size_mm: float) -> bool:
        smaller, larger = sorted((size_mm, finding.size_mm))
        near = math.dist(center_lps_mm, finding.center_lps_mm) <= max(_SAME_PLACE_MM, smaller / 2)
        return near and larger <= _SAME_SIZE_RATIO * smaller

    edited = decision.finding
    return matches(decision.anchor_lps_mm, decision.anchor_size_mm) or matches(edited.center_lps_mm, edited.size_mm)


def is_same_narrowing(first: Narrowing, second: Narrowing) -> bool:
    moved_mm = math.dist(first.center_lps_mm, second.center_lps_mm) + abs(first.length_mm - second.length_mm) / 2
    return first.kind == second.kind and moved_mm <= _SAME_NARROWING_MM


def narrowings_of(study: StudyResult, review: Review | None = None) -> list[tuple[int, Narrowing, bool]]:
    """Each stretch to inspect: its scan's index, itself, and whether the reader has cleared it."""
    if review and review.blinded:
        return []
    cleared = review.cleared if review else ()
    return [
        (index, each, any(old.scan == scan.checksum and is_same_narrowing(old.narrowing, each) for old in cleared))
        for index, scan in enumerate(study.scans)
        for each in scan.anatomy.narrowings
    ]


def _sightings(study: StudyResult, index: int, review: Review | None, threshold: float | None) -> list[Sighting]:
    scan = study.scans[index]
    findings = [] if review and review.blinded else flatten_findings(scan.findings)
    decisions = [each for each in review.decisions if each.scan == scan.checksum] if review else []
    matched = _match(decisions, findings)

    sightings = []
    crops: dict[int, Volume | None] = {
        id(finding): crop for finding, crop in zip(scan.findings, scan.crops, strict=False)
    }
    suppressed_ids: set[int] = set()
    for position, detected in enumerate(findings):
        decision, crop = decisions[matched[position]] if position in matched else None, crops.get(id(detected))
        crops |= {id(component): crop for component in detected.components}
        is_hidden = id(detected) in suppressed_ids and not decision
        if is_hidden or not (decision and decision.status == REJECTED):
            suppressed_ids.update(map(id, detected.components))
        if not is_hidden:
            is_marked = detected.marked if threshold is None else detected.probability >= threshold
            shown = replace(detected, marked=is_marked, components=[])
            sightings.append(Sighting(index, _edited(decision, shown) if decision else shown, crop, decision, detected))
    for decision in (each for position, each in enumerate(decisions) if position not in matched.values()):
        sightings.append(Sighting(index, _edited(decision, _placed(decision.finding, scan)), None, decision))
    return sightings


def _match(decisions: Sequence[Decision], findings: Sequence[Finding]) -> dict[int, int]:
    """The index of each finding's decision, one to one, the nearest first."""
    pairs = sorted(
        (math.dist(decision.anchor_lps_mm, finding.center_lps_mm), found, decided)
        for decided, decision in enumerate(decisions)
        for found, finding in enumerate(findings)
        if is_same_place(decision, finding)
    )
    matched: dict[int, int] = {}
    for _, found, decided in pairs:
        if decided not in matched.values():
            matched.setdefault(found, decided)
    return matched


def _placed(finding: Finding, scan: ScanResult) -> Finding:
    along_mm = float(places.locate(scan.anatomy, np.array([finding.center_lps_mm]))[0][0])
    segment = places.segment_at(scan.anatomy, along_mm)
    return replace(finding, marked=False, mobile=False, segment=segment, distance_from_anus_mm=along_mm)


def _edited(decision: Decision, current: Finding) -> Finding:
    """The reader's outline and measurements, with this run's score and its place in this run's colon."""
    names = ["probability", "marked", "evidence", "mobile", "distance_from_anus_mm"]
    names += [] if "segment" in decision.edited else ["segment"]
    return replace(decision.finding, **{name: getattr(current, name) for name in names})


def _lesion(number: int, sightings: list[Sighting]) -> Lesion:
    accepted = [each for each in sightings if each.status == ACCEPTED]
    rejected = [each for each in sightings if each.status == REJECTED]
    pending = [each for each in sightings if each.is_pending]
    counted = accepted or pending or rejected or sightings

    def largest(*edits: str) -> Finding:
        """What the reader set outranks what was measured."""
        standing = [each for each in sightings if each.status != REJECTED or each in counted]
        chosen = [each for each in standing if set(edits) & set(each.edited)] or counted
        return max((each.finding for each in chosen), key=lambda finding: finding.size_mm)

    decisions = [each.decision for each in sightings if each.decision]
    return Lesion(
        number=number,
        status=counted[0].status,
        size_mm=largest("size", "outline").size_mm,
        shape=largest("shape").shape,
        segment=largest("segment").segment,
        distance_from_anus_mm=largest("segment").distance_from_anus_mm,
        mobile=any(each.finding.mobile for each in counted),
        probability=max(each.finding.probability for each in sightings),
        confidence=max((each.confidence for each in decisions if each.confidence is not None), default=None),
        comment=_joined(each.comment for each in decisions),
        reason=_joined(each.reason for each in decisions) if counted is rejected else "",
        sightings=[replace(each, finding=replace(each.finding, lesion=number)) for each in sightings],
    )


def _joined(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))
