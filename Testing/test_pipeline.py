import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from PolypCADLib import pipeline
from PolypCADLib.cli import main
from PolypCADLib.errors import Refusal
from PolypCADLib.models.model import load_model
from PolypCADLib.research.froc import NO_LESION, hit_lesions
from PolypCADLib.research.recipe import ADENOMA_LPS_MM
from PolypCADLib.results.folder import read_findings
from PolypCADLib.results.options import Options
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.cohorts import SMALL_SETTINGS
from PolypCADLib.simulation.demo import DEMO_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient


def marked(findings):
    return [each for each in findings if each.marked]


def hits(findings, lesions):
    return hit_lesions([each.center_lps_mm for each in findings], lesions)


@pytest.fixture(scope="module")
def supine(demo_study):
    return read_scan(demo_study.scan_paths[0]), [each for each in demo_study.lesions if each.scan == 1]


def test_the_real_adenoma_comes_out_on_top(real_result):
    (scan,) = json.loads((real_result / "findings.json").read_bytes())["scans"]
    top = scan["findings"][0]
    assert np.linalg.norm(top["center_lps_mm"] - ADENOMA_LPS_MM) < 6
    assert (top["marked"], top["segment"]) == (True, "sigmoid")
    assert top["size_mm"] == pytest.approx(19, abs=4)
    assert top["probability"] == max(each["probability"] for each in scan["findings"])
    assert len(scan["findings"]) <= 150
    assert sum(each["marked"] for each in scan["findings"]) <= 4
    assert any("86 slices are missing" in warning for warning in scan["warnings"])


def test_each_demo_polyp_is_marked_once_and_measured_in_both_positions(demo_study, demo_result):
    for number, findings in enumerate(read_findings(demo_result), 1):
        lesions = [each for each in demo_study.lesions if each.scan == number]
        hit = hits(marked(findings), lesions)
        assert sorted(hit[hit != NO_LESION]) == list(range(len(lesions)))
        assert np.count_nonzero(hit == NO_LESION) <= 2
        for finding, index in zip(marked(findings), hit, strict=True):
            assert finding.size_interval_mm[0] < finding.size_mm < finding.size_interval_mm[1]
            assert len(finding.evidence) == 5
            assert index == NO_LESION or finding.size_mm == pytest.approx(lesions[index].size_mm, abs=2)


def test_the_command_finds_the_same_on_one_thread_and_imports_nothing_heavy(demo_study, demo_result, tmp_path):
    script = (
        "import sys; from PolypCADLib.cli import main; main(standalone_mode=False);"
        "print(sorted({'sklearn', 'matplotlib', 'pydicom', 'vtk'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "detect", demo_study.scan_paths[0], "-o", tmp_path]
    threads = dict.fromkeys(("POLYPCAD_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    run = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True, check=True)
    assert run.stdout.splitlines()[-1] == "[]"
    ours, theirs = (read_findings(folder)[0] for folder in (tmp_path, demo_result))
    assert [each.center_lps_mm for each in ours] == [each.center_lps_mm for each in theirs]
    assert [each.size_mm for each in ours] == [each.size_mm for each in theirs]
    assert [each.probability for each in ours] == [each.probability for each in theirs]


@pytest.mark.parametrize(
    "options",
    [
        Options(classifier="milrvm", prior="uniform", ye_filter=True),
        Options(classifier="size-gated", shape_feature="shape-index", rank_by="size"),
        Options(classifier="shape-gated"),
    ],
)
def test_the_papers_variants_find_the_demo_polyps(supine, options):
    scan, lesions = supine
    findings = pipeline.examine(scan, load_model(), options).findings
    likely = sorted(findings, key=lambda each: -each.probability)[:6]
    assert set(hits(likely, lesions)) >= set(range(len(lesions)))
    key = {"size": lambda each: -each.size_mm, "probability": lambda each: -each.probability}[options.rank_by]
    assert marked(findings) == sorted(marked(findings), key=key)


@pytest.mark.parametrize("family", ["bulky", "ring", "carpet"])
def test_a_cancer_or_a_carpet_is_marked_as_one_mass(family):
    settings = replace(DEMO_SETTINGS, positions=("supine",), polyps=(0, 0), masses=1, mass_families=(family,))
    (simulated,) = simulate_patient(800_500, settings)
    findings = marked(pipeline.examine(simulated.scan, load_model()).findings)
    on_it = [each for each, hit in zip(findings, hits(findings, simulated.lesions), strict=True) if hit == 0]
    assert [each.shape for each in on_it] == ["mass"]
    assert on_it[0].size_mm == pytest.approx(simulated.lesions[0].size_mm, rel=0.3)


def test_nothing_is_marked_at_the_edge_of_a_gap(supine):
    scan, lesions = supine
    hu, middle = scan.ct.values.copy(), scan.ct.grid.shape[0] // 2
    hu[middle : middle + 8] = UNSCANNED_HU
    findings = pipeline.examine(replace(scan, ct=Volume(hu, scan.ct.grid)), load_model()).findings
    false = [each for each, hit in zip(findings, hits(findings, lesions), strict=True) if hit == NO_LESION]
    slices = [scan.ct.grid.to_index(each.center_lps_mm)[0] for each in marked(false)]
    assert findings
    assert not [each for each in slices if middle - 4 < each < middle + 12]


def test_a_scan_with_no_distended_colon_is_refused(supine, tmp_path):
    scan, _ = supine
    ct = scan.ct.values.copy()
    ct[:, 20:-20, 20:-20] = ct[:, 20:-20, 20:-20].clip(-100, 60)
    write_volume(Volume(ct, scan.ct.grid), tmp_path / "a.nrrd", compress=False)
    run = CliRunner().invoke(main, ["detect", str(tmp_path / "a.nrrd"), "-o", str(tmp_path / "out")])
    assert run.exit_code == 1
    assert "distended colon" in run.output
    assert not (tmp_path / "out" / "findings.json").exists()


def test_a_click_outlines_the_polyp_as_detection_does(demo_result):
    found = read_findings(demo_result)[0][0]
    clicked = pipeline.outline_at(demo_result, 0, found.center_lps_mm)
    assert clicked.size_mm == pytest.approx(found.size_mm, abs=1)
    assert clicked.center_lps_mm == pytest.approx(found.center_lps_mm, abs=1)
    assert clicked.segment == found.segment
    with pytest.raises(Refusal, match="not at the colon's wall"):
        pipeline.outline_at(demo_result, 0, (900, 900, 900))


def test_the_demo_writes_a_report(tmp_path):
    run = CliRunner().invoke(main, ["demo", "-o", str(tmp_path)])
    assert run.exit_code == 0, run.output
    assert "C-RADS C3" in run.output
    assert "research software" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("noise_hu", "slice_mm"), [(150, 1.25), (40, 2.5)])
def test_a_noisy_or_thick_scan_still_shows_most_raised_polyps(noise_hu, slice_mm):
    poor = {"noise_hu": (noise_hu, noise_hu), "slice_mm": (slice_mm,), "tagged_share": 1, "tagging_hu": (600, 600)}
    settings = replace(SMALL_SETTINGS, positions=("supine",), polyps=(30, 30), flat_share=0, masses=0, **poor)
    (simulated,) = simulate_patient(820_000, settings)
    result = pipeline.examine(simulated.scan, load_model())
    assert len(set(hits(marked(result.findings), simulated.lesions)) - {NO_LESION}) >= 21
    assert any("very noisy" in each for each in result.warnings) == (noise_hu > 100)
