"""The jobs behind the panel's Run and demo buttons."""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib import pipeline
from PolypCADLib.errors import Refusal
from PolypCADLib.progress import Progress
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.ct_copies import ct_copy_path, write_ct_copy
from PolypCADLib.results.folder import check_output
from PolypCADLib.results.options import Options
from PolypCADLib.results.overwriting import holds_other_scans
from PolypCADLib.results.records import from_plain, to_plain
from PolypCADLib.results.stored_corrections import read_current_correction
from PolypCADLib.scans.reading import read_scans
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.scans.volume import Volume
from PolypCADLib.worker.loaded_volumes import loaded_scan


def detect(
    progress: Progress,
    scans: list[dict[str, Any]],
    output: str,
    scratch: str,
    model: str | None,
    options: dict[str, Any],
    corrections: list[dict[str, Any] | None],
    keep_corrections: bool,
    reader: str | None,
    overwrite: bool = False,
) -> list[Path] | None:
    """Write the result folder, and return files in `scratch` that hold the regular CTs, for the panel to show.

    With `keep_corrections`, what `corrections` omits comes from the review by `reader`, or from the stored result.
    Without `overwrite`, return None and write nothing if `output` holds the result of other scans.
    """
    folder = Path(output)
    check_output(folder)
    progress(0, "Reading the scans")
    read = list(read_scans([loaded_scan(each, folder) if "voxels" in each else each["path"] for each in scans]))
    read = [_detach_from_scratch(scan, Path(scratch), folder) for scan in read]
    if corrections and len(corrections) != len(read):
        raise Refusal(f"{len(corrections)} corrections were given for {len(read)} scans. Give one for each scan.")
    if not overwrite and holds_other_scans(folder, ((checksum(scan), scan.source.series_uid) for scan in read)):
        return None
    merged_corrections = []
    for scan, given in zip_longest(read, corrections):
        stored = read_current_correction(folder, scan, reader) if keep_corrections else (None, Landmarks())
        merged_corrections.append(_build_correction(given or {}, *stored))
    pipeline.detect(
        read,
        folder,
        model=Path(model) if model else None,
        options=Options(**options),
        corrections=merged_corrections,
        overwrite=overwrite,
        progress=progress,
    )
    for scan in read:
        if scan.source.path and not scan.source.path.exists():
            write_ct_copy(scan.ct, scan.source.path)
    shown = [Path(scratch, f"shown-{index}.npy") for index in range(len(read))]
    for scan, path in zip(read, shown, strict=True):
        np.save(path, scan.ct.values)
    return shown


def prepare(progress: Progress) -> None:
    """Importing this module was the work."""


def write_demo(progress: Progress, folder: str) -> dict[str, Any]:
    """Simulate the demo's patient. Return the paths of the scans, and where the largest polyp lies in one."""
    from PolypCADLib.simulation.demo import write_demo_study

    progress(0, "Simulating a patient")
    study = write_demo_study(Path(folder))
    largest = max(study.lesions, key=lambda lesion: lesion.size_mm)
    return {"scans": study.scan_paths, "largest": to_plain(replace(largest, mask=None))}


def _detach_from_scratch(scan: Scan, scratch: Path, output_directory: Path) -> Scan:
    """A scan that was read from temporary copies of its files gets the path for a lasting copy of its voxels."""
    if scan.source.path and scan.source.path.is_relative_to(scratch):
        return replace(scan, source=replace(scan.source, path=ct_copy_path(output_directory, checksum(scan))))
    return scan


def _build_correction(
    given: dict[str, Any], stored_mask: Volume | None, stored_landmarks: Landmarks
) -> pipeline.Correction:
    """A key in `given` replaces the stored value, even if its own value is None."""
    mask = (Path(given["mask"]) if given["mask"] else None) if "mask" in given else stored_mask
    landmarks = from_plain(Landmarks, given["landmarks"] or {}) if "landmarks" in given else stored_landmarks
    return pipeline.Correction(mask, landmarks)
