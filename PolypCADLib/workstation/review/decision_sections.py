"""The panel's controls for the reader, the selected finding and the narrowings."""

from functools import partial
from typing import Any

from PolypCADLib.errors import Refusal
from PolypCADLib.results.anatomy import Narrowing
from PolypCADLib.results.findings import SEGMENTS, SHAPES
from PolypCADLib.results.lesions import Lesion, narrowings_of, select_decision_targets
from PolypCADLib.results.review import ACCEPTED, REASONS, REJECTED, UNREVIEWED
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.workstation.review.review_section import (
    ReviewSection,
    chosen_text,
    confidence_of,
    select_text,
    show_confidence,
)
from PolypCADLib.workstation.study import Mark, OpenStudy

_ADD = "add a polyp"


class ReaderSection(ReviewSection):
    ui_file, group, order = "ReviewReader.ui", "Review", 20

    def connect_widgets(self) -> None:
        ui = self.ui
        self._listed_for: Reviewing | None = None
        self.on(ui.readerBox, "activated(int)", lambda index: self.logic.set_reader(ui.readerBox.itemText(index)))
        self.on(ui.readerBox.lineEdit(), "editingFinished()", self._take_typed_name)
        self.on_click(ui.addButton, self._arm, "M")
        self.on_click(ui.undoButton, self.logic.undo, "Z")

    def show(self, work: Reviewing | None) -> None:
        ui = self.ui
        if work is not self._listed_for:
            self._listed_for = work
            ui.readerBox.clear()
            if self.logic.is_ordinary:
                self.logic.guarded(lambda: ui.readerBox.addItems(self.logic.readers(self.logic.study.folder)))()
        ui.readerBox.setEditText(work.review.reader if work else "")
        ui.readerBox.enabled = self.logic.is_ordinary
        ui.addButton.enabled = bool(work and not work.review.closed)
        ui.addButton.checked = self.logic.clicks.tool == _ADD
        ui.undoButton.enabled = bool(work and work.can_undo)

    def _take_typed_name(self) -> None:
        if self.logic.work and self.ui.readerBox.currentText != self.logic.work.review.reader:
            self.logic.set_reader(self.ui.readerBox.currentText)

    def _arm(self) -> None:
        if self.ui.addButton.checked:
            self.logic.clicks.arm(_ADD, self.logic.add_polyp)
            self.logic.prepare_to_add()
        else:
            self.logic.clicks.disarm()


class DecisionSection(ReviewSection):
    ui_file, group, order = "ReviewDecision.ui", "Review", 25

    def connect_widgets(self) -> None:
        ui = self.ui
        self._others: list[Lesion] = []
        self._shown: Mark | None = None
        ui.reasonBox.addItems(["Reason…", *REASONS])
        for name, box, choices in (("segment", ui.segmentBox, SEGMENTS), ("shape", ui.shapeBox, SHAPES)):
            box.addItems(list(choices))
            self.on(box, "activated(int)", partial(self._relabel, name, box))
        self.on_click(ui.acceptButton, partial(self._decide, ACCEPTED), "A")
        self.on_click(ui.rejectButton, partial(self._decide, REJECTED), "X")
        self.on_click(ui.reopenButton, partial(self._decide, UNREVIEWED))
        self.on(ui.reasonBox, "activated(int)", self._change_reason)
        self.on(ui.confidenceBox, "valueChanged(int)", lambda value: self._annotate(confidence=confidence_of(value)))
        self.on(ui.commentEdit, "editingFinished()", self._take_comment)
        self.logic.closing.connect(self.logic.guarded(self._take_comment))
        self.on_click(ui.rulerButton, self._switch_ruler, "D")
        self.on_click(ui.outlineButton, lambda: self.logic.outlines.open_editor(self.mark.scan_index, self.mark.key))
        self.on_click(ui.linkButton, self._link)
        self.on_click(ui.unlinkButton, self._unlink)

    @property
    def mark(self) -> Mark:
        if self.logic.study.selected is None:
            raise Refusal("Select a finding in the table first.")
        return self.logic.study.selected

    def study_opened(self, study: OpenStudy) -> None:
        study.mark_selected.connect(self.logic.guarded(self._on_selected))

    def show(self, work: Reviewing | None) -> None:
        ui = self.ui
        mark = self.logic.study.selected if work else None
        typing = mark and self._shown and mark.key == self._shown.key and ui.commentEdit.modified
        self._shown = mark
        for name, widget in vars(ui).items():
            if name.endswith(("Button", "Box", "Edit")):
                widget.enabled = bool(mark and work and not work.review.closed)
        ui.confidenceRow.visible = bool(work) and not self.logic.is_ordinary
        ui.rulerButton.checked = self.logic.ruler.node is not None
        decision = mark.sighting.decision if mark else None
        select_text(ui.reasonBox, decision.reason if decision else "")
        ui.segmentBox.currentIndex = ui.segmentBox.findText(mark.finding.segment if mark else "")
        ui.shapeBox.currentIndex = ui.shapeBox.findText(mark.finding.shape if mark else "")
        show_confidence(ui.confidenceBox, mark.lesion.confidence if mark else None)
        if not typing:
            ui.commentEdit.text = mark.lesion.comment if mark else ""
        self._others = [each for each in self.logic.study.lesions if each is not mark.lesion] if mark else []
        ui.partnerBox.clear()
        ui.partnerBox.addItems(["Same lesion as…", *map(self._describe, self._others)])
        ui.unlinkButton.enabled &= bool(mark and len(mark.lesion.sightings) > 1)

    def _describe(self, lesion: Lesion) -> str:
        positions = dict.fromkeys(self.logic.study.position_name(each.scan_index) for each in lesion.sightings)
        return f"Lesion {lesion.number}: {lesion.size_mm:.0f} mm, {lesion.segment}, {' and '.join(positions).lower()}"

    def _on_selected(self, _: Mark | None) -> None:
        try:
            self._take_comment()  # a click in a view moves the selection, and leaves the focus in the text field
        finally:
            self.refresh()

    def _take_comment(self) -> None:
        text, mark = self.ui.commentEdit.text, self._shown
        self.ui.commentEdit.modified = False
        if mark and text != mark.lesion.comment:
            self._shown = None
            with self.logic.editing() as work:
                work.annotate(mark.lesion.sightings, comment=text)

    def _decide(self, status: str) -> None:
        reason = chosen_text(self.ui.reasonBox) if status == REJECTED else ""
        self._take_comment()
        mark, whole = self.mark, self.ui.wholeLesionBox.checked
        targets = select_decision_targets(mark.lesion, mark.sighting, status) if whole else [mark.sighting]
        with self.logic.editing() as work:
            work.decide(targets, status, reason)
        self.workstation.say("")

    def _change_reason(self, index: int) -> None:
        if index and self.mark.status == REJECTED:
            self._decide(REJECTED)

    def _annotate(self, **changes: Any) -> None:
        with self.logic.editing() as work:
            work.annotate(self.mark.lesion.sightings, **changes)

    def _relabel(self, name: str, box: Any, index: int) -> None:
        with self.logic.editing() as work:
            work.relabel(self.mark.lesion.sightings, name, box.itemText(index))

    def _switch_ruler(self) -> None:
        if self.ui.rulerButton.checked:
            self.logic.study.select(self.mark)
            self.logic.ruler.show(self.mark)
        else:
            self.logic.ruler.hide()

    def _link(self) -> None:
        if not chosen_text(self.ui.partnerBox):
            raise Refusal("Choose the other lesion first, in the list beside Link.")
        other = self._others[self.ui.partnerBox.currentIndex - 1]
        with self.logic.editing() as work:
            work.link(self.mark.lesion, other)

    def _unlink(self) -> None:
        with self.logic.editing() as work:
            work.unlink(self.mark.lesion, self.mark.sighting)


class NarrowingsSection(ReviewSection):
    ui_file, group, order = "ReviewNarrowings.ui", "Review", 30

    def connect_widgets(self) -> None:
        self._items: list[tuple[int, Narrowing, bool]] = []
        self.on(self.ui.narrowingList, "currentRowChanged(int)", self._visit)
        self.on_click(self.ui.clearButton, self._switch)

    def show(self, work: Reviewing | None) -> None:
        ui, before = self.ui, [each[:2] for each in self._items]
        self._items = narrowings_of(work.study, work.review) if work else []
        row = ui.narrowingList.currentRow if before == [each[:2] for each in self._items] else -1
        ui.narrowingList.clear()
        ui.narrowingList.addItems([self._describe(*each) for each in self._items])
        ui.narrowingList.currentRow = row
        waiting = sum(not cleared for _, _, cleared in self._items)
        ui.summaryLabel.text = f"Stretches left to inspect: {waiting} of {len(self._items)}" if self._items else ""
        ui.clearButton.enabled = row >= 0
        ui.clearButton.checked = row >= 0 and self._items[row][2]
        ui.summaryLabel.visible = ui.clearButton.visible = ui.narrowingList.visible = bool(self._items)

    def _describe(self, scan_index: int, narrowing: Narrowing, cleared: bool) -> str:
        place = f"{narrowing.segment}, {narrowing.distance_from_anus_mm / 10:.0f} cm"
        what = f"{narrowing.length_mm:.0f} mm {narrowing.kind}"
        return f"{self.logic.study.position_name(scan_index)}: {place}, {what}{' (cleared)' * cleared}"

    def _visit(self, row: int) -> None:
        if row >= 0:
            scan_index, narrowing, cleared = self._items[row]
            self.logic.study.go_to(scan_index, narrowing.center_lps_mm)
            self.ui.clearButton.enabled, self.ui.clearButton.checked = True, cleared

    def _switch(self) -> None:
        scan_index, narrowing, cleared = self._items[self.ui.narrowingList.currentRow]
        with self.logic.editing() as work:
            work.clear(scan_index, narrowing, not cleared)
