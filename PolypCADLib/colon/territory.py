"""Dividing the blocks between the colon and its neighbors, given which cores belong to either."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import TISSUE_HU, WALL_HU
from PolypCADLib.colon.levels import MIN_TAGGED_HU
from PolypCADLib.colon.morphology import by_label, depth_inside, dilate, grow
from PolypCADLib.colon.survey import Survey
from PolypCADLib.scans.volume import Box

CHANNEL_MM = 50
"""How far the lumen is followed into a channel that is narrower than a block, such as a cancer leaves."""
CONTRAST_STEPS = 6
MAX_STOOL_ML = 4
"""A smaller body of contrast may be a lump of stool, which can face the gas in any direction."""
_MIN_EXPOSED_FRACTION = 0.2
_COLON, _NEIGHBOR = 1, 2


@dataclass(frozen=True, eq=False)
class Cores:
    """Masks of the scan's blocks that hold no wall. Those in neither mask are decided voxel by voxel."""

    colon: np.ndarray
    neighbor: np.ndarray
    """Other bowel, stomach and bone."""
    limit: np.ndarray | None = None
    """The blocks that the lumen must stay within."""


@dataclass(frozen=True, eq=False)
class Territory:
    """Masks over the blocks of `box`."""

    box: Box
    core: np.ndarray
    neighbor_core: np.ndarray
    """With the lungs and the air outside."""
    gas: np.ndarray
    """The blocks with some gas that are nearer to the colon's core than to a neighbor's."""
    neighbor_gas: np.ndarray
    contrast: np.ndarray
    """The blocks that are mostly contrast, and nearer to the colon's contrast than to a neighbor's."""
    neighbor_contrast: np.ndarray
    allowed: np.ndarray
    """Where the lumen may extend."""


def _remove_residue(survey: Survey, cores: Cores, box: Box) -> np.ndarray:
    """Return the neighbors' cores without what may be residue in the colon: films, and lumps that its gas surrounds."""
    neighbor, is_gas, blocks = cores.neighbor[box], survey.contents.gas[box], survey.blocks
    bodies, count = ndimage.label(neighbor)
    is_solid = neighbor & (is_gas | (depth_inside(neighbor, np.ones(3), 2) > 1))
    around = dilate(bodies, 2)
    sizes, solid_counts, shell_counts, exposed_counts = (
        np.bincount(labels, minlength=count + 1)
        for labels in (bodies[neighbor], bodies[is_solid], around[around > bodies], around[is_gas & cores.colon[box]])
    )
    touches_residue = (
        np.bincount(bodies[dilate(cores.colon[box] & survey.contents.contrast[box])], minlength=count + 1) > 0
    )
    min_exposed_counts = np.where(touches_residue, 0.25, 1) * _MIN_EXPOSED_FRACTION * shell_counts
    is_lump = (sizes * blocks.block_ml < MAX_STOOL_ML) & (exposed_counts > min_exposed_counts)
    return by_label((solid_counts > 0.01 * sizes) & ~is_lump, bodies)


def claim_territory(survey: Survey, cores: Cores, box: Box) -> Territory:
    blocks, core = survey.blocks.crop(box), cores.colon[box]
    neighbor_core = (_remove_residue(survey, cores, box) | survey.gas.lung[box] | survey.gas.outside[box]) & ~core
    gas_claims = np.where(core, np.int32(_COLON), neighbor_core * np.int32(_NEIGHBOR))
    contrast_claims = gas_claims * survey.contents.contrast[box]
    is_dense = blocks.mean_hu > np.maximum((dilate(blocks.mean_hu) + TISSUE_HU) // 2, MIN_TAGGED_HU)
    grow(contrast_claims, is_dense, CONTRAST_STEPS)
    grow(
        gas_claims, blocks.scanned & (blocks.lowest_hu < WALL_HU - 100), int(CHANNEL_MM / blocks.grid.spacing_mm.mean())
    )
    gas, contrast = gas_claims == _COLON, contrast_claims == _COLON
    neighbor_gas, neighbor_contrast = gas_claims == _NEIGHBOR, contrast_claims == _NEIGHBOR
    allowed = dilate(gas | contrast) | (dilate(core, 2) & ~neighbor_gas)
    allowed &= ~neighbor_core if cores.limit is None else ~neighbor_core & cores.limit[box]
    return Territory(box, core, neighbor_core, gas, neighbor_gas, contrast, neighbor_contrast, allowed)
