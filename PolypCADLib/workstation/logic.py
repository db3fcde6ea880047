"""What the panel does, without its widgets. `PolypCADLogic` offers it to Slicer's Python console."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import qt
import slicer

from PolypCADLib.errors import Refusal
from PolypCADLib.problems import EXPECTED, message_for
from PolypCADLib.results.ct_copies import ct_copy_path, write_ct_copy
from PolypCADLib.results.folder import find_ct, read_result
from PolypCADLib.results.options import Options
from PolypCADLib.results.study import ScanResult
from PolypCADLib.scans.scan import MOST_POSITIONS
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation import desktop, layouts, nodes, packages, plugins, saved_scene
from PolypCADLib.workstation.detection import Request, detecting, usual_output
from PolypCADLib.workstation.events import Event, Observers
from PolypCADLib.workstation.jobs import Cancelled, Job, SteppedJob, Steps
from PolypCADLib.workstation.navigator import Navigator
from PolypCADLib.workstation.study import OpenStudy
from PolypCADLib.workstation.viewer import Display, Viewer
from PolypCADLib.workstation.wall import Wall
from PolypCADLib.workstation.worker import Worker


class Workstation:
    """Methods that take time return a Job at once. Call its `wait()` to get the result."""

    _shared: ClassVar["Workstation | None"] = None

    @classmethod
    def shared(cls) -> "Workstation":
        """The panel and the console work on one study, with one worker."""
        cls._shared = cls._shared or cls()
        return cls._shared

    def __init__(self) -> None:
        self.worker = Worker()
        self.study: OpenStudy | None = None
        self.positions: list[nodes.PositionNodes] = []
        self.viewer: Viewer | None = None
        """None also when Slicer runs without its main window."""
        self.last_request: Request | None = None
        """Kept even if it was refused, so that it can run again with a corrected colon."""
        self.study_request: Request | None = None
        """What repeats the open study. The last request may be another patient's, if it was refused or cancelled."""
        self.choose_ct: Callable[[str], Path | None] = lambda problem: None
        """Asked where a result's CT has gone."""
        self.get_reader: Callable[[], str | None] = lambda: None
        """Whose corrections to the colon a detection uses."""
        self.study_loaded = Event()
        """With the OpenStudy, before anything of it is shown: the time to set its `review` or `blinded`."""
        self.study_opened, self.study_closed = Event(), Event()
        """With the OpenStudy. Its nodes exist during both."""
        self.said, self.progressed, self.busy_changed = Event(), Event(), Event()
        self._model: Path | None = None
        self._jobs: list[Job] = []
        self._loading: Job | None = None
        self._display, self._observers = Display(), Observers()
        self._observers.add(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent, self._on_scene_closing)
        self._observers.add(slicer.mrmlScene, slicer.mrmlScene.EndImportEvent, self.reopen_saved_study)
        self._observers.add(slicer.mrmlScene, slicer.mrmlScene.EndCloseEvent, self._on_scene_closed)
        for name, plugin in plugins.load().items():
            setattr(self, name, plugin.Logic(self))

    def detect(
        self,
        scans: Sequence[Any],
        output: Path | str | None = None,
        *,
        model: Path | str | None = None,
        options: Options = Options(),
        corrections: Sequence[dict[str, Any] | None] = (),
    ) -> Job:
        """Find polyps in one to three volume nodes or paths, and open the result. The job gives the OpenStudy.

        A scan's correction is None or has "mask" (a file) and "landmarks" (a Landmarks), either of them optional.
        What it omits is kept from the corrections that `output` already holds for that scan.
        """
        if not 1 <= len(scans) <= MOST_POSITIONS:
            raise Refusal("Choose one to three CT volumes: one for each position of one patient.")
        folder = Path(output).expanduser() if output else usual_output(scans)
        request = Request(list(scans), folder.absolute(), Path(model).absolute() if model else None, options)
        return self._load(self._detecting(replace(request, corrections=corrections)))

    def detect_again(self, corrections: Sequence[dict[str, Any] | None] = (), request: Request | None = None) -> Job:
        """Repeat a detection into the same folder: by default the last one, or the one that made the open study.

        `corrections` is as for `detect`, but an empty sequence returns to the automatic colon.
        """
        if (request := request or self.last_request) is None:
            raise Refusal("There is no detection to repeat. Choose the scans, and press Run.")
        request = replace(request, corrections=corrections, keep_corrections=bool(corrections))
        return self._load(self._detecting(request))

    def use_model(self, model: Path | None) -> None:
        """For repeating a detection: a result folder records its model's hash, and not where the model is."""
        self._model = model
        self.last_request = self.last_request and replace(self.last_request, model=model)
        self.study_request = self.study_request and replace(self.study_request, model=model)

    def open_result(self, folder: Path | str, blinded: bool = False) -> Job:
        """Show a result folder. The job gives the OpenStudy."""
        return self._load(self._opening(Path(folder).expanduser().absolute(), blinded))

    def open_demo(self, folder: Path | str | None = None) -> Job:
        """Simulate a patient, detect, and open the result."""
        return self._load(self._demonstrating(Path(folder or desktop.documents_folder() / "demo")))

    def reopen_saved_study(self) -> Job | None:
        """Take up the study whose nodes a saved scene has brought."""
        cts = saved_scene.saved_cts([position.ct for position in self.positions])
        if self._loading and cts:
            self._loading.cancel()
        return self._load(self._reopening(cts)) if cts else None

    def close_study(self) -> None:
        """Remove the study's nodes, and return to Slicer's own layout."""
        self._close()
        layouts.leave_reading_layout()

    def prepare(self) -> None:
        """Let the worker import its packages while the user is still choosing."""
        if packages.private_folder().is_dir() and not self.worker.started:
            self.worker.call("detection.prepare")

    def run(self, name: str, **arguments: Any) -> Job:
        """Give the worker a job, and track it."""
        return self.track(self.worker.call(name, **arguments))

    def track(self, job: Job) -> Job:
        """Let the panel show a job's progress and its error, and cancel it."""

        def ended(_: Any) -> None:
            self._jobs.remove(job)
            self.busy_changed()
            if job.error:
                self.say(message_for(job.error), problem=not isinstance(job.error, Cancelled))

        self._jobs.append(job)
        self.say("")
        self.busy_changed()
        job.progressed.connect(self.progressed)
        return job.then(ended, ended)

    def say(self, text: str, problem: bool = False) -> None:
        """Show a message at the top of the panel."""
        self.said(text, problem)

    def guarded(self, action: Callable[..., Any]) -> Callable[..., None]:
        """For signals, observers and timers: a refusal becomes the panel's message."""

        def call(*arguments: Any) -> None:
            try:
                action(*arguments)
            except EXPECTED as error:
                self.say(message_for(error), problem=True)

        return call

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    @property
    def loading(self) -> bool:
        return self._loading is not None and not self._loading.finished

    def check_not_loading(self) -> None:
        if self.loading:
            raise Refusal("A study is still being detected or opened. Wait for it, or press Cancel.")

    def cancel(self) -> None:
        if self.busy:
            for job in reversed(list(self._jobs)):
                job.cancel()
            self.worker.stop()

    def shut_down(self) -> None:
        self.cancel()
        self._close()
        self.worker.stop()  # last, since removing volumes changes the selectors, which prepare the worker
        self._observers.clear()
        Workstation._shared = None

    def _on_scene_closing(self) -> None:
        if self._loading:
            self._loading.cancel()
        self.last_request = None
        self._close()

    def _on_scene_closed(self) -> None:
        """Slicer restores its layout only after this event."""
        qt.QTimer.singleShot(0, lambda: None if self.study or self.loading else layouts.leave_reading_layout())

    def _close(self) -> None:
        if self.study:
            self.study_closed(self.study)
        if self.viewer:
            self.viewer.release()
            self._display = self.viewer.display
        self.study, self.study_request, self.viewer, self.positions = None, None, None, []
        if not slicer.mrmlScene.IsClosing():
            nodes.remove_study_nodes()

    def _load(self, steps: Steps) -> Job:
        self.check_not_loading()
        self._loading = SteppedJob(steps)
        return self.track(self._loading)

    def _demonstrating(self, folder: Path) -> Steps:
        demo = yield self.worker.call("detection.write_demo", folder=folder / "scans")
        return (yield from self._detecting(Request(demo["scans"], folder / "result", None, Options())))

    def _detecting(self, request: Request) -> Steps:
        self.last_request = request
        blinded = bool(self.study and self.study.folder == request.output and self.study.blinded)
        sources = {position.ct: position.scan.source for position in self.positions}
        voxels = yield from detecting(self.worker, request, sources, self.get_reader())
        return (yield from self._opening(request.output, blinded, voxels, request))

    def _reopening(self, cts: list[Any]) -> Steps:
        seen = saved_scene.saved_coverage([position.wall for position in self.positions])
        study = yield from self._opening(saved_scene.folder_of(cts), bool(cts[0].GetAttribute(nodes.BLINDED)))
        for position, coverage in zip(self.positions, self.viewer.coverage if self.viewer else (), strict=False):
            if len(seen.get(position.wall.GetName(), ())) == len(coverage.seen):
                coverage.seen |= seen[position.wall.GetName()]
        return study

    def _opening(
        self, folder: Path, blinded: bool, voxels: Sequence[np.ndarray] = (), request: Request | None = None
    ) -> Steps:
        yield 0.0, "Opening the result"
        result = read_result(folder)
        cts, walls = [], []
        for index, scan in enumerate(result.scans):
            yield 0.1 + 0.6 * index / len(result.scans), "Reading the CT"
            cts.append(Volume(voxels[index] if voxels else self._voxels_of(folder, index, scan), scan.grid))
            yield None
            walls.append(Wall(scan))
        yield 0.7, "Building the views"
        self._close()
        study = OpenStudy(folder, result, cts, blinded)
        try:
            yield from self._showing(study, walls)
        except BaseException:
            self._close()
            raise
        scans = [position.ct for position in self.positions]
        if request is None:
            chosen = {name: value for name, value in result.options.items() if name in vars(Options())}
            request = Request(scans, folder, self._model, Options(**chosen))
        self.last_request = self.study_request = replace(request, scans=scans)
        self.study_opened(study)
        return study

    def _showing(self, study: OpenStudy, walls: list[Wall]) -> Steps:
        self.study_loaded(study)
        self.study, item = study, nodes.add_study_item(study)
        for index, wall in enumerate(walls):
            self.positions.append(nodes.PositionNodes(study, index, wall, item))
            study.marks_changed.connect(self.positions[-1].show_marks)
            yield None
        if desktop.has_views():
            self.viewer = Viewer(Navigator(study, walls), self.positions, self._display)
            yield None
            yield from self.viewer.starting()
        study.blinding_changed.connect(lambda: saved_scene.carry_result(study))
        saved_scene.carry_result(study)
        study.refresh()

    def _voxels_of(self, folder: Path, index: int, scan: ScanResult) -> np.ndarray:
        voxels, copy = saved_scene.voxels_in_scene(scan.checksum), ct_copy_path(folder, scan.checksum)
        if voxels is not None:
            if not (copy.exists() or (scan.source.path and scan.source.path.exists())):
                with suppress(OSError):  # outlining and reports need a file, but looking does not
                    write_ct_copy(Volume(voxels, scan.grid), copy)
            return voxels
        try:
            return find_ct(folder, index).ct.values
        except Refusal as refusal:
            if (path := self.choose_ct(str(refusal))) is None:
                raise
        return find_ct(folder, index, path).ct.values
