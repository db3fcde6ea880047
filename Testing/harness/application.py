"""The running application. Importing this provides `qt` and `ctk`; `Application` starts it, once for a process."""

import importlib.util
import os
import shlex
import sys
import time
import traceback
import types
from pathlib import Path

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtTest, QtWidgets

from Testing.harness import pythonqt, scripted_module, widgets
from Testing.harness.browser import Browser
from Testing.harness.pythonqt import unwrap, wrap
from Testing.harness.views import LayoutManager

CHECKOUT = Path(__file__).parents[2]
DIALOGS = widgets.Dialogs()
LOGICS = {
    "Volumes": "vtkSlicerVolumesLogic",
    "Models": "vtkSlicerModelsLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "VolumeRendering": "vtkSlicerVolumeRenderingLogic",
    "Cameras": "vtkSlicerCamerasModuleLogic",
    "Tables": "vtkSlicerTablesLogic",
    "SubjectHierarchy": "vtkSlicerSubjectHierarchyModuleLogic",
}


class QStandardPaths:
    DocumentsLocation, GenericDataLocation = "documents", "data"
    root = None

    @classmethod
    def writableLocation(cls, kind):
        return str(cls.root / kind)


def provide_python_modules():
    """What the desktop has and the wheel lacks. After this the workstation can be imported."""
    stand_ins = DIALOGS.classes() | {"QUiLoader": widgets.QUiLoader, "QStandardPaths": QStandardPaths}
    ctk = {"ctkMessageBox": stand_ins.pop("ctkMessageBox"), "ctkCollapsibleButton": widgets.ctkCollapsibleButton}
    sys.modules["qt"] = pythonqt.qt_module(stand_ins)
    sys.modules["ctk"] = pythonqt.module_of("ctk", ctk)
    sys.modules["slicer.ScriptedLoadableModule"] = slicer.ScriptedLoadableModule = scripted_module
    sys.modules["slicer.i18n"] = slicer.i18n = types.SimpleNamespace(tr=str, translate=lambda _, text: text)


provide_python_modules()


class SlicerApp:
    """`slicer.app`, with only members that qSlicerApplication has."""

    __slots__ = ("_database", "_layouts", "_logic", "_on_startup", "_startup_environment", "temporaryPath")
    applicationName = "Slicer"

    def __init__(self, logic, layouts, startup_environment):
        self._startup_environment = startup_environment
        self._logic, self._layouts, self.temporaryPath = logic, layouts, logic.GetTemporaryPath()
        self._database, self._on_startup = DicomDatabase(), []

    def connect(self, signature, slot):
        {"startupCompleted()": self._on_startup}[signature].append(slot)

    def dicomDatabase(self):
        return self._database

    def applicationLogic(self):
        return self._logic

    def layoutManager(self):
        return self._layouts

    def pauseRender(self):
        self._layouts.pauseRender()

    def resumeRender(self):
        self._layouts.resumeRender()

    def startupEnvironment(self):
        return wrap(self._startup_environment)

    def topLevelWidgets(self):
        return wrap(QtWidgets.QApplication.topLevelWidgets())

    def processEvents(self):
        QtWidgets.QApplication.processEvents()

    def testingEnabled(self):
        return False


class DicomDatabase:
    """A ctkDICOMDatabase. Tests fill `instances` with each UID's file and series UID."""

    isOpen = True

    def __init__(self):
        self.instances = {}

    def fileForInstance(self, uid):
        return str(self.instances.get(uid, ("", ""))[0])

    def instanceValue(self, uid, tag):
        return {"0020,000E": self.instances.get(uid, ("", ""))[1]}[tag]


def _keep_hierarchy_in_step(scene):
    """On the desktop the Data module's plugins give each visible data node an item, and take it away again."""

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def added(caller, event, node):
        if node.IsA("vtkMRMLSubjectHierarchyNode"):
            node.ResolveSubjectHierarchy(scene)
        elif node.IsA("vtkMRMLStorableNode") and not (scene.IsImporting() or node.GetHideFromEditors()):
            hierarchy = scene.GetSubjectHierarchyNode()
            hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def removing(caller, event, node):
        if node.IsA("vtkMRMLStorableNode") and not scene.IsClosing():
            hierarchy = scene.GetSubjectHierarchyNode()
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.RemoveItem(item, False, False)

    scene.AddObserver(scene.NodeAddedEvent, added)
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, removing)


class Application:
    """What a test does as the user. Errors that the desktop would only log are gathered in `errors`."""

    def __init__(self, folder, module_path=CHECKOUT / "PolypCAD" / "PolypCAD.py"):
        self.folder, self.errors, self.dialogs = Path(folder), [], DIALOGS
        self._qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        QtCore.qInstallMessageHandler(self._note_qt_message)
        self._install_launcher()
        QStandardPaths.root = self.folder
        slicer.util.selectModule = self.select_module
        slicer.util.getModuleWidget = lambda name: {"PolypCAD": self.module_widget}[name]()
        self._start_scene()
        self.window = QtWidgets.QMainWindow(objectName="qSlicerMainWindow")
        self.window.resize(480, 1200)
        self.window.show()
        self.widget, self.selected_module = None, None
        self.module = self.load(module_path)

    def _note_qt_message(self, kind, context, text):
        if "This plugin does not support" not in text:  # the off-screen platform's, of no concern to the desktop
            print(text, file=sys.stderr)

    def _install_launcher(self):
        launcher = self.folder / "bin" / "PythonSlicer"
        launcher.parent.mkdir(parents=True)
        command = shlex.join([sys.executable, str(Path(__file__).with_name("launcher.py"))])
        launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        launcher.chmod(0o755)
        os.environ["PATH"] = f"{launcher.parent}{os.pathsep}{os.environ['PATH']}"
        self._startup_environment = QtCore.QProcessEnvironment.systemEnvironment()
        library_directory = self.folder / "lib"
        library_path = [str(library_directory), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, library_path))
        self.dialogs.browser = Browser(launcher.parent, library_directory)

    def _start_scene(self):
        scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        logic = slicer.vtkSlicerApplicationLogic()
        logic.SetMRMLScene(scene)
        (self.folder / "temporary").mkdir()
        logic.SetTemporaryPath(str(self.folder / "temporary"))
        cache, transfers = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(self.folder / "cache"))
        transfers.SetCacheManager(cache)
        scene.SetCacheManager(cache)
        scene.SetDataIOManager(transfers)
        logic.GetColorLogic().SetMRMLScene(scene)
        logic.GetColorLogic().AddDefaultColorNodes()
        logic.SetModuleLogic("Colors", logic.GetColorLogic())
        logic.SetSliceLogics(vtk.vtkCollection())
        logic.SetViewLogics(vtk.vtkCollection())
        crosshair = slicer.vtkMRMLCrosshairNode()
        crosshair.SetCrosshairName("default")
        scene.AddNode(crosshair)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
        slicer.modules = types.SimpleNamespace()
        for name, class_name in LOGICS.items():
            each = getattr(slicer, class_name)()
            each.SetMRMLApplicationLogic(logic)
            each.SetMRMLScene(scene)
            logic.SetModuleLogic(name, each)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda each=each: each))
        _keep_hierarchy_in_step(scene)
        self.layouts = LayoutManager(scene, logic)
        slicer.app = SlicerApp(logic, self.layouts, self._startup_environment)

    def load(self, path):
        specification = importlib.util.spec_from_file_location("PolypCAD", path)
        module = sys.modules["PolypCAD"] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        self.parent = scripted_module.ModuleParent()
        self.parent.path = str(path)
        module.PolypCAD(self.parent)
        while slicer.app._on_startup:
            slicer.app._on_startup.pop()()
        return module

    def watch_for_errors(self):
        """Gather exceptions in slots and observers, and VTK's errors and warnings. Returns a function that stops."""

        @vtk.calldata_type(vtk.VTK_STRING)
        def note(caller, event, text):
            self.errors.append(text)

        output, previous_hook = vtk.vtkOutputWindow.GetInstance(), sys.excepthook
        tags = [output.AddObserver(event, note) for event in ("ErrorEvent", "WarningEvent")]
        sys.excepthook = lambda *error: self.errors.append("".join(traceback.format_exception(*error)))

        def stop():
            sys.excepthook = previous_hook
            for tag in tags:
                output.RemoveObserver(tag)

        return stop

    def use_this_environment(self):
        """Make the private folder count as installed. It is empty, so the worker finds this Python's packages."""
        from PolypCADLib.workstation.packages import private_folder

        private_folder().mkdir(parents=True, exist_ok=True)

    def module_widget(self):
        if self.widget is None:
            parent = QtWidgets.QWidget()
            QtWidgets.QVBoxLayout(parent)
            self.scroll_area = QtWidgets.QScrollArea(widgetResizable=True, frameShape=QtWidgets.QFrame.NoFrame)
            self.scroll_area.setWidget(parent)
            self.window.setCentralWidget(self.scroll_area)
            self.widget = self.module.PolypCADWidget(wrap(parent))
            self.widget.setup()
        return self.widget

    def select_module(self, name):
        if self.selected_module == "PolypCAD" and name != "PolypCAD":
            self.widget.exit()
        elif self.selected_module != "PolypCAD" and name == "PolypCAD":
            self.module_widget().enter()
        if name == "SegmentEditor":  # of that module, only the node that it makes when it is shown
            editor = slicer.vtkMRMLSegmentEditorNode()
            editor.SetSingletonTag(name)
            slicer.mrmlScene.AddNode(editor)
        self.selected_module = name
        self._qt.processEvents()

    def unload_module(self):
        """End the module as Slicer does when it quits."""
        self.select_module(None)
        if self.widget:
            self.widget.cleanup()
            self.window.takeCentralWidget().deleteLater()
            self._qt.sendPostedEvents(None, QtCore.QEvent.DeferredDelete)
            self.widget = None

    def view(self, name):
        return self.layouts.views[name]

    def click(self, button):
        """Click with the mouse, after opening any collapsed group that hides the button."""
        raw = parent = unwrap(button)
        while parent := parent.parentWidget():
            if isinstance(parent, widgets.ctkCollapsibleButton):
                parent.collapsed = False
        self._qt.processEvents()
        assert raw.isEnabled(), f"{raw.objectName()} is disabled"
        assert raw.isVisible(), f"{raw.objectName()} is hidden"
        QtTest.QTest.mouseClick(raw, QtCore.Qt.LeftButton, pos=QtCore.QPoint(8, raw.height() // 2))

    def click_row(self, table, row):
        raw = unwrap(table)
        raw.scrollToItem(raw.item(row, 0))
        QtTest.QTest.mouseClick(raw.viewport(), QtCore.Qt.LeftButton, pos=raw.visualItemRect(raw.item(row, 0)).center())

    def choose(self, combo_box, text):
        raw = unwrap(combo_box)
        index = raw.findText(text)
        assert raw.isEnabled() and index >= 0, f"{raw.objectName()} does not offer {text!r}"
        raw.setCurrentIndex(index)
        raw.activated.emit(index)

    def press(self, keys, view=None):
        """A shortcut of the main window takes the keys first. Only without one do they reach the focused `view`."""
        self.window.activateWindow()
        self._qt.processEvents()
        sequence = QtGui.QKeySequence(keys)
        shortcuts = self.window.findChildren(QtGui.QShortcut)
        if view is None or any(shortcut.isEnabled() and shortcut.key() == sequence for shortcut in shortcuts):
            QtTest.QTest.keySequence(self.window, sequence)
        else:
            view.send_key(keys)

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert not self.errors, self.errors[0]
            assert time.monotonic() < deadline, "timed out"
            self._qt.processEvents()
            time.sleep(0.005)

    def wait_for_jobs(self):
        self.wait_until(lambda: not self.widget.logic.busy)
