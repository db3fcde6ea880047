"""Fluid levels: the parts of the gas's lower boundary that are horizontal.

A thin wall between gas and contrast has almost the same HU profile as a fluid level. Only its geometry differs.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import TISSUE_HU, Blocks
from PolypCADLib.colon.faces import FLAT_WITHIN_MM, Faces
from PolypCADLib.colon.morphology import bounds
from PolypCADLib.scans.scan import AIR_HU
from PolypCADLib.scans.volume import Volume

MIN_TAGGED_HU = 130
MAX_SLOPE = 0.4
"""Of a level in a volume that was resampled at a tilt."""
_MENISCUS_MM = 1.2
_DEPTH_BLOCKS = 4
_MIN_WATER_HU = -45
_LEVEL_WITHIN_MM = 0.15
_MIN_UNTAGGED_MM2 = 120


@dataclass(frozen=True, eq=False)
class Floor:
    """The boundary under the gas. Each array has one row per face."""

    faces: Faces
    depth_mm: np.ndarray
    """The boundary's position along gravity, to a fraction of a block."""
    material_hu: np.ndarray
    """What lies under it."""
    gentle_side_count: np.ndarray
    """The number of neighboring faces, up to 4, towards which the boundary slopes by less than about 20 degrees."""
    is_flat: np.ndarray
    """The four neighboring faces lie at the same height."""
    is_level: np.ndarray
    """The face belongs to a flat patch that is at least five blocks wide, or to its margin."""


def find_floor(blocks: Blocks, gas: np.ndarray, down: np.ndarray) -> Floor:
    faces = Faces.of(blocks, gas, down)
    profile_hu = np.column_stack([faces.read(blocks.mean_hu, ahead) for ahead in range(_DEPTH_BLOCKS)])
    material_hu = np.maximum(profile_hu[:, 2:].max(axis=1), TISSUE_HU)[:, None]
    gas_fraction = (material_hu - profile_hu) / (material_hu - AIR_HU)
    is_above = np.logical_and.accumulate(gas_fraction > 0.12, axis=1)
    material_offset = is_above.sum(axis=1)
    is_counted = np.arange(_DEPTH_BLOCKS) <= np.minimum(material_offset, 2)[:, None]
    depth = faces.index @ down + (gas_fraction * is_counted).sum(axis=1)
    depth_mm = depth * blocks.grid.spacing_mm[faces.axis]

    neighbors = _find_neighbors(faces)
    rise_mm = np.where(neighbors >= 0, depth_mm[neighbors] - depth_mm[:, None], np.nan)
    rise_mm -= _estimate_tilt(rise_mm[material_hu[:, 0] > MIN_TAGGED_HU], float(blocks.grid.spacing_mm.mean()))
    is_flat = (np.abs(rise_mm) < FLAT_WITHIN_MM).all(axis=1) & (material_offset < _DEPTH_BLOCKS)
    gentle_side_count = (np.abs(rise_mm) < MAX_SLOPE * blocks.grid.spacing_mm.mean()).sum(axis=1)
    is_level = is_flat & (is_flat[neighbors].sum(axis=1) >= 3)
    for tolerance_mm in (FLAT_WITHIN_MM, FLAT_WITHIN_MM, _MENISCUS_MM):
        is_level |= (is_level[neighbors] & (np.abs(rise_mm) < tolerance_mm)).any(axis=1)
    return Floor(faces, depth_mm, profile_hu[:, 2:].max(axis=1), gentle_side_count, is_flat, is_level)


def _find_neighbors(faces: Faces) -> np.ndarray:
    """Return, for each face, the indices of the faces beside it on four sides, or -1. Opposite sides are adjacent."""
    numbers = np.full(faces.blocks.grid.shape, -1, np.int32)
    for ahead in (-1, 1, 0):
        numbers.ravel()[faces.flat_index(ahead)] = np.arange(len(faces.index))
    return np.column_stack([faces.read(numbers, 0, side) for side in faces.sideways()])


def _estimate_tilt(rise_mm: np.ndarray, block_mm: float) -> np.ndarray:
    """Return the rise to each of the four neighbors that most planar faces share. It is 0 in an upright volume."""
    slopes, bends = (rise_mm[:, ::2] - rise_mm[:, 1::2]) / 2, rise_mm[:, ::2] + rise_mm[:, 1::2]
    slopes = slopes[((np.abs(bends) < FLAT_WITHIN_MM) & (np.abs(slopes) < MAX_SLOPE * block_mm)).all(axis=1)]
    median = np.median(slopes, axis=0) if len(slopes) > 100 else np.zeros(2)
    is_shared = np.sum(np.abs(slopes - median).max(axis=1) < FLAT_WITHIN_MM / 2) > 0.4 * len(slopes)
    return np.repeat(median, 2) * [1, -1, 1, -1] * is_shared


def find_untagged_levels(floor: Floor, core: np.ndarray) -> Volume:
    """Return the blocks at the surface of the fluid without contrast that lies under the gas of `core`."""
    faces, blocks = floor.faces, floor.faces.blocks
    is_water = (floor.material_hu > _MIN_WATER_HU) & (floor.material_hu <= MIN_TAGGED_HU)
    is_candidate = floor.is_level & is_water & faces.read(core, 0)
    levels = np.zeros(blocks.grid.shape, bool)
    if not is_candidate.any():
        return Volume(levels, blocks.grid)
    faces, depth_mm = faces.where(is_candidate), floor.depth_mm[is_candidate]
    patches = faces.label_patches()
    # Flat wall is level only to first order. Most of a fluid's surface lies at one height.
    is_true = np.abs(depth_mm - compute_patch_medians(depth_mm, patches)) < _LEVEL_WITHIN_MM
    sizes, true_counts = np.bincount(patches), np.bincount(patches, is_true)
    is_fluid = (true_counts * faces.face_mm2 > _MIN_UNTAGGED_MM2) & (true_counts > 0.55 * sizes)
    for ahead in range(3):
        levels.ravel()[faces.where(is_fluid[patches]).flat_index(ahead)] = True
    box = bounds(levels) if levels.any() else (slice(1),) * 3
    return Volume(levels, blocks.grid).crop(box)


def compute_patch_medians(values: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Return, for each face, the median of `values` over its patch."""
    return ndimage.median(values, patches, np.arange(patches.max() + 1))[patches]
