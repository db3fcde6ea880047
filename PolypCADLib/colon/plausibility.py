"""Rejecting a scan that is not a CT colonography."""

import numpy as np

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.morphology import bounds, by_label, depth_inside, farthest
from PolypCADLib.colon.segmentation_warnings import POOR_DISTENSION_ML
from PolypCADLib.colon.survey import Survey
from PolypCADLib.errors import Refusal

MIN_COLON_ML = 150
"""An abdomen that was not insufflated holds about this much gas in all."""
MIN_LENGTH_MM = 120
MIN_ELONGATION = 1.5
"""Length over width. A sphere has 1.0 to 1.25."""
MAX_RADIUS_MM = 55
MAX_CRANIAL_FRACTION = 0.3
MIN_ENCLOSED_FRACTION = 0.5
_COVER_MM, _SKULL_HU = 8, 500


def check_colonography(survey: Survey, is_colon: np.ndarray) -> None:
    """Raise Refusal unless the cells of `is_colon` form a distended tube of gas in soft tissue.

    A scan of part of the abdomen needs less colon, in proportion.
    """
    blocks, shapes, component = survey.blocks, survey.shapes, survey.shapes.groups["any"]
    scale = min(float(np.prod(blocks.grid.shape)) * blocks.grid.voxel_mm3 / 300**3, 1)
    has_gas = np.bincount(component, shapes.sums["gas"] * is_colon)[component] > 0
    rim_ml = np.minimum(shapes.sums["rim"] * blocks.block_ml / 4, shapes.volume_ml)  # the partial volume
    volume_ml = float(((shapes.volume_ml + rim_ml) * is_colon * has_gas).sum())
    too_little = f"the bowel holds only {volume_ml:.0f} ml of gas that could be colon"
    if volume_ml < MIN_COLON_ML * scale:
        raise _build_refusal(too_little)

    largest = np.bincount(component, shapes.volume_ml * is_colon * has_gas).argmax()
    mask = by_label(is_colon & (component == largest), survey.cells.labels)
    box = bounds(mask, 4)
    length_mm, radius_mm = _measure_tube(mask[box], blocks.grid.spacing_mm)
    if volume_ml < POOR_DISTENSION_ML * scale and length_mm < MIN_LENGTH_MM * scale ** (1 / 3):
        raise _build_refusal(too_little)
    is_alone = np.count_nonzero(mask) * blocks.block_ml > 0.5 * (shapes.volume_ml * is_colon).sum()
    if radius_mm > MAX_RADIUS_MM or (is_alone and length_mm < MIN_ELONGATION * 2 * radius_mm):
        raise _build_refusal(f"the gas is a cavity {2 * radius_mm:.0f} mm wide and {length_mm:.0f} mm long, not a tube")
    if (fraction := _measure_enclosure(blocks, mask, blocks.mean_hu > -300, _COVER_MM, 3)) < MIN_ENCLOSED_FRACTION:
        raise _build_refusal(f"only {fraction:.0%} of the gas lies inside the body")
    is_bone = blocks.mean_hu > _SKULL_HU
    is_soft = np.abs(blocks.mean_hu) < 150
    if (fraction := _measure_enclosure(blocks, is_soft, is_bone, 1, 4)) > MAX_CRANIAL_FRACTION:
        raise _build_refusal(f"bone surrounds {fraction:.0%} of the soft tissue, as in a head")


def _build_refusal(reason: str) -> Refusal:
    return Refusal(
        f"No distended colon was found, so this does not look like a CT colonography: {reason}. "
        "Use a scan of the abdomen with the colon insufflated. If this is one, give a colon mask."
    )


def _measure_tube(mask: np.ndarray, spacing_mm: np.ndarray) -> tuple[float, float]:
    """Return the length and the radius, in mm, of the component of `mask` that holds its widest point."""
    depth_mm = depth_inside(mask, spacing_mm)
    first, _ = farthest(mask, np.array(np.unravel_index(depth_mm.argmax(), mask.shape)))
    second, step_count = farthest(mask, first)
    # Steps along the axes overstate an oblique path by up to the square root of 3.
    length_mm = max(step_count * spacing_mm.mean() / 1.6, np.linalg.norm((second - first) * spacing_mm))
    return float(length_mm), float(depth_mm.max())


def _measure_enclosure(blocks: Blocks, mask: np.ndarray, cover: np.ndarray, cover_mm: float, min_sides: int) -> float:
    """Return the fraction of `mask` that has `cover_mm` of `cover` on at least `min_sides` sides in its slice."""
    mask, cover = mask[::5], cover[::5]
    side_count = np.zeros(mask.shape, np.int8)
    for axis in (1, 2):
        before = np.cumsum(cover, axis, dtype=np.int16)
        side_count += before >= cover_mm / blocks.grid.spacing_mm[axis]
        side_count += before.take([-1], axis) - before >= cover_mm / blocks.grid.spacing_mm[axis]
    return float(np.mean(side_count[mask] >= min_sides)) if mask.any() else 0.0
