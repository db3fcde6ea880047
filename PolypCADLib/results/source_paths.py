"""The paths of a result's CTs, stored without the patient's identity.

Archives name directories and files after the patient. Such a name is stored as a wildcard, and the DICOM UID of one
file selects among the matches.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.folders import walk
from PolypCADLib.scans.identity import compile_identifier_pattern, normalize_text, replace_identifying_names
from PolypCADLib.scans.image_files import image_suffix
from PolypCADLib.scans.scan import Source


@dataclass(frozen=True)
class Marker:
    """A DICOM file that distinguishes the source from the other matches of its pattern."""

    pattern: str
    """Relative to the source. It is empty if the source is that file."""
    keyword: str
    uid: str


@dataclass(frozen=True)
class StoredSource:
    paths: list[str]
    """From the result folder, then from the root. With a marker, they are glob patterns."""
    marker: Marker | None = None


def build_stored_source(source: Source, result_directory: Path) -> StoredSource:
    if source.path is None:
        return StoredSource([])
    path, paths = source.path.resolve(), []
    with suppress(ValueError):  # Windows has no relative path between drives
        paths.append(Path(os.path.relpath(path, result_directory.resolve())).as_posix())
    paths.append(path.as_posix())
    identifiers = compile_identifier_pattern(source.patient.identifiers if source.patient else ())
    if not identifiers.search(normalize_text(path.as_posix())):
        return StoredSource(paths)
    if path.is_dir():
        patterns = [_redact_directory(text, identifiers) for text in paths]
        return StoredSource(patterns, _find_marker(path, source.series_uid, identifiers))
    marker = Marker("", "SOPInstanceUID", _read_uid(path, "SOPInstanceUID"))
    return StoredSource([_redact_file(text, identifiers) for text in paths], marker)


def resolve_paths(sources: Iterable[StoredSource], result_directory: Path) -> Iterator[Path]:
    """Yield each distinct path. A pattern with no match yields itself, which does not exist."""
    seen = set()
    for source in sources:
        for text in source.paths:
            if source.marker:
                pattern = os.path.normpath(Path(glob.escape(str(result_directory)), text))
                matches = (match for match in _expand_pattern(pattern) if _has_marker(match, source.marker))
                path = Path(pattern) if pattern in seen else next(matches, Path(pattern))
                seen.add(pattern)
            else:
                path = Path(os.path.normpath(result_directory / text))
            if str(path) not in seen or not path.exists():
                seen.add(str(path))
                yield path


def _expand_pattern(pattern: str) -> Iterator[Path]:
    return map(Path, glob.iglob(pattern, include_hidden=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)


def _redact_directory(path: str, identifiers: re.Pattern[str]) -> str:
    return replace_identifying_names(glob.escape(path), identifiers, lambda name: "*")


def _redact_file(path: str, identifiers: re.Pattern[str]) -> str:
    """Keep the slice number in an identifying file name, so that few files of each patient match."""
    directory, separator, name = path.rpartition("/")
    remainder, match_count = identifiers.subn(" ", normalize_text(name))
    if match_count and not image_suffix(Path(name)):  # a copy of a CT is named after its checksum
        pattern = "*" + "".join(f"{number[-4:]}*" for number in re.findall(r"[0-9]+", remainder)[-1:])
    else:
        pattern = glob.escape(name)
    return _redact_directory(directory, identifiers) + separator + pattern


def _find_marker(directory: Path, series_uid: str | None, identifiers: re.Pattern[str]) -> Marker:
    keyword = "SeriesInstanceUID" if series_uid else "SOPInstanceUID"
    for file in (parent / name for parent, names in walk(directory) for name in names):
        if (uid := _read_uid(file, keyword)) and series_uid in (None, uid):
            return Marker(_redact_file(file.relative_to(directory).as_posix(), identifiers), keyword, uid)
    return Marker("", keyword, "")


def _has_marker(path: Path, marker: Marker) -> bool:
    files = _expand_pattern(str(Path(glob.escape(str(path)), marker.pattern)))
    return any(_read_uid(file, marker.keyword) == marker.uid for file in files)


def _read_uid(path: Path, keyword: str) -> str:
    """Return an empty string for anything but a DICOM image."""
    from pydicom.errors import InvalidDicomError

    from PolypCADLib.scans.dicom_frames import read_header

    with suppress(OSError, Refusal, InvalidDicomError):
        if path.is_file() and (header := read_header(path)):
            return str(header.get(keyword) or "")
    return ""
