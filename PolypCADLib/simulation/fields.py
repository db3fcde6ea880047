"""Small pieces of geometry and randomness that every part of the simulator uses."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from PolypCADLib.results.places import unit
from PolypCADLib.simulation.settings import Range


def across(vectors: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The unit part of each vector that is perpendicular to its unit axis."""
    return unit(vectors - axes * np.sum(vectors * axes, axis=-1, keepdims=True))


def frame_of(axis: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Three orthonormal rows: the first near `towards`, the last along `axis`."""
    last = axis / math.hypot(*axis)
    first = towards - last * (towards @ last)
    first /= math.hypot(*first) + 1e-12
    (a, b, c), (x, y, z) = last.tolist(), first.tolist()  # np.cross is slow on thousands of single vectors
    return np.array([first, (b * z - c * y, c * x - a * z, a * y - b * x), last])


def log_uniform(rng: np.random.Generator, bounds: Range) -> float:
    return float(bounds[0] * (bounds[1] / bounds[0]) ** rng.random()) if bounds[0] else 0.0


def smooth_noise(rng: np.random.Generator, shape: int | tuple[int, ...], sigma: ArrayLike) -> np.ndarray:
    """Periodic Gaussian noise of unit variance, smoothed over `sigma` samples."""
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, dtype=np.float32), sigma, mode="wrap")
    return noise / np.sqrt(np.mean(noise**2))


def waves(rng: np.random.Generator, points_mm: np.ndarray, wavelength_mm: float) -> np.ndarray:
    """Smooth noise of about unit variance at points whose first axis holds the coordinates."""
    vectors = unit(rng.normal(size=(8, 3))) * rng.uniform(0.6, 1.4, (8, 1)) * 2 * np.pi / wavelength_mm
    phases = np.tensordot(vectors.astype(np.float32), points_mm, 1)
    return np.asarray(sum(np.sin(phase + rng.uniform(0, 7)) for phase in phases)) / np.float32(2)


def smooth_union(first_mm: np.ndarray, second_mm: np.ndarray, blend_mm: float) -> np.ndarray:
    """Join two solids, given as signed distances that are negative inside, with a fillet `blend_mm` wide."""
    overlap = np.maximum(blend_mm - np.abs(first_mm - second_mm), 0)
    return np.minimum(first_mm, second_mm) - overlap**2 / (4 * max(blend_mm, 1e-6))


def ellipsoid(points_mm: np.ndarray, centre_mm: ArrayLike, radii_mm: ArrayLike) -> np.ndarray:
    """The signed distance to an ellipsoid, exact at its surface."""
    radii = column(radii_mm, points_mm)
    scaled = (points_mm - column(centre_mm, points_mm)) / radii + np.float32(1e-6)
    level = np.linalg.norm(scaled, axis=0)
    return level * (level - 1) / np.linalg.norm(scaled / radii, axis=0)


def segment_distance(points_mm: np.ndarray, start_mm: np.ndarray, end_mm: np.ndarray) -> np.ndarray:
    offsets, line = points_mm - column(start_mm, points_mm), column(end_mm - start_mm, points_mm)
    share = np.clip((offsets * line).sum(axis=0) / (line**2).sum(), 0, 1)
    return np.linalg.norm(offsets - share * line, axis=0)


def column(vector: ArrayLike, points: np.ndarray) -> np.ndarray:
    """Shape a 3-vector to broadcast against points whose first axis holds the coordinates."""
    return np.asarray(vector, np.float32).reshape(3, *[1] * (points.ndim - 1))
