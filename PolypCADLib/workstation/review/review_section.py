"""What the review's parts of the panel have in common."""

from typing import Any

from PolypCADLib.results.reviewing import Reviewing
from PolypCADLib.workstation.review.logic import ReviewLogic
from PolypCADLib.workstation.section import Section, silenced


class ReviewSection(Section):
    """Its widgets are filled from the review alone, so a refused edit cannot stay on the screen."""

    needs_study = True

    @property
    def logic(self) -> ReviewLogic:
        return vars(self.workstation)["review"]

    def setup(self) -> None:
        self.connect_widgets()
        self.logic.changed.connect(self.refresh)
        self.logic.clicks.changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        with silenced(*(widget for name, widget in vars(self.ui).items() if not name.startswith(("qt_", "_q_")))):
            self.show(self.logic.work if self.workstation.study else None)

    def connect_widgets(self) -> None:
        """Fill the lists, and connect the signals."""

    def show(self, work: Reviewing | None) -> None:
        """Put the review's state into the widgets."""

    def set(self, **changes: Any) -> None:
        """Change fields of the review. Leaving a text field as it was is no edit."""
        with self.logic.editing() as work:
            if any(getattr(work.review, name) != value for name, value in changes.items()):
                work.set(**changes)


def select_text(box: Any, text: str) -> None:
    """The first item stands for a text that is not in the list."""
    box.currentIndex = max(box.findText(text), 0)


def chosen_text(box: Any) -> str:
    """Of a list whose first item stands for no choice."""
    return box.currentText if box.currentIndex > 0 else ""


def show_confidence(box: Any, confidence: int | None) -> None:
    box.value = box.minimum if confidence is None else confidence


def confidence_of(value: int) -> int | None:
    return None if value < 0 else value
