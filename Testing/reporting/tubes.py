"""Small result folders whose CT, a straight tube with round polyps, really lies on disk."""

from dataclasses import replace

import numpy as np

from PolypCADLib.results.folder import read_result, write_result
from PolypCADLib.results.lesions import lesions_of
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import checksum
from PolypCADLib.scans.volume import Grid, Volume
from Testing.results import made_up
from Testing.scans.forms import dicom

GRID = Grid((80, 40, 44), np.array([1.25, 0.9, 1.0]), np.array([-20.0, -20.0, 0.0]))
POLYPS = ({"along_mm": 20, "size_mm": 12.0, "lesion": 1}, {"along_mm": 60, "size_mm": 7.0, "lesion": 2})


def points_of(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))


def tube_ct(polyps=POLYPS, seed=0):
    points = points_of(GRID)
    gas = np.linalg.norm(points[..., :2] - GRID.to_lps([0, 20, 22])[:2], axis=-1) < 12
    for polyp in polyps:
        finding = made_up.finding(grid=GRID, **polyp)
        gas &= np.linalg.norm(points - finding.center_lps_mm, axis=-1) > finding.size_mm / 2
    noise = np.random.default_rng(seed).integers(-15, 15, GRID.shape)
    return Volume((np.where(gas, -1000, 40) + noise).astype(np.int16), GRID)


def tube_result(folder, *polyps_by_scan, write=dicom, **changes):
    """Write each scan with `write`, and a result that has found the polyps given for it. Returns the result folder."""
    study = made_up.study(*([] for _ in polyps_by_scan), grid=GRID, **changes)
    for index, polyps in enumerate(polyps_by_scan):
        scan_folder = folder / f"Quixote Dulcinea {index}"
        scan_folder.mkdir()
        scan = read_scan(write(tube_ct(seed=index), scan_folder))
        grid = scan.ct.grid
        findings = [made_up.finding(grid=GRID, **polyp) for polyp in polyps]
        findings = [replace(each, mask=made_up.ball(each.center_lps_mm, each.size_mm, grid)) for each in findings]
        study.scans[index] = replace(
            study.scans[index],
            source=scan.source,
            checksum=checksum(scan),
            grid=grid,
            findings=findings,
            crops=[scan.ct.around(each.center_lps_mm, 25) for each in findings],
            lumen=Volume(scan.ct.values < -500, grid),
            maps={},
        )
    write_result(study, folder / "result")
    return folder / "result"


def reviewing(result, reader="Reader A"):
    """A reader's work on a result, and the detector's lesions."""
    study = read_result(result)
    return Reviewing(result, study, reader), lesions_of(study)
