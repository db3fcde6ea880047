"""Slicer's end of the worker process."""

import json
import logging
import os
from collections import deque
from pathlib import Path
from typing import Any

import qt

from PolypCADLib.errors import Refusal
from PolypCADLib.process_tree import kill_process_tree
from PolypCADLib.workstation import ROOT, desktop, packages
from PolypCADLib.workstation.jobs import Cancelled, Job, SteppedJob, Steps
from PolypCADLib.workstation.scratch import temporary_folder


class Worker:
    """One process that starts with its first job, does jobs in turn, and stays alive between them."""

    def __init__(self) -> None:
        self.wheels: Path | None = None
        """A folder to install the packages from, in place of the internet."""
        self.pid: int | None = None
        """Of the Python under Slicer's launcher."""
        self._process: Any = None
        self._retired: Any = None
        self._unread = self._last_output = b""
        self._queue: deque[tuple[Job, str]] = deque()
        self._installation: Job | None = None

    @property
    def started(self) -> bool:
        return self._process is not None

    def call(self, name: str, **arguments: Any) -> Job:
        """Run "module.function" of PolypCADLib.worker. The first call offers to install the worker's packages."""
        if packages.private_folder().is_dir():
            return self._submit(name, arguments)
        return SteppedJob(self._installing_then(name, arguments))

    def install(self, ask: bool = True) -> Job:
        """Install the worker's packages, unless they are there."""
        if self._installation is None or self._installation.finished:
            self._installation = SteppedJob(self._installing(ask))
        return self._installation

    def stop(self) -> None:
        """End the process, and cancel the jobs that it had."""
        abandoned, self._queue = self._queue, deque()
        self._kill()
        for job, _ in abandoned:
            job.end(error=Cancelled())

    def _installing_then(self, name: str, arguments: dict[str, Any]) -> Steps:
        yield self.install()
        return (yield self._submit(name, arguments))

    def _installing(self, ask: bool) -> Steps:
        folder, requirements = packages.private_folder(), packages.requirements()
        if folder.is_dir():
            return
        if ask and not desktop.confirm(
            f"PolypCAD needs to install Python packages (about 700 MB) from {self.wheels or 'the internet'} into "
            f"{folder}. Slicer's own packages stay as they are.\n\n{', '.join(requirements)}\n\nInstall them now?"
        ):
            raise Refusal("Nothing was installed. Detection needs the worker's packages: try again to install them.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with temporary_folder(folder.parent) as scratch:
            places = {"staging": scratch / "new", "folder": folder, "wheels": self.wheels}
            yield self._submit("packages.install", {"requirements": requirements, **places})

    def _submit(self, name: str, arguments: dict[str, Any]) -> Job:
        job = Job(self._withdraw)
        self._queue.append((job, json.dumps({"job": name, "arguments": arguments}, default=os.fspath) + "\n"))
        if len(self._queue) == 1:
            self._send_next()
        return job

    def _withdraw(self, job: Job) -> None:
        running = job is self._queue[0][0]
        self._queue = deque(each for each in self._queue if each[0] is not job)
        if running:
            self._kill()
            self._send_next()

    def _send_next(self) -> None:
        if self._queue and self._process is None:
            self._start()
        if self._queue and self._process is not None:  # on Windows a failure to start is reported at once
            self._process.write(qt.QByteArray(self._queue[0][1].encode()))

    def _start(self) -> None:
        self._unread = self._last_output = b""
        process = self._process = qt.QProcess()
        process.connect("readyReadStandardOutput()", self._read_messages)
        process.connect("readyReadStandardError()", self._read_output)
        process.connect("finished(int,QProcess::ExitStatus)", self._on_death)
        process.connect("errorOccurred(QProcess::ProcessError)", self._on_death)
        script = ROOT / "PolypCADLib" / "worker" / "__main__.py"
        process.start(desktop.python_launcher(), [str(script), str(packages.private_folder())])

    def _read_output(self) -> None:
        self._last_output = (self._last_output + self._process.readAllStandardError().data())[-4000:]

    def _read_messages(self) -> None:
        process = self._process
        self._unread += process.readAllStandardOutput().data()
        while process is self._process and b"\n" in self._unread:
            line, self._unread = self._unread.split(b"\n", 1)
            if line.startswith(b"{"):  # the launcher may print too
                self._take(json.loads(line))

    def _take(self, message: dict[str, Any]) -> None:
        if "pid" in message:
            self.pid = message["pid"]
        elif "progress" in message:
            self._queue[0][0].progressed(*message["progress"])
        else:
            if "log" in message:
                logging.error(message["log"])
            self._end_job(message.get("result"), Refusal(message["error"]) if "error" in message else None)

    def _end_job(self, result: Any, error: Refusal | None) -> None:
        job, _ = self._queue.popleft()
        self._send_next()
        job.end(result, error)

    def _on_death(self) -> None:
        self._read_output()
        logging.warning("PolypCAD's worker stopped.\n%s", self._last_output.decode(errors="replace"))
        if self.pid:
            reason = "stopped unexpectedly, perhaps for lack of memory. Earlier results are unchanged. Try again."
        else:
            reason = f"could not be started ({self._process.errorString()}). Check that PythonSlicer runs."
        self._kill(died=True)
        if self._queue:
            self._end_job(None, Refusal(f"The worker process {reason} Slicer's error log has its last output."))

    def _kill(self, died: bool = False) -> None:
        """Killing the launcher would leave its Python running. One that has not yet said its pid ends with its pipe."""
        process, pid, self._process, self.pid = self._process, self.pid, None, None
        if process is None:
            return
        process.blockSignals(True)
        process.closeWriteChannel()
        if pid and not (died and os.name == "nt"):  # Windows soon gives a dead process's number to another
            kill_process_tree(pid)
        if not process.waitForFinished(300):
            process.kill()
            process.waitForFinished(100)
        self._retired = process  # PythonQt would delete it at once, perhaps inside its own signal
