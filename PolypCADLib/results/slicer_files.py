"""A scan's result in formats that Slicer opens without this extension. All are in LPS."""

import gzip
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_TYPE_INT32, vtkPoints, vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLPolyDataWriter

from PolypCADLib.results.anatomy import Centreline, Surface
from PolypCADLib.results.findings import Finding
from PolypCADLib.results.masks import grid_round, part_under
from PolypCADLib.results.records import to_json
from PolypCADLib.results.study import ScanResult
from PolypCADLib.scans.volume import Volume

_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
_COLON_COLOR, _POLYP_COLOR = (0.87, 0.62, 0.55), (1.0, 0.85, 0.1)
_CONTROL_POINT_STEP_MM = 5
_MESH_FIELDS = ("vertices_lps_mm", "triangles")


def segmentation_file(scan: ScanResult) -> bytes:
    """A .seg.nrrd in which the colon has label 1, and the marked findings follow in their order."""
    marked = [finding for finding in scan.findings if finding.marked]
    masks = [scan.lumen, *(finding.mask for finding in marked)]
    grid = grid_round(masks, scan.grid)
    labels = np.zeros(grid.shape, np.min_scalar_type(len(masks)))
    part_under(Volume(labels, grid), scan.lumen)[...] = scan.lumen.values
    for label in range(len(masks), 1, -1):
        part_under(Volume(labels, grid), masks[label - 1])[masks[label - 1].values] = label

    steps = (grid.axes * grid.spacing_mm[:, None])[::-1]
    header = [
        "NRRD0004",
        f"type: {labels.dtype.name}",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {_words(grid.shape[::-1])}",
        f"space directions: {' '.join(map(_vector, steps))}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {_vector(grid.origin_lps_mm)}",
        "Segmentation_ContainedRepresentationNames:=Binary labelmap|",
        "Segmentation_MasterRepresentation:=Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset:=0 0 0",
    ]
    for index, name in enumerate(["Colon", *map(_name, marked)]):
        segment = {
            "ID": f"finding-{index}" if index else "colon",
            "Name": name,
            "Color": _words(_POLYP_COLOR if index else _COLON_COLOR),
            "LabelValue": index + 1,
            "Layer": 0,
            "Extent": " ".join(f"0 {size - 1}" for size in grid.shape[::-1]),
        }
        header += [f"Segment{index}_{key}:={value}" for key, value in segment.items()]
    return "\n".join([*header, "", ""]).encode() + gzip.compress(labels.reshape(-1).view(np.uint8).data, 1, mtime=0)


def findings_file(findings: Sequence[Finding]) -> bytes:
    points = [{"label": _name(each), "position": list(map(float, each.center_lps_mm))} for each in findings]
    return _markups("Fiducial", points, {"selectedColor": _POLYP_COLOR})


def centreline_file(centreline: Centreline) -> bytes:
    # Slicer is slow with a control point at every step.
    steps = np.unique(centreline.along_mm // _CONTROL_POINT_STEP_MM, return_index=True)[1]
    points = centreline.points_lps_mm[np.union1d(steps, len(centreline.along_mm) - 1)]
    return _markups("Curve", [{"position": point} for point in points.tolist()], {"glyphScale": 1.0})


def surface_file(surface: Surface) -> bytes:
    """A .vtp mesh whose point arrays are the surface's other fields."""
    mesh, points, cells, space = vtkPolyData(), vtkPoints(), vtkCellArray(), vtkStringArray()
    points.SetData(numpy_to_vtk(surface.vertices_lps_mm))
    corners = surface.triangles.astype(np.int32).ravel()
    offsets = np.arange(0, corners.size + 1, 3, dtype=np.int32)
    cells.SetData(*(numpy_to_vtk(each, deep=True, array_type=VTK_TYPE_INT32) for each in (offsets, corners)))
    mesh.SetPoints(points)
    mesh.SetPolys(cells)
    for name in (field.name for field in fields(surface) if field.name not in _MESH_FIELDS):
        if (values := getattr(surface, name)) is None:
            continue
        array = numpy_to_vtk(values.view(np.uint8) if values.dtype == bool else values)
        array.SetName(name)
        mesh.GetPointData().AddArray(array)
    space.SetName("SPACE")
    space.InsertNextValue("LPS")
    mesh.GetFieldData().AddArray(space)

    writer = vtkXMLPolyDataWriter()
    writer.SetInputData(mesh)
    writer.SetCompressorTypeToLZ4()
    writer.SetIdTypeToInt32()
    writer.EncodeAppendedDataOff()
    writer.WriteToOutputStringOn()
    writer.Write()
    content = writer.GetOutputString()
    return content.encode() if isinstance(content, str) else content


def read_surface(content: bytes) -> Surface:
    reader = vtkXMLPolyDataReader()
    reader.ReadFromInputStringOn()
    reader.SetInputString(content)
    reader.Update()
    mesh = reader.GetOutput()
    stored = mesh.GetPointData()
    arrays = {f.name: vtk_to_numpy(stored.GetArray(f.name)) for f in fields(Surface) if stored.HasArray(f.name)}
    return Surface(
        vertices_lps_mm=vtk_to_numpy(mesh.GetPoints().GetData()),
        triangles=vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).astype(np.int32).reshape(-1, 3),
        **{name: values.view(bool) if name.startswith("is_") else values for name, values in arrays.items()},
    )


def _name(finding: Finding) -> str:
    return f"Lesion {finding.lesion} ({finding.size_mm:.1f} mm)"


def _words(numbers: Sequence[float]) -> str:
    return " ".join(map(str, numbers))


def _vector(numbers: np.ndarray) -> str:
    return f"({','.join(map(str, numbers.tolist()))})"


def _markups(kind: str, points: list[dict[str, Any]], display: dict[str, Any]) -> bytes:
    markups = {"type": kind, "coordinateSystem": "LPS", "locked": True, "controlPoints": points, "display": display}
    return to_json({"@schema": _MARKUPS_SCHEMA, "markups": [markups]})
