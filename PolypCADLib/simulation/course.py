"""The path and calibre of a patient's colon, and how they change between positions.

Lengths are in LPS millimetres for a patient of average build, with the anus at z = 0 and the spine near y = 40.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, ndimage
from scipy.spatial import distance

from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.simulation.fields import across, smooth_noise, unit
from PolypCADLib.simulation.settings import Settings

STEP_MM = 2.5
SHUT_RADIUS_MM = -1.5
_WIDEST_RADIUS_MM = 36.0  # before the haustra bulge
_RADIUS_MM = np.array([22.0, 14.0, 16.0, 21.0, 26.0, 28.0])
_MOBILITY_MM = np.array([2.0, 11.0, 5.0, 13.0, 6.0, 8.0])
_RECTUM = [(0, 46, 0), (0, 35, 26), (0, 44, 56), (0, 49, 90), (0, 31, 120)]
_SIGMOIDS = [  # from the rectum to the left iliac fossa: low, tall, to the right, and coiled
    [(-16, 8, 146), (-42, -32, 140), (-28, -52, 92), (16, -52, 76), (50, -36, 108), (42, -62, 158), (84, -42, 168)],
    [(-12, -4, 145), (-28, -34, 190), (-14, -58, 246), (32, -58, 232), (22, -56, 165), (18, -50, 100), (60, -36, 112)],
    [(22, 2, 124), (10, -30, 80), (-38, -42, 92), (-36, -52, 150), (0, -60, 198), (34, -56, 160), (54, -42, 106)],
    [(-18, 2, 138), (-22, -40, 178), (18, -60, 190), (2, -64, 135), (-26, -48, 88), (26, -44, 74), (62, -40, 124)],
]
_REDUNDANT_SIGMOIDS = [
    [(-22, 0, 132), (-48, -36, 118), (-30, -58, 84), (8, -52, 112), (-14, -40, 172), (-30, -40, 236), (4, -26, 274),
     (40, -30, 236), (28, -48, 180), (44, -58, 132), (36, -44, 84), (70, -26, 112)],
    [(18, 4, 122), (36, -30, 88), (-8, -54, 76), (-46, -42, 112), (-30, -34, 168), (-22, -30, 232), (14, -36, 262),
     (48, -26, 222), (20, -56, 176), (8, -64, 128), (52, -56, 112), (66, -56, 160)],
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Course:
    """The colon's axis from the anus to the cecum. A row is the same ring of wall in every position."""

    points_lps_mm: np.ndarray
    radius_mm: np.ndarray
    """Negative where the lumen is shut."""
    up_lps: np.ndarray
    """Points at the same line of wall in every position."""
    segment: np.ndarray

    @cached_property
    def frames(self) -> np.ndarray:
        """For each row: up, sideways and forward."""
        forward = _tangents(self.points_lps_mm)
        return np.stack([self.up_lps, np.cross(forward, self.up_lps), forward], axis=1)

    @property
    def valve_row(self) -> int:
        """Where the ileum joins: at the start of the cecum or, after a hemicolectomy, near the blind end."""
        return min(int(np.searchsorted(self.segment, 5)), len(self.segment) - 3)

    @property
    def has_cecum(self) -> bool:
        return bool(self.segment[-1] == 5)

    def nearest_row(self, lps_mm: np.ndarray) -> int:
        return int(np.argmin(np.linalg.norm(self.points_lps_mm - lps_mm, axis=1) - self.radius_mm))

    def outward(self, row: int, angle_rad: float) -> np.ndarray:
        return np.cos(angle_rad) * self.frames[row, 0] + np.sin(angle_rad) * self.frames[row, 1]


def draw_course(
    rng: np.random.Generator, variant_rng: np.random.Generator, build: np.ndarray, settings: Settings
) -> Course:
    """A colon at rest, for a body whose size along L, P and S is `build` times the average.

    `variant_rng` draws the extra loops, the narrowing and the hemicolectomy.
    """
    sag, splenic, hepatic, cecal = rng.uniform(0, 120), rng.uniform(-35, 8), rng.uniform(-30, 10), rng.uniform(-18, 22)
    kink = rng.normal(0, 16)
    stretches: list[list] = [
        _RECTUM,
        _SIGMOIDS[rng.integers(len(_SIGMOIDS))],
        [(94, -8, 178), (104, 12, 222), (110, 26, 270), (106, 40, 326 + splenic / 2), (90, 30, 384 + splenic)],
        [
            (86, -16, 378 + splenic),
            (88, -42, 320 - 0.25 * sag),
            (58, -64, 288 - 0.75 * sag + kink),
            (10, -74, 290 - sag),
            (-36, -70, 288 - 0.7 * sag - kink),
            (-58, -58, 328 + hepatic),
            (-68, -10, 348 + hepatic),
        ],
        [(-98, 24, 312 + hepatic), (-96, 6, 250 + cecal / 2), (-88, -10, 208 + cecal)],
        [(-76, -26, 172 + cecal)],
    ]
    redundancy = variant_rng.uniform(*settings.redundancy)
    _add_loops(variant_rng, stretches, redundancy)
    knots = np.concatenate(stretches).astype(float)
    knot_segment = np.repeat(np.arange(6), [len(stretch) for stretch in stretches])
    knots[2:] += rng.normal(size=knots[2:].shape) * np.where(knot_segment[2:, None] == 0, 3.5, 7.5)
    knots *= build
    knot_mm = np.r_[0, np.cumsum(np.linalg.norm(np.diff(knots, axis=0), axis=1))]
    along_mm = np.arange(0, knot_mm[-1], STEP_MM)
    points = interpolate.CubicSpline(knot_mm, knots, bc_type="natural")(along_mm)
    segment = knot_segment[np.searchsorted(knot_mm, along_mm)]
    points += _sway(rng, segment, 6) * rng.uniform(0.3, 0.8) * build

    calibre = _RADIUS_MM * rng.uniform(0.85, 1.15, 6) * rng.uniform(*settings.distension) * build.prod() ** 0.25
    calibre[3:] *= rng.uniform(0.95, 1.2)  # the right colon fills when the left does not
    calibre[0] = min(1.1 * calibre[0], 26 * build[1])  # the pelvis leaves no more room
    narrowing = np.r_[1, variant_rng.spawn(1)[0].uniform(*settings.left_distension, 3), 1, 1]
    calibre *= narrowing
    radius = ndimage.gaussian_filter1d(calibre[segment], 10) * (1 + 0.09 * smooth_noise(rng, len(points), 9))
    radius = np.maximum(radius / (1 + (radius / _WIDEST_RADIUS_MM) ** 8) ** 0.125, 7.5 if narrowing.min() < 1 else 9)
    points = _settle(points, radius, build, 25 + int(40 * redundancy))
    along_mm = np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]
    rows = np.interp(np.arange(0, along_mm[-1], STEP_MM), along_mm, np.arange(len(points)))
    points = interpolate.CubicSpline(np.arange(len(points)), points)(rows)
    radius, segment = np.interp(rows, np.arange(len(radius)), radius), segment[rows.astype(int)]
    if variant_rng.random() < settings.hemicolectomy_fraction:
        remaining = slice(int(np.quantile(np.flatnonzero(segment == 3), variant_rng.uniform(0.65, 0.85))))
        points, radius, segment = points[remaining], radius[remaining], segment[remaining]
    forward = _tangents(points)
    up = [across(np.array([1.0, 0, 0]), forward[0])]
    for direction in forward[1:]:
        up.append(across(up[-1], direction))
    return Course(points, radius, np.array(up), segment)


def _add_loops(rng: np.random.Generator, knots: list[list], chance: float) -> None:
    """Lengthen each segment's `knots` in place: a long sigmoid, a loop at either flexure, and a medial cecum."""
    is_added = rng.random(4) < chance
    if is_added[0]:
        knots[1] = _REDUNDANT_SIGMOIDS[rng.integers(len(_REDUNDANT_SIGMOIDS))]
    if is_added[1]:
        top_mm = knots[3][0][2]
        knots[3][1:2] = [
            (104, -24, top_mm - 70),
            (96, -52, top_mm - 135),
            (62, -34, top_mm - 90),
            (56, -62, top_mm - 40),
        ]
    if is_added[2]:
        top_mm = knots[3][-1][2]
        knots[3][-2:-1] = [
            (-30, -62, top_mm - 5),
            (-74, -62, top_mm - 30),
            (-92, -48, top_mm - 95),
            (-56, -24, top_mm - 65),
        ]
    if is_added[3]:
        knots[4].append((-80, -26, 165))
        knots[5] = [(-40, -58, 150)]


def pose_course(
    rng: np.random.Generator, rest: Course, build: np.ndarray, gravity_lps: np.ndarray, settings: Settings
) -> Course:
    """The colon in one position: moved, turned, and distended or collapsed afresh."""
    count, rows = len(rest.segment), np.arange(len(rest.segment))
    height = -(rest.points_lps_mm - rest.points_lps_mm.mean(axis=0)) @ gravity_lps
    radius = np.minimum(rest.radius_mm * (1 + height / 600 + 0.09 * smooth_noise(rng, count, 25)), 37)  # gas rises
    slack = ndimage.gaussian_filter1d(_MOBILITY_MM[rest.segment], 12)
    points = rest.points_lps_mm + (0.6 * _sway(rng, rest.segment, 22) + 0.5 * slack[:, None] * gravity_lps) * build
    points = _settle(points, radius, build)

    opening = np.clip((rows * STEP_MM - 24 * build[2]) / 34, 0, 1) ** 0.8  # the anal canal is shut
    if rng.random() < settings.collapse_share:
        chance = np.array([0, 3, 2, 0.6, 0, 0])[rest.segment]
        for middle in rng.choice(count, rng.integers(1, 3), p=chance / chance.sum()):
            outside_mm = np.abs(rows - middle) * STEP_MM - rng.uniform(8, 40)
            opening *= np.sin(np.pi / 2 * np.clip(outside_mm / rng.uniform(35, 70), 0, 1)) ** 2
    collapsed = [SEGMENTS.index(name) for name in settings.collapsed_segments]
    if settings.segment_collapse_fraction and rng.random() < settings.segment_collapse_fraction:
        collapsed.append(int(rng.integers(len(SEGMENTS))))
    if (is_open := ~np.isin(rest.segment, collapsed)).sum() < count:
        # The spheres of the open lumen must not reach into the collapsed segment.
        opening *= np.clip(ndimage.distance_transform_edt(is_open) * STEP_MM / (1.5 * radius), 0, 1)
    radius = SHUT_RADIUS_MM + (radius - SHUT_RADIUS_MM) * opening

    forward = _tangents(points)
    up = across(rest.up_lps, forward)
    turn = smooth_noise(rng, count, 45) * slack
    turn = (turn / np.abs(turn).max() * np.radians(rng.uniform(*settings.twist_deg)) / 2)[:, None]
    return Course(points, radius, np.cos(turn) * up + np.sin(turn) * np.cross(forward, up), rest.segment)


def _tangents(points: np.ndarray) -> np.ndarray:
    return unit(np.gradient(points, axis=0))


def _sway(rng: np.random.Generator, segment: np.ndarray, rows: float) -> np.ndarray:
    """A smooth random displacement that is largest where the colon hangs on a mesentery."""
    reach = ndimage.gaussian_filter1d(_MOBILITY_MM[segment], 12) * np.minimum(np.arange(len(segment)) / 30, 1)
    return smooth_noise(rng, (len(segment), 3), (rows, 0)) * reach[:, None]


def _settle(points: np.ndarray, radius: np.ndarray, build: np.ndarray, step_count: int = 25) -> np.ndarray:
    """Push loops apart until they only touch, and keep them inside the abdominal wall and off the spine."""
    rows = np.arange(len(points))
    some, width = rows[::3], radius[::3]
    touching = 0.92 * (width[:, None] + width)
    separate = np.abs(some[:, None] - some) * STEP_MM > 1.7 * touching
    points = points.copy()
    for _ in range(step_count):
        here = points[some]
        apart = distance.cdist(here, here) + 1e-6
        force = np.maximum(touching - apart, 0) * separate / apart
        force /= np.maximum((force > 0).sum(axis=1, keepdims=True), 1)
        push = 0.6 * (here * force.sum(axis=1, keepdims=True) - force @ here)

        flat, z = here[:, :2], here[:, 2] / build[2]
        room = np.column_stack([np.interp(z, [70, 130, 200], [72, 110, 140]), np.full(len(z), 104)]) * build[:2]
        excess = np.linalg.norm(flat / np.maximum(room - width[:, None], 10), axis=1, keepdims=True)
        push[:, :2] -= 0.6 * flat * np.maximum(1 - 1 / excess, 0)
        from_spine = flat - np.array([0, 42]) * build[:2]
        crowding = np.maximum(width + 24 * build[0] - np.linalg.norm(from_spine, axis=1), 0) * (z > 150)
        push[:, :2] += 0.6 * unit(from_spine) * crowding[:, None]

        push = ndimage.gaussian_filter1d(push, 2, axis=0) * np.minimum(some / 30, 1)[:, None]
        points += interpolate.make_interp_spline(some, push)(rows)
    return ndimage.gaussian_filter1d(points, 1.5, axis=0, mode="nearest")
