"""Whole colons as chains of balls on a 2 mm grid, with their truth. They share no code with the simulator."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import interpolate, ndimage
from scipy.spatial import KDTree

from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.morphology import depth_inside
from PolypCADLib.scans.scan import UNSCANNED_HU
from PolypCADLib.scans.volume import Grid, Volume

GRID = Grid((230, 120, 170), np.full(3, 2.0), np.array([-170.0, -170.0, -30.0]))

# Knots of each segment: L, P, S and radius.
USUAL = (
    [(0, 0, 15, 16), (0, 22, 55, 22), (0, 10, 100, 18)],
    [(-15, -35, 120, 14), (-10, -75, 85, 14), (35, -85, 70, 14), (70, -60, 95, 13), (92, -45, 125, 13)],
    [(112, -15, 185, 15), (118, 0, 270, 16), (112, 5, 350, 17), (100, -10, 385, 18)],
    [
        (85, -55, 365, 20),
        (70, -100, 300, 21),
        (10, -120, 255, 22),
        (-45, -110, 285, 22),
        (-70, -75, 330, 22),
        (-92, -35, 335, 23),
    ],
    [(-108, -20, 280, 26), (-102, -40, 195, 28)],
    [(-88, -68, 155, 28)],
)
REDUNDANT = (
    USUAL[0],
    [
        (-20, -25, 135, 15),
        (-38, -45, 200, 16),
        (-15, -50, 265, 16),
        (22, -45, 235, 16),
        (18, -45, 165, 15),
        (5, -70, 95, 15),
        (40, -80, 55, 14),
        (72, -55, 85, 14),
        (92, -45, 125, 13),
    ],
    USUAL[2],
    [
        (85, -55, 365, 20),
        (78, -100, 290, 21),
        (60, -120, 190, 22),
        (10, -125, 135, 22),
        (-35, -122, 190, 22),
        (-50, -110, 280, 22),
        *USUAL[3][-2:],
    ],
    *USUAL[4:],
)


@dataclass(frozen=True, eq=False)
class Course:
    """A true axis at steps of about 1 mm. A row is the same ring of wall however the course is changed."""

    points: np.ndarray
    radius_mm: np.ndarray
    segment: np.ndarray
    up: np.ndarray
    twist_rad: np.ndarray

    def row(self, segment, share=0.5):
        return int(np.quantile(np.flatnonzero(self.segment == segment), share))

    def point(self, segment, share=0.5):
        return tuple(self.points[self.row(segment, share)].tolist())

    def narrowed(self, row, length_mm, radius_mm=-3.0, taper_mm=20):
        opening = np.clip((np.abs(np.arange(len(self.points)) - row) - length_mm / 2) / taper_mm, 0, 1)
        return replace(self, radius_mm=radius_mm + (self.radius_mm - radius_mm) * np.sqrt(opening))

    def only(self, first, last):
        return replace(self, radius_mm=np.where((self.segment >= first) & (self.segment <= last), self.radius_mm, -3))

    def turned_over(self, twist_rad=0.8):
        """As in another position: loops have slid and stretched, and the wall has turned."""
        rows = np.arange(len(self.points))
        sway = np.sin(rows[:, None] / [150, 110, 190] + [0, 2, 4]) * [8, 12, 14] * np.minimum(rows / 200, 1)[:, None]
        radius_mm = self.radius_mm * (1 + 0.1 * np.sin(rows / 130))
        return replace(self, points=self.points + sway, radius_mm=radius_mm, twist_rad=twist_rad * np.sin(rows / 250))

    def outward(self, rows, angle_rad):
        tangent = np.gradient(self.points, axis=0)
        tangent /= np.linalg.norm(tangent, axis=1, keepdims=True)
        up = self.up - tangent * (self.up * tangent).sum(axis=1, keepdims=True)
        up /= np.linalg.norm(up, axis=1, keepdims=True)
        angle = (angle_rad + self.twist_rad[rows])[..., None]
        return np.cos(angle) * up[rows] + np.sin(angle) * np.cross(tangent, up)[rows]

    def wall(self, rows, angle_rad):
        return self.points[rows] + self.radius_mm[rows, None] * self.outward(rows, angle_rad)


@cache
def course(name="usual"):
    segments = {"usual": USUAL, "redundant": REDUNDANT}[name]
    knots = np.concatenate(segments, dtype=float)
    knot_mm = np.append(0, np.cumsum(np.linalg.norm(np.diff(knots[:, :3], axis=0), axis=1)))
    along_mm = np.arange(knot_mm[-1])
    curve = interpolate.CubicSpline(knot_mm, knots, bc_type="natural")(along_mm)
    segment = np.repeat(np.arange(6), list(map(len, segments)))[np.searchsorted(knot_mm, along_mm)]
    ups = [np.array([1.0, 0, 0])]
    for tangent in np.gradient(curve[:, :3], axis=0):
        up = ups[-1] - tangent * (ups[-1] @ tangent) / (tangent @ tangent)
        ups.append(up / np.linalg.norm(up))
    return Course(curve[:, :3], curve[:, 3], segment, np.array(ups[1:]), np.zeros(len(curve)))


def depth_in_tube(points, radius_mm, grid=GRID, depth_mm=None):
    """Signed depth inside a chain of balls, added to what is there."""
    depth_mm = np.full(grid.shape, -9, np.float32) if depth_mm is None else depth_mm
    radius_mm = np.broadcast_to(radius_mm, len(points))
    for point, radius in zip(points[::3], radius_mm[::3], strict=True):
        if radius > 0:
            box, from_centre = _offsets(grid, point, radius + 9)
            np.maximum(depth_mm[box], radius - np.sqrt(sum(each**2 for each in from_centre)), out=depth_mm[box])
    return depth_mm


def _offsets(grid, point, reach_mm):
    box = grid.box_around(point, reach_mm)
    axes = zip(np.ogrid[box], grid.to_index(point), grid.spacing_mm, strict=True)
    return box, [((index - at) * step).astype(np.float32) for index, at, step in axes][::-1]


def line(*points):
    """Points at steps of 1 mm through the given ones."""
    legs = pairwise(points)
    return np.concatenate([np.linspace(a, b, int(np.linalg.norm(np.subtract(a, b))) + 1) for a, b in legs])


def paint(truth, *others):
    """The signed depth of a course with crescent folds, and of other tubes given as (points, radius)."""
    depth_mm = depth_in_tube(truth.points, truth.radius_mm)
    random = np.random.default_rng(0)
    rows = np.cumsum(random.integers(8, 20, len(truth.points) // 20))
    rows = np.concatenate([rows, rows[-1] + rows])
    rows = rows[rows < len(truth.points) - 2]
    for row, outward in zip(rows, truth.outward(rows, random.uniform(0, 7, len(rows))), strict=True):
        if (radius := truth.radius_mm[row]) > 8:
            box, offset = _offsets(GRID, truth.points[row], radius + 2)
            forward = truth.points[row + 1] - truth.points[row]
            ahead, out = (
                sum(each * part for each, part in zip(offset, way, strict=True)) for way in (forward, outward)
            )
            in_ring = radius + 1 - np.sqrt(sum(each**2 for each in offset))
            fold = np.minimum(np.minimum(2 - np.abs(ahead), out - 0.6 * radius), in_ring)
            np.minimum(depth_mm[box], -fold, out=depth_mm[box])
    if truth.radius_mm[valve_row := truth.row(5, 0)] > 20:  # the ileocecal valve, on the medial wall
        center = truth.points[valve_row] + np.array([truth.radius_mm[valve_row] + 1, 0, 0])
        box, offset = _offsets(GRID, center, 14)
        np.minimum(depth_mm[box], np.sqrt(sum(axis**2 for axis in offset)) - 11, out=depth_mm[box])
    for points, radius_mm in others:
        depth_in_tube(points, radius_mm, depth_mm=depth_mm)
    return depth_mm


def colon_of(depth_mm, grid=GRID, *, tissue=None, fluid=None, unscanned=None):
    """A segmented colon in fat, with a thin wall. The options index the voxels that are so."""
    cleansed = (-90 + 130 * (depth_mm > -2.5)).astype(np.int16)
    if tissue is not None:
        cleansed[tissue] = 40
    near = depth_mm > -2
    cleansed[near] = 40 - 1040 * np.clip(0.5 + depth_mm[near] / (1.5 * grid.spacing_mm.mean()), 0, 1)
    lumen = depth_mm > 0
    if unscanned is not None:
        cleansed[unscanned], lumen[unscanned] = UNSCANNED_HU, False
    ct = cleansed.copy()
    if fluid is not None:
        ct[fluid] = np.where(lumen[fluid], 600, ct[fluid])
    volumes = (Volume(each, grid) for each in (ct, cleansed, lumen, depth_inside(lumen, grid.spacing_mm)))
    return Colon(*volumes, (0.0, 1.0, 0.0), "supine")


def misread(colon, turn):
    """The same voxels under a header that turns or mirrors every point by a matrix."""

    def turned(volume):
        grid = volume.grid
        return Volume(volume.values, replace(grid, origin_lps_mm=grid.origin_lps_mm @ turn, axes=grid.axes @ turn))

    return replace(colon, **{name: turned(getattr(colon, name)) for name in ("ct", "cleansed", "lumen", "depth_mm")})


def rows_followed(anatomy, truth):
    """For the open points of a path: the nearest true row, and how far away it is."""
    line = anatomy.centreline
    off_mm, rows = KDTree(truth.points).query(line.points_lps_mm[line.radius_mm > 0])
    return ndimage.median_filter(rows, 5, mode="nearest"), off_mm
