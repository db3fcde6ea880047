"""Everything that runs inside Slicer's own process."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
"""The folder that holds PolypCADLib, Resources and pyproject.toml, in a checkout and in a packaged extension."""
