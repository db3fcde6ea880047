"""The size of a result folder, and the time to write and read it: `python -m Testing.benchmarks.result_folder DIR`."""

import sys
import tempfile
import time
from pathlib import Path

from PolypCADLib.results.folder import read_findings, read_result, read_summary, write_result


def main(source):
    study = read_result(source)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        steps = {"write_result": lambda folder: write_result(study, folder)}
        for label, step in (
            steps | {read.__name__: read for read in (read_result, read_findings, read_summary)}
        ).items():
            wall, cpu = time.perf_counter(), time.process_time()
            step(folder)
            print(f"{label}: {time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)")
        for scan, files in zip(study.scans, sorted(folder.glob("run-*/scan-*")), strict=True):
            sizes = {path.name: round(path.stat().st_size / 1e6, 1) for path in files.iterdir()}
            print(f"{len(scan.findings)} findings, {sum(sizes.values()):.1f} MB: {sizes}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
