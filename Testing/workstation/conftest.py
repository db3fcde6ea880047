"""The harness as fixtures. A test fails if anything logs an error that the desktop would only have printed."""

import logging
import shutil

import pytest
import slicer

from Testing.harness.application import Application
from Testing.harness.limits import forbid_background_threads
from Testing.harness.views import VIEW_SIZE
from Testing.workstation.tubes import write_tube_result


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    application = Application(tmp_path_factory.mktemp("slicer"))
    application.use_this_environment()
    return application


@pytest.fixture(scope="session")
def lasting_worker(application):
    """Tests share one worker process, as a user's studies do, which saves its imports."""
    from PolypCADLib.workstation.worker import Worker

    worker = Worker()
    yield worker
    worker.stop()


@pytest.fixture
def app(application, monkeypatch, caplog):
    """Slicer with an empty scene."""
    forbid_background_threads(monkeypatch)
    for view in application.layouts.views.values():
        view.resize(VIEW_SIZE, VIEW_SIZE)
    stop_watching = application.watch_for_errors()
    yield application
    application.layouts.requests_are_overdue = False
    try:
        slicer.mrmlScene.Clear(False)
        application.unload_module()
    finally:
        stop_watching()
        errors, application.errors = application.errors, []
        for record in (application.dialogs.answers, application.dialogs.shown, application.dialogs.browser):
            record.clear()
    errors += [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not errors


@pytest.fixture
def panel(app, lasting_worker):
    """The module's panel, selected and new."""
    app.select_module("PolypCAD")
    workstation = app.widget.logic.workstation
    own_worker, workstation.worker = workstation.worker, lasting_worker
    yield app.widget.panel
    workstation.cancel()
    workstation.worker = own_worker


@pytest.fixture
def logic(panel):
    return panel.workstation


@pytest.fixture
def open_copy(logic, tmp_path):
    """Open a copy of a result folder, which the test may then change."""

    def open_copy(folder, **options):
        return logic.open_result(shutil.copytree(folder, tmp_path / "result"), **options).wait()

    return open_copy


@pytest.fixture
def study(open_copy, demo_result):
    """The demo's patient in two positions, open in the panel."""
    return open_copy(demo_result)


@pytest.fixture(scope="session")
def tube_result(tmp_path_factory):
    return write_tube_result(tmp_path_factory.mktemp("tube"))


@pytest.fixture
def tube(open_copy, tube_result):
    """A small study of known shape, open in the panel. It opens several times faster than the demo."""
    return open_copy(tube_result)
