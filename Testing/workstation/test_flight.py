import numpy as np
import pytest

from PolypCADLib.results.places import locate, map_place
from PolypCADLib.workstation.view_sections import FlightSection
from Testing.workstation import tubes
from Testing.workstation.views import axial, check_steady_camera, check_whole_flight, eye, gaze, inside, slice_center


@pytest.fixture
def controls(panel):
    return panel.section(FlightSection).ui


def test_a_whole_flight_is_steady_lit_and_without_holes(app, panel, logic, study):
    for path, scan in zip(logic.viewer.navigator.paths, study.result.scans, strict=True):
        check_steady_camera(path, scan.lumen)
    check_whole_flight(app, panel, step_mm=30)


def test_the_flight_says_when_it_jumps_a_collapsed_stretch(app, panel, tube):
    jumps = [text for text in check_whole_flight(app, panel, step_mm=10) if "Jumped" in text]
    assert len(jumps) == 1
    assert "collapsed" in jumps[0]
    assert int(jumps[0].split()[1]) == pytest.approx(np.ptp(tubes.COLLAPSE_MM), abs=6)


def test_play_flies_to_the_end_and_then_back(app, logic, controls, tube):
    navigator = logic.viewer.navigator
    controls.pathSlider.value, controls.speedBox.value = 170, 100
    app.click(controls.playButton)
    assert controls.playButton.text == "Pause"
    app.wait_until(lambda: not navigator.playing)
    assert eye(app) == pytest.approx(tubes.at(193), abs=2)
    assert "End of the path" in controls.placeLabel.text

    app.press("Space")
    app.wait_until(lambda: controls.pathSlider.value < 185)
    app.press("Space")
    assert (navigator.playing, controls.turnButton.text) == (False, "To anus")
    assert gaze(app) == pytest.approx([0, 0, -1], abs=0.01)


def test_scrubbing_into_a_collapse_stays_in_the_lumen(app, controls, tube):
    controls.pathSlider.value = tubes.COLLAPSE_MM[0] + 5
    assert tube.result.scans[0].lumen.at(eye(app))
    assert slice_center(axial(app)) == pytest.approx(eye(app), abs=0.01)


def test_the_mouse_looks_round_and_steps_but_never_leaves_the_path(app, controls, tube):
    controls.pathSlider.value = 70
    view = inside(app)
    view.drag((120, 80), (40, 80))
    assert np.degrees(np.arccos(gaze(app)[2])) == pytest.approx(50, abs=1)
    for button in ("Middle", "Right"):
        for event, y in ((f"{button}ButtonPress", 20), ("MouseMove", 140), (f"{button}ButtonRelease", 140)):
            view.send(f"{event}Event", 80, y)
    assert eye(app) == pytest.approx(tubes.at(70), abs=0.01)

    view.send("MouseWheelForwardEvent", 80, 80)
    app.click(controls.aheadButton)
    assert eye(app) == pytest.approx(tubes.at(73), abs=0.01)
    assert gaze(app) == pytest.approx([0, 0, 1], abs=0.01)


def test_the_other_position_follows_through_the_matching(app, logic, controls, study):
    for leader, follower in ((0, 1), (1, 0)):
        assert controls.positionBox.currentText == study.position_name(leader)
        controls.pathSlider.value = 700
        along_mm = locate(study.result.scans[follower].anatomy, eye(app, follower))[0]
        assert along_mm == pytest.approx(map_place(study.result, leader, follower, 700)[0], abs=8)
        assert slice_center(axial(app, follower)) == pytest.approx(eye(app, follower), abs=0.01)
        app.press("O")


def test_leaving_the_module_pauses_the_flight_and_frees_the_keys(app, logic, tube):
    app.press("Space")
    app.select_module("SegmentEditor")
    assert not logic.viewer.navigator.playing
    app.press("Space")
    assert not logic.viewer.navigator.playing
