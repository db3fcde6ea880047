"""Behavior that depends on the desktop application's rendering, keys, selectors and environment."""

import numpy as np
import pytest
import qt
import slicer

from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection
from Testing.scans.forms import small_ct
from Testing.workstation.review.reader import Reader
from Testing.workstation.views import axial, eye, gaze, inside
from Testing.workstation.volumes import add_volume


def test_overdue_render_requests_draw_no_half_moved_camera(app, logic, tube):
    navigator, coverage, view = logic.viewer.navigator, logic.viewer.coverage[0], inside(app)
    positions_mm = range(10, 130, 20)
    for along_mm in positions_mm:
        navigator.move_to(along_mm)
        view.forceRender()
    expected_seen, gazes = coverage.seen.copy(), []
    coverage.seen[:] = False

    app.layouts.requests_are_overdue = True
    tag = view.renderer.AddObserver("EndEvent", lambda *_: gazes.append(gaze(app) @ navigator.poses[0].forward))
    for along_mm in positions_mm:
        navigator.move_to(along_mm)
    view.renderer.RemoveObserver(tag)

    assert gazes == pytest.approx([1] * len(positions_mm))
    assert np.array_equal(coverage.seen, expected_seen)


def test_the_last_studys_camera_adds_nothing_to_the_next_ones_coverage(app, logic, tube):
    logic.viewer.navigator.move_to(100)
    app.layouts.requests_are_overdue = True
    logic.open_result(tube.folder).wait()
    coverage = logic.viewer.coverage[0]
    assert coverage.seen.any()
    assert not coverage.seen[coverage.wall.surface.along_mm > 90].any()


def test_slicers_view_keys_reach_the_views_and_decide_nothing(app, panel, logic, tube):
    reader = Reader(app, panel)
    reader.select(0)
    app.choose(reader.decision.reasonBox, "fold")
    view = axial(app)
    view.node.SetFieldOfView(7, 7, 1)
    app.press("r", view)
    assert view.node.GetFieldOfView()[1] > 50
    for key in ("f", "b", "g", "t", "v", "v", "s"):
        app.press(key, view)
    assert not (tube.folder / "reviews").exists()
    app.press("x", view)
    assert tube.selected.status == "rejected"


def test_slicers_camera_keys_leave_the_endoluminal_camera_on_its_path(app, logic, tube):
    logic.viewer.navigator.move_to(70)
    expected = [*eye(app), *gaze(app)]
    for key in ("r", "Left", "Up", "plus", "minus", "Home", "End", "Next", "Insert", "KP_5"):
        app.press(key, inside(app))
        assert [*eye(app), *gaze(app)] == pytest.approx(expected), key


def test_deleting_a_selected_volume_does_not_select_another_patients(panel):
    scans = panel.section(ScansSection)
    supine, prone, _other_patient = (add_volume(small_ct()) for _ in range(3))
    scans.selectors[0].setCurrentNode(supine)
    scans.selectors[1].setCurrentNode(prone)
    slicer.mrmlScene.RemoveNode(prone)
    assert scans.volumes() == [supine]
    slicer.mrmlScene.RemoveNode(supine)
    assert scans.volumes() == []
    assert not panel.section(DetectSection).ui.runButton.enabled


def test_a_page_opens_without_slicers_library_path(app, tmp_path):
    page = tmp_path / "a $report; é.html"
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(page)))
    assert app.dialogs.opened_urls == []
    desktop.show_file(page)
    assert app.dialogs.opened_urls == [str(page)]
