import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import slicer

from PolypCADLib.results.review import read_review
from PolypCADLib.workstation.nodes import COLON_SEGMENT
from PolypCADLib.workstation.scratch import temporary_folder
from Testing.results.made_up import ball
from Testing.workstation.review.reader import whole
from Testing.workstation.tubes import GRID, POLYP_MM, at, write_tube_result


def review_in_every_way(app, reader):
    reader.type(reader.tools.readerBox.lineEdit(), "Reader A")
    reader.reject(1, "tagged stool")
    reader.accept(0)
    reader.decision.commentEdit.text = 'für "<&>" 100%25; a\\b'
    app.click(reader.decision.outlineButton)
    reader.paint(0, ball(at(POLYP_MM, 12), 14, GRID))
    app.select_module("PolypCAD")
    app.click(reader.decision.acceptButton)
    app.click(reader.colon.editMaskButton)
    reader.paint(0, ball(at(152), 12, GRID))
    app.select_module("PolypCAD")
    reader.correct("Set the anus", 0, at(8))
    app.choose(reader.report.categoryBox, "C2b")
    reader.findings.thresholdSlider.value = 100


@pytest.mark.parametrize("folder_is_gone", [False, True])
def test_a_review_survives_a_scene_that_is_opened_on_another_path(app, reader, logic, tmp_path, folder_is_gone):
    (tmp_path / "here").mkdir()
    folder = logic.open_result(write_tube_result(tmp_path / "here")).wait().folder
    review_in_every_way(app, reader)
    before = whole(read_review(folder))
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "here" / "scene.mrb"))
    app.choose(reader.report.categoryBox, "C4")
    slicer.mrmlScene.Clear(False)
    moved = shutil.move(tmp_path / "here" / "scene.mrb", tmp_path / "there.mrb")
    if folder_is_gone:
        shutil.rmtree(tmp_path / "here")
        shutil.rmtree(app.folder / "documents", ignore_errors=True)

    assert slicer.mrmlScene.ReadFromMRB(str(moved))
    app.wait_for_jobs()
    assert "without your corrections" in reader.message
    category = "C2b" if folder_is_gone else "C4"  # the folder is the authority
    assert whole(logic.study.review) == whole(read_review(logic.study.folder)) == before | {"category": category}
    assert reader.report.categoryBox.currentText == category
    assert [(each.status, round(each.size_mm), each.comment[:3]) for each in logic.study.lesions] == [
        ("accepted", 14, "für"),
        ("rejected", 10, ""),
        ("unreviewed", 10, ""),
    ]
    assert slicer.util.getFirstNodeByName("Supine landmarks").GetNthControlPointLabel(0) == "anus"
    assert reader.segment(0, COLON_SEGMENT).at(at(152))


KILLED_SLICER = """
import os, signal, sys
from Testing.harness.application import Application
app = Application(sys.argv[1])
from PolypCADLib.workstation.scratch import temporary_folder
from Testing.workstation.review.reader import Reader
app.select_module("PolypCAD")
reader = Reader(app, app.widget.panel)
reader.workstation.open_result(sys.argv[2]).wait()
reader.type(reader.tools.readerBox.lineEdit(), "Reader A")
reader.reject(1, "fold")
reader.accept(0)
with temporary_folder() as folder:
    (folder / "scan").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_review_survives_a_killed_slicer_and_its_scan_does_not(
    app, reader, logic, tube_result, tmp_path, monkeypatch
):
    folder = shutil.copytree(tube_result, tmp_path / "result")
    command = [sys.executable, "-c", KILLED_SLICER, tmp_path / "slicer", folder]
    assert subprocess.run(command, cwd=Path(__file__).parents[3]).returncode == -9
    study = logic.open_result(folder).wait()
    app.choose(reader.tools.readerBox, "Reader A")
    assert [each.status for each in study.lesions] == ["accepted", "rejected"]
    assert reader.tools.readerBox.currentText == "Reader A"

    temporary = tmp_path / "slicer" / "temporary"
    monkeypatch.setattr(slicer.app, "temporaryPath", str(temporary))
    (left,) = temporary.rglob("scan")
    (temporary / "PolypCAD-main").mkdir()
    with temporary_folder() as in_use:
        app.load(app.parent.path)  # as the next start does
        assert not left.exists()
        assert set(temporary.iterdir()) == {in_use.parent, temporary / "PolypCAD-main"}


def test_verdicts_survive_a_moved_threshold(app, reader, logic, tube):
    reader.findings.thresholdSlider.value = 100
    reader.accept(2)
    reader.reject(1, "fold")
    reader.findings.thresholdSlider.value = 1000
    for study in (tube, logic.open_result(tube.folder).wait()):
        assert [(each.number, each.status) for each in study.lesions] == [(2, "rejected"), (3, "accepted")]
    app.click(reader.findings.defaultThresholdButton)
    assert len(logic.study.lesions) == 3
    app.click(reader.tools.undoButton)
    assert reader.findings.thresholdSlider.value == 1000
