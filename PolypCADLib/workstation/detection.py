"""One detection, from Slicer's side: hand the scans to the worker, and take back the CTs to show."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from PolypCADLib.errors import Refusal
from PolypCADLib.results.options import Options
from PolypCADLib.results.overwriting import OTHER_PATIENT
from PolypCADLib.results.records import to_plain
from PolypCADLib.scans.scan import Source
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.export import exporting
from PolypCADLib.workstation.jobs import Steps
from PolypCADLib.workstation.nodes import RESULT_FOLDER
from PolypCADLib.workstation.scratch import temporary_folder
from PolypCADLib.workstation.worker import Worker


@dataclass(frozen=True)
class Request:
    scans: Sequence[Any]
    """Volume nodes or paths."""
    output: Path
    model: Path | None
    options: Options
    corrections: Sequence[dict[str, Any] | None] = ()
    keep_corrections: bool = True
    """Take what `corrections` omits from the reader's review, or else from the result in `output`."""


def detecting(worker: Worker, request: Request, sources: Mapping[Any, Source], reader: str | None) -> Steps:
    """Return each scan's regular voxels. `sources` names the files of nodes that have no storage node."""
    yield worker.install()
    with temporary_folder() as scratch:
        scans = []
        for index, scan in enumerate(request.scans):
            if isinstance(scan, str | os.PathLike):
                scans.append({"path": Path(scan).absolute()})
            else:
                scans.append((yield from exporting(scan, scratch / f"loaded-{index}", sources.get(scan))))
        start_detection = partial(
            worker.call,
            "detection.detect",
            scans=scans,
            output=request.output,
            scratch=scratch,
            model=request.model,
            options=to_plain(request.options),
            corrections=to_plain(list(request.corrections)),
            keep_corrections=request.keep_corrections,
            reader=reader,
        )
        files = yield start_detection()
        if files is None:
            if not desktop.confirm(f"{OTHER_PATIENT}\n\n{request.output}\n\nOverwrite it?"):
                raise Refusal(f"{OTHER_PATIENT} It is unchanged. Choose another directory.")
            files = yield start_detection(overwrite=True)
        voxels = []
        for file in files:
            voxels.append(np.load(file))
            yield 1.0, "Opening the result"
            Path(file).unlink()
    for scan in request.scans:
        if isinstance(scan, slicer.vtkMRMLNode):
            scan.SetAttribute(RESULT_FOLDER, str(request.output))
    return voxels


def usual_output(scans: Sequence[Any]) -> Path:
    """Where these volumes' last result went, so that its review carries over, or else a new folder."""
    earlier = {isinstance(scan, slicer.vtkMRMLNode) and scan.GetAttribute(RESULT_FOLDER) for scan in scans}
    if len(earlier) == 1 and all(earlier):
        return Path(str(earlier.pop()))
    return desktop.documents_folder() / time.strftime("%Y-%m-%d %H.%M.%S")
