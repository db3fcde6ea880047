"""The worker process, and a real install into its private folder."""

import os
import subprocess
import sys
import tomllib
import zipfile

import psutil
import pytest

from PolypCADLib.errors import Refusal
from PolypCADLib.workstation import ROOT, packages
from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection
from PolypCADLib.workstation.jobs import Cancelled
from PolypCADLib.workstation.worker import Worker


@pytest.fixture
def worker(app):
    worker = Worker()
    yield worker
    worker.stop()


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """The only requirement is a package with the name of one that Slicer bundles. It says so when imported."""
    folder = tmp_path / "my wheels"
    folder.mkdir()
    with zipfile.ZipFile(folder / "numpy-99-py3-none-any.whl", "w") as wheel:
        wheel.writestr("numpy/__init__.py", "print('noise')\nraise OSError('the private numpy')")
        wheel.writestr("numpy-99.dist-info/METADATA", "Metadata-Version: 2.1\nName: numpy\nVersion: 99\n")
        wheel.writestr("numpy-99.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("numpy-99.dist-info/RECORD", "")
    monkeypatch.setattr(packages, "requirements", lambda: ["numpy==99", f"x; python_version == '{tmp_path.name}'"])
    return folder


@pytest.fixture
def new_machine(logic, worker, wheels):
    logic.worker = worker


def press_demo(app, panel, wheels, agree):
    panel.section(DetectSection).ui.wheelsEdit.text = str(wheels)
    app.dialogs.answers.append(agree)
    app.click(panel.section(ScansSection).ui.demoButton)


def test_the_requirements_are_the_projects_and_bounded():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    left_out = set(dependencies) - set(packages.requirements())
    assert sorted(each.split(">")[0] for each in left_out) == ["SimpleITK", "vtk"]
    assert all("<" in each or "==" in each for each in packages.requirements())


def test_a_real_install_goes_in_a_private_folder_that_comes_first(app, panel, logic, new_machine, wheels):
    press_demo(app, panel, wheels, agree=True)
    app.wait_for_jobs()
    assert str(packages.private_folder()) in app.dialogs.shown[0]
    assert (packages.private_folder() / "numpy" / "__init__.py").is_file()
    assert panel.ui.messageLabel.text == "the private numpy"
    assert subprocess.run([sys.executable, "-c", "import numpy"]).returncode == 0
    with pytest.raises(Refusal, match="the private numpy"):  # with no second question
        logic.run("detection.prepare").wait()


def test_a_declined_or_failed_install_leaves_a_message_and_nothing_else(app, panel, logic, new_machine, tmp_path):
    before = set(packages.private_folder().parent.iterdir())
    for agree, message in ((False, "Nothing was installed"), (True, "No matching distribution")):
        press_demo(app, panel, tmp_path, agree)
        app.wait_for_jobs()
        assert message in panel.ui.messageLabel.text
        assert set(packages.private_folder().parent.iterdir()) == before


def test_cancel_ends_the_worker_under_its_launcher_and_its_children(app, panel, logic, new_machine, wheels):
    before = set(packages.private_folder().parent.iterdir())
    press_demo(app, panel, wheels, agree=True)
    app.wait_until(lambda: logic.worker.pid and psutil.Process(logic.worker.pid).children())
    worker = psutil.Process(logic.worker.pid)
    tree = [worker.parent(), worker, *worker.children()]
    assert tree[0].ppid() == os.getpid()
    for process in tree[1:]:
        process.suspend()  # so that none ends of its own accord
    app.click(panel.ui.cancelButton)
    app.wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in tree), 5)
    assert panel.ui.messageLabel.text == "Cancelled."
    assert set(packages.private_folder().parent.iterdir()) == before


def test_the_worker_ends_when_slicer_dies(tmp_path):
    command = [sys.executable, ROOT / "PolypCADLib" / "worker" / "__main__.py", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert b"pid" in process.stdout.readline()
        process.stdin.close()
        assert process.wait(10) is not None


def test_the_workers_own_children_find_the_private_packages_first(worker, wheels, tmp_path):
    """A batch's processes need that. The quickest child to start is pip."""
    (packages.private_folder() / "pip").mkdir(parents=True)
    (packages.private_folder() / "pip" / "__init__.py").write_text("raise SystemExit('the private pip')")
    with pytest.raises(Refusal, match="the private pip"):
        worker.call("packages.install", requirements=[], staging=tmp_path, folder=tmp_path, wheels=wheels).wait()


def test_a_launcher_that_is_missing_gives_a_message(worker, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refusal, match="could not be started"):
        worker.call("detection.prepare").wait()


def test_a_bug_is_reported_and_the_queue_goes_on(worker, caplog):
    first, withdrawn, last = (worker.call(f"packages.{name}") for name in ("first", "second", "third"))
    withdrawn.cancel()
    with pytest.raises(Refusal, match="third"):
        last.wait()
    assert "first" in str(first.error)
    assert isinstance(withdrawn.error, Cancelled)
    assert "Traceback" in caplog.text
    caplog.clear()
