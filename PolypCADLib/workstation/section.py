"""A part of the panel."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import qt

from PolypCADLib.workstation import desktop

if TYPE_CHECKING:
    from PolypCADLib.workstation.logic import Workstation
    from PolypCADLib.workstation.study import OpenStudy

GROUPS = ("Scans", "Detect", "Review", "Correct the colon", "Report", "Reader study", "Cohort")
"""The panel's collapsible groups, in working order."""


class Section:
    """The widgets of one .ui file, as attributes of `ui`. Subclasses connect them in `setup`."""

    ui_file: ClassVar[str]
    group: ClassVar[str]
    order: ClassVar[int] = 50
    """Its place within the group."""
    needs_study: ClassVar[bool] = False
    """If so, the section and its keys are disabled while no study is open."""

    def __init__(self, workstation: "Workstation") -> None:
        self.workstation = workstation
        self.widget, self.ui = desktop.load_ui(self.ui_file)
        self.keys: dict[str, Callable[[], None]] = {}
        """Shortcuts, which work while the module is selected."""

    def setup(self) -> None:
        """Connect the widgets."""

    def study_opened(self, study: "OpenStudy") -> None:
        """Connect to the study's events, and show it."""

    def study_closed(self, study: "OpenStudy") -> None:
        """Show nothing of it any more."""

    def cleanup(self) -> None:
        """Slicer is quitting, or reloading the module."""

    def on(self, widget: Any, signal: str, handler: Callable[..., Any]) -> None:
        """Connect a signal. The handler gets the arguments that the signature names; a Refusal becomes a message."""
        widget.connect(signal, self.workstation.guarded(handler))

    def on_click(self, button: Any, handler: Callable[[], Any], key: str = "") -> None:
        self.on(button, "clicked()", handler)
        if key:
            self.add_key(key, lambda: button.click(), button)

    def add_key(self, key: str, handler: Callable[[], Any], widget: Any = None) -> None:
        """Add a shortcut, and name it in the widget's tooltip."""
        self.keys[key] = self.workstation.guarded(handler)
        if widget:
            widget.toolTip = f"{widget.toolTip} Key: {key}"


@contextmanager
def silenced(*widgets: Any) -> Iterator[None]:
    """Change widgets without their signals."""
    were_blocked = [widget.blockSignals(True) for widget in widgets]
    try:
        yield
    finally:
        for widget, was_blocked in zip(widgets, were_blocked, strict=True):
            widget.blockSignals(was_blocked)


def fill_table(table: Any, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    with silenced(table):
        table.clear()
        table.rowCount, table.columnCount = len(rows), len(headers)
        table.setHorizontalHeaderLabels(list(headers))
        for row, cells in enumerate(rows):
            for column, text in enumerate(cells):
                table.setItem(row, column, qt.QTableWidgetItem(text))
        table.resizeColumnsToContents()
