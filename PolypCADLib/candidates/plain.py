"""A fixed detector with nothing learned: a measure of how hard a wall is, for comparing real and simulated scans."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.candidates.regions import Voxels, hysteresis
from PolypCADLib.candidates.wall import prepare_wall
from PolypCADLib.colon.colon import Colon

PROTRUSION_HU = 50
LEAST_MM3 = 15


@dataclass(frozen=True)
class PlainCandidates:
    centers_lps_mm: np.ndarray
    volumes_mm3: np.ndarray
    peaks_hu: np.ndarray


def plain_candidates(colon: Colon) -> PlainCandidates:
    """The regions of at least 15 mm^3 whose K2 response is over 50 HU."""
    protrusion = prepare_wall(colon.ct, colon.cleansed, colon.lumen, float(colon.depth_mm.values.max())).protrusion
    voxels = Voxels(protrusion.grid, np.flatnonzero(protrusion.values > PROTRUSION_HU))
    response = protrusion.values.take(voxels.flat_index)
    labels = hysteresis(voxels, response, PROTRUSION_HU, PROTRUSION_HU, LEAST_MM3)
    numbers = np.arange(1, labels.max(initial=0) + 1)
    return PlainCandidates(
        np.column_stack([ndimage.mean(axis, labels, numbers) for axis in voxels.points.T]),
        np.bincount(labels)[1:] * voxels.grid.voxel_mm3,
        np.asarray(ndimage.maximum(response, labels, numbers)),
    )
