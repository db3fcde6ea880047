"""The self-test: a simulated patient goes through the real panel, worker and views. It downloads no data."""

import time
import unittest
from pathlib import Path

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from PolypCADLib.results.records import from_plain
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.images import read_volume
from PolypCADLib.workstation import desktop, layouts, plugins
from PolypCADLib.workstation.coordinates import set_volume
from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection
from PolypCADLib.workstation.findings_section import FindingsSection
from PolypCADLib.workstation.panel import Panel
from PolypCADLib.workstation.scratch import temporary_folder
from PolypCADLib.workstation.view_sections import FlightSection
from PolypCADLib.workstation.viewer import Viewer

FLIGHT_FRAMES = 12


def run(test: unittest.TestCase) -> None:
    slicer.mrmlScene.Clear(False)
    desktop.select_module("PolypCAD")
    panel = desktop.module_widget().panel
    with temporary_folder() as folder:
        try:
            _check_findings(test, panel, _detect_in_demo(test, panel, folder))
            _check_flight(test, panel)
            for plugin in plugins.load().values():
                plugin.self_test(test, panel)
        finally:
            panel.workstation.cancel()
            slicer.mrmlScene.Clear(False)


def finish_jobs(test: unittest.TestCase, panel: Panel) -> None:
    """Wait until the panel is idle, and fail if it shows a problem."""
    while panel.workstation.busy:
        slicer.app.processEvents()
        time.sleep(0.005)
    test.assertFalse(panel.ui.messageLabel.styleSheet, panel.ui.messageLabel.text)


def frame_of(scan_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw an endoluminal view, and return its colours and its depths, which are 1 where the background shows."""
    node = layouts.view_node(layouts.inside_name(scan_index))
    renderer, colours, depths = desktop.renderer_of(node), vtk.vtkUnsignedCharArray(), vtk.vtkFloatArray()

    def read(*_: object) -> None:
        width, height = renderer.GetSize()
        renderer.GetRenderWindow().GetPixelData(0, 0, width - 1, height - 1, 0, colours, 0)
        renderer.GetRenderWindow().GetZbufferData(0, 0, width - 1, height - 1, depths)

    tag = renderer.AddObserver("EndEvent", read)  # the buffers are sure to be whole only then
    desktop.render_now(node)
    renderer.RemoveObserver(tag)
    shape = renderer.GetSize()[::-1]
    return vtk_to_numpy(colours).reshape(*shape, 3).astype(int), vtk_to_numpy(depths).reshape(shape)


def shows_paint(scan_index: int) -> bool:
    """Whether paint, and not the red of mucosa, fills most of the middle of the view."""
    colours = frame_of(scan_index)[0]
    middle = colours[tuple(slice(size // 2 - 3, size // 2 + 3) for size in colours.shape[:2])]
    return bool(np.mean(middle[..., 1:].max(axis=-1) > middle[..., 0] + 20) > 0.5)


def _detect_in_demo(test: unittest.TestCase, panel: Panel, folder: Path) -> TrueLesion:
    demo = panel.workstation.run("detection.write_demo", folder=folder).wait()
    for selector, path in zip(panel.section(ScansSection).selectors, demo["scans"], strict=False):
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", Path(path).stem)
        set_volume(node, read_volume(Path(path)))
        selector.setCurrentNode(node)
    controls = panel.section(DetectSection).ui
    controls.outputEdit.text = str(folder / "result")
    controls.runButton.click()
    finish_jobs(test, panel)
    return from_plain(TrueLesion, demo["largest"])


def _viewer(panel: Panel) -> Viewer:
    viewer = panel.workstation.viewer
    assert viewer is not None, "the self-test needs Slicer's main window"
    return viewer


def _check_findings(test: unittest.TestCase, panel: Panel, largest: TrueLesion) -> None:
    viewer = _viewer(panel)
    viewer.set_display(rendering="Surface", paint=True)
    slicer.app.processEvents()
    marks = viewer.study.marks
    rows = [
        row
        for row, mark in enumerate(marks)
        if mark.scan_index == largest.scan - 1
        and np.linalg.norm(np.subtract(mark.finding.center_lps_mm, largest.center_lps_mm or ())) < largest.size_mm / 2
    ]
    test.assertTrue(rows, "the largest simulated polyp is not marked")
    mark = marks[rows[0]]
    test.assertIsNotNone(viewer.positions[mark.scan_index].outline_of(mark))
    panel.section(FindingsSection).ui.findingsTable.selectRow(rows[0])
    test.assertIs(viewer.study.selected, mark)
    test.assertTrue(shows_paint(mark.scan_index), "the selected polyp is not in view")


def _check_flight(test: unittest.TestCase, panel: Panel) -> None:
    viewer, controls = _viewer(panel), panel.section(FlightSection).ui
    navigator = viewer.navigator
    start_mm, seen_before = navigator.along_mm[navigator.leader], viewer.coverage[navigator.leader].share
    controls.playButton.click()
    deadline_s = time.monotonic() + 30
    while abs(navigator.along_mm[navigator.leader] - start_mm) < 2:
        test.assertLess(time.monotonic(), deadline_s, "the camera does not move")
        slicer.app.processEvents()
    controls.playButton.click()
    for along_mm in np.linspace(0, controls.pathSlider.maximum, FLIGHT_FRAMES).astype(int).tolist():
        controls.pathSlider.value = along_mm
        colours, depths = frame_of(navigator.leader)
        test.assertLess(depths.max(), 1, f"the background shows at {along_mm} mm")
        test.assertGreater(np.median(colours.max(axis=-1)), 60, f"the wall is dark at {along_mm} mm")
    test.assertGreater(viewer.coverage[navigator.leader].share, seen_before)
