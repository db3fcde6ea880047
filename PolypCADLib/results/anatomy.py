"""The colon's anatomy, as arrays that need only be looked up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from PolypCADLib.results.findings import Point
from PolypCADLib.results.quality_warnings import QualityWarning

OPEN, FLUID, COLLAPSED, UNSCANNED = range(4)
MIN_SIMILARITY = 0.55
"""Two positions whose `Matching.similarity` is lower may be of different patients."""


@dataclass(frozen=True, eq=False)
class Centreline:
    """The path from the anus to the cecum, at even steps. Every array has one row for each point."""

    points_lps_mm: np.ndarray
    along_mm: np.ndarray
    """Distance from the anus."""
    up_lps: np.ndarray
    """Unit vectors across the path that do not twist round it. Angle 0 points along them."""
    radius_mm: np.ndarray
    state: np.ndarray
    """OPEN, FLUID, COLLAPSED or UNSCANNED."""
    segment: np.ndarray
    """An index into SEGMENTS."""
    hidden_fraction: np.ndarray | None = None
    """The fraction of the circumference that lies under untagged fluid."""


@dataclass(frozen=True, eq=False)
class Surface:
    """The cleansed wall as a closed mesh, with each vertex's place on the unfolded colon."""

    vertices_lps_mm: np.ndarray
    triangles: np.ndarray
    """Anticlockwise when seen from the lumen, so that their normals point into it."""
    along_mm: np.ndarray
    angle_rad: np.ndarray
    is_cap: np.ndarray
    """True where the mesh only closes the edge of the scan or of a gap."""
    is_stray: np.ndarray | None = None
    """True in the pieces of lumen that the path does not enter."""


@dataclass(frozen=True)
class SegmentQuality:
    """How well one segment can be read in one position."""

    segment: str
    length_mm: float
    diameter_mm: float
    fluid_share: float
    unexamined_share: float
    """The share of its length that is collapsed or was not scanned."""
    untagged_fluid_fraction: float = 0.0
    """The fraction of its wall that untagged fluid hides."""


@dataclass(frozen=True)
class Narrowing:
    """A stretch for the reader to inspect, since a ring-shaped cancer can pass for collapse."""

    kind: str
    """One of "collapsed", "unscanned" and "thick-walled"."""
    center_lps_mm: Point
    distance_from_anus_mm: float
    length_mm: float
    segment: str


@dataclass(frozen=True)
class Valve:
    """The ileocecal valve."""

    center_lps_mm: Point
    distance_from_anus_mm: float


@dataclass(frozen=True)
class RectalTube:
    axis_lps_mm: tuple[Point, ...]
    """From the anus to the tip."""
    radius_mm: float
    balloon_lps_mm: Point | None = None
    balloon_radius_mm: float = 0.0


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Everything known about the colon's shape in one position."""

    centreline: Centreline
    surface: Surface
    quality: tuple[SegmentQuality, ...]
    narrowings: tuple[Narrowing, ...]
    quality_warnings: tuple[QualityWarning, ...] = ()
    valve: Valve | None = None
    rectal_tube: RectalTube | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning.message for warning in self.quality_warnings)


@dataclass(frozen=True, eq=False)
class Matching:
    """Corresponding places in two positions: rising distances from the anus, and the wall's turn at each."""

    first_along_mm: np.ndarray
    second_along_mm: np.ndarray
    turn_rad: np.ndarray
    """What to add to an angle in the first position to get the angle in the second. It is not wrapped."""
    similarity: float | None = None
    """The mean correlation of the matched wall patterns. None if too little wall is visible in both positions."""

    @property
    def is_mismatch(self) -> bool:
        return self.similarity is not None and self.similarity < MIN_SIMILARITY

    def at(self, first_along_mm: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The distance in the second position, and the turn."""
        at = np.asarray(first_along_mm)
        return np.interp(at, self.first_along_mm, self.second_along_mm), np.interp(
            at, self.first_along_mm, self.turn_rad
        )

    def reversed(self) -> "Matching":
        return Matching(self.second_along_mm, self.first_along_mm, -self.turn_rad, self.similarity)


@dataclass(frozen=True)
class Landmarks:
    """A reader's corrections to the path. What is left empty is found automatically."""

    anus_lps_mm: Point | None = None
    cecum_lps_mm: Point | None = None
    boundaries_lps_mm: tuple[Point | None, ...] = (None,) * 5
    """Where each segment after the rectum starts."""
    piece_order_lps_mm: tuple[Point, ...] = ()
    """A point in each piece of the lumen, from the anus on."""
    cuts_lps_mm: tuple[Point, ...] = ()
    """A point in each false connection, where a wall is to be rebuilt."""
