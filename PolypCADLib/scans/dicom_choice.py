"""Choose the colonography series among everything in a patient's folder."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from pydicom.errors import InvalidDicomError

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.checks import ROUNDING_MM, THICK_MM, THICKEST_MM
from PolypCADLib.scans.dicom_frames import get_label, read_header
from PolypCADLib.scans.dicom_series import Series, add_warning, list_series, series_of_files
from PolypCADLib.scans.file_errors import FileRefusal
from PolypCADLib.scans.identity import (
    DIFFERENT_PATIENTS,
    compile_identifier_pattern,
    has_multiple_patients,
    normalize_text,
)
from PolypCADLib.scans.scan import MOST_POSITIONS

FEW_SLICES = 20
"""Scouts, bolus tracking and key images have fewer; a scan of the abdomen has many more."""
_MAX_SIBLING_DIRECTORIES = 50
_GIVE_SUPPORTED_FORMAT = "Give a DICOM folder (unpacked, if it came as an archive), or a NRRD, NIfTI or MetaImage file."
_POSTURE_WORDS = {"S": r"\bsup", "P": r"\bpron", "DL": r"\b(left|lld)", "DR": r"\b(right|rld)"}


def series_under(path: Path) -> list[Series]:
    """Every series in a folder, or the series that a file belongs to."""
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return list_series(path if path.is_dir() else path.parent)
    if not (alone := series_of_files([path])):
        raise FileRefusal(path, f"is not an image in a supported format. {_GIVE_SUPPORTED_FORMAT}")
    beside = series_of_files(sorted(each for each in path.parent.iterdir() if each.is_file()))
    # A second copy of a slice is not among the frames, but has the same UID and position as one that is.
    found = [series for series in beside if any(frame.path == path for frame in series.frames)] or [
        series for series in beside if _contains_copy(series, alone[0])
    ]
    return [_warn_of_other_directories(_warn_of_unread_slices(series, beside)) for series in found] or alone


def series_at(path: Path, series_uid: str | None = None) -> list[Series]:
    """The colonography series at a path, or the one with a UID."""
    found = series_under(path)
    if series_uid and not (found := [series for series in found if series.has_uid(series_uid)]):
        raise Refusal(f"The series {series_uid} is not in that folder. Give the folder that holds it.")
    return choose_series(found)


def choose_series(found: list[Series]) -> list[Series]:
    """One CT series for each position of the patient. Refuses where that takes a guess."""
    stacks = _ct_stacks(found)
    if has_multiple_patients(series.patient for series in stacks):
        raise Refusal(f"{DIFFERENT_PATIENTS} The folder holds several series: {describe(stacks)}.")
    selected = _select_positions(stacks)
    skipped = [series for series in stacks if series not in selected and _is_axial(series)]
    unselected = [series for series in found if series not in selected]
    selected = [_warn_of_unread_slices(series, unselected) for series in selected]
    if numbers := dict.fromkeys(series.text("SeriesNumber") or "without a number" for series in skipped):
        warning = (
            f"The folder also holds thicker, shorter or derived CT, which was not read: series {', '.join(numbers)}."
        )
        selected[0] = add_warning(selected[0], warning)
    return selected


def _select_positions(stacks: list[Series]) -> list[Series]:
    stacks = [each for each in stacks if len(each.heights_mm) >= FEW_SLICES] or stacks
    stacks = [each for each in stacks if _is_axial(each)] or stacks
    if len({each.text("StudyInstanceUID") for each in stacks}) == 1 or len(_study_dates(stacks)) == 1:
        # The header's position is sometimes wrong, and the description then tells the two apart.
        stated = [each.text("PatientPosition")[2:] for each in stacks]
        described = [_described_posture(each) or posture for each, posture in zip(stacks, stated, strict=True)]
        postures = max(stated, described, key=lambda names: len(set(names) - {""}))
        groups = [
            _best([each for each, its in zip(stacks, postures, strict=True) if its == posture])
            for posture in dict.fromkeys(postures)
        ]
        if len(groups) <= MOST_POSITIONS and all(len(group) == 1 for group in groups):
            best = [group[0] for group in groups]
            return [series for series in best if series.thickness_mm <= THICKEST_MM + ROUNDING_MM] or best
    if len(stacks) == 1:
        return stacks
    raise Refusal(
        f"The folder holds several series, and there is no way to choose: {describe(stacks)}. "
        "Give one file of each series that you want, or put each in a folder of its own."
    )


def describe(series: list[Series]) -> str:
    return "; ".join(
        f"series {each.text('SeriesNumber') or 'without a number'} ('{_description(each)}', "
        f"{each.text('PatientPosition') or 'no position'}, {len(each.heights_mm)} slices of "
        f"{each.thickness_mm:.3g} mm, UID {each.uid})"
        for each in series
    )


def _ct_stacks(found: list[Series]) -> list[Series]:
    if not found:
        raise Refusal(f"No DICOM images were found. {_GIVE_SUPPORTED_FORMAT}")
    if not (ct := [each for each in found if each.is_ct]):
        modalities = ", ".join(sorted({each.text("Modality") or "not stated" for each in found}))
        raise Refusal(f"The images are not CT (their modality is {modalities}). Give a CT colonography series.")
    if not (placed := [each for each in ct if each.frames]):
        raise Refusal(
            "The DICOM images state no usable position, orientation or pixel spacing, so nothing can be measured in "
            "them. Export the original CT series, with those attributes kept."
        )
    if not (stacks := [each for each in placed if not each.is_localiser and len(each.heights_mm) > 1]):
        if (count := sum(len(series.frames) for series in placed if not series.is_localiser)) >= FEW_SLICES:
            raise Refusal(
                f"The {count} CT images form no volume: they all state the same position, or each has its own patient "
                "ID or geometry. Export or anonymize the series again, as a whole."
            )
        raise Refusal("There is only a single slice or a localiser. Give the folder with the whole CT series.")
    return stacks


def _best(alike: list[Series]) -> list[Series]:
    """Of the series of one position, the original and clearly thinnest, unless a usable one reaches further."""
    thin = [each for each in alike if each.thickness_mm < THICK_MM - ROUNDING_MM] or alike
    original = [each for each in thin if "DERIVED" not in each.text("ImageType")] or thin
    thinnest_mm = min(each.thickness_mm for each in original)
    best = [each for each in original if each.thickness_mm < 1.4 * thinnest_mm]
    longest_mm = max(np.ptp(each.heights_mm) for each in thin)
    return best if np.ptp(best[0].heights_mm) > 0.9 * longest_mm else alike


def _is_axial(series: Series) -> bool:
    return bool(abs(series.normal[2]) > 0.7)


def _contains_copy(series: Series, single_file: Series) -> bool:
    origins = np.array([frame.origin_lps_mm for frame in series.frames]).reshape(-1, 3)
    return series.has_uid(single_file.uid) and any(
        np.isclose(origins, frame.origin_lps_mm, atol=0.5).all(axis=1).any() for frame in single_file.frames[:1]
    )


def _warn_of_unread_slices(series: Series, others: list[Series]) -> Series:
    """Report the images of `series` that `others` holds because their geometry is different or missing."""
    keywords = ("SeriesInstanceUID", "SeriesNumber", "PatientPosition")
    if any(
        other is not series
        and not other.is_localiser
        and all(other.text(keyword) == series.text(keyword) for keyword in keywords)
        for other in others
    ):
        return add_warning(
            series,
            "Some images of this series were not read: they repeat a part of it, state no position, or differ from "
            "the rest in matrix, pixel spacing or orientation.",
        )
    return series


def _warn_of_other_directories(series: Series) -> Series:
    """A file stands for its series in one directory. Report a neighboring directory that continues the series."""
    directory = series.first_file.parent
    with suppress(OSError):
        siblings = (entry.path for entry in os.scandir(directory.parent) if entry.is_dir())
        for sibling in [] if series.shares_uid else list(islice(siblings, _MAX_SIBLING_DIRECTORIES)):
            if Path(sibling) != directory and _has_further_slices(Path(sibling), series):
                return add_warning(
                    series,
                    "A neighboring directory holds further slices of this series, which were not read. "
                    "Give the directory that contains both.",
                )
    return series


def _has_further_slices(directory: Path, series: Series) -> bool:
    """Probe only the first and the last file."""
    with suppress(OSError, Refusal, InvalidDicomError):
        paths = sorted(directory.iterdir())
        for path in paths[:1] + paths[-1:]:
            header = read_header(path) if path.is_file() else None
            if header and get_label(header, "SeriesInstanceUID") == series.uid:
                (single_file,) = series_of_files([path])
                if single_file.frames and not _contains_copy(series, single_file):
                    return True
    return False


def _study_dates(series: list[Series]) -> set[str]:
    return {each.text("StudyDate") or each.text("StudyInstanceUID") for each in series}


def _described_posture(series: Series) -> str | None:
    words = series.text("SeriesDescription").lower().replace("_", " ")
    named = [posture for posture, pattern in _POSTURE_WORDS.items() if re.search(pattern, words)]
    return named[0] if len(named) == 1 else None


def _description(series: Series) -> str:
    """The series description, without any identity that was typed into it."""
    description = "".join(filter(str.isprintable, series.text("SeriesDescription")))
    pattern = compile_identifier_pattern(series.patient.identifiers)
    redacted, match_count = pattern.subn("*", normalize_text(description))
    return redacted if match_count else description
