"""What was not examined, and how it changes the suggested category."""

from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.results.adequacy import measure_hidden_wall
from PolypCADLib.results.crads import suggest_category
from PolypCADLib.results.findings import OFF_PATH, SEGMENTS
from PolypCADLib.results.quality_warnings import INADEQUATE, LIMITATION, NOTICE, QualityWarning
from Testing.results import made_up

STREAKS = QualityWarning("streaks", "Streaks.", LIMITATION, ("rectum",))


def build_study(*warnings_by_scan):
    study = made_up.study(*[[] for _ in warnings_by_scan])
    for scan, warnings in zip(study.scans, warnings_by_scan, strict=True):
        scan.quality_warnings = list(warnings)
    return study


def flood_descending(scan, fraction, gravity_lps):
    line = scan.anatomy.centreline
    scan.anatomy = replace(scan.anatomy, centreline=replace(line, hidden_fraction=fraction * (line.segment == 2)))
    scan.gravity_lps = gravity_lps


@pytest.mark.parametrize(
    ("warnings_by_scan", "code", "limitations"),
    [
        ([[STREAKS]], "C1", ("Limited by streaks: rectum.",)),
        ([[STREAKS], [STREAKS]], "C1", ("Limited by streaks: rectum.",)),
        ([[STREAKS], []], "C1", ()),
        ([[STREAKS], [replace(STREAKS, segments=("cecum",))]], "C1", ()),
        ([[replace(STREAKS, severity=NOTICE)]], "C1", ()),
        ([[QualityWarning("thick-slices", "Thick.", INADEQUATE, SEGMENTS)]], "C0", ()),
    ],
)
def test_a_warning_limits_the_study_unless_another_scan_shows_its_segment(warnings_by_scan, code, limitations):
    category = suggest_category(build_study(*warnings_by_scan))
    assert (category.code, category.limitations) == (code, limitations)


def test_a_collapse_in_one_scan_does_not_clear_the_streaks_of_the_other():
    study = build_study([STREAKS], [])
    study.scans[1].anatomy = made_up.anatomy(unexamined={"rectum": 0.9})
    assert suggest_category(study).limitations == ("Limited by streaks: rectum.",)


@pytest.mark.parametrize(
    ("fractions", "second_gravity", "expected"), [((0.35, 0.35), -1, 0), ((0.35, 0.35), 1, 0.35), ((0.7, 0.7), -1, 0.4)]
)
def test_only_wall_under_fluid_in_both_positions_is_hidden(fractions, second_gravity, expected):
    study = build_study([], [])
    flood_descending(study.scans[0], fractions[0], (0.0, 1.0, 0.0))
    flood_descending(study.scans[1], fractions[1], (0.0, float(second_gravity), 0.0))
    hidden = measure_hidden_wall(study)
    assert hidden["descending"][0] == pytest.approx(expected, abs=0.04)
    assert np.sum([fraction for fraction, _ in hidden.values()]) == hidden["descending"][0]
    category = suggest_category(study)
    assert (category.code, "descending" in category.reason) == (("C0", True) if expected else ("C1", False))


def test_a_mark_off_the_path_is_a_limitation_and_sets_no_category():
    category = suggest_category(made_up.study([made_up.finding(100, 63, segment=OFF_PATH)]))
    assert (category.code, category.limitations) == ("C1", ("Marks off the path, which count only once accepted: 1.",))
