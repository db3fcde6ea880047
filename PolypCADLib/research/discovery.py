"""Making cohort.csv from a folder tree of DICOM studies."""

import os
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pydicom
from joblib import Parallel, delayed

from PolypCADLib.errors import Refusal
from PolypCADLib.progress import Progress, part_of, silent
from PolypCADLib.research.outputs import check_new, check_own, some_of, write_own
from PolypCADLib.research.pools import core_count
from PolypCADLib.results.cohort import Case, write_cohort
from PolypCADLib.results.files import cause_of
from PolypCADLib.results.pseudonyms import PseudonymKey, get_key_path, read_key, write_key
from PolypCADLib.results.tables import path_cell, table_bytes
from PolypCADLib.scans.dicom_choice import FEW_SLICES, choose_series, describe
from PolypCADLib.scans.dicom_series import IDENTITY_KEYWORDS, Series, get_identity, series_of_files
from PolypCADLib.scans.file_errors import get_redacted_message
from PolypCADLib.scans.folders import files_under, walk
from PolypCADLib.scans.identity import PatientIdentity, compile_identifier_pattern

_FILES_FOR_A_WORKER = 5000


@dataclass(frozen=True)
class PassedOver:
    patient: str
    path: Path
    reason: str
    series: str = ""


@dataclass
class Discovery:
    cases: list[Case] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)
    identities: dict[str, set[PatientIdentity]] = field(default_factory=dict, repr=False)
    """The headers' identities for each patient of whom any file does not say that the identity was removed."""
    key_path: Path | None = None

    @property
    def left_out(self) -> list[str]:
        """The patients who have no scan in the cohort."""
        return sorted({each.patient for each in self.passed_over} - {case.patient for case in self.cases} - {""})

    def account(self, cohort: Path) -> str:
        lines = [f"Patients in {cohort.name}: {len(self.cases)}. Scans: {sum(len(case.scans) for case in self.cases)}."]
        if self.key_path:
            lines.append(
                f"Patients have pseudonyms. {self.key_path.name} holds their IDs: keep it, and do not share it."
            )
        if self.passed_over:
            lines.append(
                f"Series or folders passed over: {len(self.passed_over)}. See {passed_over_path(cohort).name}."
            )
        if self.left_out:
            lines.append(f"No scan could be chosen for {some_of(self.left_out, 10)}.")
        return "\n".join(lines)


def passed_over_path(cohort: Path) -> Path:
    return cohort.with_name(f"{cohort.stem}-passed-over.csv")


def make_cohort(tree: Path, output: Path, progress: Progress = silent) -> Discovery:
    """Write the cohort, and beside it the key to its pseudonyms and a table of what was passed over and why.

    Only headers are read. An existing key is extended, so that its patients keep their pseudonyms.
    """
    output, report, key_path = Path(output), passed_over_path(Path(output)), get_key_path(Path(output))
    check_new(output)
    check_own(report.parent, [report.name])
    key = read_key(key_path) if key_path.exists() else PseudonymKey()
    found = discover(Path(tree).absolute(), progress)
    redacted = _pseudonymize(found, key, output)
    if found.identities:
        write_key(key, key_path)
    rows = [vars(entry) | {"path": path_cell(entry.path, report)} for entry in redacted.passed_over]
    write_own(report.parent, {report.name: table_bytes(rows, ["patient", "reason", "series", "path"])})
    if not found.cases:
        raise Refusal(f"No colonography series was found. Give a folder of unpacked DICOM files, or see {report.name}.")
    write_cohort(redacted.cases, output)
    cases = [replace(case, scans=original.scans) for case, original in zip(redacted.cases, found.cases, strict=True)]
    return Discovery(cases, redacted.passed_over, key_path=key_path if found.identities else None)


def _pseudonymize(found: Discovery, key: PseudonymKey, cohort_path: Path) -> Discovery:
    """Replace the patient IDs, and the names in paths that identify a patient, and add them to `key`."""
    names = {patient: key.assign_pseudonym(patient) for patient in sorted(found.identities)}
    identifiers = compile_identifier_pattern(
        {text for identities in found.identities.values() for identity in identities for text in identity.identifiers}
    )

    def redact_path(path: Path) -> Path:
        return cohort_path.absolute().parent / key.redact_path(path_cell(path, cohort_path), identifiers)

    return Discovery(
        [Case(names.get(case.patient, case.patient), tuple(map(redact_path, case.scans))) for case in found.cases],
        [
            replace(entry, patient=names.get(entry.patient, entry.patient), path=redact_path(entry.path))
            for entry in found.passed_over
        ],
    )


def discover(tree: Path, progress: Progress = silent) -> Discovery:
    # Two passes, since the headers of a whole collection do not fit in memory.
    found = Discovery()
    folders = _folders(tree, found)
    workers = min(core_count(), 1 + sum(map(len, folders.values())) // _FILES_FOR_A_WORKER)
    in_turn = Parallel(workers, return_as="generator")
    files: dict[str, dict[Path, list[str]]] = defaultdict(dict)
    sorted_folders = in_turn(delayed(_group_by_identity)(*each) for each in folders.items())
    spellings: dict[str, str] = {}
    for index, (names_by_identity, folder) in enumerate(zip(sorted_folders, folders, strict=True)):
        part_of(progress, 0, 2)(index / len(folders), "Sorting files by patient")
        for identity, names in names_by_identity.items():
            # A study with no patient ID goes by its UID, never by the patient's name.
            patient = identity.patient_id or identity.study_uid
            patient = spellings.setdefault(patient.casefold(), patient)
            files[patient].setdefault(folder, []).extend(names)
            if patient and not identity.is_removed:
                found.identities.setdefault(patient, set()).add(identity)
    for folder, names in files.pop("", {}).items():
        found.passed_over.append(PassedOver("", folder, f"{len(names)} file(s) that are not DICOM, or cannot be read."))

    for index, part in enumerate(in_turn(delayed(_patient_scans)(*each) for each in sorted(files.items()))):
        part_of(progress, 1, 2)(index / len(files), "Choosing series")
        found.cases += part.cases
        found.passed_over += part.passed_over
    return found


def _folders(tree: Path, found: Discovery) -> dict[Path, list[str]]:
    def unreadable(error: OSError) -> None:
        found.passed_over.append(PassedOver("", Path(error.filename), f"The folder cannot be read ({error.strerror})."))

    return {folder: names for folder, names in walk(tree, unreadable) if names}


def _group_by_identity(folder: Path, names: list[str]) -> dict[PatientIdentity, list[str]]:
    names_by_identity, tags = defaultdict(list), [*IDENTITY_KEYWORDS, "PatientIdentityRemoved"]
    for name in names:
        identity = PatientIdentity()
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            if (folder / name).is_file():
                header = pydicom.dcmread(folder / name, force=True, specific_tags=tags, stop_before_pixels=True)
                identity = get_identity(header)
        names_by_identity[identity].append(name)
    return names_by_identity


def _patient_scans(patient: str, files: dict[Path, list[str]]) -> Discovery:
    paths = [folder / name for folder, names in files.items() for name in names]
    every, chosen, problem = [], [], ""
    try:
        every = series_of_files(paths)
        chosen = _chosen(every)
    except (Refusal, OSError) as error:
        problem = get_redacted_message(error) if isinstance(error, Refusal) else cause_of(error)
    passed_over = [
        PassedOver(patient, _path_of(each), _why_not(each, bool(chosen)), describe([each]))
        for each in every
        if not any(each.frames is other.frames for other in chosen)
    ]
    if not chosen:
        return Discovery([], [PassedOver(patient, Path(os.path.commonpath(list(files))), problem), *passed_over])
    # Positions that are spread over the same directories have one path, which detection reads as both.
    return Discovery([Case(patient, tuple(dict.fromkeys(map(_path_of, chosen))))], passed_over)


def _chosen(every: list[Series]) -> list[Series]:
    """The patient's positions. Among several studies, colonography is the one with more than one position."""
    try:
        chosen = choose_series(every)
    except Refusal:
        studies, candidates = defaultdict(list), []
        for series in every:
            studies[series.text("StudyInstanceUID")].append(series)
        for study in studies.values():
            with suppress(Refusal):
                candidates.append(choose_series(study))
        if len(paired := [positions for positions in candidates if len(positions) > 1]) != 1:
            raise
        chosen = paired[0]
    if any(len(series.heights_mm) < FEW_SLICES for series in chosen):
        raise Refusal("No series has enough slices to hold a colon.")
    return chosen


def _why_not(series: Series, others_chosen: bool) -> str:
    if not series.is_ct:
        return "Not CT."
    if series.is_localiser:
        return "A localiser."
    if len(series.heights_mm) < FEW_SLICES:
        return "Too few slices, or no geometry."
    if others_chosen:
        return "Another series was preferred: axial, thin, original, and from the study with several positions."
    return "No choice was made. If this is a colonography series, copy its path into the cohort."


def _path_of(series: Series) -> Path:
    """The series' folder if that holds no other images; otherwise one of its files, which stands for it."""
    paths = {frame.path for frame in series.frames} or {Path(str(series.header.filename))}
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    spread = any(path.parent != folder for path in paths)
    others = (path for path in files_under(folder) if path not in paths)
    return folder if spread or not any(map(_may_be_image, others)) else min(paths)


def _may_be_image(path: Path) -> bool:
    try:
        return bool(series_of_files([path]))
    except (Refusal, OSError):
        return True
