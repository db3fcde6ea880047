"""Reshaping a real scan, so that one patient's wall stands for many."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.colon import Colon
from PolypCADLib.kernels import kernel
from PolypCADLib.scans.scan import LOWEST_HU, UNSCANNED_HU
from PolypCADLib.scans.volume import Box, Grid, Volume
from PolypCADLib.simulation.fields import smooth_noise
from PolypCADLib.simulation.settings import Settings

_CELL = 4  # voxels between the nodes of the displacement
_PULL_MM = 11.0


@dataclass(frozen=True, eq=False)
class Warp:
    """A displacement inside the colon's box, then a mirror and a magnification of the whole grid."""

    original: Grid
    warped: Grid
    is_mirrored: bool
    box: Box
    shift_voxels: np.ndarray
    """Shape (3, ...): from every fourth voxel of the box to where its value comes from."""

    def to_original(self, lps_mm: np.ndarray) -> np.ndarray:
        index = np.atleast_2d(self.warped.to_index(lps_mm))
        if self.is_mirrored:
            index[:, 2] = self.warped.shape[2] - 1 - index[:, 2]
        nodes = ((index - [part.start for part in self.box]) / _CELL).T
        shift = np.column_stack([ndimage.map_coordinates(each, nodes, order=1) for each in self.shift_voxels])
        return self.original.to_lps(index + shift).reshape(np.shape(lps_mm))

    def from_original(self, axis_lps_mm: np.ndarray) -> np.ndarray:
        """Map points on the lumen's axis, which the displacement hardly moves, into the warped scan."""
        index = self.original.to_index(axis_lps_mm)
        if self.is_mirrored:
            index[:, 2] = self.warped.shape[2] - 1 - index[:, 2]
        return self.warped.to_lps(index)

    @property
    def warped_box(self) -> Box:
        columns, width = self.box[2], self.warped.shape[2]
        return (*self.box[:2], slice(width - columns.stop, width - columns.start)) if self.is_mirrored else self.box


def warp_scan(
    rng: np.random.Generator, ct: Volume, colon: Colon, settings: Settings
) -> tuple[Warp, np.ndarray, np.ndarray]:
    """The warp, a warped copy of the whole CT, and the warped lumen inside the warp's box."""
    widening, magnification = rng.uniform(*settings.widening), rng.uniform(*settings.magnification)
    is_mirrored = rng.random() < settings.mirrored_share
    corner = np.rint(ct.grid.to_index(colon.lumen.grid.origin_lps_mm)).astype(int)
    box = tuple(map(slice, corner.tolist(), (corner + colon.lumen.grid.shape).tolist()))
    image, lumen = ct.values.copy(), colon.lumen.values
    shift = np.zeros((3, 2, 2, 2), np.float32)
    if widening:
        shift, near = _displacement(rng, lumen, ct.grid.spacing_mm, widening)
        moved, lumen = np.empty(lumen.shape, np.int16), np.empty_like(lumen)
        _resample(np.ascontiguousarray(image[box]), colon.lumen.values, shift, near, moved, lumen)
        image[box] = moved
    if is_mirrored:
        image, lumen = np.ascontiguousarray(image[:, :, ::-1]), np.ascontiguousarray(lumen[:, :, ::-1])
    grid = replace(ct.grid, spacing_mm=ct.grid.spacing_mm * magnification)
    return Warp(ct.grid, grid, is_mirrored, box, shift), image, lumen


def _displacement(
    rng: np.random.Generator, lumen: np.ndarray, spacing_mm: np.ndarray, widening: float
) -> tuple[np.ndarray, np.ndarray]:
    """Draw values from nearer the lumen's axis, which widens it, and add a gentle random bend."""
    nodes = np.pad(lumen[::_CELL, ::_CELL, ::_CELL], (0, 1)).astype(np.float32)
    cell_mm = _CELL * spacing_mm
    pull = np.array(np.gradient(ndimage.gaussian_filter(nodes, _PULL_MM / cell_mm), *cell_mm))
    # The gain makes the median squeeze inside the lumen what was asked for; the cap keeps the map one to one.
    squeeze = -np.asarray(sum(np.gradient(pull[axis], cell_mm[axis], axis=axis) for axis in range(3))) / 2
    gain = np.clip(widening / (1 + widening) / np.median(squeeze[nodes > 0]), None, 0.6 / squeeze.max())
    coarse = tuple(size // 6 + 2 for size in nodes.shape)
    bend = [ndimage.zoom(smooth_noise(rng, coarse, 1), np.divide(nodes.shape, coarse), order=1) for _ in range(3)]
    shift_mm = gain * pull + 1.5 * ndimage.uniform_filter(np.array(bend), (0, 5, 5, 5))
    for axis, size in enumerate(nodes.shape):  # nothing moves at the faces of the box
        fade = np.clip((np.minimum(np.arange(size), np.arange(size)[::-1] - 1)) / 6, 0, 1)
        shift_mm *= fade.reshape([-1 if each == axis else 1 for each in range(3)])
    near = ndimage.maximum_filter(nodes, 9) > 0
    return (shift_mm / spacing_mm.reshape(3, 1, 1, 1)).astype(np.float32), near


@kernel
def _cubic_weights(t: float) -> tuple[float, float, float, float]:
    """Keys's kernel with a = -0.75, which keeps more of the noise's grain than a = -0.5."""
    s = 1 - t
    return -0.75 * t * s * s, (1.25 * t - 2.25) * t * t + 1, (1.25 * s - 2.25) * s * s + 1, -0.75 * s * t * t


@kernel
def _resample(
    ct: np.ndarray, lumen: np.ndarray, shift: np.ndarray, near: np.ndarray, new_ct: np.ndarray, new_lumen: np.ndarray
) -> None:
    """Cubic near the colon; elsewhere, and beside unscanned voxels, the nearest value."""
    depth, rows, columns = ct.shape
    line = np.empty((3, shift.shape[3]))
    for k in range(depth):
        for j in range(rows):
            c, b, dz, dy = k // _CELL, j // _CELL, k % _CELL / _CELL, j % _CELL / _CELL
            for axis in range(3):
                for a in range(shift.shape[3]):
                    low = shift[axis, c, b, a] * (1 - dy) + shift[axis, c, b + 1, a] * dy
                    high = shift[axis, c + 1, b, a] * (1 - dy) + shift[axis, c + 1, b + 1, a] * dy
                    line[axis, a] = low + dz * (high - low)
            for i in range(columns):
                a, dx = i // _CELL, i % _CELL / _CELL
                z = min(max(k + line[0, a] + dx * (line[0, a + 1] - line[0, a]), 0.0), depth - 1.0)
                y = min(max(j + line[1, a] + dx * (line[1, a + 1] - line[1, a]), 0.0), rows - 1.0)
                x = min(max(i + line[2, a] + dx * (line[2, a + 1] - line[2, a]), 0.0), columns - 1.0)
                nearest = int(z + 0.5), int(y + 0.5), int(x + 0.5)
                new_ct[k, j, i], new_lumen[k, j, i] = ct[nearest], lumen[nearest]
                if not (near[c, b, a] and 1 <= z < depth - 2 and 1 <= y < rows - 2 and 1 <= x < columns - 2):
                    continue
                w, v, u = int(z) - 1, int(y) - 1, int(x) - 1
                along_z, along_y = _cubic_weights(z - w - 1), _cubic_weights(y - v - 1)
                x0, x1, x2, x3 = _cubic_weights(x - u - 1)
                total, lowest = 0.0, 0
                for p in range(4):
                    for q in range(4):
                        e, f = ct[w + p, v + q, u], ct[w + p, v + q, u + 1]
                        g, h = ct[w + p, v + q, u + 2], ct[w + p, v + q, u + 3]
                        total += along_z[p] * along_y[q] * (x0 * e + x1 * f + x2 * g + x3 * h)
                        lowest = min(lowest, e, h)
                if lowest > UNSCANNED_HU:
                    new_ct[k, j, i] = max(np.rint(total), LOWEST_HU)
