"""One CT series, in one form whatever file it came from."""

import hashlib
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from PolypCADLib.scans.identity import PatientIdentity
from PolypCADLib.scans.volume import Volume

AIR_HU = -1000
LOWEST_HU = -1024
UNSCANNED_HU = -2048
"""Marks padding and missing slices. Every other voxel is at least LOWEST_HU."""
MOST_POSITIONS = 3


@dataclass(frozen=True)
class Source:
    """Where a scan came from. The path may name a patient: it stays out of findings, reports and logs."""

    path: Path | None = None
    series_uid: str | None = None
    patient: PatientIdentity | None = field(default=None, compare=False)
    """From the DICOM header, to tell two patients apart. A result does not store it."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A C-ordered int16 image in HU, whose slice, row and column axes point as nearly as they can to S, P and L."""

    ct: Volume
    warnings: tuple[str, ...] = ()
    source: Source = Source()

    @cached_property
    def _checksum(self) -> str:
        # A hash of the slices' CRCs: several times quicker than hashing the voxels, and as good against accidents.
        sums = [zlib.crc32(np.ascontiguousarray(plane).data) for plane in self.ct.values]
        return hashlib.sha256(np.array([*self.ct.values.shape, *sums], "<u4").tobytes()).hexdigest()[:32]


def checksum(scan: Scan) -> str:
    """Identify the voxels, whichever file form or axis order they came in. It is computed once for each Scan."""
    return scan._checksum
