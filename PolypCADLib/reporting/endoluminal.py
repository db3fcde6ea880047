"""The view of a place on the wall from inside the colon, by casting rays through a crop of the CT."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from PolypCADLib.reporting.pictures import sample
from PolypCADLib.results.places import dot, unit
from PolypCADLib.scans.scan import AIR_HU, LOWEST_HU
from PolypCADLib.scans.volume import Volume

SURFACE_HU = -600
"""Lower than half way between gas and tissue, so that thin folds have no holes."""
_WALL_RGB, _MARK_RGB, _FAR_RGB = (238, 164, 140), (255, 214, 90), (24, 14, 14)
_STEP_MM = 0.8
_SMOOTHING_MM = 0.6


def endoluminal_picture(
    ct: Volume,
    center_lps_mm: ArrayLike,
    normal_lps: ArrayLike,
    mask: Volume | None = None,
    *,
    size_mm: float = 10,
    pixels: int = 176,
) -> np.ndarray | None:
    """An RGB picture from the side that `normal_lps` points to, with the mask tinted.

    Give a cleansed CT to look under tagged fluid. None if there is no gas to look from.
    """
    center = np.asarray(center_lps_mm, float)
    ct = ct.around(center, size_mm / 2 + 30)
    if min(ct.grid.shape) < 2:
        return None
    # Contrast and bone would push the surface out, and what was not scanned is no wall.
    hu = np.where(ct.values < LOWEST_HU, AIR_HU, ct.values.clip(None, 100)).astype(np.float32)
    wall = Volume(ndimage.gaussian_filter(hu, _SMOOTHING_MM / ct.grid.spacing_mm, truncate=3), ct.grid)
    eye = _viewpoint(wall, ct, center, unit(np.asarray(normal_lps, float)), size_mm)
    if eye is None:
        return None
    rays = _rays(center - eye, max(size_mm * 1.1, 13), pixels)
    depth_mm = _cast(wall, eye, rays)
    hit = np.isfinite(depth_mm)
    rgb = np.tile(np.array(_FAR_RGB, float), (len(rays), 1))
    rgb[hit] = _shade(wall, mask, eye, rays[hit], depth_mm[hit], float(np.linalg.norm(center - eye)))
    return rgb.clip(0, 255).astype(np.uint8).reshape(pixels, pixels, 3)


def _viewpoint(wall: Volume, ct: Volume, center: np.ndarray, normal: np.ndarray, size_mm: float) -> np.ndarray | None:
    """Far enough to show the wall round the place, and oblique enough to show its height."""
    directions = unit(np.random.default_rng(0).normal(size=(600, 3)))
    directions = directions[directions @ normal > -0.1]
    reach_mm = np.arange(0, size_mm / 2 + 26)
    points = center + directions[:, None] * reach_mm[:, None]
    is_gas = (sample(wall, points, 0) < SURFACE_HU - 100) & (ct.at(points) >= LOWEST_HU)
    # Each line leaves the lesion, crosses the lumen, and ends at the far wall.
    left = np.logical_or.accumulate(is_gas, axis=1)
    in_view = left & ~np.logical_or.accumulate(left & ~is_gas, axis=1)
    first_mm, lengths_mm = left.argmax(axis=1), in_view.sum(axis=1)
    usable = (lengths_mm >= 2) & (first_mm <= size_mm / 2 + 6)
    if not usable.any():
        return None
    distance_mm = first_mm + 0.85 * (lengths_mm - 1)
    openness = np.where(usable, np.minimum(distance_mm, size_mm / 2 + 17) - 0.5 * first_mm, 0)
    # A line that grazes a fold sees only half of the lesion, so its neighbours must be open too.
    neighbours = directions @ directions.T > 0.88
    score = 0.4 * openness + neighbours @ openness / neighbours.sum(axis=1) - 10 * np.abs(directions @ normal - 0.75)
    best = np.where(usable, score, -np.inf).argmax()
    return center + directions[best] * distance_mm[best]


def _rays(sight: np.ndarray, half_width_mm: float, pixels: int) -> np.ndarray:
    ahead = unit(sight)
    right = unit(np.cross(ahead, [0, 0, 1] if abs(ahead[2]) < 0.9 else [0, -1, 0]))
    slopes = np.linspace(-1, 1, pixels) * min(half_width_mm / np.linalg.norm(sight), 1.5)
    return unit(ahead + np.outer(slopes, np.cross(ahead, right))[:, None] + np.outer(slopes, right)).reshape(-1, 3)


def _cast(wall: Volume, eye: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """How far each ray goes before it meets the wall; infinite if it leaves the crop."""
    values, grid = wall.values, wall.grid
    start = grid.to_index(eye).astype(np.float32)[:, None]
    strides = (grid.axes @ rays.T / grid.spacing_mm[:, None] * _STEP_MM).astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        last_step = np.fmin.reduce(np.abs(((strides > 0) * (np.array(grid.shape)[:, None] - 1) - start) / strides))
    # Interpolation is the cost, and only a cell with a corner in the wall needs it.
    near_wall = ndimage.maximum_filter(values > SURFACE_HU, 2, origin=-1)

    def hu_at(index: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(values, index, order=1, mode="nearest")

    steps = np.full(len(rays), np.inf)
    active, step = np.arange(len(rays)), 1
    while (active := active[last_step[active] > step]).size:
        index = start + strides.take(active, axis=1) * step
        near = np.flatnonzero(near_wall[tuple(index.astype(np.intp))])
        inside = near[hu_at(index[:, near]) > SURFACE_HU]
        steps[active[inside]] = step
        active, step = np.delete(active, inside), step + 1

    hit = np.isfinite(steps)
    after, before = (hu_at(start + strides[:, hit] * (steps[hit] - back)) for back in (0, 1))
    steps[hit] -= ((after - SURFACE_HU) / np.maximum(after - before, 1)).clip(0, 1)
    return steps * _STEP_MM


def _shade(
    wall: Volume, mask: Volume | None, eye: np.ndarray, rays: np.ndarray, depth_mm: np.ndarray, focus_mm: float
) -> np.ndarray:
    """Light the wall from the eye, as an endoscope does."""
    points = eye + rays * depth_mm[:, None]
    slopes = np.gradient(wall.values, *wall.grid.spacing_mm)
    index = wall.grid.to_index(points).T
    inwards = unit(np.stack([ndimage.map_coordinates(each, index, order=1) for each in slopes], 1) @ wall.grid.axes)
    facing = dot(inwards, rays).clip(0, 1)[:, None]
    colour = np.tile(np.array(_WALL_RGB, float), (len(points), 1))
    if mask is not None:
        beneath = sum(sample(mask, points + mm * inwards, 0, mode="grid-constant") for mm in (0.7, 1.6))
        tint = np.clip(1.5 * beneath, 0, 1)[:, None]
        colour += 0.6 * tint * np.subtract(_MARK_RGB, _WALL_RGB)
    dimming = 1 / (1 + 0.12 * (depth_mm[:, None] / focus_mm) ** 2)
    return (colour * (0.15 + 0.9 * facing) + 45 * facing**30) * dimming
