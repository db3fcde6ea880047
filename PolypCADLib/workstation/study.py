"""The study that is open in Slicer: what is shown of it, and what the reader points at."""

from dataclasses import dataclass
from pathlib import Path

from PolypCADLib.results.findings import Finding, Point, flatten_findings
from PolypCADLib.results.lesions import Lesion, Sighting, lesions_of
from PolypCADLib.results.review import Review
from PolypCADLib.results.study import StudyResult
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation.events import Event


@dataclass(frozen=True, eq=False)
class Mark:
    """A sighting as the workstation shows it: a row of the table, a segment, a point and a patch of paint."""

    key: str
    """Unique in the study, and the same after a refresh. It is also the segment's ID."""
    lesion: Lesion
    sighting: Sighting

    @property
    def scan_index(self) -> int:
        return self.sighting.scan_index

    @property
    def finding(self) -> Finding:
        return self.sighting.finding

    @property
    def status(self) -> str:
        return self.sighting.status

    @property
    def name(self) -> str:
        return f"Lesion {self.lesion.number}"


class OpenStudy:
    """Holds no nodes or widgets: those listen to its events."""

    def __init__(self, folder: Path, result: StudyResult, cts: list[Volume], blinded: bool) -> None:
        self.folder, self.result, self.cts = folder, result, cts
        self.blinded = blinded
        """While true, no mark, map or score of the detector's reaches the scene, the views or the table."""
        self.threshold: float | None = None
        """None stands for the review's, or else for the model's operating point."""
        self.review: Review | None = None
        """The reader's decisions. Call `refresh` after changing them."""
        self.lesions: list[Lesion] = []
        self.marks: list[Mark] = []
        """Each sighting of each lesion, in the table's order."""
        self.selected: Mark | None = None

        self.threshold_changed = Event()
        """With the new threshold, before the marks follow it."""
        self.marks_changed = Event()
        self.blinding_changed = Event()
        self.mark_selected = Event()
        """With the Mark, or None."""
        self.went_to = Event()
        """With the scan's index, the LPS point, and the wall's normal or None."""
        self.wall_clicked = Event()
        """With the scan's index and the LPS point, from the endoluminal and the flat view."""
        self.slice_clicked = Event()
        """With the scan's index and the LPS point."""

    def position_name(self, scan_index: int) -> str:
        positions = [scan.position for scan in self.result.scans]
        position = positions[scan_index]
        if position == "unknown":
            return f"Scan {scan_index + 1}"
        return position.capitalize() + (f" {scan_index + 1}" if positions.count(position) > 1 else "")

    def refresh(self) -> None:
        """Work out the lesions and their marks again."""
        would_reveal = self.blinded and not (self.review and self.review.blinded)
        self.lesions = [] if would_reveal else lesions_of(self.result, self.review, self.threshold)
        self.marks = [Mark(self._key(each), lesion, each) for lesion in self.lesions for each in lesion.sightings]
        was_selected = self.selected
        self.selected = self.mark(was_selected.key) if was_selected else None
        self.marks_changed()
        if was_selected and not self.selected:
            self.mark_selected(None)

    def _key(self, sighting: Sighting) -> str:
        if sighting.decision and (sighting.by_reader or not sighting.detected):
            return "mark-{}-at({:.2f},{:.2f},{:.2f})".format(sighting.scan_index + 1, *sighting.decision.anchor_lps_mm)
        findings = flatten_findings(self.result.scans[sighting.scan_index].findings)
        rank = next(rank for rank, each in enumerate(findings) if each is sighting.detected)
        return f"finding-{sighting.scan_index + 1}-{rank + 1}"

    @property
    def threshold_in_use(self) -> float:
        choices = (self.threshold, self.review.threshold if self.review else None, self.result.threshold)
        return next(each for each in choices if each is not None)

    def mark(self, key: str) -> Mark | None:
        return next((mark for mark in self.marks if mark.key == key), None)

    def set_threshold(self, threshold: float | None) -> None:
        self.threshold = threshold
        self.threshold_changed(threshold)
        self.refresh()

    def set_blinded(self, blinded: bool) -> None:
        self.blinded = blinded
        self.blinding_changed()
        self.refresh()

    def select(self, mark: Mark | None, go: bool = True) -> None:
        """Select a mark and, unless told not to, turn every view to it."""
        self.selected = mark
        if mark and go:
            self.go_to(mark.scan_index, mark.finding.center_lps_mm, mark.finding.normal_lps)
        self.mark_selected(mark)

    def go_to(self, scan_index: int, point_lps_mm: Point, normal_lps: Point | None = None) -> None:
        """Turn the camera to an unblocked view of a point, and centre the slices on it, in every position."""
        self.went_to(scan_index, point_lps_mm, normal_lps)
