import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from filelock import FileLock

from PolypCADLib.cli import main
from PolypCADLib.errors import Refusal
from PolypCADLib.research import batch
from PolypCADLib.research.batch import run_batch
from PolypCADLib.research.evaluation import evaluate
from PolypCADLib.results.batches import DONE, FAILED, folder_name, read_batch
from PolypCADLib.results.cohort import Case, write_cohort
from PolypCADLib.results.folder import read_result, read_summary
from PolypCADLib.results.options import Options
from PolypCADLib.results.tables import read_table
from PolypCADLib.results.truth import Truth
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.volume import Volume

MISSING = "<i>lost</i>"


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def runs(folder):
    return {path.parent.name: read_summary(path.parent)["run"] for path in folder.glob("*/findings.json")}


@pytest.fixture(scope="module")
def finished(demo_study, tmp_path_factory):
    """A batch that was killed after its first patient, and run again. The third's scan is missing."""
    root = tmp_path_factory.mktemp("batch")
    supine, prone = (root / shutil.copy(path, root / f"Quixote {path.name}") for path in demo_study.scan_paths)
    cases = [Case("007", (supine,)), Case("B", (prone,)), Case(MISSING, (root / "Quixote.nrrd",))]
    write_cohort(cases, root / "cohort.csv")
    arguments = ["batch", str(root / "cohort.csv"), "-o", str(root / "results"), "--workers", "1"]
    with subprocess.Popen(
        [sys.executable, "-c", "from PolypCADLib.cli import main; main()", *arguments],
        stderr=subprocess.PIPE,
        text=True,
    ) as first:
        assert any("007 done" in line for line in first.stderr)
        workers = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    wait_until(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers))
    interrupted = read_batch(root / "results")
    return cases, root / "results", interrupted, CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def redone(finished, tmp_path, monkeypatch):
    """The patients that a further run on a copy would detect in."""
    folder = shutil.copytree(finished[1], tmp_path / "results")

    def redone(cases=finished[0][:2], **settings):
        def outcomes(function, jobs, workers):
            yield from ((index, Refusal("Not run")) for index in range(len(jobs)))

        monkeypatch.setattr(batch, "run_here", outcomes)
        return [case.patient for case in run_batch(cases, folder, **settings) if case.status == FAILED]

    return redone


def test_a_killed_batch_resumes_where_it_stopped(finished):
    _, folder, interrupted, resumed = finished
    assert [case.status for case in interrupted] == ["done", "waiting", "waiting"]
    assert "1 of 3 patients are up to date" in resumed.output and "left: B done" in resumed.output
    assert runs(folder) == {"007": "run-1", "B": "run-1"}


def test_a_failed_case_is_listed_with_its_reason_and_without_its_path(finished):
    _, folder, _, resumed = finished
    assert resumed.exit_code == 1
    assert "does not exist" in read_batch(folder)[2].reason
    texts = [
        resumed.output,
        *(path.read_text() for path in folder.glob("*.*") if path.suffix in (".json", ".csv", ".html")),
    ]
    assert sum("does not exist" in text for text in texts) == 4
    assert not any("Quixote" in text for text in texts)


def test_the_quality_sheet_shows_each_colon(finished):
    folder = finished[1]
    *scans, failed = sorted(read_table(folder / "quality.csv"), key=lambda row: row["status"])
    assert [row["position"] for row in scans] == ["supine", "prone"]
    assert all(800 < row.number("length_mm") < 2000 and row.number("pieces") == 1 for row in scans)
    assert (failed["patient"], failed["status"]) == (MISSING, FAILED)
    page = (folder / "quality.html").read_text()
    assert page.count("data:image/png") == 2
    assert MISSING not in page


def test_a_batch_is_evaluated_against_the_simulators_truth(finished, demo_study, tmp_path):
    lesions = [replace(each, patient="7") for each in demo_study.lesions if each.scan == 1]
    figures = evaluate(finished[1], Truth.of(lesions, patients=[MISSING]), output=tmp_path)
    assert figures["froc"]["scan"]["6 mm or more"]["found"] >= 3
    row = next(row for row in read_table(tmp_path / "evaluation-lesions.csv") if row["dice"])
    scan = read_result(finished[1] / "007").scans[0]
    found = next(each for each in scan.findings if each.size_mm == float(row["measured_mm"]))
    true = next(each for each in lesions if each.lesion == row["lesion"])
    ours, theirs = (set(map(tuple, np.rint(scan.grid.to_index(each.mask.points())))) for each in (found, true))
    assert float(row["dice"]) == pytest.approx(2 * len(ours & theirs) / (len(ours) + len(theirs)))
    assert [each["patient"] for each in figures["failed"]] == [MISSING]


def test_only_what_changed_is_redone(finished, redone, tmp_path, monkeypatch):
    first, second = finished[0][:2]
    assert redone() == []
    copy = shutil.copy2(second.scans[0], tmp_path)
    moved = Case("B", (tmp_path / copy,))
    assert redone([first, moved]) == []
    os.utime(copy, (1e9, 1e9))
    assert redone([first, moved]) == ["B"]
    assert redone([Case("007", first.scans, moved.scans), second]) == ["007"]
    assert redone(options=Options(classifier="milrvm")) == ["007", "B"]
    next((tmp_path / "results/B").rglob("masks.npz")).unlink()
    assert redone() == ["B"]
    monkeypatch.setattr("PolypCADLib.models.model.load_model", lambda path: type("Model", (), {"hash": "another"}))
    assert redone() == ["007", "B"]


def test_a_second_batch_on_one_folder_is_refused(redone, tmp_path):
    with FileLock(tmp_path / "results/.batch.lock"), pytest.raises(Refusal, match="Another batch"):
        redone()


def test_a_cluster_finishes_though_a_worker_is_killed(finished, tmp_path):
    # The second case also has a corrected mask, which leaves out the upper half of the colon.
    first, second = finished[0][:2]
    lumen = read_result(finished[1] / "B").scans[0].lumen
    lower = np.arange(len(lumen.values))[:, None, None] < len(lumen.values) // 2
    write_volume(Volume(lumen.values & lower, lumen.grid), tmp_path / "mask.nrrd")
    cases = [first, Case("B", second.scans, (tmp_path / "mask.nrrd",))]

    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask", "memory_limit": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as beside,
    ):
        pids = client.run(os.getpid)
        running = beside.submit(run_batch, cases, tmp_path / "results", scheduler=cluster.scheduler_address)
        wait_until(lambda: any(client.processing().values()) or running.done())
        busy = next(worker for worker, tasks in client.processing().items() if tasks)
        psutil.Process(pids[busy]).kill()
        assert [case.status for case in running.result()] == [DONE, DONE]

    ours, theirs = (
        [read_summary(folder / name)["scans"][0] for name in ("007", "B")]
        for folder in (tmp_path / "results", finished[1])
    )
    assert ours[0]["findings"] == theirs[0]["findings"]
    assert ours[1]["colon_volume_ml"] < 0.8 * theirs[1]["colon_volume_ml"]


def test_any_id_gets_a_folder_of_its_own_inside_the_batch():
    patients = ["007", "1.3.6.1.4", "Zoé 1", "../up", "a/b", "a:b", "CON", "batch.json", "x" * 300, ".", "end."]
    names = list(map(folder_name, patients))
    assert names[:3] == patients[:3]
    assert len(set(names)) == len(names)
    assert all(len(name) < 81 and not set(name) & set("/:.") for name in names[3:])
