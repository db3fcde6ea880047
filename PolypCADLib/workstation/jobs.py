"""Work that goes on while Slicer's event loop runs. There are no threads: they starve in Slicer's process."""

import logging
import time
from collections.abc import Callable, Generator
from typing import Any

import qt
import slicer

from PolypCADLib.errors import Refusal
from PolypCADLib.problems import EXPECTED
from PolypCADLib.workstation.events import Event


class Cancelled(Refusal):
    def __init__(self) -> None:
        super().__init__("Cancelled.")


class Job:
    """Work that ends with a result or an error."""

    def __init__(self, stop: Callable[["Job"], None]) -> None:
        self.finished = False
        self.result: Any = None
        self.error: Exception | None = None
        self.progressed = Event()
        """With the share that is done, and the step."""
        self._ended, self._stop = Event(), stop

    def then(self, done: Callable[[Any], Any] | None = None, failed: Callable[[Exception], Any] | None = None) -> "Job":
        """Call `done` with the result or `failed` with the error: when the job ends, or now if it has."""

        def tell() -> None:
            if listener := failed if self.error else done:
                listener(self.error or self.result)

        if self.finished:
            tell()
        else:
            self._ended.connect(tell)
        return self

    def wait(self) -> Any:
        """Keep the application running until the job ends. Return its result or raise its error."""
        while not self.finished:
            slicer.app.processEvents()
            time.sleep(0.002)
        if self.error:
            raise self.error
        return self.result

    def cancel(self) -> None:
        if not self.finished:
            self._stop(self)
            self.end(error=Cancelled())

    def end(self, result: Any = None, error: Exception | None = None) -> None:
        if not self.finished:
            self.finished, self.result, self.error = True, result, error
            self._ended()


Steps = Generator[Job | tuple[float, str] | None, Any, Any]
"""Yields a Job to get its result, or else (share done, step) or None to let the event loop run."""


class SteppedJob(Job):
    """Runs a generator, one step at each turn of the event loop. Cancelling closes it, so `with` blocks clean up."""

    def __init__(self, steps: Steps) -> None:
        super().__init__(lambda _: self._abandon())
        self._steps = steps
        self._awaited: Job | None = None
        self._schedule()

    def _schedule(self, _: Any = None) -> None:
        qt.QTimer.singleShot(0, self._step)

    def _step(self) -> None:
        if self.finished:
            return
        awaited, self._awaited = self._awaited, None
        try:
            if awaited and awaited.error:
                yielded = self._steps.throw(awaited.error)
            else:
                yielded = self._steps.send(awaited.result if awaited else None)
        except StopIteration as stop:
            self.end(stop.value)
        except Exception as error:
            if not isinstance(error, EXPECTED):
                logging.exception("PolypCAD failed")
            self.end(error=error)
        else:
            self._follow(yielded)

    def _follow(self, yielded: Job | tuple[float, str] | None) -> None:
        if isinstance(yielded, Job):
            self._awaited = yielded
            yielded.progressed.connect(self.progressed)
            yielded.then(self._schedule, self._schedule)
        else:
            self._schedule()
            if yielded:
                self.progressed(*yielded)
        if self.finished:  # cancelled from within the step, as while a dialog was open
            self._abandon()

    def _abandon(self) -> None:
        if self._awaited:
            self._awaited.cancel()
        if not self._steps.gi_running:  # type: ignore[attr-defined]
            self._steps.close()
