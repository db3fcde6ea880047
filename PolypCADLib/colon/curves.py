"""Polylines in space: their length, smoothing, and frames that do not twist."""

import numpy as np
from scipy import ndimage

from PolypCADLib.results.places import dot, interpolate, unit
from PolypCADLib.scans.volume import Volume


def distances_along(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def resample(points: np.ndarray, step_mm: float) -> np.ndarray:
    """Evenly spaced points from one end to the other, at most `step_mm` apart."""
    along_mm = distances_along(points)
    return interpolate(np.linspace(0, along_mm[-1], int(along_mm[-1] / step_mm) + 2), along_mm, points)


def smooth(points: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian smoothing over `sigma` points that holds the ends still."""
    margin = int(4 * sigma) + 1
    padded = np.pad(points, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
    return ndimage.gaussian_filter1d(padded, sigma, axis=0)[margin:-margin]


def tangents(points: np.ndarray) -> np.ndarray:
    return unit(np.gradient(points, axis=0))


def arc(start: np.ndarray, start_heading: np.ndarray, end: np.ndarray, end_heading: np.ndarray) -> np.ndarray:
    """The inner points of a cubic curve that leaves one point and reaches another along given directions."""
    span_mm = float(np.linalg.norm(end - start))
    reach_mm = min(span_mm / 3, 30)
    t = np.linspace(0, 1, int(span_mm / 2) + 2)[1:-1, None]
    handles = start + reach_mm * start_heading, end - reach_mm * end_heading
    return (1 - t) ** 3 * start + 3 * t * (1 - t) * ((1 - t) * handles[0] + t * handles[1]) + t**3 * end


def across(tangent: np.ndarray) -> np.ndarray:
    """Some unit vector at a right angle to each tangent."""
    return unit(np.cross(tangent, np.eye(3)[np.abs(tangent).argmin(axis=-1)]))


def carried_angle(tangent: np.ndarray, up: np.ndarray, new_tangent: np.ndarray, new_up: np.ndarray) -> np.ndarray:
    """The angle in a new frame of an old frame's `up`, after the least rotation that aligns their tangents."""
    share = dot(up, new_tangent) / np.maximum(1 + dot(tangent, new_tangent), 1e-6)
    carried = up - share[..., None] * (tangent + new_tangent)
    return np.arctan2(dot(carried, np.cross(new_tangent, new_up)), dot(carried, new_up))


def untwisted_up(tangent: np.ndarray) -> np.ndarray:
    """Unit vectors across a path that turn no more than it does, and start as near to anterior as they can."""
    up = across(tangent)
    side = np.cross(tangent, up)
    first = np.arctan2(-side[0, 1], -up[0, 1])
    angle = np.cumsum(np.append(first, carried_angle(tangent[:-1], up[:-1], tangent[1:], up[1:])))[:, None]
    return np.cos(angle) * up + np.sin(angle) * side


def sample(volume: Volume, points_lps_mm: np.ndarray) -> np.ndarray:
    """Trilinear values at points, and 0 outside the volume."""
    index = np.moveaxis(volume.grid.to_index(points_lps_mm), -1, 0)
    return ndimage.map_coordinates(volume.values, index, output=np.float32, order=1, mode="grid-constant")


def runs(flags: np.ndarray) -> list[slice]:
    """The stretches in which a flag is set."""
    return [part for (part,) in ndimage.find_objects(ndimage.label(flags)[0])]
