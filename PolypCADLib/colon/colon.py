"""The segmented colon that later stages work on."""

from dataclasses import dataclass, field

import numpy as np

from PolypCADLib.results.findings import Point
from PolypCADLib.results.quality_warnings import QualityWarning
from PolypCADLib.scans.volume import Volume


@dataclass(frozen=True, eq=False)
class Colon:
    """The first three volumes share one grid: the scan's, cropped to the colon with a margin of about 25 mm."""

    ct: Volume
    """The original CT."""
    cleansed: Volume
    """C-ordered int16 HU in which tagged material in the colon reads as gas. Unscanned voxels stay marked."""
    lumen: Volume
    """C-ordered boolean: gas and tagged fluid, up to the half-way HU of the wall."""
    depth_mm: Volume
    """On a coarse grid of about 2 mm, float32: the distance to the wall inside the lumen, and 0 outside it."""
    gravity_lps: Point | None
    position: str
    quality_warnings: tuple[QualityWarning, ...] = ()
    """Their segments are not known yet."""
    untagged_levels: Volume | None = None
    """On a coarse grid: the blocks at the surface of untagged fluid."""
    pelvic_floor_lps_mm: Point | None = None
    """Where the bones place the lower end of the rectum, if they show the pelvis."""

    blur_mm: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The standard deviation of the scanner's blur along each axis."""

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning.message for warning in self.quality_warnings)
