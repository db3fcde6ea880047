"""What code in Slicer's own process cannot do: import what Slicer lacks, or count on a Python thread."""

import sys
import threading

NOT_BUNDLED = {"click", "filelock", "gdcm", "jinja2", "matplotlib", "numba", "pandas", "platformdirs", "pydantic"}
NOT_BUNDLED |= {"libjpeg", "openjpeg", "psutil", "pylibjpeg", "sklearn", "threadpoolctl", "tqdm", "python_calamine"}
NOT_BUNDLED |= {"cc3d", "joblib"}


def block_what_slicer_lacks():
    """For a process that holds nothing but the application."""
    sys.modules.update(dict.fromkeys(NOT_BUNDLED))


def forbid_background_threads(monkeypatch):
    """A thread that the workstation starts would starve while the desktop's event loop idles."""
    start = threading.Thread.start

    def checked_start(thread):
        frame = sys._getframe(1)
        while not frame.f_globals["__name__"].startswith(("PolypCAD", "Testing")) and frame.f_back:
            frame = frame.f_back
        assert not frame.f_globals["__name__"].startswith("PolypCADLib.workstation"), "a thread in Slicer's process"
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", checked_start)
