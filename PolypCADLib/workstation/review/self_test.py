"""The self-test's second half: from the demo's findings, through a review, to the report."""

import unittest
from typing import TYPE_CHECKING

import numpy as np
import slicer

from PolypCADLib.results.lesions import lesions_of
from PolypCADLib.results.review import ACCEPTED, read_review
from PolypCADLib.workstation import desktop
from PolypCADLib.workstation.review.decision_sections import DecisionSection, ReaderSection
from PolypCADLib.workstation.review.report_section import ReportSection

if TYPE_CHECKING:
    from PolypCADLib.workstation.panel import Panel

_COMMENT = "Seen in the self-test"


def self_test(test: unittest.TestCase, panel: "Panel") -> None:
    from PolypCADLib.workstation.self_test import finish_jobs  # it imports the panel, which imports this

    decision, reader = panel.section(DecisionSection), panel.section(ReaderSection).ui
    logic = decision.logic
    study = logic.study
    study.select(study.selected)  # the simulated polyp that the first half found
    mark = decision.mark

    decision.ui.commentEdit.text = _COMMENT
    decision.ui.acceptButton.click()
    test.assertEqual(decision.mark.status, ACCEPTED)

    decision.ui.rulerButton.click()
    start, end = slicer.util.arrayFromMarkupsControlPoints(logic.ruler.node)
    test.assertAlmostEqual(float(np.linalg.norm(end - start)), mark.finding.size_mm, 2)
    logic.ruler.node.SetNthControlPointPosition(1, *(start + 1.25 * (end - start)).tolist())
    test.assertAlmostEqual(decision.mark.finding.size_mm, 1.25 * mark.finding.size_mm, 2)
    reader.undoButton.click()
    decision.ui.rulerButton.click()
    test.assertEqual(decision.mark.finding.size_mm, mark.finding.size_mm)

    decision.ui.outlineButton.click()
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    test.assertEqual(editor.GetSelectedSegmentID(), mark.key)
    desktop.select_module("PolypCAD")

    count = len(study.lesions)
    reader.addButton.click()
    study.wall_clicked(mark.scan_index, mark.finding.tip_lps_mm)
    finish_jobs(test, panel)
    test.assertEqual(len(study.lesions), count, "a click on an accepted polyp made another lesion")

    stored = lesions_of(study.result, read_review(study.folder))
    test.assertEqual([lesion.comment for lesion in stored if lesion.status == ACCEPTED], [_COMMENT])
    report = panel.section(ReportSection)
    report.opens_page = False
    report.ui.reportButton.click()
    finish_jobs(test, panel)
    report.opens_page = True
    test.assertIn(_COMMENT, (study.folder / "report.html").read_text(encoding="utf-8"))
