"""The CTK and Slicer widgets that the panel may use, and dialogs that a test answers."""

import subprocess

import slicer
import vtk
from PySide6 import QtCore, QtUiTools, QtWidgets


def _stored(kind, name, default):
    def write(self, value):
        setattr(self, f"_{name}", value)
        self._refresh()

    return QtCore.Property(kind, lambda self: getattr(self, f"_{name}", default), write)


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    text = _stored(str, "text", "")
    collapsed = _stored(bool, "collapsed", False)

    def _refresh(self):
        self.setTitle(("▸ " if self.collapsed else "▾ ") + self.text)
        self.setMaximumHeight(20 if self.collapsed else 100_000)
        for child in self.children():
            if isinstance(child, QtWidgets.QWidget):
                child.setHidden(self.collapsed)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    nodeTypes = _stored("QStringList", "nodeTypes", ())
    noneDisplay = _stored(str, "noneDisplay", "None")
    noneEnabled = _stored(bool, "noneEnabled", False)
    showChildNodeTypes = _stored(bool, "showChildNodeTypes", True)
    addEnabled = _stored(bool, "addEnabled", True)
    removeEnabled = _stored(bool, "removeEnabled", True)
    renameEnabled = _stored(bool, "renameEnabled", False)

    def __init__(self, parent=None):
        super().__init__(parent)
        self.node_signals = {"currentNodeChanged(vtkMRMLNode*)": []}
        self._scene, self._current, self._nodes = None, None, []
        self._box = QtWidgets.QComboBox(self)
        self._box.activated.connect(lambda index: self.setCurrentNode(self._nodes[index]))
        QtWidgets.QHBoxLayout(self).addWidget(self._box)
        self.layout().setContentsMargins(0, 0, 0, 0)

    def setMRMLScene(self, scene):
        @vtk.calldata_type(vtk.VTK_OBJECT)
        def changed(caller, event, node):
            if any(map(node.IsA, self.nodeTypes)):
                self._refresh()

        self._scene = scene
        events = (scene.NodeAddedEvent, scene.NodeRemovedEvent)
        tags = [scene.AddObserver(event, changed) for event in events]
        self.destroyed.connect(lambda: [scene.RemoveObserver(tag) for tag in tags])
        self._refresh()

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        node = node if node in self._nodes else next(iter(self._nodes), None)
        self._box.setCurrentIndex(self._nodes.index(node) if self._nodes else -1)
        if node is not self._current:
            self._current = node
            for slot in [] if self.signalsBlocked() else self.node_signals["currentNodeChanged(vtkMRMLNode*)"]:
                slot(node)

    def _refresh(self):
        if self._scene is None:
            return
        previous_index = self._box.currentIndex()
        self._nodes = [None] * self.noneEnabled + [
            node
            for kind in self.nodeTypes
            for node in slicer.util.getNodesByClass(kind, self._scene)
            if not node.GetHideFromEditors() and (self.showChildNodeTypes or node.GetClassName() == kind)
        ]
        self._box.clear()
        self._box.addItems([node.GetName() if node else self.noneDisplay for node in self._nodes])
        if self._nodes and self._current not in self._nodes:  # a combo box takes the removed row's neighbor
            self.setCurrentNode(self._nodes[min(max(previous_index, 0), len(self._nodes) - 1)])
        else:
            self.setCurrentNode(self._current)


class QUiLoader(QtUiTools.QUiLoader):
    def createWidget(self, className, parent=None, name=""):
        stand_in = {"ctkCollapsibleButton": ctkCollapsibleButton, "qMRMLNodeComboBox": qMRMLNodeComboBox}.get(className)
        widget = stand_in(parent) if stand_in else super().createWidget(className, parent, name)
        widget.setObjectName(name)
        return widget


class Dialogs:
    """Put the user's next answers in `answers`. A dialog that no test expected is an error."""

    def __init__(self):
        self.answers, self.shown, self.browser = [], [], None

    @property
    def opened_urls(self):
        return self.browser.read_opened_paths()

    def _answer(self, text):
        self.shown.append(text)
        assert self.answers, f"an unexpected dialog: {text}"
        return self.answers.pop(0)

    def classes(self):
        """Stand-ins by name. Paths come back as PythonQt gives them: a bare string, empty on Cancel."""
        dialogs, Button = self, QtWidgets.QMessageBox.StandardButton

        class ctkMessageBox(QtWidgets.QMessageBox):
            def exec_(self):
                buttons = self.standardButtons()
                if buttons == Button.Ok:
                    return dialogs.shown.append(self.text()) or Button.Ok
                agreeing = Button.Ok | Button.Yes
                return buttons & (agreeing if dialogs._answer(self.text()) else ~agreeing)

        class QFileDialog:
            @staticmethod
            def getExistingDirectory(parent, caption, *_):
                return str(dialogs._answer(caption) or "")

            getOpenFileName = getSaveFileName = getExistingDirectory

        class QDesktopServices:
            @staticmethod
            def openUrl(url):
                subprocess.run(["xdg-open", url.toLocalFile()], check=False)  # in Slicer's own environment
                return True

        return {each.__name__: each for each in (ctkMessageBox, QFileDialog, QDesktopServices)}
