"""What a click in a view does. One tool has the clicks at a time."""

from collections.abc import Callable
from typing import Any

from PolypCADLib.results.findings import Point
from PolypCADLib.workstation.events import Event


class Clicks:
    def __init__(self) -> None:
        self.tool = ""
        self.changed = Event()
        self._action: Callable[[int, Point], Any] | None = None
        self._once = True

    def arm(self, tool: str, action: Callable[[int, Point], Any] | None, once: bool = True) -> None:
        """Give the next click, or every click, to `action` with the scan's index and the LPS point."""
        self.tool, self._action, self._once = tool, action, once
        self.changed()

    def disarm(self) -> None:
        self.arm("", None)

    def take(self, scan_index: int, point_lps_mm: Point) -> None:
        if action := self._action:
            if self._once:
                self.disarm()
            action(scan_index, point_lps_mm)
