"""Metrics of a segmented colon and its path against a simulated scan's ground truth."""

import numpy as np
from scipy import ndimage
from scipy.spatial import distance

from PolypCADLib.colon.morphology import erode
from PolypCADLib.results.anatomy import FLUID
from PolypCADLib.scans.images import resample_onto

MAX_SHEET_MM = 4.0
MIN_SHORTCUT_MM = 80
"""A smaller jump along the true axis is the inside of a hairpin, where the shared wall fades into a fold."""


def measure_lumen(simulated, lumen):
    """Return the mL of other bowel included, the mL of colon omitted, and the cm^2 of thin wall or fold removed."""
    truth = simulated.lumen
    found, voxel_ml = resample_onto(lumen, truth.grid).values, truth.grid.voxel_mm3 / 1000
    is_other = simulated.other_bowel.values > 0 if simulated.other_bowel else np.zeros(found.shape, bool)
    return {
        "other_bowel_ml": np.count_nonzero(found & is_other & ~truth.values) * voxel_ml,
        "omitted_ml": np.count_nonzero(erode(truth.values) & ~found) * voxel_ml,
        "removed_wall_cm2": measure_removed_wall_cm2(truth, is_other, found),
    }


def measure_removed_wall_cm2(truth, is_other, found):
    """Count the runs of tissue, up to MAX_SHEET_MM, between the colon and any lumen that `found` covers entirely."""
    is_lumen = truth.values | is_other
    removed = np.argwhere(found & ~is_lumen)
    area_mm2, last = 0.0, np.array(found.shape) - 1
    for step, spacing_mm in zip(np.eye(3, dtype=int), truth.grid.spacing_mm, strict=True):
        index = removed[is_lumen[tuple((removed - step).clip(0).T)]]
        from_colon = truth.values[tuple((index - step).clip(0).T)]
        for _ in range(int(MAX_SHEET_MM / spacing_mm)):
            index = np.minimum(index + step, last)
            at = tuple(index.T)
            area_mm2 += np.sum(is_lumen[at] & (from_colon | truth.values[at])) * truth.grid.voxel_mm3 / spacing_mm
            continues = found[at] & ~is_lumen[at]
            index, from_colon = index[continues], from_colon[continues]
    return area_mm2 / 1.5 / 100  # a surface's projections on three axes sum to 1.5 times its area, on average


def measure_path(simulated, line):
    """Return how often the path's open part crosses a wall, and the fraction of the open colon it follows in order."""
    truth, is_open = simulated.centreline, line.state <= FLUID
    rows = (distance.cdist(line.points_lps_mm, truth.points_lps_mm) - truth.radius_mm).argmin(axis=1)
    along_mm = ndimage.median_filter(truth.along_mm[rows], 5, mode="nearest")
    is_shortcut = (np.abs(np.diff(along_mm)) > MIN_SHORTCUT_MM) & is_open[:-1] & is_open[1:]
    in_other = is_open & (simulated.other_bowel.at(line.points_lps_mm) > 0 if simulated.other_bowel else False)
    visited_mm = along_mm[is_open]
    visited_mm = visited_mm[visited_mm > np.maximum.accumulate(visited_mm) - 30]
    expected_mm = truth.along_mm[(truth.radius_mm > 6) & (simulated.lumen.at(truth.points_lps_mm) > 0)]
    return {
        "crossing_count": int(is_shortcut.sum()) + ndimage.label(in_other)[1],
        "followed_fraction": float((np.abs(expected_mm[:, None] - visited_mm).min(axis=1, initial=99) < 30).mean()),
    }
