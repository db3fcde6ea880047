"""Pseudonyms in a cohort, and truth that names patients by their IDs and scans by their positions."""

import shutil
from dataclasses import replace

import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.research.batch import run_batch
from PolypCADLib.research.discovery import make_cohort
from PolypCADLib.research.truth_sources import gather_truth, make_truth
from PolypCADLib.results.cohort import Case, read_cohort, write_cohort
from PolypCADLib.results.folder import write_result
from PolypCADLib.results.pseudonyms import is_pseudonym
from PolypCADLib.results.tables import read_table
from PolypCADLib.results.truth import read_truth, write_truth
from PolypCADLib.results.worklist import Worklist
from Testing.research.cases import lesion
from Testing.research.test_discovery import series
from Testing.results import made_up

SECRETS = ("55501", "0055502", "55503", "55599", "quixote", "dulcinea")


def write_identified_series(directory, patient, description, **attributes):
    return series(directory, patient, description, PatientIdentityRemoved="", **attributes)


@pytest.fixture
def site(tmp_path):
    """A tree that is named after its patients, and its cohort. The third patient has no usable scan."""
    tree = tmp_path / "site/tree"
    write_identified_series(tree / "QUIXOTE_DULCINEA/1", "MRN-55501", "SUPI")
    write_identified_series(tree / "QUIXOTE_DULCINEA/2", "MRN-55501", "PRON", SeriesNumber=3)
    write_identified_series(tree / "0055502", "0055502", "SUPI")
    write_identified_series(tree / "0055502", "0055502", "Quixote thick", step_mm=5)
    write_identified_series(tree / "mrn55503", "MRN-55503", "T2", Modality="MR")
    (tree / "mrn55503/letter.txt").write_text("Not an image")
    return tmp_path / "site", make_cohort(tree, tmp_path / "site/cohort.csv")


def find_secrets(text):
    return [secret for secret in SECRETS if secret in text.lower()]


def write_ids_table(directory):
    directory.mkdir(exist_ok=True)
    lesions = [lesion(0, 8, patient="mrn-55501"), lesion(0, 9, patient="55502"), lesion(0, 7, patient="MRN-55599")]
    write_truth(lesions, directory / "truth.csv")
    return directory / "truth.csv"


def get_sizes(truth):
    return {patient: known.lesions[0].size_mm for patient, known in truth.patients.items()}


def test_only_the_key_holds_an_id_or_a_name(site):
    root, found = site
    assert [path.name for path in root.glob("*.csv") if find_secrets(path.read_text())] == ["cohort-key.csv"]
    assert not find_secrets(found.account(root / "cohort.csv"))
    key = {row["pseudonym"]: row["patient_id"] for row in read_table(root / "cohort-key.csv")}
    cases = read_cohort(root / "cohort.csv")
    assert cases == found.cases
    assert [key[case.patient] for case in cases] == ["0055502", "MRN-55501"]
    assert cases[1].scans == (root / "tree/QUIXOTE_DULCINEA/1", root / "tree/QUIXOTE_DULCINEA/2")


def test_pseudonyms_depend_on_the_key_and_not_on_the_id(site):
    root, found = site
    (root / "cohort.csv").unlink()
    assert make_cohort(root / "tree", root / "cohort.csv").cases == found.cases
    other = make_cohort(root / "tree", root / "other.csv")
    assert not {case.patient for case in other.cases} & {case.patient for case in found.cases}


def test_a_renamed_cohort_finds_its_key_and_says_when_it_is_missing(site):
    root, found = site
    assert read_cohort(shutil.copy(root / "cohort.csv", root / "training.csv")) == found.cases
    (root / "cohort-key.csv").unlink()
    with pytest.raises(Refusal, match=r"-key\.csv file beside"):
        read_cohort(root / "cohort.csv")


def test_truth_is_matched_through_the_key_of_a_cohort_or_of_its_batch(site, tmp_path):
    root, found = site
    truth_path, batch = write_ids_table(tmp_path / "tables"), tmp_path / "elsewhere/batch"
    assert all(case.problem for case in run_batch(root / "cohort.csv", batch, workers=1))  # the scans have no air
    assert not find_secrets(" ".join(f"{path.name} {path.read_text()}" for path in batch.rglob("*.*")))

    second, first = (case.patient for case in found.cases)
    for cohort in (root / "cohort.csv", batch):
        assert get_sizes(gather_truth(truth_path, cohort=cohort)) == {first: 8, second: 9, "truth patient 3": 7}
    assert [entry.size_mm for entry in Worklist(truth_path, batch).lesions_of(first, 2)] == [8]
    (root / "cohort-key.csv").unlink()
    with pytest.raises(Refusal, match="no patient of the truth matches") as error:
        gather_truth(truth_path, cohort=batch)
    assert not find_secrets(str(error.value))


def test_a_source_with_pseudonyms_replaces_one_with_ids(site):
    root, found = site
    pseudonym = found.cases[1].patient
    assert is_pseudonym(pseudonym)
    write_truth([lesion(0, 20, patient=pseudonym)], root / "later.csv")
    assert get_sizes(gather_truth([write_ids_table(root), root / "later.csv"])) == {
        pseudonym: 20,
        "55502": 9,
        "MRN-55599": 7,
    }


@pytest.fixture
def truth_by_position(tmp_path):
    (tmp_path / "truth.csv").write_text("patient,scan,status,x,y,z,size\nA,supine,,1,2,3,8\nA,prone,rejected,4,5,6,")
    return tmp_path / "truth.csv"


def get_scan_numbers(truth):
    return truth.lesions[0].scan, truth.patients["A"].rejected[0].scan


def write_batch_with_positions(directory, *positions):
    study = made_up.study(*([] for _ in positions))
    study.scans = [replace(scan, position=position) for scan, position in zip(study.scans, positions, strict=True)]
    write_result(study, directory / "A")
    return directory


def test_a_position_is_the_scan_that_was_detected_in_it(truth_by_position, tmp_path):
    batch = write_batch_with_positions(tmp_path / "batch", "prone", "supine")
    make_truth(truth_by_position, tmp_path / "unmatched.csv")
    assert get_scan_numbers(gather_truth(tmp_path / "unmatched.csv", cohort=batch)) == (2, 1)
    with pytest.raises(Refusal, match="supine scan of patient A, whose scans are unknown, prone"):
        gather_truth(truth_by_position, cohort=write_batch_with_positions(batch, "unknown", "prone"))


def test_a_position_is_the_scan_that_the_cohort_states(truth_by_position, tmp_path):
    write_cohort([Case("A", (tmp_path / "a", tmp_path / "b"), positions=("prone", "supine"))], tmp_path / "cohort.csv")
    make_truth(truth_by_position, tmp_path / "matched.csv", cohort=tmp_path / "cohort.csv")
    assert get_scan_numbers(read_truth(tmp_path / "matched.csv")) == (2, 1)


def test_a_position_comes_from_the_image_if_the_cohort_states_none(truth_by_position, demo_study, tmp_path):
    write_cohort([Case("A", tuple(demo_study.scan_paths[::-1]))], tmp_path / "cohort.csv")
    assert get_scan_numbers(gather_truth(truth_by_position, cohort=tmp_path / "cohort.csv")) == (2, 1)
