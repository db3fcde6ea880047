"""cohort.csv: which scans belong to which patient."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.pseudonyms import PseudonymKey, find_keys
from PolypCADLib.results.tables import Row, path_cell, read_table, write_table
from PolypCADLib.results.vocabulary import match_position, parse_scan
from PolypCADLib.scans.scan import MOST_POSITIONS

_PATIENT_ALIASES = dict.fromkeys(("patient_id", "patientid", "subject", "subject_id", "case", "case_id"), "patient")
_ALIASES = dict.fromkeys(("scan_path", "file", "folder"), "path")


@dataclass(frozen=True)
class Case:
    """One patient. `masks` is empty, or has an entry for each scan."""

    patient: str
    scans: tuple[Path, ...]
    masks: tuple[Path | None, ...] = ()
    """Corrected masks of the colon's lumen."""
    positions: tuple[str, ...] = field(default=(), compare=False)
    """Empty, or for each scan the position that the table states, which may be empty."""


def read_cohort(path: Path) -> list[Case]:
    """The patients in the table's order. Scans need not exist yet: a missing one fails only its own case."""
    rows: dict[str, list[Row]] = {}
    for row in patient_rows(path, aliases=_ALIASES, sheet_columns=["path"]):
        rows.setdefault(row["patient"], []).append(row)
    if not rows:
        raise Refusal(f"{Path(path).name} lists no scans. Add a row for each, with its patient and path.")
    key = find_keys([Path(path).parent])
    cases = [_case(case_rows, key) for case_rows in rows.values()]
    owners: dict[Path, str] = {}
    for case in cases:
        for scan in case.scans:
            if scan in owners:
                raise Refusal(
                    f"{Path(path).name} lists one scan twice, for patients {owners[scan]} and {case.patient}. "
                    "Correct or remove one of the rows."
                )
            owners[scan] = case.patient
    return cases


def write_cohort(cases: Iterable[Case], path: Path) -> None:
    """Write one row for each scan."""
    rows = [
        {
            "patient": case.patient,
            "scan": index + 1,
            "path": path_cell(scan, path),
            "mask": path_cell(case.masks[index] if case.masks else None, path),
        }
        | ({"position": case.positions[index]} if case.positions else {})
        for case in cases
        for index, scan in enumerate(case.scans)
    ]
    write_table(path, rows, ["patient", "scan", "path", "mask"])


def patient_rows(
    path: Path, required: Sequence[str] = (), aliases: dict[str, str] | None = None, sheet_columns: Sequence[str] = ()
) -> list[Row]:
    """The rows of a table that names a patient on each. IDs that differ only in letter case take the first spelling."""
    rows = read_table(path, ["patient", *required], _PATIENT_ALIASES | (aliases or {}), sheet_columns)
    spellings: dict[str, str] = {}
    for row in rows:
        name = row.name("patient")
        row.cells["patient"] = spellings.setdefault(name.casefold(), name)
    return rows


def match_patients(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Each name's spelling among the known ones, though a spreadsheet dropped its leading zeros or changed its case.

    A name with no match is left out. So is one that could be either of two patients, such as 7 for 07 and 007.
    """
    names, known = set(names), set(known)
    matches = {name: name for name in names & known}
    alike: dict[str, tuple[list[str], list[str]]] = {}
    for side, unmatched in enumerate((names - known, known - names)):
        for name in unmatched:
            alike.setdefault(name.lstrip("0") if name.isdigit() else name.casefold(), ([], []))[side].append(name)
    return matches | {name: theirs[0] for ours, theirs in alike.values() if len(theirs) == 1 for name in ours}


def _case(rows: list[Row], key: PseudonymKey) -> Case:
    patient = rows[0]["patient"]
    path_column = "path" if "path" in rows[0].cells else "scan"
    if len(rows) > MOST_POSITIONS:
        raise rows[MOST_POSITIONS].refusal(
            f"patient {patient} has more than {MOST_POSITIONS} scans. Keep one for each position."
        )
    # Truth names scans by these numbers, so sorting the table must not change them.
    if path_column == "path" and any(row["scan"] for row in rows):
        rows = sorted(rows, key=lambda row: parse_scan(row)[0] or 0)
        numbers, named_positions = zip(*map(parse_scan, rows), strict=True)
        if not all(named_positions) and numbers != tuple(range(1, len(rows) + 1)):
            raise rows[-1].refusal(f"number the scans of patient {patient} from 1, with none left out or repeated.")
    scans = []
    for row in rows:
        if (scan := key.restore_path(row, path_column)) is None or (
            path_column == "scan" and row["scan"] in ("1", "2", "3")
        ):
            raise row.refusal('it names no scan. Put its file or DICOM folder in the column "path".')
        scans.append(scan)
    masks = tuple(key.restore_path(row, "mask") for row in rows)
    positions = tuple(match_position(row["scan"]) or match_position(row["position"]) for row in rows)
    return Case(patient, tuple(scans), masks if any(masks) else (), positions if any(positions) else ())
