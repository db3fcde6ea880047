"""The second principal curvature flow (Ye's eq. 7), which wears bumps down and leaves folds."""

import numpy as np

from PolypCADLib.candidates.curvature import scaled_curvatures
from PolypCADLib.kernels import in_parallel, inlined, kernel
from PolypCADLib.scans.volume import Volume

FLOW_TIME_MM2 = 20.0
STABLE_STEP = 0.3
"""The time step, as a share of the smallest spacing squared."""
FLOOR_HU, CEILING_HU = -950, -100
"""The image is clamped to this range, so that noise in gas and contrast between tissues do not flow."""
SETTLED_HU_PER_MM2 = 4.0
_OUTSIDE, _IDLE, _QUEUED = range(3)
_LEVELS_PER_HU = 64
"""The image flows as 16-bit integers, since the time goes on fetching it from memory."""
_BLOCK = 80


def protrusion(image: Volume, band: np.ndarray, flow_time_mm2: float = FLOW_TIME_MM2) -> Volume:
    """By how many HU the flow lowers each voxel of the boolean `band`: Ye's difference image D."""
    shape, spacing = image.grid.shape, image.grid.spacing_mm
    steps = int(np.ceil(flow_time_mm2 / (STABLE_STEP * spacing.min() ** 2)))
    hu, f, state = np.ascontiguousarray(image.values), np.empty(shape, np.uint16), np.zeros(shape, np.uint8)
    in_parallel(_prepare, len(hu), hu, np.ascontiguousarray(band), f, state)
    queues, rates = np.empty((2, hu.size), np.uint32), np.empty(hu.size, np.float32)  # few pages are ever touched
    dz, dy = shape[1] * shape[2], shape[2]
    _flow(f.ravel(), state.ravel(), queues, rates, dz, dy, 1 / spacing, steps, flow_time_mm2 / steps)
    in_parallel(_to_drop, hu.size, hu.ravel(), f.ravel())
    return Volume(f.view(np.int16), image.grid)


@inlined
def _level(hu: int) -> np.int32:
    return np.int32((min(max(hu, FLOOR_HU), CEILING_HU) - FLOOR_HU) * _LEVELS_PER_HU)


@kernel
def _to_drop(start: int, stop: int, hu: np.ndarray, f: np.ndarray) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        f[i] = (_level(hu[i]) - f[i] + _LEVELS_PER_HU // 2) // _LEVELS_PER_HU


@kernel
def _flow(
    f: np.ndarray,
    state: np.ndarray,
    queues: np.ndarray,
    rates: np.ndarray,
    dz: int,
    dy: int,
    per_mm: np.ndarray,
    steps: int,
    step_mm2: float,
) -> None:
    """On one core, and without the GIL between steps: the colon's anatomy is described beside it."""
    count = 0
    for i in range(len(state)):
        if state[i] == _QUEUED:
            queues[0, count] = i
            count += 1
    for step in range(steps):
        active = queues[step % 2, :count]
        _rates(f, active, dz, dy, per_mm, state, rates)
        count = _advance(f, active, rates, step_mm2, dz, dy, state, queues[1 - step % 2])


@kernel
def _prepare(start: int, stop: int, hu: np.ndarray, band: np.ndarray, f: np.ndarray, state: np.ndarray) -> None:
    """Clamp the image, and queue the band's voxels that lie within the range. The image's border stays outside."""
    slices, rows, columns = hu.shape
    for k in range(start, stop):
        for j in range(rows):
            line, inside, clamped, states = hu[k, j], band[k, j], f[k, j], state[k, j]
            for i in range(columns):
                clamped[i] = _level(line[i])
            if 0 < k < slices - 1 and 0 < j < rows - 1:
                for i in range(columns):
                    states[i] = inside[i] * (_IDLE + ((line[i] > FLOOR_HU) & (line[i] < CEILING_HU)))
                states[0] = states[-1] = _OUTSIDE


@kernel
def _rates(
    f: np.ndarray,
    active: np.ndarray,
    dz: int,
    dy: int,
    per_mm: np.ndarray,
    state: np.ndarray,
    rates: np.ndarray,
) -> None:
    """The neighbourhoods of a block of voxels are first laid side by side, so that the arithmetic is vectorised."""
    cubes, per_z, per_y, per_x = np.zeros(27 * _BLOCK, np.float32), per_mm[0], per_mm[1], per_mm[2]
    for first in range(0, len(active), _BLOCK):
        block, out = active[first : first + _BLOCK], rates[first:]
        for m in range(len(block)):
            state[np.uint64(block[m])] = _IDLE
            for z in range(3):
                for y in range(3):
                    for x in range(3):
                        if z == 1 or y == 1 or x == 1:
                            source = np.uint64(np.int64(block[m]) + (z - 1) * dz + (y - 1) * dy + x - 1)
                            cubes[np.uint64((9 * z + 3 * y + x) * _BLOCK + m)] = f[source]
        for m in range(len(block)):
            out[m] = scaled_curvatures(cubes, 13 * _BLOCK + m, 9 * _BLOCK, 3 * _BLOCK, _BLOCK, per_z, per_y, per_x)[1]


@kernel
def _advance(
    f: np.ndarray,
    active: np.ndarray,
    rates: np.ndarray,
    step_mm2: float,
    dz: int,
    dy: int,
    state: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Take one step. Queue the voxels next to one that is still moving, and count them."""
    count = 0
    for n in range(len(active)):
        if rates[n] <= 0:
            continue
        i = np.uint64(active[n])
        fall = min(rates[n] * step_mm2, f[i])
        f[i] -= np.int32(fall + 0.5)
        if fall > SETTLED_HU_PER_MM2 * _LEVELS_PER_HU * step_mm2:
            for step in (-dz, -dy, -1, 0, 1, dy, dz):  # with no branch, which would be mispredicted
                neighbour = np.uint64(np.int64(i) + step)
                is_idle = state[neighbour] == _IDLE
                state[neighbour] += is_idle
                queue[np.uint64(count)] = neighbour
                count += is_idle
    return count
