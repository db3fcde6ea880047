"""The worklist: the open patient's listed lesions, for a reader to locate."""

from PolypCADLib.errors import Refusal
from PolypCADLib.results.findings import SEGMENTS, Point
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.results.worklist import is_open, listed_slices
from PolypCADLib.workstation.cohort.logic import CohortLogic
from PolypCADLib.workstation.review.clicks import Clicks
from PolypCADLib.workstation.section import Section, fill_table
from PolypCADLib.workstation.study import OpenStudy

_TOOL = "locate a listed lesion"
_HEADERS = ("Lesion", "Scan", "Size", "Segment", "State", "Histology")


class WorklistSection(Section):
    ui_file, group, order = "CohortWorklist.ui", "Cohort", 20

    def setup(self) -> None:
        ui = self.ui
        self.logic: CohortLogic = vars(self.workstation)["cohort"]
        self._clicks: Clicks = vars(self.workstation)["review"].clicks
        self._clicks.changed.connect(lambda: setattr(ui.locateButton, "checked", self._clicks.tool == _TOOL))
        self._study: OpenStudy | None = None
        self._entries: list[TrueLesion] = []
        self.on_click(ui.nextButton, self.logic.next_on_worklist)
        self.on_click(ui.goButton, self._go)
        self.on_click(ui.locateButton, self._arm)
        self.on_click(ui.markButton, self._take_mark)
        self.on_click(ui.invisibleButton, lambda: self.logic.answer(self._entry(), None, visible=False))
        self.on_click(ui.reopenButton, lambda: self.logic.answer(self._entry(), None))
        self.on(ui.table, "itemSelectionChanged()", self._show_entry)
        self.on(ui.sliceBox, "activated(int)", self._go_to_slice)
        self.logic.changed.connect(self._show)
        self._show()

    def study_opened(self, study: OpenStudy) -> None:
        self._study = study
        for clicked in (study.wall_clicked, study.slice_clicked):
            clicked.connect(self.workstation.guarded(self._take_click))
        self._show()

    def study_closed(self, study: OpenStudy) -> None:
        self._study = None
        self._show()

    def _entry(self) -> TrueLesion:
        if not 0 <= (row := self.ui.table.currentRow()) < len(self._entries):
            raise Refusal("Choose a lesion in the worklist first.")
        return self._entries[row]

    def _arm(self) -> None:
        if self.ui.locateButton.checked:
            # This only keeps the review's tools off. The review passes on no click while the marks are hidden.
            self._clicks.arm(_TOOL, None)
        else:
            self._disarm()

    def _disarm(self) -> None:
        if self._clicks.tool == _TOOL:
            self._clicks.disarm()

    def _take_click(self, scan_index: int, point_lps_mm: Point) -> None:
        if self._clicks.tool == _TOOL:
            self._locate(scan_index, point_lps_mm)

    def _take_mark(self) -> None:
        if not (self._study and (mark := self._study.selected)):
            raise Refusal("Select a finding under Review first.")
        self._locate(mark.scan_index, mark.finding.center_lps_mm)

    def _locate(self, scan_index: int, point_lps_mm: Point) -> None:
        entry = self._entry()
        if self._study and scan_index != entry.scan - 1:
            wanted, given = map(self._study.position_name, (entry.scan - 1, scan_index))
            raise Refusal(f"This row is for {wanted}, but that point is in {given}. Choose the other row or view.")
        self.logic.answer(entry, point_lps_mm)

    def _go(self) -> None:
        """To its point or, until it has one, to where its segment starts."""
        entry = self._entry()
        if self._study:
            path = self._study.result.scans[entry.scan - 1].anatomy.centreline
            in_segment = path.points_lps_mm[[SEGMENTS[each] == entry.segment for each in path.segment]]
            if entry.center_lps_mm is None and not len(in_segment):
                raise Refusal(f"No {entry.segment} was found in this scan. Look for the lesion in the slices.")
            self._study.go_to(entry.scan - 1, entry.center_lps_mm or tuple(in_segment[0].tolist()))

    def _go_to_slice(self, index: int) -> None:
        self.logic.go_to_slice(self._entry().scan - 1, int(self.ui.sliceBox.itemText(index)))

    def _show(self) -> None:
        ui, study, worklist = self.ui, self._study, self.logic.worklist
        self.widget.visible = worklist is not None
        self._entries = self.logic.entries() if study else []
        rows = [
            [
                each.lesion,
                study.position_name(each.scan - 1),
                f"{each.size_mm:g} mm",
                each.segment,
                "to locate" if is_open(each) else "located" if each.visible else "invisible",
                each.histology,
            ]
            for each in self._entries
            if study
        ]
        fill_table(ui.table, _HEADERS, rows)
        if self._entries:
            ui.table.selectRow(next((row for row, each in enumerate(self._entries) if is_open(each)), 0))
        if worklist:
            waiting = worklist.waiting(case.patient for case in self.logic.cases)
            ui.countLabel.text = f"Patients with lesions to locate: {len(waiting)}"
        self._show_entry()

    def _show_entry(self) -> None:
        ui, chosen = self.ui, 0 <= self.ui.table.currentRow() < len(self._entries)
        self._disarm()
        ui.entryButtons.enabled = chosen
        ui.sliceBox.clear()
        if chosen and self._study:
            entry = self._entry()
            position = self._study.result.scans[entry.scan - 1].position
            ui.sliceBox.addItems([str(number) for number in listed_slices(entry.note, position)])
        ui.sliceBox.enabled = ui.sliceBox.count > 0
        ui.sliceBox.currentIndex = -1
