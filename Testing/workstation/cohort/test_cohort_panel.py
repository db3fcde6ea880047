import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.results.batches import DONE, FAILED, BatchCase, listing_bytes
from PolypCADLib.results.cohort import Case, write_cohort
from PolypCADLib.results.pseudonyms import PseudonymKey, write_key
from PolypCADLib.results.truth import read_truth, write_truth
from PolypCADLib.workstation.cohort.sections import CohortSection
from PolypCADLib.workstation.cohort.worklist_section import WorklistSection
from Testing.research.test_discovery import series
from Testing.results.workbook_writer import write_workbook


@pytest.fixture
def ui(panel):
    return panel.section(CohortSection).ui


def make_batch(ui, result, tmp_path):
    """A result twice, with a failed case between."""
    for name in "AC":
        shutil.copytree(result, tmp_path / "batch" / name)
    cases = [BatchCase("A", "A", DONE), BatchCase("B", "B", FAILED, "No colon."), BatchCase("C", "C", DONE)]
    (tmp_path / "batch/batch.json").write_bytes(listing_bytes(cases))
    ui.folderEdit.text = str(tmp_path / "batch")
    return tmp_path / "batch"


def press(app, button):
    app.click(button)
    app.wait_for_jobs()
    return app.widget.panel.ui.messageLabel.text


def test_a_batch_is_run_and_evaluated(app, ui, logic, demo_study, tmp_path):
    assert "Choose the cohort" in press(app, ui.batchButton)
    write_cohort(
        [Case("A", (demo_study.scan_paths[0],)), Case("B", (tmp_path / "gone.nrrd",))], tmp_path / "cohort.csv"
    )
    write_truth([replace(each, patient="A") for each in demo_study.lesions if each.scan == 1], tmp_path / "truth.csv")
    ui.cohortEdit.text, ui.folderEdit.text, ui.truthEdit.text = (
        str(tmp_path / name) for name in ("cohort.csv", "batch", "truth.csv")
    )

    assert "1 of 2 patients are done.\nNo result for B" in press(app, ui.batchButton)
    assert [ui.patientBox.itemText(index) for index in range(2)] == ["A", "B (failed)"]
    press(app, ui.qualityButton)
    message = press(app, ui.evaluateButton)
    assert "of 4" in message and "Simulated polyps" in message
    assert [str(url).rsplit("/")[-1] for url in app.dialogs.opened_urls] == ["quality.html", "evaluation.html"]


def test_training_reaches_the_worker_and_its_refusal_reaches_the_panel(app, ui, tmp_path):
    write_cohort([Case("A", (tmp_path / "a.nrrd",))], tmp_path / "cohort.csv")
    write_truth([], tmp_path / "truth.csv", patients="A")
    ui.cohortEdit.text, ui.truthEdit.text = str(tmp_path / "cohort.csv"), str(tmp_path / "truth.csv")
    app.dialogs.answers.append(tmp_path / "model.npz")
    assert "at least two patients" in press(app, ui.trainButton)


def test_tables_are_made_from_dicom_and_from_acrins_sheets(app, ui, shared_data, tmp_path):
    app.dialogs.answers += [series(tmp_path / "tree", "007", "SUPI"), tmp_path / "cohort.csv"]
    assert "cohort.csv: 1. Scans: 1." in press(app, ui.fromDicomButton)
    app.dialogs.answers += [shared_data / "acrin-tables", tmp_path / "truth.csv"]
    assert "345 patients (242 negative" in press(app, ui.importTruthButton)
    assert (ui.cohortEdit.text, ui.truthEdit.text) == (str(tmp_path / "cohort.csv"), str(tmp_path / "truth.csv"))


def test_stepping_stops_at_a_failed_case_and_leaves_nobody_else_on_the_screen(app, ui, logic, tube_result, tmp_path):
    batch = make_batch(ui, tube_result, tmp_path)
    press(app, ui.listButton)
    press(app, ui.nextButton)
    assert (logic.cohort.patient, logic.study.folder) == ("A", batch / "A")
    assert "Patient B has no result. No colon." in press(app, ui.nextButton)
    assert (logic.cohort.patient, logic.study) == (None, None)
    press(app, ui.nextButton)
    assert (logic.cohort.patient, ui.patientBox.currentText, ui.nextButton.enabled) == ("C", "C", False)


def test_the_worklist_locates_a_listed_lesion_or_calls_it_invisible(
    app, ui, panel, logic, demo_result, demo_study, tmp_path
):
    make_batch(ui, demo_result, tmp_path)
    true = demo_study.lesions[0]
    listed = replace(
        true, patient="C", scan=0, center_lps_mm=None, tip_lps_mm=None, mask=None, note="supine slices 12/40"
    )
    write_truth([listed], tmp_path / "truth.csv", patients="AB")
    ui.truthEdit.text, ui.hideMarksBox.checked = str(tmp_path / "truth.csv"), True
    worklist = panel.section(WorklistSection).ui
    press(app, ui.worklistButton)
    press(app, worklist.nextButton)
    assert (logic.cohort.patient, logic.study.marks, worklist.table.rowCount, worklist.sliceBox.count) == (
        "C",
        [],
        2,
        2,
    )

    went_to = []
    logic.study.went_to.connect(lambda scan, point, normal: went_to.append(scan))
    press(app, worklist.goButton)
    assert went_to == [0]
    logic.study.slice_clicked(0, (1.0, 2.0, 3.0))  # not armed
    press(app, worklist.locateButton)
    logic.study.slice_clicked(1, true.center_lps_mm)
    assert "This row is for Supine" in panel.ui.messageLabel.text
    assert not (tmp_path / "truth-located.csv").exists()
    logic.study.slice_clicked(0, true.center_lps_mm)
    assert (worklist.table.currentRow(), worklist.locateButton.checked) == (1, False)
    press(app, worklist.invisibleButton)

    supine, prone = read_truth(tmp_path / "truth-located.csv").lesions
    np.testing.assert_allclose(supine.center_lps_mm, true.center_lps_mm, atol=0.01)
    assert (prone.scan, prone.center_lps_mm, prone.visible) == (2, None, False)
    assert "left to locate" in press(app, worklist.nextButton)
    assert "scan by scan: 1 of 1" in press(app, ui.evaluateButton)
    assert ui.truthEdit.text == str(tmp_path / "truth-located.csv")
    with pytest.raises(Refusal, match="not the open patient's"):
        logic.cohort.answer(replace(supine, patient="A"), None)


def test_the_worklist_reads_a_workbook_of_patient_ids_through_the_key(
    app, ui, logic, demo_result, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "python_calamine", None)  # Slicer does not bundle it
    key = PseudonymKey()
    pseudonym = key.assign_pseudonym("MRN55501")
    write_key(key, tmp_path / "cohort-key.csv")
    shutil.copytree(demo_result, tmp_path / "batch" / pseudonym)
    rows = [["Patient", "Scan", "Size", "Segment"], ["MRN55501", "Prone", 8, "Sigmoid colon"]]
    ui.folderEdit.text, ui.truthEdit.text = (
        str(tmp_path / "batch"),
        str(write_workbook(tmp_path / "truth.xlsx", a=rows)),
    )

    assert "truth-located.csv" in press(app, ui.worklistButton)
    (entry,) = logic.cohort.worklist.lesions_of(pseudonym, 2)
    assert (entry.scan, entry.segment) == (2, "sigmoid")
    assert "MRN55501" not in (tmp_path / "truth-located.csv").read_text()
