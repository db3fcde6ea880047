"""How `polypcad detect` grows with the voxel count: python -m Testing.benchmarks.scaling SCAN [FACTOR...]

The scan is resampled to finer voxels: by each factor, or by default 1, 2, 4 and up to the size limit.
"""

import json
import math
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from PolypCADLib.scans.checks import MAX_VOXELS
from PolypCADLib.scans.images import resample_onto, write_volume
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import UNSCANNED_HU
from Testing.benchmarks.process import run_polypcad


def write_finer(scan_path, factor, path):
    ct = read_scan(scan_path).ct
    zoom = min(factor, MAX_VOXELS / ct.values.size) ** (1 / 3)
    shape = tuple(int(size * zoom) for size in ct.grid.shape)
    grid = replace(ct.grid, shape=shape, spacing_mm=ct.grid.spacing_mm / zoom)
    write_volume(resample_onto(ct, grid, linear=True, outside=UNSCANNED_HU), path, compress=False)
    return math.prod(shape)


def main(scan_path, *factors):
    with tempfile.TemporaryDirectory() as folder:
        scan, result = Path(folder, "scan.nrrd"), Path(folder, "result")
        run_polypcad("detect", scan_path, "-o", result)  # compiles the kernels
        for factor in map(float, factors or (1, 2, 4, np.inf)):
            millions = write_finer(scan_path, factor, scan) / 1e6
            cost = run_polypcad("detect", scan, "-o", result)
            if cost.exit_code:
                sys.exit(cost.exit_code)
            top = json.loads((result / "findings.json").read_bytes())["scans"][0]["findings"][0]
            print(
                f"{millions:4.0f} million voxels: {cost}; for each million {1000 * cost.cpu_s / millions:.0f} ms and "
                f"{cost.peak_mb / millions:.1f} MB; first finding {top['size_mm']:.1f} mm at {top['center_lps_mm']}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
