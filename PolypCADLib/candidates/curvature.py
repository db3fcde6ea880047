"""Principal curvatures of an image's level surfaces. Bright bumps curve positively."""

import numpy as np

from PolypCADLib.kernels import in_parallel, inlined, kernel
from PolypCADLib.scans.volume import Volume


@inlined
def scaled_curvatures(
    f: np.ndarray, at: int, dz: int, dy: int, dx: int, per_z: float, per_y: float, per_x: float
) -> tuple[float, float, float]:
    """k1 |grad f|, k2 |grad f| and |grad f|^2 at a flat index, given the strides and the inverse spacings.

    Ye's eq. 4, with H and K in their axis-free form in place of eq. 5 and 6.
    """
    i, z, y, x = np.uint64(at), np.uint64(dz), np.uint64(dy), np.uint64(dx)
    gz = (f[i + z] - f[i - z]) * 0.5 * per_z
    gy = (f[i + y] - f[i - y]) * 0.5 * per_y
    gx = (f[i + x] - f[i - x]) * 0.5 * per_x
    zz, yy, xx = gz * gz, gy * gy, gx * gx
    slope2 = zz + yy + xx + 1e-30
    fzz = (f[i + z] + f[i - z] - 2.0 * f[i]) * per_z * per_z
    fyy = (f[i + y] + f[i - y] - 2.0 * f[i]) * per_y * per_y
    fxx = (f[i + x] + f[i - x] - 2.0 * f[i]) * per_x * per_x
    fzy = (f[i + z + y] - f[i + z - y] - f[i - z + y] + f[i - z - y]) * 0.25 * per_z * per_y
    fzx = (f[i + z + x] - f[i + z - x] - f[i - z + x] + f[i - z - x]) * 0.25 * per_z * per_x
    fyx = (f[i + y + x] - f[i + y - x] - f[i - y + x] + f[i - y - x]) * 0.25 * per_y * per_x
    zy, zx, yx = 2 * gz * gy, 2 * gz * gx, 2 * gy * gx
    mean = (zy * fzy + zx * fzx + yx * fyx - zz * (fyy + fxx) - yy * (fzz + fxx) - xx * (fzz + fyy)) / (2 * slope2)
    gaussian = (
        zz * (fyy * fxx - fyx * fyx)
        + yy * (fzz * fxx - fzx * fzx)
        + xx * (fzz * fyy - fzy * fzy)
        + zy * (fzx * fyx - fzy * fxx)
        + zx * (fzy * fyx - fzx * fyy)
        + yx * (fzy * fzx - fyx * fzz)
    ) / slope2
    spread = np.sqrt(max(mean * mean - gaussian, 0.0))
    return mean + spread, mean - spread, slope2


@kernel
def _curvatures(
    start: int, stop: int, f: np.ndarray, voxels: np.ndarray, dz: int, dy: int, per_mm: np.ndarray, out: np.ndarray
) -> None:
    for n in range(start, stop):
        k1, k2, slope2 = scaled_curvatures(f, voxels[n], dz, dy, 1, per_mm[0], per_mm[1], per_mm[2])
        slope = max(np.sqrt(slope2), 1e-6)
        out[0, n], out[1, n] = k1 / slope, k2 / slope


def principal_curvatures(image: Volume, flat_index: np.ndarray) -> np.ndarray:
    """k1 >= k2, in 1/mm, at the given voxels. A voxel on the border takes the values of its inner neighbour."""
    shape = image.grid.shape
    inner = [axis.clip(1, size - 2) for axis, size in zip(np.unravel_index(flat_index, shape), shape, strict=True)]
    voxels = np.ravel_multi_index(inner, shape)
    out = np.empty((2, len(voxels)))
    f = image.values.astype(np.float32).ravel()
    in_parallel(_curvatures, len(voxels), f, voxels, shape[1] * shape[2], shape[2], 1 / image.grid.spacing_mm, out)
    return out


def shape_index(k1: np.ndarray, k2: np.ndarray) -> np.ndarray:
    """Ye's eq. 9 on the usual scale: cup 0, rut 0.25, saddle 0.5, ridge 0.75, cap 1."""
    return 0.5 + np.arctan2(k1 + k2, k1 - k2) / np.pi
