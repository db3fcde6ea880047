"""From a rough route to a smooth path through the middle of the lumen, which a camera can follow."""

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.curves import distances_along, resample, sample, smooth, tangents, untwisted_up
from PolypCADLib.colon.route import Route
from PolypCADLib.colon.surface import WALL_LEVEL
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.places import interpolate, unit
from PolypCADLib.scans.volume import Volume

STEP_MM = 1.0
END_CLEARANCE_MM = 4.0
RAY_COUNT = 16
LONGEST_RAY_MM = 75.0

_RAY_ANGLES = np.linspace(0, 2 * np.pi, RAY_COUNT, endpoint=False)
_HEIGHT, _TURN = np.linspace(-0.995, 0.995, 200), np.arange(200) * np.pi * (3 - 5**0.5)
SPHERE = np.column_stack([np.sqrt(1 - _HEIGHT**2) * np.cos(_TURN), np.sqrt(1 - _HEIGHT**2) * np.sin(_TURN), _HEIGHT])
"""Directions spread evenly, on a Fibonacci spiral."""


def trace_centreline(route: Route, depth_mm: Volume, openness: Volume, landmarks: Landmarks) -> np.ndarray:
    """Evenly spaced points from the anus to the cecum."""
    ends = landmarks.anus_lps_mm, landmarks.cecum_lps_mm
    points, radius_mm = route.points_lps_mm, route.radius_mm
    if distances_along(points)[-1] < 5:  # a blob has no direction of its own: take its longest
        longest = SPHERE[distance_to_wall(openness, points[0], np.stack([SPHERE, -SPHERE])).sum(axis=0).argmax()]
        points, radius_mm = points[0] + np.outer([-0.5, 0.5], longest * np.sign(longest[2])), radius_mm[[0, 0]]
    for end in ends:
        if not end:
            points, radius_mm = _reach_blind_end(points, radius_mm, openness)
        points, radius_mm = points[::-1], radius_mm[::-1]
    points = _centre(_space_by_width(points, depth_mm), depth_mm, openness)
    for end in ends:
        points = (_start_at(points, np.array(end), openness) if end else points)[::-1]
    points = _keep_clear(smooth(resample(points, STEP_MM), 2.0), depth_mm, openness)
    return resample(points, STEP_MM)


def rays_round(tangent: np.ndarray) -> np.ndarray:
    """For each of a path's tangents, unit directions spread evenly over its cross-section."""
    angle, up = _RAY_ANGLES[:, None], untwisted_up(tangent)
    return np.cos(angle) * up[:, None] + np.sin(angle) * np.cross(tangent, up)[:, None]


def distance_to_wall(openness: Volume, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """How far each ray runs through the lumen: 0 if it starts outside. The arrays broadcast."""
    shape = np.broadcast_shapes(origins.shape, directions.shape)
    origins, directions = (np.broadcast_to(each, shape).reshape(-1, 3) for each in (origins, directions))
    distance_mm = np.full(len(origins), LONGEST_RAY_MM)
    active, before = np.arange(len(origins)), np.full(len(origins), WALL_LEVEL, np.float32)
    step_mm = 1.5
    for reach_mm in np.arange(0, LONGEST_RAY_MM, step_mm):
        level = sample(openness, origins[active] + reach_mm * directions[active])
        hit = level < WALL_LEVEL
        distance_mm[active[hit]] = reach_mm - step_mm * (WALL_LEVEL - level[hit]) / (before[hit] - level[hit])
        active, before = active[~hit], level[~hit]
        if not len(active):
            break
    return np.maximum(distance_mm, 0).reshape(shape[:-1])


def _reach_blind_end(points: np.ndarray, radius_mm: np.ndarray, openness: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Replace the route's start, which may stray into a corner, the rectal tube, the appendix or the ileum."""
    along_mm = distances_along(points)
    wide_enough = int(np.argmax(radius_mm >= min(0.4 * radius_mm[along_mm < 150].max(), 8)))
    beyond_mm = along_mm - along_mm[wide_enough]
    is_near = (beyond_mm >= 0) & (beyond_mm <= min(70, along_mm[-1] / 3))
    is_near &= np.cumsum((radius_mm == 0) & is_near) == 0  # never back over a bridge
    widest = int(np.argmax(np.where(is_near, radius_mm - 0.05 * beyond_mm, -np.inf)))

    # The view from the widest place gives the straighter end, unless a fold or a balloon blocks it.
    firsts = [min(first, len(points) - 2) for first in (widest, wide_enough)]
    paths = [_run_on(points[first:], openness) for first in firsts]
    behind = interpolate(along_mm[widest] + 40, along_mm, points)
    better = int(np.linalg.norm(paths[1][0] - behind) > np.linalg.norm(paths[0][0] - behind) + 8)
    kept_mm = radius_mm[firsts[better] :]
    return paths[better], np.pad(kept_mm, (len(paths[better]) - len(kept_mm), 0), mode="edge")


def _run_on(points: np.ndarray, openness: Volume) -> np.ndarray:
    """Carry the path's start on to the wall, always towards the longest views ahead."""
    for _ in range(10):
        heading = unit(points[0] - interpolate(40.0, distances_along(points), points))
        rays = SPHERE[SPHERE @ heading > 0.4]
        reach_mm = distance_to_wall(openness, points[0], rays)
        heading = unit((reach_mm**3 * (rays @ heading)) @ rays)
        free_mm = float(distance_to_wall(openness, points[0], heading))
        if free_mm < 0.6 * reach_mm.max():  # the long views pass round an obstacle
            best = np.argmax(reach_mm * (rays @ heading))
            heading, free_mm = rays[best], reach_mm[best]
        if free_mm > END_CLEARANCE_MM + 0.5:
            points = np.vstack([points[0] + heading * (12 if free_mm > 28 else free_mm - END_CLEARANCE_MM), points])
        if free_mm <= 28:
            break
    return points


def _start_at(points: np.ndarray, landmark: np.ndarray, openness: Volume) -> np.ndarray:
    """Start level with a landmark that lies beside the path, and at one that lies beyond its start."""
    along_mm = distances_along(points)
    nearest = int(np.argmin(np.linalg.norm(points - landmark, axis=1) + np.maximum(along_mm - 60, 0)))
    if nearest > 0:
        return points[min(nearest, len(points) - 2) :]
    way = landmark - points[0]
    if np.linalg.norm(way) < distance_to_wall(openness, points[0], unit(way)) + 5:  # in view: stay off the wall
        heading = unit(points[0] - interpolate(15.0, along_mm, points))
        way = heading * max(min(way @ heading, distance_to_wall(openness, points[0], heading) - END_CLEARANCE_MM), 0)
    return np.vstack([points[0] + way, points])


def _space_by_width(points: np.ndarray, depth_mm: Volume) -> np.ndarray:
    """Put points closer together where the lumen is narrow, so that smoothing cuts no corner there."""
    points = smooth(resample(points, 2.0), 1.0)
    step_mm = np.clip(ndimage.gaussian_filter1d(sample(depth_mm, points), 4) / 4, 2, 3.3)
    steps = np.cumsum(np.diff(distances_along(points), prepend=0) / step_mm)
    return interpolate(np.linspace(0, steps[-1], int(steps[-1]) + 3), steps, points)


def _centre(rough: np.ndarray, depth_mm: Volume, openness: Volume) -> np.ndarray:
    """Move each point to the middle of the tube's outline, and smooth, but not into a fold or a polyp."""
    least_mm = 0.35 * sample(depth_mm, rough)
    points = smooth(rough, 2.0)
    for _ in range(2):
        rays = rays_round(tangents(points))
        reach_mm = distance_to_wall(openness, points[:, None], rays)
        outline_mm = ndimage.maximum_filter1d(reach_mm, 7, axis=0) * (reach_mm > 0)  # looks past folds and polyps
        centred = points + np.einsum("ni,nik->nk", _circle_centres(outline_mm), rays[:, [0, RAY_COUNT // 4]])
        points = smooth(centred, 6.2)
        for _ in range(2):
            points += smooth(centred - points, 6.2)  # gives back what smoothing took from the bends
    is_open = sample(openness, rough) > WALL_LEVEL
    for _ in range(8):
        too_near = (sample(depth_mm, points) < least_mm) | (is_open & (sample(openness, points) < WALL_LEVEL))
        if not too_near.any():
            break
        pull = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(too_near, 5).astype(float), 1.5)
        points += 0.4 * pull[:, None] * (rough - points)
    return points


def _circle_centres(reach_mm: np.ndarray) -> np.ndarray:
    """Fit a circle to each row of rays. Those that end on a mass, or run down another limb, count for little."""
    basis = np.column_stack([np.ones(RAY_COUNT), np.cos(_RAY_ANGLES), np.sin(_RAY_ANGLES)])
    fit = np.median(reach_mm, axis=1, keepdims=True) * [1, 0, 0]
    for _ in range(4):
        misfit = (reach_mm - fit @ basis.T) / (0.1 * fit[:, :1] + 0.5)
        weighted = (np.where(misfit < 0, 0.3, 1) / (1 + misfit**2))[:, None] * basis.T
        fit = np.linalg.solve(weighted @ basis + np.diag([0, 0.1, 0.1]), weighted @ reach_mm[..., None])[..., 0]
    return fit[:, 1:]


def _keep_clear(points: np.ndarray, depth_mm: Volume, openness: Volume) -> np.ndarray:
    """Nudge the path away from folds that are too fine for the distance map."""
    near = np.flatnonzero(sample(depth_mm, points) < 6)
    rays = rays_round(tangents(points))[near]
    push = np.zeros_like(points)
    for _ in range(8):
        is_free = sample(openness, points[near, None] + np.multiply.outer([1, 2.5, 4], rays)).sum(axis=0) / 255
        push[near] = 1.5 * (is_free[..., None] * rays).mean(axis=1)
        points = points + ndimage.gaussian_filter1d(push, 3, axis=0)
    return points
