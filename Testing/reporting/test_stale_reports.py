"""The report files in a result directory always follow the current review."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.reporting import report
from PolypCADLib.reporting.report import write_report
from PolypCADLib.results import derived
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.derived import publish
from PolypCADLib.results.files import write_atomically
from PolypCADLib.results.folder import read_result, write_result
from PolypCADLib.results.review import ACCEPTED, REJECTED, UNAIDED
from PolypCADLib.results.reviewing import Reviewing
from Testing.reporting.tubes import POLYPS, reviewing, tube_result
from Testing.results.released import READER, extract_released_result

REPORT_NAMES = {"report.html", "findings.csv", "dicom"}
KILLED_REPORT = """
import os, sys
from pathlib import Path
from PolypCADLib.results.derived import publish
replace = os.replace
os.replace = lambda source, target: os._exit(9) if Path(target).name == sys.argv[3] else replace(source, target)
publish(Path(sys.argv[1]), {"dicom/sr.dcm": b"a name", "report.html": b"page"}, result_id=sys.argv[2])
"""


@pytest.fixture
def result_directory(tmp_path):
    return tube_result(tmp_path, POLYPS[:1])


def list_reports(directory):
    return REPORT_NAMES & {path.name for path in directory.iterdir()}


def publish_reports(session, directory):
    files = dict.fromkeys(("report.html", "findings.csv", "dicom/sr.dcm"), b"content")
    review = session.review if session.path.exists() else None
    publish(directory, files, result_id=session.study.result_id, review=review)


def test_a_changed_decision_archives_the_page_the_table_and_the_export_together(result_directory):
    session, (lesion,) = reviewing(result_directory)
    session.decide(lesion.sightings, ACCEPTED)
    write_report(result_directory, dicom=True)
    assert write_report(result_directory).notes == []
    assert list_reports(result_directory) == REPORT_NAMES
    page = (result_directory / "report.html").read_bytes()

    session.decide(lesion.sightings, REJECTED, "fold")

    assert not list_reports(result_directory)
    (archive,) = (result_directory / "earlier-reports").iterdir()
    assert (list_reports(archive), (archive / "report.html").read_bytes()) == (REPORT_NAMES, page)
    assert write_report(result_directory).category.code == "C1"


def test_a_first_edit_an_undo_and_a_restored_review_each_archive_the_reports(result_directory):
    session, _ = reviewing(result_directory)
    for edit in (lambda: session.set(category="C4"), session.undo):
        publish_reports(session, result_directory)
        edit()
        assert not list_reports(result_directory)
    session.path.unlink()
    publish_reports(session, result_directory)
    reviewing(result_directory)[0].restore(session.review)
    assert not list_reports(result_directory)


def test_edits_that_the_reports_do_not_show_leave_them_current(result_directory):
    session, (lesion,) = reviewing(result_directory)
    session.measure(lesion.sightings[0], (0, 0, 0), (0, 0, 9))
    write_report(result_directory)
    session.set()
    session.correct(0, landmarks=Landmarks((1.0, 2.0, 3.0)))
    reviewing(result_directory, "Reader B")[0].set(category="C4")
    Reviewing(result_directory, session.study, "Reader A", UNAIDED).set(patient_confidence=5)
    assert list_reports(result_directory) == {"report.html", "findings.csv"}


def test_one_readers_export_is_not_left_beside_anothers_page(result_directory):
    for reader in ("Reader B", "Reader A"):
        session, _ = reviewing(result_directory, reader)
        session.set(category="C1")
    publish_reports(session, result_directory)
    write_report(result_directory, reader="Reader B")
    assert list_reports(result_directory) == {"report.html", "findings.csv"}


def test_reports_of_release_0_5_0_are_archived_too(tmp_path):
    result_directory = extract_released_result(tmp_path)
    assert list_reports(result_directory)
    Reviewing(result_directory, read_result(result_directory), READER).set(category="C4")
    assert not list_reports(result_directory)


@pytest.mark.parametrize(("module", "step_name"), [(report, "findings_csv"), (derived, "_read_basis")])
def test_a_report_is_rejected_if_the_review_changes_while_it_is_made(result_directory, monkeypatch, module, step_name):
    session, _ = reviewing(result_directory)
    session.set(category="C1")
    step = getattr(module, step_name)
    monkeypatch.setattr(module, step_name, lambda *arguments: session.set(category="C4") or step(*arguments))
    with pytest.raises(Refusal, match="review changed"):
        write_report(result_directory)
    assert not list_reports(result_directory)


@pytest.mark.parametrize(
    ("interrupted_name", "next_write"),
    [
        ("report.html", write_report),
        ("reports.json", write_report),
        ("sr.dcm", write_report),
        ("sr.dcm", lambda directory: write_result(read_result(directory), directory)),
        ("sr.dcm", lambda directory: reviewing(directory)[0].set(category="C1")),
    ],
)
def test_the_next_write_removes_a_killed_reports_partial_file(result_directory, interrupted_name, next_write):
    arguments = [result_directory, read_result(result_directory).result_id, interrupted_name]
    subprocess.run([sys.executable, "-c", KILLED_REPORT, *arguments], cwd=Path(__file__).parents[2])
    assert list(result_directory.rglob("*.partial"))
    (result_directory / ".notes.partial").touch()
    next_write(result_directory)
    assert [path.name for path in result_directory.rglob("*.partial")] == [".notes.partial"]


def test_a_write_without_a_lock_removes_only_old_partial_files(tmp_path):
    abandoned, in_progress = (tmp_path / f".{digit * 32}.partial" for digit in "01")
    abandoned.touch()
    in_progress.touch()
    os.utime(abandoned, (0, 0))
    write_atomically(tmp_path / "truth.csv", b"")
    assert list(tmp_path.glob("*.partial")) == [in_progress]
