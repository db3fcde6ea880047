"""Pairing the findings of several positions into lesions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from PolypCADLib.results.anatomy import Matching
from PolypCADLib.results.findings import flatten_findings
from PolypCADLib.results.places import dot, frame_at, lies_on_path, locate, wrap_angle
from PolypCADLib.results.study import ScanResult

LEAST_ODDS = 2.0
"""Above even, because a wrong pair hides a lesion from the count while a missed pair only shows one twice."""
FARTHEST_MM = 70
_MASS_MM = 30
_WALL_MM_RAD = 1600 * 2 * np.pi
"""The area of an unfolded colon, over which unrelated findings are spread."""
_GRAVITY_OF_POSITION = {"supine": (0, 1, 0), "prone": (0, -1, 0)}


@dataclass(frozen=True, eq=False)
class _Sightings:
    """One scan's findings, one to a row."""

    along_mm: np.ndarray
    angle_rad: np.ndarray
    lowness: np.ndarray
    """1 on the wall that gravity points to, -1 on the opposite one, and 0 if gravity is unknown."""
    size_mm: np.ndarray
    score: np.ndarray
    is_stalked: np.ndarray
    is_on_path: np.ndarray


def pair_findings(scans: Sequence[ScanResult], matchings: Mapping[tuple[int, int], Matching]) -> None:
    """Set `lesion` and `mobile` of every finding. A lesion has at most one finding in each scan.

    Marked lesions get the lowest numbers, and then the highest scores come first.
    """
    sightings = [_sightings(scan) for scan in scans] if matchings else []
    pairs = []
    for (first, second), matching in matchings.items():
        if matching.is_mismatch:
            continue
        odds, moved = _odds(sightings[first], sightings[second], matching)
        # The likely findings choose first, so that a faint candidate cannot take a polyp's partner.
        priority = odds * np.outer(sightings[first].score, sightings[second].score)
        pairs += [(-priority[i, j], (first, i), (second, j), moved[i, j]) for i, j in np.argwhere(odds > LEAST_ODDS)]

    findings = {(scan, index): each for scan, result in enumerate(scans) for index, each in enumerate(result.findings)}
    lesion_of = {key: {key} for key in findings}
    mobile = set()
    for _, one, other, has_moved in sorted(pairs):
        members = lesion_of[one] | lesion_of[other]
        if len({scan for scan, _ in members}) == len(members):
            lesion_of.update(dict.fromkeys(members, members))
            mobile |= {one, other} if has_moved else set()

    numbers: dict[tuple[int, int], int] = {}
    for key in sorted(findings, key=lambda key: (not findings[key].marked, -findings[key].probability)):
        findings[key].lesion = numbers.setdefault(min(lesion_of[key]), len(numbers) + 1)
        findings[key].mobile = bool(lesion_of[key] & mobile)
    components = flatten_findings(component for finding in findings.values() for component in finding.components)
    for number, component in enumerate(components, len(numbers) + 1):
        component.lesion = number


def _sightings(scan: ScanResult) -> _Sightings:
    findings = scan.findings
    tips = np.reshape([each.tip_lps_mm for each in findings], (-1, 3))
    along_mm, angle_rad = locate(scan.anatomy, tips)
    _, _, up, side = frame_at(scan.anatomy.centreline, along_mm)
    gravity = np.array(scan.gravity_lps or _GRAVITY_OF_POSITION.get(scan.position, (0, 0, 0)), dtype=float)
    return _Sightings(
        along_mm,
        angle_rad,
        lowness=np.cos(angle_rad) * dot(up, gravity) + np.sin(angle_rad) * dot(side, gravity),
        size_mm=np.array([each.size_mm for each in findings]),
        score=np.array([max(each.probability, 0.5 * each.marked) for each in findings]),
        is_stalked=np.array([each.shape == "pedunculated" for each in findings], dtype=bool),
        is_on_path=lies_on_path(scan.anatomy, tips),
    )


def _odds(first: _Sightings, second: _Sightings, matching: Matching) -> tuple[np.ndarray, np.ndarray]:
    """For each two findings: the odds that they are one thing, and whether it then moved with gravity."""
    along_mm, turn_rad = matching.at(first.along_mm)
    back_mm, _ = matching.reversed().at(second.along_mm)
    # Where one scan stops short, all the rest of the other maps to its end. Only the way back tells.
    slip_mm = np.maximum(np.abs(along_mm[:, None] - second.along_mm), np.abs(first.along_mm[:, None] - back_mm))
    swing_rad = np.abs(wrap_angle((first.angle_rad + turn_rad)[:, None] - second.angle_rad))
    size_mm = np.maximum.outer(first.size_mm, second.size_mm)

    well_matched = _bell(slip_mm, 4 + size_mm / 4) * _bell(swing_rad, 0.35)
    fixed = 0.6 * well_matched + 0.3 * _bell(slip_mm, 25) * _bell(swing_rad, 1.0)
    is_stalked = np.logical_or.outer(first.is_stalked, second.is_stalked)
    fixed += np.where(is_stalked, 0.3, 0.02) * _bell(slip_mm, 15) / (2 * np.pi)
    is_mass = size_mm >= _MASS_MM  # it spans so much of the wall that its tip has no one place
    fixed += is_mass * 0.5 * _bell(slip_mm, size_mm / 2 + 1) / (2 * np.pi)
    lies_low = (np.minimum.outer(first.lowness, second.lowness) > 0.4) & ~is_mass
    fell = np.where(lies_low & (swing_rad > np.pi / 2), 0.1 * _bell(slip_mm, 25), 0)

    size_change = np.log((first.size_mm[:, None] + 2) / (second.size_mm + 2))
    alike = 0.8 * _bell(size_change, 0.15) + 0.2 * _bell(size_change, 0.4)
    # A scan has a few likely findings and a hundred faint ones, so a faint one is far more often there by chance.
    rarity = 3 * (np.minimum.outer(first.score, second.score) + 0.003)
    odds = rarity * _WALL_MM_RAD * (fixed + fell) * alike
    # Where the match has to stretch one colon hard, one of the paths has probably missed a loop.
    stretch = (matching.at(first.along_mm + 40)[0] - matching.at(first.along_mm - 40)[0]) / 80
    odds *= np.where((stretch < 0.45) | (stretch > 2), 0.05, 1)[:, None]
    is_possible = (slip_mm < FARTHEST_MM) & np.outer(first.is_on_path, second.is_on_path)
    return np.where(is_possible, odds, 0), fell > 0


def _bell(value: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * (value / spread) ** 2) / (np.sqrt(2 * np.pi) * spread)
