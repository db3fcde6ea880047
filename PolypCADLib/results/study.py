"""The detector's result for one patient."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from PolypCADLib.results.anatomy import Anatomy, Landmarks, Matching
from PolypCADLib.results.findings import Finding, Point
from PolypCADLib.results.quality_warnings import QualityWarning
from PolypCADLib.scans.scan import Source
from PolypCADLib.scans.volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class SparseMap:
    """The few voxels of an image that matter."""

    grid: Grid
    flat_index: np.ndarray
    """Rising indices into the flattened grid."""
    values: np.ndarray

    def over(self, image: Volume) -> Volume:
        """A copy of an image on the same lattice, with these voxels written into it."""
        corner = np.rint(self.grid.to_index(image.grid.origin_lps_mm)).astype(int)
        index = np.column_stack(np.unravel_index(self.flat_index, self.grid.shape)) - corner
        inside = ((index >= 0) & (index < image.grid.shape)).all(axis=1)
        values = image.values.copy()
        values[tuple(index[inside].T)] = self.values[inside]
        return Volume(values, image.grid)


@dataclass(kw_only=True, eq=False)
class ScanResult:
    """What was found in one position. It holds nothing as large as the scan but the lumen mask."""

    source: Source
    checksum: str
    grid: Grid
    position: str
    """From the fluid levels or the table: "supine", "prone", "decubitus" or "unknown"."""
    gravity_lps: Point | None
    colon_volume_ml: float
    warnings: list[str]
    findings: list[Finding]
    """Every scored candidate, the most probable first."""
    crops: list[Volume]
    """The original CT round each finding."""
    lumen: Volume
    anatomy: Anatomy
    maps: dict[str, SparseMap]
    """"cleansing" (the new HU of each changed voxel), "k2", "likelihood" and "probability"."""
    landmarks: Landmarks = field(default_factory=Landmarks)
    given_mask: bool = False
    """With the landmarks, the corrections that this run had."""
    seen_in_training: bool = False
    """The model was trained on this very scan, so its findings say nothing about accuracy."""
    quality_warnings: list[QualityWarning] = field(default_factory=list)
    """The `warnings`, each with its kind, severity, segments, position and extent."""


@dataclass(kw_only=True, eq=False)
class StudyResult:
    """One to three positions of one patient."""

    scans: list[ScanResult]
    matchings: dict[tuple[int, int], Matching]
    """For each pair of scan indices, the lower first."""
    threshold: float
    """The model's default operating point."""
    model_hash: str
    options: dict[str, Any] = field(default_factory=dict)
    version: str = ""
    """Of the PolypCAD that wrote the result."""
    result_id: str = ""
    """A hash of the findings, set when the result is written."""
