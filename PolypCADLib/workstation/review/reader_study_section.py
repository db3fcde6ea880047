"""The panel's controls for a reader study."""

from PolypCADLib.errors import Refusal
from PolypCADLib.results.review import SECOND_READER, STUDY_MODES
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.detect_sections import path_in, set_path
from PolypCADLib.workstation.review.review_section import ReviewSection, confidence_of, show_confidence


class ReaderStudySection(ReviewSection):
    ui_file, group, needs_study = "ReviewStudy.ui", "Reader study", False

    def connect_widgets(self) -> None:
        ui = self.ui
        ui.modeBox.addItems(list(STUDY_MODES))
        self.on_click(ui.casesButton, lambda: set_path(ui.casesEdit, desktop.choose_folder("The folder of cases")))
        self.on_click(ui.startButton, self._start_or_stop)
        self.on(ui.patientConfidenceBox, "valueChanged(int)", lambda at: self.set(patient_confidence=confidence_of(at)))
        self.on_click(ui.finishButton, self.logic.reader_study.finish)

    def show(self, work: Reviewing | None) -> None:
        ui, plan = self.ui, self.logic.reader_study.plan
        ui.setupRows.enabled = plan is None
        ui.startButton.text = "Stop" if plan else "Start"
        ui.caseRows.visible = is_read = work is not None and not self.logic.is_ordinary
        ui.caseLabel.text = ""
        if work and is_read:
            review, folder = work.review, self.logic.study.folder
            case = (
                f"Case {plan.cases.index(folder) + 1} of {len(plan.cases)}" if plan and folder in plan.cases else "Read"
            )
            ui.caseLabel.text = f"{case}: {review.reader}, {review.mode}{', finished' * review.finished}"
            ui.caseRows.enabled = not review.closed
            ui.finishButton.text = (
                "Show the marks" if review.mode == SECOND_READER and review.blinded else "Finish case"
            )
            show_confidence(ui.patientConfidenceBox, review.patient_confidence)

    def _start_or_stop(self) -> None:
        ui, reader_study = self.ui, self.logic.reader_study
        if reader_study.plan:
            reader_study.stop()
        elif cases := path_in(ui.casesEdit):
            reader_study.start(cases, ui.readerEdit.text, ui.modeBox.currentText, ui.seedBox.value)
        else:
            raise Refusal("Choose the folder of cases first: the output folder of a batch.")
