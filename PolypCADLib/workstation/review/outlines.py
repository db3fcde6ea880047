"""Takes what a reader does in Segment Editor into the review."""

from functools import partial
from typing import TYPE_CHECKING, Any

import qt
import slicer

from PolypCADLib.errors import Refusal
from PolypCADLib.results.masks import grid_round, is_same_mask
from PolypCADLib.results.truth import cropped_mask
from PolypCADLib.scans.images import resample_onto
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.coordinates import mask_of
from PolypCADLib.workstation.events import Observers
from PolypCADLib.workstation.nodes import COLON_SEGMENT, PositionNodes
from PolypCADLib.workstation.study import OpenStudy

if TYPE_CHECKING:
    from PolypCADLib.workstation.review.logic import ReviewLogic

_SETTLE_MS = 250


class OutlineWatcher:
    def __init__(self, logic: "ReviewLogic") -> None:
        self._logic, self._observers = logic, Observers()
        self._stamps: dict[tuple[int, str], int] = {}
        """When each segment's image was last known to agree with the review."""
        self._edited = False
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.interval = _SETTLE_MS
        self._timer.connect("timeout()", self.take_edits)

    def study_opened(self, study: OpenStudy) -> None:
        for position in self._logic.workstation.positions:
            # Segment Editor's own Undo gives only the second.
            for event in (slicer.vtkSegmentation.SourceRepresentationModified, slicer.vtkSegmentation.SegmentModified):
                self._observers.add(position.segmentation, event, partial(self._notice, position))
        study.marks_changed.connect(self.note_agreement)
        self.note_agreement()

    def study_closed(self) -> None:
        self._observers.clear()
        self.take_edits()

    def open_editor(self, scan_index: int, segment_id: str) -> None:
        position = self._logic.workstation.positions[scan_index]
        if not (position.segmentation.GetScene() and position.ct.GetScene()):
            raise Refusal("This position's CT or segmentation was deleted from the scene. Open the study again.")
        position.segmentation.GetDisplayNode().SetVisibility(True)
        position.segmentation.GetDisplayNode().SetSegmentVisibility(segment_id, True)
        desktop.open_segment_editor(position.segmentation, position.ct, segment_id)

    def note_agreement(self) -> None:
        if not self._edited:
            self._stamps = self._current_stamps()

    def take_edits(self) -> None:
        """It runs when painting pauses, and before anything else reads or changes the review."""
        self._timer.stop()
        if not self._edited:
            return
        self._edited, known, self._stamps = False, self._stamps, self._current_stamps()
        positions = self._logic.workstation.positions
        # All are read first: showing one edit may redraw another segment.
        masks = {key: _painted(positions[key[0]], key[1]) for key, at in self._stamps.items() if known.get(key) != at}
        for (scan_index, segment_id), mask in masks.items():
            self._logic.guarded(self._take)(scan_index, segment_id, mask)

    def _take(self, scan_index: int, segment_id: str, mask: Volume | None) -> None:
        logic = self._logic
        mark = logic.study.mark(segment_id)
        is_colon = segment_id == COLON_SEGMENT and logic.is_ordinary
        if not (mark or is_colon):
            return
        if mask is None:
            raise Refusal("An outline is empty, so the review keeps the last one. Paint it again, or reject the mark.")
        before = cropped_mask(mark.finding.mask if mark else logic.colon.mask(scan_index))
        if before and is_same_mask(mask, before):
            return
        if mark:
            with logic.editing() as work:
                work.outline(mark.sighting, mask, logic.study.cts[scan_index])
        else:
            logic.colon.set_mask(scan_index, mask, is_shown=True)

    def _notice(self, position: PositionNodes) -> None:
        if not position.updating:
            self._edited = True
            self._timer.start()

    def _current_stamps(self) -> dict[tuple[int, str], int]:
        return {
            (position.scan_index, segment_id): image.GetMTime()
            for position in self._logic.workstation.positions
            for segment_id in position.segmentation.GetSegmentation().GetSegmentIDs()
            if (image := _segment(position, segment_id).GetRepresentation("Binary labelmap"))
        }


def _segment(position: PositionNodes, segment_id: str) -> Any:
    return position.segmentation.GetSegmentation().GetSegment(segment_id)


def _painted(position: PositionNodes, segment_id: str) -> Volume | None:
    """On the scan's own voxels, since Segment Editor can be set to others."""
    mask = mask_of(_segment(position, segment_id))
    mask = mask and cropped_mask(mask)
    return mask and cropped_mask(resample_onto(mask, grid_round([mask], position.scan.grid)))
