"""Findings for lesions that are too large to outline: masses and carpets."""

import math
from collections.abc import Callable

import numpy as np

from PolypCADLib.candidates.masses import Mass
from PolypCADLib.candidates.sampling import values_at
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.models.assessment import MASS_MM, make_finding
from PolypCADLib.models.following import follow_lesion
from PolypCADLib.models.model import Model
from PolypCADLib.psm.solid import CHORD_AXES, Solid, diameters
from PolypCADLib.results.findings import Finding, Point
from PolypCADLib.results.masks import grid_round, part_under
from PolypCADLib.results.places import longest_chord
from PolypCADLib.scans.volume import Grid, Volume

_LEAST_MASS_MM = 24.0
"""Anything smaller is the polyp route's to measure."""
_MASS_MARK = 0.92
"""The mass route's own score that is mapped onto the classifier's threshold."""
_MASS_INTERVAL_FACTORS = (0.68, 1.55)
"""Bounds on true size / measured size. The range of n errors covers a new one with probability (n - 1) / (n + 1).

50 simulated masses (seeds 830000-830013) span 0.69 to 1.36, and one other, of 55 mm, was measured as 36 mm.
"""
_LEAST_LUMP_MM = 20
"""The networks read a mass's lumps as larger than this. A smaller mark is a polyp beside it."""
_FOLLOWED_FROM_MM = 14
_LEAST_FOLLOWED_MM = 38
"""Following overshoots a polyp of 30 mm by several millimetres, where its outline does not."""


def with_large_lesions(
    findings: list[Finding], masses: list[Mass], wall: Wall, model: Model, classifier: str
) -> list[Finding]:
    """The most probable first."""
    threshold = model.thresholds[classifier]
    if model.earlier_network:  # a model with no round on misses has seen too few large lesions to follow them
        findings = _with_masses(findings, masses, wall, threshold, _LEAST_FOLLOWED_MM)
        findings = _with_followed(findings, model, wall, threshold)
    else:
        findings = _with_masses(findings, masses, wall, threshold, 0)
    return sorted(findings, key=lambda each: -each.probability)


def filter_findings(findings: list[Finding], select: Callable[[list[Finding]], list[Finding]]) -> list[Finding]:
    """Apply `select` at every depth, and sort by descending score. A dropped finding's components replace it."""
    selected_ids, kept = set(map(id, select(findings))), []
    for finding in findings:
        if finding.components:
            finding.components = filter_findings(finding.components, select)
        kept += [finding] if id(finding) in selected_ids else finding.components
    return sorted(kept, key=lambda finding: -finding.probability)


def _with_masses(
    findings: list[Finding], masses: list[Mass], wall: Wall, threshold: float, outlined_to_mm: float
) -> list[Finding]:
    """Add the masses. The findings on the surface of a marked one become its `components`."""
    for mass in masses:
        score = float(np.interp(mass.score, [0, _MASS_MARK, 1], [0, threshold, 1]))
        found = _large_finding(mass.mask, wall, score, threshold) if np.count_nonzero(mass.mask.values) > 1 else None
        if found is None or found.diameters_mm[0] < _LEAST_MASS_MM:
            continue
        lumps = [each for each in findings if mass.mask.at(_near(each.center_lps_mm)).any()]
        if any(_outlines_all(each, found, outlined_to_mm) for each in lumps):
            continue  # the polyp route measures more closely
        if found.marked:
            lumps = [each for each in lumps if not each.marked or each.size_mm >= _LEAST_LUMP_MM]
            findings = [each for each in findings if all(each is not lump for lump in lumps)]
            found.probability = max([found.probability, *(each.probability for each in lumps)])
            found.components = lumps
        findings = [*findings, found]
    return findings


def _outlines_all(lump: Finding, mass: Finding, outlined_to_mm: float) -> bool:
    """The route for masses overshoots a polyp, most of all along a stalk."""
    may_overshoot = mass.size_mm < outlined_to_mm or lump.shape == "pedunculated"
    return lump.marked and lump.size_mm > (0.5 if may_overshoot else 0.8) * mass.size_mm


def _with_followed(findings: list[Finding], model: Model, wall: Wall, threshold: float) -> list[Finding]:
    """Where a large outline is only part of a wider lesion, put one finding for all of it in place of its parts."""
    for start in [each for each in findings if _may_be_a_part(each)]:
        if all(each is not start for each in findings):
            continue
        layer = follow_lesion(model, wall, Seeds(np.array([start.tip_lps_mm]), np.array([start.normal_lps])))
        if layer is None or _extent_mm(layer) < max(_LEAST_FOLLOWED_MM, 1.2 * start.size_mm):
            continue
        parts = [each for each in findings if each is start or layer.at(_near(each.tip_lps_mm)).any()]
        mask = _united([layer, *(each.mask for each in parts if each.marked)], wall.ct.grid)
        whole = _large_finding(mask, wall, max(each.probability for each in parts), threshold)
        whole.components = parts
        findings = [whole, *(each for each in findings if all(each is not part for part in parts))]
    return findings


def _may_be_a_part(finding: Finding) -> bool:
    """A raised polyp is whole in its outline. Following would add its fold."""
    is_outlined = finding.marked and bool(finding.evidence)
    return is_outlined and finding.shape in ("flat", "mass") and finding.size_mm >= _FOLLOWED_FROM_MM


def _extent_mm(mask: Volume) -> float:
    return math.dist(*longest_chord(mask.points(), CHORD_AXES))


def _united(masks: list[Volume], scan_grid: Grid) -> Volume:
    grid = grid_round(masks, scan_grid)
    whole = Volume(np.zeros(grid.shape, bool), grid)
    for mask in masks:
        part_under(whole, mask)[mask.values] = True
    return whole


def _large_finding(mask: Volume, wall: Wall, score: float, threshold: float) -> Finding:
    voxels = mask.points()
    depth = values_at(wall.smooth, voxels) + 50 * wall.distance_mm.at(voxels)
    exposed = voxels[np.argsort(depth)[: len(voxels) // 20 + 1]]
    tip = Seeds(*wall.onto_surface(exposed[[np.linalg.norm(exposed - voxels.mean(axis=0), axis=1).argmin()]]))
    ends, sizes = diameters(voxels, tip.normals[0], float(np.ptp(voxels @ tip.normals[0])))
    return make_finding(
        wall,
        Solid(mask, voxels, sizes, ends),
        tip,
        score=score,
        threshold=threshold,
        size_mm=sizes[0],
        interval_factors=_MASS_INTERVAL_FACTORS,
        shape="mass" if sizes[0] >= MASS_MM else "sessile",
        evidence={},
    )


def _near(point: Point) -> np.ndarray:
    return np.add(point, 3 * np.concatenate([np.zeros((1, 3)), np.eye(3), -np.eye(3)]))
