"""Match truth to a cohort: patient IDs to pseudonyms, and positions such as "supine" to scan numbers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from PolypCADLib.errors import Refusal
from PolypCADLib.results.batches import get_cohort_directories, read_batch
from PolypCADLib.results.cohort import match_patients
from PolypCADLib.results.folder import read_summary
from PolypCADLib.results.pseudonyms import KEY_SUFFIX, find_keys, is_pseudonym
from PolypCADLib.results.truth import PatientTruth, RejectedMark, TrueLesion, Truth

_Mark = TypeVar("_Mark", TrueLesion, RejectedMark)


@dataclass(frozen=True)
class CohortIndex:
    patients: list[str]
    key_directories: list[Path]
    get_positions: Callable[[str], Sequence[str]]
    """The position of each of a patient's scans. It is empty if the scans could not be read."""


def index_batch(directory: Path) -> CohortIndex:
    """A position that the cohort states takes precedence over the one that detection found."""
    cases = {case.patient: case for case in read_batch(directory)}

    def get_positions(patient: str) -> list[str]:
        case = cases[patient]
        try:
            detected = (
                [] if case.problem else [scan["position"] for scan in read_summary(directory / case.folder)["scans"]]
            )
        except (Refusal, OSError):  # the caller reports a damaged result
            return []
        stated = case.positions if len(case.positions) == len(detected) else [""] * len(detected)
        return [first or second for first, second in zip(stated, detected, strict=True)]

    return CohortIndex(list(cases), get_cohort_directories(directory), get_positions)


def apply_pseudonyms(truth: Truth, pseudonyms: Iterable[str], key_directories: Iterable[Path]) -> Truth:
    """Rename the patients whose ID a key links to one of the `pseudonyms`."""
    patient_ids = find_keys(key_directories).get_patient_ids(set(pseudonyms))
    id_counts, pseudonyms_by_id = Counter(patient_ids.values()), {value: name for name, value in patient_ids.items()}
    names = {}
    for listed, patient_id in match_patients(truth.patients, pseudonyms_by_id).items():
        if id_counts[patient_id] > 1:
            raise Refusal(f"The keys give patient {listed} two pseudonyms in this cohort. Use those in the truth.")
        names[listed] = pseudonyms_by_id[patient_id]
    return truth.rename_patients(names)


def number_scans(truth: Truth, index: CohortIndex) -> Truth:
    """Give each row that names its scan by position the number of that scan in the cohort."""
    patients = dict(truth.patients)
    for listed, patient in match_patients(patients, index.patients).items():
        known = patients[listed]
        if any(mark.position for marks in (known.lesions, known.rejected) for mark in marks) and (
            positions := index.get_positions(patient)
        ):
            lesions = [_number_scan(lesion, positions) for lesion in known.lesions]
            patients[listed] = PatientTruth(
                lesions, [_number_scan(mark, positions) for mark in known.rejected], known.partial
            )
    return Truth(patients)


def hide_unmatched_ids(truth: Truth, index: CohortIndex) -> Truth:
    """In a pseudonymized cohort, rename the patients whom only the truth lists: their IDs would reach the pages."""
    if not any(map(is_pseudonym, index.patients)):
        return truth
    if not (matched := match_patients(truth.patients, index.patients)):
        raise Refusal(
            "The cohort uses pseudonyms, and no patient of the truth matches one. "
            f"Check the IDs, and put the cohort's *{KEY_SUFFIX} file beside the truth table."
        )
    names = enumerate(truth.patients, 1)
    return truth.rename_patients(
        {name: f"truth patient {number}" for number, name in names if name not in matched and not is_pseudonym(name)}
    )


def _number_scan(mark: _Mark, positions: Sequence[str]) -> _Mark:
    if not mark.position:
        return mark
    if positions.count(mark.position) != 1:
        raise Refusal(
            f"The truth names the {mark.position} scan of patient {mark.patient}, whose scans are "
            f"{', '.join(positions)}. Write the scan's number there, or add a column named position to the cohort."
        )
    return replace(mark, scan=positions.index(mark.position) + 1, position="")
