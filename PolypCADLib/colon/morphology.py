"""Distances and region growing on coarse grids, which visit only the voxels inside a mask."""

import math

import numpy as np
from numpy.typing import ArrayLike

from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.scans.volume import Box


def depth_inside(mask: np.ndarray, spacing_mm: np.ndarray, limit_mm: float = 60.0) -> np.ndarray:
    """The Euclidean distance from each voxel of a mask to the nearest voxel outside it, up to a limit."""
    mask, depth_mm = np.ascontiguousarray(mask, bool), np.empty(mask.shape, np.float32)
    steps_mm = np.asarray(spacing_mm, np.float32)
    in_parallel(_depth_in_slices, len(mask), mask, steps_mm, np.float32(limit_mm), depth_mm)
    in_parallel(_depth_across_slices, mask.shape[1], steps_mm[0], depth_mm)
    return depth_mm


def grow(labels: np.ndarray, allowed: np.ndarray, steps: int = 1 << 30) -> np.ndarray:
    """Spread int32 labels in place through the allowed voxels. Each voxel goes to the label that reaches it first."""
    _grow(labels, np.ascontiguousarray(allowed), steps, np.empty(labels.size, np.int32))
    return labels


def reach(seeds: np.ndarray, allowed: np.ndarray, steps: int = 1 << 30) -> np.ndarray:
    """The seeds, and the allowed voxels that a path joins to them."""
    return grow(seeds.astype(np.int32), allowed, steps) > 0


def farthest(mask: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, int]:
    """The voxel that is farthest from a start by paths inside the mask, and the number of steps to it."""
    labels = np.zeros(mask.shape, np.int32)
    labels[tuple(start)] = 1
    queue = np.empty(labels.size, np.int32)
    count, steps = _grow(labels, np.ascontiguousarray(mask), 1 << 30, queue)
    return (np.array(np.unravel_index(queue[count - 1], mask.shape)) if count else start), steps


def bounds(mask: np.ndarray, margin: ArrayLike = 0) -> Box:
    """The box round a mask that is not empty, with a margin in voxels."""
    plane = np.asarray(mask.any(axis=0))
    spans = map(np.flatnonzero, (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)))
    return tuple(
        slice(int(max(span[0] - extra, 0)), int(min(span[-1] + 1 + extra, size)))
        for span, extra, size in zip(spans, np.broadcast_to(margin, 3), mask.shape, strict=True)
    )


def folding(mask: np.ndarray) -> float:
    """The volume of the narrow clefts in a mask, for each voxel of its surface."""
    mask = np.pad(mask, 3)
    closed = erode(dilate(mask, 2), 2)
    return np.count_nonzero(closed & ~mask) / np.count_nonzero(closed & ~erode(closed))


@kernel
def by_label(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`table[labels]`, without numpy's wider copy of the labels."""
    flat, out = labels.ravel(), np.empty(labels.size, table.dtype)
    for n in range(len(flat)):
        out[n] = table[np.uint32(flat[n])]
    return out.reshape(labels.shape)


def erode(mask: np.ndarray, steps: int = 1) -> np.ndarray:
    return ~dilate(~mask, steps)


def dilate(values: np.ndarray, steps: int = 1) -> np.ndarray:
    """The maximum of a mask or an image over a cube. For small cubes, shifted views are far faster than scipy."""
    for axis in list(range(values.ndim)) * steps:
        # As one long line, since numpy is slow on short ones. The first and last places are then put right.
        before, values = np.ascontiguousarray(values), np.empty(values.shape, values.dtype)
        line, grown, stride = before.reshape(-1), values.reshape(-1), math.prod(values.shape[axis + 1 :])
        np.maximum(line[stride:], line[: len(line) - stride], out=grown[stride:])
        np.maximum(grown[stride:-stride], line[2 * stride :], out=grown[stride:-stride])
        layers, ends = np.moveaxis(before, axis, 0), np.moveaxis(values, axis, 0)
        ends[:1], ends[-1:] = np.maximum(layers[:1], layers[:2][-1:]), np.maximum(layers[-1:], layers[-2:][:1])
    return values


@kernel
def _nearest_across_rows(squared: np.ndarray, row: int, step_mm: float, out: np.ndarray) -> None:
    """One row of a plane's squared distances, when the other rows count too."""
    most = np.int32(0)
    for k in range(len(out)):
        out[k] = squared[row, k]
        most = max(most, np.int32(out[k]) + np.int32(out[k] > 0))
    reach = int(np.sqrt(most) / step_mm)
    for other in range(max(row - reach, 0), min(row + reach + 1, len(squared))):
        further, line = np.float32(((other - row) * step_mm) ** 2), squared[other]
        for k in range(len(out)):
            out[k] = line[k] + further if line[k] + further < out[k] else out[k]


@kernel
def _depth_in_slices(
    start: int, stop: int, mask: np.ndarray, steps_mm: np.ndarray, limit_mm: float, squared: np.ndarray
) -> None:
    rows, columns = mask.shape[1:]
    plane, runs = np.empty((rows, columns), np.float32), np.empty(columns, np.int32)
    for i in range(start, stop):
        for j in range(rows):
            line, before, after = mask[i, j], -(1 << 20), 1 << 20
            for k in range(columns):
                before = before if line[k] else k
                runs[k] = k - before
            for k in range(columns - 1, -1, -1):
                after = after if line[k] else k
                plane[j, k] = min(np.float32(min(runs[k], after - k)) * steps_mm[2], limit_mm) ** 2
        for j in range(rows):
            _nearest_across_rows(plane, j, steps_mm[1], squared[i, j])


@kernel
def _depth_across_slices(start: int, stop: int, step_mm: float, depth: np.ndarray) -> None:
    """From squared distances within each slice to distances."""
    plane = np.empty((depth.shape[0], depth.shape[2]), np.float32)
    for j in range(start, stop):
        for i in range(len(plane)):
            for k in range(plane.shape[1]):
                plane[i, k] = depth[i, j, k]
        for i in range(len(plane)):
            line = depth[i, j]
            _nearest_across_rows(plane, i, step_mm, line)
            for k in range(len(line)):
                line[k] = np.sqrt(line[k])


@kernel
def _beside(i: int, j: int, k: int, side: int, shape: tuple[int, int, int]) -> tuple[int, int, int]:
    """One of a voxel's six neighbours, or the voxel itself at the array's edge."""
    return (
        min(max(i + (side == 0) - (side == 1), 0), shape[0] - 1),
        min(max(j + (side == 2) - (side == 3), 0), shape[1] - 1),
        min(max(k + (side == 4) - (side == 5), 0), shape[2] - 1),
    )


@kernel
def _grow(labels: np.ndarray, allowed: np.ndarray, steps: int, queue: np.ndarray) -> tuple[int, int]:
    slices, rows, columns = labels.shape
    tail, touching = 0, np.empty(columns, np.bool_)
    for i in range(slices):
        for j in range(rows):
            own, is_open = labels[i, j], allowed[i, j]
            under, over = labels[max(i - 1, 0), j], labels[min(i + 1, slices - 1), j]
            before, after = labels[i, max(j - 1, 0)], labels[i, min(j + 1, rows - 1)]
            for k in range(columns):  # vectorised, to pass quickly over most rows
                touching[k] = max(max(under[k], over[k]), max(before[k], after[k])) > 0
            for k in range(columns - 1):
                touching[k] |= own[k + 1] > 0
            for k in range(columns - 1):
                touching[k + 1] |= own[k] > 0
            count = 0
            for k in range(columns):
                touching[k] &= (own[k] == 0) & is_open[k]
                count += touching[k]
            for k in range(columns if count else 0):
                for side in range(6 if touching[k] else 0):
                    label = labels[_beside(i, j, k, side, labels.shape)]
                    if label > 0:
                        own[k], queue[tail] = -label, (i * rows + j) * columns + k
                        tail += 1
                        break
    head = rounds = 0
    while head < tail:  # queued voxels hold their label negated, so that it spreads one layer a round
        rounds += 1
        stop = tail
        for place in range(head, stop):
            i, j, k = queue[place] // (rows * columns), queue[place] // columns % rows, queue[place] % columns
            label = labels[i, j, k] = -labels[i, j, k]
            for side in range(6 if rounds < steps else 0):
                a, b, c = _beside(i, j, k, side, labels.shape)
                if labels[a, b, c] == 0 and allowed[a, b, c]:
                    labels[a, b, c] = -label
                    queue[tail] = (a * rows + b) * columns + c
                    tail += 1
        head = stop
    return tail, rounds
