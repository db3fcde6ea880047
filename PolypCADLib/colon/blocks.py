"""The scan in blocks of a few voxels, on which the colon is found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from PolypCADLib.colon.morphology import dilate, erode
from PolypCADLib.colon.padding import mask_padding
from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.scans.scan import AIR_HU, LOWEST_HU, UNSCANNED_HU
from PolypCADLib.scans.volume import Box, Grid, Volume

TISSUE_HU = 40
WALL_HU = (AIR_HU + TISSUE_HU) // 2
"""Where gas ends and the wall begins."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each block's mean and extremes. The extremes keep a wall, or a channel, that is thinner than a block."""

    grid: Grid
    steps: np.ndarray
    """Voxels in a block, along each axis."""
    mean_hu: np.ndarray
    lowest_hu: np.ndarray
    highest_hu: np.ndarray

    @cached_property
    def scanned(self) -> np.ndarray:
        return self.lowest_hu >= LOWEST_HU

    @cached_property
    def gas(self) -> np.ndarray:
        """The blocks that hold nothing but gas."""
        return self.scanned & (self.mean_hu < -750) & (self.highest_hu < WALL_HU)

    @cached_property
    def silhouette(self) -> np.ndarray:
        """The body's shadow along the slices. The table's shell is too thin to be part of it."""
        share = (self.mean_hu > -300).sum(axis=0) / max(self.present.sum(), 1)
        return dilate(erode(share > 0.05, 2), 3)

    @cached_property
    def present(self) -> np.ndarray:
        """The layers of blocks that are not in a gap."""
        return np.asarray(self.scanned.any(axis=(1, 2)))

    @cached_property
    def beside_missing_slices(self) -> np.ndarray:
        """The blocks at an end of the scan, which may be tilted, or beside a gap."""
        is_scanned = np.pad(self.scanned, ((1, 1), (0, 0), (0, 0)))
        return self.scanned & ~(is_scanned[2:] & is_scanned[:-2])

    @cached_property
    def field_edge(self) -> np.ndarray:
        """The blocks that lie beside padding, or within two blocks of their layer's border."""
        padding = ~self.scanned & self.present[:, None, None]
        padding[:, [0, -1]] = padding[:, :, [0, -1]] = True
        return dilate(padding)

    @property
    def block_ml(self) -> float:
        return self.grid.voxel_mm3 / 1000

    def crop(self, box: Box) -> "Blocks":
        images = (np.ascontiguousarray(image[box]) for image in (self.mean_hu, self.lowest_hu, self.highest_hu))
        return Blocks(self.grid.crop(box), self.steps, *images)

    def voxel_box(self, box: Box) -> Box:
        """The voxels of a box of blocks."""
        return tuple(
            slice(part.start * step, part.stop * step) for part, step in zip(box, self.steps.tolist(), strict=True)
        )


def to_blocks(ct: Volume, least_mm: float, scanned_spans: np.ndarray | None = None) -> Blocks:
    """The smallest blocks that have at least a given size. Voxels outside `scanned_spans` count as not scanned."""
    steps = np.ceil(least_mm / ct.grid.spacing_mm).astype(np.int64)
    shape = tuple((-(-np.array(ct.grid.shape) // steps)).tolist())
    grid = Grid(shape, ct.grid.spacing_mm * steps, ct.grid.to_lps((steps - 1) / 2), ct.grid.axes)
    images = [np.empty(shape, np.int16) for _ in range(3)]
    in_parallel(_summarise, shape[0], read_only(ct.values), steps, *images)
    if scanned_spans is not None:
        first, stop = scanned_spans[..., 0], scanned_spans[..., 1]
        for axis in (0, 1):
            starts = np.arange(0, ct.grid.shape[axis], steps[axis])
            first, stop = np.maximum.reduceat(first, starts, axis), np.minimum.reduceat(stop, starts, axis)
        spans = np.stack([-(-first // steps[2]), np.where(stop == ct.grid.shape[2], shape[2], stop // steps[2])], -1)
        images[1][mask_padding(spans, shape[2])] = UNSCANNED_HU
    for image in (images[0], images[2]):
        np.copyto(image, UNSCANNED_HU, where=images[1] < LOWEST_HU)
    return Blocks(grid, steps, *images)


def read_only(values: np.ndarray) -> np.ndarray:
    """A C-ordered view that cannot be written, so that kernels compile once whether or not a scan's array can be."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


@kernel
def _summarise(
    start: int, stop: int, ct: np.ndarray, steps: np.ndarray, mean: np.ndarray, lowest: np.ndarray, highest: np.ndarray
) -> None:
    slices, rows, columns = ct.shape
    total, low, high = np.empty(columns, np.int32), np.empty(columns, np.int16), np.empty(columns, np.int16)
    for i in range(start, stop):
        for j in range(mean.shape[1]):
            for c in range(columns):
                total[c], low[c], high[c] = 0, 32767, -32768
            lines = 0
            for a in range(i * steps[0], min((i + 1) * steps[0], slices)):
                for b in range(j * steps[1], min((j + 1) * steps[1], rows)):
                    lines += 1
                    line = ct[a, b]
                    for c in range(columns):
                        total[c] += line[c]
                        low[c] = min(low[c], line[c])
                        high[c] = max(high[c], line[c])
            for k in range(mean.shape[2]):
                first, last = k * steps[2], min((k + 1) * steps[2], columns)
                summed, least, most = 0, low[first], high[first]
                for c in range(first, last):
                    summed, least, most = summed + total[c], min(least, low[c]), max(most, high[c])
                mean[i, j, k], lowest[i, j, k], highest[i, j, k] = summed / (lines * (last - first)), least, most
