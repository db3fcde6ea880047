"""Relating findings to the anatomy: their segments, and whether they are on the colon's wall at all."""

import math

import numpy as np

from PolypCADLib.colon.curves import resample
from PolypCADLib.results.anatomy import Anatomy, RectalTube, Valve
from PolypCADLib.results.findings import OFF_PATH, Finding
from PolypCADLib.results.places import lies_on_path, locate, segment_at
from PolypCADLib.scans.volume import Volume

_FRONT_MM = np.array([1.0, 2.0, 3.0])
_MIN_DEVICE_FRACTION = 0.6
_VALVE_RADIUS_MM, _MIN_VALVE_MM, _MAX_VALVE_HU = 12, 12, 0


def locate_findings(findings: list[Finding], anatomy: Anatomy) -> None:
    """Set each finding's segment and distance from the anus. One that lies off the path has neither."""
    if not findings:
        return
    tips = np.array([finding.tip_lps_mm for finding in findings])
    for finding, along_mm, is_on_path in zip(
        findings, locate(anatomy, tips)[0].tolist(), lies_on_path(anatomy, tips), strict=True
    ):
        finding.segment = segment_at(anatomy, along_mm) if is_on_path else OFF_PATH
        finding.distance_from_anus_mm = round(along_mm, 1) if is_on_path else 0.0


def remove_non_lesions(findings: list[Finding], lumen: Volume, anatomy: Anatomy) -> list[Finding]:
    """Drop the findings that face other bowel, and those that are the rectal tube, its balloon or the valve."""
    return [
        finding
        for finding in findings
        if _faces_lumen(finding, lumen)
        and not (anatomy.rectal_tube and _is_device(finding, anatomy.rectal_tube))
        and not (anatomy.valve and _is_valve(finding, anatomy.valve))
    ]


def _faces_lumen(finding: Finding, lumen: Volume) -> bool:
    front = np.add(finding.tip_lps_mm, np.outer(_FRONT_MM, finding.normal_lps))
    return bool(lumen.at(front).any() or lumen.around(front[-1], 0).values.any())


def _is_device(finding: Finding, tube: RectalTube) -> bool:
    axis = resample(np.array(tube.axis_lps_mm), 1.5)
    if np.linalg.norm(axis - finding.center_lps_mm, axis=1).min() > finding.size_mm + tube.balloon_radius_mm:
        return False
    voxels = finding.mask.points()
    voxels = voxels[:: len(voxels) // 500 + 1]
    is_inside = np.linalg.norm(voxels[:, None] - axis, axis=-1).min(axis=1) < tube.radius_mm + 0.5
    if tube.balloon_lps_mm:
        is_inside |= np.linalg.norm(voxels - tube.balloon_lps_mm, axis=1) < tube.balloon_radius_mm + 1
    return bool(len(voxels)) and is_inside.mean() > _MIN_DEVICE_FRACTION


def _is_valve(finding: Finding, valve: Valve) -> bool:
    """Only fat tells the valve from a polyp on it, or from a mass that was taken for it."""
    is_near = math.dist(finding.center_lps_mm, valve.center_lps_mm) < _VALVE_RADIUS_MM
    return is_near and finding.shape != "flat" and finding.size_mm >= _MIN_VALVE_MM and finding.mean_hu < _MAX_VALVE_HU
