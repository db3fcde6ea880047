"""The harness must fail wherever the desktop would."""

import threading
from pathlib import Path

import numpy as np
import pytest
import qt
import slicer
import vtk


def test_properties_are_attributes_and_enums_are_ints(app):
    box = qt.QComboBox()
    box.addItems(["a", "b"])
    assert (box.currentText, box.count) == ("a", 2)
    assert qt.Qt.Checked == 2
    assert qt.QSlider().orientation == qt.Qt.Vertical == 2


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: qt.QComboBox().currentText(),
        lambda: setattr(qt.QLabel(), "txet", "a"),
        lambda: setattr(qt.QComboBox(), "count", 1),
        lambda: setattr(qt.QSlider(), "value", np.int64(1)),
        lambda: qt.QFile(Path("a")),
        lambda: qt.QLabel(text="a"),
        lambda: qt.QPushButton().connect("clickd()", print),
        lambda: qt.Qt.CheckState.Checked,
        lambda: qt.Signal,
        lambda: qt.QThread,
        lambda: slicer.app.noSuchCall,
        lambda: setattr(slicer.app, "temporaryPth", ""),
    ],
)
def test_mistakes_raise(app, mistake):
    with pytest.raises((AttributeError, TypeError, ValueError)):
        mistake()


def test_a_slot_with_defaults_gets_the_signals_arguments_as_in_pythonqt(app):
    got, button = [], qt.QPushButton()
    button.connect("clicked(bool)", lambda checked="default": got.append(checked))
    button.connect("clicked(bool)", lambda: got.append("none"))
    button.click()
    assert got == [False, "none"]


def test_errors_that_the_desktop_only_logs_are_gathered(app):
    button, node = qt.QPushButton(), slicer.vtkMRMLModelNode()
    button.connect("clicked()", lambda: 1 / 0)
    button.click()
    node.AddObserver("ModifiedEvent", lambda *_: [][0])
    node.Modified()
    vtk.vtkContourFilter().Update()
    errors, app.errors = "\n".join(app.errors), []
    assert "ZeroDivisionError" in errors
    assert "IndexError" in errors
    assert "vtkContourFilter" in errors


def test_the_workstation_may_not_start_a_thread(app):
    with pytest.raises(AssertionError, match="thread"):
        exec("Thread().start()", {"__name__": "PolypCADLib.workstation.some", "Thread": threading.Thread})
