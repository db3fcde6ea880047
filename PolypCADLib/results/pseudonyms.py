"""The key file: the one table that links a cohort's pseudonyms to patient IDs and to identifying names in paths."""

import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.tables import Row, read_table, write_table
from PolypCADLib.scans.identity import replace_identifying_names

KEY_SUFFIX = "-key.csv"
_COLUMNS = ("pseudonym", "patient_id", "path_name")
_PREFIXES = {"patient_id": "P", "path_name": "N"}


@dataclass
class PseudonymKey:
    """Pseudonyms are random, so that they reveal nothing and those of two cohorts do not collide."""

    rows: list[dict[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._pseudonyms = {
            (column, row[column]): row["pseudonym"] for row in self.rows for column in _PREFIXES if row.get(column)
        }
        self._path_names = {row["pseudonym"]: row["path_name"] for row in self.rows if row.get("path_name")}

    def assign_pseudonym(self, original: str, column: str = "patient_id") -> str:
        if (column, original) not in self._pseudonyms:
            pseudonym = f"{_PREFIXES[column]}-{secrets.token_hex(5).upper()}"
            self._pseudonyms[column, original] = pseudonym
            self.rows.append({"pseudonym": pseudonym, column: original})
        return self._pseudonyms[column, original]

    def redact_path(self, cell: str, identifiers: re.Pattern[str]) -> str:
        """Replace each name in a POSIX path that contains one of the `identifiers` with a pseudonym."""
        return replace_identifying_names(cell, identifiers, lambda name: self.assign_pseudonym(name, "path_name"))

    def restore_path(self, row: Row, column: str) -> Path | None:
        """Return `row.path(column)` with the original of each pseudonym."""
        if (path := row.path(column)) is None:
            return None
        restored = Path(*(self._path_names.get(name, name) for name in path.parts))
        if any(is_pseudonym(name, "path_name") for name in restored.parts) and not restored.exists():
            raise row.refusal(f"its {column} has a pseudonym. Put the cohort's *{KEY_SUFFIX} file beside this table.")
        return restored

    def get_patient_ids(self, pseudonyms: Collection[str]) -> dict[str, str]:
        """Return the patient ID of each of the `pseudonyms` that the key lists."""
        rows = (row for row in self.rows if row.get("patient_id") and row["pseudonym"] in pseudonyms)
        return {row["pseudonym"]: row["patient_id"] for row in rows}


def is_pseudonym(name: str, column: str = "patient_id") -> bool:
    return bool(re.fullmatch(f"{_PREFIXES[column]}-[0-9A-F]{{10}}", name))


def get_key_path(cohort_path: Path) -> Path:
    return cohort_path.with_name(cohort_path.stem + KEY_SUFFIX)


def read_key(path: Path) -> PseudonymKey:
    return PseudonymKey([row.cells for row in read_table(path, _COLUMNS[:2])])


def find_keys(directories: Iterable[Path]) -> PseudonymKey:
    """Combine the keys in `directories`, so that a renamed or edited copy of a cohort finds its key too."""
    rows = []
    for path in {path for directory in directories for path in directory.glob(f"*{KEY_SUFFIX}")}:
        with suppress(Refusal, OSError):  # another table with such a name, or a key that only its owner may read
            rows += read_key(path).rows
    return PseudonymKey(rows)


def write_key(key: PseudonymKey, path: Path) -> None:
    write_table(path, key.rows, _COLUMNS)
