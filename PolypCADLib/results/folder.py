"""The result folder: one patient's findings, and all that review and reports need without a new run."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from PolypCADLib import __version__
from PolypCADLib.errors import Refusal
from PolypCADLib.results import scan_files
from PolypCADLib.results.anatomy import Matching
from PolypCADLib.results.ct_copies import ct_copy_path
from PolypCADLib.results.files import cannot_write, check_format, inside, refusing_damage, write_atomically
from PolypCADLib.results.findings import Finding
from PolypCADLib.results.records import from_plain, pack, to_json, to_plain, unpack, unpack_one
from PolypCADLib.results.runs import SUMMARY, Run, commit_run, moved_ct, runs_in
from PolypCADLib.results.source_paths import StoredSource, build_stored_source, resolve_paths
from PolypCADLib.results.study import StudyResult
from PolypCADLib.scans.scan import Scan, Source
from PolypCADLib.scans.volume import Grid, Volume

FORMAT = 1
_SOFTWARE = "PolypCAD"
_MODEL_PATH = "model-path.json"
_WHAT, _REMEDY = "The result folder", "Run the detection again: reviews are kept."


def check_output(folder: Path) -> None:
    """Refuse now, before any work, a folder that `write_result` would refuse."""
    folder = Path(folder).absolute()
    try:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        if not existing.is_dir():
            raise Refusal("The output is a file, or lies under one. Give a folder.")
        # Not tempfile, which on Windows keeps trying other names in a folder that it may not write to.
        probe = existing / f".{uuid.uuid4().hex}.partial"
        probe.touch()
        probe.unlink(missing_ok=True)
        if not (folder / SUMMARY).exists():
            return
        content = (folder / SUMMARY).read_bytes()
    except OSError as error:
        raise cannot_write(error) from None
    with suppress(ValueError, TypeError, LookupError):
        summary = json.loads(content)
        check_format(summary["format"], FORMAT, _WHAT)
        if summary["software"] == _SOFTWARE:
            return
    if not runs_in(folder):
        raise Refusal(f"The output holds a {SUMMARY} that PolypCAD did not make. Move it, or choose another folder.")


def write_result(study: StudyResult, folder: Path, model_path: Path | None = None) -> None:
    """Replace the folder's result in one step, and set the study's `result_id`."""
    folder = Path(folder)
    check_output(folder)
    summary = {"format": FORMAT, "software": _SOFTWARE, "version": __version__}
    summary |= to_plain(study, omit=("scans", "matchings", "result_id", "version"))
    summary["scans"] = [scan_files.scan_summary(scan) for scan in study.scans]
    _check_scans(summary)
    summary["result_id"] = study.result_id = hashlib.sha256(to_json(summary)).hexdigest()[:16]
    study.version = __version__
    files = {
        "sources.json": to_json(to_plain([build_stored_source(scan.source, folder) for scan in study.scans])),
        "matchings.npz": pack(list(study.matchings.items())),
    }
    if model_path:
        files[_MODEL_PATH] = to_json(str(Path(model_path).resolve()))
    for index, scan in enumerate(study.scans):
        files |= {_scan_file(index, name): content for name, content in scan_files.scan_files(scan).items()}
    commit_run(folder, summary, files)


def read_summary(folder: Path) -> dict[str, Any]:
    """The contents of findings.json."""
    path = Path(folder) / SUMMARY
    if not path.is_file():
        raise Refusal(f"This is not a result folder: it has no {SUMMARY}. Give the folder that detection wrote.")
    with refusing_damage(_WHAT, _REMEDY):
        summary = json.loads(path.read_bytes())
        check_format(summary["format"], FORMAT, _WHAT)
        _check_scans(summary)
    return summary


@contextmanager
def opened(folder: Path) -> Iterator[tuple[dict[str, Any], Run]]:
    """The summary and the run that it names. Damage met while they are read is refused."""
    summary = read_summary(folder)
    with refusing_damage(_WHAT, _REMEDY):
        try:
            run = Run.at(inside(Path(folder), summary["run"]))
            if run.manifest.result_id != summary["result_id"]:
                raise ValueError(f"{SUMMARY} belongs to another run")
            yield summary, run
        except FileNotFoundError:
            if read_summary(folder).get("run") != summary["run"]:
                raise Refusal("A new run replaced the result while it was read. Open it again.") from None
            raise


def read_result(folder: Path) -> StudyResult:
    with opened(folder) as (summary, run):
        scans = [
            scan_files.scan_from(scan, _reader(run, index), _source(run, index, scan))
            for index, scan in enumerate(summary["scans"])
        ]
        matchings = dict(unpack(list[tuple[tuple[int, int], Matching]], run.read("matchings.npz")))
        return from_plain(StudyResult, summary, scans=scans, matchings=matchings)


def read_model_path(directory: Path) -> Path | None:
    """Return the path of the model that the run was given, if it recorded one."""
    with opened(directory) as (_, run):
        return Path(json.loads(run.read(_MODEL_PATH))) if _MODEL_PATH in run.manifest.crc32 else None


def read_findings(folder: Path) -> list[list[Finding]]:
    """Each scan's findings with their masks, without the cost of the rest."""
    with opened(folder) as (summary, run):
        return [scan_files.findings_from(scan, _reader(run, index)) for index, scan in enumerate(summary["scans"])]


def read_mask(folder: Path, scan_index: int, finding_index: int, run: str | None = None) -> Volume:
    """Naming the "run" of a summary that is already read saves reading it again."""
    with refusing_damage(_WHAT, _REMEDY):
        run_folder = inside(Path(folder), run or read_summary(folder)["run"])
        return unpack_one(Volume, run_folder / _scan_file(scan_index, "masks.npz"), finding_index)


def read_crop(folder: Path, scan_index: int, finding_index: int) -> Volume:
    with opened(folder) as (_, run):
        return unpack_one(Volume, run.path / _scan_file(scan_index, "crops.npz"), finding_index)


def find_ct(folder: Path, scan_index: int, path: Path | None = None) -> Scan:
    """Read again the very voxels that a result was made from: where they were or at `path`, which is remembered."""
    from PolypCADLib.scans.reading import list_scans
    from PolypCADLib.scans.scan import checksum

    with opened(folder) as (summary, run):
        expected = summary["scans"][scan_index]
        series_uid, grid = expected["series_uid"], from_plain(Grid, expected["grid"])
        stored_paths = chain(_find_source_paths(run, scan_index), [ct_copy_path(folder, expected["checksum"])])
    problem = "is no longer where it was"
    for candidate in filter(os.path.exists, [Path(path)] if path else stored_paths):
        try:
            scans = (pending.read() for pending in list_scans(candidate, series_uid))
            scan = next((scan for scan in scans if checksum(scan) == expected["checksum"]), None)
        except Refusal as refusal:
            problem = f"cannot be read ({refusal})"
            continue
        if scan:
            if path:
                with suppress(OSError):  # a read-only folder can still be looked at
                    stored = build_stored_source(scan.source, Path(folder))
                    write_atomically(run.path / moved_ct(scan_index), to_json(to_plain(stored)))
            return replace(scan, ct=Volume(scan.ct.values, grid))  # the checksum does not cover placement
        problem = "differs from the one that the result was made from"
    raise Refusal(f"The CT of scan {scan_index + 1} {problem}. Put the original back, or run the detection again.")


def _scan_file(index: int, name: str) -> str:
    return f"scan-{index + 1}/{name}"


def _reader(run: Run, index: int) -> scan_files.Read:
    return lambda name: run.read(_scan_file(index, name))


def _check_scans(summary: dict[str, Any]) -> None:
    if not summary["scans"]:
        raise ValueError("it lists no scan")
    for scan in summary["scans"]:
        if not isinstance(scan["findings"], list):
            raise TypeError("a scan has no list of findings")
        for finding in scan["findings"]:
            x, y, z = finding["center_lps_mm"]
            if not all(map(math.isfinite, (x, y, z, finding["size_mm"], finding["probability"]))):
                raise ValueError("a finding's place, size or score is not a number")


def _find_source_paths(run: Run, index: int) -> Iterator[Path]:
    """Return the paths at which a scan may be, the most recently recorded first."""
    sources = [from_plain(list[StoredSource], json.loads(run.read("sources.json")))[index]]
    if (moved := run.path / moved_ct(index)).exists():
        plain = json.loads(moved.read_bytes())
        sources.insert(0, from_plain(StoredSource, {"paths": plain} if isinstance(plain, list) else plain))
    return resolve_paths(sources, run.path.parent.resolve())


def _source(run: Run, index: int, scan_summary: dict[str, Any]) -> Source:
    path = None
    for path in _find_source_paths(run, index):
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises PermissionError before Python 3.14)
            break
    return Source(path, scan_summary["series_uid"])
