"""Known lesions, for training and evaluation."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.results.cohort import match_patients, patient_rows
from PolypCADLib.results.findings import Point
from PolypCADLib.results.masks import cropped_mask
from PolypCADLib.results.tables import Row, path_cell, write_table
from PolypCADLib.results.vocabulary import parse_scan, parse_segment, parse_shape
from PolypCADLib.scans.images import read_volume, write_volume
from PolypCADLib.scans.scan import MOST_POSITIONS
from PolypCADLib.scans.volume import Volume

_STATUSES = ("lesion", "invisible", "rejected", "none", "partial")
_SIZES_MM = (0.5, 300)
_CENTER = ("x_lps_mm", "y_lps_mm", "z_lps_mm")
_TIP = tuple(f"tip_{column}" for column in _CENTER)
_COLUMNS = ("patient", "scan", "lesion", "status", *_CENTER, "size_mm", "shape", "segment", "submerged", "histology")
_AS_THEY_ARE = ("patient", "lesion", "shape", "segment", "histology", "source", "note")
TRUTH_ALIASES = {"lesion_id": "lesion", "size": "size_mm", "diameter_mm": "size_mm"}
TRUTH_ALIASES |= {alias: column for column in _CENTER for alias in (column[0], f"{column[0]}_mm", column[:5])}
TRUTH_ALIASES |= {f"{axis}_ras": f"{axis}_ras_mm" for axis in "xyz"}
TRUTH_ALIASES |= dict.fromkeys(("diameter", "polyp_size", "polyp_size_mm", "lesion_size", "lesion_size_mm"), "size_mm")
ANATOMICAL_ALIASES = {direction: f"{direction}_mm" for direction in "rlaps"}
"""Slicer names a coordinate after the direction in which it increases: R, A, S or L, P, S."""


@dataclass(kw_only=True)
class TrueLesion:
    """One lesion as it lies in one scan: a row of truth.csv."""

    patient: str
    scan: int
    """The scan's place among its patient's, from 1; or 0 for a lesion that is listed but not yet sought in any scan."""
    lesion: str
    """The same in every scan that shows this lesion."""
    center_lps_mm: Point | None
    """None when only the segment is known."""
    size_mm: float
    shape: str = ""
    segment: str = ""
    submerged: bool = False
    histology: str = ""
    source: str = ""
    """Who or what says so, such as "simulated"."""
    tip_lps_mm: Point | None = None
    mask: Volume | None = field(default=None, repr=False)
    """A boolean crop of the scan's grid, without the stalk."""
    visible: bool = True
    """False once a reader has looked for it in this scan and not found it."""
    note: str = ""
    position: str = ""
    """Set if the table names the scan by position. `scan` is then provisional: see `truth_matching.number_scans`."""


@dataclass(frozen=True)
class RejectedMark:
    """A place that a reader judged not to be a lesion."""

    patient: str
    scan: int
    center_lps_mm: Point
    position: str = ""


@dataclass
class PatientTruth:
    """What is known of one patient. With no lesions, and not partial, the patient is negative."""

    lesions: list[TrueLesion] = field(default_factory=list)
    rejected: list[RejectedMark] = field(default_factory=list)
    partial: bool = False
    """There may be other lesions: only the rejected marks are known to be false."""

    def in_each_scan(self, scan_count: int) -> list[TrueLesion]:
        """The lesions, with one that is only listed repeated for each scan in which nobody has sought it."""
        sought = {(lesion.lesion, lesion.scan) for lesion in self.lesions}
        return [lesion for lesion in self.lesions if lesion.scan] + [
            replace(lesion, scan=scan)
            for lesion in self.lesions
            for scan in range(1, scan_count + 1)
            if not lesion.scan and (lesion.lesion, scan) not in sought
        ]


@dataclass
class Truth:
    """Nothing is known of a patient who is not listed: they are not negative."""

    patients: dict[str, PatientTruth] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        lesions: Iterable[TrueLesion],
        *,
        patients: Iterable[str] = (),
        partial: Iterable[str] = (),
        rejected: Iterable[RejectedMark] = (),
    ) -> "Truth":
        truth = cls({patient: PatientTruth() for patient in patients})
        for lesion in lesions:
            truth.add(lesion.patient).lesions.append(lesion)
        for mark in rejected:
            truth.add(mark.patient).rejected.append(mark)
        for patient in partial:
            truth.add(patient).partial = True
        return truth

    @property
    def lesions(self) -> list[TrueLesion]:
        return [lesion for patient in self.patients.values() for lesion in patient.lesions]

    def census(self) -> str:
        everyone = self.patients.values()
        negative = sum(not (known.lesions or known.partial) for known in everyone)
        lesions = {(each.patient, each.lesion) for each in self.lesions}
        located = {(each.patient, each.lesion) for each in self.lesions if each.center_lps_mm}
        return (
            f"{len(everyone)} patients ({negative} negative, {sum(known.partial for known in everyone)} partial) "
            f"with {len(lesions)} lesions ({len(lesions - located)} without a point)"
        )

    def add(self, patient: str) -> PatientTruth:
        return self.patients.setdefault(patient, PatientTruth())

    def take(self, name: str) -> PatientTruth:
        """Remove and return a listed patient's truth, however the name is spelt."""
        known = self.for_patients([name])[name]
        for listed in match_patients(self.patients, [name]):
            del self.patients[listed]
        return known

    def for_patients(self, names: Iterable[str]) -> dict[str, PatientTruth]:
        """The truth of those who are listed, under the names as they are given here."""
        names = list(names)
        matches = match_patients(self.patients, names)
        found = Truth({listed: self.patients[listed] for listed in sorted(matches)}).rename_patients(matches)
        return {name: found.patients[name] for name in names if name in found.patients}

    def rename_patients(self, new_names: Mapping[str, str]) -> "Truth":
        """Return a copy. Patients who get the same name are merged, and those not in `new_names` keep theirs."""
        renamed = Truth()
        for listed, known in self.patients.items():
            name = new_names.get(listed, listed)
            merged = renamed.add(name)
            merged.lesions += [replace(lesion, patient=name) for lesion in known.lesions]
            merged.rejected += [replace(mark, patient=name) for mark in known.rejected]
            merged.partial |= known.partial
        return renamed


def write_truth(truth: Truth | Iterable[TrueLesion], path: Path, *, patients: Iterable[str] = ()) -> None:
    """Write the table, with the masks in a folder beside it. Those of `patients` who have no lesion are negative."""
    path = Path(path)
    truth = truth if isinstance(truth, Truth) else Truth.of(truth)
    rows: list[dict[str, object]] = []
    for patient, known in ({name: PatientTruth() for name in patients} | truth.patients).items():
        if known.partial or not known.lesions:
            rows.append({"patient": patient, "status": "partial" if known.partial else "none"})
        rows += [_lesion_row(lesion, path) for lesion in known.lesions]
        rows += [
            {"patient": patient, "status": "rejected"} | _get_scan_cells(mark) | point_cells(mark.center_lps_mm)
            for mark in known.rejected
        ]
    write_table(path, rows, [*_COLUMNS, "source", "note", *_TIP, "mask"])


def read_truth(path: Path) -> Truth:
    """Read the table and its masks. Columns for RAS coordinates, such as x_ras_mm, may replace those for LPS."""
    truth, negative, seen = Truth(), {}, set[object]()
    for row in patient_rows(path, ["size_mm"], TRUTH_ALIASES | ANATOMICAL_ALIASES):
        patient = row["patient"]
        known = truth.add(patient)
        status = "none" if row.word("lesion") == "none" else row.choice("status", _STATUSES)
        if status in ("none", "partial") and (row.word("size_mm") or _point(row, _CENTER)):
            raise row.refusal(f'a "{status}" row is about the patient, and has no size or point. Give it its own row.')
        if status == "none":
            negative[patient] = row
        elif status == "partial":
            known.partial = True
        elif status == "rejected":
            if (center := _point(row, _CENTER)) is None:
                raise row.refusal(f"a rejected mark needs its point. Fill in {', '.join(_CENTER)}.")
            scan, position = _scan(row, located=True)
            known.rejected.append(RejectedMark(patient, scan, center, position))
        else:
            lesion = _lesion(row, visible=status != "invisible")
            places = [(patient, lesion.scan, key) for key in (lesion.lesion, lesion.center_lps_mm) if key]
            if seen.intersection(places):
                raise row.refusal("this lesion is listed twice for one scan. Remove a row, or give it its own name.")
            seen.update(places)
            known.lesions.append(lesion)
    for patient, row in negative.items():
        if truth.patients[patient].lesions:
            raise row.refusal(f"patient {patient} has no lesions here, but has one on another row. Remove either row.")
    if not truth.patients:
        raise Refusal(f'{Path(path).name} lists nobody. Add the lesions, and a "none" row for each patient without.')
    return truth


def point_cells(point: Point | None, columns: tuple[str, ...] = _CENTER) -> dict[str, Any]:
    return {name: None if point is None else round(float(point[axis]), 2) for axis, name in enumerate(columns)}


def _lesion(row: Row, visible: bool) -> TrueLesion:
    size_mm = row.number("size_mm")
    if size_mm is None or not _SIZES_MM[0] <= size_mm <= _SIZES_MM[1]:
        raise row.refusal('give the size of the lesion in mm or, for a patient with no lesion, the status "none".')
    center, mask = _point(row, _CENTER), None
    if mask_path := row.path("mask"):
        if not mask_path.is_file() or (mask := cropped_mask(read_volume(mask_path))) is None:
            raise row.refusal("its mask is missing or empty. Correct the path, or clear the cell.")
        center = center or tuple(mask.points().mean(axis=0).tolist())
    segment = parse_segment(row)
    if center is None and visible and not segment:
        raise row.refusal(f"the lesion has no place. Fill in {', '.join(_CENTER)}, or at least its segment.")
    scan, position = _scan(row, located=center is not None)
    return TrueLesion(
        patient=row["patient"],
        scan=scan,
        position=position,
        lesion=row.label("lesion").lstrip("0") or row.label("lesion") or f"line {row.line}",
        center_lps_mm=center,
        size_mm=size_mm,
        shape=parse_shape(row),
        segment=segment,
        submerged=row.flag("submerged"),
        histology=row.word("histology"),
        source=row["source"],
        tip_lps_mm=_point(row, _TIP),
        mask=mask,
        visible=visible,
        note=row["note"],
    )


def _scan(row: Row, located: bool) -> tuple[int, str]:
    scan, position = parse_scan(row)
    if (scan is None and located) or (scan or 0) > MOST_POSITIONS:
        raise row.refusal(
            f"say which of the patient's scans the point lies in: write 1 to {MOST_POSITIONS} or a position under scan."
        )
    return scan or 0, position


def _point(row: Row, columns: tuple[str, ...]) -> Point | None:
    sign = -1 if row.word("coordinate_system") == "ras" else 1
    point = _parse_point(row, columns, sign) or _parse_point(
        row, [column.replace("lps", "ras") for column in columns], -1
    )
    return point or (parse_anatomical_point(row) if columns == _CENTER else None)


def parse_anatomical_point(row: Row) -> Point | None:
    """Return the LPS point in columns that are named as in ANATOMICAL_ALIASES."""
    for columns, sign in ((("l_mm", "p_mm", "s_mm"), 1), (("r_mm", "a_mm", "s_mm"), -1)):
        if row.cells.keys() >= set(columns):
            return _parse_point(row, columns, sign)
    return None


def _parse_point(row: Row, columns: Sequence[str], sign: int) -> Point | None:
    """`sign` is 1 for LPS columns and -1 for RAS columns."""
    x, y, z = map(row.number, columns)
    if x is not None and y is not None and z is not None:
        return sign * x, sign * y, z
    if (x, y, z) != (None,) * 3:
        raise row.refusal(f"its point lacks a coordinate. Fill in all of {', '.join(columns)}.")
    return None


def _lesion_row(lesion: TrueLesion, table: Path) -> dict[str, object]:
    cells = {name: getattr(lesion, name) for name in _AS_THEY_ARE}
    cells |= point_cells(lesion.center_lps_mm) | point_cells(lesion.tip_lps_mm, _TIP)
    cells |= _get_scan_cells(lesion)
    return cells | {
        "status": "lesion" if lesion.visible else "invisible",
        "size_mm": round(float(lesion.size_mm), 2),
        "submerged": int(lesion.submerged),
        "mask": path_cell(_write_mask(lesion.mask, table), table) if lesion.mask else "",
    }


def _get_scan_cells(mark: TrueLesion | RejectedMark) -> dict[str, object]:
    return {"scan": mark.scan or None} | ({"scan_position": mark.position} if mark.position else {})


def _write_mask(mask: Volume, table: Path) -> Path:
    # Named by content: no user's text becomes a path, and an interrupted rewrite leaves the old table's masks right.
    grid = mask.grid
    geometry = np.concatenate([grid.shape, grid.spacing_mm, grid.origin_lps_mm, grid.axes.ravel()])
    digest = hashlib.sha256(geometry.tobytes() + mask.values.tobytes()).hexdigest()[:16]
    path = table.with_name(f"{table.stem}-masks") / f"{digest}.nrrd"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        partial = path.with_name(f".{os.getpid()}.nrrd")
        write_volume(mask, partial)
        partial.replace(path)
    return path
