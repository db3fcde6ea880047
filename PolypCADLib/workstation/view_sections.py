"""The panel's controls for the flight, the coverage and the display."""

from functools import partial
from typing import Any

import qt

from PolypCADLib.results.places import segment_at
from PolypCADLib.workstation import layers, layouts
from PolypCADLib.workstation.coverage import Patch
from PolypCADLib.workstation.navigator import Navigator
from PolypCADLib.workstation.section import Section, silenced
from PolypCADLib.workstation.study import OpenStudy
from PolypCADLib.workstation.viewer import Viewer

STEP_MM = 3
COVERAGE_PERIOD_MS = 500


class ViewSection(Section):
    group, needs_study = "Review", True

    @property
    def viewer(self) -> Viewer:
        assert self.workstation.viewer is not None
        return self.workstation.viewer

    @property
    def navigator(self) -> Navigator:
        return self.viewer.navigator

    def study_opened(self, study: OpenStudy) -> None:
        if self.workstation.viewer:
            self.viewer_opened()
        else:
            self.widget.enabled = False

    def viewer_opened(self) -> None:
        """Connect to the viewer's events, and show its state."""


class FlightSection(ViewSection):
    ui_file, order = "Flight.ui", 60

    def setup(self) -> None:
        ui = self.ui
        self.on_click(ui.playButton, self._play_or_pause, "Space")
        self.on_click(ui.turnButton, lambda: self.navigator.turn_round(), "U")
        self.on_click(ui.aheadButton, lambda: self.navigator.look_ahead(), "0")
        self.on(ui.positionBox, "activated(int)", lambda index: self.navigator.lead_with(index))
        self.on(ui.pathSlider, "valueChanged(int)", lambda along_mm: self.navigator.move_to(along_mm))
        self.on(ui.pathSlider, "sliderPressed()", lambda: self.navigator.pause())
        self.on(ui.speedBox, "valueChanged(int)", self._set_speed)
        self.add_key("O", self._next_position, ui.positionBox)
        self.add_key(".", lambda: self.navigator.step(STEP_MM))
        self.add_key(",", lambda: self.navigator.step(-STEP_MM))
        self.add_key("]", lambda: ui.speedBox.stepUp())
        self.add_key("[", lambda: ui.speedBox.stepDown())

    def viewer_opened(self) -> None:
        study = self.navigator.study
        self.ui.positionBox.clear()
        self.ui.positionBox.addItems([study.position_name(index) for index in range(len(study.cts))])
        self._set_speed(self.ui.speedBox.value)
        self.navigator.moved.connect(self._show)
        self.navigator.playing_changed.connect(self._show)
        self._show()

    def study_closed(self, study: OpenStudy) -> None:
        self.ui.placeLabel.text = ""

    def _play_or_pause(self) -> None:
        if self.navigator.playing:
            self.navigator.pause()
        else:
            self.viewer.bring_back_layout()
            self.navigator.play()

    def _set_speed(self, speed_mm_per_s: int) -> None:
        self.navigator.speed_mm_per_s = speed_mm_per_s

    def _next_position(self) -> None:
        self.navigator.lead_with((self.navigator.leader + 1) % len(self.navigator.paths))

    def _show(self) -> None:
        navigator, ui = self.navigator, self.ui
        leader = navigator.leader
        ui.playButton.text = "Pause" if navigator.playing else "Play"
        ui.turnButton.text = "To cecum" if navigator.direction > 0 else "To anus"
        ui.positionBox.currentIndex = leader
        ui.placeLabel.text = f"{navigator.describe(leader)}. {navigator.notice}"
        if not ui.pathSlider.sliderDown:
            with silenced(ui.pathSlider):
                ui.pathSlider.maximum = round(float(navigator.paths[leader].along_mm[-1]))
                ui.pathSlider.value = round(navigator.along_mm[leader])


class CoverageSection(ViewSection):
    ui_file, order = "Coverage.ui", 70

    def setup(self) -> None:
        self._patches: list[tuple[int, Patch]] = []
        self._timer = qt.QTimer()
        self._timer.interval = COVERAGE_PERIOD_MS
        self.on(self._timer, "timeout()", self.show_shares)
        self.on_click(self.ui.findUnseenButton, self._list_patches)
        self.on_click(self.ui.nextUnseenButton, self._visit_next, "H")
        self.on(self.ui.unseenList, "currentRowChanged(int)", self._visit)
        self._show_patches([])

    def viewer_opened(self) -> None:
        self._timer.start()
        self.show_shares()

    def study_closed(self, study: OpenStudy) -> None:
        self._timer.stop()
        self._show_patches([])
        self.ui.coverageLabel.text = ""

    def show_shares(self) -> None:
        viewer = self.viewer
        # Rounded down, so that 100% means all of it.
        shares = [
            f"{viewer.study.position_name(index)} {int(1000 * coverage.share + 1e-3) / 10:.1f}%"
            for index, coverage in enumerate(viewer.coverage)
        ]
        paused = "" if viewer.display.rendering == layers.SURFACE else " (counted only in surface rendering)"
        self.ui.coverageLabel.text = f"Wall seen: {', '.join(shares)}{paused}"

    def _list_patches(self) -> None:
        leader = self.navigator.leader
        self._show_patches([(leader, patch) for patch in self.viewer.coverage[leader].unseen_patches()])
        self.workstation.say("" if self._patches else "No unseen patch is large enough to hold a 6 mm polyp.")

    def _show_patches(self, patches: list[tuple[int, Patch]]) -> None:
        self._patches = patches
        with silenced(self.ui.unseenList):
            self.ui.unseenList.clear()
            self.ui.unseenList.addItems([self._describe(*each) for each in patches])
        self.ui.unseenList.visible = bool(patches)

    def _describe(self, scan_index: int, patch: Patch) -> str:
        study = self.viewer.study
        segment = segment_at(study.result.scans[scan_index].anatomy, patch.along_mm)
        place = f"{study.position_name(scan_index)}: {segment}, {patch.along_mm / 10:.0f} cm"
        return f"{place}, {patch.area_mm2:.0f} mm²"

    def _visit_next(self) -> None:
        row = self.ui.unseenList.currentRow + 1
        if row >= len(self._patches) or self._patches[row][0] != self.navigator.leader:
            self._list_patches()
            row = 0
        if self._patches:
            self.ui.unseenList.currentRow = row

    def _visit(self, row: int) -> None:
        if row >= 0:
            scan_index, patch = self._patches[row]
            self.viewer.study.go_to(scan_index, patch.center_lps_mm, patch.normal_lps)


class DisplaySection(ViewSection):
    ui_file, order = "Display.ui", 80

    def setup(self) -> None:
        ui = self.ui
        self._lists = {
            "layout": (ui.layoutBox, layouts.LAYOUTS, "L"),
            "window": (ui.windowBox, layers.WINDOWS, "W"),
            "rendering": (ui.renderingBox, layers.RENDERINGS, "E"),
            "overlay": (ui.overlayBox, layers.OVERLAYS, "K"),
        }
        self._switches = {
            "cleansing": (ui.cleansingBox, "C"),
            "paint": (ui.paintBox, "Q"),
            "tint_seen": (ui.tintBox, ""),
        }
        for name, (box, choices, key) in self._lists.items():
            box.addItems(list(choices))
            self.on(box, "activated(int)", partial(self._choose, name, box))
            self.add_key(key, partial(self._choose_next, name, box), box)
        for name, (box, key) in self._switches.items():
            self.on_click(box, partial(self._switch, name, box), key)

    def viewer_opened(self) -> None:
        self.viewer.display_changed.connect(self._show)
        self._show()

    def _choose(self, name: str, box: Any, index: int) -> None:
        self.viewer.set_display(**{name: box.itemText(index)})

    def _choose_next(self, name: str, box: Any) -> None:
        if box.enabled:
            self._choose(name, box, (box.currentIndex + 1) % box.count)

    def _switch(self, name: str, box: Any) -> None:
        self.viewer.set_display(**{name: box.checked})

    def _show(self) -> None:
        for name, (box, _, _) in self._lists.items():
            box.currentIndex = box.findText(getattr(self.viewer.display, name))
        for name, (box, _) in self._switches.items():
            box.checked = getattr(self.viewer.display, name)
        self.ui.overlayBox.enabled = not self.viewer.study.blinded
