"""Takes one reader through the cases of a reader study."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import qt

from PolypCADLib.errors import Refusal
from PolypCADLib.results.reads import cases_in_order, unread
from PolypCADLib.results.review import CONCURRENT, STUDY_MODES
from PolypCADLib.workstation.jobs import Job
from PolypCADLib.workstation.study import OpenStudy

if TYPE_CHECKING:
    from PolypCADLib.workstation.review.logic import ReviewLogic

_SAVE_TIME_MS = 20_000
"""A crash loses at most this much of the reading time."""


@dataclass(frozen=True)
class Plan:
    reader: str
    mode: str
    cases: list[Path]


class ReaderStudy:
    """While there is a plan, whatever study is opened is read in its mode."""

    def __init__(self, logic: "ReviewLogic") -> None:
        self.plan: Plan | None = None
        self._logic = logic
        self._timer = qt.QTimer()
        self._timer.interval = _SAVE_TIME_MS
        self._timer.connect("timeout()", logic.guarded(lambda: self._run_clock(True)))

    def start(self, cases: Path | str, reader: str, mode: str, seed: int = 1) -> Job | None:
        """Open the reader's first unfinished case. None means that all are read."""
        if not reader.strip() or mode not in STUDY_MODES:
            raise Refusal(f"Give the reader a name, and choose a mode: {', '.join(STUDY_MODES)}.")
        self._logic.workstation.check_not_loading()
        self.plan = Plan(reader, mode, cases_in_order(Path(cases).absolute(), reader, mode, seed))
        return self._open_next()

    def stop(self) -> None:
        self._logic.workstation.check_not_loading()
        self.plan = None
        self._logic.workstation.close_study()
        self._logic.changed()

    def finish(self) -> Job | None:
        """End the pass: show the marks to a second reader, or else go on to the next case."""
        with self._logic.editing() as work:
            work.finish()
        if work.review.finished:
            return self._open_next()
        self._logic.study.set_blinded(False)
        self._logic.changed()
        return None

    def study_opened(self, study: OpenStudy) -> None:
        self._run_clock(True)
        self._timer.start()

    def study_closed(self) -> None:
        self._timer.stop()
        self._run_clock(False)

    def _run_clock(self, running: bool) -> None:
        if self._logic.work:
            self._logic.work.run_clock(running)

    def _open_next(self) -> Job | None:
        workstation, plan = self._logic.workstation, self.plan
        workstation.close_study()
        self._logic.changed()
        if plan and (left := unread(plan.cases, plan.reader, plan.mode)):
            return workstation.open_result(left[0], blinded=plan.mode != CONCURRENT)
        self.stop()
        workstation.say("Every case is read." if plan else "The read is finished.")
        return None
