from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.candidates.bayes import VoxelModel, filter_regions, generate_regions, posterior
from PolypCADLib.candidates.fitting import LabelledVoxels, fit_intensity
from PolypCADLib.candidates.likelihoods import IntensityModel, ShapeModel, near_mucosa
from PolypCADLib.candidates.plain import PROTRUSION_HU
from PolypCADLib.candidates.regions import Voxels, hysteresis
from PolypCADLib.candidates.selection import peak_seeds
from PolypCADLib.models.model import load_model
from Testing.candidates.walls import centred_grid, wall_with


def voxels_of(mask):
    return Voxels(replace(centred_grid(), shape=mask.shape), np.flatnonzero(mask))


def test_the_likelihoods_have_their_printed_forms():
    assert ShapeModel()(np.array([185, 235, 900])) == pytest.approx([np.exp(-1), 1, 1])
    assert IntensityModel().of_any_size(np.array([40, -175])) == pytest.approx([0.82 * np.exp(-4.84), 0.18], rel=1e-3)
    assert IntensityModel().mean_hu(np.array([0.1, 0.5, 1e6])) == pytest.approx([-175, -175 + 325 / 8, 150], rel=1e-3)
    assert IntensityModel().given_size(np.array([-125.0]), np.array([0.25])) == pytest.approx(np.exp(-1))


def test_the_distance_likelihood_falls_between_its_two_shares_of_the_widest_radius():
    wall = wall_with("bare")
    index = np.rint(wall.smooth.grid.to_index([(0, 0, -14), (0, 0, -8), (0, 0, -2)])).astype(int)
    voxels = Voxels(wall.smooth.grid, np.ravel_multi_index(index.T, wall.smooth.grid.shape))
    middle = (12.5 - wall.distance_mm.at([0, 0, -8])) / 5
    assert 0 < middle < 1
    assert near_mucosa(wall, voxels) == pytest.approx([0, middle, 1])


def test_the_prior_lifts_a_voxel_among_probable_ones_and_lowers_a_lone_one():
    mask = np.zeros((5, 5, 9), bool)
    mask[1:4, 1:4, 1:4] = mask[2, 2, 7] = True
    voxels, likelihood = voxels_of(mask), np.full(28, 0.75)
    image = np.zeros(mask.shape)
    image[mask] = posterior(voxels, likelihood, beta=0.1)
    odds = 3 * np.exp(0.1 * np.array([2 * 26 * 0.75 - 26, -26]))
    assert (image[2, 2, 2], image[2, 2, 7]) == pytest.approx(odds / (1 + odds))
    assert posterior(voxels, likelihood, beta=0) == pytest.approx(likelihood)


@pytest.mark.parametrize("seed", range(3))
def test_hysteresis_and_peaks_agree_with_dense_ones(seed):
    image = np.pad(np.random.default_rng(seed).random((9, 11, 13)), 1)
    mask = image > 0.85
    voxels = voxels_of(mask)
    dense, count = ndimage.label(image >= 0.9, np.ones((3, 3, 3)))
    kept = [n for n in range(1, count + 1) if image[dense == n].max() >= 0.98 and (dense == n).sum() >= 2]
    labels = hysteresis(voxels, image[mask], 0.9, 0.98, 2)
    assert np.array_equal(labels > 0, np.isin(dense, kept)[mask])
    assert labels.max() == len(kept)
    assert np.array_equal(voxels.peaks(image[mask]), (image == ndimage.maximum_filter(image, 3))[mask])


@pytest.mark.parametrize("name", load_model().voxel_models)
def test_every_variant_ranks_the_bump_above_the_fold(name):
    wall = wall_with("bump and fold", noise_hu=20)
    seeds = peak_seeds(wall, generate_regions(wall, load_model().voxel_models[name]))
    assert np.linalg.norm(seeds.points[0] - (-12, 0, 0)) == pytest.approx(4, abs=1)


def test_a_further_likelihood_joins_the_product():
    wall, model = wall_with("hemisphere"), load_model().voxel_models["k2, uniform"]
    plain = generate_regions(wall, model)
    halved = generate_regions(wall, model, [lambda wall, voxels: np.where(voxels.points[:, 0] > 0, 0.5, 1)])
    assert halved.likelihood == pytest.approx(plain.likelihood * np.where(plain.voxels.points[:, 0] > 0, 0.5, 1))


def test_the_filter_keeps_a_polyp_and_drops_regions_of_noise():
    wall, model = wall_with("hemisphere", noise_hu=150), load_model().voxel_models["k2, mrf"]
    regions = generate_regions(wall, replace(model, low=0, high=0))
    kept = filter_regions(regions, model).labels
    assert kept[regions.feature.argmax()]
    assert len(np.unique(kept)) < len(np.unique(regions.labels)) / 2
    assert regions.feature.max() > 10 * PROTRUSION_HU


def test_bare_wall_has_no_regions():
    wall = wall_with("bare")
    assert not len(peak_seeds(wall, generate_regions(wall, VoxelModel())))


def test_em_recovers_a_known_mixture():
    random = np.random.default_rng(0)
    hu = np.where(random.random(8000) < 0.7, random.normal(30, 40, 8000), random.normal(-400, 90, 8000))
    voxels = Voxels(centred_grid(), np.arange(8000))
    fitted = fit_intensity([LabelledVoxels(voxels, hu, hu, np.arange(8000) // 100 + 1)])
    assert (fitted.core_hu, fitted.rim_hu) == pytest.approx((30, -400), abs=10)
    assert (fitted.core_delta_hu, fitted.rim_delta_hu) == pytest.approx(np.sqrt(2) * np.array([40, 90]), rel=0.1)
    assert fitted.core_weight == pytest.approx(0.7, abs=0.03)
