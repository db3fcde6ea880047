"""Copies of CTs that no other file holds, such as a volume that was edited in Slicer. They lie beside the result."""

import tempfile
from pathlib import Path

from PolypCADLib.scans.volume import Volume


def ct_copy_path(folder: Path, checksum: str) -> Path:
    folder = Path(folder).absolute()
    return folder.parent / f"{folder.name}-scans" / f"{checksum}.nrrd"


def write_ct_copy(ct: Volume, path: Path) -> None:
    """The file is either whole or absent."""
    from PolypCADLib.scans.images import write_volume

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        write_volume(ct, Path(scratch, path.name), compress=False)
        Path(scratch, path.name).replace(path)
