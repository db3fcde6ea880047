"""Phantoms for the colon's segmentation and cleansing. They share no code with the simulator."""

from functools import cache
from itertools import pairwise

import numpy as np
from scipy import ndimage

from PolypCADLib.scans.scan import Scan
from PolypCADLib.scans.volume import Grid, Volume

RADIUS_MM = 20
LEVEL_MM = 4
"""Fluid lies at larger y than this."""
POLYPS = {"submerged": (0, RADIUS_MM, -24), "dry": (0, -RADIUS_MM, -24), "half under": (19.6, LEVEL_MM, -8)}
POLYP_RADIUS_MM = 4
FOLD_Z_MM = 8
STOOL = (0, -RADIUS_MM + 2, 22)
RIB = (-8, RADIUS_MM + 5.5)
LOOP = (19, 22)


def stretch(
    fluid_hu=None,
    noise_hu=0,
    *,
    blur_mm=0.6,
    voxel_mm=(0.8, 0.75, 0.75),
    coat_mm=0,
    stool=False,
    dam=False,
    polyp_hu=40,
):
    """A straight piece of colon along z with three polyps and a thin fold, beside a rib and a loop of tagged bowel.

    With `dam`, the fluid stands on one side of the fold only. Without `fluid_hu`, the same piece is dry.
    """
    spacing = np.array(voxel_mm)
    shape = tuple((np.array([90, 78, 78]) / spacing).astype(int).tolist())
    grid = Grid(shape, spacing, -((np.array(shape) - 0.7) * spacing / 2)[::-1])
    x, y, z = _coordinates(grid)

    def share(depth_mm):
        return np.clip(0.5 + depth_mm / spacing.mean(), 0, 1)

    def ball(centre, radius_mm):
        return radius_mm - np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2)

    from_axis = np.hypot(x, y)
    polyps = np.max([ball(centre, POLYP_RADIUS_MM) for centre in POLYPS.values()], axis=0)
    fold = np.minimum(1 - np.abs(z - FOLD_Z_MM), y + 2 if dam else from_axis - 10)
    depth = np.minimum(np.minimum(RADIUS_MM - from_axis, 38 - np.abs(z)), -np.maximum(polyps, fold))
    hu = (
        -90
        + 130 * share(RADIUS_MM + 2 - from_axis)
        + (polyp_hu - 40) * share(np.minimum(polyps, RADIUS_MM - from_axis))
    )
    rib = 3.5 - np.hypot(x - RIB[0], y - RIB[1])
    hu += 900 * share(rib) - 500 * share(rib - 1.2)
    hu += share(7 - np.hypot(x - LOOP[0], y - LOOP[1])) * ((fluid_hu or 0) + 90)
    lumen = share(depth)
    wet = 0
    if fluid_hu:
        meniscus_mm = 2 * np.exp(-np.maximum(depth, 0) / 1.5)
        wet = share(y - LEVEL_MM + meniscus_mm) * (z < FOLD_Z_MM if dam else 1)
        if coat_mm:
            wet = np.maximum(wet, 1 - share(depth - coat_mm) / np.maximum(lumen, 1e-3))
        if stool:
            wet = np.maximum(wet, share(ball(STOOL, 5)))
    hu = hu * (1 - lumen) + lumen * (wet * ((fluid_hu or 0) + 1000) - 1000)
    return _scan(ndimage.gaussian_filter(hu, np.sqrt(blur_mm**2 - spacing.mean() ** 2 / 12) / spacing), grid, noise_hu)


def edge_along(volume, start_lps_mm, direction_lps, length_mm):
    """How far from a start in the lumen the wall begins, and its width from a quarter to three quarters of the rise."""
    along_mm = np.arange(0, length_mm, 0.05)
    points = np.array(start_lps_mm) + along_mm[:, None] * direction_lps
    hu = ndimage.map_coordinates(volume.values, volume.grid.to_index(points).T, float, order=1)
    low, middle, high = (along_mm[(hu > level).argmax()] for level in (-740, -480, -220))
    return middle, high - low


COURSE = np.array(
    [
        (0, 50, 20),  # rectum
        (0, 45, 80),
        (-70, -60, 55),
        (120, -25, 70),
        (110, 30, 220),  # descending
        (105, 30, 310),
        (60, -50, 270),
        (0, -68, 135),  # transverse
        (-85, -40, 310),
        (-100, 10, 250),
        (-95, 0, 130),  # cecum
    ]
)
STOMACH = (15, 10, 325)
SMALL_BOWEL = (10, 0, 190)
ILEUM = (-45, 5, 150)
LUNG = (100, 30, 365)


class Abdomen:
    """A coarse supine abdomen on a table, with lungs, a spine, gas in the stomach and a loop of small bowel."""

    def __init__(self):
        self.grid = Grid((200, 140, 170), np.full(3, 2.0), np.array([-169.0, -129.0, -20.0]))
        self.hu = _bare_abdomen(self.grid.shape).copy()
        self.tube([STOMACH, (35, 10, 315)], 22, folded=False)
        self.tube([(-20, 0, 200), SMALL_BOWEL, (50, 10, 200), (50, 10, 150)], 10)

    def tube(self, points_lps_mm, radius_mm, hu=-1000, folded=True):
        points = np.array(points_lps_mm, float)
        for start, stop in pairwise(points):
            box = self.grid.box_around([start, stop], radius_mm + 2)
            position = np.stack(np.broadcast_arrays(*_coordinates(self.grid.crop(box))), axis=-1)
            length_mm = np.linalg.norm(stop - start)
            along = np.clip((position - start) @ (stop - start) / length_mm, 0, length_mm)
            from_axis = np.linalg.norm(position - start - along[..., None] * (stop - start) / length_mm, axis=-1)
            fold = folded & (along % 20 > 8) & (along % 20 < 12)
            self.hu[box][from_axis < radius_mm * np.where(fold, 0.7, 1)] = hu
        return self

    def colon(self, first=0, last=len(COURSE) - 1, radius_mm=20):
        for number in range(first, last):
            self.tube(COURSE[number : number + 2], radius_mm * (1.3 if number >= 9 else 1))
        return self

    def flood(self, box_lps_mm, hu):
        """Replace the gas between two corners."""
        part = self.hu[self.grid.box_around(box_lps_mm, 0)]
        part[part == -1000] = hu
        return self

    def scan(self):
        return _scan(ndimage.gaussian_filter(self.hu, 0.4), self.grid, 15)


@cache
def _bare_abdomen(shape):
    x, y, z = _coordinates(Grid(shape, np.full(3, 2.0), np.array([-169.0, -129.0, -20.0])))
    hu = np.full(shape, -1000, np.float32)
    for where, value in [
        ((x / 165) ** 4 + (y / 105) ** 4 < 1, -60),
        ((np.abs(x) < 150) & ((np.abs(y - 113) < 1) | (np.abs(y - 137) < 1)), 300),
        ((np.hypot(x, y - 70) < 16) & (z > 120), 350),
        (((np.abs(x) - 85) / 55) ** 2 + ((y - 25) / 55) ** 2 + ((z - 385) / 52) ** 2 < 1, -850),
    ]:
        hu[np.broadcast_to(where, shape)] = value
    return hu


def _coordinates(grid):
    axes = zip(np.indices(grid.shape, sparse=True), grid.spacing_mm, grid.origin_lps_mm[::-1], strict=True)
    return [(index * step + origin).astype(np.float32) for index, step, origin in axes][::-1]


def _scan(hu, grid, noise_hu):
    return Scan(Volume(np.rint(np.maximum(hu + noise_hu * _noise(hu.shape), -1024)).astype(np.int16), grid))


@cache
def _noise(shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape, np.float32), (0.4, 0.6, 0.6))
    return noise / noise.std()
