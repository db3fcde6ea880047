"""A reader's corrections to what the lumen connects: cutting a false connection, and dropping what is off the path."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from PolypCADLib.colon.blocks import TISSUE_HU
from PolypCADLib.colon.centreline import SPHERE
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.curves import across
from PolypCADLib.colon.lumen import compute_depth
from PolypCADLib.colon.morphology import by_label, dilate, grow, reach
from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import FLUID, Centreline
from PolypCADLib.results.findings import Point
from PolypCADLib.results.places import compute_path_reach_mm
from PolypCADLib.scans.volume import Volume

MAX_CUT_RADIUS_MM = 24
MIN_BRANCH_ML = 5
"""A smaller part of the lumen that is attached to the path's is a pouch."""
_CLICK_MM = 5
_HALF_THICKNESS_MM = 1.5


def cut_connections(colon: Colon, points_lps_mm: Sequence[Point]) -> Colon:
    """Build a wall, in place, across the narrowest passage at each point. A point with no passage changes nothing."""
    walls = [wall for point in points_lps_mm if (wall := find_cut(colon.lumen, point)) is not None]
    for wall in walls:
        index = tuple(np.rint(colon.lumen.grid.to_index(wall)).astype(int).T)
        colon.lumen.values[index], colon.cleansed.values[index] = False, TISSUE_HU
    return replace(colon, depth_mm=compute_depth(colon.cleansed, colon.lumen)) if walls else colon


def check_cut(lumen: Volume, point_lps_mm: Point) -> None:
    if find_cut(lumen, point_lps_mm) is None:
        raise Refusal(
            f"No passage narrower than {2 * MAX_CUT_RADIUS_MM} mm lies within {_CLICK_MM} mm of this point. "
            "Click in the opening that should be closed."
        )


def find_cut(lumen: Volume, point_lps_mm: Point) -> np.ndarray | None:
    """Return the voxel centers of the smallest cross-section near the point that has lumen on both sides."""
    plane_mm = np.moveaxis(np.indices((2 * MAX_CUT_RADIUS_MM + 1,) * 2) - MAX_CUT_RADIUS_MM, 0, -1)
    radius_mm, offsets_mm = np.linalg.norm(plane_mm, axis=-1), np.arange(-_CLICK_MM - 4, _CLICK_MM + 5)
    best: tuple[float, np.ndarray, np.ndarray] | None = None
    for normal in SPHERE[SPHERE[:, 2] > 0]:
        first = across(normal)
        planes = (
            point_lps_mm
            + plane_mm @ np.array([first, np.cross(normal, first)])
            + offsets_mm[:, None, None, None] * normal
        )
        is_lumen = lumen.at(planes) > 0
        for index in range(4, len(offsets_mm) - 4):
            openings = ndimage.label(is_lumen[index - 2 : index + 3].all(axis=0))[0]  # a thin wall lies in no one plane
            distance_mm = np.where(openings > 0, radius_mm, np.inf)
            opening = openings == openings.flat[distance_mm.argmin()]
            if distance_mm.min() > _CLICK_MM or radius_mm[opening].max() >= MAX_CUT_RADIUS_MM:
                continue
            cost = opening.sum() * (1 + 0.05 * abs(offsets_mm[index]) + 0.3 * distance_mm.min())
            if is_lumen[[index - 4, index + 4]][:, opening].mean(axis=1).min() > 0.5 and (not best or cost < best[0]):
                best = cost, planes[index][opening], normal
    if not best:
        return None
    _, disc, normal = best
    voxels = lumen.around(disc, 8).points()
    height_mm = (voxels - disc[0]) @ normal
    is_in_slab = np.abs(height_mm) <= max(_HALF_THICKNESS_MM, lumen.grid.spacing_mm.max())
    return voxels[is_in_slab & (KDTree(disc).query(voxels)[0] < 4)]


def drop_off_path(colon: Colon, line: Centreline) -> Volume:
    """Return the lumen without the pieces that the path does not enter, and the branches that lead away from it."""
    grid, is_open = colon.depth_mm.grid, colon.depth_mm.values > 0
    rows = np.flatnonzero(line.state <= FLUID)
    seeds = np.zeros(grid.shape, bool)
    seeds[
        tuple(np.clip(np.rint(grid.to_index(line.points_lps_mm[rows])).astype(int), 0, np.array(grid.shape) - 1).T)
    ] = True
    distance_mm, nearest = KDTree(line.points_lps_mm[rows]).query(colon.depth_mm.points(), eps=0.1)
    is_near = is_open.copy()
    is_near[is_open] = distance_mm < compute_path_reach_mm(line)[rows[nearest]]
    is_kept = reach(seeds & is_open, is_near)
    others, count = ndimage.label(is_open & ~is_kept)
    is_large = np.bincount(others.ravel(), minlength=count + 1) * grid.voxel_mm3 / 1000 >= MIN_BRANCH_ML
    is_dropped = is_large | (np.bincount(others[dilate(is_kept, 2)], minlength=count + 1) == 0)
    owners = grow(np.where(is_open, 1 + by_label(is_dropped, others) * (others > 0), 0).astype(np.int32), ~is_open, 5)
    steps = np.rint(grid.spacing_mm / colon.lumen.grid.spacing_mm).astype(int)
    blocks = np.ix_(*(np.arange(size) // step for size, step in zip(colon.lumen.grid.shape, steps, strict=True)))
    return Volume(colon.lumen.values & (owners != 2)[blocks], colon.lumen.grid)
