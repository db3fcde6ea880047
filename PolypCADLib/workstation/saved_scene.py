"""What a saved scene keeps of a study, so that it opens again on any machine."""

import base64
import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from PolypCADLib.errors import Refusal
from PolypCADLib.results.files import refusing_damage
from PolypCADLib.results.folder import opened, read_summary
from PolypCADLib.results.runs import SUMMARY
from PolypCADLib.scans.scan import Scan, checksum
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.coordinates import volume_of
from PolypCADLib.workstation.nodes import CHECKSUM, OWNED, RESULT_FOLDER, owned_nodes, remove_node
from PolypCADLib.workstation.study import OpenStudy

CARRIER = "PolypCAD result"
SEEN = "Seen"


def carry_result(study: OpenStudy) -> None:
    """Keep a copy of the detector's files in a hidden node, but never while blinded. Slicer announces no save."""
    carriers = _owned("vtkMRMLTextNode")
    if study.blinded:
        for node in carriers:
            remove_node(node)
    elif not carriers:
        content = io.BytesIO()
        with opened(study.folder) as (_, run), zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
            for path in [study.folder / SUMMARY, *run.path.rglob("*")]:
                archive.write(path, path.relative_to(study.folder))
        node = slicer.vtkMRMLTextNode()
        node.SetName(CARRIER)
        node.SetAttribute(OWNED, "1")
        node.SetHideFromEditors(True)
        node.SetText(base64.b64encode(content.getbuffer()).decode())
        slicer.mrmlScene.AddNode(node)


def saved_cts(open_cts: list[Any]) -> list[Any]:
    """CT nodes of a study that a scene brought, and that is not open yet."""
    return [node for node in _owned("vtkMRMLScalarVolumeNode") if node.GetAttribute(CHECKSUM) and node not in open_cts]


def folder_of(cts: list[Any]) -> Path:
    """The saved study's own folder, which is the authority. If it is not on this machine, unpack the scene's copy."""
    folder = Path(cts[0].GetAttribute(RESULT_FOLDER))
    with suppress(Refusal):
        if cts[0].GetAttribute(CHECKSUM) in [scan["checksum"] for scan in read_summary(folder)["scans"]]:
            return folder
    carriers = _owned("vtkMRMLTextNode")
    if not carriers:
        raise Refusal("The result folder of the scene's study has moved. Find it with Open a result folder.")
    with refusing_damage("The scene's copy of the result", "Open the result folder instead."):
        archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(carriers[-1].GetText())))
        restored = desktop.documents_folder() / f"restored-{archive.getinfo(SUMMARY).CRC:08x}"
        if not (restored / SUMMARY).exists():
            archive.extractall(restored, sorted(archive.namelist(), key=lambda name: name == SUMMARY))
    return restored


def voxels_in_scene(wanted_checksum: str) -> np.ndarray | None:
    for node in _owned("vtkMRMLScalarVolumeNode"):
        if node.GetAttribute(CHECKSUM) == wanted_checksum and node.GetImageData():
            ct = volume_of(node)
            if checksum(Scan(ct)) == wanted_checksum:  # a filter may have been run on it
                return ct.values
    return None


def carry_coverage(wall_node: Any, seen: np.ndarray) -> None:
    """As an array of the wall's mesh, in shared memory."""
    array = numpy_to_vtk(seen.view(np.uint8))
    array.SetName(SEEN)
    wall_node.GetPolyData().GetPointData().AddArray(array)


def saved_coverage(open_walls: list[Any]) -> dict[str, np.ndarray]:
    """What had been seen of each wall that a scene brought, by the node's name."""
    walls = [node for node in _owned("vtkMRMLModelNode") if node not in open_walls and node.GetPolyData()]
    arrays = {node.GetName(): node.GetPolyData().GetPointData().GetArray(SEEN) for node in walls}
    return {name: vtk_to_numpy(array) > 0 for name, array in arrays.items() if array}


def _owned(class_name: str) -> list[Any]:
    return [node for node in owned_nodes() if node.IsA(class_name)]
