"""The files that hold one scan's result."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from PolypCADLib.results.anatomy import Anatomy, Centreline
from PolypCADLib.results.findings import Finding
from PolypCADLib.results.records import from_plain, pack, to_plain, unpack
from PolypCADLib.results.study import ScanResult, SparseMap
from PolypCADLib.scans.scan import Source
from PolypCADLib.scans.volume import Grid, Volume

SCAN_LIMIT_BYTES = 48_000_000
_MARGINS_MM = (20, 17, 14, 11, 8, 5)
"""Of CT beyond a finding's edge, tried in turn until the crops fit."""
_IN_FILES = ("source", "findings", "crops", "lumen", "anatomy", "maps")

Read = Callable[[str], bytes]


@dataclass(frozen=True, eq=False)
class _StoredMap:
    """A sparse map whose indices are runs: `gaps[i]` voxels are skipped, then `lengths[i]` have values."""

    grid: Grid
    gaps: np.ndarray
    lengths: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, sparse: SparseMap) -> "_StoredMap":
        steps = np.diff(sparse.flat_index.astype(np.int64), prepend=-1)
        if (steps < 1).any():
            raise ValueError("the indices of a sparse map must rise")
        starts = np.flatnonzero((steps > 1) | (np.arange(len(steps)) == 0))
        runs = steps[starts] - 1, np.diff(starts, append=len(steps))
        gaps, lengths = (each.astype(np.min_scalar_type(each.max(initial=0))) for each in runs)
        return cls(sparse.grid, gaps, lengths, sparse.values)

    def sparse(self) -> SparseMap:
        skipped = np.repeat(np.cumsum(self.gaps, dtype=np.int64), self.lengths)
        return SparseMap(self.grid, skipped + np.arange(len(skipped)), self.values)


def scan_summary(scan: ScanResult) -> dict[str, Any]:
    """The scan's entry in findings.json."""
    return to_plain(scan, omit=_IN_FILES) | {
        "series_uid": scan.source.series_uid,
        "anatomy": to_plain(scan.anatomy, omit=("centreline", "surface")) | {"warnings": list(scan.anatomy.warnings)},
        "findings": [to_plain(finding, omit=("mask",)) for finding in scan.findings],
    }


def scan_files(scan: ScanResult) -> dict[str, bytes]:
    from PolypCADLib.results import slicer_files

    with ThreadPoolExecutor(1) as beside:  # compression releases the GIL
        segmentation = beside.submit(slicer_files.segmentation_file, scan)
        files = {
            "lumen.npz": pack(scan.lumen),
            "maps.npz": pack({name: _StoredMap.of(sparse) for name, sparse in scan.maps.items()}),
            "masks.npz": pack([finding.mask for finding in scan.findings]),
            "findings.mrk.json": slicer_files.findings_file([finding for finding in scan.findings if finding.marked]),
            "centreline.mrk.json": slicer_files.centreline_file(scan.anatomy.centreline),
            "centreline.npz": pack(scan.anatomy.centreline),
            "surface.vtp": slicer_files.surface_file(scan.anatomy.surface),
            "segmentation.seg.nrrd": segmentation.result(),
        }
    return files | {"crops.npz": pack(_crops_within(scan, SCAN_LIMIT_BYTES - sum(map(len, files.values()))))}


def findings_from(summary: Mapping[str, Any], read: Read) -> list[Finding]:
    masks = unpack(list[Volume], read("masks.npz"))
    return [from_plain(Finding, plain, mask=mask) for plain, mask in zip(summary["findings"], masks, strict=True)]


def scan_from(summary: Mapping[str, Any], read: Read, source: Source) -> ScanResult:
    from PolypCADLib.results.slicer_files import read_surface

    centreline, surface = unpack(Centreline, read("centreline.npz")), read_surface(read("surface.vtp"))
    # Results of 0.5.0 store only the messages.
    anatomy = {"quality_warnings": [{"kind": "", "message": text} for text in summary["anatomy"].get("warnings", ())]}
    return from_plain(
        ScanResult,
        summary,
        source=source,
        findings=findings_from(summary, read),
        crops=unpack(list[Volume], read("crops.npz")),
        lumen=unpack(Volume, read("lumen.npz")),
        anatomy=from_plain(Anatomy, anatomy | summary["anatomy"], centreline=centreline, surface=surface),
        maps={name: stored.sparse() for name, stored in unpack(dict[str, _StoredMap], read("maps.npz")).items()},
    )


def _crops_within(scan: ScanResult, room_bytes: int) -> list[Volume]:
    """Narrow the margins until the crops fit, those of unmarked findings first."""
    crops = list(scan.crops)
    for marked in (False, True):
        for margin_mm in _MARGINS_MM:
            if sum(crop.values.nbytes for crop in crops) <= room_bytes:
                return crops
            crops = [
                crop.around(finding.center_lps_mm, finding.size_mm / 2 + margin_mm)
                if finding.marked == marked
                else crop
                for crop, finding in zip(crops, scan.findings, strict=True)
            ]
    return crops
