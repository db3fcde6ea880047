import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import slicer
from PySide6 import QtWidgets
from vtk.util.numpy_support import vtk_to_numpy

from PolypCADLib.results.folder import read_result, write_result
from PolypCADLib.results.reads import cases_in_order, reads_of
from PolypCADLib.results.review import ACCEPTED, read_review
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.workstation import layers
from PolypCADLib.workstation.layouts import LAYOUTS
from Testing.harness.pythonqt import unwrap
from Testing.workstation.tubes import FAINT_MM, POLYP_MM, at


@pytest.fixture
def cases(pair_result, tube_result, tmp_path):
    for name, result in (("a", pair_result), ("b", tube_result), ("c", tube_result)):
        shutil.copytree(result, tmp_path / "cases" / name)
    return tmp_path / "cases"


def scene_contents():
    """What the Data module lists or a saved scene would hold, with hidden nodes too."""
    contents = []
    for node in slicer.mrmlScene.GetNodes():
        if node.IsA("vtkMRMLSegmentationNode"):
            contents.append(node.GetSegmentation().GetSegmentIDs())
        elif node.IsA("vtkMRMLMarkupsNode"):
            contents.append(slicer.util.arrayFromMarkupsControlPoints(node).tolist())
        elif node.IsA("vtkMRMLModelNode") and node.GetPolyData() and node.GetPolyData().GetPointData().GetScalars():
            contents.append(np.unique(vtk_to_numpy(node.GetPolyData().GetPointData().GetScalars())).tolist())
        elif node.IsA("vtkMRMLTextNode"):
            contents.append(len(node.GetText()))
        elif node.IsA("vtkMRMLScriptedModuleNode"):
            contents.append(re.findall(r'"(?:reader|status|probability)": .*', node.GetParameter("Review")))
        contents.append((node.GetClassName(), node.GetName() if node.IsA("vtkMRMLStorableNode") else ""))
    return sorted(map(str, contents))


def panel_contents(panel):
    """The text and state of every widget, whether or not it is hidden."""
    contents = []
    for widget in unwrap(panel.widget).findChildren(QtWidgets.QWidget):
        contents.append([widget.property(name) for name in ("text", "plainText", "currentText")])
        if isinstance(widget, QtWidgets.QAbstractItemView):
            contents.append(widget.model().rowCount())
    return contents


def all_that_shows(app, reader):
    viewer, frames = reader.workstation.viewer, []
    for layout, along_mm in zip(LAYOUTS, (POLYP_MM, FAINT_MM), strict=True):
        viewer.set_display(layout=layout, paint=True, overlay=list(layers.OVERLAYS)[1])
        reader.study.go_to(0, tuple(at(along_mm, 10).tolist()), (-1.0, 0.0, 0.0))
        views = [app.view(name) for name in sorted(viewer.views)]
        frames += [view.picture().tobytes() for view in views if view.node.IsMappedInLayout()]
    return {"scene": scene_contents(), "frames": frames, "panel": panel_contents(reader.panel)}


@pytest.mark.parametrize("mode", ["unaided", "concurrent"])
def test_a_blinded_read_looks_the_same_whatever_the_detector_and_other_readers_found(
    app, reader, pair_result, tmp_path, mode
):
    folder, full, seen = tmp_path / "cases" / "case", read_result(pair_result), []
    bare = [
        replace(scan, findings=[], crops=[], maps={}, anatomy=replace(scan.anatomy, narrowings=()))
        for scan in full.scans
    ]
    reader.workstation.open_result(pair_result, blinded=True).wait()
    for layout in LAYOUTS:  # so that Slicer has made the nodes of every view before either read
        reader.workstation.viewer.set_display(layout=layout)
    for result in (replace(full, scans=bare), full):
        shutil.rmtree(folder, ignore_errors=True)
        write_result(result, folder)
        if result is full:
            for name, its_mode in (("Reader B", mode), ("Reader A", "review")):
                other = Reviewing(folder, full, name, its_mode)
                other.decide([other.add(0, full.scans[0].findings[2]).sightings[0]], ACCEPTED)
        reader.start_reading(folder.parent, "Reader A", mode)
        seen.append(all_that_shows(app, reader))
        app.click(reader.reads.startButton)
    for part in seen[0]:
        assert (seen[0][part] == seen[1][part]) == (mode != "concurrent"), part


def test_a_second_reader_goes_through_the_cases_in_order_and_can_stop_between_passes(app, reader, logic, cases):
    order = cases_in_order(cases, "Reader A", "second-reader", 1)
    reader.start_reading(cases, "Reader A", "second-reader")
    assert (logic.study.folder, reader.reads.caseLabel.text) == (order[0], "Case 1 of 3: Reader A, second-reader")
    assert not (
        reader.report.reportButton.enabled or reader.colon.runAgainButton.enabled or reader.tools.readerBox.enabled
    )

    own = reader.add_polyp(0, at(POLYP_MM, 9))
    assert (own.finding.probability, own.finding.evidence, reader.report.categoryLabel.text) == (0, {}, "")
    assert [text for text in scene_contents() if '"probability": 0.0' in text]
    reader.reads.patientConfidenceBox.value = 70
    app.click(reader.reads.finishButton)
    assert "lesion 1" in reader.message and logic.study.blinded
    reader.decision.confidenceBox.value = 80
    app.click(reader.reads.finishButton)
    assert [each.status for each in logic.study.lesions] == ["accepted", "unreviewed"]

    app.click(reader.reads.startButton)
    assert logic.study is None
    reader.start_reading(cases, "Reader A", "second-reader")
    assert (logic.study.folder, logic.study.blinded, reader.reads.finishButton.text) == (order[0], False, "Finish case")
    reader.reads.patientConfidenceBox.value = 95
    app.click(reader.reads.finishButton)
    reader.wait()
    assert (logic.study.folder, logic.study.blinded, logic.study.marks) == (order[1], True, [])

    unaided, aided = reads_of(order[0])
    assert [(each.aided, each.patient_confidence, each.lesions[0].confidence) for each in (unaided, aided)] == [
        (False, 70, 80),
        (True, 95, 80),
    ]
    assert 0 < unaided.seconds < aided.seconds
    assert read_review(order[0]) is None


def test_a_saved_read_opens_blinded_and_the_last_case_ends_the_study(app, reader, logic, tube_result, tmp_path):
    folder = shutil.copytree(tube_result, tmp_path / "cases" / "case")
    reader.start_reading(folder.parent, "Reader A", "unaided")
    reader.reads.patientConfidenceBox.value = 10
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    app.click(reader.reads.startButton)
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    reader.wait()
    assert (logic.study.blinded, logic.study.marks, reader.reads.patientConfidenceBox.value) == (True, [], 10)

    reader.start_reading(folder.parent, "Reader A", "unaided")
    app.click(reader.reads.finishButton)
    assert (logic.study, reader.message, reader.reads.startButton.text) == (None, "Every case is read.", "Start")
    assert [each.patient_confidence for each in reads_of(folder)] == [10]
