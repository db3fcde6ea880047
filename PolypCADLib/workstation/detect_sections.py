"""The panel's Scans and Detect sections."""

from pathlib import Path
from typing import Any

import slicer
import vtk

from PolypCADLib.results.options import CHOICES, Options
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.events import Event
from PolypCADLib.workstation.nodes import RESULT_FOLDER
from PolypCADLib.workstation.section import Section
from PolypCADLib.workstation.study import OpenStudy

BEFORE_SELECTORS = 100.0
"""A VTK observer priority above that of Slicer's scene models."""


class ScansSection(Section):
    ui_file, group = "Scans.ui", "Scans"

    def setup(self) -> None:
        self.chosen = Event()
        """With the chosen volume nodes."""
        self.selectors = [self.ui.firstSelector, self.ui.secondSelector, self.ui.thirdSelector]
        for selector in self.selectors:
            selector.setMRMLScene(slicer.mrmlScene)
            self.on(selector, "currentNodeChanged(vtkMRMLNode*)", lambda _: self.chosen(self.volumes()))
        self.on_click(self.ui.openButton, self._open)
        self.on_click(self.ui.demoButton, self.workstation.open_demo)
        self.workstation.choose_ct = self._choose_ct
        scene = slicer.mrmlScene
        self._observer_tag = scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._deselect, BEFORE_SELECTORS)

    def cleanup(self) -> None:
        slicer.mrmlScene.RemoveObserver(self._observer_tag)

    def volumes(self) -> list[Any]:
        return [selector.currentNode() for selector in self.selectors if selector.currentNode()]

    def study_opened(self, study: OpenStudy) -> None:
        """So that Run repeats this study, and not the one before."""
        folders = [node.GetAttribute(RESULT_FOLDER) for node in self.volumes()]
        if folders != [str(study.folder)] * len(study.cts):
            cts = [position.ct for position in self.workstation.positions]
            for selector, node in zip(self.selectors, [*cts, None, None], strict=False):
                selector.setCurrentNode(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _deselect(self, scene: Any, event: str, removed_node: Any) -> None:
        """A selector would replace the node with its neighbor in the list, which may be another patient's."""
        for selector in self.selectors:
            if selector.currentNode() is removed_node:
                selector.setCurrentNode(None)

    def _open(self) -> None:
        if folder := desktop.choose_folder("Open a result folder", desktop.documents_folder()):
            self.workstation.open_result(folder)

    def _choose_ct(self, problem: str) -> Path | None:
        if desktop.confirm(f"{problem}\n\nLook for it? Choose its image file, or any file of its DICOM series."):
            return desktop.choose_file("The result's CT")
        return None


class DetectSection(Section):
    ui_file, group = "Detect.ui", "Detect"

    def setup(self) -> None:
        ui = self.ui
        self._volumes: list[Any] = []
        self._choices = {
            "classifier": ui.classifierBox,
            "shape_feature": ui.shapeFeatureBox,
            "prior": ui.priorBox,
            "rank_by": ui.rankByBox,
        }
        for name, box in self._choices.items():
            box.addItems(list(CHOICES[name]))
        ui.yeFilterBox.checked = Options().ye_filter
        self.on_click(ui.runButton, self._run)
        self.on_click(ui.outputButton, lambda: set_path(ui.outputEdit, desktop.choose_folder("The result folder")))
        self.on_click(ui.modelButton, lambda: set_path(ui.modelEdit, desktop.choose_file("A trained model")))
        self.on_click(ui.wheelsButton, lambda: set_path(ui.wheelsEdit, desktop.choose_folder("A folder of wheels")))
        self.on(ui.wheelsEdit, "textChanged(QString)", self._set_wheels)
        self.on(ui.modelEdit, "textChanged(QString)", lambda _: self.workstation.use_model(self.model()))
        self.workstation.busy_changed.connect(self._enable_run)
        self._enable_run()

    def set_volumes(self, volumes: list[Any]) -> None:
        self._volumes = volumes
        if volumes and not self.workstation.loading:
            self.workstation.prepare()
        self._enable_run()

    def study_opened(self, study: OpenStudy) -> None:
        """A folder that was typed for one patient must not take the next one's result."""
        self.ui.outputEdit.text = ""

    def options(self) -> Options:
        chosen = {name: box.currentText for name, box in self._choices.items()}
        return Options(ye_filter=self.ui.yeFilterBox.checked, **chosen)

    def model(self) -> Path | None:
        return path_in(self.ui.modelEdit)

    def _run(self) -> None:
        output = path_in(self.ui.outputEdit)
        self.workstation.detect(self._volumes, output, model=self.model(), options=self.options())

    def _enable_run(self) -> None:
        self.ui.runButton.enabled = bool(self._volumes) and not self.workstation.loading

    def _set_wheels(self, _: str) -> None:
        self.workstation.worker.wheels = path_in(self.ui.wheelsEdit)


def set_path(edit: Any, path: Path | None) -> None:
    if path:
        edit.text = str(path)


def path_in(edit: Any) -> Path | None:
    """Windows copies a path with quotes round it. Slicer's working folder is its own, so others count from ours."""
    text = edit.text.strip().strip('"')
    return desktop.documents_folder() / Path(text).expanduser() if text else None
