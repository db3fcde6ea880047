"""The panel's controls for correcting the colon."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PolypCADLib.errors import Refusal
from PolypCADLib.results.findings import SEGMENTS, Point
from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.nodes import COLON_SEGMENT
from PolypCADLib.workstation.review.colon import named_points
from PolypCADLib.workstation.review.review_section import ReviewSection

_ORDER = "Order the pieces, from the anus on"


class ColonSection(ReviewSection):
    ui_file, group, needs_study = "ReviewColon.ui", "Correct the colon", False

    def connect_widgets(self) -> None:
        ui, colon = self.ui, self.logic.colon
        self._ordered: dict[int, tuple[Point, ...]] = {}
        self._tools: dict[str, Callable[[int, Point], Any]] = {
            "Add a piece": partial(colon.change_piece, add=True),
            "Remove a piece": partial(colon.change_piece, add=False),
            "Cut a false connection": colon.cut_connection,
            "Set the anus": lambda scan, point: colon.set_landmarks(scan, anus_lps_mm=point),
            "Set the end of the cecum": lambda scan, point: colon.set_landmarks(scan, cecum_lps_mm=point),
            **{f"Set the start of the {name}": partial(colon.set_boundary, name) for name in SEGMENTS[1:]},
            _ORDER: self._order_next,
        }
        ui.toolBox.addItems(list(self._tools))
        self.on(ui.toolBox, "activated(int)", lambda _: self._arm())
        self.on_click(ui.clickButton, self._arm)
        self.on_click(ui.dropOffPathButton, lambda: colon.drop_off_path(self._get_leading_scan()))
        self.on_click(ui.valveButton, lambda: colon.show_valve(self._get_leading_scan()))
        self.on_click(ui.editMaskButton, self._edit_mask)
        self.on_click(ui.runAgainButton, colon.run_again)
        self.on_click(ui.resetButton, self._reset)
        self.on_click(ui.maskFilesButton, self._run_with_files)
        self.workstation.busy_changed.connect(self.refresh)

    def show(self, work: Reviewing | None) -> None:
        ui, logic = self.ui, self.logic
        can_correct = bool(work and logic.is_ordinary and not self.workstation.loading)
        for widget in (ui.toolBox, ui.clickButton, ui.editMaskButton, ui.dropOffPathButton):
            widget.enabled = can_correct
        ui.runAgainButton.enabled = ui.resetButton.enabled = can_correct and not self.workstation.busy
        ui.valveButton.enabled = bool(work and self.workstation.viewer)
        is_read = bool(logic.reader_study.plan or (work and not logic.is_ordinary))
        ui.maskFilesButton.enabled = bool(self.workstation.last_request) and not (self.workstation.busy or is_read)
        ui.clickButton.checked = logic.clicks.tool in self._tools
        lines = map(self._describe, range(len(work.study.scans))) if work and logic.is_ordinary else []
        ui.correctionsLabel.text = "\n".join(filter(None, lines))

    def _describe(self, scan_index: int) -> str:
        study, colon = self.logic.study, self.logic.colon
        parts = [*["mask"] * colon.has_mask(scan_index), *named_points(colon.landmarks(scan_index))]
        state = "" if colon.is_applied(scan_index) else " Not applied yet: press Run again."
        return f"{study.position_name(scan_index)}: {', '.join(parts)}.{state}" if parts else ""

    def _arm(self) -> None:
        name, self._ordered = self.ui.toolBox.currentText, {}
        if self.ui.clickButton.checked:
            self.logic.clicks.arm(name, self._tools[name], once=name != _ORDER)
        elif self.logic.clicks.tool in self._tools:
            self.logic.clicks.disarm()

    def _order_next(self, scan_index: int, point_lps_mm: Point) -> None:
        self._ordered[scan_index] = (*self._ordered.get(scan_index, ()), point_lps_mm)
        self.logic.colon.set_landmarks(scan_index, piece_order_lps_mm=self._ordered[scan_index])

    def _get_leading_scan(self) -> int:
        return self.workstation.viewer.navigator.leader if self.workstation.viewer else 0

    def _edit_mask(self) -> None:
        self.logic.outlines.open_editor(self._get_leading_scan(), COLON_SEGMENT)

    def _reset(self) -> None:
        if desktop.confirm(
            "Drop every correction to the colon, and detect again? Your decisions on findings are kept."
        ):
            self.logic.colon.reset()

    def _run_with_files(self) -> None:
        request = self.workstation.last_request
        paths = [
            desktop.choose_file(f"The colon mask of scan {index + 1} (Cancel for none)")
            for index in range(len(request.scans) if request else 0)
        ]
        if not any(paths):
            raise Refusal("No mask was chosen, so nothing was run.")
        self.workstation.detect_again([{"mask": str(path)} if path else None for path in paths])
