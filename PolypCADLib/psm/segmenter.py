"""The probabilistic segmenter of Lu's section 2.1."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from PolypCADLib.candidates.patches import Reading
from PolypCADLib.candidates.selection import Scorer, Seeds
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.kernels import side_by_side
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.psm.boundary import parse_boundary
from PolypCADLib.psm.curves import Curves, trace_curves
from PolypCADLib.psm.interior import interior_features, interior_probability
from PolypCADLib.psm.solid import Enclosure, Solid, enclose
from PolypCADLib.psm.tip import find_tips
from PolypCADLib.psm.unrolled import interior_of, read_unrolled

_BATCH = 16
_WORTH_WINDOWS = 0.05
"""The costly windows are scored only where the wall network gives a polyp this chance."""


@dataclass(frozen=True, eq=False)
class Contour:
    """One candidate's segmentation on the mucosa. Arrays are (curve, step) or (curve)."""

    tip: np.ndarray
    normal: np.ndarray
    points: np.ndarray
    interior: np.ndarray
    turn_rad: np.ndarray
    boundary_mm: np.ndarray
    confidence: np.ndarray
    readings: tuple[Reading, ...]
    """The wall network's, at the seed and at the tip. Empty without that network."""

    def enclosure(self, wall: Wall) -> Enclosure:
        return enclose(wall, self.points, self.interior, self.boundary_mm, self.normal)


@dataclass(frozen=True, eq=False)
class Outline(Contour):
    enclosed: Enclosure
    probability: np.ndarray
    """Of each enclosed voxel."""
    solid: Solid


@dataclass(frozen=True)
class ContourFinder:
    """The three learned stages."""

    tip: Scorer
    interior: Scorer
    boundary: Scorer
    network: ConvolutionalNetwork | None = field(default=None, kw_only=True)
    """The wall network, which gives a second interior probability."""

    def contours(self, wall: Wall, seeds: Seeds) -> list[Contour]:
        batches = (partial(self._batch, wall, seeds[start : start + _BATCH]) for start in range(0, len(seeds), _BATCH))
        return [contour for batch in side_by_side(*batches) for contour in batch]

    def _batch(self, wall: Wall, seeds: Seeds) -> list[Contour]:
        readings: list[Reading] = []
        if self.network:
            at_seeds = read_unrolled(self.network, wall, seeds)
            curves = trace_curves(wall, find_tips(wall, seeds, self.tip, interior_of(at_seeds)))
            readings = [at_seeds, at_tips := read_unrolled(self.network, wall, curves.tips)]
            interior = interior_of(at_tips)
            if (likely := at_tips.scores > _WORTH_WINDOWS).any():
                interior[likely] = (interior[likely] + self._from_windows(wall, curves[likely])) / 2
        else:
            curves = trace_curves(wall, find_tips(wall, seeds, self.tip))
            interior = self._from_windows(wall, curves)
        parsed = parse_boundary(curves, interior, self.boundary)
        tips, read = curves.tips, [tuple(each[n : n + 1] for each in readings) for n in range(len(seeds))]
        columns = tips.points, tips.normals, curves.points(), interior, curves.turn_rad, *parsed, read
        return [Contour(*each) for each in zip(*columns, strict=True)]

    def _from_windows(self, wall: Wall, curves: Curves) -> np.ndarray:
        return interior_probability(interior_features(wall, curves), self.interior)


@dataclass(frozen=True)
class Segmenter(ContourFinder):
    voxel: Scorer

    def __call__(self, wall: Wall, seeds: Seeds) -> list[Outline]:
        outlines = []
        for contour in self.contours(wall, seeds):
            enclosed = contour.enclosure(wall)
            probability = self.voxel(enclosed.features)
            solid = enclosed.solid(probability)
            outlines.append(Outline(**vars(contour), enclosed=enclosed, probability=probability, solid=solid))
        return outlines
