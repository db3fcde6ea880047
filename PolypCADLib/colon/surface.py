"""The wall as a closed mesh, drawn from the cleansed CT's grey levels at a step that needs no decimation."""

import numpy as np
from vtkmodules.util import numpy_support
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkWindowedSincPolyDataFilter

from PolypCADLib.colon.blocks import WALL_HU
from PolypCADLib.colon.colon import Colon
from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Grid, Volume

WALL_LEVEL = 140.5
"""The openness at which the wall is drawn. Above one half, so that thin folds and shared walls get no holes."""
TRIANGLE_BUDGET = 480_000
FINEST_STEP_MM = 1.1

_GAS_HU, _PAINTED_HU = -940, -250
_TRIANGLES_PER_FACE = 2.3
"""Measured: triangles for each exposed voxel face of the distance map, at the same step."""


def measure_openness(colon: Colon) -> Volume:
    """From 0 in tissue to 255 in the lumen, with an empty rim, on as fine a grid as the triangle budget allows."""
    lumen, fine = colon.lumen.values, colon.lumen.grid
    inside = colon.depth_mm.values > 0
    faces = 2 * sum(np.count_nonzero(each[1:] > each[:-1]) for each in (inside, inside.swapaxes(0, 1), inside.T))
    area_mm2 = faces * colon.depth_mm.grid.voxel_mm3 ** (2 / 3)
    spacing_mm = np.maximum(
        fine.spacing_mm, max(FINEST_STEP_MM, (_TRIANGLES_PER_FACE * area_mm2 / TRIANGLE_BUDGET) ** 0.5)
    )

    has_lumen = lumen.any(axis=2)
    steps = spacing_mm / fine.spacing_mm
    tents = [_tent(size, step) for size, step in zip(fine.shape, steps, strict=True)]
    shape = tuple(int(cells[-1]) + 3 for cells, _ in tents)
    openness = np.zeros(shape, np.uint8)
    in_parallel(_spread, shape[0], colon.cleansed.values, lumen, has_lumen, *tents[0], *tents[1], *tents[2], openness)
    if openness.max() < WALL_LEVEL:  # a lumen too thin to draw still gets a speck of wall
        openness[tuple(cells[at] for (cells, _), at in zip(tents, np.argwhere(lumen)[0], strict=True))] = 255
    return Volume(openness, Grid(shape, spacing_mm, fine.to_lps(-2 * steps), fine.axes))


def _tent(size: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """For each fine voxel on an axis: the coarse cell before it, and its weights in that cell and the next."""
    position = np.arange(-int(3 * step), size + int(3 * step)) / step + 4  # more voxels at each end, for full sums
    cells = np.floor(position).astype(np.int64)
    weights = np.column_stack([cells + 1 - position, position - cells])
    both = np.column_stack([cells, cells + 1])
    weights /= np.maximum(np.bincount(both.ravel(), weights.ravel()), 1e-9)[both]
    real = slice(int(3 * step), int(3 * step) + size)
    return cells[real] - 2, weights[real].astype(np.float32)


@kernel
def _spread(
    start: int,
    stop: int,
    hu: np.ndarray,
    lumen: np.ndarray,
    has_lumen: np.ndarray,
    slice_cell: np.ndarray,
    slice_weight: np.ndarray,
    row_cell: np.ndarray,
    row_weight: np.ndarray,
    column_cell: np.ndarray,
    column_weight: np.ndarray,
    openness: np.ndarray,
) -> None:
    """Average the lumen's voxels into the coarse slices from `start` to `stop`."""
    plane = np.zeros((openness.shape[1], len(column_cell)), np.float32)  # coarse rows, but still fine columns
    gas, coarse_row = np.zeros(len(column_cell), np.float32), np.zeros(openness.shape[2], np.float32)
    for cell in range(start, stop):
        for z in range(len(slice_cell)):
            if not 0 <= cell - slice_cell[z] <= 1:
                continue
            for y in range(len(row_cell)):
                if not has_lumen[z, y]:
                    continue
                for x in range(len(gas)):
                    # Lumen as dense as tissue was painted in by a reader, who wants to pass through it.
                    level = _GAS_HU if hu[z, y, x] > _PAINTED_HU or hu[z, y, x] < _GAS_HU else hu[z, y, x]
                    gas[x] = np.float32(WALL_HU - level) if lumen[z, y, x] & (level < WALL_HU) else np.float32(0)
                for side in range(2):
                    row, weight = plane[row_cell[y] + side], slice_weight[z, cell - slice_cell[z]] * row_weight[y, side]
                    for x in range(len(gas)):
                        row[x] += weight * gas[x]
        for y in range(len(plane)):
            for x in range(len(gas)):
                if plane[y, x]:
                    coarse_row[column_cell[x]] += plane[y, x] * column_weight[x, 0]
                    coarse_row[column_cell[x] + 1] += plane[y, x] * column_weight[x, 1]
                    plane[y, x] = 0
            for x in range(len(coarse_row)):
                openness[cell, y, x] = np.uint8(coarse_row[x] * np.float32(255.4 / (WALL_HU - _GAS_HU)))
                coarse_row[x] = 0


def draw_wall(openness: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The vertices in LPS, and the triangles, which face into the lumen."""
    image = vtkImageData()
    image.SetDimensions(openness.grid.shape[::-1])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(openness.values.ravel()))
    contour = vtkFlyingEdges3D()
    contour.SetInputData(image)
    contour.SetValue(0, WALL_LEVEL)
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    smoother = vtkWindowedSincPolyDataFilter()  # takes out the ripples of the grid, and does not shrink a polyp
    smoother.SetInputConnection(contour.GetOutputPort())
    smoother.SetNumberOfIterations(14)
    smoother.SetPassBand(0.1)
    smoother.Update()
    mesh, grid = smoother.GetOutput(), openness.grid
    to_lps = (grid.spacing_mm[:, None] * grid.axes)[::-1].astype(np.float32)
    vertices = numpy_support.vtk_to_numpy(mesh.GetPoints().GetData()) @ to_lps + grid.origin_lps_mm.astype(np.float32)
    triangles = numpy_support.vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return vertices, (triangles[:, ::-1] if np.linalg.det(to_lps) > 0 else triangles).astype(np.int32, order="C")


def find_caps(ct: Volume, vertices_lps_mm: np.ndarray) -> np.ndarray:
    """Which vertices lie against the edge of the scan, of its field of view, or of missing slices."""
    index = np.rint(ct.grid.to_index(vertices_lps_mm)).astype(np.intp)
    reach = np.ceil(1.5 / ct.grid.spacing_mm).astype(np.intp)
    is_cap = ((index < reach) | (index >= ct.grid.shape - reach)).any(axis=1)
    inner = np.flatnonzero(~is_cap)
    k, j, i = index[inner].T.copy()
    for a, b, c in (*np.diag(reach), *np.diag(-reach)):
        is_cap[inner[ct.values[k + a, j + b, i + c] == UNSCANNED_HU]] = True
    return is_cap
