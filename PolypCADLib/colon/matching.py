"""Matching two positions of one colon along its length and round its wall.

The course of the two centrelines gives a first match. The pattern of folds and taeniae then corrects it and finds how
far the wall has twisted. Where the pattern says nothing, as in a collapse, the match is carried over from either side.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import fft, ndimage

from PolypCADLib.colon.curves import carried_angle
from PolypCADLib.results.anatomy import Anatomy, Centreline, Matching
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import dot, frame_at, index_at
from PolypCADLib.results.quality_warnings import QualityWarning
from PolypCADLib.results.study import ScanResult

COURSE_STEP_MM = 5.0
ROW_MM = 2.0
ANGLE_COUNT = 48
ROWS_PER_STEP = 3
LARGEST_SLIDE_MM = 50

SLIDE_SPREAD_MM, TWIST_SPREAD_RAD = 20.0, 0.8
"""How far the truth is expected to lie from the first match."""
SLIDE_DRIFT_MM, TWIST_DRIFT_RAD = 1.3, 0.08
"""How much that changes from one step to the next."""
MEMORY_MM = 120
PATTERN_WEIGHT = 2.0
MIN_COMPARED_MM = 120


def match_positions(first: ScanResult, second: ScanResult) -> Matching:
    """Corresponding places of two scans of one patient."""
    return match_anatomies(first.anatomy, second.anatomy)


def add_mismatch_warnings(scans: Sequence[ScanResult], matchings: Mapping[tuple[int, int], Matching]) -> None:
    """Add a warning to the second scan of each pair whose wall patterns do not match."""
    for (first, second), matching in matchings.items():
        if matching.is_mismatch:
            message = f"The colons of scans {first + 1} and {second + 1} do not match: they may be different patients."
            scans[second].quality_warnings.append(QualityWarning("different-patients", message))
            scans[second].warnings.append(message)


def match_anatomies(first: Anatomy, second: Anatomy) -> Matching:
    rotation = _body_rotation(first.centreline, second.centreline)
    first_mm = np.linspace(0, first.centreline.along_mm[-1], int(first.centreline.along_mm[-1] / ROW_MM) + 2)
    second_mm = np.interp(first_mm, *_match_courses(first.centreline, second.centreline, rotation))

    # With no twist, a place on the wall keeps its direction in the body.
    _, tangent, up, _ = frame_at(first.centreline, first_mm)
    _, new_tangent, new_up, _ = frame_at(second.centreline, second_mm)
    turn = np.exp(1j * carried_angle(tangent @ rotation, up @ rotation, new_tangent, new_up))
    agreement = (1 + dot(tangent @ rotation, new_tangent)) ** 2
    turn_rad = np.unwrap(np.angle(ndimage.gaussian_filter1d(turn * agreement, 20 / ROW_MM)))

    slide_mm, twist_rad, similarity = _match_patterns(_pattern(first, first_mm), _pattern(second, second_mm), turn_rad)
    turn_rad = np.interp(first_mm + slide_mm, first_mm, turn_rad) + twist_rad
    second_mm = np.maximum.accumulate(np.interp(first_mm + slide_mm, first_mm, second_mm))
    return Matching(first_mm, second_mm + np.linspace(0, 1e-3, len(first_mm)), turn_rad, similarity)  # strictly rising


def _body_rotation(first: Centreline, second: Centreline) -> np.ndarray:
    """The rotation of row vectors that lays one colon on the other. It is large only if a header is wrong."""
    shared = [each for each in range(len(SEGMENTS)) if each in first.segment and each in second.segment]
    if len(shared) < 3:
        return np.eye(3)
    clouds = []
    for line in (first, second):
        rows = [np.percentile(np.flatnonzero(line.segment == each), np.arange(5, 100, 10)) for each in shared]
        points = line.points_lps_mm[np.concatenate(rows).astype(int)]
        clouds.append(points - points.mean(axis=0))
    left, _, right = np.linalg.svd(clouds[0].T @ clouds[1] / len(clouds[0]) + 100 * np.eye(3))
    return left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right


def _match_courses(first: Centreline, second: Centreline, rotation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dynamic time warping of place, direction and width."""
    lines = first, second
    along_mm = [np.linspace(0, line.along_mm[-1], int(line.along_mm[-1] / COURSE_STEP_MM) + 2) for line in lines]
    (points, tangent, _, _), (new_points, new_tangent, _, _) = map(frame_at, lines, along_mm)
    points, tangent = points @ rotation, tangent @ rotation
    radius_mm, new_radius_mm = (line.radius_mm[index_at(line, at)] for line, at in zip(lines, along_mm, strict=True))
    segment, new_segment = (
        line.segment[index_at(line, at)].astype(int) for line, at in zip(lines, along_mm, strict=True)
    )

    is_open = np.outer(radius_mm > 0, new_radius_mm > 0)
    width_change = np.abs(np.log((radius_mm[:, None] + 1) / (new_radius_mm + 1)))
    shape_cost = np.where(is_open, 1 - tangent @ new_tangent.T + 0.5 * np.minimum(width_change, 1), 0.35)
    shape_cost += 0.3 * np.maximum(np.abs(segment[:, None] - new_segment) - 0.5, 0)
    partner = _warp(shape_cost)
    for reach_mm in (1000, 100):  # first the whole body's shift, then each part's own
        shift = ndimage.gaussian_filter1d(new_points[partner] - points, reach_mm / COURSE_STEP_MM, axis=0)
        distance_mm = np.linalg.norm((points + shift)[:, None] - new_points, axis=-1)
        partner = _warp(shape_cost + distance_mm / (distance_mm + 40))
    lead_mm = ndimage.gaussian_filter1d(along_mm[1][partner] - along_mm[0], 3, mode="nearest")
    return along_mm[0], np.clip(along_mm[0] + lead_mm, 0, along_mm[1][-1])


def _warp(cost: np.ndarray) -> np.ndarray:
    """The cheapest rising column for each row. Either colon may stop short of the other, at either end."""
    stretch_cost, unmatched_cost = 0.5, 0.6
    rows, columns = cost.shape
    cost = cost.copy()
    cost[:, [0, -1]] = np.minimum(cost[:, [0, -1]], unmatched_cost)
    stay_cost = np.pad(np.full(columns - 2, stretch_cost), 1)
    total = cost[0] + unmatched_cost * np.arange(columns) / 2
    advance = np.zeros(cost.shape, np.int8)
    options = np.full((3, columns), np.inf)
    for row in range(1, rows):
        options[0], options[1, 1:], options[2, 2:] = total + stay_cost, total[:-1], total[:-2] + stretch_cost
        advance[row], total = options.argmin(axis=0), options.min(axis=0) + cost[row]
    partner = np.full(rows, np.argmin(total + unmatched_cost * np.arange(columns)[::-1] / 2))
    for row in range(rows - 1, 0, -1):
        partner[row - 1] = partner[row] - advance[row, partner[row]]
    return partner


def _pattern(anatomy: Anatomy, along_mm: np.ndarray) -> np.ndarray:
    """The wall's relief at the given distances and even angles, with unit contrast. It is 0 where nothing is seen."""
    line, surface = anatomy.centreline, anatomy.surface
    row = (surface.along_mm / line.along_mm[1] + 0.5).astype(np.intp)
    offset = surface.vertices_lps_mm - line.points_lps_mm.astype(np.float32).take(row, axis=0)
    height = np.sqrt(dot(offset, offset))
    is_wall = (height < 1.8 * line.radius_mm.take(row)) & ~surface.is_cap
    cell = row * ANGLE_COUNT + np.rint(surface.angle_rad * (ANGLE_COUNT / (2 * np.pi))).astype(np.intp) % ANGLE_COUNT
    count, total = (
        _blur(np.bincount(cell, each, len(line.along_mm) * ANGLE_COUNT).reshape(-1, ANGLE_COUNT), 1.2, 0.7)
        for each in (is_wall, height * is_wall)
    )
    rows = index_at(line, along_mm)
    seen = count[rows] > 0.02
    height = np.log(np.where(seen, total[rows] / np.maximum(count[rows], 0.02), 1))
    relief = seen * (height - _blur(height, 4, 0) / np.maximum(_blur(seen, 4, 0), 1e-3))
    strength = _blur(np.abs(relief), 4, 0)
    # A ring says where along the colon a fold is, and only what departs from a ring says how it is turned.
    ring = relief.mean(axis=1, keepdims=True)
    channels = [np.broadcast_to(ring, relief.shape), relief - ring, strength - strength.mean(axis=1, keepdims=True)]
    return np.stack(
        [
            weight * each / np.sqrt(_blur((each**2).mean(axis=1, keepdims=True), 10, 0) + 1e-4)
            for weight, each in zip((0.6, 1.0, 0.6), channels, strict=True)
        ]
    ).astype(np.float32)


def _blur(image: np.ndarray, rows: float, angles: float) -> np.ndarray:
    return ndimage.gaussian_filter(image.astype(np.float32), (rows, angles), mode=("nearest", "wrap"))


def _match_patterns(
    first: np.ndarray, second: np.ndarray, turn_rad: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return each row's expected slide and twist under a hidden Markov model, and the matched rows' correlation."""
    rows, reach = first.shape[1], int(LARGEST_SLIDE_MM / ROW_MM)
    spectrum = fft.rfft(first).conj()
    unturned = fft.rfft(second) * np.exp(1j * turn_rad[:, None] * np.arange(spectrum.shape[-1])).astype(np.complex64)
    unturned = np.pad(unturned, ((0, 0), (reach, reach), (0, 0)))
    steps = np.arange(0, rows, ROWS_PER_STEP)
    products = [
        np.add.reduceat((spectrum * unturned[:, at : at + rows]).sum(axis=0), steps) for at in range(2 * reach + 1)
    ]
    correlation = fft.irfft(np.stack(products, axis=1), ANGLE_COUNT) / (ANGLE_COUNT * ROWS_PER_STEP)

    slide_mm = ROW_MM * np.arange(-reach, reach + 1)
    twist = np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT)
    surprise = np.log1p((slide_mm[:, None] / SLIDE_SPREAD_MM) ** 2) + (1 - twist.real) / TWIST_SPREAD_RAD**2
    evidence = np.exp(PATTERN_WEIGHT * np.minimum(correlation, 2) - surprise * ROW_MM * ROWS_PER_STEP / MEMORY_MM)
    slide_drift = _drift((slide_mm[:, None] - slide_mm) / SLIDE_DRIFT_MM)
    twist_drift = _drift(np.angle(twist[:, None] / twist) / TWIST_DRIFT_RAD)

    belief = evidence.copy()
    for order in (range(len(steps)), range(len(steps))[::-1]):
        carried = np.exp(-surprise)
        for step in order:
            belief[step] *= carried / carried.sum()
            carried = slide_drift @ (carried * evidence[step] / carried.sum()) @ twist_drift
    belief /= belief.sum(axis=(1, 2), keepdims=True)
    expected = belief.sum(axis=2) @ slide_mm, np.unwrap(np.angle(belief.sum(axis=1) @ twist))
    slide, turn = (np.interp(np.arange(rows), steps + (ROWS_PER_STEP - 1) / 2, each) for each in expected)
    is_visible = np.minimum(*(np.abs(pattern[1, steps]).max(axis=1) for pattern in (first, second))) > 1e-3
    if is_visible.sum() * ROWS_PER_STEP * ROW_MM < MIN_COMPARED_MM:
        return slide, turn, None
    return slide, turn, float((belief * correlation).sum(axis=(1, 2))[is_visible].mean())


def _drift(change: np.ndarray) -> np.ndarray:
    """Transition weights with long tails, so that a match that went astray can find its way back."""
    weight = (1 + change**2 / 4) ** -2.5
    return weight / weight.sum(axis=1).max()
