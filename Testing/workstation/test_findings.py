import math

import numpy as np
import pytest
import slicer

from PolypCADLib.workstation import layouts
from PolypCADLib.workstation.coordinates import mask_of, to_lps, volume_of
from PolypCADLib.workstation.findings_section import FindingsSection
from PolypCADLib.workstation.self_test import shows_paint
from PolypCADLib.workstation.view_sections import DisplaySection
from Testing.workstation import tubes
from Testing.workstation.views import axial, inside, painted, slice_center


@pytest.fixture
def controls(panel):
    return panel.section(FindingsSection).ui


def column(table, header):
    headers = [table.horizontalHeaderItem(index).text() for index in range(table.columnCount)]
    return [table.item(row, headers.index(header)).text() for row in range(table.rowCount)]


def segment_names(position):
    segments = position.segmentation.GetSegmentation()
    return sorted(segments.GetSegment(key).GetName() for key in segments.GetSegmentIDs())


def test_selecting_a_row_shows_its_finding_in_every_view(app, controls, study, demo_study):
    polyps = [
        (row, mark)
        for row, mark in enumerate(study.marks)
        for lesion in demo_study.lesions
        if lesion.scan == mark.scan_index + 1 and math.dist(lesion.center_lps_mm, mark.finding.center_lps_mm) < 4
    ]
    assert len(polyps) >= 4
    for row, mark in polyps:
        app.click_row(controls.findingsTable, row)
        assert study.selected is mark
        assert shows_paint(mark.scan_index), mark.name
        for sighting in mark.lesion.sightings:
            center = slice_center(axial(app, sighting.scan_index))
            assert center == pytest.approx(sighting.finding.center_lps_mm, abs=0.01)


def test_the_threshold_moves_table_nodes_and_paint_without_a_run(app, logic, controls, tube):
    assert column(controls.findingsTable, "Score") == ["0.90", "0.60"]
    controls.thresholdSlider.value = 100
    assert not logic.busy
    assert column(controls.findingsTable, "Score") == ["0.90", "0.60", "0.20"]
    assert segment_names(logic.positions[0]) == ["Colon", "Lesion 1", "Lesion 2", "Lesion 3"]
    app.press("P")
    assert tube.selected.finding.distance_from_anus_mm == tubes.FAINT_MM
    assert shows_paint(0)

    app.click(controls.defaultThresholdButton)
    assert (tube.selected, controls.thresholdSlider.value) == (None, 500)
    assert logic.positions[0].points.GetNumberOfControlPoints() == 2
    assert not shows_paint(0)

    controls.thresholdSlider.value = 1000
    assert "rules out no polyp" in controls.summaryLabel.text


def test_warnings_show_without_being_asked_for(controls, tube):
    assert controls.warningsText.visible
    assert "86 slices are missing" in controls.warningsText.plainText


def test_nodes_are_ordinary_named_grouped_and_in_place(logic, tube):
    position, mark = logic.positions[0], tube.marks[0]
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    for node in (position.ct, position.segmentation, position.points, position.centreline, position.wall):
        folder = hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node))
        assert node.GetName().startswith("Supine ")
        assert hierarchy.GetItemLevel(hierarchy.GetItemParent(folder)) == "Study"

    assert to_lps(position.points.GetNthControlPointPosition(0)) == pytest.approx(mark.finding.center_lps_mm)
    assert volume_of(position.ct).at([tubes.at(tubes.STOOL_MM, 11), tubes.at(tubes.STOOL_MM, -11)]).tolist() == [
        700,
        -1000,
    ]
    exported = slicer.util.arrayFromSegmentBinaryLabelmap(position.segmentation, mark.key, position.ct)
    assert np.array_equal(tubes.GRID.to_lps(np.argwhere(exported)), mark.finding.mask.points())
    segments = position.segmentation.GetSegmentation()
    assert np.array_equal(mask_of(segments.GetSegment("colon")).values, tube.result.scans[0].lumen.values)
    assert "SCT^71854001^Colon" in segments.GetSegment("colon").GetTerminology()
    assert "SCT^4147007^Mass" in segments.GetSegment(mark.key).GetTerminology()


def test_a_blinded_study_shows_nothing_of_the_detector_until_it_is_revealed(
    app, panel, logic, controls, open_copy, tube_result
):
    study = open_copy(tube_result, blinded=True)
    study.go_to(0, tuple(tubes.at(tubes.POLYP_MM, 10)))
    logic.viewer.set_display(overlay="Probability")
    assert not panel.section(DisplaySection).ui.overlayBox.enabled
    assert (controls.findingsTable.rowCount, controls.thresholdRow.visible) == (0, False)
    assert segment_names(logic.positions[0]) == ["Colon"]
    assert logic.positions[0].points.GetNumberOfControlPoints() == 0
    assert not [node for node in slicer.mrmlScene.GetNodes() if node.IsA("vtkMRMLTextNode") or " map" in node.GetName()]
    views = [inside(app), axial(app), app.view(layouts.FLAT), app.view(layouts.OUTSIDE)]
    assert not any(painted(view.picture()).any() for view in views)

    study.set_blinded(False)
    assert controls.findingsTable.rowCount == 2
    assert all(painted(view.picture()).any() for view in views)
