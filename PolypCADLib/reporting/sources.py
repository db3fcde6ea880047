"""The images that a result was made from, read again only as far as a report needs them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.results.findings import Point
from PolypCADLib.results.folder import find_ct
from PolypCADLib.results.study import StudyResult
from PolypCADLib.scans.image_files import image_suffix
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.scan import UNSCANNED_HU, Source, checksum
from PolypCADLib.scans.volume import Grid, Volume

if TYPE_CHECKING:
    from PolypCADLib.scans.dicom_series import Series


class Sources:
    def __init__(self, folder: Path, study: StudyResult) -> None:
        self._folder, self._study = folder, study
        self._listed: dict[Path, list[Series]] = {}

    def is_dicom(self, scan_index: int) -> bool:
        source = self._study.scans[scan_index].source
        return bool(source.series_uid) and not (source.path and image_suffix(source.path))

    def series(self, scan_index: int) -> "Series":
        """The scan's DICOM series, checked against the result's voxels."""
        from PolypCADLib.scans.dicom_choice import choose_series, series_under

        scan = self._study.scans[scan_index]
        path, uid = scan.source.path, scan.source.series_uid
        if path and path.exists() and path not in self._listed:
            self._listed[path] = series_under(path)
        if not path or not (found := [series for series in self._listed.get(path, []) if series.has_uid(uid)]):
            raise Refusal(f"The DICOM series of scan {scan_index + 1} is no longer where it was. Put it back.")
        for series in choose_series(found):
            if self._has_the_same_voxels(series, scan_index):
                return series
        raise Refusal(
            f"The DICOM series of scan {scan_index + 1} differs from the one that the result was made from. "
            "Put the original back, or run the detection again."
        )

    def crops(self, scan_index: int, points_lps_mm: list[Point], margin_mm: float) -> list[Volume | None]:
        """The CT round each point; None where it cannot be had."""
        try:
            if self.is_dicom(scan_index):
                series, grid = self.series(scan_index), self._study.scans[scan_index].grid
                return [_slab(series, grid, point, margin_mm) for point in points_lps_mm]
            ct = find_ct(self._folder, scan_index).ct
        except (Refusal, OSError):
            return [None] * len(points_lps_mm)
        return [_detached(ct.around(point, margin_mm)) for point in points_lps_mm]

    def _has_the_same_voxels(self, series: "Series", scan_index: int) -> bool:
        """A few slices settle it, unless they had to be interpolated."""
        from PolypCADLib.scans.dicom_pixels import read_series

        scan = self._study.scans[scan_index]
        if scan.findings and (again := _slab(series, scan.grid, scan.findings[0].center_lps_mm, 10)):
            kept, found = (each.around(scan.findings[0].center_lps_mm, 4) for each in (scan.crops[0], again))
            if np.array_equal(kept.values, found.values):
                return True
        return checksum(read_series(series, Source())) == scan.checksum


def _slab(series: "Series", grid: Grid, point_lps_mm: Point, margin_mm: float) -> Volume | None:
    """A crop of the scan's grid, from only the slices that it needs."""
    from PolypCADLib.scans.dicom_pixels import read_series

    heights_mm = (np.array([frame.origin_lps_mm for frame in series.frames]) - point_lps_mm) @ series.normal
    frames = [frame for frame, height in zip(series.frames, heights_mm, strict=True) if abs(height) <= margin_mm]
    grid = grid.crop(grid.box_around(point_lps_mm, margin_mm))
    if len(frames) < 3 or not all(grid.shape):
        return None
    ct = read_series(replace(series, frames=frames), Source()).ct.around(point_lps_mm, margin_mm + 2)
    return resample_onto(ct, grid, outside=UNSCANNED_HU)


def _detached(crop: Volume) -> Volume | None:
    """A copy, which does not keep the whole scan in memory."""
    return Volume(crop.values.copy(), crop.grid) if crop.values.size else None
