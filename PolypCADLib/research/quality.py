"""The quality sheet: every scan's colon at a glance, so that a bad segmentation is seen before it is evaluated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from PolypCADLib.reporting.pages import png_uri, render
from PolypCADLib.results.anatomy import COLLAPSED, UNSCANNED
from PolypCADLib.results.batches import QUALITY_PAGE, BatchCase
from PolypCADLib.results.study import ScanResult
from PolypCADLib.results.tables import table_bytes

FILES = (QUALITY_PAGE, "quality.csv")
_THUMBNAIL_PIXELS, _PIXEL_MM = 150, 3.2
_PATH_RGB, _BRIDGE_RGB = (0, 114, 178), (213, 94, 0)
_HEADINGS = {
    "patient": "Patient",
    "position": "Scan",
    "length_mm": "Length (mm)",
    "volume_ml": "Volume (mL)",
    "pieces": "Pieces",
    "unexamined_mm": "Unseen (mm)",
    "marks": "Marks",
    "warning_count": "Warnings",
}


@dataclass(frozen=True)
class ScanQuality:
    position: str
    length_mm: int
    volume_ml: int
    pieces: int
    unexamined_mm: int
    """The length of the path that is collapsed or was not scanned."""
    marks: int
    warnings: list[str]
    thumbnail: str


def scan_quality(scan: ScanResult) -> ScanQuality:
    path = scan.anatomy.centreline
    bridged = np.isin(path.state, (COLLAPSED, UNSCANNED))
    return ScanQuality(
        position=scan.position,
        length_mm=round(float(path.along_mm[-1])),
        volume_ml=round(scan.colon_volume_ml),
        pieces=int(np.count_nonzero(np.diff(~bridged * 1, prepend=0) > 0)),
        unexamined_mm=round(float(np.diff(path.along_mm)[bridged[1:]].sum())),
        marks=sum(finding.marked for finding in scan.findings),
        warnings=scan.warnings,
        thumbnail=png_uri(_thumbnail(scan, bridged)),
    )


def sheet_files(cases: list[BatchCase], scans: list[list[ScanQuality]]) -> dict[str, bytes]:
    """The page and the table. Failed cases come first, then the scans with the most warnings."""
    rows: list[dict[str, Any]] = []
    for case, its in zip(cases, scans, strict=True):
        about = {"patient": case.patient, "status": case.status}
        if case.problem:
            rows.append(about | {"warnings": [case.problem]})
        else:
            rows += [
                about | {"scan": number, **vars(scan), "warning_count": len(scan.warnings)}
                for number, scan in enumerate(its, 1)
            ]
    table = [
        {key: " ".join(cell) if key == "warnings" else cell for key, cell in row.items() if key != "thumbnail"}
        for row in rows
    ]

    rows.sort(key=lambda row: -row.get("warning_count", np.inf))
    for column in _HEADINGS:
        # The page sorts by these ranks, with no script.
        for rank, row in enumerate(sorted(rows, key=lambda row: (column not in row, row.get(column, 0)))):
            row.setdefault("ranks", []).append(rank)
    page = render("quality.html", __package__, rows=rows, headings=_HEADINGS, cases=cases)
    return dict(zip(FILES, [page.encode(), table_bytes(table, ["patient", "scan", "status", *_HEADINGS])], strict=True))


def _thumbnail(scan: ScanResult, bridged: np.ndarray) -> np.ndarray:
    """The lumen from the front, at one scale for all, with the path drawn over it."""
    lumen = scan.lumen.crop((slice(None, None, 2),) * 3)
    depth_mm = lumen.values.sum(axis=1) * lumen.grid.spacing_mm[1]
    shade = Image.fromarray(np.where(depth_mm > 0, 60 + 2 * depth_mm, 0).clip(0, 200).astype(np.uint8)[::-1])
    voxel_pixels = lumen.grid.spacing_mm[[2, 0]] / _PIXEL_MM
    size = np.maximum(np.rint(shade.size * voxel_pixels), 1).astype(int)
    corner = (_THUMBNAIL_PIXELS - size) // 2
    image = Image.new("RGB", (_THUMBNAIL_PIXELS,) * 2, "white")
    image.paste("black", tuple(corner.tolist()), shade.resize(tuple(size.tolist())))

    index = lumen.grid.to_index(scan.anatomy.centreline.points_lps_mm)
    places = corner + np.column_stack([index[:, 2] + 0.5, shade.height - 0.5 - index[:, 0]]) * voxel_pixels
    draw = ImageDraw.Draw(image)
    draw.line(places.ravel().tolist(), _PATH_RGB)
    for x, y in places[bridged].tolist():
        draw.rectangle((x - 1, y - 1, x, y), _BRIDGE_RGB)
    return np.array(image)
