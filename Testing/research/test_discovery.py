import numpy as np
import pytest
from pydicom import uid

from PolypCADLib.errors import Refusal
from PolypCADLib.research.discovery import make_cohort
from PolypCADLib.results.cohort import read_cohort
from PolypCADLib.results.tables import read_table
from PolypCADLib.scans.dicom_choice import series_at
from PolypCADLib.scans.volume import Grid, Volume
from Testing.scans.dicom_writer import IDENTITY, save, slices_of


def series(folder, patient, description, count=21, step_mm=1.0, **attributes):
    ct = Volume(np.zeros((count, 4, 4), np.int16), Grid((count, 4, 4), np.array([step_mm, 1, 1]), np.zeros(3)))
    attributes = {
        "PatientPosition": "FFP" if description.startswith("PRON") else "FFS",
        "PatientIdentityRemoved": "YES",
    } | attributes
    images = slices_of(ct, PatientID=patient, SeriesDescription=description, **attributes)
    return save(images, folder, name=lambda index: f"{patient}-{description}-{index}")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("discovery")
    tree = root / "tree"
    series(tree / "a/study/1", "007", "scout", 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    series(tree / "a/study/2", "007", "SUPI")
    series(tree / "a/study/3", "007", "PRON", SeriesNumber=3)
    series(tree / "a/study/4", "007", "SUPI thick", step_mm=5)
    series(tree / "a/chest", "007", "chest", StudyInstanceUID=uid.generate_uid(), StudyDate="20220304")
    (tree / "a/study/2/LICENSE").write_text("Not an image")
    for patient, description in [("B", "SUPI"), ("B", "PRON"), ("twice", "soft"), ("twice", "sharp")]:
        series(tree / "all together", patient, description)
    series(tree / "mr", "not ct", "T2", Modality="MR")
    cut = next(series(tree / "cut", "damaged", "SUPI").iterdir())
    cut.write_bytes(cut.read_bytes()[:-400])
    (tree / "a/loop").symlink_to(tree)
    return root, make_cohort(tree, root / "cohort.csv")


def test_each_patients_positions_are_chosen_however_the_files_lie(made):
    root, _ = made
    first, second = read_cohort(root / "cohort.csv")
    assert (first.patient, first.scans) == ("007", (root / "tree/a/study/2", root / "tree/a/study/3"))
    named = [
        (each.text("PatientID"), each.text("SeriesDescription")) for path in second.scans for each in series_at(path)
    ]
    assert sorted(named) == [("B", "PRON"), ("B", "SUPI")]


def test_what_is_passed_over_is_listed_with_its_reason(made):
    root, found = made
    rows = read_table(root / "cohort-passed-over.csv", ["patient", "reason"])
    reasons = {
        patient: " ".join(row["reason"] for row in rows if row["patient"] == patient)
        for patient in ("", "007", *found.left_out)
    }
    assert found.left_out == ["damaged", "not ct", "twice"]
    assert "localiser" in reasons["007"] and reasons["007"].count("Another series") == 2
    assert "not DICOM" in reasons[""] and "corrupt" in reasons["damaged"] and "not CT" in reasons["not ct"]
    offered = [row.path("path") for row in rows if row["patient"] == "twice" and row["series"]]
    assert sorted(series_at(path)[0].text("SeriesDescription") for path in offered) == ["sharp", "soft"]


def test_the_tables_name_nobody(made):
    text = "".join(path.read_text() for path in made[0].glob("*.csv"))
    assert not [secret for secret in ("Quixote", *IDENTITY.values()) if secret in text]


def test_a_cohort_is_never_overwritten(made):
    with pytest.raises(Refusal, match="exists already"):
        make_cohort(made[0] / "tree", made[0] / "cohort.csv")


def test_a_tree_without_scans_is_refused(tmp_path):
    with pytest.raises(Refusal, match="No colonography series"):
        make_cohort(tmp_path, tmp_path / "cohort.csv")
    assert not (tmp_path / "cohort.csv").exists()


def test_identities_that_were_removed_need_no_key(made):
    assert not list(made[0].glob("*-key.csv"))
