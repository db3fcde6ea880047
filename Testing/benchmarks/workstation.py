"""Time the panel in the harness, with software rendering: `python -m Testing.benchmarks.workstation SCAN`.

SCAN is an axial DICOM folder or an image file. Each figure is wall time, with this process's CPU time in brackets.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import slicer

from Testing.harness.application import Application
from Testing.harness.screenshots import arrange_views

FRAMES = 100


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def report(name, seconds, target=""):
    wall, cpu = seconds
    print(f"{name:<58}{wall * 1000:8.1f} ms ({cpu * 1000:7.1f})  {target}", flush=True)


@contextmanager
def timed(name, target="", count=1):
    start = clocks()
    yield
    report(name, (clocks() - start) / count, target)


def time_start(app):
    for name in [name for name in sys.modules if name.startswith("PolypCAD")]:
        del sys.modules[name]
    with timed("The module's part of Slicer's start", "target 100"):
        app.module = app.load(Path(app.parent.path))
    with timed("Selecting the module for the first time"):
        app.select_module("PolypCAD")


def time_run(app, scan, folder):
    from Testing.workstation import volumes

    command = [Path(sys.executable).with_name("polypcad"), "detect", scan, "-o", folder / "command"]
    subprocess.run(command, check=True, capture_output=True)  # compiles, if it has to
    with timed("The command, for comparison"):
        subprocess.run(command, check=True, capture_output=True)
    node = volumes.load_dicom(scan) if scan.is_dir() else volumes.load_file(scan)
    logic, turns = app.widget.logic, []
    with timed("Run in the panel, from a cold worker to an open study", "target: the command + 2000"):
        volumes.press_run(app, app.widget.panel, [node], folder / "result")
        app.wait_until(lambda: turns.append(clocks()) or not logic.busy)
    assert logic.study, app.widget.panel.ui.messageLabel.text
    report("The longest freeze during that run", np.diff(turns, axis=0).max(axis=0), "target 500")
    with timed("Run in the panel again, with the worker alive"):
        logic.detect([node], folder / "result").wait()
    slicer.mrmlScene.Clear(False)


def time_reading(app, folder):
    from Testing.workstation.views import inside

    logic = app.widget.logic
    with timed("Opening the result folder, with its CT", "target 3000"):
        study = logic.open_result(folder).wait()
    views = [view for view, _ in arrange_views(app, 1400, 1000)]

    def draw_layout():
        for view in views:
            if view.wants_render:
                view.forceRender()

    with timed("Drawing every view for the first time"):
        draw_layout()
    with timed("Lowering the threshold to show every candidate"):
        study.set_threshold(0)
    marks = study.marks[:10]
    study.set_threshold(None)
    draw_layout()
    with timed("Selecting a finding", "target 200", len(marks)):
        for mark in marks:
            study.go_to(mark.scan_index, mark.finding.center_lps_mm, mark.finding.normal_lps)
    with timed("Selecting a finding, and drawing the whole layout", count=len(marks)):
        for mark in marks:
            study.go_to(mark.scan_index, mark.finding.center_lps_mm, mark.finding.normal_lps)
            draw_layout()

    fly(logic, draw_layout, "the whole layout at 1400 x 1000", "")
    inside(app).resize(512, 512)
    inside(app).forceRender()
    fly(logic, inside(app).forceRender, "the endoluminal view at 512 x 512", "target 66.7, which is 15 a second")
    with timed("Listing the unseen patches"):
        logic.viewer.coverage[0].unseen_patches()


def fly(logic, draw, name, target):
    """Frames spread over the whole colon. Our own work is all but the drawing and the wait for its depths."""
    navigator, coverage, own = logic.viewer.navigator, logic.viewer.coverage[0], np.zeros(2)

    def counted(work):
        def count(*arguments):
            start = time.perf_counter(), time.thread_time()
            work(*arguments)
            own[:] += np.subtract((time.perf_counter(), time.thread_time()), start)

        return count

    coverage.seen[:], coverage.add_frame = False, counted(coverage.add_frame)
    navigator.play()
    with timed(f"A frame of {name}", target, FRAMES):
        for along_mm in np.linspace(0, navigator.paths[0].along_mm[-1], FRAMES):
            counted(navigator.move_to)(along_mm)
            draw()
    navigator.pause()
    del coverage.add_frame
    report("  of which our own work", own / FRAMES, target and "target 10")


def main(scan):
    with tempfile.TemporaryDirectory() as folder:
        app = Application(Path(folder, "slicer"))
        time_start(app)
        app.use_this_environment()
        time_run(app, scan, Path(folder))
        time_reading(app, Path(folder, "result"))
        app.unload_module()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
