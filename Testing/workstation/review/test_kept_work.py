"""A new run or a closed study discards none of the reader's work."""

from dataclasses import replace

import numpy as np
import pytest
import slicer

from PolypCADLib.results.folder import find_ct, read_result
from PolypCADLib.results.review import read_review
from PolypCADLib.scans.images import write_volume
from PolypCADLib.workstation import nodes, volume_files
from PolypCADLib.workstation.coordinates import labelmap_of, mask_of
from PolypCADLib.workstation.detect_sections import DetectSection
from Testing.results.made_up import ball
from Testing.scans.dicom_writer import save, slices_of
from Testing.workstation.tubes import GRID, at
from Testing.workstation.volumes import load_dicom


def test_run_keeps_the_readers_corrections(app, panel, reader, logic, tube):
    lumen = tube.result.scans[0].lumen
    logic.review.colon.set_mask(0, lumen.crop(np.s_[:150, :, :]))
    logic.review.colon.set_landmarks(0, anus_lps_mm=tuple(at(135).tolist()))
    expected_landmarks = logic.review.colon.landmarks(0)

    for name in (logic.review.get_reader(), "A reader with no corrections"):
        logic.review.set_reader(name)
        app.click(panel.section(DetectSection).ui.runButton)
        reader.wait()
        (scan,) = logic.study.result.scans
        assert (scan.given_mask, scan.landmarks) == (True, expected_landmarks)
        assert list(scan.lumen.at([at(100), at(180)])) == [True, False]
        assert scan.anatomy.centreline.points_lps_mm[0] == pytest.approx(at(135), abs=8)


def test_a_result_from_scattered_dicom_files_can_be_opened_again(logic, tube_result, tmp_path, monkeypatch):
    monkeypatch.setattr(volume_files, "MAX_SEARCHED_FILE_COUNT", 10)
    ct = find_ct(tube_result, 0).ct
    images = slices_of(ct)
    save(images[:120], tmp_path / "dicom" / "first")
    save(images[120:], tmp_path / "dicom" / "second")
    write_volume(read_result(tube_result).scans[0].lumen, tmp_path / "mask.nrrd")
    corrections = [{"mask": str(tmp_path / "mask.nrrd")}]
    logic.detect([load_dicom(tmp_path / "dicom")], tmp_path / "result", corrections=corrections).wait()
    assert np.array_equal(find_ct(tmp_path / "result", 0).ct.values, ct.values)


def test_half_typed_text_is_saved_when_the_study_closes(app, reader, logic, tube):
    app.choose(reader.report.categoryBox, "C4")
    reader.report.noteEdit.insert("a note")
    logic.open_result(tube.folder).wait()
    reader.select(0)
    reader.decision.commentEdit.insert("a comment")
    slicer.mrmlScene.Clear(False)
    review = read_review(tube.folder)
    assert (review.category_note, review.decisions[0].comment) == ("a note", "a comment")


def test_a_segment_that_the_user_added_outlives_its_study(logic, tube):
    mask, segment = ball(at(30), 9, GRID), slicer.vtkSegment()
    segment.AddRepresentation("Binary labelmap", labelmap_of(mask, GRID))
    logic.positions[0].segmentation.GetSegmentation().AddSegment(segment, "Segment_1")
    with logic.review.editing() as session:
        session.add(0, replace(tube.marks[0].finding, center_lps_mm=tuple(at(180, 10).tolist())))
    logic.close_study()

    (node,) = slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
    assert not (node.GetAttribute(nodes.OWNED) or node.GetDisplayNode().GetVisibility())
    assert node.GetSegmentation().GetSegmentIDs() == ("Segment_1",)
    assert np.array_equal(mask_of(node.GetSegmentation().GetSegment("Segment_1")).points(), mask.points())
