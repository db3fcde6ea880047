"""The slice views of one position, and the flat view, which is a slice view of a picture."""

from collections.abc import Callable
from typing import Any

import numpy as np
import slicer

from PolypCADLib.workstation import desktop, layouts, meshes
from PolypCADLib.workstation.coordinates import set_volume, to_lps, to_ras
from PolypCADLib.workstation.events import Observers
from PolypCADLib.workstation.markers import Marker
from PolypCADLib.workstation.mouse import Mouse
from PolypCADLib.workstation.navigator import Navigator
from PolypCADLib.workstation.nodes import PositionNodes
from PolypCADLib.workstation.unfolded import PIXEL_MM, PLANE_MM, Unfolded

SLICE_HEIGHT_MM = 220
RING_RADIUS_MM = 16


class SliceView:
    def __init__(self, node: Any, clicked: Callable[[np.ndarray], None]) -> None:
        self.node, self._observers = node, Observers()
        self._composite = slicer.app.applicationLogic().GetSliceLogic(node).GetSliceCompositeNode()
        # Otherwise the next volume that is loaded, perhaps another patient's, would appear under these marks.
        self._composite.SetDoPropagateVolumeSelection(False)
        self._composite.SetLinkedControl(False)
        self.zoom(SLICE_HEIGHT_MM)
        Mouse(
            desktop.interactor_of(node),
            self._observers,
            lambda x, y: clicked(to_lps(node.GetXYToRAS().MultiplyPoint([x, y, 0, 1])[:3])),
        )

    def zoom(self, height_mm: float) -> None:
        width, height, _ = self.node.GetDimensions()
        self.node.SetFieldOfView(height_mm * width / max(height, 1), height_mm, self.node.GetFieldOfView()[2])

    def show(self, background: Any, foreground: Any = None) -> None:
        with slicer.util.NodeModify(self._composite):
            self._composite.SetBackgroundVolumeID(_id_in_scene(background))
            self._composite.SetForegroundVolumeID(_id_in_scene(foreground))
            self._composite.SetForegroundOpacity(0.7)

    def center_on(self, point_lps_mm: np.ndarray) -> None:
        with slicer.util.NodeModify(self.node):
            self.node.SetXYZOrigin(0, 0, 0)
            self.node.JumpSliceByCentering(*to_ras(point_lps_mm).tolist())

    def release(self) -> None:
        self._observers.clear()


def _id_in_scene(node: Any) -> str | None:
    return node.GetID() if node and node.GetScene() else None


class FlatView(SliceView):
    """Shows the leading position. It scrolls with the camera, and a click on it moves the other views."""

    def __init__(self, node: Any, navigator: Navigator, positions: list[PositionNodes]) -> None:
        super().__init__(node, self._click)
        node.SetOrientation("Axial")
        self._navigator, self._positions = navigator, positions
        self._pictures: dict[int, tuple[Unfolded, Any]] = {}
        self._shown: int | None = None
        view_ids = [layouts.node_id(layouts.FLAT)]
        self._line = Marker(positions[0], "camera line", meshes.upright_line(1000), view_ids)
        self._ring = Marker(positions[0], "flat ring", meshes.ball(RING_RADIUS_MM), view_ids)

    @property
    def unfolded(self) -> Unfolded:
        return self._picture(self._navigator.leader)[0]

    def _picture(self, index: int) -> tuple[Unfolded, Any]:
        if index not in self._pictures:
            nodes = self._positions[index]
            unfolded = Unfolded(nodes.scan.anatomy, self._navigator.walls[index])
            node = nodes.add_volume("unfolded wall", unfolded.picture())
            node.GetDisplayNode().SetWindowLevelMinMax(0, 255)
            self._pictures[index] = unfolded, node
        return self._pictures[index]

    def repaint(self) -> None:
        for unfolded, node in self._pictures.values():
            set_volume(node, unfolded.picture())

    def show_picture(self) -> None:
        self.show(self._picture(self._navigator.leader)[1])

    def follow(self) -> None:
        navigator, index = self._navigator, self._navigator.leader
        unfolded = self.unfolded
        height_mm = unfolded.grid.shape[1] * PIXEL_MM
        if index != self._shown:
            self._shown = index
            self.show_picture()
            self.zoom(height_mm)
        center, target = np.array([navigator.along_mm[index], height_mm / 2, PLANE_MM]), navigator.targets[index]
        spot = None if target is None else unfolded.place_of(unfolded.wall.nearest_vertex(target)[1])
        self._line.show_at(center if spot is None else None)
        self._ring.show_at(spot)
        self.center_on(center if spot is None else np.array([spot[0], *center[1:]]))

    def _click(self, place: np.ndarray) -> None:
        navigator, vertex = self._navigator, self.unfolded.vertex_at(place)
        if vertex is not None:
            index, wall = navigator.leader, self.unfolded.wall
            point = tuple(wall.vertices[vertex].tolist())
            navigator.look_at(index, point, tuple(wall.normals[vertex].tolist()))
            navigator.study.wall_clicked(index, point)
