import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import slicer

from PolypCADLib.errors import Refusal
from PolypCADLib.results.folder import find_ct, read_findings, write_result
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation.coordinates import volume_of
from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection
from PolypCADLib.workstation.jobs import Job
from Testing.results import made_up
from Testing.workstation import volumes
from Testing.workstation.volumes import add_volume, assert_same_findings, load_file, press_run


@pytest.fixture(scope="module")
def ct(demo_study):
    return read_scan(demo_study.scan_paths[0]).ct


def temporary_files(app):
    return list((app.folder / "temporary").glob("PolypCAD-*/*/*"))


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def wait_until_detecting(app, panel):
    app.wait_until(lambda: panel.ui.stepLabel.text == "Finding the colon")
    assert temporary_files(app)


def test_run_gives_the_command_lines_findings(app, panel, logic, demo_study, demo_result, tmp_path):
    controls, shares = panel.section(DetectSection).ui, []
    assert not controls.runButton.enabled
    logic.progressed.connect(lambda *_: shares.append(panel.ui.progressBar.value))
    press_run(app, panel, [load_file(path) for path in demo_study.scan_paths], tmp_path / "é result")
    assert panel.ui.progressRow.visible
    assert not controls.runButton.enabled
    app.wait_for_jobs()
    assert not panel.ui.messageLabel.text
    assert len(set(shares)) > 5
    for scan, expected in zip(logic.study.result.scans, read_findings(demo_result), strict=True):
        assert_same_findings(scan.findings, expected)
    assert [scan.source.path for scan in logic.study.result.scans] == demo_study.scan_paths
    assert [path.name for path in tmp_path.iterdir()] == ["é result"]
    assert not temporary_files(app)
    assert logic.positions[1].segmentation.GetSegmentation().GetNumberOfSegments() > 2


def test_the_console_detects_under_a_linear_transform(app, panel, ct, demo_result):
    """The volume is stored mirrored and elsewhere, and its transform brings it back, 30 mm higher."""
    node, mirror, lift = add_volume(ct), np.diag([-1.0, 1, 1, 1]), np.eye(4)
    mirror[:3, 3], lift[2, 3] = (40, 0, 0), 30
    node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(mirror))
    volumes.put_under_matrix(node, lift @ np.linalg.inv(mirror))
    logic = app.module.PolypCADLogic()
    study = logic.detect([node]).wait()
    assert study is panel.workstation.study
    assert study.folder.is_relative_to(app.folder / "documents")
    assert_same_findings(
        study.result.scans[0].findings, read_findings(demo_result)[0], lambda at: np.add(at, (0, 0, 30))
    )
    shown = logic.positions[0].ct
    assert shown.GetParentTransformNode() is None
    assert volume_of(shown).grid.origin_lps_mm == pytest.approx(ct.grid.origin_lps_mm + np.array([0, 0, 30]))
    assert np.array_equal(find_ct(study.folder, 0).ct.values, ct.values)  # though no file held it


def test_the_tutorials_console_example_runs(app, panel, demo_study, capsys):
    for name, path in zip(("supine", "prone"), demo_study.scan_paths, strict=True):
        load_file(path).SetName(name)
    tutorial = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")
    exec(tutorial.split("```python")[1].split("```")[0], {"getNode": slicer.util.getNode})
    assert len(capsys.readouterr().out.splitlines()) == len(panel.workstation.study.marks) > 0


def test_a_second_run_keeps_its_folder_and_outlasts_a_deleted_volume_and_a_new_layout(app, panel, logic, study):
    scans, controls = panel.section(ScansSection), panel.section(DetectSection).ui
    assert scans.volumes() == [position.ct for position in logic.positions]
    scans.selectors[1].setCurrentNode(None)
    app.choose(controls.priorBox, "uniform")
    app.click(controls.runButton)
    app.wait_until(lambda: temporary_files(app))
    slicer.mrmlScene.RemoveNode(logic.positions[0].ct)
    app.layouts.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView)
    app.wait_for_jobs()
    assert logic.study is not study
    assert logic.study.marks
    assert json.loads((study.folder / "findings.json").read_text())["options"]["prior"] == "uniform"
    assert scans.volumes() == [logic.positions[0].ct]


def bent(ct):
    node = add_volume(ct)
    shifts = np.zeros((len(ct.values), 2, 2, 3))
    shifts[:, 1, 1, 0] = 5
    volumes.put_under_grid(node, shifts)
    return [node]


def with_nan(ct):
    values = ct.values.astype(np.float32)
    values[len(values) // 2, 100, 100] = np.nan
    return [add_volume(Volume(values, ct.grid))]


REFUSED = {
    "no colon": (lambda ct: [add_volume(Volume(np.where(ct.values < -200, 30, ct.values), ct.grid))], "colon|HU"),
    "offset": (lambda ct: [add_volume(Volume(ct.values + np.int16(1024), ct.grid))], "1024"),
    "8-bit": (
        lambda ct: [add_volume(Volume((ct.values // 16 + 64).clip(0, 255).astype(np.uint8), ct.grid))],
        "HU|Houns",
    ),
    "one slice": (lambda ct: [add_volume(ct.crop(np.s_[50:51, :, :]))], "slice"),
    "thick": (lambda ct: [add_volume(ct.crop(np.s_[::6, :, :]))], "5 mm"),
    "NaN": (with_nan, "NaN"),
    "twice": (lambda ct: [add_volume(ct)] * 2, "twice"),
    "bent": (bent, "bends"),
    "empty": (lambda ct: [slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")], "empty"),
}


def test_refusals_name_their_cause_and_leave_the_panel_usable(app, panel, logic, ct, tmp_path):
    for name, (make, cause) in REFUSED.items():
        press_run(app, panel, make(ct), tmp_path / name)
        app.wait_for_jobs()
        message = panel.ui.messageLabel.text
        assert any(word in message for word in cause.split("|")), (name, message)
        assert panel.ui.messageLabel.visible
        assert logic.study is None
    assert not temporary_files(app)
    assert not list(tmp_path.iterdir())


def test_an_output_that_cannot_be_written_is_refused(app, panel, ct, tmp_path):
    (tmp_path / "file").write_text("mine")
    press_run(app, panel, [add_volume(ct)], tmp_path / "file" / "result")
    app.wait_for_jobs()
    assert "folder" in panel.ui.messageLabel.text
    assert (tmp_path / "file").read_text() == "mine"


def test_the_demo_is_one_click_away(app, panel, logic, demo_study, monkeypatch):
    """The self-test has the worker simulate the patient. Here it is ready made."""
    call, written = logic.worker.call, Job(lambda _: None)
    written.end({"scans": [str(path) for path in demo_study.scan_paths]})
    monkeypatch.setattr(
        logic.worker, "call", lambda name, **given: written if name == "detection.write_demo" else call(name, **given)
    )
    app.click(panel.section(ScansSection).ui.demoButton)
    app.wait_for_jobs()
    assert [scan.position for scan in logic.study.result.scans] == ["supine", "prone"]
    assert logic.study.marks


# Last, since each ends the shared worker.
@pytest.mark.parametrize("ending", ["cancel", "close the scene", "crash"])
def test_an_ended_run_leaves_no_worker_copy_or_result(app, panel, logic, ct, tmp_path, ending):
    press_run(app, panel, [add_volume(ct)], tmp_path / "result")
    wait_until_detecting(app, panel)
    pid = logic.worker.pid
    assert psutil.Process(pid).ppid() != os.getpid()  # it runs under the launcher
    if ending == "cancel":
        app.click(panel.ui.cancelButton)
    elif ending == "close the scene":
        slicer.mrmlScene.Clear(False)
    else:
        os.kill(pid, signal.SIGKILL)
    app.wait_for_jobs()
    app.wait_until(lambda: has_ended(pid), 2)
    assert ("stopped unexpectedly" if ending == "crash" else "Cancelled") in panel.ui.messageLabel.text
    assert not temporary_files(app)
    assert not list(tmp_path.iterdir())
    assert panel.section(DetectSection).ui.runButton.enabled == (ending != "close the scene")


def test_another_patients_result_is_overwritten_only_after_confirmation(app, logic, demo_study, tmp_path):
    write_result(made_up.study([], maps={}), tmp_path / "result")
    app.dialogs.answers.append(False)
    with pytest.raises(Refusal, match="It is unchanged"):
        logic.detect(demo_study.scan_paths[:1], tmp_path / "result").wait()
    assert read_findings(tmp_path / "result") == [[]]
    app.dialogs.answers.append(True)
    assert logic.detect(demo_study.scan_paths[:1], tmp_path / "result").wait().marks
