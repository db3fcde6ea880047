"""The panel's Cohort section."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PolypCADLib.errors import Refusal
from PolypCADLib.results.batches import EVALUATION_PAGE, QUALITY_PAGE, BatchCase, account_of
from PolypCADLib.results.options import Options
from PolypCADLib.results.workbooks import WORKBOOK_SUFFIXES, is_workbook
from PolypCADLib.results.worklist import located_copy
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.cohort.logic import CohortLogic
from PolypCADLib.workstation.detect_sections import DetectSection, path_in, set_path
from PolypCADLib.workstation.section import Section, silenced

_TABLES = "Tables (*.csv)"
_INPUT_TABLES = f"Tables (*.csv *{' *'.join(WORKBOOK_SUFFIXES)})"


class CohortSection(Section):
    ui_file, group, order = "Cohort.ui", "Cohort", 10

    def setup(self) -> None:
        ui = self.ui
        self.logic: CohortLogic = vars(self.workstation)["cohort"]
        self.on_click(
            ui.cohortButton, lambda: set_path(ui.cohortEdit, desktop.choose_file("The cohort", _INPUT_TABLES))
        )
        self.on_click(ui.truthButton, lambda: set_path(ui.truthEdit, desktop.choose_file("The truth", _INPUT_TABLES)))
        self.on_click(ui.folderButton, lambda: set_path(ui.folderEdit, desktop.choose_folder("The batch's folder")))
        self.on_click(ui.againstButton, lambda: set_path(ui.againstEdit, desktop.choose_folder("The other batch")))
        self._slow_actions: list[tuple[Any, Callable[[], None]]] = [
            (ui.fromDicomButton, self._make_cohort),
            (ui.importTruthButton, self._make_truth),
            (ui.batchButton, self._run_batch),
            (ui.evaluateButton, self._evaluate),
            (ui.trainButton, self._train),
            (ui.mrmcButton, self._export_reads),
        ]
        for button, action in self._slow_actions:
            self.on_click(button, action)
        self.on_click(ui.qualityButton, self._show_quality)
        self.on_click(ui.listButton, lambda: self._tell_of(self.logic.open_batch(self._folder())))
        self.on_click(ui.previousButton, lambda: self.logic.step(-1))
        self.on_click(ui.nextButton, self.logic.step)
        self.on_click(ui.worklistButton, self._open_worklist)
        self.on(ui.patientBox, "activated(int)", self.logic.open_patient)
        self.on(ui.hideMarksBox, "toggled(bool)", lambda hide: setattr(self.logic, "hide_marks", hide))
        self.logic.changed.connect(self._show)
        self.workstation.busy_changed.connect(self._enable)
        self._show()

    def cleanup(self) -> None:
        self.logic.worker.stop()

    def _cohort(self) -> Path:
        return _required(self.ui.cohortEdit, "Choose the cohort table, or make one from DICOM.")

    def _folder(self) -> Path:
        return _required(self.ui.folderEdit, "Choose the folder for the batch's results.")

    def _truth(self) -> Path:
        """With the worklist's answers, once there are any."""
        truth = _required(self.ui.truthEdit, "Choose the truth table, or import one.")
        if self.logic.worklist and self.logic.worklist.path == located_copy(truth) and located_copy(truth).exists():
            set_path(self.ui.truthEdit, truth := located_copy(truth))
        return truth

    def _make_cohort(self) -> None:
        tree = desktop.choose_folder("A folder tree of DICOM studies")
        if tree and (output := desktop.choose_new_file("Save the cohort as", tree.parent / "cohort.csv", _TABLES)):
            self.logic.make_cohort(tree, output).then(lambda account: self._made(self.ui.cohortEdit, output, account))

    def _make_truth(self) -> None:
        source = desktop.choose_folder("A folder with ACRIN's spreadsheets, or a batch's reviewed results")
        if source and (output := desktop.choose_new_file("Save the truth as", source.parent / "truth.csv", _TABLES)):
            job = self.logic.make_truth(source, output, self.ui.readEdit.text.strip() or None)
            job.then(lambda account: self._made(self.ui.truthEdit, output, account))

    def _made(self, edit: Any, output: Path, account: str) -> None:
        set_path(edit, output)
        self.workstation.say(account)

    def _run_batch(self) -> None:
        detect = desktop.module_widget().panel.section(DetectSection)
        self.logic.batch(self._cohort(), self._folder(), model=detect.model(), options=detect.options()).then(
            self._tell_of
        )

    def _tell_of(self, cases: list[BatchCase]) -> None:
        self.workstation.say(account_of(cases, most_failures=5), problem=any(case.problem for case in cases))

    def _show_quality(self) -> None:
        if not (page := self._folder() / QUALITY_PAGE).is_file():
            raise Refusal("The quality sheet is written when a batch ends. Run the batch first.")
        desktop.show_file(page)

    def _evaluate(self) -> None:
        ui, folder = self.ui, self._folder()

        def show(evaluation: dict[str, Any]) -> None:
            self.workstation.say("\n".join([*evaluation["headlines"], *evaluation["notes"]]))
            desktop.show_file(folder / EVALUATION_PAGE)

        reads = {"read": ui.readEdit.text.strip() or None, "against_read": ui.againstReadEdit.text.strip() or None}
        self.logic.evaluate(folder, self._truth(), against=path_in(ui.againstEdit), **reads).then(show)

    def _train(self) -> None:
        cohort, truth = self._cohort(), self._truth()
        if output := desktop.choose_new_file("Save the model as", cohort.with_name("model.npz")):
            table = output.with_name(f"{output.stem}-features.csv") if self.ui.featureTableBox.checked else None
            job = self.logic.train(cohort, truth, output, folds=self.ui.foldsBox.value, feature_table=table)
            job.then(lambda card: self._trained(output, card))

    def _trained(self, model: Path, card: dict[str, Any]) -> None:
        figures = card["cross_validation"][Options().classifier]
        listed = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in figures.items())
        outcome = f"The model is {model}. Choose it under Detect, Advanced. Cross-validated: {listed}."
        self.workstation.say("\n".join([outcome, *card["comparison_summary"]]))

    def _export_reads(self) -> None:
        folder, truth = self._folder(), self._truth()
        if output := desktop.choose_new_file("Save the reads as", folder / "mrmc.csv", _TABLES):
            job = self.logic.export_reads(folder, truth, output)
            job.then(lambda remarks: self.workstation.say("\n".join([f"The table is {output}.", *remarks])))

    def _open_worklist(self) -> None:
        if self.logic.folder != self._folder():
            self.logic.open_batch(self._folder())
        truth = self._truth()

        def open_worklist(*_: Any) -> None:
            self.workstation.say(f"Your answers are saved in {self.logic.open_worklist(truth)}.")

        if is_workbook(truth) and not located_copy(truth).exists():  # only the worker has the workbook parser
            self.logic.make_truth(truth, located_copy(truth), cohort=self._folder()).then(open_worklist)
        else:
            open_worklist()

    def _show(self) -> None:
        box = self.ui.patientBox
        with silenced(box):
            box.clear()
            box.addItems([case.patient + (f" ({case.status})" if case.problem else "") for case in self.logic.cases])
            box.currentIndex = self.logic.index
        self._enable()

    def _enable(self) -> None:
        for button, _ in self._slow_actions:
            button.enabled = not self.workstation.busy
        self.ui.previousButton.enabled = self.logic.index > 0
        self.ui.nextButton.enabled = self.logic.index + 1 < len(self.logic.cases)


def _required(edit: Any, remedy: str) -> Path:
    if (path := path_in(edit)) is None:
        raise Refusal(remedy)
    return path
