"""The pelvic floor, from the bones. It shows where the rectum belongs even if the rectum is collapsed."""

import numpy as np

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.faces import DIRECTIONS
from PolypCADLib.colon.morphology import erode
from PolypCADLib.results.findings import Point
from PolypCADLib.results.places import rounded_point

_BONE_HU = 170
_MIDLINE_MM, _HIP_MM = 24, 55
_MIN_PUBIS_MM2, _MIN_HIP_MM2 = 110, 150
"""Of bone in a slice. The rectal tube has less."""
_BEHIND_HIPS_MM = 20


def find_pelvic_floor(blocks: Blocks, back: np.ndarray | None, headward: int) -> Point | None:
    """Return the point level with the lower edge of the pubic symphysis, in the midline behind the hips.

    The symphysis is the lowest bone in the midline. The result is None if the scan does not reach below it.
    """
    back = DIRECTIONS[0] if back is None else back
    is_bone = (blocks.mean_hu > _BONE_HU) & erode(blocks.silhouette, 6)
    index = np.argwhere(is_bone[::headward])
    if not len(index):
        return None
    spacing_mm, side = blocks.grid.spacing_mm, 1 - np.abs(back) - np.array([1, 0, 0])
    across_mm = (index * spacing_mm) @ side
    midline_mm = (
        np.mean(np.percentile(across_mm[index[:, 0] * spacing_mm[0] < 200], [3, 97]))
        if index[0, 0] * spacing_mm[0] < 200
        else 0.0
    )

    def measure_areas_mm2(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(index[is_counted, 0], minlength=len(is_bone)) * spacing_mm[1] * spacing_mm[2]

    has_pubis = measure_areas_mm2(np.abs(across_mm - midline_mm) < _MIDLINE_MM) >= _MIN_PUBIS_MM2
    layer = int(np.argmax(has_pubis[:-1] & has_pubis[1:]))
    has_hips = all(
        measure_areas_mm2(sign * (across_mm - midline_mm) > _HIP_MM)[layer] > _MIN_HIP_MM2 for sign in (-1, 1)
    )
    if not (layer and has_hips and blocks.present[::headward][layer - 1]):
        return None
    is_hip = (index[:, 0] == layer) & (np.abs(across_mm - midline_mm) > _HIP_MM)
    depth_mm = (index[is_hip] * spacing_mm).mean(axis=0) * np.abs(back) + _BEHIND_HIPS_MM * back
    position = (depth_mm + midline_mm * side) / spacing_mm
    position[0] = np.arange(len(is_bone))[::headward][layer]
    return rounded_point(blocks.grid.to_lps(position))
