"""What the panel takes from this package."""

from PolypCADLib.workstation.review.colon_section import ColonSection
from PolypCADLib.workstation.review.decision_sections import DecisionSection, NarrowingsSection, ReaderSection
from PolypCADLib.workstation.review.logic import ReviewLogic as Logic
from PolypCADLib.workstation.review.reader_study_section import ReaderStudySection
from PolypCADLib.workstation.review.report_section import ReportSection
from PolypCADLib.workstation.review.self_test import self_test

SECTIONS = [ReaderSection, DecisionSection, NarrowingsSection, ColonSection, ReportSection, ReaderStudySection]

__all__ = ["SECTIONS", "Logic", "self_test"]
