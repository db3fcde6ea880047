"""Lesions that are listed without a point, for a reader to locate in each scan or to call invisible."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from PolypCADLib.results.findings import Point
from PolypCADLib.results.truth import PatientTruth, TrueLesion, Truth, read_truth, write_truth
from PolypCADLib.results.truth_matching import apply_pseudonyms, index_batch, number_scans


def located_copy(truth_path: Path) -> Path:
    """Where a reader's answers go, with the rest of the truth. The user's own table is never rewritten."""
    stem = truth_path.stem.removesuffix("-located")
    return truth_path.with_name(f"{stem}-located.csv")


def is_open(lesion: TrueLesion) -> bool:
    return lesion.center_lps_mm is None and lesion.visible


def listed_slices(note: str, position: str) -> list[int]:
    """The slice numbers for one position, from a note such as "supine slices 343/423, prone slices 429"."""
    listed = re.search(rf"{re.escape(position)} slices ([\d/]+)", note)
    return [int(number) for number in re.findall(r"\d+", listed[1])] if listed else []


class Worklist:
    """Each answer is saved at once."""

    def __init__(self, truth_path: Path, batch_directory: Path | None = None) -> None:
        """With `batch_directory`, the truth's patient IDs and positions are matched to that batch."""
        self.path = located_copy(Path(truth_path))
        self._first_path = Path(truth_path)
        self._index = index_batch(batch_directory) if batch_directory else None
        self.truth = self._read_truth()

    def _read_truth(self) -> Truth:
        truth = read_truth(self.path if self.path.exists() else self._first_path)
        if index := self._index:
            truth = apply_pseudonyms(truth, index.patients, [*index.key_directories, self.path.parent])
            truth = number_scans(truth, index)
        return truth

    def lesions_of(self, patient: str, scan_count: int) -> list[TrueLesion]:
        """One entry for each lesion in each scan, the largest lesion first."""
        known = self.truth.for_patients([patient]).get(patient, PatientTruth())
        lesions = [each for each in known.in_each_scan(scan_count) if each.scan <= scan_count]
        return sorted(lesions, key=lambda each: (-each.size_mm, each.lesion, each.scan))

    def waiting(self, patients: Iterable[str]) -> list[str]:
        """Those with a lesion that is yet to be sought in some scan."""
        return [name for name, known in self.truth.for_patients(patients).items() if any(map(is_open, known.lesions))]

    def answer(self, entry: TrueLesion, scan_count: int, point_lps_mm: Point | None, visible: bool = True) -> None:
        """Set where an entry lies. With no point it is open again or, if not `visible`, invisible in that scan."""
        truth = self._read_truth()  # with anyone else's answers since
        known = truth.take(entry.patient)
        answered = replace(entry, center_lps_mm=point_lps_mm, visible=visible, mask=None, tip_lps_mm=None)
        known.lesions = [
            answered if (each.lesion, each.scan) == (entry.lesion, entry.scan) else each
            for each in known.in_each_scan(scan_count)
        ]
        truth.patients[entry.patient] = known
        write_truth(truth, self.path)
        self.truth = truth
