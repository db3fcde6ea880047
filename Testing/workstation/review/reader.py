"""What a reader does in the panel."""

import numpy as np
import slicer
from PySide6 import QtCore, QtTest

from PolypCADLib.results.lesions import lesions_of
from PolypCADLib.results.records import to_plain
from PolypCADLib.results.review import read_review
from PolypCADLib.workstation import layouts
from PolypCADLib.workstation.coordinates import labelmap_of, mask_of, to_ras
from PolypCADLib.workstation.findings_section import FindingsSection
from PolypCADLib.workstation.review.colon_section import ColonSection
from PolypCADLib.workstation.review.decision_sections import DecisionSection, NarrowingsSection, ReaderSection
from PolypCADLib.workstation.review.reader_study_section import ReaderStudySection
from PolypCADLib.workstation.review.report_section import ReportSection
from Testing.harness.pythonqt import unwrap


def whole(review):
    """All that a review says, without its times."""
    return to_plain(review, omit=("saved", "seconds"))


class Reader:
    def __init__(self, app, panel):
        self.app, self.panel, self.workstation = app, panel, panel.workstation
        self.findings, self.tools, self.decision, self.narrowings, self.colon, self.report, self.reads = (
            panel.section(kind).ui
            for kind in (
                FindingsSection,
                ReaderSection,
                DecisionSection,
                NarrowingsSection,
                ColonSection,
                ReportSection,
                ReaderStudySection,
            )
        )

    @property
    def study(self):
        return self.workstation.study

    @property
    def message(self):
        return self.panel.ui.messageLabel.text

    def stored_lesions(self):
        return lesions_of(self.study.result, read_review(self.study.folder))

    def segment(self, scan_index, segment_id):
        return mask_of(self.workstation.positions[scan_index].segmentation.GetSegmentation().GetSegment(segment_id))

    def wait(self):
        self.app.wait_for_jobs()
        assert not self.panel.ui.messageLabel.styleSheet, self.message

    def select(self, row):
        self.app.click_row(self.findings.findingsTable, row)
        return self.study.selected

    def select_near(self, scan_index, point_lps_mm):
        distances = [
            np.linalg.norm(np.subtract(mark.finding.center_lps_mm, point_lps_mm))
            + 1e3 * (mark.scan_index != scan_index)
            for mark in self.study.marks
        ]
        return self.select(int(np.argmin(distances)))

    def accept(self, row):
        self.select(row)
        self.app.click(self.decision.acceptButton)

    def reject(self, row, reason):
        self.select(row)
        self.app.choose(self.decision.reasonBox, reason)
        self.app.click(self.decision.rejectButton)

    def type(self, field, text):
        raw = unwrap(field)
        assert raw.isEnabled()
        raw.selectAll()
        QtTest.QTest.keyClicks(raw, text)
        QtTest.QTest.keyClick(raw, QtCore.Qt.Key_Return)

    def click_slice(self, scan_index, point_lps_mm):
        """Scroll the axial view to a point, and click it."""
        view, point = self.app.view(layouts.slice_names(scan_index)[0]), to_ras(point_lps_mm).tolist()
        view.node.JumpSliceByCentering(*point)
        view.click(*np.rint(view.pixel_of(point)))
        self.wait()

    def add_polyp(self, scan_index, point_lps_mm):
        self.app.click(self.tools.addButton)
        self.click_slice(scan_index, point_lps_mm)
        return self.study.selected

    def correct(self, tool, scan_index, *points_lps_mm):
        self.app.choose(self.colon.toolBox, tool)
        self.app.click(self.colon.clickButton)
        for point in points_lps_mm:
            self.click_slice(scan_index, point)
        if self.colon.clickButton.checked:
            self.app.click(self.colon.clickButton)

    def paint(self, scan_index, mask, erase=False):
        """Change the segment that Segment Editor has selected, through the logic that its effects call."""
        editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
        logic = slicer.vtkSlicerSegmentEditorLogic()
        logic.SetMRMLScene(slicer.mrmlScene)
        logic.SetSegmentEditorNode(editor)
        history = slicer.vtkSegmentationHistory()
        history.SetSegmentation(editor.GetSegmentationNode().GetSegmentation())
        logic.SetSegmentationHistory(history)
        logic.SaveStateForUndo()
        logic.ModifySegmentByLabelmap(
            editor.GetSegmentationNode(),
            editor.GetSelectedSegmentID(),
            labelmap_of(mask, self.study.result.scans[scan_index].grid),
            logic.ModificationModeRemove if erase else logic.ModificationModeAdd,
            False,
            False,
        )
        return logic

    def start_reading(self, cases, name, mode):
        self.reads.casesEdit.text, self.reads.readerEdit.text = str(cases), name
        self.app.choose(self.reads.modeBox, mode)
        self.app.click(self.reads.startButton)
        self.wait()
