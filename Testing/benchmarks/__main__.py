"""Every speed benchmark in turn: python -m Testing.benchmarks YARDSTICK.py REAL_SCAN FOLDER"""

import subprocess
import sys
from pathlib import Path

HARNESS_PYTHON = Path(__file__).parents[2] / ".venv-slicer" / "bin" / "python"
"""`scripts/test` makes it."""


def run(name, *arguments):
    print(f"\n== {name}", flush=True)
    python = HARNESS_PYTHON if name in ("review", "workstation") else sys.executable
    subprocess.run([python, "-m", f"Testing.benchmarks.{name}", *arguments], check=True)


yardstick, real_scan, folder = map(Path, sys.argv[1:])
run("speed", yardstick, real_scan, folder)
run("reading", real_scan, folder / "real.nrrd")
for name in ("result_folder", "report", "review"):
    run(name, folder / "result")
run("workstation", real_scan)
run("scaling", folder / "real.nrrd")
for name in ("simulation", "learning", "cohorts"):
    run(name)
