"""Keeps one patient's result from being replaced by another's."""

import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.results.files import locked
from PolypCADLib.results.folder import read_summary
from PolypCADLib.results.runs import EARLIER_REPORTS

OTHER_PATIENT = "The output directory holds the result of other scans, which may be another patient's."


def holds_other_scans(directory: Path, scan_ids: Iterable[tuple[str, str | None]]) -> bool:
    """Return whether `directory` has a result that shares no checksum or series UID with the pairs in `scan_ids`."""
    try:
        stored_scans = read_summary(directory)["scans"]
    except Refusal:  # there is no result, or a damaged one that a new run repairs
        return False
    stored_ids = {scan.get(key) for scan in stored_scans for key in ("checksum", "series_uid")}
    return not any(value and value in stored_ids for pair in scan_ids for value in pair)


def move_out_archived_reports(directory: Path) -> None:
    """Move the replaced patient's reports and DICOM exports to a new sibling of `directory`."""
    directory = directory.resolve()
    with locked(directory):
        if (directory / EARLIER_REPORTS).is_dir():
            targets = (directory.with_name(f"{directory.name}-replaced-reports-{number}") for number in count(1))
            shutil.move(directory / EARLIER_REPORTS, next(path for path in targets if not path.exists()))
