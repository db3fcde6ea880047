"""A patient's folds, and the pouches and dents between them. They keep their place on the wall in every position."""

from dataclasses import dataclass

import numpy as np

from PolypCADLib.simulation.course import STEP_MM, Course
from PolypCADLib.simulation.fields import log_uniform, smooth_noise

ANGLES_RAD = np.linspace(-np.pi, np.pi, 97)
_BLUNT_SHARE = 0.12
_DEPTH_BY_SEGMENT = (0, 1, 0.9, 1, 0.5, 0.2)


@dataclass(frozen=True, eq=False)
class Fold:
    """A crescent of wall. Its arrays run over ANGLES_RAD, measured from its middle."""

    row: int
    angle_rad: float
    tilt: np.ndarray
    """The slope of its plane, upwards and sideways."""
    height: np.ndarray
    """As a share of the lumen's radius. Negative beyond its ends."""
    shift_mm: np.ndarray
    """How far it strays from its plane."""
    thickness_mm: np.ndarray
    """In a lumen of 20 mm radius: distension thins it."""
    bulb_mm: np.ndarray
    """Extra thickness of the free edge."""
    lean: float
    fillet_mm: float


@dataclass(frozen=True, eq=False)
class Haustra:
    folds: list[Fold]
    relief: np.ndarray
    """For each row and angle, how far the wall lies outside a round tube, as a share of its radius."""


def draw_haustra(rng: np.random.Generator, course: Course, is_deep: bool) -> Haustra:
    count = len(course.segment)
    taenia_rad = rng.uniform(0, 7) + 0.5 * smooth_noise(rng, count, 40)
    stoutness, tallness, crowding = log_uniform(rng, (1.6, 4.0)), rng.uniform(0.8, 1.2), rng.uniform(0.8, 1.25)
    # Muscular thickening of the left colon, as in diverticular disease, is common.
    left_stoutness = rng.uniform(1.0, 1.6)
    folds: list[Fold] = []
    along_mm = 62.0
    while (row := int(along_mm / STEP_MM)) < count:
        segment, radius = course.segment[row], course.radius_mm[row]
        thickness = stoutness * (left_stoutness if segment < 3 else 1)
        if segment == 0:  # the valves of Houston stand alone, on alternate sides
            folds.append(_draw_fold(rng, row, np.pi * len(folds) + rng.normal(0, 0.5), 1.5, 0.55, 1.3 * thickness))
            along_mm += rng.uniform(22, 38)
            continue
        gap_mm = max(0.85 * radius * crowding * rng.uniform(0.65, 1.4), 8)
        depth = is_deep * _DEPTH_BY_SEGMENT[segment]
        if is_deep:  # leave gas between them
            thickness = min(thickness, 0.2 * radius)
            gap_mm = max(gap_mm, 9 + 0.3 * gap_mm)
        for side in range(3):
            if rng.random() < 0.88:
                own_row = int(np.clip(row + rng.normal(0, (0.17 - 0.08 * depth) * gap_mm / STEP_MM), 0, count - 1))
                angle = taenia_rad[row] + side * 2 * np.pi / 3 + rng.normal(0, 0.2)
                span = rng.uniform(0.95, 1.5) if rng.random() < 0.85 else rng.uniform(1.5, 2.3)
                height = tallness * rng.uniform(0.18, 0.5) * (1.2 if segment < 3 else 1)
                height += 0.6 * depth * (0.68 - height)
                folds.append(_draw_fold(rng, own_row, angle, span, height, thickness))
        if rng.random() < 0.45:  # a short, oblique fold that runs into its neighbours
            own_row = min(row + int(rng.uniform(0, gap_mm / STEP_MM)), count - 1)
            span, height = rng.uniform(0.5, 1.0), rng.uniform(0.06, 0.22)
            folds.append(_draw_fold(rng, own_row, rng.uniform(0, 7), span, height, thickness, obliquity=0.55))
        along_mm += gap_mm
    for _ in range(3):  # folds converge on the appendix
        folds.append(_draw_fold(rng, count - 1, rng.uniform(0, 7), 1.2, rng.uniform(0.12, 0.3), stoutness, 1.5))
    return Haustra(folds, _relief(rng, course, folds, taenia_rad, is_deep))


def _draw_fold(
    rng: np.random.Generator,
    row: int,
    angle_rad: float,
    span_rad: float,
    height: float,
    thickness_mm: float,
    obliquity: float = 0.14,
) -> Fold:
    across = ANGLES_RAD / span_rad
    ripple = smooth_noise(rng, (4, len(ANGLES_RAD)), (0, rng.uniform(2.5, 6)))
    if rng.random() < _BLUNT_SHARE:
        outline = height * (1 - np.abs(across) ** rng.uniform(1.6, 2.6))
    else:  # tension keeps the free edge hollow, or straight at most, and it runs out smoothly into the wall
        stretch = min(np.pi / 2 / span_rad * np.sqrt(height) * 0.9, rng.uniform(0.6, 0.9))
        chord = 1 - (1 - height) / np.cos(np.minimum(np.abs(stretch * ANGLES_RAD), 1.3))
        outline = np.logaddexp(0, 14 * chord) / 14 - 0.6 * np.maximum(np.abs(across) - 1.15, 0) ** 2
    outline = np.maximum(outline * (1 + rng.uniform(0.01, 0.08) * ripple[0]), -2)
    thickness = thickness_mm * np.exp(rng.normal(0, 0.22) + rng.uniform(0.02, 0.13) * ripple[1])
    bulb = rng.uniform(0.2, 1.5) * (rng.random() < 0.4) * np.maximum(1 + 0.45 * ripple[2], 0)
    shift = rng.normal(0, 1.8) * np.minimum(across**2, 1.5) + rng.uniform(0.1, 0.7) * ripple[3]
    tilt = rng.normal(0, obliquity, 2)
    return Fold(row, angle_rad, tilt, outline, shift, thickness, bulb, rng.normal(0, 0.16), rng.uniform(2, 6))


def _relief(
    rng: np.random.Generator, course: Course, folds: list[Fold], taenia_rad: np.ndarray, is_deep: bool
) -> np.ndarray:
    count, angles = len(course.segment), ANGLES_RAD[:-1]
    rows = np.arange(count)[:, None]
    haustrated = np.minimum(np.cumsum(course.segment > 0) / 20, 1)[:, None]
    clover = 2 * np.abs(np.cos(1.5 * (angles - taenia_rad[:, None]))) - 1.1
    relief = 0.06 + rng.uniform(0.03, 0.1) * clover * haustrated
    relief += 0.07 * np.cos(2 * angles + 2 * smooth_noise(rng, (count, 1), (25, 0)))
    relief += 0.035 * smooth_noise(rng, relief.shape, (4, 7))

    grooves, pouching = np.zeros_like(relief), rng.uniform(0.25, 0.5) * (0.6 if is_deep else 1)
    for fold in folds:
        radius = course.radius_mm[fold.row]
        near = slice(max(fold.row - 12, 0), fold.row + 13)
        turn = angles - fold.angle_rad
        height = np.maximum(np.interp(turn, ANGLES_RAD, fold.height, period=2 * np.pi), 0)
        plane_mm = -radius * (fold.tilt[0] * np.cos(turn) + fold.tilt[1] * np.sin(turn))
        off_mm = (rows[near] - fold.row) * STEP_MM - plane_mm
        groove = pouching * height * np.exp(-(np.abs(off_mm / (0.22 * radius + 1)) ** 1.5))
        grooves[near] = np.maximum(grooves[near], groove)

    for row in rng.integers(30, count, rng.integers(3, 12)):  # vessels, bowel and organs press from outside
        around_mm = np.angle(np.exp(1j * (angles - rng.uniform(0, 7)))) * course.radius_mm[row]
        widths = rng.uniform(7, 22, 2)
        dent = np.exp(-(((rows - row) * STEP_MM / widths[0]) ** 2) - (around_mm / widths[1]) ** 2)
        relief -= min(rng.uniform(0.15, 0.5) * widths.min() / course.radius_mm[row], 0.4) * dent
    relief += is_deep * haustrated * np.clip((24 - course.radius_mm[:, None]) / 50, 0, 0.2)  # narrow haustra balloon
    relief = np.clip(relief - grooves, -0.6, 0.25)
    return np.column_stack([relief, relief[:, 0]])
