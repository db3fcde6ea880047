import os
from dataclasses import replace

import numpy as np
import pytest
import slicer

from PolypCADLib.models.model import load_model, save_model
from PolypCADLib.results.cohort import read_cohort
from PolypCADLib.results.folder import read_result, write_result
from PolypCADLib.results.review import read_review
from PolypCADLib.results.truth import read_truth
from PolypCADLib.workstation.coordinates import to_lps
from Testing.results.made_up import ball
from Testing.workstation.tubes import COLLAPSE_MM, FAINT_MM, GRID, POLYP_MM, at
from Testing.workstation.views import axial, colour_at, inside, slice_center

SUPINE_POLYP, PRONE_POLYP, STOOL = range(3)


def statuses(reader):
    table = reader.findings.findingsTable
    column = [table.horizontalHeaderItem(each).text() for each in range(table.columnCount)].index("Status")
    return [table.item(row, column).text() for row in range(table.rowCount)]


def test_verdicts_reach_the_table_the_wall_the_category_and_the_disk(app, reader, pair):
    assert reader.report.categoryLabel.text.startswith("C3 (unreviewed)")
    assert not reader.decision.acceptButton.enabled and not (pair.folder / "reviews").exists()
    reader.select(STOOL)
    app.press("X")
    assert "reason" in reader.message
    reader.reject(STOOL, "tagged stool")
    tip = reader.select(SUPINE_POLYP).finding.tip_lps_mm
    app.press("A")
    reader.type(reader.decision.commentEdit, "on a fold; a stalk?")
    assert statuses(reader) == ["accepted", "accepted", "rejected"]
    assert colour_at(inside(app), tip).argmax() == 1
    assert reader.report.categoryLabel.text.startswith("C3. A polyp of 11 mm.")
    assert [(each.status, each.comment, each.reason) for each in reader.stored_lesions()] == [
        ("accepted", "on a fold; a stalk?", ""),
        ("rejected", "", "tagged stool"),
    ]

    for _ in range(3):
        app.press("Z")
    assert statuses(reader) == ["unreviewed"] * 3
    assert (reader.decision.commentEdit.text, reader.tools.undoButton.enabled) == ("", False)


def test_sightings_are_judged_apart_unlinked_linked_and_relabelled(app, reader, pair):
    reader.select(PRONE_POLYP)
    app.click(reader.decision.wholeLesionBox)
    reader.reject(PRONE_POLYP, "fold")
    assert statuses(reader) == ["unreviewed", "rejected", "unreviewed"]
    app.click(reader.decision.reopenButton)
    app.click(reader.decision.unlinkButton)
    assert [mark.lesion.number for mark in pair.marks] == [1, 2, 4]
    app.choose(reader.decision.partnerBox, "Lesion 2: 10 mm, descending, supine")
    app.click(reader.decision.linkButton)
    app.choose(reader.decision.segmentBox, "cecum")
    app.choose(reader.decision.shapeBox, "flat")
    assert [(len(each.sightings), each.segment, each.shape) for each in reader.stored_lesions()] == [
        (1, "sigmoid", "sessile"),
        (2, "cecum", "flat"),
    ]


def test_a_half_typed_comment_stays_with_its_own_lesion(reader, pair):
    reader.select(STOOL)
    reader.decision.commentEdit.insert("moves")
    pair.select(pair.marks[SUPINE_POLYP])
    assert [each.comment for each in reader.stored_lesions()] == ["", "moves"]
    assert reader.decision.commentEdit.text == ""


def test_the_ruler_starts_on_the_diameter_and_dragging_it_changes_the_size(app, reader, pair):
    mark = reader.select(SUPINE_POLYP)
    app.click(reader.decision.rulerButton)
    node, view = reader.workstation.review.ruler.node, axial(app)
    start, end = slicer.util.arrayFromMarkupsControlPoints(node)
    assert to_lps([start, end]) == pytest.approx(np.array(mark.finding.diameter_ends_lps_mm))
    normal = slicer.util.arrayFromVTKMatrix(view.node.GetSliceToRAS())[:3, 2]
    assert (to_lps([start, end]) - slice_center(view)) @ to_lps(normal) == pytest.approx([0, 0], abs=1e-3)

    view.drag(*(tuple(np.rint(view.pixel_of(point))) for point in (end, start + 0.7 * (end - start))))
    assert reader.stored_lesions()[0].size_mm == pytest.approx(7, abs=0.4)
    app.click(reader.tools.undoButton)
    assert node.GetLineLengthWorld() == pytest.approx(10)
    assert not reader.tools.undoButton.enabled

    node.SetNthControlPointPosition(1, *start)
    assert "cannot be right" in reader.message
    assert node.GetLineLengthWorld() == pytest.approx(10)
    reader.select(STOOL)
    assert not slicer.util.getNodesByClass("vtkMRMLMarkupsLineNode") and not reader.decision.rulerButton.checked
    assert view.node.GetOrientation() == "Axial"


def test_size_and_export_follow_segment_editor(app, reader, pair, tmp_path):
    reader.accept(SUPINE_POLYP)
    before = pair.selected.finding.mask
    app.click(reader.decision.outlineButton)
    assert app.selected_module == "SegmentEditor"
    painted = ball(at(POLYP_MM, 12), 16, GRID)
    reader.paint(0, painted)
    app.wait_until(lambda: reader.stored_lesions()[0].size_mm > 11, 20)
    assert pair.lesions[0].size_mm == pytest.approx(16, abs=0.6)
    assert not read_review(pair.folder).corrections

    app.select_module("PolypCAD")
    app.dialogs.answers.append(tmp_path / "truth.csv")
    app.click(reader.report.truthButton)
    truth = read_truth(tmp_path / "truth.csv").patients["result"]
    assert truth.partial and "Only rejected marks" in reader.message
    assert truth.lesions[0].mask.values.sum() == painted.values.sum()
    assert truth.lesions[0].size_mm == pytest.approx(16, abs=0.6)
    assert read_cohort(tmp_path / "truth-cohort.csv")[0].scans == tuple(each.source.path for each in pair.result.scans)

    app.click(reader.tools.undoButton)
    assert reader.workstation.positions[0].outline_of(pair.selected).values.sum() == before.values.sum()
    assert pair.lesions[0].size_mm == 11


def test_the_review_follows_segment_editors_own_undo(app, reader, tube):
    before = reader.select(0).finding.mask.values.sum()
    app.click(reader.decision.outlineButton)
    editor = reader.paint(0, ball(at(POLYP_MM, 12), 16, GRID))
    app.wait_until(lambda: tube.selected.finding.mask.values.sum() > before, 20)
    editor.Undo()
    app.wait_until(lambda: tube.selected.finding.mask.values.sum() == before, 20)
    assert [each.edited for each in read_review(tube.folder).decisions] == [("outline",)]


def test_a_stroke_just_before_the_scene_closes_is_kept_and_an_empty_outline_is_not(app, reader, tube):
    reader.select(0)
    app.click(reader.decision.outlineButton)
    reader.paint(0, ball(at(POLYP_MM, 10), 25, GRID), erase=True)
    app.wait_until(lambda: "empty" in reader.message, 20)
    assert tube.lesions[0].size_mm == 10
    reader.paint(0, ball(at(POLYP_MM, 10), 7, GRID))
    slicer.mrmlScene.Clear(False)
    assert read_review(tube.folder).decisions[0].finding.size_mm == pytest.approx(7, abs=0.6)


def test_one_click_outlines_and_measures_a_missed_polyp(app, reader, tube):
    mark = reader.add_polyp(0, at(FAINT_MM, 9))
    assert (mark.status, mark.sighting.by_reader, reader.tools.addButton.checked) == ("accepted", True, False)
    assert mark.finding.size_mm == pytest.approx(10, abs=2)
    assert mark.finding.mask.at(at(FAINT_MM, 10))
    assert colour_at(inside(app), mark.finding.tip_lps_mm).argmax() == 1
    reader.click_slice(0, at(180, 12))
    assert len(reader.stored_lesions()) == 3


def test_a_click_is_measured_by_the_results_own_model_or_else_says_so(reader, logic, tube_result, tmp_path):
    def warns():
        logic.review.add_polyp(0, tuple(at(FAINT_MM, 9).tolist())).wait()
        assert logic.study.selected.status == "accepted"
        return "another model" in reader.message

    other = tmp_path / "model.npz"
    save_model(replace(load_model(), card={}), other)
    write_result(replace(read_result(tube_result), model_hash=load_model(other).hash), tmp_path / "other")
    write_result(read_result(tube_result), tmp_path / "shipped")
    logic.open_result(tmp_path / "other").wait()
    assert warns()
    logic.use_model(other)
    assert not warns()
    logic.open_result(tmp_path / "shipped").wait()
    assert not warns()


def test_narrowings_are_visited_and_cleared(app, reader, pair):
    assert "not yet inspected: 1" in reader.report.categoryLabel.text
    reader.narrowings.narrowingList.currentRow = 0
    assert slice_center(axial(app)) == pytest.approx(at(sum(COLLAPSE_MM) / 2), abs=0.5)
    app.click(reader.narrowings.clearButton)
    assert reader.narrowings.narrowingList.item(0).text().endswith("(cleared)")
    assert "not yet inspected" not in reader.report.categoryLabel.text
    app.click(reader.narrowings.clearButton)
    assert not read_review(pair.folder).cleared


def test_each_reader_has_their_own_review(app, reader, tube):
    reader.type(reader.tools.readerBox.lineEdit(), "Reader A")
    reader.accept(0)
    reader.type(reader.tools.readerBox.lineEdit(), "Reader B")
    assert statuses(reader) == ["unreviewed"] * 2
    reader.reject(0, "lipoma")
    app.choose(reader.tools.readerBox, "Reader A")
    assert statuses(reader) == ["accepted", "unreviewed"]
    assert read_review(tube.folder, "Reader B").decisions[0].reason == "lipoma"


def test_on_a_full_disk_an_edit_is_refused_in_sight_and_the_threshold_still_moves(app, reader, tube, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    reader.accept(0)
    app.choose(reader.report.categoryBox, "C4")
    assert "No space left" in reader.message
    assert (statuses(reader)[0], reader.report.categoryBox.currentText) == ("unreviewed", "As suggested")
    reader.findings.thresholdSlider.value = 100
    assert len(statuses(reader)) == 3
