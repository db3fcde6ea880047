"""Clicks and drags in a view that none of Slicer's own tools has taken."""

from collections.abc import Callable
from typing import Any

from PolypCADLib.workstation.events import Observers

AFTER_SLICER = -1.0
"""Markups and Segment Editor come first, and end the events that they use."""
DRAG_PIXELS = 4


class Mouse:
    def __init__(
        self,
        interactor: Any,
        observers: Observers,
        clicked: Callable[[int, int], None],
        dragged: Callable[[int, int], None] = lambda right, up: None,
    ) -> None:
        self._interactor, self._clicked, self._dragged = interactor, clicked, dragged
        self._last: tuple[int, int] | None = None
        self._dragging = False
        observers.add(interactor, "LeftButtonPressEvent", self._press, AFTER_SLICER)
        observers.add(interactor, "MouseMoveEvent", self._move, AFTER_SLICER)
        observers.add(interactor, "LeftButtonReleaseEvent", self._release, AFTER_SLICER)

    def _press(self) -> None:
        self._last, self._dragging = self._interactor.GetEventPosition(), False

    def _move(self) -> None:
        if self._last is None:
            return
        x, y = self._interactor.GetEventPosition()
        right, up = x - self._last[0], y - self._last[1]
        if self._dragging or abs(right) + abs(up) > DRAG_PIXELS:
            self._last, self._dragging = (x, y), True
            self._dragged(right, up)

    def _release(self) -> None:
        pressed_at, self._last = self._last, None
        if pressed_at is not None and not self._dragging:
            self._clicked(*pressed_at)
