"""Every call that only the desktop application has: dialogs, folders, layouts, views and the DICOM database.

The tests reach these through stand-ins, so each is written from Slicer 5.12's source.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from PolypCADLib.workstation import ROOT


def confirm(question: str) -> bool:
    return bool(slicer.util.confirmOkCancelDisplay(question, "PolypCAD", textFormat=qt.Qt.PlainText))


def choose_folder(caption: str, start: Path | str = "") -> Path | None:
    return _chosen(qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), caption, str(start)))


def choose_file(caption: str, kinds: str = "") -> Path | None:
    return _chosen(qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), caption, "", kinds))


def choose_new_file(caption: str, suggestion: Path | str = "", kinds: str = "") -> Path | None:
    return _chosen(qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), caption, str(suggestion), kinds))


def _chosen(path: str) -> Path | None:
    return Path(path) if path else None


def show_file(path: Path) -> None:
    """Open a page or a directory in the system's own program. On Linux it must not inherit Slicer's library path."""
    if sys.platform == "linux" and (opener := shutil.which("xdg-open")):
        subprocess.Popen([opener, path.absolute()], env=slicer.util.startupEnvironment(), start_new_session=True)
    else:
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))


def data_folder() -> Path:
    """Not Slicer's cache folder, which it may empty."""
    return Path(qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation), "PolypCAD")


def documents_folder() -> Path:
    return Path(qt.QStandardPaths.writableLocation(qt.QStandardPaths.DocumentsLocation), "PolypCAD")


def temporary_path() -> Path:
    return Path(slicer.app.temporaryPath)


def python_launcher() -> str:
    """Slicer puts it on the PATH on every system."""
    return shutil.which("PythonSlicer") or "PythonSlicer"


def get_dicom_file(instance_uid: str) -> Path | None:
    """None if the instance is not in Slicer's DICOM database."""
    database = slicer.app.dicomDatabase()
    return _chosen(database.fileForInstance(instance_uid)) if database and database.isOpen else None


def get_series_uid(instance_uid: str) -> str | None:
    """None if the instance is not in Slicer's DICOM database."""
    return slicer.app.dicomDatabase().instanceValue(instance_uid, "0020,000E") if get_dicom_file(instance_uid) else None


def load_ui(name: str) -> tuple[Any, Any]:
    """A widget from Resources/UI, and an object that has its children as attributes."""
    widget = slicer.util.loadUI(str(ROOT / "Resources" / "UI" / name))
    return widget, slicer.util.childWidgetVariables(widget)


def collapsible_group(title: str) -> Any:
    group = ctk.ctkCollapsibleButton()
    group.text = title
    qt.QVBoxLayout(group)
    return group


def add_shortcut(keys: str, action: Callable[[], None]) -> Any:
    """A key that works wherever the focus is in the main window, but for text fields. Slicer's views lose it."""
    shortcut = qt.QShortcut(slicer.util.mainWindow())
    shortcut.setKey(qt.QKeySequence(keys))
    shortcut.connect("activated()", action)
    return shortcut


def select_module(name: str) -> None:
    slicer.util.selectModule(name)


def module_widget() -> Any:
    return slicer.util.getModuleWidget("PolypCAD")


def has_views() -> bool:
    """False when Slicer runs without its main window."""
    return slicer.app.layoutManager() is not None


def layout_node() -> Any:
    return slicer.app.layoutManager().layoutLogic().GetLayoutNode()


def set_layout(number: int) -> None:
    slicer.app.layoutManager().setLayout(number)


def view_of(view_node: Any) -> Any:
    """The qMRMLThreeDView or qMRMLSliceView, or None if no layout has shown it yet."""
    widget = slicer.app.layoutManager().viewWidget(view_node)
    if widget is None:
        return None
    return widget.sliceView() if view_node.IsA("vtkMRMLSliceNode") else widget.threeDView()


def renderer_of(view_node: Any) -> Any:
    return view_of(view_node).renderWindow().GetRenderers().GetFirstRenderer()


def interactor_of(view_node: Any) -> Any:
    return view_of(view_node).interactor()


def camera_widget_of(view_node: Any) -> Any:
    return view_of(view_node).displayableManagerByClassName("vtkMRMLCameraDisplayableManager").GetCameraWidget()


def pause_rendering() -> AbstractContextManager[None]:
    """A view may draw inside any VTK or MRML setter, so change a camera or what it shows only in this block."""
    return slicer.util.RenderBlocker()


def render_now(view_node: Any) -> None:
    view_of(view_node).forceRender()


def open_segment_editor(segmentation: Any, volume: Any, segment_id: str) -> None:
    """The module makes its node when it is first shown, and its widget follows that node."""
    select_module("SegmentEditor")
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    editor.SetAndObserveSegmentationNode(segmentation)
    editor.SetAndObserveSourceVolumeNode(volume)
    editor.SetOverwriteMode(editor.OverwriteNone)
    editor.SetSelectedSegmentID(segment_id)
