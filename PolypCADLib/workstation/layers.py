"""What one position's CT is shown as: its window, cleansing, overlays and volume rendering."""

from typing import Any

import numpy as np
import slicer

from PolypCADLib.results.study import SparseMap
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation.nodes import OWNED, PositionNodes, remove_node

WINDOWS = {"Polyps": (1500, -200), "Soft tissue": (400, 40)}
OVERLAYS = {"None": "", "Likelihood": "likelihood", "Probability": "probability", "K2 flow": "k2"}
SURFACE, VOLUME, ORIGINAL_VOLUME, TRANSLUCENT = RENDERINGS = (
    "Surface",
    "Volume",
    "Volume, not cleansed",
    "Translucent",
)

# Rows of HU, opacity for each mm, red, green and blue.
_OPAQUE = [(-750, 0, 0.9, 0.55, 0.5), (-350, 1, 0.92, 0.6, 0.52), (150, 1, 0.92, 0.6, 0.52), (300, 1, 1, 1, 0.9)]
_TRANSLUCENT = [
    (-750, 0, 0.1, 0.2, 0.8),
    (-400, 0.03, 0.1, 0.2, 0.8),
    (-120, 0.06, 0.15, 0.5, 0.25),  # fat
    (-30, 0.08, 0.15, 0.5, 0.25),
    (10, 0.3, 0.95, 0.1, 0.1),  # soft tissue
    (130, 0.3, 0.95, 0.1, 0.1),
    (220, 0.9, 1, 1, 1),  # tagged stool and fluid
]


class Layers:
    """Each derived volume is made when it is first shown."""

    def __init__(self, nodes: PositionNodes) -> None:
        self._nodes, self._window = nodes, next(iter(WINDOWS))
        self._cleansed: Any = None
        self._rendering: list[Any] = []
        self.overlay: Any = None

    @property
    def renders_volume(self) -> bool:
        return bool(self._rendering)

    def ct(self, cleansed: bool) -> Any:
        changes = self._nodes.scan.maps.get("cleansing")
        if not cleansed or changes is None or not len(changes.values):
            return self._nodes.ct
        if self._cleansed is None:
            original = self._nodes.study.cts[self._nodes.scan_index]
            self._cleansed = self._nodes.add_volume("cleansed CT", changes.over(original))
            self.set_window(self._window)
        return self._cleansed

    def set_window(self, name: str) -> None:
        self._window = name
        for node in (self._nodes.ct, self._cleansed):
            if node and node.GetDisplayNode():
                node.GetDisplayNode().SetWindowLevel(*WINDOWS[name])

    def set_overlay(self, name: str) -> None:
        if self.overlay:
            remove_node(self.overlay)
        self.overlay, sparse = None, self._nodes.scan.maps.get(OVERLAYS[name])
        if sparse is None or not len(sparse.values):
            return
        self.overlay = self._nodes.add_volume(f"{name} map", _dense(sparse))
        top = float(np.quantile(sparse.values.astype(np.float32), 0.995))
        display = self.overlay.GetDisplayNode()
        display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeIron")
        display.SetWindowLevelMinMax(0, top)
        display.SetThreshold(top / 50, float(sparse.values.max()) + 1)
        display.ApplyThresholdOn()

    def set_rendering(self, name: str) -> None:
        while self._rendering:
            remove_node(self._rendering.pop())
        volume = None if name == SURFACE else self.ct(cleansed=name == VOLUME)
        if volume and volume.GetScene():
            self._render(volume, _TRANSLUCENT if name == TRANSLUCENT else _OPAQUE, shade=name != TRANSLUCENT)
        if display := self._nodes.wall.GetDisplayNode():
            display.SetVisibility(not self._rendering)

    def _render(self, volume: Any, rows: list, shade: bool) -> None:
        look = self._nodes.add("vtkMRMLVolumePropertyNode", "volume property", saved=False)
        material = look.GetVolumeProperty()
        opacity, colour = material.GetScalarOpacity(), material.GetRGBTransferFunction()
        opacity.RemoveAllPoints()
        colour.RemoveAllPoints()
        for hu, alpha, *rgb in rows:
            opacity.AddPoint(hu, alpha)
            colour.AddRGBPoint(hu, *rgb)
        material.SetInterpolationTypeToLinear()
        material.SetShade(shade)
        material.SetAmbient(0.2)
        material.SetDiffuse(0.85)
        display = slicer.vtkMRMLGPURayCastVolumeRenderingDisplayNode()
        display.SetAttribute(OWNED, "1")
        display.SetSaveWithScene(False)
        display.SetViewNodeIDs([self._nodes.inside_view_id])
        slicer.mrmlScene.AddNode(display)
        display.SetAndObserveVolumePropertyNodeID(look.GetID())
        volume.AddAndObserveDisplayNodeID(display.GetID())
        display.SetVisibility(True)
        self._rendering = [look, display]


def _dense(sparse: SparseMap) -> Volume:
    """Only the box that holds values. The system gives memory only to the pages that are written."""
    index = np.array(np.unravel_index(sparse.flat_index, sparse.grid.shape))
    grid = sparse.grid.crop(tuple(map(slice, index.min(axis=1), index.max(axis=1) + 1)))
    values = np.zeros(grid.shape, np.float32)
    values[tuple(index - index.min(axis=1, keepdims=True))] = sparse.values
    return Volume(values, grid)
