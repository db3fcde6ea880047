import numpy as np
import vtk

from PolypCADLib.workstation.coordinates import to_ras
from PolypCADLib.workstation.coverage import SIGHT_MM
from PolypCADLib.workstation.view_sections import CoverageSection
from Testing.workstation import tubes
from Testing.workstation.views import eye, inside


def fly(app, navigator, places_mm):
    for along_mm in places_mm:
        navigator.move_to(along_mm)
        inside(app).forceRender()


def test_one_frame_agrees_with_ray_casting(app, logic, tube):
    coverage, view = logic.viewer.coverage[0], inside(app)
    view.resize(400, 300)
    fly(app, logic.viewer.navigator, [30])
    locator = vtk.vtkStaticCellLocator(data_set=logic.positions[0].wall.GetPolyData())
    locator.BuildLocator()

    def is_visible(point):
        x, y = view.pixel_of(to_ras(point))
        ray = point - eye(app)
        if not (ray[2] > 0 and 0 <= x < 400 and 0 <= y < 300 and np.linalg.norm(ray) < SIGHT_MM):
            return False
        end = point - 0.05 * ray / np.linalg.norm(ray)
        places = (vtk.reference(0.0), [0.0] * 3, [0.0] * 3, vtk.reference(0))
        return not locator.IntersectWithLine(to_ras(eye(app)), to_ras(end), 1e-6, *places)

    visible, seen = np.array([is_visible(point) for point in coverage.wall.vertices[::5]]), coverage.seen[::5]
    assert visible.sum() > 300
    assert (seen & ~visible).sum() < 0.02 * seen.sum()
    assert (visible & ~seen).sum() < 0.1 * visible.sum()


def test_wall_behind_a_fold_is_unseen_until_the_flight_back(app, logic, tube):
    coverage, navigator = logic.viewer.coverage[0], logic.viewer.navigator
    wall = coverage.wall
    behind_fold = (np.abs(wall.surface.along_mm - tubes.FOLD_MM - 1.5) < 0.2) & (wall.normals[:, 2] > 0.9)
    fly(app, navigator, range(5, 140, 5))
    assert behind_fold.sum() > 100
    assert not coverage.seen[behind_fold].any()
    assert not coverage.seen[wall.surface.along_mm > tubes.COLLAPSE_MM[1] - 1].any()
    one_way = coverage.share

    navigator.turn_round()
    fly(app, navigator, range(135, 0, -5))
    assert coverage.seen[behind_fold].mean() > 0.95
    assert 0.5 < one_way < coverage.share < 0.85


def test_unseen_patches_are_listed_and_visited(app, panel, logic, tube):
    section, coverage = panel.section(CoverageSection), logic.viewer.coverage[0]
    hidden = np.linalg.norm(coverage.wall.vertices - tubes.at(tubes.FOLD_MM + 4, 0, 12), axis=1) < 4
    coverage.seen[:] = ~hidden
    app.click(section.ui.findUnseenButton)
    assert section.ui.unseenList.count == 1
    assert "sigmoid, 5 cm" in section.ui.unseenList.item(0).text()

    app.press("H")
    inside(app).forceRender()
    assert coverage.seen[hidden].mean() > 0.9
    app.press("H")
    assert "No unseen patch" in panel.ui.messageLabel.text
    app.wait_until(lambda: "99.9%" in section.ui.coverageLabel.text or "100.0%" in section.ui.coverageLabel.text, 5)


def test_frames_that_were_not_drawn_or_hold_no_depths_count_for_nothing(app, logic, tube):
    logic.viewer.navigator.move_to(70)
    assert logic.viewer.coverage[0].share == 0
    logic.viewer.set_display(rendering="Translucent")
    inside(app).forceRender()
    assert logic.viewer.coverage[0].share == 0
