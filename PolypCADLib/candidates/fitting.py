"""Fitting the voxel model to labelled scans: EM for the intensities, then the cut-offs (Ye's section 2.3)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, optimize
from sklearn.mixture import GaussianMixture

from PolypCADLib.candidates.bayes import LEAST_REGION_MM3, Regions, VoxelModel, filter_probability, posterior
from PolypCADLib.candidates.likelihoods import IntensityModel, ShapeModel, hemisphere_radius_mm
from PolypCADLib.candidates.regions import Voxels, hysteresis

BETAS = (0.02, 0.05, 0.1, 0.2)
MISSED_SHARE = 0.003
"""The cut-off of generation may lose this share of the training polyps, and that of the filter three times it."""
_MARGIN = 0.8


@dataclass(frozen=True, eq=False)
class LabelledVoxels:
    """Voxels that bulge, from part of one scan."""

    voxels: Voxels
    feature: np.ndarray
    hu: np.ndarray
    polyp: np.ndarray
    """The number of the polyp that each is in, or 0."""

    def per_polyp(self, statistic: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        inside = self.polyp > 0
        numbers = np.unique(self.polyp[inside])
        return np.asarray(statistic(values[inside], self.polyp[inside], numbers) if len(numbers) else [], float)


def fit_voxel_model(samples: Sequence[LabelledVoxels], shape_feature: str, betas: Sequence[float]) -> VoxelModel:
    """Of the given weights for the prior, keep that which leaves the fewest false regions at the same sensitivity."""
    peaks = np.concatenate([each.per_polyp(ndimage.maximum, each.feature) for each in samples])
    mu = float(np.median(peaks))
    floor = min(each.feature.min(initial=mu) for each in samples)
    delta = max(np.sqrt(2 * np.mean((mu - peaks[peaks <= mu]) ** 2)), (mu - floor) / 4, 1e-3)
    start = VoxelModel(shape_feature, ShapeModel(mu, float(delta)), fit_intensity(samples))
    fits = [_with_cut_offs(samples, replace(start, beta=beta)) for beta in betas]
    return min(fits, key=lambda fit: fit[1])[0]


def fit_intensity(samples: Sequence[LabelledVoxels]) -> IntensityModel:
    """Eq. 10 by EM, with every polyp weighing the same; then eq. 11 to 13 by least squares on the polyps' means."""
    random = np.random.default_rng(0)
    polyps = [each.hu[each.polyp == number] for each in samples for number in np.unique(each.polyp[each.polyp > 0])]
    hu = np.concatenate([random.choice(each, 50) for each in polyps]).astype(float)
    mixture = GaussianMixture(2, random_state=0, reg_covar=100).fit(hu[:, None])
    rim, core = np.argsort(mixture.means_[:, 0])
    means, deltas = mixture.means_[:, 0], np.sqrt(2 * mixture.covariances_[:, 0, 0])
    model = IntensityModel(*map(float, (means[core], deltas[core], means[rim], deltas[rim], mixture.weights_[core])))

    radius_mm = hemisphere_radius_mm(np.array([len(each) for each in polyps]) * samples[0].voxels.grid.voxel_mm3)
    mean_hu = np.array([each.mean() for each in polyps])
    best = optimize.minimize_scalar(
        lambda rim_mm: np.mean((replace(model, rim_mm=rim_mm).mean_hu(radius_mm) - mean_hu) ** 2), bounds=(0.05, 4)
    )
    model = replace(model, rim_mm=float(best.x))
    return replace(model, sized_delta_hu=float(np.sqrt(2) * np.std(hu - np.repeat(model.mean_hu(radius_mm), 50)) + 1))


def _with_cut_offs(samples: Sequence[LabelledVoxels], model: VoxelModel) -> tuple[VoxelModel, int]:
    def cut_off(maps: Sequence[np.ndarray], missed: float) -> float:
        peaks = np.concatenate([s.per_polyp(ndimage.maximum, each) for s, each in zip(samples, maps, strict=True)])
        return _MARGIN * float(np.quantile(peaks[peaks > 0], missed)) if peaks.any() else 0.0

    likelihoods = [model.shape(each.feature) * model.intensity.of_any_size(each.hu) for each in samples]
    maps = [posterior(s.voxels, each, model.beta) for s, each in zip(samples, likelihoods, strict=True)]
    high = cut_off(maps, MISSED_SHARE)
    filtered, false_regions = [], 0
    for each, likelihood, probability in zip(samples, likelihoods, maps, strict=True):
        labels = hysteresis(each.voxels, probability, high / 2, high, LEAST_REGION_MM3)
        false_regions += len(np.setdiff1d(labels, labels[each.polyp > 0]))
        filtered.append(
            filter_probability(Regions(each.voxels, each.feature, each.hu, likelihood, probability, labels), model)
        )
    return replace(model, low=high / 2, high=high, filter_high=cut_off(filtered, 3 * MISSED_SHARE)), false_regions
