"""A reader's corrections to the colon, and the run that follows them."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import slicer
import vtk

from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.findings import SEGMENTS, Point
from PolypCADLib.results.masks import with_piece
from PolypCADLib.results.records import from_plain, to_plain
from PolypCADLib.results.review import ColonCorrection
from PolypCADLib.results.truth import cropped_mask
from PolypCADLib.scans.images import write_volume
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation import layouts
from PolypCADLib.workstation.coordinates import labelmap_of, to_ras
from PolypCADLib.workstation.jobs import Job, SteppedJob, Steps
from PolypCADLib.workstation.nodes import COLON_SEGMENT, PositionNodes, remove_node
from PolypCADLib.workstation.scratch import temporary_folder
from PolypCADLib.workstation.study import OpenStudy

if TYPE_CHECKING:
    from PolypCADLib.workstation.review.logic import ReviewLogic

PREVIEW_COLOR = (60, 220, 90)


class ColonCorrections:
    """They are kept in the review, and take effect at `run_again`."""

    def __init__(self, logic: "ReviewLogic") -> None:
        self._logic = logic
        self._shown: dict[int, ColonCorrection] = {}
        self._points: dict[int, Any] = {}
        self._previews: dict[int, Any] = {}

    def study_opened(self, study: OpenStudy) -> None:
        self._shown, self._points, self._previews = {}, {}, {}
        study.marks_changed.connect(self._show)
        for position in self._logic.workstation.positions:
            if valve := position.scan.anatomy.valve:
                _add_points(position, "valve", {"ileocecal valve": valve.center_lps_mm})
        self._show()
        if not all(map(self.is_applied, range(len(study.cts)))):
            problem = "This result was made without your corrections to the colon. To use them, press Run again."
            self._logic.workstation.say(problem, problem=True)

    def correction(self, scan_index: int) -> ColonCorrection:
        return self._logic.work.correction(scan_index) if self._logic.work else ColonCorrection()

    def mask(self, scan_index: int) -> Volume:
        return self.correction(scan_index).mask or self._logic.study.result.scans[scan_index].lumen

    def landmarks(self, scan_index: int) -> Landmarks:
        ours = self.correction(scan_index).landmarks
        return self._logic.study.result.scans[scan_index].landmarks if ours == Landmarks() else ours

    def is_applied(self, scan_index: int) -> bool:
        scan, correction = self._logic.study.result.scans[scan_index], self.correction(scan_index)
        is_newer = correction.made_on == self._logic.study.result.result_id
        mask_waits = correction.packed_mask is not None and (is_newer or not scan.given_mask)
        return self.landmarks(scan_index) == scan.landmarks and not mask_waits

    def change_piece(self, scan_index: int, point_lps_mm: Point, add: bool) -> Job:
        """Add the piece of bowel at a point to the colon, or take it out."""
        return self._logic.workstation.track(SteppedJob(self._changing_piece(scan_index, point_lps_mm, add)))

    def cut_connection(self, scan_index: int, point_lps_mm: Point) -> Job:
        """Close the false opening at a point, and preview the path that results."""
        return self._logic.workstation.track(SteppedJob(self._previewing(scan_index, point_lps_mm)))

    def drop_off_path(self, scan_index: int) -> Job:
        """Take everything that the path does not run through out of the colon, and preview the path."""
        return self._logic.workstation.track(SteppedJob(self._previewing(scan_index, None)))

    def show_valve(self, scan_index: int) -> None:
        valve, viewer = self._logic.study.result.scans[scan_index].anatomy.valve, self._logic.workstation.viewer
        if not (valve and viewer):
            raise Refusal("The ileocecal valve was not found in this position.")
        viewer.navigator.look_at(scan_index, valve.center_lps_mm)

    def has_mask(self, scan_index: int) -> bool:
        """A mask from the command line lives on only as this result's lumen."""
        return bool(self.correction(scan_index).packed_mask or self._logic.study.result.scans[scan_index].given_mask)

    def set_mask(self, scan_index: int, mask: Volume, is_shown: bool = False) -> None:
        cropped = cropped_mask(mask)
        if cropped is None:
            raise Refusal("That would leave no colon. Add the right piece first.")
        with self._logic.editing() as work:
            work.correct(scan_index, packed_mask=to_plain(cropped), made_on=work.study.result_id)
            if is_shown:
                self._shown[scan_index] = work.correction(scan_index)

    def set_landmarks(self, scan_index: int, **changes: Any) -> None:
        """Change fields of the scan's Landmarks."""
        with self._logic.editing() as work:
            work.correct(scan_index, landmarks=replace(self.landmarks(scan_index), **changes))

    def set_boundary(self, segment: str, scan_index: int, point_lps_mm: Point) -> None:
        """Say where a segment after the rectum starts."""
        boundaries = list(self.landmarks(scan_index).boundaries_lps_mm)
        boundaries[SEGMENTS.index(segment) - 1] = point_lps_mm
        self.set_landmarks(scan_index, boundaries_lps_mm=tuple(boundaries))

    def run_again(self) -> Job:
        self._logic.outlines.take_edits()
        return self._logic.workstation.track(SteppedJob(self._running_again()))

    def reset(self) -> Job:
        with self._logic.editing() as work:
            work.set(corrections={})
        return self._logic.workstation.detect_again(request=self._logic.workstation.study_request)

    def _changing_piece(self, scan_index: int, point_lps_mm: Point, add: bool) -> Steps:
        study, arguments = self._logic.study, {"scan_index": scan_index, "point_lps_mm": list(point_lps_mm)}
        plain = yield self._logic.workstation.worker.call("review.piece", folder=study.folder, **arguments)
        if study is self._logic.workstation.study:
            self._logic.outlines.take_edits()
            piece, grid = from_plain(Volume, plain), study.result.scans[scan_index].grid
            self.set_mask(scan_index, with_piece(self.mask(scan_index), piece, grid, add=add))

    def _previewing(self, scan_index: int, cut_lps_mm: Point | None) -> Steps:
        """Cut at a point or, with None, drop what is off the path."""
        self._logic.outlines.take_edits()
        workstation, study = self._logic.workstation, self._logic.study
        preview = yield workstation.worker.call(
            "review.preview_path",
            folder=study.folder,
            scan_index=scan_index,
            mask=to_plain(self.mask(scan_index)) if self.has_mask(scan_index) or not cut_lps_mm else None,
            landmarks=to_plain(self.landmarks(scan_index)),
            cut_lps_mm=cut_lps_mm and list(cut_lps_mm),
            drop=cut_lps_mm is None,
        )
        if study is not workstation.study:
            return
        if cut_lps_mm:
            self.set_landmarks(scan_index, cuts_lps_mm=(*self.landmarks(scan_index).cuts_lps_mm, cut_lps_mm))
            change = "The connection is cut."
        else:
            before, lumen = self.mask(scan_index), from_plain(Volume, preview["lumen"])
            dropped_ml = max(int(before.values.sum()) - int(lumen.values.sum()), 0) * lumen.grid.voxel_mm3 / 1000
            self.set_mask(scan_index, lumen)
            change = f"{dropped_ml:.0f} ml off the path is dropped."
        self._show_preview(scan_index, preview["points_lps_mm"])
        length_mm = study.result.scans[scan_index].anatomy.centreline.along_mm[-1]
        workstation.say(
            f"{change} The new path, in green, is {preview['length_mm'] / 10:.0f} cm long; the present one is "
            f"{length_mm / 10:.0f} cm. Press Run again to use it, or Undo."
        )

    def _show_preview(self, scan_index: int, points_lps_mm: list[Point]) -> None:
        position = self._logic.workstation.positions[scan_index]
        line, tube = vtk.vtkLineSource(), vtk.vtkTubeFilter()
        line.SetPoints(vtk.vtkPoints())
        for point in to_ras(points_lps_mm).tolist():
            line.GetPoints().InsertNextPoint(point)
        tube.SetInputConnection(line.GetOutputPort())
        tube.SetRadius(1.5)
        tube.SetNumberOfSides(8)
        tube.Update()
        view_ids = [*position.slice_view_ids, layouts.node_id(layouts.OUTSIDE)]
        model = self._previews[scan_index] = position.add_model(
            "path preview", tube.GetOutput(), view_ids, PREVIEW_COLOR
        )
        model.GetDisplayNode().SetVisibility2D(True)

    def _running_again(self) -> Steps:
        workstation, before = self._logic.workstation, self._logic.study.result
        request = workstation.study_request
        with temporary_folder() as scratch:
            corrections: list[dict[str, Any] | None] = []
            for index in range(len(before.scans)):
                path = scratch / f"colon-{index}.nrrd" if self.has_mask(index) else None
                if path:
                    write_volume(self.mask(index), path, compress=False)
                corrections.append({"mask": path and str(path), "landmarks": self.landmarks(index)})
                yield None
            study = yield workstation.detect_again(corrections, request)
        if study.result.model_hash != before.model_hash:
            workstation.say(
                "This run used another model than the last one. The model is chosen under Detect, Advanced.", True
            )

    def _show(self) -> None:
        for index in range(len(self._logic.workstation.positions) if self._logic.is_ordinary else 0):
            before, now = self._shown.get(index, ColonCorrection()), self.correction(index)
            self._shown[index] = now
            if (now.packed_mask, now.landmarks) != (before.packed_mask, before.landmarks) and index in self._previews:
                remove_node(self._previews.pop(index))
            if now.packed_mask != before.packed_mask:
                self._show_mask(index)
            if now.landmarks != before.landmarks:
                self._show_landmarks(index, now.landmarks)

    def _show_mask(self, scan_index: int) -> None:
        position = self._logic.workstation.positions[scan_index]
        if position.segmentation.GetScene() and position.segmentation.GetSegmentation().GetSegment(COLON_SEGMENT):
            segments = slicer.vtkSlicerSegmentationsModuleLogic
            labelmap = labelmap_of(self.mask(scan_index), position.scan.grid)
            position.updating = True
            segments.SetBinaryLabelmapToSegment(labelmap, position.segmentation, COLON_SEGMENT, segments.MODE_REPLACE)
            position.updating = False
            position.segmentation.GetDisplayNode().SetSegmentVisibility(COLON_SEGMENT, True)
            self._logic.outlines.note_agreement()

    def _show_landmarks(self, scan_index: int, landmarks: Landmarks) -> None:
        if scan_index in self._points:
            remove_node(self._points.pop(scan_index))
        if named := named_points(landmarks):
            self._points[scan_index] = _add_points(self._logic.workstation.positions[scan_index], "landmarks", named)


def _add_points(position: PositionNodes, node_name: str, points_lps_mm: dict[str, Point]) -> Any:
    """Show labeled points in the position's slice views."""
    node = position.add("vtkMRMLMarkupsFiducialNode", node_name)
    node.SetLocked(True)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetViewNodeIDs(position.slice_view_ids)
    for name, point in points_lps_mm.items():
        node.AddControlPoint(to_ras(point).tolist(), name)
    return node


def named_points(landmarks: Landmarks) -> dict[str, Point]:
    starts = zip(SEGMENTS[1:], landmarks.boundaries_lps_mm, strict=True)
    named = {"anus": landmarks.anus_lps_mm, "end of cecum": landmarks.cecum_lps_mm}
    named |= {f"start of {segment}": point for segment, point in starts}
    named |= {f"piece {number}": point for number, point in enumerate(landmarks.piece_order_lps_mm, 1)}
    named |= {f"cut {number}": point for number, point in enumerate(landmarks.cuts_lps_mm, 1)}
    return {name: point for name, point in named.items() if point is not None}
