"""The colon seen from the front, as shapes for an SVG drawing. Units are millimetres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from PolypCADLib.results.anatomy import COLLAPSED, UNSCANNED, Centreline
from PolypCADLib.results.findings import SEGMENTS, Point

_STROKE_POINTS = 12
_LABEL_MM = 9.0
_BORDER_MM = 40
_OTHER_LOOP_MM = 90


@dataclass(frozen=True)
class Stroke:
    points: str
    width_mm: float
    kind: str
    """A segment's name, "collapsed" or "unscanned"."""
    crosses: bool
    """It passes in front of another loop, and needs an edge to stand out."""


@dataclass(frozen=True)
class Marker:
    text: str
    kind: str
    place: tuple[float, float]
    label_place: tuple[float, float]


@dataclass(frozen=True)
class ColonMap:
    view_box: tuple[float, float, float, float]
    strokes: list[Stroke]
    """From the back to the front."""
    markers: list[Marker]


def colon_map(line: Centreline, marks: list[tuple[str, str, Point]]) -> ColonMap:
    """`marks` are each one's text, kind and place."""
    flat = _from_the_front(line.points_lps_mm)
    kinds = np.array(SEGMENTS, object)[line.segment]
    kinds[line.state == COLLAPSED], kinds[line.state == UNSCANNED] = "collapsed", "unscanned"
    starts = sorted({*range(0, len(flat), _STROKE_POINTS), *(np.flatnonzero(kinds[1:] != kinds[:-1]) + 1).tolist()})
    parts = [slice(start, stop + 1) for start, stop in zip(starts, [*starts[1:], len(flat)], strict=True)]
    # Slimmer than life, so that loops show.
    widths_mm = np.maximum(1.2 * ndimage.gaussian_filter1d(line.radius_mm.astype(float), 10), 4)

    def stroke(part: slice) -> Stroke:
        middle = (part.start + part.stop - 1) // 2
        overlaps = np.linalg.norm(flat - flat[middle], axis=1) < (widths_mm + widths_mm[middle]) / 2
        behind = line.points_lps_mm[:, 1] > line.points_lps_mm[middle, 1]
        elsewhere = np.abs(line.along_mm - line.along_mm[middle]) > _OTHER_LOOP_MM
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in flat[part])
        crosses = bool((overlaps & behind & elsewhere).any())
        return Stroke(points, round(float(widths_mm[middle]), 1), kinds[part.start], crosses)

    strokes = [stroke(part) for part in sorted(parts, key=lambda part: -line.points_lps_mm[part, 1].mean())]
    markers: list[Marker] = []
    for text, kind, point in marks:
        place = _from_the_front(point)
        label = _free_place(place, flat, np.array([each.label_place for each in markers]).reshape(-1, 2))
        markers.append(Marker(text, kind, tuple(place.tolist()), tuple(label.round(1).tolist())))
    shown = np.vstack([flat, *(each.place for each in markers)])
    low, high = shown.min(axis=0) - _BORDER_MM, shown.max(axis=0) + _BORDER_MM
    return ColonMap((*low.round().tolist(), *(high - low).round().tolist()), strokes, markers)


def _from_the_front(points_lps_mm: ArrayLike) -> np.ndarray:
    return (np.asarray(points_lps_mm)[..., [0, 2]] * [1, -1]).round(1)


def _free_place(place: np.ndarray, path: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where a label covers no other, and as little of the colon as it can."""
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    choices = place + np.concatenate([mm * np.column_stack([np.cos(angles), np.sin(angles)]) for mm in (20, 30)])

    def clearance_mm(others: np.ndarray, enough_mm: float) -> np.ndarray:
        return np.linalg.norm(choices[:, None] - others, axis=-1).min(axis=1, initial=enough_mm)

    return choices[np.argmax(10 * clearance_mm(labels, 2.2 * _LABEL_MM) + clearance_mm(path, 2.5 * _LABEL_MM))]
