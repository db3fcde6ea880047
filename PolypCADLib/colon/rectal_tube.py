"""Finding the rectal tube by its bore of gas, and its balloon as a sphere around it."""

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.centreline import SPHERE
from PolypCADLib.colon.curves import resample, sample
from PolypCADLib.results.anatomy import RectalTube
from PolypCADLib.results.findings import Point
from PolypCADLib.results.places import rounded_point, unit
from PolypCADLib.scans.volume import Volume

_BORE_HU = -560
_BORE_MM2 = (2, 70)
_MIN_RUN_MM = 10
_MAX_ENTRY_MM = 40
"""From the lower end of the rectum to the tube."""
_WALL_MM, _TIP_MM = 2.5, 8
_BALLOON_RADII_MM = np.arange(9.0, 28.0)
_MIN_BALLOON_FRACTION = 0.3


def find_rectal_tube(ct: Volume, rectum_lps_mm: np.ndarray) -> RectalTube | None:
    """Search `ct` around `rectum_lps_mm`, the lower end of the rectum."""
    runs = _trace_bores(ct.around(rectum_lps_mm + np.outer([-10, 70], [0, 0, 1]), 45))
    entering = [run for run in runs if np.linalg.norm(run[:, :3] - rectum_lps_mm, axis=1).min() < _MAX_ENTRY_MM]
    if not entering:
        return None
    rows = max(entering, key=len)
    for run in sorted(runs, key=lambda run: run[0, 2]):  # side holes and fluid interrupt the bore
        gap = run[0, :3] - rows[-1, :3]
        if 0 < gap[2] < 30 and unit(gap) @ unit(run[-1, :3] - run[0, :3]) > 0.9:
            rows = np.vstack([rows, run])
    axis = resample(ndimage.gaussian_filter1d(rows[:, :3], 1.5, axis=0, mode="nearest"), 2.0)
    axis = resample(np.vstack([axis, axis[-1] + _TIP_MM * unit(axis[-1] - axis[-5:][0])]), 4.0)
    radius_mm = float(np.sqrt(np.median(rows[:, 3]) / np.pi)) + _WALL_MM
    center, balloon_mm = _fit_balloon(ct, resample(axis, 1.5))
    return RectalTube(tuple(map(rounded_point, axis)), round(radius_mm, 1), center, balloon_mm)


def _trace_bores(ct: Volume) -> list[np.ndarray]:
    """Return the straight runs of small, round holes through the slices. A row holds a hole's LPS center and area."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    labels, count = ndimage.label(ct.values < _BORE_HU, in_plane)
    spacing_mm, index = ct.grid.spacing_mm, np.argwhere(labels)
    numbers = labels[labels > 0] - 1
    sizes = np.bincount(numbers, minlength=count)
    centers = np.column_stack([np.bincount(numbers, axis, count) / sizes for axis in index.T])
    spreads_mm2 = np.bincount(numbers, (((index - centers[numbers]) * spacing_mm) ** 2).sum(axis=1), count) / sizes
    areas_mm2 = sizes * spacing_mm[1] * spacing_mm[2]
    is_bore = (areas_mm2 > _BORE_MM2[0]) & (areas_mm2 < _BORE_MM2[1]) & (spreads_mm2 < 0.22 * areas_mm2 + 0.3)
    runs: list[list[np.ndarray]] = []
    max_step_mm = 3.2 * spacing_mm[0] + 1
    for hole in np.column_stack([ct.grid.to_lps(centers), areas_mm2])[is_bore]:
        run = next((run for run in runs[::-1] if np.linalg.norm(run[-1][:3] - hole[:3]) < max_step_mm), None)
        if run is None:
            runs.append([hole])
        else:
            run.append(hole)
    long_runs = (np.array(run) for run in runs if len(run) * spacing_mm[0] >= _MIN_RUN_MM)
    return [run for run in long_runs if np.subtract(*np.percentile(run[:, 3], [75, 25])) < 0.6 * np.median(run[:, 3])]


def _fit_balloon(ct: Volume, axis_lps_mm: np.ndarray) -> tuple[Point | None, float]:
    """Return the center and the radius of the sphere with water inside and gas outside, or with a membrane in gas."""
    radii_mm = np.arange(_BALLOON_RADII_MM[0] - 2, _BALLOON_RADII_MM[-1] + 3)
    hu = sample(ct, axis_lps_mm[:, None, None] + radii_mm[:, None, None] * SPHERE[::2])
    inner, middle, outer = hu[:, :-4], hu[:, 2:-2], hu[:, 4:]
    is_water = (inner > -150) & (inner < 150) & (outer < -650) & (middle < -150) & (middle > -850)
    is_membrane = (np.maximum(inner, outer) < -850) & (middle > np.maximum(inner, outer) + 50)
    fraction = np.maximum(is_water.mean(axis=2), is_membrane.mean(axis=2))
    center, radius = np.unravel_index(fraction.argmax(), fraction.shape)
    if fraction.max() < _MIN_BALLOON_FRACTION:
        return None, 0.0
    return rounded_point(axis_lps_mm[center]), float(_BALLOON_RADII_MM[radius])
