"""Gaussian smoothing onto an isotropic grid, so that no later stage depends on the scanner's spacing."""

from dataclasses import replace

import numpy as np

from PolypCADLib.colon.blocks import TISSUE_HU
from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.scans.scan import LOWEST_HU
from PolypCADLib.scans.volume import Volume

_THICK_MM = 1.8


def smooth_isotropic(image: Volume, step_mm: float, sigma_mm: float) -> Volume:
    """Smooth an int16 image. Unscanned voxels count as tissue, which closes the lumen without making a bump."""
    grid = image.grid
    taps = [_taps(size, spacing, step_mm, sigma_mm) for size, spacing in zip(grid.shape, grid.spacing_mm, strict=True)]
    out = np.empty([len(sources) for sources, _ in taps], np.int16)
    in_parallel(_filter, len(out), np.ascontiguousarray(image.values), *taps[0], *taps[1], *taps[2], out)
    return Volume(out, replace(grid, shape=out.shape, spacing_mm=np.full(3, float(step_mm))))


def _taps(size: int, spacing_mm: float, step_mm: float, sigma_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """For each output voxel along one axis, the input voxels that it draws on and their weights."""
    centres = np.arange(max(int((size - 1) * spacing_mm / step_mm + 1e-3) + 1, 2)) * step_mm / spacing_mm
    sigma, is_thick = max(sigma_mm / spacing_mm, 0.5), spacing_mm >= _THICK_MM  # any narrower would show steps
    count = 4 if is_thick else int(np.ceil(5.5 * sigma))
    sources = np.ceil(centres - count / 2)[:, None] + np.arange(count)
    apart = np.abs(sources - centres[:, None])
    weights = _sharp_cubic(apart) if is_thick else np.exp(-0.5 * (apart / sigma) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return sources.clip(0, size - 1).astype(np.uint32), weights.astype(np.float32)


def _sharp_cubic(x: np.ndarray, a: float = -0.9) -> np.ndarray:
    """Keys's kernel. Thick slices are blurred enough already, and this gives a polyp some of its edge back."""
    return np.where(x < 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4))


@kernel
def _filter(
    start: int,
    stop: int,
    image: np.ndarray,
    slices: np.ndarray,
    slice_weights: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    plane = np.empty(image.shape[1:], np.float32)
    line = np.empty(image.shape[2], np.float32)
    for z in range(start, stop):
        for y in range(image.shape[1]):
            for x in range(len(line)):
                plane[y, x] = 0
            for tap in range(slices.shape[1]):
                source, weight = slices[z, tap], slice_weights[z, tap]
                for x in range(len(line)):
                    hu = np.float32(image[source, y, x])
                    plane[y, x] += weight * (hu if hu >= LOWEST_HU else np.float32(TISSUE_HU))
        for y in range(out.shape[1]):
            for x in range(len(line)):
                line[x] = 0
            for tap in range(rows.shape[1]):
                source, weight = rows[y, tap], row_weights[y, tap]
                for x in range(len(line)):
                    line[x] += weight * plane[source, x]
            for x in range(out.shape[2]):
                total = np.float32(0)
                for tap in range(columns.shape[1]):
                    total += column_weights[x, tap] * line[columns[x, tap]]
                out[z, y, x] = np.rint(total)
