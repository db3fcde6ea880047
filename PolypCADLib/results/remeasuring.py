"""A finding's measurements after the reader has moved its ruler or edited its outline."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from PolypCADLib.errors import Refusal
from PolypCADLib.results.findings import Finding, Point
from PolypCADLib.results.masks import cropped_mask
from PolypCADLib.results.places import as_point, longest_chord
from PolypCADLib.scans.volume import Volume

_SMALLEST_MM, _LARGEST_MM = 1, 300
_EDGE_VOXELS = 0.25
"""Of the many outermost voxels, the one that reaches farthest has its centre about this far inside the true edge."""


def with_ruler(finding: Finding, start: Point, end: Point) -> Finding:
    size_mm = math.dist(start, end)
    if not _SMALLEST_MM <= size_mm <= _LARGEST_MM:
        raise Refusal(f"A size of {size_mm:.1f} mm cannot be right. Measure again across the lesion.")
    return replace(
        finding,
        size_mm=size_mm,
        size_interval_mm=(size_mm, size_mm),
        diameters_mm=(size_mm, min(finding.diameters_mm[1], size_mm), min(finding.diameters_mm[2], size_mm)),
        diameter_ends_lps_mm=(start, end),
    )


def with_outline(finding: Finding, outline: Volume, ct: Volume) -> Finding:
    mask = cropped_mask(outline)
    if mask is None:
        raise Refusal("The outline is empty. Paint the lesion, or reject it.")
    points = mask.points()
    reach = np.concatenate([np.eye(3), -np.eye(3)]) * _EDGE_VOXELS
    edge = (points[:, None] + (reach * mask.grid.spacing_mm) @ mask.grid.axes).reshape(-1, 3)
    hull = edge[ConvexHull(edge).vertices]
    start, end = longest_chord(hull)
    lengthwise = (end - start) / math.dist(start, end)
    width_mm = math.dist(*longest_chord(hull - np.outer(hull @ lengthwise, lengthwise)))
    heights_mm = hull @ finding.normal_lps
    outlined = replace(
        finding,
        mask=mask,
        center_lps_mm=as_point(points.mean(axis=0)),
        tip_lps_mm=as_point(hull[heights_mm.argmax()]),
        volume_mm3=len(points) * mask.grid.voxel_mm3,
        mean_hu=float(ct.at(points).mean()),
        diameters_mm=(math.dist(start, end), width_mm, float(np.ptp(heights_mm))),
    )
    return with_ruler(outlined, as_point(start), as_point(end))
