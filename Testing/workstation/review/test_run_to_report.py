import csv
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from PolypCADLib.models.model import load_model, save_model
from PolypCADLib.results.crads import whole_mm
from PolypCADLib.results.review import read_review
from PolypCADLib.results.truth import read_truth
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.workstation.detect_sections import DetectSection
from Testing.scans.dicom_writer import save, slices_of
from Testing.workstation.review.reader import whole
from Testing.workstation.volumes import load_dicom, press_run


def another_model(path):
    """It finds other candidates, by another shape feature, and marks nearly none."""
    model = load_model()
    voxel_models = dict(zip(model.voxel_models, reversed(model.voxel_models.values()), strict=True))
    save_model(replace(model, voxel_models=voxel_models, thresholds=dict.fromkeys(model.thresholds, 0.999)), path)
    return path


def test_from_run_through_review_and_another_model_to_the_report(app, panel, reader, logic, demo_study, tmp_path):
    save(slices_of(read_scan(demo_study.scan_paths[0]).ct), tmp_path / "dicom")
    folder = tmp_path / "result"
    press_run(app, panel, [load_dicom(tmp_path / "dicom")], folder)
    reader.wait()
    small, *_, large = sorted((each for each in demo_study.lesions if each.scan == 1), key=lambda each: each.size_mm)

    reader.findings.thresholdSlider.value = 1000
    assert not logic.study.marks
    added = reader.add_polyp(0, small.tip_lps_mm).finding
    assert added.size_mm == pytest.approx(small.size_mm, abs=2.5)
    app.click(reader.findings.defaultThresholdButton)
    assert reader.select_near(0, large.center_lps_mm).finding.size_mm == pytest.approx(large.size_mm, abs=2.5)
    app.click(reader.decision.acceptButton)
    reader.type(reader.decision.commentEdit, "<b>broad base</b>")
    app.click(reader.decision.rulerButton)
    ruler = logic.review.ruler.node
    ruler.SetNthControlPointPosition(1, *np.add(ruler.GetNthControlPointPosition(0), (0, 0, 14)))
    for row, mark in enumerate(list(logic.study.marks)):
        if mark.status == "unreviewed":
            reader.reject(row, "untagged stool")
    assert reader.report.categoryLabel.text.startswith("C3. A polyp of 14 mm.")
    app.choose(reader.report.categoryBox, "C4")
    reader.type(reader.report.noteEdit, "looks malignant")
    app.choose(reader.report.extracolonicBox, "E3")
    app.click(reader.report.finishedBox)

    def verdicts():
        lesions = [each for each in logic.study.lesions if each.status != "unreviewed"]
        return sorted((each.status, each.size_mm, each.segment, each.comment, each.reason) for each in lesions)

    before, review, first_hash = verdicts(), whole(read_review(folder)), logic.study.result.model_hash
    controls = panel.section(DetectSection).ui
    controls.modelEdit.text = str(another_model(tmp_path / "model.npz"))
    app.click(controls.runButton)
    reader.wait()
    assert (logic.study.folder, logic.study.result.model_hash != first_hash) == (folder, True)
    assert verdicts() == before
    assert whole(read_review(folder)) | {"threshold_scale": ""} == review | {"threshold_scale": ""}

    app.click(reader.report.dicomButton)
    reader.wait()
    assert app.dialogs.opened_urls == [str(folder / "report.html")]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("C4", "looks malignant", "E3", "&lt;b&gt;broad base"))
    rows = csv.DictReader((folder / "findings.csv").read_text(encoding="utf-8-sig").splitlines())
    sizes_mm = sorted(int(row["lesion_size_mm"]) for row in rows if row["status"] == "accepted")
    assert sizes_mm == [whole_mm(added.size_mm), 14]
    exported = {each.Modality: each for each in map(pydicom.dcmread, (folder / "dicom").iterdir())}
    assert exported.keys() == {"SEG", "SR"}
    assert 14 in [round(float(each.value), 1) for each in exported["SR"].iterall() if each.keyword == "NumericValue"]

    app.dialogs.answers.append(tmp_path / "truth.csv")
    app.click(reader.report.truthButton)
    (truth,) = read_truth(tmp_path / "truth.csv").patients.values()
    assert (len(truth.lesions), len(truth.rejected)) == (2, len(before) - 2)
