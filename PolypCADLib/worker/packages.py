"""The job that fills the worker's private folder of packages."""

import importlib
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.progress import Progress


def install(progress: Progress, requirements: list[str], staging: str, folder: str, wheels: str | None) -> None:
    """Install into `staging`, then rename it, so that `folder` is either whole or absent."""
    source = ["--no-index", "--find-links", wheels] if wheels else []
    quiet = ["--no-input", "--disable-pip-version-check", "--no-warn-conflicts", "--progress-bar", "off"]
    # Wheels only: there is no compiler, and on an Intel Mac pip must go back to the last numba that has one.
    command = [sys.executable, "-m", "pip", "install", "--only-binary", ":all:", "--target", staging, *source, *quiet]
    last_lines: deque[str] = deque(maxlen=3)
    progress(0, "Installing the worker's packages")
    with subprocess.Popen(
        [*command, *requirements],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
    ) as pip:
        for count, line in enumerate(pip.stdout or ()):
            last_lines.append(line.strip())
            progress(count / (count + 60), f"Installing: {line.strip()[:70]}")  # pip does not say how much is left
    if pip.returncode:
        raise Refusal(
            "The worker's packages could not be installed. Check the internet connection, or choose a folder of "
            f"wheels under Detect, Advanced. pip said: {' '.join(last_lines)}"
        )
    if not Path(folder).is_dir():  # another Slicer may have been quicker
        Path(staging).rename(folder)
    importlib.invalidate_caches()
