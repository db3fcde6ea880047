"""The files that a loaded volume came from. Slicer loads a series whose files lie in any directories."""

import os
import shutil
from itertools import accumulate
from pathlib import Path
from typing import Any

from PolypCADLib.scans.folders import walk
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.jobs import Steps

MAX_SEARCHED_FILE_COUNT = 5000
"""A larger tree is not searched for a series: the header of every file in it would be read."""


def locate_source(node: Any, staging_directory: Path) -> Steps:
    """Return the "path" that gives the worker all of the node's files, and whether the node was "edited" since.

    "edited" is None where Slicer cannot tell. Files that no one path leads to are copied into `staging_directory`.
    """
    files, source = _list_files(node)
    if not files:
        return {}
    existing_files = [file for file in files if file and file.is_file()]
    if len(existing_files) < len(files):  # the rest must not replace the loaded voxels
        return source | {"path": existing_files[0], "edited": True} if existing_files else {}
    directories = {file.parent for file in existing_files}
    if len(directories) == 1:
        return source | {"path": existing_files[0]}
    if source.get("series_uid") and (root := _find_searchable_root(directories)):
        return source | {"path": root}
    staging_directory.mkdir(exist_ok=True)
    copies = [staging_directory / f"{index:05}{file.suffix}" for index, file in enumerate(existing_files)]
    for file, copy in zip(existing_files, copies, strict=True):
        shutil.copyfile(file, copy)
        yield 0.0, "Handing the scan to the worker"
    return source | {"path": copies[0]}


def _list_files(node: Any) -> tuple[list[Path | None], dict[str, Any]]:
    """An instance that the DICOM database no longer has is None."""
    slice_count, storage = node.GetImageData().GetDimensions()[2], node.GetStorageNode()
    uids = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    if uids and (series_uid := desktop.get_series_uid(uids[0])) is not None:
        edited = None if len(uids) in (1, slice_count) else True
        source = {"series_uid": series_uid, "edited": edited, "multiframe": len(uids) == 1}
        return [desktop.get_dicom_file(uid) for uid in uids], source
    if not (storage and storage.GetFileName()):
        return [], {}
    file_count = storage.GetNumberOfFileNames() if storage.GetNumberOfFileNames() == slice_count else 0
    names = [storage.GetFullNameFromFileName(), *map(storage.GetFullNameFromNthFileName, range(file_count))]
    return [Path(name) for name in dict.fromkeys(names)], {"edited": bool(node.GetModifiedSinceRead())}


def _find_searchable_root(directories: set[Path]) -> Path | None:
    """Return the common parent of `directories`, unless it has more than MAX_SEARCHED_FILE_COUNT entries."""
    if len({directory.anchor for directory in directories}) > 1:
        return None
    root = Path(os.path.commonpath(list(directories)))
    entry_counts = accumulate(1 + len(names) for _, names in walk(root))
    return root if all(count <= MAX_SEARCHED_FILE_COUNT for count in entry_counts) else None
