"""Read scans from DICOM folders and from NRRD, NIfTI and MetaImage files."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.file_errors import FileRefusal
from PolypCADLib.scans.identity import DIFFERENT_PATIENTS, has_multiple_patients
from PolypCADLib.scans.image_files import image_suffix, open_image
from PolypCADLib.scans.image_scans import read_image_scan
from PolypCADLib.scans.scan import MOST_POSITIONS, Scan, Source, checksum

SAME_SCAN = "The same scan was given twice. Give each position of the patient once."


@dataclass(frozen=True)
class PendingScan:
    """A scan whose headers have passed, and whose voxels are not read yet."""

    source: Source
    read: Callable[[], Scan]


def read_scan(path: Path | str, series_uid: str | None = None) -> Scan:
    """Read one scan. Of a folder with several, `series_uid` says which; one DICOM file stands for its series."""
    pending = list_scans(Path(path), series_uid)
    if len(pending) > 1:
        raise Refusal(
            f"The folder holds {len(pending)} series where one is needed "
            f"({', '.join(str(each.source.series_uid) for each in pending)}). Give one file of the series you want."
        )
    return pending[0].read()


def read_scans(paths: Sequence[Path | str | Scan]) -> Iterator[Scan]:
    """Read one patient's scans, one at a time. What their headers rule out is refused before any is read."""
    return read_pending(find_scans(paths))


def find_scans(paths: Sequence[Path | str | Scan | PendingScan]) -> list[PendingScan]:
    """One patient's scans, from their headers. A folder may hold two or three positions."""
    pending = []
    for path in paths:
        if isinstance(path, Scan):
            # A new Scan has no checksum yet: the caller may have changed the voxels since the last one.
            pending.append(PendingScan(path.source, partial(replace, path)))
        else:
            pending += [path] if isinstance(path, PendingScan) else list_scans(Path(path))
    if has_multiple_patients(scan.source.patient for scan in pending):
        raise Refusal(DIFFERENT_PATIENTS)
    if len({path if isinstance(path, Scan | PendingScan) else Path(path).resolve() for path in paths}) < len(paths):
        raise Refusal(SAME_SCAN)
    if not 1 <= len(pending) <= MOST_POSITIONS:
        raise Refusal(f"{len(pending)} scans were given. Give one to three: one for each position of one patient.")
    return pending


def read_ahead(pending: PendingScan) -> PendingScan:
    """Start reading now, in a thread. The result can be taken once."""
    beside = ThreadPoolExecutor(1)
    started = [beside.submit(pending.read)]
    beside.shutdown(wait=False)
    return replace(pending, read=lambda: started.pop().result())


def read_pending(pending: Sequence[PendingScan]) -> Iterator[Scan]:
    seen = set()

    def read_new(each: PendingScan) -> Scan:
        scan = each.read()
        if len(pending) > 1:
            if (voxels := checksum(scan)) in seen:
                raise Refusal(SAME_SCAN)
            seen.add(voxels)
        return scan

    return map(read_new, pending)  # unlike a generator, this holds no scan while it reads the next


def list_scans(path: Path, series_uid: str | None = None) -> list[PendingScan]:
    """Return the scans at one path, from their headers."""
    try:
        return _read_headers(path.absolute(), series_uid)
    except PermissionError as error:
        cause = "may not be read. Check its permissions, or copy the scan."
        raise FileRefusal(Path(error.filename or path), cause) from None


def _read_headers(path: Path, series_uid: str | None) -> list[PendingScan]:
    if not path.exists():
        raise FileRefusal(path, "does not exist. Check its path.")
    if path.is_file() and image_suffix(path):
        return [PendingScan(Source(path), partial(read_image_scan, open_image(path, fewest_slices=2)))]

    # Importing pydicom takes as long as reading a NRRD.
    from PolypCADLib.scans.dicom_choice import series_at
    from PolypCADLib.scans.dicom_pixels import check_series, read_series

    pending = []
    for series in series_at(path, series_uid):
        check_series(series)
        # One of its files is what finds a series again when its UID is not its own.
        is_in_one_directory = len({frame.path.parent for frame in series.frames}) == 1
        source_path = series.first_file if series.shares_uid and is_in_one_directory else path
        source = Source(source_path, series.uid or None, series.patient)
        pending.append(PendingScan(source, partial(read_series, series, source)))
    return pending
