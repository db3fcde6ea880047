"""What the detector says about one place in one scan."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from PolypCADLib.scans.volume import Volume

Point = tuple[float, float, float]

SEGMENTS = ("rectum", "sigmoid", "descending", "transverse", "ascending", "cecum")
OFF_PATH = "off the path"
"""In place of a segment, for a finding in a piece of the lumen that the path does not run through."""
SHAPES = ("sessile", "pedunculated", "flat", "mass")
REPORTED_SIZE_MM = 6


@dataclass(kw_only=True)
class Finding:
    """A scored, outlined and measured candidate."""

    center_lps_mm: Point
    size_mm: float
    probability: float
    """The classifier's score, from 0 to 1. It is not a chance of disease."""
    marked: bool
    size_interval_mm: tuple[float, float]
    diameters_mm: tuple[float, float, float]
    """Longest extent, width across it, and height."""
    diameter_ends_lps_mm: tuple[Point, Point]
    tip_lps_mm: Point
    normal_lps: Point
    """The unit direction from the tip into the lumen."""
    volume_mm3: float
    mean_hu: float
    shape: str
    mask: Volume = field(repr=False)
    """A boolean crop of the scan's grid."""
    submerged: bool = False
    evidence: dict[str, float] = field(default_factory=dict)
    """The features that weighed most, each with its share of the log-odds."""
    segment: str = ""
    distance_from_anus_mm: float = 0.0
    lesion: int = 0
    """Findings with the same number, from 1, are one lesion."""
    mobile: bool = False
    components: list["Finding"] = field(default_factory=list, repr=False)
    """The findings that this mass or carpet suppresses. They count only once it is rejected."""


def flatten_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return `findings`, followed by their components at every depth."""
    findings = list(findings)
    return findings + [component for finding in findings for component in flatten_findings(finding.components)]
