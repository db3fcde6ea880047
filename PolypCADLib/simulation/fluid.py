"""Pools of fluid, their meniscus, the film that they leave on the wall, and the glow that contrast casts."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.kernels import kernel
from PolypCADLib.simulation.canvas import FULL, Canvas
from PolypCADLib.simulation.fields import smooth_noise
from PolypCADLib.simulation.scanner import blur
from PolypCADLib.simulation.settings import Settings

DRY_MM = -1e4
_BLOCK = 4  # voxels along each side of the blocks that share a fluid level
_MENISCUS_LIMIT_MM = 4.5


@dataclass(frozen=True)
class Preparation:
    """How one patient's bowel was prepared."""

    is_tagged: bool
    fluid_hu: float
    fluid_share: float
    film: float
    """How much contrast clings to the wall, from 0 to 1."""
    glow: float
    """The share of the contrast's HU that spills into nearby tissue."""


def draw_preparation(rng: np.random.Generator, settings: Settings) -> Preparation:
    is_tagged = rng.random() < settings.tagged_share
    hu, share = rng.uniform(*settings.tagging_hu), rng.uniform(*settings.fluid_share)
    if is_tagged:
        return Preparation(True, hu, share, rng.random() ** 1.5, rng.uniform(0.04, 0.26))
    return Preparation(False, rng.uniform(0, 30), share * settings.untagged_fluid_ratio, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Pools:
    up: np.ndarray
    block_mm: np.ndarray
    level_mm: np.ndarray
    """For each block, the height of its pool's surface along `up`, or DRY_MM."""
    hu: np.ndarray

    def depth_at(self, points_mm: np.ndarray) -> np.ndarray:
        """How far points lie under the surface: negative above it."""
        index = np.clip((points_mm / self.block_mm + 0.5 / _BLOCK).astype(int), 0, np.array(self.hu.shape) - 1)
        return self.level_mm[tuple(index.T)] - points_mm @ self.up


def find_pools(rng: np.random.Generator, canvas: Canvas, gravity_lps: np.ndarray, preparation: Preparation) -> Pools:
    """Flood hollows of the lumen, a few deeply and many with a puddle, until the fluid is used up."""
    blocks = canvas.space
    for axis in range(3):  # a block is open if any voxel is, so no pool ends in mid-lumen
        moved = np.moveaxis(blocks, axis, 0)
        largest = moved[::_BLOCK].copy()
        for offset in range(1, _BLOCK):
            part = moved[offset::_BLOCK]
            np.maximum(largest[: len(part)], part, out=largest[: len(part)])
        blocks = np.moveaxis(largest, 0, axis)
    up, block_mm = -canvas.grid.axes @ gravity_lps, canvas.grid.spacing_mm * _BLOCK
    where = tuple(np.nonzero(blocks))
    height = (np.column_stack(where) + 0.5 - 0.5 / _BLOCK) * block_mm @ up
    heights = np.full(blocks.shape, np.inf, np.float32)
    heights[where] = height
    hollows = np.flatnonzero((ndimage.minimum_filter(heights, 3)[where] == heights[where]) & (blocks[where] > 200))

    level, hu = np.full(len(height), DRY_MM), np.zeros(len(height))
    budget, rim_mm = preparation.fluid_share * len(height), _MENISCUS_LIMIT_MM + np.abs(up) @ block_mm / 2
    for attempt, hollow in enumerate(rng.permutation(hollows)[: 36 if budget else 0]):
        surface = height[hollow] + (rng.uniform(10, 60) if attempt < 14 else rng.uniform(2, 14))
        if surface > level[hollow]:
            parts = ndimage.label(heights < surface + rim_mm)[0][where]
            pool = parts == parts[hollow]
            raised = np.where(pool, surface, level)
            if (
                np.count_nonzero(raised > height) <= budget * (0.9 if attempt < 14 else 1)
                and level[pool].max() < surface
            ):
                level, hu[pool] = raised, preparation.fluid_hu * rng.uniform(0.87, 1.13)
    levels, hus = np.full(blocks.shape, DRY_MM, np.float32), np.full(blocks.shape, preparation.fluid_hu, np.float32)
    levels[where] = level
    hus[where] = np.where(level > DRY_MM, np.clip(hu, 200, 1000) if preparation.is_tagged else hu, preparation.fluid_hu)
    return Pools(up, block_mm, levels, hus)


def pour(rng: np.random.Generator, canvas: Canvas, pools: Pools, preparation: Preparation) -> None:
    """Fill the pools, last of all. Untagged fluid looks like wall, so it stops being lumen."""
    spacing = canvas.grid.spacing_mm
    patches = smooth_noise(rng, (64, 64, 64), 1.6) + 0.4 * smooth_noise(rng, (64, 64, 64), 0.7)
    film = np.clip(0.6 * (patches - 1.6 + 2.4 * preparation.film), 0, 1) * (preparation.film > 0)
    edge_mm = np.hypot(canvas.ramp_mm, 2.8 * np.abs(pools.up) @ (canvas.blur_voxels * spacing))
    film_weight = 0.6 if canvas.blur_voxels.any() else 1  # a real scan's edges are wider
    settling = 0.2 * rng.random() ** 2 * (preparation.fluid_hu > 240)  # contrast is denser at the bottom of a pool
    sizes = np.array([edge_mm, rng.uniform(1.2, 3), preparation.is_tagged, film_weight, canvas.gas_hu, settling])
    contrast = np.zeros([(size + 1) // 2 for size in canvas.space.shape], np.int16)
    _pour(pools.level_mm, pools.hu, pools.up * spacing, film, sizes, canvas.space, canvas.ct, contrast)
    if preparation.glow:
        blur(contrast, np.array([1.0, 2.3, 2.3]) / (2 * spacing))
        _add_glow(contrast, preparation.glow, canvas.space, canvas.ct)


@kernel
def _pour(
    levels: np.ndarray,
    hus: np.ndarray,
    rise: np.ndarray,
    film: np.ndarray,
    sizes: np.ndarray,
    space: np.ndarray,
    ct: np.ndarray,
    contrast: np.ndarray,
) -> None:
    edge, meniscus, is_tagged, film_weight, gas_hu = sizes[0], sizes[1], sizes[2] > 0, sizes[3], sizes[4]
    settling = sizes[5]
    depth, rows, columns = space.shape
    lumen = space.copy()
    for k in range(2, depth - 2):
        for j in range(2, rows - 2):
            for i in range(2, columns - 2):
                if lumen[k, j, i] == 0:
                    continue
                free, hu = lumen[k, j, i] / FULL, hus[k // _BLOCK, j // _BLOCK, i // _BLOCK]
                above = k * rise[0] + j * rise[1] + i * rise[2] - levels[k // _BLOCK, j // _BLOCK, i // _BLOCK]
                hu *= 1 + settling * min(max(-above / 15 - 1, -0.5), 0.5)
                if -edge < above < _MENISCUS_LIMIT_MM:  # fluid climbs where wall is near, and most in crevices
                    nearby = 0
                    for c in range(k - 2, k + 3):
                        for b in range(j - 2, j + 3):
                            for a in range(i - 2, i + 3):
                                nearby += lumen[c, b, a]
                    above -= min(meniscus * 2 * (1 - nearby / (125 * FULL)), _MENISCUS_LIMIT_MM - edge / 2)
                wet = min(max(0.5 - above / edge, 0.0), 1.0)
                coat = min(3 * film_weight * (1 - free) * film[(k >> 1) & 63, (j >> 1) & 63, (i >> 1) & 63], 1.0)
                taken = free * max(wet, coat)
                ct[k, j, i] += int(taken * (hu - gas_hu) + 0.5)
                contrast[k >> 1, j >> 1, i >> 1] += int(taken * hu / 8)
                if not is_tagged:
                    space[k, j, i] = FULL * (free - taken) + 0.5


@kernel
def _add_glow(contrast: np.ndarray, strength: float, space: np.ndarray, ct: np.ndarray) -> None:
    for k in range(ct.shape[0]):
        for j in range(ct.shape[1]):
            near = contrast[k >> 1, j >> 1]
            for i in range(ct.shape[2]):
                if near[i >> 1] > 0:
                    ct[k, j, i] += int(strength * near[i >> 1] * (1 - space[k, j, i] / FULL))
