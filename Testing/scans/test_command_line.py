"""Through the whole command: other forms of a scan give the same findings, and a refusal is one plain message."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial import KDTree

from PolypCADLib.cli import main
from PolypCADLib.scans.reading import read_scan
from Testing.scans.dicom_writer import save, slices_of
from Testing.scans.forms import REFUSED, SAME_VOXELS, dicom, padded_with, reoriented, rescale_by_slice, small_ct, tilted


@pytest.fixture(scope="module")
def supine(demo_study):
    return read_scan(demo_study.scan_paths[0]).ct


@pytest.fixture(scope="module")
def clean(demo_result):
    return json.loads((demo_result / "findings.json").read_text("utf-8"))["scans"][0]


def detected(path, output):
    run = CliRunner().invoke(main, ["detect", str(path), "-o", str(output)], catch_exceptions=False)
    assert run.exit_code == 0, run.output
    return json.loads((output / "findings.json").read_text("utf-8"))["scans"][0]


def places_and_sizes(findings):
    return np.array([[*each["center_lps_mm"], each["size_mm"]] for each in findings])


def awkward_dicom(ct, folder):
    ct = reoriented(padded_with(ct, -3024), (0, 2, 1), (0, 2))
    return dicom(ct, folder / "Côlon 1", rescale=rescale_by_slice, PatientPosition="HFP", SpacingBetweenSlices=-3)


@pytest.mark.parametrize("write", [awkward_dicom, SAME_VOXELS["mirrored sagittal NIfTI"]], ids=["DICOM", "NIfTI"])
def test_another_form_gives_the_same_findings(write, supine, clean, tmp_path):
    found = detected(write(supine, tmp_path), tmp_path / "result")
    assert any(each["marked"] for each in clean["findings"])
    np.testing.assert_allclose(places_and_sizes(found["findings"]), places_and_sizes(clean["findings"]), atol=0.5)
    assert [each["marked"] for each in found["findings"]] == [each["marked"] for each in clean["findings"]]
    assert (found["position"], found["warnings"]) == (clean["position"], clean["warnings"])


@pytest.mark.parametrize(
    ("write", "warning"),
    [
        (lambda ct, folder: dicom(tilted(ct, 12), folder), "gantry tilt of 12.0"),
        (lambda ct, folder: save([each for k, each in enumerate(slices_of(ct)) if k % 5 != 2], folder), "uneven"),
    ],
    ids=["tilt", "uneven steps"],
)
def test_irregular_slices_leave_the_polyps_in_place(write, warning, supine, clean, demo_study, tmp_path):
    found = detected(write(supine, tmp_path / "dicom"), tmp_path / "result")
    assert any(warning in each for each in found["warnings"])
    before, after = (places_and_sizes(each for each in scan["findings"] if each["marked"]) for scan in (clean, found))
    centers = np.array([each.center_lps_mm for each in demo_study.lesions if each.scan == 1])
    was, now = (rows[KDTree(rows[:, :3]).query(centers)[1]] for rows in (before, after))
    assert np.linalg.norm(now[:, :3] - was[:, :3], axis=1).max() < 2
    assert now[:, 3] == pytest.approx(was[:, 3], abs=2)
    assert found["position"] == clean["position"]


@pytest.mark.parametrize("form", ["truncated scan.mha", "two reconstructions", "too large"])
def test_a_refusal_is_one_plain_message_and_no_result(form, tmp_path):
    (tmp_path / "scan").mkdir()
    write, cause = REFUSED[form]
    command = ["detect", write(small_ct(), tmp_path / "scan"), "-o", tmp_path / "result"]

    run = subprocess.run(
        [sys.executable, "-c", "from PolypCADLib.cli import main; main()", *command], capture_output=True, text=True
    )

    assert run.returncode == 1
    assert re.fullmatch(f"Error: .*{cause}.*\n", run.stdout + run.stderr)
    assert not (tmp_path / "result" / "findings.json").exists()
