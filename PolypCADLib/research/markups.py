"""Lesions from Slicer's markups files: .mrk.json, .fcsv and the exported table."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.results.tables import read_table
from PolypCADLib.results.truth import ANATOMICAL_ALIASES, parse_anatomical_point
from PolypCADLib.scans.volume import MM_PER_UNIT, Volume

SIZE = re.compile(r"\(?(\d+(?:[.,]\d+)?)\s*([mc]m)\b\)?", re.IGNORECASE)
_TO_LPS = {"LPS": (1, 1, 1), "1": (1, 1, 1), "RAS": (-1, -1, 1), "0": (-1, -1, 1)}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_FCSV_DEFINED = "2"
"""vtkMRMLMarkupsNode.PositionDefined. Slicer writes the status after the columns that its header lists."""


@dataclass(frozen=True)
class Annotation:
    name: str
    center_lps_mm: np.ndarray | None
    """None for a point that is listed but not placed."""
    size_mm: float | None
    mask: Volume | None = None

    def __post_init__(self) -> None:
        if self.center_lps_mm is not None and not np.isfinite(self.center_lps_mm).all():
            raise Refusal("a point's position is not a number. Place it again.")


def read_markups_json(path: Path) -> Iterator[Annotation]:
    for markup in json.loads(path.read_bytes())["markups"]:
        to_lps_mm = _get_conversion(markup.get("coordinateSystem", "LPS"), markup.get("coordinateUnits", "mm"))
        points = markup.get("controlPoints", [])
        positions = [
            np.multiply(point["position"], to_lps_mm) if point.get("positionStatus", "defined") == "defined" else None
            for point in points
        ]
        placed = [position for position in positions if position is not None]
        if markup["type"] == "Fiducial":
            for point, position in zip(points, positions, strict=True):
                yield _build_point(point.get("label", ""), point.get("description", ""), position)
        elif markup["type"] == "Line" and len(placed) == 2:
            name = markup.get("name") or re.sub(r"-\d+$", "", points[0].get("label", ""))
            yield Annotation(name, np.mean(placed, axis=0), float(np.linalg.norm(placed[1] - placed[0])))
        elif placed:
            raise Refusal(
                f"a markup ({markup['type']}, {len(placed)} placed point(s)) is neither a point list nor a whole line. "
                "Draw a line across each lesion."
            )


def read_markups_fcsv(path: Path) -> Iterator[Annotation]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    header = dict(re.findall(r"^# *(\w+) *= *(.*?),*$", "\n".join(lines), re.MULTILINE))
    to_lps_mm = _get_conversion(header.get("CoordinateSystem", "RAS"), "mm")
    columns = [*header.get("columns", _FCSV_COLUMNS).split(","), "positionStatus"]
    for cells in csv.reader(line for line in lines if line.strip(", ") and not line.startswith("#")):
        point = dict(zip(columns, cells, strict=False))
        is_placed = (point.get("positionStatus") or _FCSV_DEFINED) == _FCSV_DEFINED
        position = np.array([point[axis] for axis in "xyz"], float) * to_lps_mm if is_placed else None
        yield _build_point(point["label"], point.get("desc", ""), position)


def read_markups_table(path: Path) -> Iterator[Annotation]:
    for row in read_table(path, ["label", "s_mm"], ANATOMICAL_ALIASES):
        point = parse_anatomical_point(row) if "defined" not in row.cells or row.flag("defined") else None
        yield _build_point(row["label"], row["description"], None if point is None else np.array(point))


def _get_conversion(system: Any, units: Any) -> np.ndarray:
    """Return the factor for each coordinate. `units` is a UCUM code, alone or first in a coded triple."""
    unit = units[0] if isinstance(units, list) else units
    if str(system).upper() not in _TO_LPS:
        raise Refusal(f"the coordinate system is {system}, not LPS or RAS. Save the markups again from Slicer.")
    if unit not in MM_PER_UNIT:
        raise Refusal(f"the coordinate unit is {unit}, not one of {', '.join(MM_PER_UNIT)}. Convert the coordinates.")
    return np.multiply(_TO_LPS[str(system).upper()], MM_PER_UNIT[unit])


def _build_point(label: str, description: str, center_lps_mm: np.ndarray | None) -> Annotation:
    if size := SIZE.search(f"{label} {description}"):
        return Annotation(label, center_lps_mm, float(size[1].replace(",", ".")) * MM_PER_UNIT[size[2].lower()])
    if center_lps_mm is not None:
        raise Refusal(f'a point has no size: "{label}". Put one, such as "8 mm", in its label or description.')
    return Annotation(label, None, None)
