"""A scene that release 0.5.0 saved opens whole. Never regenerate the archive."""

import zipfile
from pathlib import Path

import slicer

from PolypCADLib.results.review import read_review
from Testing.results.released import assert_stored_values, read_expected_values


def test_the_scene_restores_its_result_review_cts_and_coverage(app, logic, tmp_path):
    expected = read_expected_values()
    with zipfile.ZipFile(Path(__file__).with_name("scene-0.5.0.zip")) as archive:
        assert slicer.mrmlScene.ReadFromMRB(archive.extract("scene.mrb", tmp_path))
    app.wait_for_jobs()

    assert_stored_values(logic.study.result, expected["result"])
    assert_stored_values(logic.study.cts, expected["cts"])
    assert_stored_values([coverage.seen for coverage in logic.viewer.coverage], expected["coverage"])
    for review in (logic.study.review, read_review(logic.study.folder)):
        assert_stored_values(review, expected["review"])
