"""A batch's folder: one result folder for each patient, and batch.json, which lists them all with their state."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.files import check_format, inside, refusing_damage
from PolypCADLib.results.records import from_plain, to_json, to_plain
from PolypCADLib.results.runs import SUMMARY

LISTING = "batch.json"
QUALITY_PAGE, EVALUATION_PAGE = "quality.html", "evaluation.html"
DONE, FAILED, WAITING = "done", "failed", "waiting"
_FORMAT = 1
_REMEDY = "Run the batch again: finished cases are kept."
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(json|csv|html)", re.IGNORECASE)


@dataclass
class BatchCase:
    patient: str
    folder: str
    """The name of the patient's result folder. Unless the case is done, what that holds is out of date."""
    status: str = WAITING
    reason: str = ""
    positions: list[str] = field(default_factory=list)
    """Those that the cohort states: see `Case.positions`."""

    @property
    def problem(self) -> str:
        """Why there is no result to use, or nothing."""
        return {DONE: "", FAILED: self.reason}.get(self.status, "The batch has not reached this case. Run it again.")


def read_batch(folder: Path) -> list[BatchCase]:
    """The cases. In a folder that no batch wrote, each result folder in it is a patient of that name."""
    folder = Path(folder)
    if not (folder / LISTING).is_file():
        if results := sorted(path.parent.name for path in folder.glob(f"*/{SUMMARY}")):
            return [BatchCase(name, name, DONE) for name in results]
        raise Refusal(
            "This folder holds no patients' results. Give the folder that the batch wrote, not one within it."
        )
    with refusing_damage(LISTING, _REMEDY):
        listing = json.loads((folder / LISTING).read_bytes())
        check_format(listing["format"], _FORMAT, LISTING)
        cases = from_plain(list[BatchCase], listing["cases"])
        for case in cases:
            inside(folder, case.folder)
    return cases


def account_of(cases: list[BatchCase], most_failures: int | None = None) -> str:
    failures = [f"No result for {case.patient}: {case.problem}" for case in cases if case.problem]
    return "\n".join([f"{len(cases) - len(failures)} of {len(cases)} patients are done.", *failures[:most_failures]])


def listing_bytes(cases: list[BatchCase], cohort_directories: Sequence[str] = ()) -> bytes:
    return to_json({"format": _FORMAT, "cases": to_plain(cases), "cohort_directories": list(cohort_directories)})


def format_cohort_directories(cohort_path: Path, batch_directory: Path) -> list[str]:
    """Return the cohort table's directory relative to the batch, then absolute, so that either may move."""
    directory, paths = cohort_path.absolute().parent.resolve(), []
    with suppress(ValueError):  # Windows has no relative path between drives
        paths.append(Path(os.path.relpath(directory, batch_directory.resolve())).as_posix())
    return [*paths, directory.as_posix()]


def get_cohort_directories(batch_directory: Path) -> list[Path]:
    """Return the directories in which the key to a batch's pseudonyms may be."""
    stored = [".."]
    if (batch_directory / LISTING).is_file():
        with refusing_damage(LISTING, _REMEDY):
            listing = json.loads((batch_directory / LISTING).read_bytes())
            stored += from_plain(list[str], listing.get("cohort_directories", []))
    return [batch_directory / path for path in stored]


def folder_name(patient: str) -> str:
    """The patient's ID if every system allows that as a folder's name; otherwise a safe name that is as distinct."""
    if re.fullmatch(r"\w([\w .-]{0,78}\w)?", patient) and not _RESERVED.fullmatch(patient):
        return patient
    readable = re.sub(r"\W+", "_", patient)[:40]
    return f"{readable}-{hashlib.sha256(patient.encode()).hexdigest()[:8]}"
