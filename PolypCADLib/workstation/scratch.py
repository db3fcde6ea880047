"""Temporary folders, which hold copies of scans. Those of a Slicer that was killed go when the next one starts."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from PolypCADLib.workstation import desktop

_PREFIX, _CONTENTS = "PolypCAD-", "polypcad-scratch"


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Only its owner can read it."""
    holder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent or desktop.temporary_path()))
    try:
        with _claimed(holder):
            (holder / _CONTENTS).mkdir()  # only now can a sweep find it
            yield holder / _CONTENTS
    finally:
        _remove(holder)


def sweep() -> None:
    """Remove the temporary folders that no running Slicer has."""
    for parent in (desktop.temporary_path(), desktop.data_folder()):
        with suppress(OSError):  # it may be another user's
            for contents in list(parent.glob(f"{_PREFIX}*/{_CONTENTS}")):
                if _is_abandoned(contents.parent):
                    _remove(contents.parent)


@contextmanager
def _claimed(holder: Path) -> Iterator[bool]:
    """Give whether the lock was got. The system frees a killed process's, and some network drives have none."""
    with closing(sqlite3.connect(holder / "lock", timeout=0, isolation_level=None)) as lock:
        is_ours = False
        with suppress(sqlite3.Error):
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            is_ours = True
        yield is_ours


def _is_abandoned(holder: Path) -> bool:
    with suppress(sqlite3.Error), _claimed(holder) as is_free:
        return is_free
    return False


def _remove(holder: Path) -> None:
    """Windows keeps a file that is still open. The folder then stays as a sweep knows it."""
    shutil.rmtree(holder / _CONTENTS, ignore_errors=True)
    if not (holder / _CONTENTS).exists():
        shutil.rmtree(holder, ignore_errors=True)
