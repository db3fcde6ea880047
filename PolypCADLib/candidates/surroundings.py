"""Features of the wall round a point that do not depend on how it is turned about its normal."""

from itertools import product

import numpy as np

from PolypCADLib.candidates.sampling import along_normal, frames_about, lattice, sample
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.scans.scan import AIR_HU

Features = dict[str, np.ndarray]
"""A value of each named feature for each candidate."""

_RADII_MM = np.array([1.5, 3, 4.5, 6.5, 9, 12])
_LEVELS_MM = np.arange(4.5, -8, -1.5)
"""Heights above the point, along its normal."""
_AXIS_MM = np.array([12, 8, 5, 3, 1.5, 0, -1, -2, -3, -4, -5.5, -7, -9, -12])


def as_matrix(features: Features) -> np.ndarray:
    return np.array(list(features.values()), dtype=np.float32).T.copy()


def rings(radii_mm: np.ndarray, levels_mm: np.ndarray, count: int) -> np.ndarray:
    """Offsets (angle, radius, level, 3) in a frame whose first vector is the normal."""
    angle, radius, level = np.moveaxis(lattice(np.arange(count) * 2 * np.pi / count, radii_mm, levels_mm), -1, 0)
    return np.stack([level, radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


def surroundings(wall: Wall, points: np.ndarray, frames: np.ndarray, angles: int) -> Features:
    """Intensity, relief and K2 response on rings round the normal."""
    hu = sample(wall.smooth, points, frames, rings(_RADII_MM, _LEVELS_MM, angles))
    levels = [2, 4, 5, 6, 8]
    k2_radii, k2_levels = _RADII_MM[:5], np.array([0, -2.0])
    k2 = sample(wall.protrusion, points, frames, rings(k2_radii, k2_levels, angles))
    axis = along_normal(_AXIS_MM)
    return (
        _ring_summary("hu", hu[..., levels], _RADII_MM, _LEVELS_MM[levels])
        | _ring_summary("k2", k2, k2_radii, k2_levels)
        | _relief(np.clip(hu, AIR_HU, -100).mean(axis=-1) * (np.ptp(_LEVELS_MM) / 800))
        | _named("hu_axis", sample(wall.smooth, points, frames, axis), _AXIS_MM)
        | _named("k2_axis", sample(wall.protrusion, points, frames, axis[4:10]), _AXIS_MM[4:10])
    )


def screen_features(wall: Wall, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The cheap description by which thousands of peaks are ranked."""
    return as_matrix(surroundings(wall, points, frames_about(normals), angles=8))


def _ring_summary(name: str, values: np.ndarray, *axes: np.ndarray) -> Features:
    first, opposite = np.split(values, 2, axis=1)
    summaries = {
        "mean": values.mean(axis=1),
        "min": values.min(axis=1),
        "max": values.max(axis=1),
        "ridge": np.minimum(first, opposite).max(axis=1),  # high where a fold runs on in both directions
    }
    return {
        key: column for kind, each in summaries.items() for key, column in _named(f"{name}_{kind}", each, *axes).items()
    }


def _relief(height: np.ndarray) -> Features:
    """The wall's slope between rings, and how far each ring stands above a parabola through two outer ones."""
    first, opposite = np.split(height, 2, axis=1)
    level = (first + opposite) / 2  # cancels a tilt of the frame
    squared = _RADII_MM.astype(np.float32) ** 2
    bend = np.diff(level) / np.diff(squared)
    bump = level[..., :1] - (level[..., 2:] + bend[..., 1:] * (squared[0] - squared[2:]))
    features: Features = {}
    for name, values in {"height": level, "fall": -np.diff(height), "bump": bump}.items():
        radii = _RADII_MM[-values.shape[-1] :]
        for summary in (np.mean, np.min, np.max):
            features |= _named(f"{name}_{summary.__name__}", summary(values, axis=1), radii)
    return features


def _named(name: str, values: np.ndarray, *axes: np.ndarray) -> Features:
    places = (",".join(f"{each:g}" if each >= 0 else f"{-each:g}deep" for each in place) for place in product(*axes))
    names = [f"{name}({place})" for place in places]
    return dict(zip(names, values.reshape(len(values), len(names)).T, strict=True))
