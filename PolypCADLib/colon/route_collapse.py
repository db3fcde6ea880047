"""Following a collapsed stretch, which shows as a cord of soft tissue in the fat."""

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.curves import resample, smooth
from PolypCADLib.colon.morphology import depth_inside, dilate
from PolypCADLib.colon.skeleton import grow_trees
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Volume

_STEP_MM = 3.0
_LEEWAY_MM = 40
_FAT_HU, _SOFT_TISSUE_HU = -80, 20


def follow_collapse(colon: Colon, guess: np.ndarray, end_radius_mm: float) -> np.ndarray:
    """The cheapest way between a guessed bridge's ends: along cords, clear of other loops, and near the guess."""
    steps = np.maximum(np.rint(_STEP_MM / colon.ct.grid.spacing_mm), 1).astype(int)
    box = colon.ct.grid.box_around(guess, _LEEWAY_MM)
    box = tuple(slice(part.start, part.stop, step) for part, step in zip(box, steps.tolist(), strict=True))
    ct = colon.ct.crop(box)
    grid, is_lumen = ct.grid, colon.lumen.values[box]
    index = np.clip(np.rint(grid.to_index(guess)).astype(int), 0, np.array(grid.shape) - 1)

    def distance_mm(marks: np.ndarray) -> np.ndarray:
        is_elsewhere = np.ones(grid.shape, bool)
        is_elsewhere[tuple(marks.T)] = False
        return depth_inside(is_elsewhere, grid.spacing_mm, 100)

    soft = np.clip((ct.values.astype(np.float32) - _FAT_HU) / (_SOFT_TISSUE_HU - _FAT_HU), 0, 1)
    soft[(ct.values < -300) & (ct.values != UNSCANNED_HU)] = 1  # bubbles lie within the cord
    cord = ndimage.gaussian_filter(soft, 3 / grid.spacing_mm) - ndimage.gaussian_filter(soft, 10 / grid.spacing_mm)
    is_other_loop = dilate(is_lumen & (colon.depth_mm.at(_centres(ct)) > 4), 2)
    is_other_loop &= distance_mm(index[[0, -1]]) > 2 * end_radius_mm + 10
    cost = (1.25 - np.clip(2 * cord, 0, 1)) * (1 + (distance_mm(index) / _LEEWAY_MM) ** 2) + 4 * is_other_loop

    ease = np.pad(10 / np.sqrt(cost), 1).astype(np.float32)  # the trees pay about 1/ease^2 a voxel
    rank, voxels, parent = grow_trees(ease, np.ravel_multi_index(tuple(index[-1:].T + 1), ease.shape))
    way = [rank[tuple(index[0] + 1)]]
    while parent[way[-1]] >= 0:
        way.append(parent[way[-1]])
    points = grid.to_lps(np.column_stack(np.unravel_index(voxels[way], ease.shape)) - 1)
    return resample(smooth(np.vstack([guess[0], points, guess[-1]]), 2.0), 2.0)


def _centres(volume: Volume) -> np.ndarray:
    return volume.grid.to_lps(np.moveaxis(np.indices(volume.grid.shape), 0, -1))
