"""The review of the open study, without its widgets. It is `PolypCADLogic().review`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from PolypCADLib.errors import Refusal
from PolypCADLib.results.cohort import write_cohort
from PolypCADLib.results.findings import Finding, Point
from PolypCADLib.results.lesions import is_same_place
from PolypCADLib.results.places import on_path
from PolypCADLib.results.records import from_plain
from PolypCADLib.results.review import ORDINARY, plain_name, reviews_in
from PolypCADLib.results.reviewed_truth import case_of, truth_of
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.results.truth import write_truth
from PolypCADLib.workstation.events import Event
from PolypCADLib.workstation.jobs import Job, SteppedJob, Steps
from PolypCADLib.workstation.review.clicks import Clicks
from PolypCADLib.workstation.review.colon import ColonCorrections
from PolypCADLib.workstation.review.outlines import OutlineWatcher
from PolypCADLib.workstation.review.reader_study import ReaderStudy
from PolypCADLib.workstation.review.ruler import Ruler
from PolypCADLib.workstation.review.scene_copy import SceneCopy
from PolypCADLib.workstation.study import OpenStudy

if TYPE_CHECKING:
    from PolypCADLib.workstation.logic import Workstation


class ReviewLogic:
    def __init__(self, workstation: "Workstation") -> None:
        self.workstation, self.guarded = workstation, workstation.guarded
        self.work: Reviewing | None = None
        """None with no study open, and when one was opened without marks outside a reader study."""
        self.changed = Event()
        self.closing = Event()
        """While the review can still be edited: the time to save half-typed text."""
        self.clicks = Clicks()
        self.ruler, self.outlines = Ruler(self), OutlineWatcher(self)
        self.colon, self.reader_study = ColonCorrections(self), ReaderStudy(self)
        self._chosen_reader = ""
        self._copy = SceneCopy()
        self._prepared: Reviewing | None = None
        workstation.get_reader = self.get_reader
        workstation.study_loaded.connect(self._on_loaded)
        workstation.study_opened.connect(self._on_opened)
        workstation.study_closed.connect(self._on_closed)

    @property
    def study(self) -> OpenStudy:
        if self.workstation.study is None:
            raise Refusal("No study is open. Run the detection, or open a result folder.")
        return self.workstation.study

    @property
    def is_ordinary(self) -> bool:
        """A review is open, and it is not a read of a reader study."""
        return self.work is not None and self.work.review.mode == ORDINARY

    @contextmanager
    def editing(self) -> Iterator[Reviewing]:
        """Edit the review in this block. Every view follows afterwards, even if the edit was refused."""
        if self.work is None:
            raise Refusal("No review is open. Open a study with its marks, or start a reader study.")
        self.outlines.take_edits()
        try:
            yield self.work
        finally:
            self._show(self.study)
            self.study.refresh()
            self.changed()

    def readers(self, folder: Path) -> list[str]:
        """Those who have reviewed a study, the latest first."""
        reviews = sorted(reviews_in(folder, mode=ORDINARY).values(), key=lambda each: (not each.is_blank, each.saved))
        return [review.reader for review in reversed(reviews)]

    def get_reader(self) -> str:
        """Return the name that was last chosen in this Slicer session, or else the login name."""
        return self._chosen_reader or Path.home().name or "reader"

    def set_reader(self, name: str) -> None:
        """Review as this reader, now and in the studies that follow."""
        if not name.strip():
            raise Refusal("Give the reader a name.")
        self._chosen_reader = name
        if self.work and self.is_ordinary and plain_name(name) != plain_name(self.work.review.reader):
            self.ruler.hide()
            with self.editing():
                self.work = Reviewing(self.study.folder, self.study.result, name)
        elif self.work and self.is_ordinary:
            self.work.is_read_only = False

    def undo(self) -> None:
        with self.editing() as work:
            work.undo()

    def add_polyp(self, scan_index: int, point_lps_mm: Point) -> Job:
        """Outline, measure and accept the polyp at a point."""
        return self.workstation.track(SteppedJob(self._adding(scan_index, point_lps_mm)))

    def prepare_to_add(self) -> None:
        """Have the worker load each scan while the reader aims, so that the click is answered at once."""
        if self._prepared is not self.work:
            self._prepared = self.work
            self.workstation.track(SteppedJob(self._preparing()))

    def write_report(self, dicom: bool = False) -> Job:
        with self.editing() as work:
            reader = work.review.reader
            if not work.path.exists():
                work.set()  # with no file of this reader's, the report would show someone else's review
        return self.workstation.run("review.report", folder=self.study.folder, dicom=dicom, reader=reader)

    def export_truth(self, path: Path, cohort_path: Path) -> bool:
        """Write the two tables that `polypcad train` takes. Return whether the rest of the colon counts as negative."""
        with self.editing() as work:
            folder = self.study.folder
            patient = folder.name
            truth = truth_of(work.study, work.review, patient)
        write_truth(truth, path)
        write_cohort([case_of(folder, work.study, patient, path.with_name(f"{path.stem}-masks"))], cohort_path)
        return not truth.patients[patient].partial

    def _outline(self, job: str, scan_index: int, point_lps_mm: Point) -> Job:
        request = self.workstation.study_request
        arguments = {"folder": self.study.folder, "model": request and request.model}
        return self.workstation.worker.call(job, scan_index=scan_index, point_lps_mm=list(point_lps_mm), **arguments)

    def _preparing(self) -> Steps:
        for index, scan in enumerate(self.study.result.scans):
            surface = scan.anatomy.surface
            on_wall = surface.vertices_lps_mm[(~surface.is_cap & on_path(scan.anatomy)).argmax()]
            yield self._outline("review.prepare_outline", index, on_wall.tolist())

    def _adding(self, scan_index: int, point_lps_mm: Point) -> Steps:
        clicked_in = self.work
        answer = yield self._outline("review.outline", scan_index, point_lps_mm)
        finding = from_plain(Finding, answer["finding"])
        if self.work is not clicked_in:
            raise Refusal("The polyp was not added, since the study or the reader changed meanwhile. Click it again.")
        with self.editing() as work:
            work.add(scan_index, finding)
        for mark in self.study.marks:
            decision = mark.sighting.decision
            if mark.scan_index == scan_index and decision and is_same_place(decision, finding):
                self.study.select(mark, go=False)
        if not answer["same_model"]:
            self.workstation.say(
                "This polyp was measured by another model than the one that made the result. Check its size with the "
                "ruler, or undo it, choose that model under Detect, Advanced, and click again.",
                problem=True,
            )

    def _on_loaded(self, study: OpenStudy) -> None:
        copy, plan = self._copy.take_loaded(study.result), self.reader_study.plan
        if plan:
            reader, mode = plan.reader, plan.mode
        elif copy:
            reader, mode = copy.reader, copy.mode
        else:
            reader, mode = self.get_reader(), ORDINARY
        if study.blinded and mode == ORDINARY:
            return
        work = Reviewing(study.folder, study.result, reader, mode, timing=False)
        if copy and (plain_name(copy.reader), copy.mode) == (plain_name(reader), mode):
            work.restore(copy)
            if work.review.saved != copy.saved:
                self.workstation.say("The result folder's review has changed since this scene was saved, and is shown.")
        elif not (plan or work.path.exists()):
            self.guarded(self._mention_other_readers)(study.folder, reader)
        # A scene shows the review that it was saved with, whoever opens it.
        work.is_read_only = not plan and plain_name(reader) != plain_name(self.get_reader())
        # Only now: a study that fails to open is never closed, and would leave its review to the next patient.
        self.work, study.blinded = work, work.review.blinded
        self._show(study)

    def _mention_other_readers(self, folder: Path, reader: str) -> None:
        if readers := self.readers(folder):
            self.workstation.say(
                f"This is a new review by {reader}. If you are {' or '.join(readers)}, choose that name under Reader."
            )

    def _show(self, study: OpenStudy) -> None:
        if self.work:
            study.review = self.work.review
            self._copy.keep(self.work.review)

    def _on_opened(self, study: OpenStudy) -> None:
        if self.work:
            study.wall_clicked.connect(self.guarded(self.clicks.take))
            study.slice_clicked.connect(self.guarded(self.clicks.take))
            study.threshold_changed.connect(self.guarded(self._keep_threshold))
            for part in (self.ruler, self.outlines, self.colon, self.reader_study):
                self.guarded(part.study_opened)(study)
            self._show(study)
        self.changed()

    def _on_closed(self, study: OpenStudy) -> None:
        if self.work:
            self.closing()
            for part in (self.outlines, self.ruler, self.reader_study):
                self.guarded(part.study_closed)()
        self.work = None
        self.clicks.disarm()
        self._copy.drop()
        self.changed()

    def _keep_threshold(self, threshold: float | None) -> None:
        with self.editing() as work:
            work.set(threshold=threshold)
            self.study.threshold = None  # the review's is in use now, and follows Undo
