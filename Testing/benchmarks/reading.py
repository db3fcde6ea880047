"""How long reading takes: python -m Testing.benchmarks.reading SCAN..."""

import sys
import time

from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import checksum


def cpu_s(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


if __name__ == "__main__":
    for path in sys.argv[1:]:
        reading_s = min(cpu_s(read_scan, path) for _ in range(3))
        scan = read_scan(path)
        print(f"{scan.ct.grid.shape}: read in {reading_s:.2f} s of CPU, checksum in {cpu_s(checksum, scan):.2f} s")
