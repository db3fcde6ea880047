"""Arrays that know where they are in the patient."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

Box = tuple[slice, ...]
MM_PER_UNIT = {"um": 0.001, "mm": 1.0, "cm": 10.0, "m": 1000.0}


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular, orthogonal voxel grid. Every triple is in array order: (slice, row, column)."""

    shape: tuple[int, ...]
    spacing_mm: np.ndarray
    origin_lps_mm: np.ndarray
    """The centre of voxel (0, 0, 0)."""
    axes: np.ndarray = field(default_factory=lambda: np.eye(3)[::-1].copy())
    """Row i is the unit LPS direction of array axis i."""

    @property
    def voxel_mm3(self) -> float:
        return float(np.prod(self.spacing_mm))

    def to_lps(self, index: ArrayLike) -> np.ndarray:
        return self.origin_lps_mm + (np.asarray(index) * self.spacing_mm) @ self.axes

    def to_index(self, lps_mm: ArrayLike) -> np.ndarray:
        return (np.asarray(lps_mm) - self.origin_lps_mm) @ self.axes.T / self.spacing_mm

    def box_around(self, lps_mm: ArrayLike, margin_mm: float) -> Box:
        """The voxels within a margin of one or more points' bounds, cut to the grid."""
        index = np.atleast_2d(self.to_index(lps_mm))
        margin = margin_mm / self.spacing_mm
        low = np.clip(np.floor(index.min(axis=0) - margin), 0, self.shape).astype(int)
        high = np.clip(np.ceil(index.max(axis=0) + margin) + 1, 0, self.shape).astype(int)
        return tuple(map(slice, low.tolist(), high.tolist()))

    def crop(self, box: Box) -> "Grid":
        """The grid of `array[box]`; the slices may have steps."""
        ranges = [range(size)[part] for size, part in zip(self.shape, box, strict=True)]
        return replace(
            self,
            shape=tuple(map(len, ranges)),
            spacing_mm=self.spacing_mm * [each.step for each in ranges],
            origin_lps_mm=self.to_lps([each.start for each in ranges]),
        )

    def turned(self, order: list[int], signs: np.ndarray) -> "Grid":
        """The same voxels with the array's axes in another order, and then reversed where a sign is negative."""
        shape = np.array(self.shape)[order]
        corner = np.zeros(3)
        corner[order] = np.where(signs < 0, shape - 1, 0)
        axes = self.axes[order] * signs[:, None] + 0.0  # with no negative zeros
        return Grid(tuple(shape.tolist()), self.spacing_mm[order], self.to_lps(corner), axes)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image or a mask on its grid."""

    values: np.ndarray
    grid: Grid

    def crop(self, box: Box) -> "Volume":
        return Volume(self.values[box], self.grid.crop(box))

    def around(self, lps_mm: ArrayLike, margin_mm: float) -> "Volume":
        return self.crop(self.grid.box_around(lps_mm, margin_mm))

    def at(self, lps_mm: ArrayLike, outside: float = 0) -> np.ndarray:
        """The nearest voxel's value at each point."""
        index = np.rint(self.grid.to_index(lps_mm)).astype(np.intp)
        axes = np.moveaxis(index, -1, 0)
        k, j, i = (axis.clip(0, size - 1) for axis, size in zip(axes, self.grid.shape, strict=True))
        return np.where((k == axes[0]) & (j == axes[1]) & (i == axes[2]), self.values[k, j, i], outside)

    def points(self) -> np.ndarray:
        """The LPS centres of the voxels that are not zero."""
        return self.grid.to_lps(np.argwhere(self.values))
