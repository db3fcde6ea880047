"""An edit is saved only under the name of the person at the panel."""

import shutil
from pathlib import Path

import pytest
import slicer

from PolypCADLib.results.folder import read_result
from PolypCADLib.results.review import ACCEPTED, REJECTED, UNREVIEWED, read_review
from PolypCADLib.results.reviewing import Reviewing


@pytest.fixture
def colleague(tube_result, tmp_path):
    """Another reader's review session, in which the first lesion is rejected."""
    result_directory = shutil.copytree(tube_result, tmp_path / "result")
    session = Reviewing(result_directory, read_result(result_directory), "Colleague")
    session.decide(session.lesions()[0].sightings, REJECTED, "fold")
    return session


def test_a_reader_with_no_review_starts_their_own(reader, logic, colleague, tmp_path):
    content = colleague.path.read_bytes()
    study = logic.open_result(tmp_path / "result").wait()
    assert (reader.tools.readerBox.currentText, study.lesions[0].status) == (Path.home().name, UNREVIEWED)
    assert "If you are Colleague" in reader.message
    reader.accept(0)
    assert [decision.status for decision in read_review(study.folder, Path.home().name).decisions] == [ACCEPTED]
    assert colleague.path.read_bytes() == content


@pytest.mark.parametrize("name", ["Colleague", "Visitor"])
def test_another_readers_scene_takes_no_edit_until_a_name_is_given(app, reader, logic, colleague, tmp_path, name):
    content = colleague.path.read_bytes()
    logic.review.set_reader("Colleague")
    logic.open_result(tmp_path / "result").wait()
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(False)
    logic.review.set_reader("Visitor")
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    reader.wait()

    reader.accept(0)
    assert "review by Colleague" in reader.message
    assert (logic.study.lesions[0].status, colleague.path.read_bytes()) == (REJECTED, content)

    if name == "Colleague":
        app.choose(reader.tools.readerBox, name)
    else:
        reader.type(reader.tools.readerBox.lineEdit(), name)
    reader.accept(0)
    assert [decision.status for decision in read_review(tmp_path / "result", name).decisions] == [ACCEPTED]
    assert (colleague.path.read_bytes() == content) == (name == "Visitor")
