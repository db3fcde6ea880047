from dataclasses import replace

import pytest

from PolypCADLib.colon.anatomy import describe_colon
from PolypCADLib.colon.matching import add_mismatch_warnings, match_anatomies
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.results.crads import suggest_category
from PolypCADLib.simulation.demo import DEMO_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient
from Testing.results import made_up


def test_only_another_patients_colon_is_a_mismatch():
    simulated_scans = [*simulate_patient(800_001, DEMO_SETTINGS), next(simulate_patient(800_002, DEMO_SETTINGS))]
    supine, prone, unrelated = (describe_colon(find_colon(simulated.scan)) for simulated in simulated_scans)
    assert [match_anatomies(supine, other).is_mismatch for other in (prone, unrelated)] == [False, True]


@pytest.mark.parametrize(("similarity", "expected_code"), [(1.1, "C1"), (None, "C1"), (0.4, "C0")])
def test_a_mismatched_scan_is_reported_and_clears_no_limitation(similarity, expected_code):
    study = made_up.study([], [])
    study.scans[0].anatomy = made_up.anatomy(unexamined={"sigmoid": 1.0})
    study.matchings[0, 1] = replace(study.matchings[0, 1], similarity=similarity)
    add_mismatch_warnings(study.scans, study.matchings)
    assert suggest_category(study).code == expected_code
    assert ("different patients" in study.scans[1].warnings[-1]) == (expected_code == "C0")
