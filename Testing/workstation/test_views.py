import numpy as np
import pytest
import qt
import slicer

from PolypCADLib.workstation import layouts
from PolypCADLib.workstation.coordinates import to_lps, to_ras
from PolypCADLib.workstation.view_sections import DisplaySection
from Testing.workstation import tubes
from Testing.workstation.views import axial, colour_at, eye, gaze, inside, painted, slice_center

POLYP, STOOL = tubes.at(tubes.POLYP_MM, 10), tubes.at(tubes.STOOL_MM, 10)


@pytest.fixture
def controls(panel):
    return panel.section(DisplaySection).ui


def test_the_groups_are_in_working_order_and_every_control_explains_itself(panel):
    assert [title for title in panel.groups if title in ("Scans", "Detect", "Review")] == ["Scans", "Detect", "Review"]
    kinds = (qt.QAbstractButton, qt.QComboBox, qt.QSlider, qt.QSpinBox, qt.QLineEdit)
    controls = {name: each for section in panel.sections for name, each in vars(section.ui).items()}
    named = {name: each for name, each in controls.items() if not name.startswith("qt_")}
    assert [name for name, each in named.items() if any(isinstance(each, k) for k in kinds) and not each.toolTip] == []
    keys = [key for section in panel.sections for key in section.keys]
    assert len(keys) == len(set(keys))


def test_both_layouts_show_both_positions(app, logic, controls, study):
    for layout, slices in (("2D first", 3), ("3D first", 1)):
        app.choose(controls.layoutBox, layout)
        shown = {name for name, view in app.layouts.views.items() if view.node.IsMappedInLayout()}
        for index, position in enumerate(logic.positions):
            assert shown >= {layouts.inside_name(index), layouts.OUTSIDE, layouts.FLAT}
            for name, orientation in zip(layouts.slice_names(index)[:slices], layouts.ORIENTATIONS, strict=False):
                assert app.view(name).node.GetOrientation() == orientation
                assert name in shown
                assert app.view(name).sliceLogic().GetBackgroundLayer().GetVolumeNode() is position.ct


def test_another_patients_volume_does_not_stay_under_the_marks(app, logic, tube):
    def backgrounds():
        return [view.sliceLogic().GetBackgroundLayer().GetVolumeNode() for view in (axial(app), app.view(layouts.FLAT))]

    before, other = backgrounds(), slicer.util.addVolumeFromArray(np.zeros((2, 2, 2), np.int16))
    slicer.app.applicationLogic().GetSelectionNode().SetActiveVolumeID(other.GetID())
    slicer.app.applicationLogic().PropagateVolumeSelection(0)  # as loading a volume does
    assert backgrounds() == before
    app.select_module("Volumes")
    slicer.util.setSliceViewerLayers(other)
    app.select_module("PolypCAD")
    assert backgrounds() == before


def test_window_cleansing_and_overlays_change_the_slices(app, controls, tube):
    app.click(controls.paintBox)
    view = axial(app)
    view.resize(400, 400)
    tube.go_to(0, tuple(STOOL))
    tissue = tubes.at(tubes.STOOL_MM, -22)
    assert colour_at(view, tissue) == pytest.approx(255 * (0.5 + 240 / 1500), abs=2)
    app.press("W")
    assert colour_at(view, tissue) == pytest.approx(127, abs=2)

    assert colour_at(view, STOOL).min() == 255
    app.press("C")
    assert colour_at(view, STOOL).max() == 0
    assert colour_at(view, tissue) == pytest.approx(127, abs=2)
    app.click(controls.cleansingBox)
    assert colour_at(view, STOOL).min() == 255

    tube.go_to(0, tuple(POLYP))
    for overlay in ("Likelihood", "Probability", "K2 flow", "None"):
        app.choose(controls.overlayBox, overlay)
        assert (np.ptp(colour_at(view, POLYP)) > 30) == (overlay != "None")
        assert np.ptp(colour_at(view, POLYP + np.array([-8, 0, 0]))) == 0


def test_volume_rendering_shows_wall_and_tells_tagged_stool_from_tissue(app, controls, tube):
    def colour_of(point):
        tube.go_to(0, tuple(point))
        return colour_at(inside(app), point)

    inside(app).resize(64, 64)
    app.choose(controls.renderingBox, "Volume")
    assert np.mean(inside(app).picture().max(axis=-1) > 110) > 0.8
    app.choose(controls.renderingBox, "Translucent")
    polyp, stool = colour_of(POLYP), colour_of(STOOL)
    assert polyp[0] > 2 * polyp[1]
    assert stool.min() > 150
    app.choose(controls.renderingBox, "Surface")
    assert not slicer.util.getNodesByClass("vtkMRMLVolumeRenderingDisplayNode")
    assert painted(colour_of(POLYP))


def test_a_click_on_the_wall_moves_the_slices_and_not_the_camera(app, logic, tube):
    clicks, point = [], tubes.at(90, 0, -tubes.RADIUS_MM)
    tube.wall_clicked.connect(lambda *click: clicks.append(click))
    logic.viewer.navigator.move_to(70)
    inside(app).forceRender()
    inside(app).click(*inside(app).pixel_of(to_ras(point)))
    assert clicks == [(0, pytest.approx(point, abs=1.5))]
    assert slice_center(axial(app)) == pytest.approx(point, abs=1.5)
    assert eye(app) == pytest.approx(tubes.at(70), abs=0.01)


def test_a_click_on_a_slice_turns_the_camera_there(app, logic, tube):
    logic.viewer.navigator.move_to(tubes.POLYP_MM)
    view = axial(app)
    before = slice_center(view)
    view.click(*view.pixel_of(to_ras(POLYP)))
    assert np.linalg.norm(np.cross(POLYP - eye(app), gaze(app))) < 2
    assert slice_center(view) == pytest.approx(before)


def test_the_flat_view_is_linked_both_ways(app, logic, tube):
    flat = app.view(layouts.FLAT)
    flat.resize(300, 100)
    logic.viewer.navigator.move_to(70)
    assert slice_center(flat)[0] == pytest.approx(70)
    rows, columns = np.nonzero(painted(flat.picture())[:, :190])
    flat.click(columns.mean(), 99 - rows.mean())
    assert slice_center(axial(app)) == pytest.approx(tubes.at(tubes.POLYP_MM, 8), abs=2)
    assert painted(inside(app).picture()[80, 80])


def test_the_outside_view_shows_the_camera_and_the_findings(app, logic, tube):
    view = app.view(layouts.OUTSIDE)
    view.resize(300, 300)
    logic.viewer.navigator.move_to(20)
    _, green, blue = colour_at(view, tubes.at(45))
    assert green > blue + 50
    assert painted(view.picture()).any()
    assert to_lps(view.renderer.GetActiveCamera().GetPosition())[1] < -200  # from the front
    red, green, _ = colour_at(view, tubes.at(180))
    assert red > green + 10
