"""The part of a scan that holds the colon, while things are put into its lumen. Phantoms and real scans share it."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, special

from PolypCADLib.kernels import kernel
from PolypCADLib.scans.volume import Box, Grid, Volume
from PolypCADLib.simulation.fields import column, frame_of, unit

FULL = 255
HALF = 127.5


@dataclass(eq=False)
class Canvas:
    """Points called `_mm` are array indices times the spacing."""

    ct: np.ndarray
    space: np.ndarray
    """uint8: how much of each voxel is lumen that nothing solid has taken, up to FULL."""
    grid: Grid
    gas_hu: float
    blur_voxels: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """What a real scan's edges have beyond the ramp. A phantom is blurred as a whole, later."""
    also_lumen: list[tuple[Box, np.ndarray]] = field(default_factory=list)
    """Masks of what takes up space but counts as lumen: tagged solids, and the air in a balloon."""

    @property
    def ramp_mm(self) -> float:
        return ramp_of(self.grid)

    def to_mm(self, lps_mm: np.ndarray) -> np.ndarray:
        return self.grid.to_index(lps_mm) * self.grid.spacing_mm

    def to_lps(self, points_mm: np.ndarray) -> np.ndarray:
        return self.grid.to_lps(points_mm / self.grid.spacing_mm)

    def inside(self, distance_mm: np.ndarray) -> np.ndarray:
        """The share of each voxel that lies in a solid, from the signed distance to it."""
        return np.clip(0.5 - distance_mm / self.ramp_mm, 0, 1)

    def points_in(self, box: Box) -> np.ndarray:
        return np.mgrid[box].astype(np.float32) * self.grid.spacing_mm.astype(np.float32).reshape(3, 1, 1, 1)

    def grow(
        self, box: Box, wall_mm: np.ndarray, grown_mm: np.ndarray, hu: float | np.ndarray, is_tagged: bool = False
    ) -> None:
        """Move the wall into the lumen, from one signed distance to another, with matter of the given density."""
        before, after = (
            ndimage.gaussian_filter(special.expit(np.maximum(5.5 * each / self.ramp_mm, -60)), self.blur_voxels)
            for each in (wall_mm, grown_mm)
        )
        # Taking a share of the gas that is really there leaves no seam where the old wall was.
        taken = np.rint(self.space[box] * np.clip(1 - after / before, 0, 1)).astype(np.uint8)
        self.ct[box] += np.rint(taken * np.float32(1 / FULL) * (hu - self.gas_hu)).astype(np.int16)
        self.space[box] -= taken
        if is_tagged:
            self.also_lumen.append((box, (taken > 0) & (wall_mm > 0)))

    def replace(self, box: Box, share: np.ndarray, hu: float | np.ndarray) -> None:
        """Put matter in place of whatever was there."""
        self.ct[box] += np.rint(share * (hu - self.ct[box])).astype(np.int16)
        self.space[box] = np.rint(self.space[box] * (1 - share))

    def lumen(self) -> Volume:
        lumen = self.space > FULL // 2
        for box, mask in self.also_lumen:
            lumen[box] |= mask
        return Volume(lumen, self.grid)


def ramp_of(grid: Grid) -> float:
    """The width over which painted edges fade, so that they do not alias."""
    return float(max(1.25 * grid.spacing_mm.min(), grid.spacing_mm.max()))


@dataclass(frozen=True, eq=False)
class Site:
    """A point on or near the wall, and the direction from it into the lumen."""

    point_mm: np.ndarray
    normal: np.ndarray


@dataclass(frozen=True, eq=False)
class Patch:
    """The wall round a site. Local coordinates run along the wall's ridge, across it, and into the lumen."""

    box: Box
    origin_mm: np.ndarray
    frame: np.ndarray
    local_mm: np.ndarray
    """Shape (3, slices, rows, columns)."""
    wall_mm: np.ndarray
    """The signed distance to the wall: positive in the lumen."""

    def joined(self, grown_mm: np.ndarray) -> np.ndarray:
        """Drop what a solid adds beyond a thin fold or in a neighbouring loop."""
        added = (grown_mm < np.minimum(self.wall_mm - 0.02, 1.5)) & (self.wall_mm > 0)
        parts, count = ndimage.label(added)
        if count < 2:
            return grown_mm
        from_foot = np.linalg.norm(self.local_mm[:, added] - np.array([[0], [0], [1]]), axis=0)
        own = parts == parts[added][from_foot.argmin()]
        return np.where(ndimage.maximum_filter(added & ~own, 3) & ~own, self.wall_mm, grown_mm)


def patch_at(canvas: Canvas, site: Site, reach_mm: float, snap_mm: float = 5.0) -> Patch | None:
    """The patch round the nearest wall that faces the same way as the site, if there is any within `snap_mm`."""
    spacing = canvas.grid.spacing_mm
    if (foot := _snap(canvas, site, snap_mm)) is None:
        return None
    origin, frame = foot
    box = canvas.grid.box_around(canvas.to_lps(origin + 0.2 * reach_mm * frame[2]), reach_mm)
    level = canvas.space[box] - np.float32(HALF)
    points = canvas.points_in(box)
    local = np.tensordot(frame.astype(np.float32), points - column(origin, points), 1)
    return Patch(box, origin, frame, local, signed_distance(level, spacing))


def _snap(canvas: Canvas, site: Site, snap_mm: float) -> tuple[np.ndarray, np.ndarray] | None:
    box = canvas.grid.box_around(canvas.to_lps(site.point_mm), snap_mm + 2)
    found = surface_points(canvas.space[box] - np.float32(HALF), canvas.grid.spacing_mm)
    points, normals = found[:, :3] + [part.start for part in box] * canvas.grid.spacing_mm, found[:, 3:6]
    cost = np.linalg.norm(points - site.point_mm, axis=1) + 3 * (1 - normals @ site.normal)
    if not len(cost) or cost.min() > snap_mm + 2:
        return None
    best = cost.argmin()
    apart = np.linalg.norm(points - points[best], axis=1)
    normal = unit(normals[(apart < 2) & (normals @ normals[best] > 0)].sum(axis=0) + 1e-3 * site.normal)
    near = normals[apart < 5]
    ridge = np.linalg.eigh(near.T @ near + 1e3 * np.outer(normal, normal))[1][:, 0]  # normals vary least along it
    return points[best], frame_of(normal, ridge * np.sign(ridge.sum()))


def surface_points(level: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Where an image crosses zero between voxels. Each row: a point, its unit gradient, and a voxel's flat index."""
    level = np.ascontiguousarray(level, np.float32)
    positive = level > 0
    most = sum(np.count_nonzero(np.diff(positive, axis=axis)) for axis in range(3))
    return _crossings(level, spacing_mm, most)


def signed_distance(level: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The distance to an image's zero level, to a fraction of a voxel, with the image's sign."""
    return np.copysign(_distance_to(surface_points(level, spacing_mm), np.array(level.shape), spacing_mm), level)


@kernel
def _crossings(level: np.ndarray, spacing: np.ndarray, most: int) -> np.ndarray:
    depth, rows, columns = level.shape
    found, count = np.empty((most, 7)), 0
    for k in range(1, depth - 2):
        for j in range(1, rows - 2):
            for i in range(1, columns - 2):
                for axis in range(3):
                    c, b, a = k + (axis == 0), j + (axis == 1), i + (axis == 2)
                    if (level[k, j, i] > 0) == (level[c, b, a] > 0):
                        continue
                    far = level[k, j, i] / (level[k, j, i] - level[c, b, a])
                    near, row = 1 - far, found[count]
                    row[0], row[1], row[2] = k * spacing[0], j * spacing[1], i * spacing[2]
                    row[axis] += far * spacing[axis]
                    z = near * (level[k + 1, j, i] - level[k - 1, j, i]) + far * (
                        level[c + 1, b, a] - level[c - 1, b, a]
                    )
                    y = near * (level[k, j + 1, i] - level[k, j - 1, i]) + far * (
                        level[c, b + 1, a] - level[c, b - 1, a]
                    )
                    x = near * (level[k, j, i + 1] - level[k, j, i - 1]) + far * (
                        level[c, b, a + 1] - level[c, b, a - 1]
                    )
                    z, y, x = z / spacing[0], y / spacing[1], x / spacing[2]
                    length = np.sqrt(z * z + y * y + x * x) + 1e-9
                    row[3], row[4], row[5], row[6] = z / length, y / length, x / length, (k * rows + j) * columns + i
                    count += 1
    return found[:count]


@kernel
def _distance_to(points: np.ndarray, shape: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Hand the nearest surface point from voxel to voxel, then measure to a small disc round it."""
    depth, rows, columns = shape[0], shape[1], shape[2]
    size = depth * rows * columns
    nearest, result = np.full(size, -1, np.int32), np.full(size, 1e4, np.float32)
    for n in range(len(points)):
        nearest[int(points[n, 6])] = n
    for sweep in range(4):
        step_z, step_y = 1 - 2 * (sweep & 1), 1 if sweep in (0, 3) else -1
        for k in range(0 if step_z > 0 else depth - 1, depth if step_z > 0 else -1, step_z):
            for j in range(0 if step_y > 0 else rows - 1, rows if step_y > 0 else -1, step_y):
                for i in range(columns):
                    x = i if step_z > 0 else columns - 1 - i
                    here = (k * rows + j) * columns + x
                    for offset in (0, step_z, step_y * columns, step_z * rows * columns):
                        n = nearest[min(max(here - offset, 0), size - 1)]
                        if n >= 0 and (offset == 0 or n != nearest[here]):
                            apart = (k * spacing[0] - points[n, 0]) ** 2 + (j * spacing[1] - points[n, 1]) ** 2
                            apart += (x * spacing[2] - points[n, 2]) ** 2
                            if apart < result[here]:
                                result[here], nearest[here] = apart, n
    disc = 0.7 * max(spacing[0], spacing[1], spacing[2])
    for here in range(size):
        n = nearest[here]
        height = 0.0
        if n >= 0:
            height = (here // (rows * columns) * spacing[0] - points[n, 0]) * points[n, 3]
            height += (here // columns % rows * spacing[1] - points[n, 1]) * points[n, 4]
            height += (here % columns * spacing[2] - points[n, 2]) * points[n, 5]
        aside = max(np.sqrt(max(result[here] - height * height, 0.0)) - disc, 0.0)
        result[here] = np.sqrt(height * height + aside * aside)
    return result.reshape(depth, rows, columns)
