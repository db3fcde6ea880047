"""Sorting a scan's gas into outside air, lung and gut."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.morphology import bounds, by_label, depth_inside, dilate, folding, grow, reach
from PolypCADLib.kernels import kernel, side_by_side
from PolypCADLib.scans.scan import AIR_HU

NECK_RADIUS_MM = 5.5
"""Gas is cut into chambers where it is narrower than this, so that a tube or a pinhole joins nothing."""
BARE_MM = 8
"""Less water than this between gas and the edge of the slice is a blanket or a fold of skin, not a body."""
HAUSTRATED = 0.17
"""Colon has 0.2 to 0.6 of `folding`."""
LUNG_EXCESS_HU = 50
"""Lung is denser than the gas in the gut by at least this much, but for severe emphysema."""


@dataclass(frozen=True, eq=False)
class Gas:
    """Masks of the blocks that hold only gas."""

    gut: np.ndarray
    lung: np.ndarray
    outside: np.ndarray


def sort_gas(blocks: Blocks) -> Gas:
    gas = blocks.gas
    depth_mm = depth_inside(gas, blocks.grid.spacing_mm, NECK_RADIUS_MM + 1)
    (chambers, count, narrow, parts), bare = side_by_side(lambda: _cut_up(gas, depth_mm), lambda: _bare(blocks))

    # Outside air runs up the rectal tube before the gut can run down it.
    outside = reach(by_label(_are_outside(blocks, bare, parts, count), parts), narrow)
    _take_back_cut_colon(blocks, outside)
    inside = gas & ~outside
    grow(np.multiply(chambers, inside, out=chambers), inside)
    parts *= inside
    np.copyto(parts, chambers, where=chambers > 0)

    hazy = by_label(_are_hazy(blocks, parts, depth_mm), parts)
    lung = hazy & _chest(blocks, hazy, inside & ~hazy)
    lung |= by_label(_shares(parts, [dilate(lung, 3)])[0] > 0.6, parts)  # bronchi and bullae are clear
    # Streaks from metal, or froth, make a chamber of gut hazy. Narrow haze is left for the lumen to flow into.
    return Gas(inside & ~lung & (~hazy | (chambers > 0)), lung, outside)


def _cut_up(gas: np.ndarray, depth_mm: np.ndarray) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    """The chambers and their count, the narrow gas between them, and a label for each part of either kind."""
    chambers, count = ndimage.label(depth_mm >= NECK_RADIUS_MM)
    grow(chambers, gas, steps=4)  # each takes back its rim
    narrow = gas & (chambers == 0)
    parts = ndimage.label(narrow)[0]
    np.add(parts, count, out=parts, where=narrow)
    return chambers, count, narrow, np.add(parts, chambers, out=parts)


def _bare(blocks: Blocks) -> list[np.ndarray]:
    """Along the rows and along the columns, which blocks have the edge of the slice in plain sight."""
    water = np.where((blocks.mean_hu > -700) & blocks.silhouette, blocks.mean_hu - AIR_HU, 0)
    bare = [np.zeros(water.shape, bool) for _ in range(2)]
    for axis, marks in enumerate(bare, 1):
        limit = int(np.ceil(1000 * BARE_MM / blocks.grid.spacing_mm[axis]))
        _mark_bare_ends(np.moveaxis(water, axis, 2), limit, np.moveaxis(marks, axis, 2))
    return bare


@kernel
def _mark_bare_ends(water: np.ndarray, limit: int, bare: np.ndarray) -> None:
    for i in range(water.shape[0]):
        for j in range(water.shape[1]):
            before = after = 0
            for k in range(water.shape[2]):
                before += water[i, j, k]
                if before >= limit:
                    break
                bare[i, j, k] = True
            for k in range(water.shape[2] - 1, -1, -1):
                if after >= limit:
                    break
                bare[i, j, k] = True
                after += water[i, j, k]


def _are_outside(blocks: Blocks, bare: list[np.ndarray], parts: np.ndarray, chamber_count: int) -> np.ndarray:
    """Which parts are bare.

    It takes two directions at right angles, since a colon that the field of view cuts open is bare in one. A pocket
    between the thighs is also bare in one, but does not reach the field's edge.
    """
    in_both, in_one, at_edge = _shares(parts, [bare[0] & bare[1], bare[0] | bare[1], blocks.field_edge])
    is_pocket = (in_one > 0.8) & (at_edge == 0) & (np.arange(len(in_one)) <= chamber_count)
    return (in_both > 0.4) | is_pocket


def _take_back_cut_colon(blocks: Blocks, outside: np.ndarray) -> None:
    """A round field can cut a flank on the slant, which bares the colon in two directions. But skin has no haustra."""
    regions = ndimage.label(outside)[0]
    for label, box in enumerate(ndimage.find_objects(regions), 1):
        extent_mm = np.array([part.stop - part.start for part in box]) * blocks.grid.spacing_mm
        if (
            extent_mm.min() > 15
            and extent_mm[1:].max() < 200
            and extent_mm[0] < 0.9 * len(regions) * blocks.grid.spacing_mm[0]
        ):
            region = regions[box] == label
            shadow = region.any(axis=0)
            is_cut = blocks.field_edge[box][region].any() and blocks.silhouette[box[1:]][shadow].mean() > 0.95
            if is_cut and folding(region) > HAUSTRATED:
                outside[box][region] = False


def _shares(labels: np.ndarray, masks: list[np.ndarray]) -> list[np.ndarray]:
    """The share of each label that lies in each mask. It is 0 for the background."""
    count, flat = labels.max() + 1, labels.ravel()
    whole = [np.broadcast_to(each, labels.shape).flatten() for each in (np.array(True), *masks)]
    sizes, *counts = side_by_side(*(partial(_counts, flat, each, count) for each in whole))
    return [each / np.maximum(sizes, 1) for each in counts]


@kernel
def _counts(labels: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    counts = np.zeros(count, np.int64)
    for n in range(len(labels)):
        if labels[n] > 0 and mask[n]:
            counts[labels[n]] += 1
    return counts


def _are_hazy(blocks: Blocks, parts: np.ndarray, depth_mm: np.ndarray) -> np.ndarray:
    """Which parts have no clear gas in them, even away from their edge."""
    inner = (parts > 0) & (depth_mm > blocks.grid.spacing_mm.max() * 1.05)
    # Noise that is clipped at the lowest HU, and scatter, both raise gas above -1000.
    gas_hu = int(np.clip(np.percentile(blocks.mean_hu[inner], 15), AIR_HU, -950)) if inner.any() else AIR_HU
    hazy, very_hazy = (blocks.mean_hu > gas_hu + times * LUNG_EXCESS_HU for times in (1, 2))
    inner_share, hazy_inner_share, very_hazy_share = _shares(parts, [inner, inner & hazy, very_hazy])
    return np.where(inner_share > 0.05, hazy_inner_share > 0.55 * inner_share, very_hazy_share > 0.7)


def _chest(blocks: Blocks, hazy: np.ndarray, clear: np.ndarray) -> np.ndarray:
    """Spongy regions that run out of the scanned slices, or are too large for anything but a lung."""
    chest = np.zeros(hazy.shape, bool)
    if hazy.any():
        box = bounds(hazy, 4)
        near, hazy = blocks.crop(box), hazy[box]
        spongy = hazy | ((near.mean_hu < -450) & near.scanned & ~near.gas & ~dilate(clear[box]))
        regions, count = ndimage.label(spongy & dilate(hazy, 3))
        is_chest = np.bincount(regions[hazy], minlength=count + 1) * blocks.block_ml > 300
        is_chest[regions[blocks.beside_missing_slices[box]]] = True
        chest[box] = by_label(is_chest, regions)
    return chest


def find_headward(blocks: Blocks, lung: np.ndarray) -> int:
    """Return 1 if slices rise towards the head, as the header says, and -1 if the `lung` mask shows the opposite."""
    lung_ml = np.count_nonzero(lung, axis=(1, 2)) * blocks.block_ml
    first_ml, _, last_ml = map(np.sum, np.array_split(lung_ml, 3))
    return -1 if first_ml > 20 + 3 * last_ml else 1
