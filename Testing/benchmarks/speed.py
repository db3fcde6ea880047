"""`detect` against the yardstick, through the command line and Python; and start-up, the first run and the demo.

python -m Testing.benchmarks.speed YARDSTICK.py REAL_SCAN FOLDER

The yardstick is a script that takes a NRRD and prints {"total": seconds}. FOLDER keeps the scans that are made.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

from PolypCADLib.pipeline import detect
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, SMALL_SETTINGS, TEST_SETTINGS
from PolypCADLib.simulation.patient import simulate_patient
from Testing.benchmarks.process import run_polypcad

GAP_FREE_SLICES = 387
WIDE = replace(TEST_SETTINGS, distension=(1.35, 1.35), tagged_share=1, noise_hu=(80, 80), pixel_mm=(0.8, 0.8))
PHANTOMS = {
    "small": SMALL_SETTINGS,
    "usual": replace(TEST_SETTINGS, pixel_mm=(0.75, 0.75), slice_mm=(0.8,)),
    "wide": replace(WIDE, slice_mm=(1.0,)),
    "thick": replace(WIDE, slice_mm=(1.25,), positions=("prone",)),
    "thin": replace(WIDE, slice_mm=(0.625,), positions=("prone",)),
}


def write_scans(real_scan, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "real.nrrd").exists():
        for seed, (name, settings) in zip(DEVELOPMENT_SEEDS[3000:], PHANTOMS.items(), strict=False):
            for each in simulate_patient(seed, settings):
                write_volume(each.scan.ct, folder / f"{name}-{each.position}.nrrd", compress=False)
        gap_free = read_scan(real_scan).ct.crop((slice(GAP_FREE_SLICES), slice(None), slice(None)))
        write_volume(gap_free, folder / "real.nrrd", compress=False)


def main(yardstick, real_scan, folder):
    write_scans(real_scan, folder)
    output = folder / "result"
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, POLYPCAD_CACHE=empty):
        print("First run, real scan:", run_polypcad("detect", folder / "real.nrrd", "-o", output))
    detect([folder / "wide-prone.nrrd"], output)  # fills the usual cache
    for name in ("real", "usual-supine", "wide-prone", "thick-prone", "thin-prone"):
        scan = folder / f"{name}.nrrd"
        stock_s = json.loads(subprocess.check_output([sys.executable, yardstick, scan]))["total"]
        cost, started = run_polypcad("detect", scan, "-o", output), time.perf_counter()
        shape = detect([scan], output).scans[0].grid.shape
        python_s = time.perf_counter() - started
        print(f"{name} {shape}: {cost}; {cost.wall_s / stock_s:.2f} of {stock_s:.1f} s; in Python {python_s:.1f} s")
    print("Real DICOM folder:", run_polypcad("detect", real_scan, "-o", output))
    print("Wide, two positions:", run_polypcad("detect", *folder.glob("wide-*.nrrd"), "-o", output))
    print("Small:", run_polypcad("detect", folder / "small-supine.nrrd", "-o", output))
    print("--help:", run_polypcad("--help"))
    with tempfile.TemporaryDirectory() as empty:
        print("Demo:", run_polypcad("demo", "-o", empty))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
