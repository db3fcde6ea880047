"""Making a Scan of a volume that is loaded in Slicer.

Slicer loads truncated files and misplaced slices without complaint, so a volume is held against its own file.
"""

from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.results.ct_copies import ct_copy_path
from PolypCADLib.scans.assembly import assemble_scan
from PolypCADLib.scans.image_files import image_suffix
from PolypCADLib.scans.reading import read_scan
from PolypCADLib.scans.scan import UNSCANNED_HU, Scan, Source, checksum


def loaded_scan(given: dict[str, Any], result_folder: Path) -> Scan:
    """`given` comes from the workstation's `exporting`. A volume that no file holds gets the path for a copy."""
    stored = _stored_scan(given)
    is_dicom = bool(stored and stored.source.patient)
    may_be_as_read = is_dicom and not given.get("edited", True)
    if stored and may_be_as_read and not given["transform"] and (given["edited"] is False or given["multiframe"]):
        return stored

    pixels = np.memmap(given["voxels"], given["dtype"], "r", shape=tuple(given["shape"]))
    loaded = assemble_scan(np.asarray(pixels), given["origins"], given["row_step"], given["column_step"])
    if stored is None:
        return Scan(loaded.ct, loaded.warnings, Source(ct_copy_path(result_folder, checksum(loaded))))
    if _agree(stored, loaded):
        return stored
    lost_warnings = stored.warnings[: max(len(stored.warnings) - len(loaded.warnings), 0)]
    is_misplaced = may_be_as_read and (lost_warnings or stored.ct.values.size != loaded.ct.values.size)
    if is_misplaced and not given["transform"]:
        return stored
    if is_misplaced and given["transform"] == "linear":
        raise Refusal(
            "Slicer has spaced this series' slices evenly, which is not where they lie. "
            "Take the volume out of its transform, and it will be read from its files."
        )
    source = Source(ct_copy_path(result_folder, checksum(loaded)), patient=stored.source.patient)
    return Scan(loaded.ct, (*loaded.warnings, *(f"Of the volume's own file: {each}" for each in lost_warnings)), source)


def _stored_scan(given: dict[str, Any]) -> Scan | None:
    """None if the file has gone, is in a form that only Slicer reads, or was refused and may have been mended since."""
    if "path" not in given or not (path := Path(given["path"])).exists():
        return None
    try:
        return read_scan(path, given.get("series_uid"))
    except Refusal:
        from pydicom.misc import is_dicom

        if not given.get("edited", True) and (path.is_dir() or image_suffix(path) or is_dicom(path)):
            raise
        return None


def _agree(stored: Scan, loaded: Scan) -> bool:
    """Only the file knows which value marks padding."""
    first, second = stored.ct, loaded.ct
    corners = np.vstack([np.zeros(3), np.diag(first.grid.shape)])
    return (
        first.grid.shape == second.grid.shape
        and np.allclose(first.grid.to_lps(corners), second.grid.to_lps(corners), atol=0.02, rtol=0)
        and all(
            (ours[ours != theirs] == UNSCANNED_HU).all()
            for ours, theirs in zip(first.values, second.values, strict=True)
        )
    )
