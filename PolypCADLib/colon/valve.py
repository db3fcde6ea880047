"""Finding the ileocecal valve: a thick protrusion of the medial wall, a few centimeters before the path's end."""

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.centreline import SPHERE, distance_to_wall
from PolypCADLib.results.anatomy import Centreline, Valve
from PolypCADLib.results.places import frame_at, rounded_point, unit
from PolypCADLib.scans.volume import Volume

END_DISTANCE_MM = (22, 115)
MIN_SCORE = 3.0
_SEARCH_MM, _STEP_MM, _RAY_COUNT = 150, 1.5, 64
_WALL_WINDOW, _FOLD_WINDOW = (23, 13), (7, 5)
"""In samples along and around the path. The first is larger than a valve, and the second than a fold."""
_EDGES = ("nearest", "wrap")
_BALL = np.concatenate([SPHERE[::5] * 2, SPHERE[::3] * 3.8])


def find_valve(cleansed: Volume, openness: Volume, line: Centreline) -> Valve | None:
    """Return the best protrusion of the unfolded wall, if it looks enough like a valve."""
    end_mm = float(line.along_mm[-1])
    along_mm = np.arange(max(end_mm - _SEARCH_MM, 0), end_mm, _STEP_MM)
    centers, _, up, side = frame_at(line, along_mm)
    angle_rad = np.linspace(0, 2 * np.pi, _RAY_COUNT, endpoint=False)[:, None]
    rays = np.cos(angle_rad) * up[:, None] + np.sin(angle_rad) * side[:, None]
    wall_mm = distance_to_wall(openness, centers[:, None], rays)
    height_mm = _open(-_open(-wall_mm, _WALL_WINDOW) - wall_mm, _FOLD_WINDOW)
    smooth_mm = ndimage.gaussian_filter(height_mm, 1.5, mode=_EDGES)
    is_peak = (smooth_mm == ndimage.maximum_filter(smooth_mm, (9, 9), mode=_EDGES)) & (wall_mm > 0)
    is_peak &= ((end_mm - along_mm > END_DISTANCE_MM[0]) & (end_mm - along_mm < END_DISTANCE_MM[1]))[:, None]
    if not is_peak.any():
        return None

    rows, directions, heights_mm = np.nonzero(is_peak)[0], rays[is_peak], height_mm[is_peak][:, None]
    tips = centers[rows] + wall_mm[is_peak][:, None] * directions
    cores = tips + np.maximum(0.6 * heights_mm, 4) * directions
    core_hu = cleansed.at(cores[:, None] + _BALL, -1000)
    behind_hu = cleansed.at((tips + (heights_mm + 10) * directions)[:, None] + 1.5 * _BALL, -1000)
    medial = unit((line.points_lps_mm.mean(axis=0) - tips) * [1, 1, 0])
    scores = (
        np.minimum(smooth_mm[is_peak], 8) / 2
        + 4 * (np.sum(unit(directions * [1, 1, 0.5]) * medial, axis=1) - 0.6)
        + 6 * np.minimum((core_hu > -300).mean(axis=1) - 0.7, 0)  # a fold has gas on both sides
        + 1.5 * ((behind_hu < -200) | (behind_hu > -40)).mean(axis=1)  # the ileum, where there would be fat
        - np.abs(end_mm - along_mm[rows] - 60) / 40
    )
    best = scores.argmax()
    if scores[best] < MIN_SCORE:
        return None
    return Valve(rounded_point(cores[best]), round(float(along_mm[rows[best]]), 1))


def _open(values: np.ndarray, window: tuple[int, int]) -> np.ndarray:
    """Return the grayscale opening of the unfolded wall."""
    return ndimage.maximum_filter(ndimage.minimum_filter(values, window, mode=_EDGES), window, mode=_EDGES)
