"""What the tests ask of the views."""

import numpy as np
import slicer

from PolypCADLib.workstation import layouts
from PolypCADLib.workstation.coordinates import to_lps, to_ras
from PolypCADLib.workstation.view_sections import FlightSection


def inside(app, scan_index=0):
    return app.view(layouts.inside_name(scan_index))


def axial(app, scan_index=0):
    return app.view(layouts.slice_names(scan_index)[0])


def eye(app, scan_index=0):
    return to_lps(inside(app, scan_index).renderer.GetActiveCamera().GetPosition())


def gaze(app, scan_index=0):
    return to_lps(inside(app, scan_index).renderer.GetActiveCamera().GetDirectionOfProjection())


def slice_center(view):
    return to_lps(slicer.util.arrayFromVTKMatrix(view.node.GetSliceToRAS())[:3, 3])


def colour_at(view, point_lps_mm):
    picture = view.picture()
    x, y = view.pixel_of(to_ras(point_lps_mm))
    return picture[-1 - round(y), round(x)].astype(int)


def painted(picture):
    return picture[..., 2].astype(int) > picture[..., 0].astype(int) + 40


def check_whole_flight(app, panel, step_mm):
    """Fly to the cecum and back. Returns what the panel said on the way."""
    navigator, view, said = panel.workstation.viewer.navigator, inside(app), set()
    view.resize(96, 96)
    controls = panel.section(FlightSection).ui
    controls.pathSlider.value = 0
    for _ in range(2):
        while navigator.notice != "End of the path":
            brightness = view.picture().max(axis=-1)
            place = controls.placeLabel.text
            assert view.depths().max() < 1, f"the background shows at {place}"
            assert np.mean(brightness > 45) > 0.9, f"the wall is dark at {place}"
            navigator.step(step_mm)
            said.add(navigator.notice)
        app.click(controls.turnButton)
        navigator.step(step_mm)
    return said


def check_steady_camera(path, lumen):
    """In the lumen, with no sudden turn or roll, and looking where it is going."""
    for direction in (1, -1):
        along_mm = path.nearest_open_mm(0 if direction > 0 else 1e5)
        last, last_turn, headings = path.pose(along_mm, direction), None, []
        while (moved := path.advance(along_mm, direction * path.pace(along_mm, direction)))[0] != along_mm:
            is_stopping = path.advance(moved[0], direction * 1e-3)[0] != moved[0] + direction * 1e-3
            along_mm, jumped = moved
            pose = path.pose(along_mm, direction)
            turn = np.degrees(np.cross(last.forward, pose.forward))
            assert lumen.at(pose.eye)
            if not jumped:
                assert np.linalg.norm(turn) < 3.5
                assert abs(np.degrees(pose.up @ np.cross(last.forward, last.up))) < 0.5
                assert last_turn is None or is_stopping or np.linalg.norm(turn - last_turn) < 1.2
                headings.append(pose.forward @ (pose.eye - last.eye) / np.linalg.norm(pose.eye - last.eye))
            last, last_turn = pose, None if jumped else turn
        assert np.quantile(headings, 0.05) > 0.5
