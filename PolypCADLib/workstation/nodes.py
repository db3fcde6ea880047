"""The open study as ordinary nodes of Slicer's scene."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk

from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation import layouts, meshes
from PolypCADLib.workstation.coordinates import labelmap_of, mask_of, set_volume, to_ras
from PolypCADLib.workstation.study import Mark, OpenStudy
from PolypCADLib.workstation.wall import MUCOSA, STATUS_COLOURS, Wall

OWNED = "PolypCAD.Owned"
"""An attribute of each node that is removed with its study."""
RESULT_FOLDER = "PolypCAD.ResultFolder"
CHECKSUM = "PolypCAD.Checksum"
BLINDED = "PolypCAD.Blinded"
COLON_SEGMENT = "colon"
OWNED_SEGMENT_ID = re.compile(rf"{COLON_SEGMENT}|finding-\d+-\d+|mark-\d+-at\(.*\)")
"""The colon's segment, and each `Mark.key`."""
STANDARD_SLICE_VIEWS = ["vtkMRMLSliceNodeRed", "vtkMRMLSliceNodeGreen", "vtkMRMLSliceNodeYellow"]

_CATEGORIES = "Segmentation category and type - 3D Slicer General Anatomy list"
_REGIONS = "Anatomic codes - DICOM master list"
COLON_TERM = f"{_CATEGORIES}~SCT^123037004^Anatomical Structure~SCT^71854001^Colon~^^~{_REGIONS}~^^~^^"
# Slicer's lists have no entry for a polyp.
POLYP_TERM = (
    f"{_CATEGORIES}~SCT^49755003^Morphologically Altered Structure~SCT^4147007^Mass~^^~{_REGIONS}~SCT^71854001^Colon~^^"
)


def owned_nodes() -> list[Any]:
    return [node for node in slicer.mrmlScene.GetNodes() if node.GetAttribute(OWNED)]


def remove_node(node: Any) -> None:
    """With its display and storage nodes. It may have been deleted already."""
    scene = slicer.mrmlScene
    if not scene.IsNodePresent(node):
        return
    parts = [node.GetStorageNode()] if node.IsA("vtkMRMLStorableNode") else []
    if node.IsA("vtkMRMLDisplayableNode"):
        parts += [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
    for each in [node, *parts]:
        if each and scene.IsNodePresent(each):
            scene.RemoveNode(each)


def remove_study_nodes() -> None:
    """Those of the open study, and any that a saved scene brought. What a user put among them stays."""
    for node in owned_nodes():
        if node.IsA("vtkMRMLSegmentationNode"):
            _preserve_user_segments(node)
        remove_node(node)
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    for item in reversed(_owned_items()):
        if not hierarchy.GetNumberOfItemChildren(item):
            hierarchy.RemoveItem(item)


def _preserve_user_segments(node: Any) -> None:
    """Copy the segments that a user added into a node of their own. It is hidden: the next patient may be another."""
    segmentation = node.GetSegmentation()
    segment_ids = [key for key in segmentation.GetSegmentIDs() if not OWNED_SEGMENT_ID.fullmatch(key)]
    if segment_ids:
        study_name = Path(node.GetAttribute(RESULT_FOLDER) or "").name
        copy = slicer.mrmlScene.AddNewNodeByClass(node.GetClassName(), f"{study_name} {node.GetName()} (added)".strip())
        _display_of(copy).SetVisibility(False)
        copy.GetSegmentation().CopyConversionParameters(segmentation)
        for segment_id in segment_ids:
            copy.GetSegmentation().CopySegmentFromSegmentation(segmentation, segment_id)


def _owned_items() -> list[int]:
    """The study's folders in the Data module, parents first."""
    hierarchy, found = slicer.mrmlScene.GetSubjectHierarchyNode(), vtk.vtkIdList()
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), found, True)
    items = [found.GetId(index) for index in range(found.GetNumberOfIds())]
    return [item for item in items if hierarchy.GetItemAttribute(item, OWNED)]


def add_study_item(study: OpenStudy) -> int:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.CreateStudyItem(hierarchy.GetSceneItemID(), f"PolypCAD {study.folder.name}")
    hierarchy.SetItemAttribute(item, OWNED, "1")
    return item


def shares(colour: tuple[int, int, int]) -> list[float]:
    return [value / 255 for value in colour]


class PositionNodes:
    """One scan's nodes. A user may delete any of them, so each is held here and is never looked up."""

    def __init__(self, study: OpenStudy, scan_index: int, wall: Wall, study_item: int) -> None:
        self.study, self.scan_index, self.name = study, scan_index, study.position_name(scan_index)
        self.scan = study.result.scans[scan_index]
        self.updating = False
        """True while the workstation itself changes the segments, so that observers can tell a reader's edits."""
        self.slice_view_ids = [layouts.node_id(name) for name in layouts.slice_names(scan_index)]
        self.slice_view_ids += STANDARD_SLICE_VIEWS if scan_index == 0 else []
        self.inside_view_id = layouts.node_id(layouts.inside_name(scan_index))
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        self._item = hierarchy.CreateFolderItem(study_item, self.name)
        hierarchy.SetItemAttribute(self._item, OWNED, "1")
        self._masks: dict[str, Volume] = {}

        self.ct = self.add_volume("CT", study.cts[scan_index], saved=True)
        self.ct.SetAttribute(RESULT_FOLDER, str(study.folder))
        self.ct.SetAttribute(CHECKSUM, self.scan.checksum)
        self.segmentation = self._add_segmentation()
        self.points = self._add_markups("vtkMRMLMarkupsFiducialNode", "findings")
        self.centreline = self._add_centreline()
        self.wall = self.add_model("wall", meshes.wall_mesh(wall), [self.inside_view_id], MUCOSA, saved=True)
        _style_as_mucosa(self.wall.GetDisplayNode())

    def add(self, class_name: str, name: str, saved: bool = True) -> Any:
        """A new node that is grouped under this position and is removed with the study."""
        node = slicer.mrmlScene.CreateNodeByClass(class_name)
        node.UnRegister(None)
        node.SetName(f"{self.name} {name}")
        node.SetAttribute(OWNED, "1")
        node.SetSaveWithScene(saved)
        node.SetHideFromEditors(not saved)
        slicer.mrmlScene.AddNode(node)
        if saved:
            hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
            hierarchy.CreateItem(self._item if self._item in _owned_items() else hierarchy.GetSceneItemID(), node)
        return node

    def add_volume(self, name: str, volume: Volume, saved: bool = False) -> Any:
        node = self.add(f"vtkMRML{'Vector' if volume.values.ndim == 4 else 'Scalar'}VolumeNode", name, saved)
        display = _display_of(node)
        display.AutoWindowLevelOff()  # it would read every voxel
        set_volume(node, volume)
        return node

    def add_model(self, name: str, mesh: Any, view_ids: list[str], colour: tuple, saved: bool = False) -> Any:
        node = self.add("vtkMRMLModelNode", name, saved)
        display = _display_of(node)
        display.SetViewNodeIDs(view_ids)
        display.SetColor(shares(colour))
        node.SetAndObservePolyData(mesh)
        return node

    def _add_segmentation(self) -> Any:
        node = self.add("vtkMRMLSegmentationNode", "segmentation")
        node.SetAttribute(RESULT_FOLDER, str(self.study.folder))
        display = _display_of(node)
        display.SetViewNodeIDs(self.slice_view_ids)
        display.SetOpacity2DFill(0.15)
        node.SetReferenceImageGeometryParameterFromVolumeNode(self.ct)
        colon = self._segment(self.scan.lumen, COLON_TERM)
        colon.SetName("Colon")
        colon.SetColor(shares(MUCOSA))
        node.GetSegmentation().AddSegment(colon, COLON_SEGMENT)
        display.SetSegmentVisibility(COLON_SEGMENT, False)
        return node

    def _segment(self, mask: Volume, term: str) -> Any:
        segment = slicer.vtkSegment()
        segment.SetTag(segment.GetTerminologyEntryTagName(), term)
        segment.AddRepresentation("Binary labelmap", labelmap_of(mask, self.scan.grid))
        return segment

    def _add_markups(self, class_name: str, name: str) -> Any:
        node = self.add(class_name, name)
        node.SetLocked(True)
        display = _display_of(node)
        display.SetViewNodeIDs([layouts.node_id(layouts.OUTSIDE)])
        display.SetSelectedColor(shares(STATUS_COLOURS["unreviewed"]))
        display.SetPropertiesLabelVisibility(False)
        display.SetPointLabelsVisibility(False)
        display.SetVisibility(False)
        return node

    def _add_centreline(self) -> Any:
        node = self._add_markups("vtkMRMLMarkupsCurveNode", "centreline")
        points = self.scan.anatomy.centreline.points_lps_mm
        sparse = points[np.linspace(0, len(points) - 1, len(points) // 10 + 2).astype(int)]
        slicer.util.updateMarkupsControlPointsFromArray(node, to_ras(sparse).astype(float))
        return node

    def outline_of(self, mark: Mark) -> Volume | None:
        """A mark's segment as it is now, perhaps after Segment Editor. None if it is empty or was deleted."""
        segment = self.segmentation.GetSegmentation().GetSegment(mark.key)
        return mask_of(segment) if segment else None

    def show_marks(self) -> None:
        marks = {mark.key: mark for mark in self.study.marks if mark.scan_index == self.scan_index}
        self.ct.SetAttribute(BLINDED, "1" if self.study.blinded else "")
        if self.segmentation.GetScene():
            with self._updating():
                self._show_segments(marks)
        if self.points.GetScene():
            with slicer.util.NodeModify(self.points):
                self.points.RemoveAllControlPoints()
                for mark in [mark for mark in marks.values() if mark.status != "rejected"]:
                    self.points.AddControlPoint(to_ras(mark.finding.center_lps_mm).tolist(), mark.name)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        self.updating = True
        try:
            with slicer.util.NodeModify(self.segmentation):
                yield
        finally:
            self.updating = False

    def _show_segments(self, marks: dict[str, Mark]) -> None:
        segments = self.segmentation.GetSegmentation()
        for key, mask in list(self._masks.items()):
            if key not in marks or (marks[key].finding.mask is not mask and not self._shows(marks[key])):
                del self._masks[key]
                if segments.GetSegment(key):
                    segments.RemoveSegment(key)
        for key, mark in marks.items():
            if not segments.GetSegment(key):
                segments.AddSegment(self._segment(mark.finding.mask, POLYP_TERM), key)
            self._masks[key] = mark.finding.mask
            segments.GetSegment(key).SetName(mark.name)
            segments.GetSegment(key).SetColor(shares(STATUS_COLOURS[mark.status]))

    def _shows(self, mark: Mark) -> bool:
        """A segment that was just edited into this outline must stay, since Segment Editor has it selected."""
        outline, points = self.outline_of(mark), mark.finding.mask.points()
        return bool(outline and outline.values.sum() == len(points) and outline.at(points).all())


def _display_of(node: Any) -> Any:
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSaveWithScene(node.GetSaveWithScene())
    return node.GetDisplayNode()


def _style_as_mucosa(display: Any) -> None:
    display.SetActiveScalar("Colour", 0)
    display.SetScalarRangeFlag(display.UseDirectMapping)
    display.SetScalarVisibility(True)
    display.SetBackfaceCulling(True)
    display.SetAmbient(0.16)
    display.SetDiffuse(0.85)
    display.SetSpecular(0.25)
    display.SetPower(40)
