"""Detection on every patient of a cohort."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from PolypCADLib import __version__
from PolypCADLib.errors import Refusal
from PolypCADLib.progress import Progress, silent
from PolypCADLib.research import quality
from PolypCADLib.research.outputs import check_own, write_own
from PolypCADLib.research.pools import run_here, run_on_cluster
from PolypCADLib.results.batches import (
    DONE,
    FAILED,
    LISTING,
    BatchCase,
    folder_name,
    format_cohort_directories,
    listing_bytes,
)
from PolypCADLib.results.cohort import Case, read_cohort
from PolypCADLib.results.files import write_atomically
from PolypCADLib.results.folder import check_output, opened
from PolypCADLib.results.options import Options
from PolypCADLib.results.pseudonyms import is_pseudonym
from PolypCADLib.results.records import from_plain, to_json, to_plain
from PolypCADLib.scans.file_errors import get_redacted_message
from PolypCADLib.scans.folders import files_under
from PolypCADLib.scans.image_files import image_suffix

_RECEIPT = ".batch-receipt.json"
_NOT_SHARED = "Its result did not arrive here. The cluster's workers must see the same folders, at the same paths."


@dataclass(frozen=True)
class _Job:
    case: Case
    folder: Path
    model: Path | None
    model_hash: str
    options: Options
    key: str
    """It changes when anything that the result depends on does."""


@dataclass(frozen=True)
class _Receipt:
    """Written last, in the patient's folder: the case is done if this fits both the job and the result."""

    key: str
    result_id: str
    scans: list[quality.ScanQuality]


def run_batch(
    cohort: Path | Sequence[Case],
    output: Path,
    *,
    model: Path | None = None,
    options: Options | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> list[BatchCase]:
    """Write a result folder for each patient that has no up-to-date one, then the quality sheet."""
    from PolypCADLib.models.model import load_model

    cases = read_cohort(cohort) if isinstance(cohort, Path | str) else list(cohort)
    output, model, options = Path(output).absolute(), Path(model).absolute() if model else None, options or Options()
    model_hash = load_model(model).hash
    check_output(output)
    check_own(output, [LISTING, *quality.FILES])
    listing = [BatchCase(case.patient, folder_name(case.patient), positions=list(case.positions)) for case in cases]
    has_key = isinstance(cohort, Path | str) and any(is_pseudonym(case.patient) for case in cases)
    cohort_directories = format_cohort_directories(Path(str(cohort)), output) if has_key else []

    def write_listing() -> None:
        write_own(output, {LISTING: listing_bytes(listing, cohort_directories)})

    jobs = [
        _Job(
            case,
            output / entry.folder,
            model,
            model_hash,
            options,
            _key(case, [__version__, model_hash, asdict(options)]),
        )
        for case, entry in zip(cases, listing, strict=True)
    ]
    output.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(output / ".batch.lock", timeout=0):
            _run_jobs(jobs, listing, write_listing, workers, scheduler, progress)
            receipts = [_receipt(job) for job in jobs]
            write_own(output, quality.sheet_files(listing, [receipt.scans if receipt else [] for receipt in receipts]))
    except Timeout:
        raise Refusal("Another batch is writing to this folder. Wait for it, or choose another folder.") from None
    return listing


def _run_jobs(
    jobs: list[_Job],
    listing: list[BatchCase],
    write_listing: Callable[[], None],
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> None:
    to_do = []
    for job, entry in zip(jobs, listing, strict=True):
        if _receipt(job):
            entry.status = DONE
        else:
            to_do.append((job, entry))
    write_listing()
    progress(0, f"{len(jobs) - len(to_do)} of {len(jobs)} patients are up to date")

    started, pending = time.monotonic(), [job for job, _ in to_do]
    outcomes = run_on_cluster(_run_job, pending, scheduler) if scheduler else run_here(_run_job, pending, workers)
    with closing(outcomes):
        for count, (index, error) in enumerate(outcomes, 1):
            job, entry = to_do[index]
            entry.reason = _reason(error, job) if error else "" if _receipt(job) else _NOT_SHARED
            entry.status = FAILED if entry.reason else DONE
            write_listing()
            left = _duration((time.monotonic() - started) / count * (len(to_do) - count))
            progress(count / len(to_do), f"{count} of {len(to_do)}, {left} left: {entry.patient} {entry.status}")


def _run_job(job: _Job) -> Refusal | None:
    from PolypCADLib.pipeline import Correction, detect

    try:
        corrections = [Correction(mask=mask) if mask else None for mask in job.case.masks]
        # The cohort table assigns the directory to this patient, whose scans it may have corrected.
        study = detect(
            job.case.scans, job.folder, model=job.model, options=job.options, corrections=corrections, overwrite=True
        )
        if study.model_hash != job.model_hash:
            return Refusal(
                "The model changed during the batch, or a cluster's worker has another. Run the batch again."
            )
        receipt = _Receipt(job.key, study.result_id, [quality.scan_quality(scan) for scan in study.scans])
        write_atomically(job.folder / _RECEIPT, to_json(to_plain(receipt)))
    except Exception as error:
        # Returned as text: a traceback would keep the scan in memory, and Dask would log it with the paths.
        return Refusal(_reason(error, job))
    return None


def _receipt(job: _Job) -> _Receipt | None:
    try:
        receipt = from_plain(_Receipt, json.loads((job.folder / _RECEIPT).read_bytes()))
        with opened(job.folder) as (summary, run):
            whole = all((run.path / name).is_file() for name in run.manifest.crc32)
            return receipt if whole and (receipt.key, receipt.result_id) == (job.key, summary["result_id"]) else None
    except (Refusal, OSError, ValueError, TypeError):
        return None


def _key(case: Case, method: list[object]) -> str:
    files = [_file_states(path) if path else None for path in (*case.scans, *case.masks)]
    return hashlib.sha256(json.dumps([method, files]).encode()).hexdigest()


def _file_states(path: Path) -> list[tuple[str, int, int]] | str:
    """The name, size and time of each file that the scan may be read from."""
    try:
        if path.is_dir():
            files = files_under(path)
        elif (suffix := image_suffix(path)) in (".nhdr", ".mhd"):
            files = [each for each in path.parent.iterdir() if each.name.startswith(f"{path.stem}.")]
        else:
            files = [path] if suffix else list(path.parent.iterdir())  # a DICOM file stands for its series
        states = ((each.name, each.stat()) for each in [path, *sorted(files)] if each.is_file())
        return [(name, state.st_size, state.st_mtime_ns) for name, state in states]
    except OSError:
        return "unreadable"  # detection will say why


def _reason(error: BaseException, job: _Job) -> str:
    """The cause, without the paths, which may name the patient."""
    if isinstance(error, OSError) and error.strerror:
        return f"A file could not be read or written ({error.strerror})."
    if isinstance(error, MemoryError):
        return "There was not enough memory. Run the batch again, with fewer workers."
    if isinstance(error, Refusal):
        reason = get_redacted_message(error)
    else:
        reason = f"PolypCAD failed ({type(error).__name__}: {error})."
    for path in filter(None, (*job.case.scans, *job.case.masks)):
        reason = reason.replace(str(path), "[path]")
    return reason


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )
