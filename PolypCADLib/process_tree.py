"""Ending a worker together with the processes that it started."""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def lead_process_tree() -> None:
    """Part from the launcher's process group, which is also Slicer's."""
    if sys.platform != "win32":
        os.setpgid(0, 0)


def kill_process_tree(leader: int) -> None:
    """End a process that called `lead_process_tree`, and its descendants."""
    if sys.platform == "win32":
        command = ["taskkill", "/F", "/T", "/PID", str(leader)]
        subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
            os.killpg(leader, signal.SIGKILL)
