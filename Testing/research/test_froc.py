from dataclasses import replace

import numpy as np
import picai_eval
import pytest
from scipy import ndimage

from PolypCADLib.research.froc import GROUPS, NO_LESION, froc, hit_lesions, score_patient
from PolypCADLib.results.truth import PatientTruth, RejectedMark
from Testing.research.cases import PAPER_CASE, finding, lesion


@pytest.fixture
def paper():
    return [score_patient(findings, PatientTruth(lesions)) for findings, lesions in PAPER_CASE.values()]


def test_the_curve_by_scan_of_the_case_worked_out_on_paper(paper):
    thresholds, false_marks, sensitivity = froc(paper).curve()
    assert thresholds.tolist() == [np.inf, 0.9, 0.8, 0.7, 0.6, 0.4, 0.2]
    assert (false_marks * 5).tolist() == [0, 0, 1, 2, 3, 3, 4]
    assert (sensitivity * 5).tolist() == [0, 1, 1, 2, 2, 3, 3]


def test_operating_points_of_the_case_worked_out_on_paper(paper):
    assert froc(paper).marked == (2 / 5, 3 / 5)
    assert froc(paper).sensitivity_at([0, 0.39, 0.4, 0.6, 9]).tolist() == [0.2, 0.2, 0.4, 0.6, 0.6]
    assert froc(paper).at(froc(paper).thresholds_at(np.array([0.39]))[0]) == (0.2, 0.2)
    assert [froc(paper, by).ceiling for by in ("scan", "polyp", "patient")] == [3 / 5, 2 / 3, 1]
    assert froc(paper, "polyp", GROUPS["6-9 mm"]).marked[0] == 1 / 2
    assert froc(paper, "scan", GROUPS["flat"]).marked[0] == 0
    assert np.isnan(froc(paper, "scan", GROUPS["mass"]).marked[0])


def test_the_curve_matches_picai_eval():
    # It gets images, and does its own matching by overlap. Each cell of a lattice holds a lesion, a finding, or both.
    rng = np.random.default_rng(0)
    is_lesion = rng.random((12, 30)) < 0.1
    score = (rng.random((12, 30)) < 0.7) * np.round(0.01 + 0.6 * rng.random((12, 30)) + 0.35 * is_lesion, 2)
    ours = froc(
        [
            score_patient(
                [[finding(20 * cell + 1, scores[cell]) for cell in np.flatnonzero(scores)]],
                PatientTruth([lesion(20 * cell, 8, name=str(cell)) for cell in np.flatnonzero(lesions)]),
            )
            for scores, lesions in zip(score, is_lesion, strict=True)
        ]
    )

    def images(cells):
        return [ndimage.maximum_filter(np.pad(np.kron(row, np.eye(6)[2])[None, None], 2), 3) for row in cells]

    theirs = picai_eval.evaluate(images(score), images(is_lesion.astype(int)), num_parallel_calls=1, verbose=0)
    _, false_marks, sensitivity = ours.curve()
    assert len(false_marks) > 50
    np.testing.assert_allclose(false_marks[1:], theirs.lesion_FPR[:-1], atol=1e-6)
    np.testing.assert_allclose(sensitivity[1:], theirs.lesion_TPR[:-1], atol=1e-6)
    allowances = [0.1, 0.5, 1, 2, 4, 8]
    np.testing.assert_allclose(ours.sensitivity_at(allowances), list(map(theirs.lesion_TPR_at_FPR, allowances)))


def test_a_finding_hits_one_lesion_within_its_reach():
    centers = [(x, 0, 0) for x in (-5.1, -5, 3, 8, 28, 28.1)]
    assert hit_lesions(centers, [lesion(0, 4), lesion(16, 20)]).tolist() == [NO_LESION, 0, 0, 1, 1, NO_LESION]
    assert hit_lesions([], [lesion(0, 4)]).tolist() == []


def test_sizes_are_rounded_before_they_are_grouped():
    score = score_patient([[]], PatientTruth([lesion(30 * i, mm, name=str(i)) for i, mm in enumerate([5.4, 5.5, 9.5])]))
    assert [froc([score], group=GROUPS[name]).target_count for name in ("6-9 mm", "10 mm or more")] == [1, 1]


def test_a_failed_case_misses_its_lesions_and_adds_no_scans(paper):
    assert froc([*paper, score_patient([], PatientTruth([lesion(0, 9)]))]).marked == (2 / 6, 3 / 5)


def test_under_partial_truth_only_rejected_marks_are_false(paper):
    truth = PatientTruth([lesion(0, 9)], [RejectedMark("A", 1, (51, 0, 0))], partial=True)
    partial = score_patient([[finding(0, 0.9), finding(50, 0.9), finding(100, 0.9)]], truth)
    assert froc([partial]).marked == (1, 1)
    assert froc([*paper, partial]).marked == (3 / 6, 3 / 5)


def test_a_listed_lesion_takes_one_finding_of_its_segment_and_size():
    listed = replace(lesion(0, 10, scan=0), center_lps_mm=None, segment="sigmoid")
    wrong = [finding(0, 0.9, segment="cecum"), finding(20, 0.9, 16, segment="sigmoid")]
    fitting = [finding(40, 0.8, segment="descending"), finding(60, 0.7, segment="sigmoid")]
    score = score_patient([wrong + fitting, wrong], PatientTruth([listed]))
    assert [(each.approximate, each.probability) for each in score.sightings] == [(True, 0.8), (True, -np.inf)]
    assert len(score.false_findings) == 5


def test_an_invisible_lesion_is_a_missed_polyp_but_is_in_no_scan():
    invisible = replace(lesion(0, 10), center_lps_mm=None, segment="sigmoid", visible=False)
    score = score_patient([[finding(0, 0.9, segment="sigmoid")]], PatientTruth([invisible]))
    assert (froc([score], "polyp").marked, froc([score], "scan").target_count) == ((0, 1), 0)
