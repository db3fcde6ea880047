"""How long the whole `polypcad report` process takes: python -m Testing.benchmarks.report RESULT_FOLDER..."""

import sys
from pathlib import Path

from Testing.benchmarks.process import run_polypcad

if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        for options in ((), ("--dicom",)):
            cost = run_polypcad("report", folder, *options)
            page = (folder / "report.html").read_bytes()
            print(f"{' '.join(options):8} {cost}: {page.count(b'<img')} pictures, {len(page) / 1e6:.1f} MB")
