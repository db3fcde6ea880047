"""Sort the files of a DICOM folder into series, from their headers alone."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.errors import InvalidDicomError

from PolypCADLib.scans.dicom_frames import (
    CT_CLASSES,
    DEFERRED_BYTES,
    Frame,
    build_frames,
    get_label,
    get_sop_class,
    has_dicom_suffix,
    read_header,
    refusing_damage,
)
from PolypCADLib.scans.dicom_grouping import compute_heights, compute_normal, get_series_uid, group_frames
from PolypCADLib.scans.file_errors import DAMAGED, FileRefusal
from PolypCADLib.scans.folders import files_under
from PolypCADLib.scans.identity import PatientIdentity

IDENTITY_KEYWORDS = ("PatientID", "PatientName", "PatientBirthDate", "AccessionNumber", "StudyInstanceUID")
"""In the order of PatientIdentity's fields."""
_UNREADABLE = (
    "A folder among the images could not be opened. Slices or a position may be missing: check its permissions."
)
_NOT_DICOM = "A file that is named like a slice is empty or not DICOM, and was skipped. A slice may be missing."


@dataclass(frozen=True, eq=False)
class Series:
    """The parallel slices of one scan. `frames` is empty if they state no geometry."""

    first_file: Path
    frames: list[Frame]
    warnings: tuple[str, ...] = ()
    shares_uid: bool = False
    """The UID is empty, or another scan has it too."""

    @cached_property
    def header(self) -> Dataset:
        with refusing_damage(self.first_file):
            return pydicom.dcmread(self.first_file, stop_before_pixels=True, defer_size=DEFERRED_BYTES, force=True)

    def text(self, keyword: str) -> str:
        with refusing_damage(self.first_file):
            return str(self.header.get(keyword) or "").strip()

    @property
    def uid(self) -> str:
        return self.text("SeriesInstanceUID")

    def has_uid(self, uid: str | None) -> bool:
        """Return whether any slice has `uid`. An anonymizer may have given each its own."""
        return (uid or "") == self.uid or any(get_series_uid(frame) == uid for frame in self.frames)

    @property
    def patient(self) -> PatientIdentity:
        with refusing_damage(self.first_file):
            return get_identity(self.header)

    @property
    def is_ct(self) -> bool:
        modality = self.text("Modality")
        return modality == "CT" or (not modality and get_sop_class(self.header) in CT_CLASSES)

    @property
    def is_localiser(self) -> bool:
        return "LOCALIZER" in self.text("ImageType")

    @property
    def normal(self) -> np.ndarray:
        return compute_normal(self.frames)

    @cached_property
    def heights_mm(self) -> np.ndarray:
        """The distinct positions of the slices along their normal."""
        return compute_heights(self.frames, self.normal) if self.frames else np.empty(0)

    @property
    def thickness_mm(self) -> float:
        """The stated thickness, or the usual step if that is more."""
        steps_mm = np.diff(self.heights_mm)
        step_mm = np.quantile(steps_mm, 0.5, method="lower") if steps_mm.size else 0.0
        return float(max(step_mm, self.frames[0].thickness_mm if self.frames else 0.0))


def get_identity(header: Dataset) -> PatientIdentity:
    patient_id, name, birth_date, accession_number, study_uid, is_removed = (
        str(header.get(keyword) or "").strip() for keyword in (*IDENTITY_KEYWORDS, "PatientIdentityRemoved")
    )
    return PatientIdentity(patient_id, name, birth_date, accession_number, study_uid, is_removed.upper() == "YES")


def list_series(folder: Path) -> list[Series]:
    """Every image series in a folder and the folders below it, in order of series number."""
    unreadable: list[OSError] = []
    found = series_of_files(files_under(folder, unreadable.append))
    if unreadable and not found:
        raise unreadable[0]
    return [add_warning(series, _UNREADABLE) for series in found] if unreadable else found


def add_warning(series: Series, warning: str) -> Series:
    return replace(series, warnings=(*series.warnings, warning))


def series_of_files(paths: list[Path]) -> list[Series]:
    frames: list[Frame] = []
    without_geometry: dict[tuple[str, str], Path] = {}
    other_paths = []
    for path in paths:
        if path.name.startswith("._"):  # macOS leaves one beside each file that it copies
            continue
        try:
            header = read_header(path)
        except InvalidDicomError:
            other_paths.append(path)
            continue
        if header is not None:
            with refusing_damage(path):
                file_frames = build_frames(path, header)
                if not (header.Rows and header.Columns):
                    raise FileRefusal(path, "has an empty Rows or Columns attribute. Export it again.")
            frames += file_frames
            if not file_frames:
                without_geometry.setdefault(
                    (get_label(header, "SeriesInstanceUID"), get_label(header, "ImageType")), path
                )
    suspect_directories = _check_other_files(other_paths, {frame.path for frame in frames})

    stacks, found = group_frames(frames), [Series(path, []) for path in without_geometry.values()]
    uid_counts = Counter(uid for stack in stacks if len(stack) > 1 for uid in set(map(get_series_uid, stack)))
    for stack in stacks:
        first, uids = min(stack, key=lambda frame: frame.path), Counter(map(get_series_uid, stack))
        uid, warnings = get_series_uid(first), []
        if any(frame.path.parent in suspect_directories for frame in stack):
            warnings.append(_NOT_DICOM)
        if (series_count := sum(count > 1 for uid, count in uids.items() if uid)) > 1:
            warnings.append(f"{series_count} series that continue one another were read as one scan.")
        found.append(Series(first.path, stack, tuple(warnings), shares_uid=not uid or uid_counts[uid] > 1))
    return sorted(found, key=lambda series: (series.text("SeriesNumber").zfill(12), series.uid, series.first_file))


def _check_other_files(other_paths: list[Path], slice_paths: set[Path]) -> set[Path]:
    """Reject a non-DICOM file whose name continues the slices' numbering: it is a damaged slice.

    Return the directories with a non-DICOM file whose name leaves that open.
    """
    numbers, templates = defaultdict(list), defaultdict(set)
    for path in slice_paths if other_paths else ():
        sequence, number = _parse_numbered_name(path)
        numbers[sequence].append(number)
        templates[path.parent].add(re.sub(r"\d+", "#", path.name))
    suspect_directories = set()
    for path in other_paths:
        sequence, number = _parse_numbered_name(path)
        if len(used := numbers[sequence]) > 1 and min(used) - 1 <= number <= max(used) + 1:
            raise FileRefusal(path, DAMAGED)
        if has_dicom_suffix(path):
            if not slice_paths:
                raise FileRefusal(path, f"is not a DICOM file, or it {DAMAGED}")
            if len(templates[path.parent]) > 1 or re.sub(r"\d+", "#", path.name) in templates[path.parent]:
                suspect_directories.add(path.parent)
    return suspect_directories


def _parse_numbered_name(path: Path) -> tuple[Path, int]:
    """Return the path with a placeholder for the last number in its name, and that number."""
    match = re.fullmatch(r"(.*?)(\d+)(\D*)", path.name)
    return (path.with_name(f"{match[1]}#{match[3]}"), int(match[2])) if match else (path, 0)
