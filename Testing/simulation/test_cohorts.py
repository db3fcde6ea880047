import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner

from PolypCADLib.cli import main
from PolypCADLib.errors import Refusal
from PolypCADLib.results.cohort import read_cohort
from PolypCADLib.results.truth import read_truth
from PolypCADLib.scans.images import read_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.simulation import cohorts
from PolypCADLib.simulation.lesions import plan_lesions
from PolypCADLib.simulation.settings import Settings

ONE_SMALL_SCAN = ["--small", "--seed", "3", "--position", "prone", "--polyps", "2", "2", "--masses", "0"]


def simulate(folder, *options):
    return CliRunner().invoke(main, ["simulate", "-o", str(folder), *options])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    for name, options in (("nrrd", []), ("dicom", ["--dicom"])):
        result = simulate(folder / name, *ONE_SMALL_SCAN, *options)
        assert result.exit_code == 0, result.output
    return folder


def test_dicom_and_nrrd_hold_the_same_scan_and_truth(written):
    nrrd, dicom = (read_scan(read_cohort(written / name / "cohort.csv")[0].scans[0]).ct for name in ("nrrd", "dicom"))
    assert np.array_equal(nrrd.values, dicom.values)
    assert nrrd.grid.to_lps(nrrd.grid.shape) == pytest.approx(dicom.grid.to_lps(dicom.grid.shape), abs=1e-3)
    assert (written / "nrrd" / "truth.csv").read_bytes() == (written / "dicom" / "truth.csv").read_bytes()
    lesions = read_truth(written / "nrrd" / "truth.csv").lesions
    assert sum(lesion.size_mm >= 6 for lesion in lesions) == 2
    lumen = read_volume(next(written.glob("nrrd/*/truth/1-prone-lumen.nrrd")))
    assert np.median(nrrd.at(lumen.points())) < -900
    assert all(lumen.around(lesion.tip_lps_mm, 2).values.any() for lesion in lesions)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_dicom_conforms(written):
    checked = subprocess.run(["dciodvfy", next(written.glob("dicom/*/*/0007.dcm"))], capture_output=True, text=True)
    assert "CTImage" in checked.stderr
    assert "Error" not in checked.stderr


def test_an_earlier_cohort_is_not_overwritten(written):
    before = (written / "nrrd" / "truth.csv").read_bytes()
    result = simulate(written / "nrrd", "--small")
    assert result.exit_code == 1
    assert "already holds cohort.csv" in result.output
    assert (written / "nrrd" / "truth.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--patients 0", "from 1 to"),
        ("--seed -1", "seed of 0 or more"),
        ("--polyps 5 2", "lower end first"),
        ("--noise-hu nan 30", "noise_hu must lie"),
        ("--tagged-share 80", "from 0 to 1"),
        ("--test-cohort --patients 2", "is fixed"),
        ("--position prone " * 4, "at most 3"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, cause):
    result = simulate(tmp_path / "out", *options.split())
    assert result.exit_code == 1
    assert cause in result.output
    assert not (tmp_path / "out").exists()


def test_an_unknown_family_is_refused():
    with pytest.raises(Refusal, match="families from"):
        Settings(families=("round",))


def test_no_two_cohorts_share_a_patient():
    ranges = [cohorts.TRAINING_SEEDS, cohorts.DEVELOPMENT_SEEDS, cohorts.TEST_SEEDS]
    ranges += [cohorts.cohort_seeds(seed, 1_000_000) for seed in (0, 1)]
    assert all(one.stop <= other.start for one, other in pairwise(ranges))


def test_the_test_settings_plan_the_stated_mix():
    rng = np.random.default_rng(0)
    plans = [plan for _ in range(200) for plan in plan_lesions(rng, cohorts.TEST_SETTINGS)]
    polyps = [plan for plan in plans if 6 <= plan.form.size_mm <= 30]
    assert len(polyps) / 200 * len(cohorts.TEST_SEEDS) > 300
    assert np.mean([plan.form.size_mm <= 7 for plan in polyps]) > 1 / 3
    assert np.mean([plan.shape == "flat" for plan in polyps]) > 1 / 4
    assert np.mean([plan.wetness == "under" for plan in polyps]) * cohorts.TEST_SETTINGS.tagged_share > 0.1


def test_the_demo_shows_four_clear_polyps_in_both_positions(demo_study):
    assert len(demo_study.scan_paths) == 2
    assert sorted((lesion.scan, lesion.lesion) for lesion in demo_study.lesions) == [
        (scan, name) for scan in (1, 2) for name in "1234"
    ]
    assert all(lesion.size_mm >= 8 and not lesion.submerged for lesion in demo_study.lesions)
    assert len({lesion.segment for lesion in demo_study.lesions}) >= 3
