"""The colon's tagged fluid and stool, and the thin walls that separate contrast from gas."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import TISSUE_HU, WALL_HU, Blocks
from PolypCADLib.colon.faces import CLEAR_OF_GAS
from PolypCADLib.colon.levels import compute_patch_medians
from PolypCADLib.colon.morphology import by_label, depth_inside, dilate, reach
from PolypCADLib.colon.survey import Survey
from PolypCADLib.colon.territory import MAX_STOOL_ML, Territory

FAINTEST_HU = 160
"""Enhancing polyps and organs stay below this."""
DIRECT_SHARE = 0.7
"""Material touches the gas if it has this share of its contrast as soon as the gas's blur has died away."""
_MAX_LEVEL_DEVIATION_MM = 0.7
_MAX_MENISCUS_FACES = 25
_STOOL_HEIGHT_BLOCKS = 6


@dataclass(frozen=True, eq=False)
class Tagging:
    """Masks over the blocks of the colon's territory."""

    filled: np.ndarray
    """Blocks that hold only tagged fluid."""
    material: np.ndarray
    """Those, the blocks that are mostly tagged fluid or stool, and the blocks between them and the gas."""
    levels: np.ndarray
    """The blocks that hold the surface of a pool."""
    walls: np.ndarray
    """The blocks in which a wall or a fold has gas on one side and contrast on the other."""


def find_tagging(ct: np.ndarray, survey: Survey, territory: Territory, blur_mm: np.ndarray) -> Tagging:
    box, contents = territory.box, survey.contents
    blocks = survey.blocks.crop(box)
    # A coat reads far below its true density, so only contrast that is thick or has a level counts as fluid.
    contrast = contents.contrast[box] & territory.core
    is_thick = depth_inside(contrast, np.ones(3), 2) > 1
    filled = reach(contrast & (is_thick | dilate(contents.level[box] & territory.core)), contrast, 2)
    fluid = reach(filled, territory.contrast, 3)
    levels = _find_pool_surfaces(survey, territory, fluid)
    stool = _find_stool(ct, survey, territory, blocks, fluid, blur_mm)
    pools = _find_pools(blocks, filled, levels, survey.down) & dilate(is_thick)
    gas = contents.gas[box] & (territory.core | territory.neighbor_core)
    walls = _find_interface(gas, pools) & ~dilate(levels) & ~dilate(stool & ~dilate(pools, 2))
    walls |= dilate(territory.neighbor_contrast) & dilate(blocks.lowest_hu < WALL_HU) & ~levels
    walls |= dilate(fluid) & dilate(contents.gas[box] & territory.neighbor_core)
    return Tagging(filled, fluid | levels | stool, levels, walls)


def _find_interface(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the blocks at and between two masks that lie up to two blocks apart."""
    first, second = dilate(first), dilate(second)
    return (first & dilate(second)) | (second & dilate(first))


def _find_pool_surfaces(survey: Survey, territory: Territory, fluid: np.ndarray) -> np.ndarray:
    """Return the blocks between the colon's gas and its fluid where the boundary is a level, rippled or narrow."""
    box = territory.box
    surfaces, is_fluid, is_core = np.zeros((3, *survey.blocks.grid.shape), bool)
    is_fluid[box], is_core[box] = fluid, territory.core
    for floor in survey.contents.floors:
        is_wet = floor.faces.read(is_core, 0) & (floor.faces.read(is_fluid, 2) | floor.faces.read(is_fluid, 3))
        faces, depth_mm = floor.faces.where(is_wet), floor.depth_mm[is_wet]
        if not is_wet.any():
            continue
        patches = faces.label_patches()
        deviation_mm = np.abs(depth_mm - compute_patch_medians(depth_mm, patches))
        is_even = compute_patch_medians(deviation_mm, patches) < _MAX_LEVEL_DEVIATION_MM
        is_even &= compute_patch_medians(floor.gentle_side_count[is_wet], patches) >= 3  # not a strip of curved wall
        is_meniscus = np.bincount(patches)[patches] < _MAX_MENISCUS_FACES
        faces = faces.where(floor.is_level[is_wet] | (is_even & (deviation_mm < 4)) | is_meniscus)
        surfaces.ravel()[faces.flat_index(1)] = surfaces.ravel()[faces.flat_index(2)] = True
    return surfaces[box]


def _find_pools(blocks: Blocks, filled: np.ndarray, levels: np.ndarray, down: np.ndarray | None) -> np.ndarray:
    """Return the large bodies of contrast, without the stool that rises out of their surface."""
    bodies, count = ndimage.label(filled)
    pools = by_label(np.bincount(bodies[filled], minlength=count + 1) * blocks.block_ml >= MAX_STOOL_ML, bodies)
    if down is None:
        return pools
    above = dilate(levels, 3)
    for _ in range(_STOOL_HEIGHT_BLOCKS):
        above |= np.roll(above, -down, (0, 1, 2))
    above = np.roll(above, -4 * down, (0, 1, 2)) | dilate(levels)
    return pools & ~reach(pools & dilate(levels), pools & above, 2 * _STOOL_HEIGHT_BLOCKS)


def _find_stool(
    ct: np.ndarray, survey: Survey, territory: Territory, blocks: Blocks, fluid: np.ndarray, blur_mm: np.ndarray
) -> np.ndarray:
    """Dense lumps and shallow puddles, a fair part of whose surface is bare to the colon's gas or lies in a pool."""
    lumps, count = ndimage.label((blocks.mean_hu > FAINTEST_HU) & ~fluid & ~dilate(territory.neighbor_contrast))
    numbers, is_claimed = np.zeros(survey.blocks.grid.shape, np.int32), np.zeros(survey.blocks.grid.shape, bool)
    numbers[territory.box], is_claimed[territory.box] = lumps, territory.gas
    bare = np.zeros(count + 1)
    for faces in survey.faces:
        lump = np.maximum(faces.read(numbers, 1), faces.read(numbers, 2)) * faces.read(is_claimed, 0)
        samples = faces.where(lump > 0).behind_edge(ct, CLEAR_OF_GAS * blur_mm[faces.axis] + np.arange(4)) - TISSUE_HU
        direct = (samples[:, 0] > DIRECT_SHARE * samples.max(axis=1)) & (samples[:, 0] > FAINTEST_HU - TISSUE_HU)
        bare += np.bincount(lump[lump > 0][direct], minlength=count + 1)
    sizes = np.bincount(lumps[lumps > 0], minlength=count + 1)
    wet = np.bincount(lumps[dilate(fluid)], minlength=count + 1)
    is_stool = (bare > 0.5 * sizes ** (2 / 3)) | ((wet > 0.5 * sizes) & (sizes * blocks.block_ml < 3))
    stool = by_label(is_stool & (sizes > 0), lumps)
    return stool | (dilate(stool) & blocks.scanned & (blocks.lowest_hu < -700) & (blocks.highest_hu > FAINTEST_HU))
