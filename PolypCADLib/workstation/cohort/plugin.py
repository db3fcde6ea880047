"""What the workstation loads from this package."""

from typing import Any

from PolypCADLib.workstation.cohort.logic import CohortLogic
from PolypCADLib.workstation.cohort.sections import CohortSection
from PolypCADLib.workstation.cohort.worklist_section import WorklistSection

Logic = CohortLogic
SECTIONS = [CohortSection, WorklistSection]


def self_test(test: Any, panel: Any) -> None:
    """The demo's result folder stands for a batch of one patient."""
    cohort, folder = panel.workstation.cohort, panel.workstation.study.folder
    cohort.open_batch(folder.parent)
    test.assertEqual(cohort.patient, folder.name)
    test.assertEqual(panel.section(CohortSection).ui.patientBox.currentText, folder.name)
