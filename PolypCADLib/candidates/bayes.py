"""Ye and Slabaugh's voxel model in its two uses: generating candidates, and filtering given ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PolypCADLib.candidates.curvature import principal_curvatures, shape_index
from PolypCADLib.candidates.likelihoods import IntensityModel, Likelihood, ShapeModel, hemisphere_radius_mm, near_mucosa
from PolypCADLib.candidates.regions import NEIGHBOURS, Voxels, hysteresis
from PolypCADLib.candidates.wall import SURFACE_HU, Wall
from PolypCADLib.results.study import SparseMap

LEAST_PROTRUSION_HU = 20
LEAST_SHAPE_INDEX = 0.75
LEAST_REGION_MM3 = 3.0
_EDGE_HU = 300


@dataclass(frozen=True)
class VoxelModel:
    """The parameters for one shape feature and one prior. The defaults are the paper's, where it gives them."""

    shape_feature: str = "k2"
    shape: ShapeModel = ShapeModel()
    intensity: IntensityModel = IntensityModel()
    beta: float = 1.0
    """The weight of the neighbours. At 0 the prior is uniform."""
    low: float = 0.1
    high: float = 0.5
    filter_high: float = 0.5

    def with_lower_cut_offs(self) -> "VoxelModel":
        return replace(self, low=self.low / 10, high=self.high / 10, filter_high=self.filter_high / 10)


@dataclass(frozen=True, eq=False)
class Regions:
    """The model's view of a scan. Every array has one value for each voxel."""

    voxels: Voxels
    feature: np.ndarray
    hu: np.ndarray
    likelihood: np.ndarray
    probability: np.ndarray
    labels: np.ndarray
    """The region's number, or 0."""

    def peaks(self, most: int) -> np.ndarray:
        """The indices of the strongest local maxima: a region along a fold may hold several polyps."""
        strength = self.voxels.neighbour_sum(self.feature * self.probability)
        found = np.flatnonzero(self.voxels.peaks(strength * (self.labels > 0)) & (self.labels > 0))
        return found[np.argsort(-strength[found], kind="stable")[:most]]

    def maps(self, wall: Wall) -> dict[str, SparseMap]:
        """The K2 response, likelihood and probability within the regions, for overlays."""
        inside = self.labels > 0
        grid, index = self.voxels.grid, self.voxels.flat_index[inside]
        return {
            "k2": SparseMap(grid, index, wall.protrusion.values.take(index)),
            "likelihood": SparseMap(grid, index, self.likelihood[inside].astype(np.float32)),
            "probability": SparseMap(grid, index, self.probability[inside].astype(np.float32)),
        }


def shape_voxels(wall: Wall, shape_feature: str) -> tuple[Voxels, np.ndarray]:
    """The voxels that bulge at all, and their K2 response or shape index."""
    if shape_feature == "k2":
        index = np.flatnonzero(wall.protrusion.values >= LEAST_PROTRUSION_HU)
        return Voxels(wall.smooth.grid, index), wall.protrusion.values.take(index).astype(float)
    hu = wall.smooth.values
    edge = wall.band() & (hu > SURFACE_HU - _EDGE_HU) & (hu < SURFACE_HU + _EDGE_HU)
    index = np.flatnonzero(np.pad(edge[1:-1, 1:-1, 1:-1], 1))
    feature = shape_index(*principal_curvatures(wall.smooth, index))
    return Voxels(wall.smooth.grid, index[feature >= LEAST_SHAPE_INDEX]), feature[feature >= LEAST_SHAPE_INDEX]


def posterior(voxels: Voxels, likelihood: np.ndarray, beta: float) -> np.ndarray:
    """Eq. 1 with the prior of eq. 15, whose potentials sum over the neighbours."""
    prior_odds = np.exp(beta * (2 * voxels.neighbour_sum(likelihood).astype(float) - NEIGHBOURS))
    return likelihood * prior_odds / (likelihood * prior_odds + 1 - likelihood)


def generate_regions(wall: Wall, model: VoxelModel, further: Sequence[Likelihood] = ()) -> Regions:
    """Ye's section 3.1. `further` likelihoods, such as distance from the rectum, join the product."""
    voxels, feature = shape_voxels(wall, model.shape_feature)
    likelihood = model.shape(feature)
    factors: list[Likelihood] = [model.intensity, near_mucosa, *further]
    for factor in factors:
        likelihood = likelihood * factor(wall, voxels)
    probability = posterior(voxels, likelihood, model.beta)
    labels = hysteresis(voxels, probability, model.low, model.high, LEAST_REGION_MM3)
    return Regions(voxels, feature, wall.smooth.values.take(voxels.flat_index), likelihood, probability, labels)


def filter_probability(regions: Regions, model: VoxelModel) -> np.ndarray:
    """Each voxel's probability when the intensity model knows its region's size; 0 outside the regions."""
    radius_mm = hemisphere_radius_mm(np.bincount(regions.labels)[regions.labels] * regions.voxels.grid.voxel_mm3)
    intensity = model.intensity.given_size(regions.hu, radius_mm)
    return posterior(regions.voxels, model.shape(regions.feature) * intensity * (regions.labels > 0), model.beta)


def filter_regions(regions: Regions, model: VoxelModel) -> Regions:
    """Ye's section 3.2: drop each region that holds no cluster of probable voxels."""
    probability = filter_probability(regions, model)
    clusters = hysteresis(regions.voxels, probability, model.filter_high / 2, model.filter_high, LEAST_REGION_MM3)
    return replace(regions, labels=regions.labels * np.isin(regions.labels, regions.labels[clusters > 0]))
