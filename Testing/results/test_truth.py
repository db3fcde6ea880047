from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.results.truth import RejectedMark, TrueLesion, Truth, read_truth, write_truth
from PolypCADLib.results.worklist import Worklist
from PolypCADLib.scans.volume import Grid, Volume

LESION = TrueLesion(
    patient="007",
    scan=2,
    lesion="a",
    center_lps_mm=(5.5, -73.25, -1361.75),
    size_mm=8.5,
    shape="flat",
    segment="cecum",
    submerged=True,
    histology="adenoma",
    source="=simulated",
    tip_lps_mm=(5.0, -72.0, -1360.0),
)
LISTED = TrueLesion(patient="7", scan=0, lesion="1", center_lps_mm=None, size_mm=12, segment="sigmoid")
HEADER = "patient,scan,lesion,status,x,y,z,size"


def read(tmp_path, text):
    (tmp_path / "truth.csv").write_text(text)
    return read_truth(tmp_path / "truth.csv")


def test_every_kind_of_knowledge_survives_a_round_trip(tmp_path):
    truth = Truth.of(
        [LESION, replace(LESION, scan=1, center_lps_mm=None, visible=False), replace(LISTED, patient="listed")],
        patients=["negative"],
        partial=["007", "barely read"],
        rejected=[RejectedMark("007", 1, (1, 2, 3)), RejectedMark("negative", 1, (4, 5, 6))],
    )
    write_truth(truth, tmp_path / "truth.csv")
    assert read_truth(tmp_path / "truth.csv") == truth
    assert truth.census() == "4 patients (1 negative, 2 partial) with 2 lesions (1 without a point)"


def test_an_unlisted_patient_is_not_negative(tmp_path):
    write_truth([replace(LESION, patient="7")], tmp_path / "truth.csv", patients=["7", "8"])
    known = read_truth(tmp_path / "truth.csv").for_patients(["007", "008", "009"])
    assert {patient: its.lesions for patient, its in known.items()} == {"007": [LESION], "008": []}


def test_masks_keep_their_place(tmp_path):
    mask = Volume(
        np.random.default_rng(0).random((4, 5, 6)) > 0.5, Grid((4, 5, 6), np.array([1, 0.7, 0.7]), np.ones(3))
    )
    write_truth([replace(LESION, mask=mask)], tmp_path / "truth.csv")
    np.testing.assert_allclose(read_truth(tmp_path / "truth.csv").lesions[0].mask.points(), mask.points())


def test_a_patient_typed_in_another_case_keeps_all_lesions(tmp_path):
    assert len(read(tmp_path, f"{HEADER}\nAb,1,1,,1,2,3,8\nAB,1,2,,4,5,6,8").for_patients(["Ab"])["Ab"].lesions) == 2


def test_ras_columns_become_lps(tmp_path):
    truth = read(tmp_path, "Patient;Scan;X RAS (mm);Y RAS (mm);Z RAS (mm);Size (mm);Submerged\nA;1;1,5;2;3;7;0.0")
    assert truth.lesions[0].center_lps_mm == (-1.5, -2, 3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,,,,,,,", 'status "none"'),
        ("A,1,1,,1,2,,8", "lacks a coordinate"),
        ("A,1,1,,,,,8", "has no place"),
        ("A,,1,,1,2,3,8", "which of the patient's scans"),
        ("A,0,1,,1,2,3,8", "whole number, from 1"),
        ("A,1,1,,1,2,3,8\nA,1,01,,4,5,6,8", "line 3: this lesion is listed twice"),
        ("A,1,,,1,2,3,8\nA,1,,,1,2,3,8", "listed twice"),
        ("A,,,none,,,,\nA,1,1,,1,2,3,8", "has no lesions here"),
        ("A,1,1,partial,1,2,3,8", "its own row"),
        ("A,1,,rejected,,,,", "needs its point"),
        ("A,1,1,maybe,1,2,3,8", "Write one of"),
    ],
)
def test_truth_that_takes_a_guess_is_refused(tmp_path, rows, message):
    with pytest.raises(Refusal, match=message):
        read(tmp_path, f"{HEADER}\n{rows}")


def test_the_worklist_saves_each_answer_and_leaves_the_users_table_alone(tmp_path):
    write_truth([LISTED], tmp_path / "truth.csv", patients=["8"])
    before = (tmp_path / "truth.csv").read_bytes()
    supine, prone = Worklist(tmp_path / "truth.csv").lesions_of("007", 2)
    first, second = Worklist(tmp_path / "truth.csv"), Worklist(tmp_path / "truth.csv")
    first.answer(supine, 2, (1, 2, 3))
    assert first.waiting(["007", "8"]) == ["007"]
    second.answer(prone, 2, None, visible=False)
    assert second.waiting(["007", "8"]) == []

    saved = read_truth(tmp_path / "truth-located.csv")
    assert [(each.scan, each.center_lps_mm, each.visible) for each in saved.lesions] == [
        (1, (1, 2, 3), True),
        (2, None, False),
    ]
    assert set(saved.patients) == {"007", "8"}
    assert (tmp_path / "truth.csv").read_bytes() == before


@pytest.mark.parametrize(("columns", "cells"), [("R,A,S", "-1,-2,3"), ("L (mm),P (mm),S (mm)", "1,2,3")])
def test_columns_that_are_named_by_direction(tmp_path, columns, cells):
    assert read(tmp_path, f"patient,scan,size,{columns}\nA,1,8,{cells}").lesions[0].center_lps_mm == (1, 2, 3)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("Supine,Sigmoid colon,Sessile polyp", ("supine", "sigmoid", "sessile")),
        ("PRONE,Caecum,0-Ip", ("prone", "cecum", "pedunculated")),
        ("left lateral decubitus,colon ascendens,IIa", ("decubitus", "ascending", "flat")),
    ],
)
def test_clinical_terms_are_read_and_survive_a_round_trip(tmp_path, cells, expected):
    truth = read(tmp_path, f"patient,size,scan,segment,shape\nA,8,{cells}")
    assert [(lesion.position, lesion.segment, lesion.shape) for lesion in truth.lesions] == [expected]
    write_truth(truth, tmp_path / "copy.csv")
    assert read_truth(tmp_path / "copy.csv") == truth


@pytest.mark.parametrize(("cells", "message"), [("both,rectum", 'scan is "both"'), ("1,rectosigmoid", "Write one of")])
def test_terms_with_two_meanings_are_rejected(tmp_path, cells, message):
    with pytest.raises(Refusal, match=message):
        read(tmp_path, f"patient,size,scan,segment\nA,8,{cells}")


def test_a_column_can_state_the_coordinate_system(tmp_path):
    truth = read(tmp_path, f"{HEADER},coordinate system\nA,1,1,,-1,-2,3,8,RAS\nA,2,1,,1,2,3,8,LPS")
    assert [lesion.center_lps_mm for lesion in truth.lesions] == [(1, 2, 3)] * 2


def test_whole_numbers_that_pandas_wrote_as_decimals_are_the_same_names(tmp_path):
    truth = read(tmp_path, f"{HEADER}\n7.0,1.0,1.0,,1,2,3,8\n7,2,1,,1,2,3,8")
    assert [(lesion.patient, lesion.lesion) for lesion in truth.lesions] == [("7", "1")] * 2
