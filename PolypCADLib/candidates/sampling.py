"""Reading an image between its voxels, in frames that follow the wall."""

import numpy as np

from PolypCADLib.colon.blocks import read_only
from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.results.places import unit
from PolypCADLib.scans.volume import Volume

_NUDGE = np.array([1e-5, 2e-5, 3e-5])  # keeps a direction defined where it would be zero
_BLOCK = 256


@kernel
def trilinear(image: np.ndarray, z: float, y: float, x: float) -> float:
    """The value at a fractional index. Beyond the image, that of its border."""
    z = min(max(z, 0.0), image.shape[0] - 1.001)
    y = min(max(y, 0.0), image.shape[1] - 1.001)
    x = min(max(x, 0.0), image.shape[2] - 1.001)
    k, j, i, one = np.uint32(z), np.uint32(y), np.uint32(x), np.uint32(1)  # unsigned: no wrap-around checks
    z, y, x = z - k, y - j, x - i
    near_top = image[k, j, i] * (1 - x) + image[k, j, i + one] * x
    near_bottom = image[k, j + one, i] * (1 - x) + image[k, j + one, i + one] * x
    far_top = image[k + one, j, i] * (1 - x) + image[k + one, j, i + one] * x
    far_bottom = image[k + one, j + one, i] * (1 - x) + image[k + one, j + one, i + one] * x
    return (near_top * (1 - y) + near_bottom * y) * (1 - z) + (far_top * (1 - y) + far_bottom * y) * z


@kernel
def _between(pair: int, share: float) -> np.float32:
    first, second = np.float32(np.int16(pair)), np.float32(np.int16(pair >> 16))
    return first + (second - first) * share


@kernel
def _sample(
    start: int,
    stop: int,
    pairs: np.ndarray,
    shape: tuple[int, int, int],
    origins: np.ndarray,
    frames: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `trilinear`, in three loops: the first and last are vectorised, and the second only waits for memory."""
    at, shares = np.empty(_BLOCK, np.uint32), np.empty((3, _BLOCK), np.float32)
    corners = np.empty((4, _BLOCK), np.int32)
    dy, dz = np.uint32(shape[2]), np.uint32(shape[1] * shape[2])
    for n in range(start, stop):
        (oz, oy, ox), (az, ay, ax), (bz, by, bx), (cz, cy, cx) = origins[n], frames[n, 0], frames[n, 1], frames[n, 2]
        for first in range(0, offsets.shape[1], _BLOCK):
            some = slice(first, first + _BLOCK)
            a, b, c, values = offsets[0, some], offsets[1, some], offsets[2, some], out[n, some]
            for m in range(len(values)):
                z = min(max(oz + a[m] * az + b[m] * bz + c[m] * cz, 0.0), shape[0] - 1.001)
                y = min(max(oy + a[m] * ay + b[m] * by + c[m] * cy, 0.0), shape[1] - 1.001)
                x = min(max(ox + a[m] * ax + b[m] * bx + c[m] * cx, 0.0), shape[2] - 1.001)
                k, j, i = np.floor(z), np.floor(y), np.floor(x)
                at[m], shares[0, m], shares[1, m], shares[2, m] = np.int32(k * dz + j * dy + i), z - k, y - j, x - i
            for m in range(len(values)):
                corners[0, m], corners[1, m] = pairs[at[m]], pairs[at[m] + dy]
                corners[2, m], corners[3, m] = pairs[at[m] + dz], pairs[at[m] + dz + dy]
            for m in range(len(values)):
                near, far = _between(corners[0, m], shares[2, m]), _between(corners[2, m], shares[2, m])
                near += (_between(corners[1, m], shares[2, m]) - near) * shares[1, m]
                far += (_between(corners[3, m], shares[2, m]) - far) * shares[1, m]
                values[m] = near + (far - near) * shares[0, m]


def sample(volume: Volume, points: np.ndarray, frames: np.ndarray, offsets_mm: np.ndarray) -> np.ndarray:
    """Values of an int16 volume at `offsets_mm` (..., 3) along each point's three frame vectors."""
    grid, image = volume.grid, read_only(volume.values.astype(np.int16, casting="safe", copy=False))
    pairs = np.ndarray(image.size - 1, np.int32, image, strides=(2,))  # each voxel with the next, in one load
    steps = np.empty((len(points), 3, 3))
    steps[:] = (frames.reshape(-1, 3) @ (grid.axes.T / grid.spacing_mm)).reshape(frames.shape)
    offsets = np.array(offsets_mm.reshape(-1, 3).T, float, order="C")
    out = np.empty((len(points), offsets.shape[1]), np.float32)
    arguments = (pairs, image.shape, np.ascontiguousarray(grid.to_index(points)), steps, offsets, out)
    if out.size < 100_000:
        _sample(0, len(points), *arguments)
    else:
        in_parallel(_sample, len(points), *arguments)
    return out.reshape(len(points), *offsets_mm.shape[:-1])


def values_at(volume: Volume, points: np.ndarray) -> np.ndarray:
    """Interpolated values at LPS points of any shape (..., 3)."""
    return sample(volume, np.zeros((1, 3)), np.eye(3), points)[0]


def lattice(*axes_mm: np.ndarray) -> np.ndarray:
    """Every combination of the offsets along three axes."""
    return np.stack(np.meshgrid(*axes_mm, indexing="ij"), axis=-1)


def along_normal(heights_mm: np.ndarray) -> np.ndarray:
    """Offsets along a frame's first vector."""
    return np.outer(heights_mm, [1.0, 0.0, 0.0])


def frames_about(normals: np.ndarray, towards: np.ndarray | None = None) -> np.ndarray:
    """Orthonormal frames (normal, tangent, sideways), with the tangent as near to `towards` as it can be."""
    if towards is None:
        towards = np.eye(3)[np.abs(normals).argmin(axis=-1)]
    sideways = unit(np.cross(normals, towards + _NUDGE))
    return np.stack([normals, np.cross(sideways, normals), sideways], axis=-2)


def sphere_directions(count: int) -> np.ndarray:
    """Evenly spread unit vectors, of which the second half opposes the first."""
    turn = np.arange(count // 2) * np.pi * (3 - np.sqrt(5))
    height = (np.arange(count // 2) + 0.5) / (count // 2)
    radius = np.sqrt(1 - height**2)
    half = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), height])
    return np.concatenate([half, -half])
