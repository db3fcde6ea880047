"""The panel's C-RADS category, report and exports."""

from functools import partial

from PolypCADLib.results.crads import CATEGORIES, EXTRACOLONIC_CATEGORIES, suggest_category
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.review.review_section import ReviewSection, chosen_text, select_text


class ReportSection(ReviewSection):
    ui_file, group = "ReviewReport.ui", "Report"
    opens_page = True
    """In the system's browser, once the report is written."""

    def connect_widgets(self) -> None:
        ui = self.ui
        ui.categoryBox.addItems(["As suggested", *CATEGORIES])
        ui.extracolonicBox.addItems(["Not assessed", *EXTRACOLONIC_CATEGORIES])
        self.on(ui.categoryBox, "activated(int)", lambda _: self.set(category=chosen_text(ui.categoryBox)))
        self.on(ui.extracolonicBox, "activated(int)", lambda _: self.set(extracolonic=chosen_text(ui.extracolonicBox)))
        self.on(ui.noteEdit, "editingFinished()", self._take_note)
        self.logic.closing.connect(self.logic.guarded(self._take_typed_note))
        self.on_click(ui.finishedBox, lambda: self.set(finished=ui.finishedBox.checked))
        self.on_click(ui.reportButton, partial(self._report, dicom=False))
        self.on_click(ui.dicomButton, partial(self._report, dicom=True))
        self.on_click(ui.truthButton, self._export_truth)

    def show(self, work: Reviewing | None) -> None:
        ui = self.ui
        ui.assessmentRows.enabled = self.logic.is_ordinary
        ui.categoryLabel.text = self._category(work) if work and not work.review.blinded else ""
        select_text(ui.categoryBox, work.review.category if work else "")
        select_text(ui.extracolonicBox, work.review.extracolonic if work else "")
        ui.noteEdit.text = work.review.category_note if work else ""
        ui.noteEdit.enabled = bool(work and work.review.category)
        ui.finishedBox.checked = bool(work and work.review.finished)

    def _category(self, work: Reviewing) -> str:
        category = suggest_category(work.study, work.review)
        heading = f"{category.code}{'' if category.reviewed else ' (unreviewed)'}. {category.reason}"
        return "\n".join([heading, *category.limitations])

    def _take_note(self) -> None:
        if self.logic.is_ordinary:
            self.set(category_note=self.ui.noteEdit.text)

    def _take_typed_note(self) -> None:
        if self.ui.noteEdit.modified:
            self._take_note()

    def _report(self, dicom: bool) -> None:
        self._take_note()
        folder = self.logic.study.folder

        def written(notes: list[str]) -> None:
            self.workstation.say("\n".join([f"The report is in {folder}.", *notes]), problem=bool(dicom and notes))
            if self.opens_page:
                desktop.show_file(folder / "report.html")

        self.logic.write_report(dicom).then(written)

    def _export_truth(self) -> None:
        path = desktop.choose_new_file("Export truth", self.logic.study.folder / "truth.csv", "Table (*.csv)")
        if path is None:
            return
        cohort = path.with_name(f"{path.stem}-cohort.csv")
        if cohort.exists() and not desktop.confirm(f"Replace {cohort.name} too?"):
            return
        if self.logic.export_truth(path, cohort):
            rest = "The rest of the colon counts as negative."
        else:
            rest = "Only rejected marks count as negative, until every mark has a verdict and the whole colon is read."
        self.workstation.say(f"Wrote {path.name} and {cohort.name}. {rest}")
