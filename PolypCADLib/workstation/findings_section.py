"""The table of findings, and the threshold."""

from PolypCADLib.results.findings import flatten_findings
from PolypCADLib.results.places import format_location
from PolypCADLib.results.review import UNREVIEWED
from PolypCADLib.workstation.section import Section, fill_table, silenced
from PolypCADLib.workstation.study import Mark, OpenStudy

HEADERS = ("No.", "Position", "Size", "Status", "Place", "Shape")
SLIDER_STEPS = 1000


class FindingsSection(Section):
    ui_file, group, order, needs_study = "Findings.ui", "Review", 10, True
    study: OpenStudy

    def setup(self) -> None:
        ui = self.ui
        ui.thresholdSlider.maximum = SLIDER_STEPS
        self.on(ui.thresholdSlider, "valueChanged(int)", lambda value: self.study.set_threshold(value / SLIDER_STEPS))
        self.on(ui.thresholdSlider, "sliderMoved(int)", lambda value: self._show_threshold(value / SLIDER_STEPS))
        self.on_click(ui.defaultThresholdButton, lambda: self.study.set_threshold(None))
        self.on(ui.findingsTable, "itemSelectionChanged()", self._select_row)
        # A second click on the selected row brings the camera back to it.
        self.on(ui.findingsTable, "cellClicked(int,int)", lambda row, _: self._select_row())
        self.on_click(ui.nextButton, lambda: self._select_neighbour(1), "N")
        self.on_click(ui.previousButton, lambda: self._select_neighbour(-1), "P")
        self._clear()

    def study_opened(self, study: OpenStudy) -> None:
        self.study = study
        study.marks_changed.connect(self._show_marks)
        study.mark_selected.connect(self._show_selection)
        warnings = [
            f"{study.position_name(index)}: {warning}"
            for index, scan in enumerate(study.result.scans)
            for warning in scan.warnings
        ]
        self.ui.warningsText.plainText = "\n".join(warnings)
        self.ui.warningsText.visible = bool(warnings)
        self._show_marks()

    def study_closed(self, study: OpenStudy) -> None:
        self._clear()

    def _clear(self) -> None:
        fill_table(self.ui.findingsTable, HEADERS, [])
        self.ui.summaryLabel.text = "No study is open."
        self.ui.warningsText.visible = self.ui.thresholdRow.visible = False

    def _show_marks(self) -> None:
        study, ui = self.study, self.ui
        headers, rows = list(HEADERS), [self._row(mark) for mark in study.marks]
        if not study.blinded:
            headers.insert(3, "Score")
            for row, mark in zip(rows, study.marks, strict=True):
                row.insert(3, f"{mark.finding.probability:.2f}" if mark.sighting.detected else "")
        fill_table(ui.findingsTable, headers, rows)
        ui.thresholdRow.visible = not study.blinded
        with silenced(ui.thresholdSlider):
            ui.thresholdSlider.value = round(study.threshold_in_use * SLIDER_STEPS)
        self._show_threshold(study.threshold_in_use)
        ui.summaryLabel.text = self._summary()
        self._show_selection(study.selected)

    def _show_threshold(self, threshold: float) -> None:
        self.ui.thresholdLabel.text = f"{threshold:.3f}"

    def _row(self, mark: Mark) -> list[str]:
        finding = mark.finding
        notes = [finding.shape, *["under fluid"] * finding.submerged, *["mobile"] * finding.mobile]
        return [
            str(finding.lesion),
            self.study.position_name(mark.scan_index),
            f"{finding.size_mm:.1f} mm",
            _status_of(mark),
            format_location(finding.segment, finding.distance_from_anus_mm),
            ", ".join(notes),
        ]

    def _summary(self) -> str:
        study = self.study
        if study.blinded:
            return "Blinded read: only your own marks are shown."
        found = sum(len(flatten_findings(scan.findings)) for scan in study.result.scans)
        hidden = found - sum(bool(mark.sighting.detected) for mark in study.marks)
        lesions = len(study.lesions)
        shown = f"Lesions marked: {lesions}." if lesions else "No mark. That rules out no polyp."
        return f"{shown} Candidates not shown: {hidden}."

    def _show_selection(self, mark: Mark | None) -> None:
        table = self.ui.findingsTable
        with silenced(table):
            if mark in self.study.marks:
                table.selectRow(self.study.marks.index(mark))
            else:
                table.clearSelection()

    def _select_row(self) -> None:
        items = self.ui.findingsTable.selectedItems()
        self.study.select(self.study.marks[items[0].row()] if items else None)

    def _select_neighbour(self, step: int) -> None:
        marks, selected = self.study.marks, self.study.selected
        if marks:
            self.study.select(marks[(marks.index(selected) + step) % len(marks) if selected else min(step, 0)])


def _status_of(mark: Mark) -> str:
    if mark.status == UNREVIEWED and not mark.sighting.is_pending:
        return "low score"
    return mark.status + (", added" if mark.sighting.by_reader else "")
