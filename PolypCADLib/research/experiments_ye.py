"""Ye and Slabaugh's experiments: three ways to generate candidates, their overlap, and the filter's two priors."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from PolypCADLib.candidates.bayes import LEAST_REGION_MM3, Regions, filter_probability, generate_regions
from PolypCADLib.candidates.regions import hysteresis
from PolypCADLib.models.model import Model, voxel_model_name
from PolypCADLib.research.examples import NEGATIVE, Example

SENSITIVITY = 0.95
"""The paper compares its methods at this sensitivity."""
_K2_ALONE_HU = 40
_GENERATORS = {"Bayesian, K2 and intensity": 124, "K2 alone": 228, "Bayesian, shape index and intensity": 1421}
_FILTERS = {"MRF prior": 0.24, "Uniform prior": 0.16}


@dataclass
class _Tally:
    """The strongest region on each polyp, and the strength of each false region."""

    polyps: list[float] = field(default_factory=list)
    false: list[float] = field(default_factory=list)
    overlaps: list[float] = field(default_factory=list)

    def add(self, example: Example, regions: Regions, strength: np.ndarray, place: np.ndarray) -> None:
        inside = regions.labels > 0
        labels, place, strength = regions.labels[inside], place[inside], strength[inside]
        numbers = np.setdiff1d(labels, labels[place != NEGATIVE])
        self.false += list(ndimage.maximum(strength, labels, numbers)) if len(numbers) else []
        for index, lesion in example.polyps():
            on_it = np.flatnonzero(place == index)
            self.polyps.append(strength[on_it].max(initial=-1))
            if len(on_it) and lesion.mask is not None:
                peak = on_it[strength[on_it].argmax()]
                points = regions.voxels.points[inside][(labels == labels[peak]) & (strength >= strength[peak] / 2)]
                true_voxels = lesion.mask.values.sum() * lesion.mask.grid.voxel_mm3 / regions.voxels.grid.voxel_mm3
                self.overlaps.append(2 * np.count_nonzero(lesion.mask.at(points)) / (len(points) + true_voxels))

    def cut(self) -> float:
        return max(float(np.quantile(self.polyps, 1 - SENSITIVITY, method="lower")), 0)

    def false_at_cut(self) -> int:
        return int(np.count_nonzero(np.array(self.false) >= self.cut()))


@dataclass
class YeExperiments:
    model: Model
    scans: int = 0
    tallies: dict[str, _Tally] = field(default_factory=lambda: {name: _Tally() for name in _GENERATORS | _FILTERS})

    def add(self, example: Example) -> None:
        self.scans += 1
        mrf, uniform = (self.model.voxel_models[voxel_model_name("k2", prior)] for prior in ("mrf", "uniform"))
        bayes, k2_alone, by_index, with_mrf, with_uniform = self.tallies.values()
        regions = generate_regions(example.wall, mrf)
        place = example.label(regions.voxels.points, within_mm=1.0)
        bayes.add(example, regions, regions.probability, place)
        labels = hysteresis(regions.voxels, regions.feature, _K2_ALONE_HU, _K2_ALONE_HU, LEAST_REGION_MM3)
        plain = replace(regions, labels=labels)
        k2_alone.add(example, plain, regions.feature, place)
        with_mrf.add(example, plain, filter_probability(plain, mrf), place)
        with_uniform.add(example, plain, filter_probability(plain, uniform), place)
        regions = generate_regions(example.wall, self.model.voxel_models[voxel_model_name("shape-index", "mrf")])
        by_index.add(example, regions, regions.probability, example.label(regions.voxels.points, within_mm=1.0))

    def tables(self) -> dict[str, list[dict[str, object]]]:
        unfiltered = max(self.tallies["K2 alone"].false_at_cut(), 1)
        return {
            "Candidate generation (Ye, table 1 and figure 5)": [
                {
                    "Method": name,
                    "Sensitivity": round(float(np.mean(np.array(tally.polyps) >= tally.cut())), 3),
                    "False regions per scan": round(tally.false_at_cut() / self.scans),
                    "In the paper": published,
                    "Mean Dice": round(float(np.mean(tally.overlaps)), 2) if tally.overlaps else None,
                }
                for name, published in _GENERATORS.items()
                for tally in [self.tallies[name]]
            ],
            "Filtering the regions of K2 alone, at the same sensitivity (Ye, figures 6 and 7)": [
                {
                    "Prior": name,
                    "Share of false regions removed": round(1 - self.tallies[name].false_at_cut() / unfiltered, 2),
                    "In the paper": published,
                }
                for name, published in _FILTERS.items()
            ],
        }
