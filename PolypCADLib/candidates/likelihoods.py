"""How well each voxel fits a polyp, by its shape, intensity and place (Ye's section 2.1)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from PolypCADLib.candidates.regions import Voxels
from PolypCADLib.candidates.wall import Wall

Likelihood = Callable[[Wall, Voxels], np.ndarray]
"""Gives each voxel a value from 0 to 1. Any such function can join the product of eq. 2."""


@dataclass(frozen=True)
class ShapeModel:
    """Eq. 8, for the K2 response or the shape index. The defaults are the paper's, for K2."""

    mu: float = 235.0
    delta: float = 50.0

    def __call__(self, feature: np.ndarray) -> np.ndarray:
        return _bell(np.minimum(feature, self.mu), self.mu, self.delta)


@dataclass(frozen=True)
class IntensityModel:
    """A core of soft tissue in a rim that partial volume darkens. The defaults are the paper's."""

    core_hu: float = 150.0
    core_delta_hu: float = 50.0
    rim_hu: float = -175.0
    rim_delta_hu: float = 50.0
    core_weight: float = 0.82
    rim_mm: float = 0.25
    sized_delta_hu: float = 50.0

    def __call__(self, wall: Wall, voxels: Voxels) -> np.ndarray:
        return self.of_any_size(wall.smooth.values.take(voxels.flat_index))

    def of_any_size(self, hu: np.ndarray) -> np.ndarray:
        """Eq. 10."""
        core, rim = _bell(hu, self.core_hu, self.core_delta_hu), _bell(hu, self.rim_hu, self.rim_delta_hu)
        return self.core_weight * core + (1 - self.core_weight) * rim

    def mean_hu(self, radius_mm: np.ndarray) -> np.ndarray:
        """Eq. 12 and 13."""
        core_share = np.clip(1 - self.rim_mm / radius_mm, 0, 1) ** 3
        return core_share * self.core_hu + (1 - core_share) * self.rim_hu

    def given_size(self, hu: np.ndarray, radius_mm: np.ndarray) -> np.ndarray:
        """Eq. 11."""
        return _bell(hu, self.mean_hu(radius_mm), self.sized_delta_hu)


def near_mucosa(wall: Wall, voxels: Voxels, full: float = 0.3, none: float = 0.5) -> np.ndarray:
    """Eq. 14: 1 within `full` of the lumen's largest radius from the mucosa, and 0 beyond `none` of it."""
    share = wall.distance_mm.at(voxels.points) / wall.widest_mm
    return np.clip((none - share) / (none - full), 0, 1)


def hemisphere_radius_mm(volume_mm3: np.ndarray) -> np.ndarray:
    return np.cbrt(volume_mm3 * 3 / (2 * np.pi))


def _bell(value: np.ndarray, mu: float | np.ndarray, delta: float) -> np.ndarray:
    return np.exp(-(((value - mu) / delta) ** 2))  # as printed, with no factor 2
