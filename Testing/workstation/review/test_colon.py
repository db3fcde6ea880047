from dataclasses import replace

import numpy as np
import pytest
import slicer
from scipy.spatial import KDTree

from PolypCADLib import pipeline
from PolypCADLib.colon.corrections import piece_at
from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import COLLAPSED, OPEN, Landmarks
from PolypCADLib.results.cohort import read_cohort
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.folder import find_ct, read_result
from PolypCADLib.results.masks import with_piece
from PolypCADLib.results.places import index_at, locate
from PolypCADLib.results.review import read_review
from PolypCADLib.scans.images import read_volume, write_volume
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.body import SMALL_BOWEL
from PolypCADLib.simulation.demo import DEMO_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient
from PolypCADLib.workstation.nodes import COLON_SEGMENT
from Testing.results.made_up import ball
from Testing.workstation.tubes import GRID, at
from Testing.workstation.volumes import add_volume, press_run


def small_bowel_gas(truth):
    points = Volume(truth.organs.values == SMALL_BOWEL, truth.organs.grid).points()
    points = points[truth.scan.ct.at(points) < -900]
    return points[KDTree(points).query_ball_point(points, 8, return_length=True).argmax()]


def agreement(scan, truth):
    """The share of the true open path that the found one follows, in order, and in the right segment."""
    line = truth.centreline
    is_open = (line.state < COLLAPSED) & (truth.lumen.at(line.points_lps_mm) > 0)
    points, segments = (each[is_open] for each in (line.points_lps_mm, line.segment))
    found = scan.anatomy.centreline
    distance_mm, nearest = KDTree(found.points_lps_mm).query(points)
    in_order = np.diff(found.along_mm[nearest], prepend=0) >= 0
    return np.mean((distance_mm < 6) & in_order), np.mean((distance_mm < 6) & (found.segment[nearest] == segments))


def test_corrections_restore_a_spoilt_colon_and_keep_the_review(app, reader, logic, tmp_path):
    truth = next(simulate_patient(2, replace(DEMO_SETTINGS, positions=("supine",), collapse_share=1)))
    line, grid = truth.centreline, truth.scan.ct.grid
    is_open = np.flatnonzero((line.state == OPEN) & truth.lumen.at(line.points_lps_mm))
    pieces = np.split(is_open, np.flatnonzero(np.diff(np.cumsum(line.state == COLLAPSED)[is_open])) + 1)
    in_last_piece, in_small_bowel = line.points_lps_mm[pieces[-1][len(pieces[-1]) // 2]], small_bowel_gas(truth)
    spoilt = with_piece(truth.lumen, piece_at(truth.scan, in_last_piece), grid, add=False)
    spoilt = with_piece(spoilt, piece_at(truth.scan, in_small_bowel), grid, add=True)
    write_volume(truth.scan.ct, tmp_path / "ct.nrrd", compress=False)
    pipeline.detect([tmp_path / "ct.nrrd"], tmp_path / "result", corrections=[pipeline.Correction(spoilt)])
    (before,) = logic.open_result(tmp_path / "result").wait().result.scans
    assert before.lumen.at(in_small_bowel) and not before.lumen.at(in_last_piece)
    assert max(agreement(before, truth)) < 0.8

    polyp = next(each for each in truth.lesions if each.segment == "descending")
    size_mm = reader.add_polyp(0, polyp.tip_lps_mm).finding.size_mm
    reader.correct("Add a piece", 0, in_last_piece)
    reader.correct("Remove a piece", 0, in_small_bowel)
    assert list(reader.segment(0, COLON_SEGMENT).at([in_last_piece, in_small_bowel])) == [True, False]
    reader.correct("Set the anus", 0, line.points_lps_mm[is_open[0]])
    reader.correct("Set the end of the cecum", 0, line.points_lps_mm[is_open[-1]])
    ends = [line.points_lps_mm[piece[end]] for piece in pieces if len(piece) > 10 for end in (3, -4)]
    reader.correct("Order the pieces, from the anus on", 0, *ends)
    for index, name in enumerate(SEGMENTS[1:], 1):
        reader.correct(f"Set the start of the {name}", 0, line.points_lps_mm[(line.segment == index).argmax()])
    assert "Not applied yet" in reader.colon.correctionsLabel.text
    app.click(reader.colon.runAgainButton)
    reader.wait()

    (after,) = logic.study.result.scans
    assert after.lumen.at(in_last_piece) and not after.lumen.at(in_small_bowel)
    assert min(agreement(after, truth)) > 0.9
    along_mm, _ = locate(after.anatomy, [each.tip_lps_mm for each in truth.lesions])
    found_segments = after.anatomy.centreline.segment[index_at(after.anatomy.centreline, along_mm)]
    assert [SEGMENTS[each] for each in found_segments] == [each.segment for each in truth.lesions], (
        along_mm,
        agreement(after, truth),
        after.warnings,
    )
    accepted = [(each.size_mm, each.segment) for each in reader.stored_lesions() if each.status == "accepted"]
    assert accepted == [(size_mm, "descending")]
    assert "mask, anus" in reader.colon.correctionsLabel.text
    assert "Not applied" not in reader.colon.correctionsLabel.text


def test_an_edit_of_the_colons_mask_is_kept_and_can_be_undone(app, reader, tube):
    app.click(reader.colon.editMaskButton)
    reader.paint(0, ball(at(180), 60, GRID), erase=True)
    app.wait_until(lambda: "Not applied" in reader.colon.correctionsLabel.text, 20)
    (correction,) = read_review(tube.folder).corrections.values()
    assert list(correction.mask.at([at(100), at(180)])) == [True, False]
    app.select_module("PolypCAD")
    app.click(reader.tools.undoButton)
    assert reader.segment(0, COLON_SEGMENT).at(at(180))
    assert not (reader.colon.correctionsLabel.text or reader.tools.undoButton.enabled)


def test_corrections_go_to_the_open_study_and_not_to_a_run_that_was_refused(app, reader, logic, tube, tmp_path):
    for button, answers in ((reader.colon.runAgainButton, []), (reader.colon.resetButton, [True])):
        with pytest.raises(Refusal):
            logic.detect([tmp_path / "another patient.nrrd"], tmp_path / "other").wait()
        app.dialogs.answers += answers
        app.click(button)
        app.wait_for_jobs()
        assert (logic.last_request.output, logic.last_request.scans) == (tube.folder, [logic.positions[0].ct])


def test_a_refused_scan_runs_with_a_mask_until_it_is_reset(app, panel, reader, tube_result, tmp_path):
    (tube,) = read_result(tube_result).scans
    write_volume(tube.lumen, tmp_path / "mask.nrrd")
    body = np.pad(find_ct(tube_result, 0).ct.values, ((0, 60), (0, 200), (0, 200)), constant_values=40)
    press_run(app, panel, [add_volume(Volume(body, replace(GRID, shape=body.shape)))], tmp_path / "result")
    app.wait_for_jobs()
    assert reader.study is None and "No distended colon" in reader.message

    app.dialogs.answers.append(tmp_path / "mask.nrrd")
    app.click(reader.colon.maskFilesButton)
    reader.wait()
    reader.correct("Set the anus", 0, at(190))
    app.click(reader.colon.runAgainButton)
    reader.wait()
    (scan,) = reader.study.result.scans
    assert scan.given_mask and scan.landmarks != Landmarks()
    assert scan.anatomy.centreline.points_lps_mm[0] == pytest.approx(at(190), abs=8)

    app.dialogs.answers.append(tmp_path / "truth.csv")
    app.click(reader.report.truthButton)
    (case,) = read_cohort(tmp_path / "truth-cohort.csv")
    assert case.scans[0].is_file() and read_volume(case.masks[0]).values.sum() == scan.lumen.values.sum()

    app.dialogs.answers.append(True)
    app.click(reader.colon.resetButton)
    app.wait_for_jobs()
    assert "No distended colon" in reader.message and not read_review(tmp_path / "result").corrections


def test_a_cut_and_a_drop_each_take_one_step_and_preview_the_path(app, reader, logic, tube):
    def get_previews():
        return [node for node in slicer.util.getNodesByClass("vtkMRMLModelNode") if "path preview" in node.GetName()]

    reader.correct("Set the anus", 0, at(8))
    reader.correct("Set the end of the cecum", 0, at(135))
    app.click(reader.colon.dropOffPathButton)
    reader.wait()
    assert "14 ml off the path is dropped" in reader.message
    assert get_previews()[0].GetPolyData().GetNumberOfPoints() > 100
    reader.correct("Cut a false connection", 0, at(50))
    reader.wait()
    assert "The connection is cut" in reader.message and len(get_previews()) == 1
    app.click(reader.colon.runAgainButton)
    reader.wait()
    (scan,) = logic.study.result.scans
    assert not scan.lumen.at([at(mm) for mm in range(44, 57)]).all()
    assert list(scan.lumen.at([at(30), at(70), at(180)])) == [True, True, False]
    assert not get_previews()
