"""The small view of the whole colon, with the findings and the camera."""

from typing import Any

import numpy as np

from PolypCADLib.workstation import desktop, layouts, meshes
from PolypCADLib.workstation.coordinates import to_ras
from PolypCADLib.workstation.inside_view import make_bare
from PolypCADLib.workstation.markers import Marker
from PolypCADLib.workstation.navigator import Navigator
from PolypCADLib.workstation.nodes import PositionNodes
from PolypCADLib.workstation.wall import MUCOSA


class OutsideView:
    """Shows the leading position."""

    def __init__(self, node: Any, navigator: Navigator, positions: list[PositionNodes]) -> None:
        self.node, self._navigator, self._positions = node, navigator, positions
        self._renderer = desktop.renderer_of(node)
        self._displays: dict[int, list[Any]] = {}
        self._shown: int | None = None
        make_bare(node, 0.08)
        node.SetUseDepthPeeling(False)
        self._camera = Marker(positions[0], "camera", meshes.camera_cone(2), [layouts.node_id(layouts.OUTSIDE)])

    def follow(self) -> None:
        if self._navigator.leader != self._shown:
            self._show(self._navigator.leader)
        self._camera.show_at(self._navigator.poses[self._navigator.leader])

    def _show(self, index: int) -> None:
        self._shown, nodes = index, self._positions[index]
        if index not in self._displays:
            mesh = meshes.outside_mesh(self._navigator.walls[index])
            colon = nodes.add_model("colon from outside", mesh, [layouts.node_id(layouts.OUTSIDE)], MUCOSA)
            colon.GetDisplayNode().SetOpacity(0.55)
            colon.GetDisplayNode().SetBackfaceCulling(True)
            colon.GetDisplayNode().SetAmbient(0.2)
            self._displays[index] = [colon.GetDisplayNode()]
            if points := nodes.points.GetDisplayNode():
                points.SetUseGlyphScale(False)
                points.SetGlyphSize(16)
                points.SetOccludedVisibility(True)
                points.SetOccludedOpacity(0.8)
                self._displays[index].append(points)
        for each, displays in self._displays.items():
            for display in displays:
                display.SetVisibility(each == index)
        vertices = self._navigator.walls[index].vertices[::50]
        low, high = vertices.min(axis=0), vertices.max(axis=0)
        center, size_mm = (low + high) / 2, float((high - low).max())
        camera = self._renderer.GetActiveCamera()
        camera.SetFocalPoint(to_ras(center).tolist())
        camera.SetPosition(to_ras(center - np.array([0, 2.3 * size_mm, 0])).tolist())
        camera.SetViewUp(0, 0, 1)
        camera.SetViewAngle(30)
        camera.SetClippingRange(size_mm, 4 * size_mm)

    def release(self) -> None:
        """It has no observers."""
