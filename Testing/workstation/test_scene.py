import shutil

import numpy as np
import pytest
import slicer

from PolypCADLib.results.folder import find_ct
from PolypCADLib.workstation import desktop, layouts, nodes
from PolypCADLib.workstation.detect_sections import ScansSection
from PolypCADLib.workstation.findings_section import FindingsSection
from PolypCADLib.workstation.self_test import shows_paint
from PolypCADLib.workstation.worker import Worker
from Testing.workstation.tubes import write_tube_result
from Testing.workstation.views import inside
from Testing.workstation.volumes import add_volume

FOUR_UP = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView


def owned_names():
    return sorted(node.GetName() for node in nodes.owned_nodes())


def keep_flying(app, navigator):
    if not navigator.playing:
        app.press("Space")
    start_mm = navigator.along_mm[0]
    app.wait_until(lambda: navigator.along_mm[0] != start_mm, 10)


def test_closing_the_scene_in_flight_leaves_a_clean_panel(app, panel, logic, tube):
    navigator = logic.viewer.navigator
    keep_flying(app, navigator)
    slicer.mrmlScene.Clear(False)
    assert (logic.study, navigator.playing) == (None, False)
    app.wait_until(lambda: app.layouts.layout == FOUR_UP, 5)
    assert panel.section(FindingsSection).ui.findingsTable.rowCount == 0
    app.press("Space")

    logic.open_result(tube.folder).wait()
    app.press("N")
    assert shows_paint(0)


def test_any_node_may_be_deleted_in_flight(app, logic, tube):
    logic.viewer.set_display(cleansing=True, overlay="K2 flow")
    views = [layouts.view_node(name) for name in (layouts.inside_name(0), layouts.slice_names(0)[0], layouts.FLAT)]
    camera = slicer.modules.cameras.logic().GetViewActiveCameraNode(views[0])
    for node in [camera, *nodes.owned_nodes(), *views]:
        keep_flying(app, logic.viewer.navigator)
        nodes.remove_node(node)
    keep_flying(app, logic.viewer.navigator)
    for key in ("N", "W", "C", "C", "K", "Q", "E", "E", "E", "E", "L", "H"):
        app.press(key)
    tube.set_threshold(0.1)

    logic.open_result(tube.folder).wait()
    logic.viewer.set_display(paint=True)
    app.press("N")
    assert shows_paint(0)


def test_the_layout_may_change_in_flight_and_a_finding_brings_it_back(app, logic, tube):
    keep_flying(app, logic.viewer.navigator)
    app.layouts.setLayout(FOUR_UP)
    keep_flying(app, logic.viewer.navigator)
    app.press("N")
    assert inside(app).node.IsMappedInLayout()
    assert shows_paint(0)


def test_quitting_leaves_no_worker(panel, logic, tube):
    logic.worker = Worker()  # the shared one is slow to start again
    panel.section(ScansSection).selectors[1].setCurrentNode(add_volume(tube.cts[0]))
    assert logic.worker.started
    logic.shut_down()
    assert not logic.worker.started


def test_opening_again_leaves_no_nodes_behind(logic, tube):
    def census():
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        return sorted(node.GetClassName() for node in slicer.mrmlScene.GetNodes()), hierarchy.GetNumberOfItems()

    before = census()
    logic.viewer.set_display(cleansing=True, overlay="K2 flow", rendering="Volume")
    logic.viewer.set_display(cleansing=False, overlay="None", rendering="Surface")
    logic.open_result(tube.folder).wait()
    assert census() == before


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_saved_scene_opens_its_study_again(app, logic, tmp_path, elsewhere):
    (tmp_path / "here").mkdir()
    folder = logic.open_result(write_tube_result(tmp_path / "here")).wait().folder
    inside(app).forceRender()
    seen, names = logic.viewer.coverage[0].seen.copy(), owned_names()
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    if elsewhere:
        shutil.rmtree(tmp_path / "here")
        for earlier in desktop.documents_folder().glob("restored-*"):  # another test's review of the same tube
            shutil.rmtree(earlier)

    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    app.wait_for_jobs()
    assert (logic.study.folder != folder) == elsewhere
    assert owned_names() == names
    assert seen.any()
    assert np.array_equal(logic.viewer.coverage[0].seen, seen)
    assert np.array_equal(find_ct(logic.study.folder, 0).ct.values, logic.study.cts[0].values)
    app.press("N")
    assert shows_paint(0)


def test_a_scene_saved_while_blinded_opens_blinded(app, logic, open_copy, tube_result, tmp_path):
    open_copy(tube_result, blinded=True)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    app.wait_for_jobs()
    assert logic.study.blinded
    assert not logic.study.marks


def test_a_ct_that_has_moved_is_asked_for_once(app, panel, logic, tmp_path):
    folder = write_tube_result(tmp_path)
    (tmp_path / "tube.nrrd").rename(tmp_path / "moved.nrrd")
    for answers, opens in (([False], False), ([True, tmp_path / "moved.nrrd"], True), ([], True)):
        logic.close_study()
        app.dialogs.answers += [folder, *answers]
        app.click(panel.section(ScansSection).ui.openButton)
        app.wait_for_jobs()
        assert bool(logic.study) == opens
        assert ("no longer where it was" in panel.ui.messageLabel.text) != opens


def test_a_folder_that_is_no_result_is_refused_and_the_open_study_stays(app, panel, logic, tube, tmp_path):
    app.dialogs.answers.append(tmp_path)
    app.click(panel.section(ScansSection).ui.openButton)
    app.wait_for_jobs()
    assert "not a result folder" in panel.ui.messageLabel.text
    assert logic.study is tube
