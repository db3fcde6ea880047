"""Fitting the candidate stage: Ye's voxel models, the screen, and the route for masses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PolypCADLib.candidates.bayes import VoxelModel, shape_voxels
from PolypCADLib.candidates.fitting import BETAS, LabelledVoxels, fit_voxel_model
from PolypCADLib.candidates.masses import probe_tissue
from PolypCADLib.candidates.regions import Voxels
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.surroundings import screen_features
from PolypCADLib.learning.portable import Predictor
from PolypCADLib.models.model import voxel_model_name
from PolypCADLib.research.examples import NEGATIVE, ON_POLYP_MM, Example
from PolypCADLib.research.training_estimators import boosted

_BACKGROUND_VOXELS = 30_000
_SEEDS_PER_POLYP = 3
_NEGATIVE_SEEDS = 1200
_NEGATIVE_PROBES, _HARD_PROBES = 2500, 500
MASS_MM = 28
_PROBES_PER_MASS = 400


@dataclass(frozen=True, eq=False)
class Rows:
    """Examples for one classifier."""

    x: np.ndarray
    y: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(np.concatenate([each.x for each in parts]), np.concatenate([each.y for each in parts]))


def labelled_voxels(example: Example, shape_feature: str) -> LabelledVoxels:
    """The voxels in and beside the polyps, and a slab of the others."""
    voxels, feature = shape_voxels(example.wall, shape_feature)
    labels = example.label(voxels.points, within_mm=1.0)
    in_slab = np.abs(np.arange(len(labels)) - len(labels) // 2) < _BACKGROUND_VOXELS // 2
    keep = (labels >= 0) | (in_slab & (labels == NEGATIVE))
    index = voxels.flat_index[keep]
    hu = example.wall.smooth.values.take(index)
    return LabelledVoxels(Voxels(voxels.grid, index), feature[keep], hu, labels[keep] + 1)


def fit_voxel_models(samples: dict[str, list[LabelledVoxels]]) -> dict[str, VoxelModel]:
    return {
        voxel_model_name(shape_feature, prior): fit_voxel_model(each, shape_feature, betas)
        for shape_feature, each in samples.items()
        for prior, betas in (("mrf", BETAS), ("uniform", [0.0]))
    }


def screen_rows(example: Example, seeds: Seeds, random: np.random.Generator) -> Rows:
    """Each polyp's strongest peaks, against the strongest false peaks and a sample of the rest."""
    labels = example.label(seeds.points, ON_POLYP_MM)
    false, half = np.flatnonzero(labels == NEGATIVE), _NEGATIVE_SEEDS // 2
    true = [np.flatnonzero(labels == index)[:_SEEDS_PER_POLYP] for index, _ in example.polyps()]
    chosen = np.concatenate([false[:half], random.permutation(false[half:])[:half], *true])
    return Rows(screen_features(example.wall, seeds.points[chosen], seeds.normals[chosen]), labels[chosen] >= 0)


def mass_rows(example: Example, rough: Predictor | None, random: np.random.Generator) -> Rows:
    probes = probe_tissue(example.wall)
    points = probes.chosen.points()
    labels = example.label(points, within_mm=1.0)
    true = [
        random.permutation(np.flatnonzero(labels == index))[:_PROBES_PER_MASS]
        for index, lesion in example.polyps()
        if lesion.size_mm >= MASS_MM
    ]
    # Tissue close to the lumen is rarer than the organs behind it, and far more like a mass.
    false = np.flatnonzero(labels == NEGATIVE)
    draw = random.random(len(false)) * (1 + example.wall.distance_mm.at(points[false])) ** 2
    if rough:
        draw[np.argsort(-rough.predict(probes.features[false]))[:_HARD_PROBES]] = 0
    chosen = np.concatenate([false[np.argsort(draw)[:_NEGATIVE_PROBES]], *true])
    return Rows(probes.features[chosen], labels[chosen] >= 0)


def fit_trees(rows: Sequence[Rows], trees: int) -> Predictor | None:
    """None if one of the two classes is absent."""
    joined = Rows.joined(rows)
    return boosted(joined.x, joined.y, trees=trees) if 0 < joined.y.sum() < len(joined.y) else None
