"""What a reader must know about the quality of one scan, in a form that C-RADS and the panel can act on."""

from dataclasses import dataclass

from PolypCADLib.results.findings import Point

NOTICE, LIMITATION, INADEQUATE = "notice", "limitation", "inadequate"


@dataclass(frozen=True)
class QualityWarning:
    kind: str
    message: str
    severity: str = NOTICE
    """Unless another scan shows its segments well, a LIMITATION is stated beside the category and INADEQUATE is C0."""
    segments: tuple[str, ...] = ()
    position_lps_mm: Point | None = None
    extent: float | None = None
    extent_unit: str = ""
