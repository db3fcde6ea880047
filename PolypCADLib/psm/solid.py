"""From a contour on the mucosa to a 3D mask and its three diameters."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.candidates.sampling import frames_about, sphere_directions, values_at
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.kernels import kernel
from PolypCADLib.psm.curves import ARC_MM, STEP_MM, STEPS
from PolypCADLib.results.places import longest_chord, unit
from PolypCADLib.scans.volume import Grid, Volume

CHORD_AXES = sphere_directions(96)[:48].astype(np.float32)
_HULL_DIRECTIONS = sphere_directions(32)
_BEYOND_MM = (2.5, 4.5)
"""The wall this far past the contour shows how the base curves."""
_MARGIN_MM = 1.5
_UNDER_BASE_MM = 2.5
_GAS_HU = -760
_MASK_PROBABILITY = 0.45


@dataclass(frozen=True, eq=False)
class Solid:
    mask: Volume
    voxels: np.ndarray
    """The LPS centres of the mask's voxels; never none."""
    diameters_mm: tuple[float, float, float]
    ends: np.ndarray
    """Of the longest diameter."""


@dataclass(frozen=True, eq=False)
class Enclosure:
    """The tissue between the outlined mucosa and a smooth base through the contour, with a margin all round.

    A polyp on a fold or in a crease does not sit on a smooth base, so a classifier has the last word on each voxel.
    """

    contour: np.ndarray
    diameters_mm: tuple[float, float, float]
    ends: np.ndarray
    grid: Grid
    flat_index: np.ndarray
    points: np.ndarray
    heights_mm: np.ndarray
    """Of each voxel, over the base."""
    features: np.ndarray
    deep_hu: np.ndarray
    """The smoothed HU well inside, where stool has bubbles and a lipoma has fat."""

    def solid(self, probability: np.ndarray) -> Solid:
        inside = probability >= min(_MASK_PROBABILITY, 0.7 * probability.max())
        mask = np.zeros(self.grid.shape, bool)
        mask.flat[self.flat_index[inside]] = True
        # Blur rounds a polyp's foot and lifts the contour, so the mask reaches under the base.
        length, width, height = self.diameters_mm
        height += max(-float(np.quantile(self.heights_mm[inside], 0.05)), 0)
        return Solid(Volume(mask, self.grid), self.points[inside], (length, width, height), self.ends)


def diameters(points: np.ndarray, normal: np.ndarray, height: float) -> tuple[np.ndarray, tuple[float, float, float]]:
    """The ends of D1, the longest extent; then D1, the width D2 across it, and the height D3."""
    ends = longest_chord(points, CHORD_AXES)
    width = np.ptp(points @ unit(np.cross(ends[1] - ends[0], normal)))
    return ends, (float(np.linalg.norm(ends[1] - ends[0])), float(width), float(height))


def along_curves(points: np.ndarray, arc_mm: np.ndarray) -> np.ndarray:
    """Each curve's point at its own distance from the tip."""
    step = np.minimum(arc_mm / STEP_MM, STEPS - 1.001)
    before, share, curve = step.astype(int), (step % 1)[..., None], np.arange(len(points))
    return points[curve, before] * (1 - share) + points[curve, before + 1] * share


def enclose(wall: Wall, points: np.ndarray, interior: np.ndarray, boundary_mm: np.ndarray, up: np.ndarray) -> Enclosure:
    """`points` and `interior` are one candidate's curves, and `up` is the normal at its tip."""
    boundary_mm = ndimage.median_filter(boundary_mm, 9, mode="wrap")  # a stray curve must not set the size
    loops = along_curves(points, boundary_mm + np.array([0, *_BEYOND_MM])[:, None])
    contour, origin = loops[0], loops[0].mean(axis=0)
    surface = np.concatenate([points[::3][boundary_mm[::3, None] >= ARC_MM], contour])
    area = np.cross(contour - origin, np.roll(contour, -1, axis=0) - origin).sum(axis=0) / 2
    frame = frames_about(unit(area * np.sign(area @ up) + 10 * up))
    base = _fit_base((loops - origin) @ frame.T)
    heights = _above_base((surface - origin) @ frame.T, base)
    ends, sizes = diameters(surface, frame[0], max(heights.max(), 0.0))

    floor = contour - (_UNDER_BASE_MM - _MARGIN_MM) * frame[0]
    hull = (np.concatenate([surface, floor]) @ _HULL_DIRECTIONS.T).max(axis=0)
    scanned = wall.ct.grid.to_index(surface).clip(0, np.array(wall.ct.grid.shape) - 1)
    ct = wall.ct.around(wall.ct.grid.to_lps(scanned), _UNDER_BASE_MM)
    grid = ct.grid
    steps = grid.axes * grid.spacing_mm[:, None]
    index, outside_mm = _near_hull(np.array(grid.shape), steps, grid.origin_lps_mm, _HULL_DIRECTIONS, hull)
    lps = grid.to_lps(np.column_stack(np.unravel_index(index, grid.shape)))
    smooth, local = values_at(wall.smooth, lps), (lps - origin) @ frame.T
    height = _above_base(local, base)
    deep_hu = smooth[(outside_mm < -2.2) & (height > 0.5)]
    keep = smooth >= min(_GAS_HU, smooth.max())
    lps, local, height, smooth = lps[keep], local[keep], height[keep], smooth[keep]

    # A sparse net over the mucosa, in and just beyond the outline.
    past_mm = (ARC_MM - boundary_mm[:, None])[::5, 1::2]
    in_net = past_mm < _BEYOND_MM[0] + 1
    net, past_mm = points[::5, 1::2][in_net], past_mm[in_net]
    nearest, inner_mm, outer_mm = _nearest(lps, (net - origin).T.astype(np.float32).copy(), origin, past_mm > 0)
    k2 = values_at(wall.protrusion, lps)
    net_k2 = values_at(wall.protrusion, net)
    columns = [
        *(
            smooth,
            smooth.clip(-200, 100),
            ct.values.take(index[keep]).clip(-1000, 100),
            (smooth - k2).clip(max=-100),
            np.sqrt(k2),
        ),
        *(height.clip(-5, 5), local[:, 0].clip(-5, 5), height / (sizes[2] + 1), outside_mm[keep].clip(-5)),
        *(np.log1p(inner_mm), np.log1p(outer_mm), np.hypot(local[:, 1], local[:, 2]) / (sizes[0] + 1)),
        past_mm.clip(-8)[nearest],
        interior[::5, 1::2][in_net][nearest],
        np.sqrt(net_k2)[nearest],
        _above_base((net - origin) @ frame.T, base).clip(-5, 8)[nearest],
        (lps - net[nearest]) @ frame[0] / (np.minimum(inner_mm, outer_mm) + 0.5),
    ]
    whole = [*np.log1p(sizes), np.sqrt(net_k2.max()), np.log1p(np.ptp(contour @ frame[0])), base[3] + base[4]]
    features = np.empty((len(lps), len(columns) + len(whole)), np.float32)
    for number, column in enumerate([*columns, *whole]):
        features[:, number] = column
    return Enclosure(contour, sizes, ends, grid, index[keep], lps, height, features, deep_hu)


def _quadric_terms(local: np.ndarray) -> np.ndarray:
    _, x, y = local.T
    return np.array([np.ones(len(local)), x, y, x * x, y * y, np.sqrt(2) * x * y])


def _above_base(local: np.ndarray, base: np.ndarray) -> np.ndarray:
    return local[:, 0] - base @ _quadric_terms(local)


def _fit_base(loops: np.ndarray) -> np.ndarray:
    """A height field through the first loop that bends as the wall beyond it does, where that wall is not steep."""
    weights = 0.5 / (1 + (loops[..., 0] - loops[0, :, 0]) ** 2)
    weights[0] = 1
    terms = _quadric_terms(loops.reshape(-1, 3))
    weighted = terms * weights.ravel() / loops.shape[1]
    return np.linalg.solve(weighted @ terms.T + np.diag([1e-6, 0.01, 0.01, 3, 3, 3]), weighted @ loops[..., 0].ravel())


@kernel
def _near_hull(
    shape: np.ndarray, steps: np.ndarray, corner: np.ndarray, directions: np.ndarray, hull: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The voxels within the margin of a convex hull, or else the first; and how far outside the hull each is."""
    index, outside = np.zeros(shape[0] * shape[1] * shape[2], np.int64), np.zeros(shape[0] * shape[1] * shape[2])
    line, count = np.empty(shape[2]), 0
    for k in range(shape[0]):
        for j in range(shape[1]):
            for d in range(len(hull)):
                start, step = -hull[d], 0.0
                for axis in range(3):
                    start += (corner[axis] + k * steps[0, axis] + j * steps[1, axis]) * directions[d, axis]
                    step += steps[2, axis] * directions[d, axis]
                for i in range(len(line)):
                    line[i] = start + i * step if d == 0 or start + i * step > line[i] else line[i]
            for i in range(len(line)):
                if line[i] < _MARGIN_MM:
                    index[count], outside[count] = (k * shape[1] + j) * shape[2] + i, line[i]
                    count += 1
    return index[: max(count, 1)], outside[: max(count, 1)]


@kernel
def _nearest(
    points: np.ndarray, net: np.ndarray, origin: np.ndarray, is_outer: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's nearest knot of the net, and its distances to the net within and beyond the outline."""
    nearest, inner, outer = np.empty(len(points), np.int64), np.empty(len(points)), np.empty(len(points))
    keys = np.empty(net.shape[1], np.int32)
    far = np.int32(1 << 30)
    for n in range(len(points)):
        x = np.float32(points[n, 0] - origin[0])
        y = np.float32(points[n, 1] - origin[1])
        z = np.float32(points[n, 2] - origin[2])
        # The distance and the knot share one integer, so that finding the least needs no branch.
        for m in range(len(keys)):
            squared = (net[0, m] - x) ** 2 + (net[1, m] - y) ** 2 + (net[2, m] - z) ** 2
            keys[m] = np.int32(squared * np.float32(32)) * np.int32(1024) + np.int32(m)
        least_inner, least_outer = far, far
        for m in range(len(keys)):
            least_inner = min(least_inner, far if is_outer[m] else keys[m])
            least_outer = min(least_outer, keys[m] if is_outer[m] else far)
        nearest[n] = min(least_inner, least_outer) % 1024
        inner[n], outer[n] = np.sqrt(min(least_inner // 1024 / 32, 400)), np.sqrt(min(least_outer // 1024 / 32, 400))
    return nearest, inner, outer
