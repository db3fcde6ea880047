"""A line on the selected finding's diameter, whose ends the reader drags."""

from typing import TYPE_CHECKING, Any

import numpy as np
import slicer

from PolypCADLib.results.places import as_point, unit
from PolypCADLib.workstation import layouts
from PolypCADLib.workstation.coordinates import to_lps, to_ras
from PolypCADLib.workstation.events import Observers
from PolypCADLib.workstation.nodes import remove_node
from PolypCADLib.workstation.study import Mark, OpenStudy

if TYPE_CHECKING:
    from PolypCADLib.workstation.review.logic import ReviewLogic

_COLOUR = (1.0, 0.9, 0.15)
_VIEW_HEIGHT_MM = 60


class Ruler:
    def __init__(self, logic: "ReviewLogic") -> None:
        self.node: Any = None
        self._logic, self._observers = logic, Observers()
        self._key = ""
        self._held = False
        """While the reader drags an end, or the ends are being set."""
        self._tilted: tuple[Any, tuple[float, ...]] | None = None

    def study_opened(self, study: OpenStudy) -> None:
        study.marks_changed.connect(self._follow)
        study.mark_selected.connect(lambda _: self._follow())

    def study_closed(self) -> None:
        self.hide()

    def show(self, mark: Mark) -> None:
        self.hide()
        position = self._logic.workstation.positions[mark.scan_index]
        node = self.node = position.add("vtkMRMLMarkupsLineNode", "ruler")
        node.CreateDefaultDisplayNodes()
        display = node.GetDisplayNode()
        display.SetViewNodeIDs([*position.slice_view_ids, position.inside_view_id])
        display.SetSelectedColor(_COLOUR)
        display.SetGlyphScale(2)
        display.SetSliceProjection(True)
        display.SetOccludedVisibility(True)
        self._key = mark.key
        self._follow()
        node.SetFixedNumberOfControlPoints(True)
        self._tilt_slice(mark)
        measure, hold = self._logic.guarded(self._measure), self._logic.guarded(self._hold)
        self._observers.add(node, node.PointStartInteractionEvent, lambda: hold(True))
        self._observers.add(node, node.PointEndInteractionEvent, lambda: hold(False))
        self._observers.add(node, node.PointModifiedEvent, measure)
        self._logic.changed()

    def hide(self) -> None:
        node, tilted, self.node, self._tilted, self._held = self.node, self._tilted, None, None, False
        self._observers.clear()
        if node and not slicer.mrmlScene.IsClosing():
            remove_node(node)
            self._logic.changed()
        if tilted:
            tilted[0].SetOrientation(layouts.ORIENTATIONS[0])
            tilted[0].SetFieldOfView(*tilted[1])

    def _follow(self) -> None:
        mark = self._logic.study.selected
        if not (self.node and self.node.GetScene() and mark and mark.key == self._key):
            self.hide()
        elif not self._shows(mark):
            self._held = True
            slicer.util.updateMarkupsControlPointsFromArray(self.node, to_ras(_ends(mark)))
            self._held = False

    def _shows(self, mark: Mark) -> bool:
        shown = slicer.util.arrayFromMarkupsControlPoints(self.node)
        return len(shown) == 2 and np.allclose(to_lps(shown), _ends(mark), atol=1e-3, rtol=0)

    def _hold(self, held: bool) -> None:
        self._held = held
        self._measure()

    def _measure(self) -> None:
        mark = self._logic.study.mark(self._key)
        if mark and not self._held and not self._shows(mark) and self.node.GetNumberOfControlPoints() == 2:
            start, end = map(as_point, to_lps(slicer.util.arrayFromMarkupsControlPoints(self.node)))
            with self._logic.editing() as work:
                work.measure(mark.sighting, start, end)

    def _tilt_slice(self, mark: Mark) -> None:
        """Turn the axial view as little as puts both ends in it: an end that is off the slice cannot be judged."""
        view = layouts.view_node(layouts.slice_names(mark.scan_index)[0])
        if view is None:
            return
        ends = to_ras(_ends(mark))
        along = unit(ends[1] - ends[0])
        frame = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
        right, up, normal = frame[:3, :3].T
        handedness = np.sign(np.cross(right, up) @ normal)
        normal = normal if abs(normal @ along) < 0.99 else up
        normal = unit(normal - (normal @ along) * along)
        right = right if abs(right @ normal) < 0.99 else along
        right = unit(right - (right @ normal) * normal)
        frame[:3] = np.column_stack([right, handedness * np.cross(normal, right), normal, ends.mean(axis=0)])
        width_mm, height_mm, depth_mm = view.GetFieldOfView()
        self._tilted = view, (width_mm, height_mm, depth_mm)
        slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), frame)
        view.UpdateMatrices()
        shown_mm = max(_VIEW_HEIGHT_MM, 2 * mark.finding.size_mm)
        view.SetFieldOfView(shown_mm * width_mm / height_mm, shown_mm, depth_mm)


def _ends(mark: Mark) -> np.ndarray:
    """The measured diameter, drawn as long as the reported size."""
    start, end = np.array(mark.finding.diameter_ends_lps_mm, float)
    return (start + end) / 2 + np.outer([-0.5, 0.5], unit(end - start)) * mark.finding.size_mm
