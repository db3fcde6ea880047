"""Writing that a kill, a full disk or a second writer cannot leave half done."""

import os
import sqlite3
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from PolypCADLib.errors import Refusal

_LOCK_WAIT_S = 60
_RENAME_WAITS_S = (0.02, 0.1, 0.4, 1.0)
_PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}.partial"
_MAX_WRITE_DURATION_S = 3600
_DAMAGE = (ValueError, TypeError, LookupError, EOFError, FileNotFoundError, zipfile.BadZipFile, zlib.error)


def write_new(path: Path, content: bytes) -> None:
    """Make a file, and wait until it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the whole of the old file, or the whole of the new."""
    remove_partial_files(path.parent, min_age_s=_MAX_WRITE_DURATION_S)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        write_new(partial, content)
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(directory: Path, min_age_s: float | None = None) -> None:
    """Remove the temporary files of killed `write_atomically` calls. Without `min_age_s`, hold the writers' lock."""
    for path in directory.glob(_PARTIAL_PATTERN):
        with suppress(OSError):
            if min_age_s is None or time.time() - path.stat().st_mtime > min_age_s:
                path.unlink()


def rename(source: Path, target: Path) -> Path:
    """Windows refuses while a reader or a virus scanner has either open, which is seldom for long."""
    for wait_s in _RENAME_WAITS_S:
        try:
            return source.replace(target)
        except PermissionError:
            time.sleep(wait_s)
    return source.replace(target)


def is_unchanged(path: Path, crc: int) -> bool:
    return path.is_file() and zlib.crc32(path.read_bytes()) == crc


def inside(folder: Path, name: str) -> Path:
    """The path of a file that one of the folder's own lists names."""
    if Path(name).anchor or ".." in Path(name).parts:
        raise ValueError("a listed file lies outside the folder")
    return folder / name


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder, which is made if need be. The system frees a killed process's lock."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # SQLite's is the one file lock in the standard library that works on every system.
        with closing(sqlite3.connect(folder / ".lock", timeout=_LOCK_WAIT_S, isolation_level=None)) as lock:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            yield
    except (OSError, sqlite3.Error) as error:
        raise cannot_write(error) from None


def cause_of(error: Exception) -> str:
    """The error's message, without the path that the system adds to its own."""
    return getattr(error, "strerror", None) or str(error)


def cannot_write(error: Exception) -> Refusal:
    return Refusal(
        f"The folder cannot be written ({cause_of(error)}). What it held is unchanged. "
        "Free some space, check the permissions, close its files in other programs, or choose another folder."
    )


@contextmanager
def refusing_damage(what: str, remedy: str) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one message."""
    try:
        yield
    except _DAMAGE as error:
        cause = "a file is missing" if isinstance(error, FileNotFoundError) else f"{type(error).__name__}: {error}"
        raise Refusal(f"{what} is damaged ({cause}). {remedy}") from None


def check_format(found: object, newest: int, what: str) -> None:
    if not isinstance(found, int) or found < 1:
        raise ValueError("it has no format number")
    if found > newest:
        raise Refusal(f"{what} was written by a newer PolypCAD (format {found}, not {newest}). Update PolypCAD.")
