"""Between the project's LPS arrays and Slicer's RAS nodes. This is the one place where the two meet."""

from typing import Any

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from PolypCADLib.scans.volume import Grid, Volume


def to_ras(lps: ArrayLike) -> np.ndarray:
    """For points and directions alike."""
    return np.asarray(lps) * np.array([-1, -1, 1], np.float32)


to_lps = to_ras


def ijk_to_ras(grid: Grid) -> Any:
    matrix = np.eye(4)
    matrix[:3, :3] = to_ras(grid.axes * grid.spacing_mm[:, None])[::-1].T
    matrix[:3, 3] = to_ras(grid.origin_lps_mm)
    return slicer.util.vtkMatrixFromArray(matrix)


def grid_of(ijk_to_ras_matrix: Any, image: Any) -> Grid:
    matrix = slicer.util.arrayFromVTKMatrix(ijk_to_ras_matrix)
    steps = to_lps(matrix[:3, :3].T[::-1])
    spacing_mm = np.linalg.norm(steps, axis=1)
    origin = to_lps(matrix[:3] @ [*image.GetExtent()[::2], 1])
    return Grid(image.GetDimensions()[::-1], spacing_mm, origin, steps / spacing_mm[:, None])


def fill_image(image: Any, values: np.ndarray) -> Any:
    """Make a vtkImageData share the memory of a C-ordered array. A fourth axis holds colour."""
    image.SetDimensions(values.shape[2::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(values.reshape(-1, *values.shape[3:])))
    return image


def set_volume(node: Any, volume: Volume) -> None:
    node.SetIJKToRASMatrix(ijk_to_ras(volume.grid))
    node.SetAndObserveImageData(fill_image(vtk.vtkImageData(), np.ascontiguousarray(volume.values)))


def volume_of(node: Any) -> Volume:
    """A volume node's own voxels and grid, without any parent transform."""
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return Volume(slicer.util.arrayFromVolume(node), grid_of(matrix, node.GetImageData()))


def labelmap_of(mask: Volume, reference: Grid) -> Any:
    """A copy of a mask as a segment's image: an extent within the scan's grid, which Segment Editor edits in place."""
    image = fill_image(slicer.vtkOrientedImageData(), mask.values.astype(np.uint8, order="C"))
    first = np.rint(reference.to_index(mask.grid.origin_lps_mm)).astype(int)[::-1]
    image.SetExtent(np.column_stack([first, first + mask.grid.shape[::-1] - 1]).ravel().tolist())
    image.SetImageToWorldMatrix(ijk_to_ras(reference))
    return image


def mask_of(segment: Any) -> Volume | None:
    """A segment's voxels as they are now, or None if it has none."""
    image = segment.GetRepresentation("Binary labelmap")
    if image is None or image.IsEmpty():
        return None
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    grid = grid_of(matrix, image)
    values = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(grid.shape) == segment.GetLabelValue()
    return Volume(values, grid) if values.any() else None
