"""The real scan through the panel: a series with gaps, which Slicer loads under a non-linear transform."""

import numpy as np

from PolypCADLib.results.folder import read_findings
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.workstation.findings_section import FindingsSection
from PolypCADLib.workstation.self_test import shows_paint
from Testing.workstation.views import check_steady_camera, check_whole_flight, inside
from Testing.workstation.volumes import assert_same_findings, load_dicom, press_run

ADENOMA_LPS_MM = (5.6, -73.0, -361.9)


def test_from_run_to_a_whole_flight(app, panel, logic, real_dicom, real_result, tmp_path):
    node = load_dicom(real_dicom)
    assert not node.GetParentTransformNode().IsTransformToWorldLinear()
    node.RemoveAttribute("DICOM.instanceUIDs")  # so that only the transform can place the slices
    press_run(app, panel, [node], tmp_path / "result")
    app.wait_for_jobs()
    study, controls = logic.study, panel.section(FindingsSection).ui
    scan = study.result.scans[0]
    assert_same_findings(scan.findings, read_findings(real_result)[0])
    assert "86 slices are missing" in controls.warningsText.plainText
    assert (study.cts[0].values[:, 256, 256] == UNSCANNED_HU).sum() >= 86

    distances_mm = [np.linalg.norm(np.subtract(mark.finding.center_lps_mm, ADENOMA_LPS_MM)) for mark in study.marks]
    assert min(distances_mm) < 6
    app.click_row(controls.findingsTable, int(np.argmin(distances_mm)))
    assert shows_paint(0)
    assert inside(app).depths().max() < 1

    check_steady_camera(logic.viewer.navigator.paths[0], scan.lumen)
    assert any("unscanned" in text for text in check_whole_flight(app, panel, step_mm=25))
