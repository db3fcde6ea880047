"""The blocks that hold only gas or only contrast, so that no wall lies between two of them that touch."""

from dataclasses import dataclass

import numpy as np

from PolypCADLib.colon.blocks import TISSUE_HU, Blocks
from PolypCADLib.colon.faces import DIRECTIONS
from PolypCADLib.colon.levels import MIN_TAGGED_HU, Floor, find_floor
from PolypCADLib.colon.morphology import dilate, erode

MAX_GAS_EXCESS_HU = 130
"""A wall of 1 mm adds more than this to a block's mean, however the scanner blurs it and however blocks split it."""
MAX_CONTRAST_DEFICIT = 0.2
"""Likewise, the fraction of its contrast that such a wall takes from a block."""


@dataclass(frozen=True, eq=False)
class Contents:
    """Disjoint masks of blocks."""

    gas: np.ndarray
    contrast: np.ndarray
    """Tagged fluid and stool in any bowel, and bone."""
    level: np.ndarray
    """The blocks between gas and the contrast that it rests on."""
    floors: list[Floor]
    """One along gravity or, if that is unknown, one for each direction that it may have."""


def find_contents(blocks: Blocks, bowel_gas: np.ndarray, down: np.ndarray | None) -> Contents:
    mean_hu = blocks.mean_hu
    darkest_hu = -dilate(np.where(bowel_gas, -mean_hu, np.int16(0)))
    gas = bowel_gas & (mean_hu < darkest_hu + MAX_GAS_EXCESS_HU) & (mean_hu < -800)
    densest_hu = dilate(mean_hu)
    margin_hu = np.maximum(
        (densest_hu - TISSUE_HU) // int(1 / MAX_CONTRAST_DEFICIT), int(4 * _measure_noise_hu(blocks))
    )
    contrast = (mean_hu > MIN_TAGGED_HU) & (mean_hu > densest_hu - margin_hu) & (blocks.lowest_hu > -300)

    level = np.zeros_like(gas)
    floors = [find_floor(blocks, gas, direction) for direction in (DIRECTIONS[:4] if down is None else [down])]
    for floor in floors:
        faces = floor.faces.where((floor.is_flat | floor.is_level) & (floor.material_hu > MIN_TAGGED_HU))
        is_contrast = np.column_stack([faces.read(contrast, ahead) for ahead in range(1, 5)])
        for ahead in range(1, 4):
            level.ravel()[faces.flat_index(ahead)[is_contrast.argmax(axis=1) >= ahead]] = True
    return Contents(gas, contrast, level & ~gas, floors)


def _measure_noise_hu(blocks: Blocks) -> float:
    """Return the standard deviation of a block's mean in fat and soft tissue."""
    sample = blocks.mean_hu[::8]
    is_tissue = erode(np.abs(sample) < 200)
    steps_hu = np.abs(np.diff(sample, axis=1))[is_tissue[:, 1:]]
    return float(1.05 * np.median(steps_hu)) if len(steps_hu) else 0.0
