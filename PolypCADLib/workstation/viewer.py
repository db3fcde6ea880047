"""The views of the open study, and what they show."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import slicer

from PolypCADLib.workstation import desktop, layers, layouts, meshes, saved_scene
from PolypCADLib.workstation.coverage import Coverage
from PolypCADLib.workstation.events import Event
from PolypCADLib.workstation.inside_view import InsideView
from PolypCADLib.workstation.jobs import Steps
from PolypCADLib.workstation.markers import Marker
from PolypCADLib.workstation.navigator import Navigator
from PolypCADLib.workstation.nodes import PositionNodes
from PolypCADLib.workstation.outside_view import OutsideView
from PolypCADLib.workstation.slice_views import RING_RADIUS_MM, FlatView, SliceView

SIDE_VIEW_PERIOD_S = 0.12
"""In flight the other views follow only this often, which leaves the time to the endoluminal ones."""
NEAR_COLON_MM = 15


@dataclass(frozen=True)
class Display:
    """The reader's choices. They carry over from one study to the next."""

    layout: str = layouts.LAYOUTS[0]
    window: str = next(iter(layers.WINDOWS))
    rendering: str = layers.SURFACE
    overlay: str = "None"
    cleansing: bool = False
    paint: bool = True
    tint_seen: bool = False


class Viewer:
    def __init__(self, navigator: Navigator, positions: list[PositionNodes], display: Display) -> None:
        self.navigator, self.study, self.positions, self.display = navigator, navigator.study, positions, display
        self.coverage = [Coverage(wall) for wall in navigator.walls]
        for nodes, coverage in zip(positions, self.coverage, strict=True):
            saved_scene.carry_coverage(nodes.wall, coverage.seen)
        self.display_changed = Event()
        self.views: dict[str, Any] = {}
        self._layers = [layers.Layers(nodes) for nodes in positions]
        self._cones = [Marker(nodes, "camera", meshes.camera_cone(1), nodes.slice_view_ids) for nodes in positions]
        self._rings = [Marker(nodes, "ring", meshes.ball(RING_RADIUS_MM), nodes.slice_view_ids) for nodes in positions]
        self._side_views_at_s = 0.0
        self._clicked_slice: Any = None
        navigator.moved.connect(self._follow)
        navigator.playing_changed.connect(self._settle)
        self.study.marks_changed.connect(self.repaint)
        self.study.went_to.connect(lambda *_: self.bring_back_layout())
        self.study.blinding_changed.connect(self.set_display)

    def starting(self) -> Steps:
        self._set_layout()
        yield None
        self._apply(None)
        yield None

    def release(self) -> None:
        self.navigator.pause()
        while self.views:
            self.views.popitem()[1].release()

    def set_display(self, **choices: Any) -> None:
        """Change fields of `display`. Naming the layout also brings it back after another was chosen in Slicer."""
        before, self.display = self.display, replace(self.display, **choices)
        self._apply(replace(before, layout="") if "layout" in choices else before)

    def bring_back_layout(self) -> None:
        """Return to the reading layout, if the user has left it or deleted one of its views."""
        number = layouts.layout_number(self.display.layout, len(self.positions))
        if desktop.layout_node().GetViewArrangement() != number or not all(map(self._shown, self.views)):
            self.set_display(layout=self.display.layout)

    def _apply(self, before: Display | None) -> None:
        if self.study.blinded:
            self.display = replace(self.display, overlay="None")
        display = self.display
        changed = {name for name, value in vars(display).items() if before is None or getattr(before, name) != value}
        if "layout" in changed:
            self._set_layout()
        with desktop.pause_rendering():
            self._show_display(changed)
        self.display_changed()

    def _show_display(self, changed: set[str]) -> None:
        display = self.display
        for each in self._layers:
            if "window" in changed:
                each.set_window(display.window)
            if "overlay" in changed:
                each.set_overlay(display.overlay)
            if "rendering" in changed:
                each.set_rendering(display.rendering)
        if changed & {"paint", "tint_seen"}:
            self.repaint()
        self._attach_views()
        self._show_layers()
        if "layout" in changed:
            self._follow()

    def _set_layout(self) -> None:
        layouts.register_layouts()
        desktop.set_layout(layouts.layout_number(self.display.layout, len(self.positions)))

    def _attach_views(self) -> None:
        """Take up each view that a layout has made since the last time."""
        navigator = self.navigator
        makers: dict[str, Any] = {
            layouts.OUTSIDE: lambda node: OutsideView(node, navigator, self.positions),
            layouts.FLAT: lambda node: FlatView(node, navigator, self.positions),
        }
        for index, nodes in enumerate(self.positions):
            makers[layouts.inside_name(index)] = partial(
                InsideView, scan_index=index, navigator=navigator, coverage=self.coverage[index], wall_node=nodes.wall
            )
            for name in layouts.slice_names(index):
                makers[name] = partial(SliceView, clicked=partial(self._on_slice_click, index, name))
        for name, make in makers.items():
            node = layouts.view_node(name)
            if name in self.views and self.views[name].node is not node:
                self.views.pop(name).release()
            if name not in self.views and node and desktop.view_of(node):
                self.views[name] = make(node)

    def _slice_views(self, scan_index: int) -> list[SliceView]:
        return self._shown(*layouts.slice_names(scan_index))

    def _shown(self, *names: str) -> list[Any]:
        views = [self.views[name] for name in names if name in self.views]
        return [view for view in views if view.node.GetScene()]

    def _show_layers(self) -> None:
        for index, each in enumerate(self._layers):
            for view in self._slice_views(index):
                view.show(each.ct(self.display.cleansing), each.overlay)
            for view in self._shown(layouts.inside_name(index)):
                view.light(for_volume=each.renders_volume)
        for view in self._shown(layouts.FLAT):
            view.show_picture()

    def repaint(self) -> None:
        for index, (nodes, coverage) in enumerate(zip(self.positions, self.coverage, strict=True)):
            marks = [mark for mark in self.study.marks if mark.scan_index == index and self.display.paint]
            coverage.wall.paint(marks, coverage.seen if self.display.tint_seen else None)
            nodes.wall.GetPolyData().GetPointData().GetScalars().Modified()
            nodes.wall.GetPolyData().Modified()
            if display := nodes.segmentation.GetDisplayNode():
                display.SetVisibility(self.display.paint)
        for view in self._shown(layouts.FLAT):
            view.repaint()

    def _settle(self) -> None:
        if not self.navigator.playing and not slicer.mrmlScene.IsClosing():
            self._follow()
            if self.display.tint_seen:
                self.repaint()

    def _follow(self) -> None:
        with desktop.pause_rendering():
            self._move_views()

    def _move_views(self) -> None:
        navigator = self.navigator
        for view in self._shown(*map(layouts.inside_name, range(len(self.positions)))):
            view.follow()
        if navigator.playing and time.monotonic() - self._side_views_at_s < SIDE_VIEW_PERIOD_S:
            return
        for index, (pose, target) in enumerate(zip(navigator.poses, navigator.targets, strict=True)):
            self._cones[index].show_at(pose if target is None else None)
            self._rings[index].show_at(target)
            for view in self._slice_views(index):
                if view is not self._clicked_slice:
                    view.center_on(pose.eye if target is None else target)
        for view in self._shown(layouts.OUTSIDE, layouts.FLAT):
            view.follow()
        self._side_views_at_s = time.monotonic()

    def _on_slice_click(self, scan_index: int, view_name: str, point_lps_mm: np.ndarray) -> None:
        wall, point = self.navigator.walls[scan_index], tuple(point_lps_mm.tolist())
        if wall.lumen.at(point) or wall.nearest_vertex(point)[0] < NEAR_COLON_MM:
            self._clicked_slice = self.views[view_name]  # it stays still under the pointer
            self.navigator.look_at(scan_index, point)
            self._clicked_slice = None
        self.study.slice_clicked(scan_index, point)
