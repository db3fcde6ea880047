"""How one run's files take the place of another's.

A run's data lies in a subfolder, run-N, and findings.json names the current one. Replacing that one file switches from
the whole of the old result to the whole of the new.
"""

import json
import re
import shutil
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from PolypCADLib.results.files import inside, is_unchanged, locked, remove_partial_files, rename, write_new
from PolypCADLib.results.records import from_plain, to_json, to_plain
from PolypCADLib.scans.scan import MOST_POSITIONS

SUMMARY = "findings.json"
REPORTS = "reports.json"
REPORT_BASIS = "report-basis.json"
_MANIFEST = "manifest.json"
_UNFINISHED = ".unfinished-run"
EARLIER_REPORTS = "earlier-reports"


@dataclass(frozen=True)
class Manifest:
    result_id: str
    crc32: dict[str, int]
    """Of every file that the run made."""


@dataclass(frozen=True)
class Run:
    """A run's subfolder."""

    path: Path
    manifest: Manifest

    @classmethod
    def at(cls, path: Path) -> "Run":
        return cls(path, from_plain(Manifest, json.loads((path / _MANIFEST).read_bytes())))

    def read(self, name: str) -> bytes:
        content = inside(self.path, name).read_bytes()
        if zlib.crc32(content) != self.manifest.crc32[name]:
            raise ValueError(f"{name} has changed since it was written")
        return content

    def reports(self) -> dict[str, int]:
        """The CRC of each report that was made from this run, by its name in the result folder."""
        listing = self.path / REPORTS
        return from_plain(dict[str, int], json.loads(listing.read_bytes())) if listing.exists() else {}

    def archive_reports(self, names: Collection[str]) -> None:
        """Move report files into one new subdirectory of earlier-reports, where they cannot pass for current."""
        folder = self.path.parent
        archives = (folder / EARLIER_REPORTS / f"{self.path.name}.{number}" for number in count(1))
        archive = next(path for path in archives if not path.exists())
        for name in names:
            if (path := inside(folder, name)).is_file():
                (archive / name).parent.mkdir(parents=True, exist_ok=True)
                rename(path, archive / name)
                _remove_if_empty(path.parent)

    def withdraw_reports(self) -> None:
        """Archive every report of this run. The caller holds the result directory's lock."""
        self.remove_partial_reports()
        self.archive_reports(self.reports())
        for name in (REPORTS, REPORT_BASIS):
            (self.path / name).unlink(missing_ok=True)

    def remove_partial_reports(self) -> None:
        """Remove the temporary files of a killed report. The caller holds the result directory's lock."""
        folder = self.path.parent
        subdirectories = {inside(folder, name).parent for name in self.reports()} - {folder}
        for directory in (folder, self.path, *subdirectories):
            remove_partial_files(directory)
        for directory in subdirectories:
            _remove_if_empty(directory)

    def remove(self) -> None:
        """Files that someone added or edited stay."""
        for name, crc in self.manifest.crc32.items():
            if is_unchanged(path := inside(self.path, name), crc):
                path.unlink()
                _remove_if_empty(path.parent)
        for name in (SUMMARY, REPORTS, REPORT_BASIS, *map(moved_ct, range(MOST_POSITIONS)), _MANIFEST):
            (self.path / name).unlink(missing_ok=True)
        _remove_if_empty(self.path)


def moved_ct(scan_index: int) -> str:
    """The name of the file that says where a user found a CT again."""
    return f"sources-moved-{scan_index + 1}.json"


def runs_in(folder: Path) -> list[Run]:
    """The subfolders that are certainly PolypCAD's."""
    runs = []
    for path in _numbered(folder).values():
        with suppress(OSError, ValueError, TypeError):
            runs.append(Run.at(path))
    return runs


def commit_run(folder: Path, summary: dict[str, Any], files: Mapping[str, bytes]) -> None:
    manifest = Manifest(summary["result_id"], {name: zlib.crc32(content) for name, content in files.items()})
    with locked(folder):
        earlier = runs_in(folder)
        unfinished, run = folder / _UNFINISHED, folder / f"run-{max(_numbered(folder), default=0) + 1}"
        shutil.rmtree(unfinished, ignore_errors=True)
        lists = {_MANIFEST: to_json(to_plain(manifest)), SUMMARY: to_json(summary | {"run": run.name})}
        try:
            for name, content in {**files, **lists}.items():
                write_new(unfinished / name, content)
            unfinished = rename(unfinished, run)
            for old in earlier:
                with suppress(ValueError, TypeError):
                    old.withdraw_reports()
            rename(run / SUMMARY, folder / SUMMARY)
        except OSError:
            shutil.rmtree(unfinished, ignore_errors=True)
            raise
        for old in earlier:
            # What is open in another program now is removed by the next run.
            with suppress(OSError, ValueError):
                old.remove()


def _numbered(folder: Path) -> dict[int, Path]:
    return {int(path.name[4:]): path for path in folder.glob("run-*") if re.fullmatch(r"run-[1-9][0-9]*", path.name)}


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
