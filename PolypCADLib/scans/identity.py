"""The patient identity in a DICOM header. It is held in memory only: nothing derived from it is stored."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations

DIFFERENT_PATIENTS = (
    "The scans are of different patients (their IDs, names or birth dates differ). Give one patient's scans at a time."
)
_MIN_SUBSTRING_LENGTH = 4
"""A shorter identifier matches only as a whole word or a whole number."""


@dataclass(frozen=True, repr=False)
class PatientIdentity:
    patient_id: str = ""
    name: str = ""
    birth_date: str = ""
    accession_number: str = ""
    study_uid: str = ""
    is_removed: bool = False
    """The header's PatientIdentityRemoved is YES."""

    @property
    def name_words(self) -> list[str]:
        """The words of two or more characters, sorted. A number in a name counts only together with the rest."""
        return sorted(word for word in re.findall(r"[^\W_]{2,}", normalize_text(self.name)) if not word.isdigit())

    @property
    def identifiers(self) -> set[str]:
        """The normalized strings that identify the patient wherever they occur."""
        unpadded_id = self.patient_id.lstrip("0").zfill(min(len(self.patient_id), _MIN_SUBSTRING_LENGTH))
        values = (self.patient_id, unpadded_id, self.name, self.birth_date, self.accession_number)
        return set() if self.is_removed else {*map(normalize_text, values), *self.name_words} - {""}

    def conflicts_with(self, other: "PatientIdentity") -> bool:
        """Anonymizers assign one ID to many patients, so names and birth dates are compared across studies too."""
        names = [sorted(re.findall(r"[^\W_]+", normalize_text(identity.name))) for identity in (self, other)]
        if self.patient_id and other.patient_id:
            if self.patient_id.casefold() != other.patient_id.casefold():
                return True
            if self.study_uid and self.study_uid == other.study_uid:
                return False
        birth_dates = self.birth_date, other.birth_date
        return any(all(pair) and pair[0] != pair[1] for pair in (names, birth_dates))


def has_multiple_patients(identities: Iterable[PatientIdentity | None]) -> bool:
    return any(first.conflicts_with(second) for first, second in combinations(filter(None, set(identities)), 2))


def normalize_text(text: str) -> str:
    """Return `text` in lower case without accents."""
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def compile_identifier_pattern(identifiers: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that finds the identifiers in normalized text, with any punctuation between their parts."""
    alternatives = []
    for identifier in sorted(identifiers, key=len, reverse=True):
        if parts := re.findall(r"\d+|[^\W\d_]+", identifier):
            pattern = r"[\W_]*".join(parts)
            if len(identifier) < _MIN_SUBSTRING_LENGTH:
                before, after = (r"\d" if part.isdigit() else r"[^\W\d_]" for part in (parts[0], parts[-1]))
                pattern = f"(?<!{before}){pattern}(?!{after})"
            alternatives.append(pattern)
    return re.compile("|".join(alternatives) or "(?!)")


def replace_identifying_names(path: str, identifiers: re.Pattern[str], get_replacement: Callable[[str], str]) -> str:
    """Replace each name in a POSIX `path` that contains one of the `identifiers`, except a drive letter."""
    return "/".join(
        get_replacement(name) if identifiers.search(normalize_text(name)) and not name.endswith(":") else name
        for name in path.split("/")
    )
