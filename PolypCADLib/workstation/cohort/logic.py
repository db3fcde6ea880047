"""Cohort work without widgets: `PolypCADLogic().cohort`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PolypCADLib.errors import Refusal
from PolypCADLib.results.batches import BatchCase, read_batch
from PolypCADLib.results.findings import REPORTED_SIZE_MM, Point
from PolypCADLib.results.options import Options
from PolypCADLib.results.records import to_plain
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.results.worklist import Worklist
from PolypCADLib.workstation.events import Event
from PolypCADLib.workstation.jobs import Job, SteppedJob, Steps
from PolypCADLib.workstation.worker import Worker

if TYPE_CHECKING:
    from PolypCADLib.workstation.logic import Workstation

Place = Path | str


class CohortLogic:
    """Methods that take time return a Job at once. Call its `wait()` to get the result."""

    def __init__(self, workstation: "Workstation") -> None:
        self._workstation = workstation
        self.worker = Worker()
        """For batches and training, so that reviewing need not wait behind them."""
        self.folder: Path | None = None
        """Of the batch whose patients are stepped through."""
        self.cases: list[BatchCase] = []
        self.index = -1
        """The place that stepping has reached."""
        self.hide_marks = False
        self.worklist: Worklist | None = None
        self.changed = Event()
        workstation.study_opened.connect(self._follow)

    def make_cohort(self, tree: Place, output: Place) -> Job:
        """Write a cohort table from a folder tree of DICOM studies. The job gives an account of it."""
        return self._run("make_cohort", tree=_absolute(tree), output=_absolute(output))

    def make_truth(
        self, sources: Place | Sequence[Place], output: Place, reader: str | None = None, cohort: Place | None = None
    ) -> Job:
        """Write a truth table from annotations, reviews or ACRIN's sheets. The job gives an account of it."""
        paths = {"sources": _all(sources), "output": _absolute(output), "cohort": cohort and _absolute(cohort)}
        return self._run("make_truth", reader=reader, **paths)

    def batch(
        self,
        cohort: Place,
        output: Place,
        *,
        model: Place | None = None,
        options: Options | None = None,
        workers: int | None = None,
    ) -> Job:
        """Detect in every patient, or resume. The job gives the cases, and the batch is then open for stepping."""

        def steps() -> Steps:
            settings = {
                "model": model and _absolute(model),
                "options": to_plain(options or Options()),
                "workers": workers,
            }
            yield from self._at_length("batch", cohort=_absolute(cohort), output=_absolute(output), **settings)
            return self.open_batch(output)

        return self._workstation.track(SteppedJob(steps()))

    def evaluate(self, folder: Place, truth: Place | Sequence[Place], **settings: Any) -> Job:
        """The settings are those of `research.evaluation.evaluate`. The job gives what evaluation.json holds."""
        settings |= {name: _absolute(settings[name]) for name in ("output", "against") if settings.get(name)}
        return self._run("evaluate", folder=_absolute(folder), truth=_all(truth), **settings)

    def train(
        self, cohort: Place, truth: Place, output: Place, *, folds: int = 0, feature_table: Place | None = None
    ) -> Job:
        """Fit a model. The job gives its card, with the cross-validation and the base model comparison."""
        places = {"cohort": cohort, "truth": truth, "output": output, "feature_table": feature_table}
        paths = {name: path and _absolute(path) for name, path in places.items()}
        return self._workstation.track(SteppedJob(self._at_length("train", folds=folds, **paths)))

    def export_reads(
        self, folder: Place, truth: Place | Sequence[Place], output: Place, size_mm: int = REPORTED_SIZE_MM
    ) -> Job:
        """Write a reader study's MRMC table. The job gives remarks on its gaps."""
        return self._run("mrmc", folder=_absolute(folder), truth=_all(truth), output=_absolute(output), size_mm=size_mm)

    def open_batch(self, folder: Place) -> list[BatchCase]:
        self.cases, self.folder, self.index = read_batch(_absolute(folder)), _absolute(folder), -1
        self._follow()
        return self.cases

    def open_patient(self, index: int) -> Job:
        """Show one of `cases`. A failed one is refused with its reason, and leaves no other patient on the screen."""
        if self.folder is None or not 0 <= index < len(self.cases):
            raise Refusal("There is no further patient that way." if self.cases else "Open a batch's folder first.")
        self._workstation.check_not_loading()
        self._workstation.close_study()
        self.index, case = index, self.cases[index]
        self.changed()
        if case.problem:
            raise Refusal(f"Patient {case.patient} has no result. {case.problem}")
        return self._workstation.open_result(self.folder / case.folder, self.hide_marks)

    def step(self, by: int = 1) -> Job:
        return self.open_patient(self.index + by)

    @property
    def patient(self) -> str | None:
        """The batch's patient whose study is open."""
        study, case = self._workstation.study, self.cases[self.index] if self.index >= 0 else None
        return case.patient if study and case and self.folder and study.folder == self.folder / case.folder else None

    def open_worklist(self, truth: Place) -> Path:
        """Returns the table that the answers go to. If it exists, the work goes on from there.

        Slicer's process cannot read a workbook: first convert one to `located_copy(truth)` with `make_truth`.
        """
        self.worklist = Worklist(_absolute(truth), self.folder)
        self.changed()
        return self.worklist.path

    def entries(self) -> list[TrueLesion]:
        """The open patient's lesions, once for each scan."""
        study = self._workstation.study
        return (
            self.worklist.lesions_of(self.patient, len(study.cts)) if self.worklist and self.patient and study else []
        )

    def answer(self, entry: TrueLesion, point_lps_mm: Point | None, visible: bool = True) -> None:
        """Locate one of `entries()`. With no point, reopen it or, if not `visible`, call it invisible in its scan."""
        study = self._workstation.study
        if not (self.worklist and study and entry.patient == self.patient):
            raise Refusal("That lesion is not the open patient's. Open its patient first.")
        self.worklist.answer(entry, len(study.cts), point_lps_mm, visible)
        self.changed()

    def next_on_worklist(self) -> Job:
        """Open the next patient, round the batch, who has a lesion that is yet to be sought."""
        if self.worklist is None:
            raise Refusal("Open the worklist first.")
        waiting = self.worklist.waiting(case.patient for case in self.cases if not case.problem)
        places = [index for index, case in enumerate(self.cases) if case.patient in waiting]
        if not places:
            raise Refusal("No patient with a result has a lesion left to locate.")
        return self.open_patient(next((index for index in places if index > self.index), places[0]))

    def go_to_slice(self, scan_index: int, number: int) -> Job:
        """Centre the views on the slice with this DICOM instance number."""
        study = self._workstation.study
        if study is None or (source := study.result.scans[scan_index].source).path is None:
            raise Refusal("Slice numbers need the scan's DICOM files. Open a patient of the batch.")

        def go(point: list[float]) -> None:
            if study is self._workstation.study:
                study.go_to(scan_index, (point[0], point[1], point[2]))

        return self._run("slice_center", path=source.path, series_uid=source.series_uid, number=number).then(go)

    def _follow(self, *_: Any) -> None:
        """Keep the place, however the study came to be open."""
        if (study := self._workstation.study) and self.folder:
            folders = [self.folder / case.folder for case in self.cases]
            self.index = folders.index(study.folder) if study.folder in folders else self.index
        self.changed()

    def _at_length(self, job: str, **arguments: Any) -> Steps:
        yield self._workstation.worker.install()
        return (yield self.worker.call(f"cohort.{job}", **arguments))

    def _run(self, job: str, **arguments: Any) -> Job:
        return self._workstation.run(f"cohort.{job}", **arguments)


def _absolute(place: Place) -> Path:
    return Path(place).expanduser().absolute()


def _all(places: Place | Sequence[Place]) -> list[Path]:
    return [_absolute(places)] if isinstance(places, str | os.PathLike) else [_absolute(each) for each in places]
