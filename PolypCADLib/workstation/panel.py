"""The module's panel: a status line, and the sections in their groups."""

from typing import Any, TypeVar

from PolypCADLib.workstation import desktop, plugins
from PolypCADLib.workstation.detect_sections import DetectSection, ScansSection
from PolypCADLib.workstation.findings_section import FindingsSection
from PolypCADLib.workstation.logic import Workstation
from PolypCADLib.workstation.section import GROUPS, Section
from PolypCADLib.workstation.study import OpenStudy
from PolypCADLib.workstation.view_sections import CoverageSection, DisplaySection, FlightSection

SECTIONS = [ScansSection, DetectSection, FindingsSection, FlightSection, CoverageSection, DisplaySection]
PROBLEM_STYLE = "background: #fde7e7; color: #8a1111; padding: 6px;"
SomeSection = TypeVar("SomeSection", bound=Section)


class Panel:
    def __init__(self, workstation: Workstation) -> None:
        self.workstation = workstation
        self.widget, self.ui = desktop.load_ui("PolypCAD.ui")
        classes = SECTIONS + [each for plugin in plugins.load().values() for each in plugin.SECTIONS]
        classes.sort(key=lambda each: (GROUPS.index(each.group), each.order))
        self.sections = [each(workstation) for each in classes]
        self.groups: dict[str, Any] = {}
        for section in self.sections:
            if section.group not in self.groups:
                self.groups[section.group] = desktop.collapsible_group(section.group)
                self.widget.layout().addWidget(self.groups[section.group])
            self.groups[section.group].layout().addWidget(section.widget)
            section.setup()
        self.widget.layout().addStretch(1)
        self.section(ScansSection).chosen.connect(self.section(DetectSection).set_volumes)
        self._shortcuts = [
            (section, desktop.add_shortcut(key, action))
            for section in self.sections
            for key, action in section.keys.items()
        ]
        self._entered = False
        self.ui.cancelButton.connect("clicked()", workstation.cancel)
        workstation.said.connect(self._show_message)
        workstation.progressed.connect(self._show_progress)
        workstation.busy_changed.connect(self._show_busy)
        workstation.study_opened.connect(self._on_opened)
        workstation.study_closed.connect(self._on_closed)
        self._show_message("", False)
        self._show_busy()
        self._expand("Scans", "Detect")
        self._enable(False)
        if workstation.study and not workstation.loading:
            self._on_opened(workstation.study)

    def section(self, kind: type[SomeSection]) -> SomeSection:
        return next(section for section in self.sections if isinstance(section, kind))

    def enter(self) -> None:
        self._entered = True
        self._enable(self._has_study)
        if not self.workstation.loading:
            if self.workstation.viewer:
                self.workstation.viewer.set_display()  # another module may have put its own volume in our views
            self.workstation.reopen_saved_study()

    def exit(self) -> None:
        self._entered = False
        self._enable(self._has_study)
        if self.workstation.viewer:
            self.workstation.viewer.navigator.pause()

    def cleanup(self) -> None:
        self.workstation.shut_down()
        for section in self.sections:
            section.cleanup()
        for _, shortcut in self._shortcuts:
            shortcut.enabled = False
            shortcut.deleteLater()

    def _on_opened(self, study: OpenStudy) -> None:
        if self.groups["Review"].collapsed:
            self._expand("Review", keep=GROUPS[2:])
        self._enable(True)
        for section in self.sections:
            section.study_opened(study)

    def _on_closed(self, study: OpenStudy) -> None:
        if self._has_study:
            for section in self.sections:
                section.study_closed(study)
        self._enable(False)

    def _expand(self, *titles: str, keep: tuple[str, ...] = ()) -> None:
        for title, group in self.groups.items():
            if title in titles or title not in keep:
                group.collapsed = title not in titles

    def _enable(self, has_study: bool) -> None:
        self._has_study = has_study
        for section in self.sections:
            section.widget.enabled = has_study or not section.needs_study
        for section, shortcut in self._shortcuts:
            shortcut.enabled = self._entered and (has_study or not section.needs_study)

    def _show_message(self, text: str, problem: bool) -> None:
        self.ui.messageLabel.text = text
        self.ui.messageLabel.styleSheet = PROBLEM_STYLE if problem else ""
        self.ui.messageLabel.visible = bool(text)

    def _show_progress(self, done: float, step: str) -> None:
        self.ui.progressBar.value = round(100 * done)
        self.ui.stepLabel.text = step

    def _show_busy(self) -> None:
        self.ui.progressRow.visible = self.workstation.busy
        self._show_progress(0, "Starting")
