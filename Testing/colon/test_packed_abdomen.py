"""The colon stage on tagged patients, whose small bowel and stomach lie against the colon."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.errors import Refusal
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.scan import UNSCANNED_HU, Scan
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.simulation.body import SMALL_BOWEL, STOMACH
from PolypCADLib.simulation.cohorts import ADEQUATE_SETTINGS, DEVELOPMENT_SEEDS
from PolypCADLib.simulation.insertion import insert_into
from PolypCADLib.simulation.patient import simulate_patient
from Testing.benchmarks.colon_metrics import measure_lumen, measure_path
from Testing.colon.tubes import COURSE, Abdomen

SETTINGS = replace(
    ADEQUATE_SETTINGS,
    positions=("prone",),
    polyps=(0, 0),
    masses=0,
    tagged_share=1,
    tagging_hu=(700, 700),
    collapse_share=0,
    open_valve_fraction=0,
    redundancy=(0, 0),
    matrix=352,
    pixel_mm=(0.98, 0.98),
    slice_mm=(1.25,),
    noise_hu=(50, 50),
)


@pytest.fixture(scope="module")
def patient():
    simulated = next(simulate_patient(DEVELOPMENT_SEEDS[21_000], SETTINGS))
    colon = find_colon(simulated.scan)
    return simulated, colon, describe_colon(colon)


def build_scan(hu, spacing_mm=1.0):
    noisy = ndimage.gaussian_filter(hu, 0.7 / spacing_mm) + np.random.default_rng(0).normal(0, 15, hu.shape)
    return Scan(Volume(np.maximum(noisy, -1024).astype(np.int16), Grid(hu.shape, np.full(3, spacing_mm), np.zeros(3))))


def test_the_simulated_small_bowel_holds_contrast_and_touches_the_colon(patient):
    simulated = patient[0]
    labels, hu = simulated.other_bowel.values, resample_onto(simulated.scan.ct, simulated.lumen.grid).values
    near_colon = ndimage.maximum_filter(simulated.lumen.values, 7)
    voxel_ml = simulated.lumen.grid.voxel_mm3 / 1000
    assert np.sum((labels == SMALL_BOWEL) & (hu > 250)) * voxel_ml > 100
    assert np.sum((labels == SMALL_BOWEL) & near_colon) * voxel_ml > 10
    assert np.sum((labels == STOMACH) & near_colon) > 0


def test_the_lumen_holds_the_colon_and_no_other_bowel(patient):
    metrics = measure_lumen(patient[0], patient[1].lumen)
    assert metrics["other_bowel_ml"] < 5
    assert metrics["omitted_ml"] < 5


def test_the_path_crosses_no_wall_and_nothing_is_warned_of(patient):
    simulated, colon, anatomy = patient
    metrics = measure_path(simulated, anatomy.centreline)
    assert metrics["crossing_count"] == 0
    assert metrics["followed_fraction"] > 0.97
    assert (colon.warnings, anatomy.warnings) == ((), ())


def test_the_valve_and_the_tube_are_found(patient):
    simulated, _, anatomy = patient
    centers = {mimic.kind: np.array(mimic.center_lps_mm) for mimic in simulated.mimics}
    assert np.linalg.norm(anatomy.valve.center_lps_mm - centers["valve"]) < 15
    assert np.linalg.norm(anatomy.rectal_tube.axis_lps_mm - centers["tube"], axis=1).min() < 8


def test_the_lumen_given_back_as_a_mask_gives_the_same_lumen_and_path(patient):
    simulated, colon, anatomy = patient
    again = find_colon(simulated.scan, colon.lumen)
    changed = resample_onto(again.lumen, colon.lumen.grid).values != colon.lumen.values
    assert changed.sum() < 0.002 * colon.lumen.values.sum()
    assert describe_colon(again).centreline.along_mm[-1] == pytest.approx(anatomy.centreline.along_mm[-1], abs=10)


def test_little_ileum_enters_a_redundant_colon_through_an_open_valve():
    settings = replace(SETTINGS, open_valve_fraction=1, redundancy=(0, 1))
    simulated = next(simulate_patient(DEVELOPMENT_SEEDS[21_000], settings))
    metrics = measure_lumen(simulated, find_colon(simulated.scan).lumen)
    assert metrics["other_bowel_ml"] < 30
    assert metrics["omitted_ml"] < 5


def test_small_bowel_inserted_into_the_real_scan_stays_out(real_scan):
    settings = replace(
        SETTINGS, positions=("supine",), diminutive_polyps=(0, 0), stool=(0, 0), fluid_share=(0.05, 0.05)
    )
    simulated = insert_into(real_scan, find_colon(real_scan), DEVELOPMENT_SEEDS[21_001], settings)
    assert np.count_nonzero(simulated.other_bowel.values) * simulated.lumen.grid.voxel_mm3 > 200_000
    metrics = measure_lumen(simulated, find_colon(simulated.scan).lumen)
    assert metrics["other_bowel_ml"] < 30
    assert metrics["omitted_ml"] < 30


def test_a_wall_of_1_mm_between_gas_and_contrast_survives_cleansing():
    z, y, x = np.indices((110, 70, 110)).astype(float)
    first_mm, second_mm = np.hypot(y - 35, x - 36), np.hypot(y - 35, x - 70)
    first, second = (first_mm < 22) & (np.abs(z - 55) < 48), (second_mm < 24) & (first_mm > 23) & (np.abs(z - 55) < 48)
    scan = build_scan(np.where(first | second, np.where(second & (y > 20), 750.0, -1000.0), 40.0))
    lumen = find_colon(scan, Volume(first | second, scan.ct.grid)).lumen
    assert lumen.at([(38, 40, 55), (72, 40, 55)]).all()
    across_wall = np.moveaxis(np.mgrid[52:64, 30:44, 20:90], 0, -1)
    assert not lumen.at(across_wall).all(axis=0).any()


def test_a_hollow_sphere_is_rejected():
    radius_mm = 2 * np.linalg.norm(np.indices((100, 100, 100)) - 50, axis=0)
    with pytest.raises(Refusal, match=r"not look like a CT colonography.*not a tube"):
        find_colon(build_scan(np.where((radius_mm > 45) & (radius_mm < 90), 40.0, -1000.0), 2.0))


def test_a_head_in_its_holder_is_rejected():
    z, y, x = 2 * (np.indices((90, 130, 130)) - np.array([45, 65, 65])[:, None, None, None])
    head, holder = np.sqrt((x / 75) ** 2 + (y / 92) ** 2 + (z / 110) ** 2), np.hypot(x, y + 5)
    hu = np.where(head < 1, np.where((head > 0.86) & (head < 0.94), 1100.0, 35.0), -1000.0)
    hu[(holder > 112) & (holder < 126)] = 80
    hu[np.sqrt((np.abs(x) - 25) ** 2 + (y + 55) ** 2 + (z + 30) ** 2) < 16] = -1000
    with pytest.raises(Refusal, match="not look like a CT colonography"):
        find_colon(build_scan(hu, 2.0))


def test_a_tilted_volume_gives_the_same_colon_whatever_its_padding():
    ct = Abdomen().colon().scan().ct
    narrow = ct.values[:, :, 30:].astype(np.float32)  # the scan cuts the ascending colon
    tilted = ndimage.rotate(narrow, 12, axes=(0, 2), order=0, cval=UNSCANNED_HU).astype(np.int16)
    grid = replace(ct.grid, shape=tilted.shape)
    marked, padded = (find_colon(Scan(Volume(hu, grid))) for hu in (tilted, np.maximum(tilted, -1024)))
    expected_count = np.count_nonzero(resample_onto(find_colon(Scan(ct)).lumen, ct.grid).values[:, :, 30:])
    assert marked.lumen.values.sum() == pytest.approx(expected_count, rel=0.05)
    assert padded.lumen.values.sum() == pytest.approx(marked.lumen.values.sum(), rel=0.01)
    assert "field-of-view" in {warning.kind for warning in padded.quality_warnings}


def test_loops_as_dense_as_the_pools_stay_out():
    loops = [[(-40 + 19 * row, -30, 20), (-40 + 19 * row, -15, 120)] for row in range(5)]
    abdomen = Abdomen()
    for loop in loops:
        abdomen.tube(loop, 8, hu=700)
    for start in range(len(COURSE) - 1):
        abdomen.tube(COURSE[start : start + 2], 23, hu=40, folded=False)
    scan = abdomen.colon().flood(((-130, -10, 0), (140, 80, 330)), 700).scan()
    lumen = find_colon(scan).lumen
    assert lumen.at(COURSE).all()
    assert not lumen.at([loop[1] for loop in loops]).any()
