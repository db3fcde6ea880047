from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.colon.colon import Colon
from PolypCADLib.errors import Refusal
from PolypCADLib.scans.scan import UNSCANNED_HU, Scan
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.simulation import measures
from PolypCADLib.simulation.insertion import insert_into
from PolypCADLib.simulation.settings import Settings

BARE = Settings(polyps=(0, 0), diminutive_polyps=(0, 0), masses=0, stool=(0, 0), tagged_share=0, fluid_share=(0, 0))
POLYPS = replace(BARE, polyps=(8, 8), size_mm=(9, 13), families=("cap",))
BLUR_MM, TISSUE_NOISE_HU, RADIUS_MM = 0.75, 40, 20


def colon_of(scan, lumen):
    return Colon(scan.ct, scan.ct, lumen, lumen, None, "unknown")


@pytest.fixture(scope="module")
def ground():
    """A capsule of gas along z, made without the simulator, with known blur and noise."""
    grid = Grid((260, 150, 150), np.full(3, 0.8), np.array([-59.6, -59.6, -103.6]))
    z, y, x = np.meshgrid(*((np.arange(size) - (size - 1) / 2) * 0.8 for size in grid.shape), indexing="ij")
    beyond = np.sqrt((x - 3) ** 2 + y**2 + np.maximum(np.abs(z) - 60, 0) ** 2) - RADIUS_MM
    gas = ndimage.gaussian_filter(np.clip(0.5 - beyond / 0.8, 0, 1), np.sqrt((BLUR_MM / 0.8) ** 2 - 1 / 12))
    noise = np.random.default_rng(0).normal(size=grid.shape) * TISSUE_NOISE_HU * (1 - 0.6 * gas)
    scan = Scan(Volume(np.rint(-985 * gas + noise).clip(-1024).astype(np.int16), grid))
    return scan, colon_of(scan, Volume(beyond < 0, grid))


def test_blur_and_noise_are_measured(ground):
    assert measures.edge_blur_mm(ground[1]) == pytest.approx(BLUR_MM, abs=0.06)
    assert measures.noise_hu(ground[1]) == pytest.approx(TISSUE_NOISE_HU, rel=0.05)
    assert measures.gas_hu(ground[1]) == pytest.approx((-985, 16), abs=1)


def test_inserting_nothing_changes_nothing(ground):
    assert np.array_equal(insert_into(*ground, 0, BARE).scan.ct.values, ground[0].ct.values)


def test_polyps_add_their_volume_with_the_scans_noise_and_no_seam(ground):
    scan, original = ground[0], ground[0].ct.values.copy()
    inserted = insert_into(*ground, 1, POLYPS)
    assert np.array_equal(scan.ct.values, original)
    assert len(inserted.lesions) == 8
    added = Volume(inserted.scan.ct.values - original, scan.ct.grid)
    residuals = []
    for lesion in inserted.lesions:
        hu = inserted.details[lesion.lesion].hu
        total = added.around(lesion.center_lps_mm, lesion.size_mm / 2 + 2.5).values.sum() / (hu + 985)
        assert total == pytest.approx(lesion.mask.values.sum(), rel=0.15)
        inner = lesion.mask.grid.to_lps(np.argwhere(ndimage.binary_erosion(lesion.mask.values, iterations=3)))
        residuals += list(inserted.scan.ct.at(inner) - hu)
        foot = np.array(lesion.center_lps_mm) - [3, 0, np.clip(lesion.center_lps_mm[2], -60, 60)]
        foot = lesion.center_lps_mm + foot * (RADIUS_MM / np.linalg.norm(foot) - 1)
        assert -45 < inserted.scan.ct.around(foot, 0.1).values.mean() < 130
    assert abs(np.mean(residuals)) < 20
    assert np.std(residuals) == pytest.approx(TISSUE_NOISE_HU, rel=0.3)


def test_polyps_are_as_blurred_as_the_wall(ground):
    inserted = insert_into(*ground, 2, replace(POLYPS, size_mm=(16, 20)))
    new_surface = ndimage.binary_erosion(ground[1].lumen.values, iterations=4) & inserted.lumen.values
    blur_mm = measures.edge_blur_mm(colon_of(inserted.scan, Volume(new_surface, inserted.lumen.grid)))
    assert blur_mm.mean() == pytest.approx(BLUR_MM, abs=0.1)


@pytest.mark.parametrize("widening", [-0.3, 0.5])
def test_warps_change_the_width_and_map_back(ground, widening):
    settings = replace(POLYPS, polyps=(3, 3), widening=(widening,) * 2, mirrored_share=1, magnification=(1.1, 1.1))
    inserted = insert_into(*ground, 3, settings, allowed=lambda lps: lps[:, 0] > 8)
    growth = inserted.lumen.values.sum() / ground[1].lumen.values.sum()
    assert growth > 1.25 if widening > 0 else growth < 0.8
    assert ground[1].lumen.at(inserted.to_original(inserted.lumen.points()[::10])).mean() > 0.97
    assert len(inserted.lesions) == 3
    assert (inserted.to_original([lesion.center_lps_mm for lesion in inserted.lesions])[:, 0] > 5).all()


def test_a_pool_has_its_density_and_a_meniscus(ground):
    wet = replace(BARE, tagged_share=1, tagging_hu=(600, 600), fluid_share=(0.5, 0.5), positions=("prone",))
    inserted = insert_into(*ground, 4, wet)
    ct = inserted.scan.ct.values[110:150].mean(axis=0)
    top = [np.flatnonzero((ct[:, column] > -200) & ground[1].lumen.values[130, :, column]) for column in range(150)]
    middle = top[78].max()
    assert 500 < ct[middle - 3, 78] < 700
    assert ct[middle + 3, 78] < -900
    edge = np.flatnonzero(ground[1].lumen.values[130, middle + 1])[0]
    assert ct[middle + 1, edge + 1] > ct[middle + 1, 78] + 150


def test_degrading_thickens_slices_adds_noise_and_keeps_gaps(ground):
    values = ground[0].ct.values.copy()
    values[200:215] = UNSCANNED_HU
    scan = Scan(Volume(values, ground[0].ct.grid))
    lumen = Volume(ground[1].lumen.values & (values > UNSCANNED_HU), scan.ct.grid)
    settings = replace(POLYPS, degraded_share=1, slice_mm=(2.5,), noise_hu=(80, 80))
    ct = insert_into(scan, colon_of(scan, lumen), 5, settings).scan.ct
    assert ct.grid.spacing_mm[0] == pytest.approx(2.4)
    assert ct.values[10:60, 20:40, 50:100].std() == pytest.approx(80, rel=0.2)
    assert np.array_equal(ct.values < -1024, values[::3] == UNSCANNED_HU)


def test_nothing_grows_on_a_rectal_tube(ground):
    points = ground[0].ct.grid.to_lps(np.moveaxis(np.indices(ground[0].ct.grid.shape), 0, -1))
    from_tube = np.hypot(points[..., 0] - 3, points[..., 1])
    tube = ndimage.gaussian_filter(((np.abs(from_tube - 4) < 1) & (points[..., 2] < 10)).astype(float), 0.8)
    values = (ground[0].ct.values + 1000 * tube * ground[1].lumen.values).astype(np.int16)
    scan = Scan(Volume(values, ground[0].ct.grid))
    settings = replace(POLYPS, polyps=(20, 20), size_mm=(6, 7))
    lesions = insert_into(
        scan, colon_of(scan, ground[1].lumen), 6, settings, lambda lps: abs(lps[:, 2] + 25) < 30
    ).lesions
    assert len(lesions) >= 15
    assert min(np.hypot(each.center_lps_mm[0] - 3, each.center_lps_mm[1]) for each in lesions) > 14


def test_a_colon_without_gas_is_refused(ground):
    empty = Volume(np.zeros_like(ground[1].lumen.values), ground[1].lumen.grid)
    with pytest.raises(Refusal, match="too little gas"):
        insert_into(ground[0], colon_of(ground[0], empty), 0, POLYPS)
