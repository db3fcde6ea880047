"""VTK meshes in RAS, from arrays in LPS."""

from typing import Any

import numpy as np
import vtk
from scipy import ndimage
from vtk.util.numpy_support import numpy_to_vtk

from PolypCADLib.workstation.coordinates import fill_image, ijk_to_ras, to_ras
from PolypCADLib.workstation.wall import Wall

OUTSIDE_CELL_MM = 4


def triangle_cells(triangles: np.ndarray) -> Any:
    cells = vtk.vtkCellArray()
    offsets = np.arange(0, triangles.size + 1, 3, dtype=np.int64)
    cells.SetData(*(numpy_to_vtk(each, True, vtk.VTK_ID_TYPE) for each in (offsets, triangles.ravel())))
    return cells


def wall_mesh(wall: Wall) -> Any:
    """Its colours share the memory of `wall.colours`."""
    mesh = vtk.vtkPolyData()
    mesh.SetPoints(vtk.vtkPoints())
    mesh.GetPoints().SetData(numpy_to_vtk(to_ras(wall.vertices), True))
    mesh.SetPolys(triangle_cells(wall.surface.triangles))
    normals, colours = numpy_to_vtk(to_ras(wall.normals), True), numpy_to_vtk(wall.colours)
    normals.SetName("Normals")
    colours.SetName("Colour")
    mesh.GetPointData().SetNormals(normals)
    mesh.GetPointData().SetScalars(colours)
    return mesh


def outside_mesh(wall: Wall) -> Any:
    """A coarse, smooth cast of the colon, since the outside view is drawn again whenever the camera moves."""
    steps = np.maximum(np.rint(OUTSIDE_CELL_MM / wall.lumen.grid.spacing_mm), 1).astype(int)
    coarse = wall.lumen.crop(tuple(slice(None, None, step) for step in steps))
    solid = np.pad(coarse.values, 3).astype(np.float32)
    solid[tuple(np.rint(coarse.grid.to_index(wall.vertices[::3])).astype(int).T + 3)] = 1  # keeps narrow stretches
    contour = vtk.vtkFlyingEdges3D(input_data=fill_image(vtk.vtkImageData(), ndimage.gaussian_filter(solid, 0.8)))
    contour.SetValue(0, 0.65)
    contour.ComputeScalarsOff()
    placement = vtk.vtkTransform()
    placement.SetMatrix(ijk_to_ras(coarse.grid))
    placement.Translate(-3, -3, -3)
    return _output(vtk.vtkTransformPolyDataFilter(input_data=_output(contour), transform=placement))


def camera_cone(scale: float) -> Any:
    """A ball at the origin, and a cone that opens along x."""
    cone = vtk.vtkConeSource(height=20 * scale, radius=9 * scale, resolution=12, direction=(-1, 0, 0))
    cone.SetCenter(10 * scale, 0, 0)
    both = vtk.vtkAppendPolyData()
    both.AddInputData(_output(cone))
    both.AddInputData(ball(2.5 * scale))
    return _output(both)


def ball(radius_mm: float) -> Any:
    return _output(vtk.vtkSphereSource(radius=radius_mm, theta_resolution=24, phi_resolution=13))


def upright_line(length_mm: float) -> Any:
    """A sheet that cuts an axial slice in a line from top to bottom."""
    half = length_mm / 2
    return _output(vtk.vtkPlaneSource(origin=(0, -half, -5), point1=(0, half, -5), point2=(0, -half, 5)))


def _output(source: Any) -> Any:
    source.Update()
    return source.GetOutput()
