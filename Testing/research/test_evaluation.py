import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from PolypCADLib.cli import main
from PolypCADLib.errors import Refusal
from PolypCADLib.research import measures
from PolypCADLib.research.bootstrap import patient_weights, summarised
from PolypCADLib.research.evaluation import evaluate
from PolypCADLib.research.froc import froc, score_patient
from PolypCADLib.research.mrmc import write_mrmc_table
from PolypCADLib.results.batches import DONE, FAILED, BatchCase, listing_bytes
from PolypCADLib.results.review import ACCEPTED, SECOND_READER
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.results.tables import read_table
from PolypCADLib.results.truth import PatientTruth, Truth, write_truth
from Testing.research.cases import PAPER_CASE, ball, finding, lesion, truth_of, write_batch

TRUTH = truth_of(PAPER_CASE)


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """The case worked out on paper, through the command line."""
    root = tmp_path_factory.mktemp("evaluated")
    write_batch(root / "batch", PAPER_CASE)
    write_truth(TRUTH, root / "truth.csv")
    ran = CliRunner().invoke(
        main, ["evaluate", str(root / "batch"), "--truth", str(root / "truth.csv")], catch_exceptions=False
    )
    assert ran.exit_code == 0, ran.output
    assert "2 of 3" in ran.output
    return root / "batch", json.loads((root / "batch/evaluation.json").read_text())


@pytest.fixture
def batch(evaluated, tmp_path):
    return shutil.copytree(evaluated[0], tmp_path / "batch")


@pytest.fixture(scope="module")
def crowd():
    """200 patients with one scan each, of whom every second has a lesion that is found four times in five."""
    rng = np.random.default_rng(0)
    hit, false = finding(0, 0.5), finding(50, 0.5)
    findings = [
        [
            [replace(hit, probability=rng.uniform(0.5, 1))] * (index % 2 and index % 10 != 1)
            + [replace(false, probability=round(p, 1), marked=p > 0.9) for p in rng.random(3)]
        ]
        for index in range(200)
    ]
    return findings, [
        score_patient(each, PatientTruth([lesion(0, 8)] * (index % 2))) for index, each in enumerate(findings)
    ]


def values(figures, *names):
    return [figures[name]["value"] for name in names]


def test_detection_figures_of_the_paper_case(evaluated):
    figures = evaluated[1]
    by_scan = figures["froc"]["scan"]["6 mm or more"]
    assert (by_scan["found"], by_scan["count"], *values(by_scan, "sensitivity", "ceiling")) == (2, 5, 0.4, 0.6)
    assert values(by_scan["sensitivity_at"], "0.5", "1") == [0.4, 0.6]
    assert by_scan["curve"]["false_marks_per_scan"] == [0, 0.4, 0.6, 0.8]
    assert figures["false_marks"]["per_scan"]["value"] == 0.6
    assert figures["froc"]["polyp"]["adenoma or carcinoma"]["sensitivity"]["value"] == 0.5
    assert (figures["patients"], figures["scans"], figures["approximate"], figures["notes"]) == (3, 5, False, [])


def test_patient_and_size_figures_of_the_paper_case(evaluated):
    figures, names = evaluated[1], ("sensitivity", "specificity", "ppv", "npv", "auc")
    assert values(figures["per_patient"]["6 mm"]["any histology"], *names) == [1, 0, 2 / 3, None, 1]
    assert values(figures["per_patient"]["10 mm"]["any histology"], *names) == [1, 1 / 2, 1 / 2, 1, 1]
    assert values(figures["per_patient"]["6 mm"]["histology: hyperplastic"], *names) == [1, 0, 1 / 3, None, 1 / 2]
    # 12 mm is measured as 11, and 8 mm as 10.
    expected = [np.sqrt(2.5), 1, 0.5, 0.5 + 1.96 * np.std([-1, 2], ddof=1), 0.5]
    names = ("rmse_mm", "correlation", "bias_mm", "upper_limit_mm", "interval_coverage")
    assert values(figures["size"], *names) == pytest.approx(expected)
    assert values(figures["dice"], "mean", "median") == [1, 1]


def test_a_perfect_share_of_few_patients_has_a_wide_interval(evaluated):
    both_found = evaluated[1]["froc"]["patient"]["6 mm or more"]["sensitivity"]
    assert (both_found["low"], both_found["high"]) == pytest.approx(binomtest(2, 2).proportion_ci())


def test_the_page_and_the_tables_show_the_errors(evaluated):
    folder, _ = evaluated
    outcomes = [row["outcome"] for row in read_table(folder / "evaluation-lesions.csv") if row.flag("counted")]
    assert sorted(outcomes) == ["marked", "marked", "no candidate", "no candidate", "not marked"]
    assert [row.number("probability") for row in read_table(folder / "evaluation-false-marks.csv")] == [0.8, 0.7, 0.6]
    page = (folder / "evaluation.html").read_text()
    assert page.count('alt="False mark, axial') == 3
    assert page.count('alt="Missed polyp, axial') == 1  # the others have no candidate near them, and the CT is gone
    assert page.count("no longer where it was") == 2


def test_dice_of_masks_on_different_grids():
    small, large = ball(0, 10), ball(0, 20)
    finer = replace(large, values=np.kron(large.values, np.ones((3, 3, 3), bool)))
    grid = replace(
        large.grid, shape=finer.values.shape, spacing_mm=np.ones(3) / 3, origin_lps_mm=large.grid.origin_lps_mm - 1 / 3
    )
    expected = 2 * small.values.sum() / (small.values.sum() + large.values.sum())
    assert measures.dice(small, replace(finer, grid=grid)) == pytest.approx(expected)


def test_intervals_are_those_of_resampling_patients(crowd):
    findings, scores = crowd
    weights = patient_weights(len(scores))
    figures = measures.detection_figures(scores, weights)["froc"]["scan"]["6 mm or more"]
    error = 1.96 * np.sqrt(0.8 * 0.2 / 100)
    assert list(figures["sensitivity"].summary().values()) == pytest.approx([0.8, 0.8 - error, 0.8 + error], abs=0.015)

    drawn = np.repeat(np.arange(len(scores)), weights[7].astype(int))
    assert figures["sensitivity_at"]["0.5"].samples[7] == froc([scores[each] for each in drawn]).sensitivity_at(0.5)
    ratings = [max(each.probability for each in findings[index][0]) for index in drawn]
    auc = measures.patient_figures(scores, findings, weights)["6 mm"]["any histology"]["auc"]
    assert auc.samples[7] == pytest.approx(roc_auc_score(drawn % 2, ratings))


def test_the_median_dice_is_that_of_each_sample():
    weights = np.array([[1, 1, 1], [2, 0, 1], [0, 3, 0], [0, 0, 3]])
    figures = measures.dice_figures([0, 1, 1], [0.9, 0.2, 0.6], weights)
    np.testing.assert_allclose(figures["median"].samples, [0.6, 0.9, 0.4, np.nan])
    assert summarised(figures)["count"] == 3


def test_failed_damaged_and_unreached_cases_count_against_the_detector(batch):
    cases = [
        BatchCase("A", "A", FAILED, "<b>No colon</b>"),
        BatchCase("B", "B", DONE),
        BatchCase("C", "C", DONE),
        BatchCase("D", "D"),
    ]
    (batch / "batch.json").write_bytes(listing_bytes(cases))
    (batch / "C/findings.json").write_text("{")
    figures = evaluate(batch, Truth.of(TRUTH.lesions, patients="ABCD"), picture_count=0)
    assert [each["patient"] for each in figures["failed"]] == ["A", "C", "D"]
    assert figures["froc"]["polyp"]["6 mm or more"]["sensitivity"]["value"] == 1 / 3
    assert values(figures["per_patient"]["6 mm"]["any histology"], "sensitivity", "specificity") == [1 / 2, 0]
    assert figures["false_marks"]["scans"] == 2
    assert "&lt;b&gt;No colon" in (batch / "evaluation.html").read_text()


def test_what_limits_the_figures_is_said(batch):
    listed = replace(lesion(0, 8, scan=0, source="simulated"), center_lps_mm=None, segment="rectum")
    figures = evaluate(batch, Truth.of([listed, lesion(-500, 9, patient="B")], patients=["Z"]), picture_count=0)
    assert figures["approximate"]
    assert (figures["left_out"]["no_truth"], figures["left_out"]["not_in_batch"]) == (["C"], ["Z"])
    assert [note.split()[0] for note in figures["notes"]] == ["Simulated", "Approximate:", "Truth", "Left", "Left"]


def test_a_cohort_with_no_lesions_has_only_false_marks(batch):
    figures = evaluate(batch, Truth.of([], patients="C"), threshold=0.1, picture_count=0)
    assert (figures["false_marks"]["count"], figures["froc"]["scan"], figures["size"]["count"]) == (2, {}, 0)


@pytest.mark.parametrize(
    ("changes", "message"), [({"model_hash": "another"}, "mixed models"), ({"seen_in_training": True}, "trained on 1")]
)
def test_misleading_results_are_refused(batch, changes, message):
    write_batch(batch, {"C": PAPER_CASE["C"]}, **changes)
    with pytest.raises(Refusal, match=message):
        evaluate(batch, TRUTH)


@pytest.mark.parametrize(
    ("truth", "message"),
    [(Truth.of([], patients=["X"]), "same IDs"), (Truth.of([lesion(0, 8, scan=2, patient="C")]), "no such scan")],
)
def test_truth_of_another_cohort_is_refused(batch, truth, message):
    with pytest.raises(Refusal, match=message):
        evaluate(batch, truth)


def test_a_users_file_is_never_lost(batch, tmp_path):
    (tmp_path / "evaluation.csv").write_text("mine")
    with pytest.raises(Refusal, match="did not make"):
        evaluate(batch, TRUTH, output=tmp_path)
    (batch / "evaluation.csv").write_text("edited")
    evaluate(batch, TRUTH, picture_count=0)
    assert [path.read_text() for path in batch.glob("*-edited-*")] == ["edited"]


def test_two_models_are_compared_patient_by_patient(batch, tmp_path):
    noisier = {name: ([[*scan, finding(150, 0.99)] for scan in scans], None) for name, (scans, _) in PAPER_CASE.items()}
    write_batch(tmp_path / "other", noisier, model_hash="another")
    rows = {
        row["figure"]: row for row in evaluate(batch, TRUTH, against=tmp_path / "other", picture_count=0)["comparison"]
    }
    # Unpaired samples would give these differences some spread.
    assert list(rows["false_marks / per_scan"]["difference"].values()) == pytest.approx([-1, -1, -1])
    assert rows["false_marks / per_scan"]["p"] < 0.01
    same = rows["froc / scan / 6 mm or more / sensitivity"]
    assert (same["difference"], same["p"]) == ({"value": 0, "low": 0, "high": 0}, 1)


def test_a_reader_study_is_compared_and_exported(tmp_path):
    studies = write_batch(tmp_path, PAPER_CASE)
    for reader, patient in [("Ana", "A"), ("Ana", "C"), ("Ben", "A")]:
        reviewing = Reviewing(tmp_path / patient, studies[patient], reader, SECOND_READER)
        reviewing.set(patient_confidence=10)
        reviewing.finish()
        if patient == "A":
            reviewing.annotate(reviewing.lesions()[0].sightings, status=ACCEPTED, confidence=80)
            reviewing.set(patient_confidence=90)
        reviewing.finish()

    with pytest.raises(Refusal, match="ana/before-marks"):
        evaluate(tmp_path, TRUTH, read="Ana")
    figures = evaluate(tmp_path, TRUTH, read="Ana/second-reader", against_read="Ana/before-marks", picture_count=1)
    gain = next(row for row in figures["comparison"] if row["figure"] == "froc / polyp / 6 mm or more / sensitivity")
    assert (gain["first"], gain["second"], figures["left_out"]["not_read"]) == (0.5, 0, ["B"])

    write_truth(TRUTH, tmp_path / "truth.csv")
    (remark,) = write_mrmc_table(tmp_path, [tmp_path / "truth.csv"], tmp_path / "mrmc.csv")
    assert "ben/C/before-marks" in remark
    assert [list(row.cells.values())[:6] for row in read_table(tmp_path / "mrmc.csv")][:3] == [
        ["ana", "A", "before-marks", "1", "10", "0"],
        ["ana", "A", "second-reader", "1", "90", "1"],
        ["ana", "C", "before-marks", "0", "10", "0"],
    ]
