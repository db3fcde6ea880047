"""Reports and exports, which the result directory lists so that a new run or a changed review can archive them."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from PolypCADLib.errors import Refusal
from PolypCADLib.results.files import inside, is_unchanged, locked, write_atomically
from PolypCADLib.results.folder import opened
from PolypCADLib.results.records import from_plain, to_json, to_plain
from PolypCADLib.results.review import ORDINARY, Review, plain_name, read_review
from PolypCADLib.results.runs import REPORT_BASIS, REPORTS, Run, runs_in

_REVIEW_CHANGED = "The review changed while its report was made. Make the report again."
_UNREPORTED_FIELDS = ("scans", "corners_lps_mm", "corrections", "threshold_scale", "seconds", "started", "saved")


@dataclass(frozen=True)
class _ReportBasis:
    """The review that a run's reports follow. Both fields are empty for reports made without one."""

    reader: str = ""
    review_digest: str = ""


def publish(folder: Path, files: Mapping[str, bytes], *, result_id: str, review: Review | None = None) -> None:
    """Write files made from a result and `review`, by names such as "dicom/sr.dcm".

    A subdirectory's earlier files are replaced. Files that follow another review are archived.
    """
    basis = _compute_basis(review)
    with opened(folder) as (summary, run), locked(folder):
        with opened(folder) as (current, _):
            if (current["result_id"], current["run"]) != (result_id, summary["run"]):
                raise Refusal("A new run replaced the result while its report was made. Make the report again.")
        if not _is_current(folder, basis):
            raise Refusal(_REVIEW_CHANGED)
        if foreign := [name for name in files if name not in run.reports() and inside(folder, name).exists()]:
            raise Refusal(f"The result folder holds a {foreign[0]} that PolypCAD did not make. Move or rename it.")
        if _read_basis(run) == basis:
            run.remove_partial_reports()
        else:
            run.withdraw_reports()
        listed = run.reports()
        tops = {PurePosixPath(name).parts[0] for name in files}
        replaced = [name for name in listed if PurePosixPath(name).parts[0] in tops]
        run.archive_reports([name for name in replaced if not is_unchanged(folder / name, listed[name])])
        # Listed first: after a kill, no file of ours is left looking like someone else's.
        write_atomically(run.path / REPORT_BASIS, to_json(to_plain(basis)))
        write_atomically(run.path / REPORTS, to_json(listed | {name: zlib.crc32(files[name]) for name in files}))
        for name, content in files.items():
            write_atomically(inside(folder, name), content)
        for name in set(replaced) - set(files):
            inside(folder, name).unlink(missing_ok=True)
        if not _is_current(folder, basis):  # an edit takes the lock only if it finds listed reports
            run.withdraw_reports()
            raise Refusal(_REVIEW_CHANGED)


def withdraw_stale_reports(folder: Path, review: Review) -> None:
    """Archive the reports that `review` makes stale. Those that follow another reader's review stay current."""
    for run in runs_in(folder):
        with suppress(ValueError, TypeError):  # a damaged list of reports must not block the review
            if _is_stale(run, review):
                with locked(folder):
                    run.withdraw_reports()


def _is_stale(run: Run, review: Review) -> bool:
    if review.mode != ORDINARY or not run.reports():
        return False
    basis = _read_basis(run)
    return basis.reader in ("", plain_name(review.reader)) and basis != _compute_basis(review)


def _is_current(folder: Path, basis: _ReportBasis) -> bool:
    return _compute_basis(read_review(folder, basis.reader or None)) == basis


def _compute_basis(review: Review | None) -> _ReportBasis:
    if review is None:
        return _ReportBasis()
    content = json.dumps(to_plain(review, omit=_UNREPORTED_FIELDS))
    # A value that is an int in memory is read back as a float.
    normalized = to_json(json.loads(content, parse_int=float))
    return _ReportBasis(plain_name(review.reader), hashlib.sha256(normalized).hexdigest()[:16])


def _read_basis(run: Run) -> _ReportBasis:
    """Without a stored basis, the reports match no review."""
    path = run.path / REPORT_BASIS
    return from_plain(_ReportBasis, json.loads(path.read_bytes())) if path.exists() else _ReportBasis("", "unknown")
