"""Handing a loaded volume to the worker, with each slice where Slicer shows it."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.checks import check_shape
from PolypCADLib.scans.scan import Source
from PolypCADLib.workstation.coordinates import to_lps, volume_of
from PolypCADLib.workstation.jobs import Steps
from PolypCADLib.workstation.volume_files import locate_source

WARP_TOLERANCE_MM = 0.1
BYTES_PER_STEP = 20_000_000


def exporting(node: Any, path: Path, source: Source | None) -> Steps:
    """Write the voxels a few slices at a time, and return what the worker needs to make a Scan of them."""
    if node.GetImageData() is None or node.GetImageData().GetPointData().GetScalars() is None:
        raise Refusal("The chosen volume is empty. Choose a loaded CT.")
    if node.GetClassName() != "vtkMRMLScalarVolumeNode" or node.GetImageData().GetNumberOfScalarComponents() > 1:
        raise Refusal("The chosen volume is a label map or has several values for each voxel. Choose a CT.")
    pixels = slicer.util.arrayFromVolume(node)
    check_shape(pixels.shape)
    description = {"voxels": path, "shape": pixels.shape, "dtype": pixels.dtype.str}
    description |= slice_geometry(node) | {"transform": _get_transform_kind(node)}
    description |= yield from locate_source(node, path.with_name(f"{path.name}-files"))
    if source and source.path:
        description |= {"path": source.path, "series_uid": source.series_uid}
    with path.open("wb") as file:
        for part in np.array_split(pixels, pixels.nbytes // BYTES_PER_STEP + 1):
            file.write(part.data)
            yield 0.0, "Handing the scan to the worker"
    return description


def slice_geometry(node: Any) -> dict[str, Any]:
    """Slicer loads gaps and gantry tilt as a non-linear parent transform. Only its forward direction is exact."""
    grid = volume_of(node).grid
    slices, rows, columns = grid.shape
    to_world = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, to_world)
    probes = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5), (0.25, 0.7)]) * (rows - 1, columns - 1)
    index = [(k, *probe) for k in range(slices) for probe in probes]
    placed = to_lps([to_world.TransformPoint(point) for point in to_lps(grid.to_lps(index)).tolist()])
    placed = placed.reshape(slices, len(probes), 3)
    origins = placed[:, 0]
    steps = np.median(placed[:, 1:3] - origins[:, None], axis=0) / [[rows - 1], [columns - 1]]
    if np.abs(origins[:, None] + probes @ steps - placed).max() > WARP_TOLERANCE_MM:
        raise Refusal(
            "The volume lies under a transform that bends its slices, which would change the size of a polyp. "
            "Take it out of that transform in the Data module."
        )
    return {"origins": origins.tolist(), "row_step": steps[0].tolist(), "column_step": steps[1].tolist()}


def _get_transform_kind(node: Any) -> str | None:
    transform = node.GetParentTransformNode()
    return transform and ("linear" if transform.IsTransformToWorldLinear() else "other")
