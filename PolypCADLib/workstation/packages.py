"""The worker's packages. They go in a folder of their own, so that pip never replaces one of Slicer's."""

import hashlib
import sys
import sysconfig
import tomllib
from pathlib import Path

from PolypCADLib.workstation import ROOT, desktop

TAKEN_FROM_SLICER = ("simpleitk", "vtk")


def requirements() -> list[str]:
    """The project's dependencies, but for the two that Slicer builds in its own way."""
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    return [each for each in dependencies if not each.lower().startswith(TAKEN_FROM_SLICER)]


def private_folder() -> Path:
    """Outside the installation, which may be read-only. It exists only once an install has succeeded."""
    identity = [*requirements(), sys.implementation.cache_tag, sysconfig.get_platform()]
    return desktop.data_folder() / f"packages-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
