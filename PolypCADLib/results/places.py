"""Places on the colon: a distance from the anus and an angle round the path, and the same place in another position."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from PolypCADLib.results.anatomy import Anatomy, Centreline, Surface
from PolypCADLib.results.findings import OFF_PATH, SEGMENTS, Point
from PolypCADLib.results.study import StudyResult

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_WALL_TREES: WeakKeyDictionary[Surface, "KDTree"] = WeakKeyDictionary()


def locate(anatomy: Anatomy, points_lps_mm: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance from the anus, and its angle from `up` towards `side` in -pi..pi.

    The search starts from the nearest wall, because where loops touch the nearest centreline may be another loop's.
    """
    points = np.asarray(points_lps_mm, dtype=float)
    rows = points.reshape(-1, 3)
    _, nearest = _wall_tree(anatomy.surface).query(rows)
    along_mm, angle_rad = project(anatomy.centreline, rows, anatomy.surface.along_mm[nearest])
    return along_mm.reshape(points.shape[:-1]), angle_rad.reshape(points.shape[:-1])


def project(centreline: Centreline, points: np.ndarray, guess_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slide each guess along the path until its point lies in the cross-section there."""
    length_mm, step_mm = float(centreline.along_mm[-1]), float(centreline.along_mm[1])
    centres, tangents, ups, sides = (each.astype(points.dtype) for each in frame_at(centreline, centreline.along_mm))
    along_mm = guess_mm.astype(points.dtype)
    for gain in (0.8, 0.8, 0.6, 0.6, 0.5):  # full steps would overshoot on the outside of a tight bend
        index = (along_mm / step_mm + 0.5).astype(np.intp)
        offset = points - centres.take(index, axis=0)
        target_mm = index.astype(points.dtype) * step_mm + dot(offset, tangents.take(index, axis=0))
        along_mm = np.clip(along_mm + gain * np.clip(target_mm - along_mm, -25, 25), 0, length_mm)
    return along_mm, np.arctan2(dot(offset, sides.take(index, axis=0)), dot(offset, ups.take(index, axis=0)))


def frame_at(centreline: Centreline, along_mm: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The path's point, and its unit vectors towards the cecum, up (angle 0) and to the side (angle pi/2)."""
    point, tangent, up = (
        interpolate(along_mm, centreline.along_mm, each)
        for each in (centreline.points_lps_mm, np.gradient(centreline.points_lps_mm, axis=0), centreline.up_lps)
    )
    tangent = unit(tangent)
    side = unit(np.cross(tangent, up))
    return point, tangent, np.cross(side, tangent), side


def index_at(centreline: Centreline, along_mm: ArrayLike) -> np.ndarray:
    """The row of the centreline's arrays that is nearest to each distance."""
    return np.rint(np.interp(np.asarray(along_mm), centreline.along_mm, np.arange(len(centreline.along_mm)))).astype(
        np.intp
    )


def segment_at(anatomy: Anatomy, along_mm: float) -> str:
    """The name of the segment at a distance from the anus."""
    return SEGMENTS[int(anatomy.centreline.segment[index_at(anatomy.centreline, along_mm)])]


def compute_path_reach_mm(line: Centreline) -> np.ndarray:
    """Return, for each point of the path, the distance up to which wall belongs to it."""
    return 1.6 * line.radius_mm + 12


def format_location(segment: str, distance_from_anus_mm: float, suffix: str = "") -> str:
    """A finding off the path has no distance. `suffix` follows the distance."""
    return segment if segment == OFF_PATH else f"{segment}, {distance_from_anus_mm / 10:.0f} cm{suffix}"


def on_path(anatomy: Anatomy) -> np.ndarray:
    """For each vertex, whether it lies round the path. The others belong to pieces that the path leaves out."""
    line, surface = anatomy.centreline, anatomy.surface
    index = index_at(line, surface.along_mm)
    offset = surface.vertices_lps_mm - line.points_lps_mm[index]
    is_near = dot(offset, offset) < compute_path_reach_mm(line)[index] ** 2
    return is_near if surface.is_stray is None else is_near & ~surface.is_stray


def lies_on_path(anatomy: Anatomy, points_lps_mm: np.ndarray) -> np.ndarray:
    """For each point, whether its nearest wall lies round the path. If not, `locate` can only guess."""
    return on_path(anatomy)[_wall_tree(anatomy.surface).query(points_lps_mm)[1]]


def map_place(
    study: StudyResult, from_scan: int, to_scan: int, along_mm: ArrayLike, angle_rad: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The same place on the colon in another position. Scans are counted from 0."""
    if from_scan == to_scan:
        return np.asarray(along_mm), np.asarray(angle_rad)
    matching = study.matchings[min(from_scan, to_scan), max(from_scan, to_scan)]
    along_mm, turn_rad = (matching if from_scan < to_scan else matching.reversed()).at(along_mm)
    return along_mm, wrap_angle(np.asarray(angle_rad) + turn_rad)


def map_point(study: StudyResult, from_scan: int, to_scan: int, point_lps_mm: ArrayLike) -> Point:
    """The same point in another position: wall goes to wall, and the centreline to the centreline."""
    source, target = study.scans[from_scan].anatomy, study.scans[to_scan].anatomy
    along_mm, angle_rad = locate(source, point_lps_mm)
    centre, tangent, _, _ = frame_at(source.centreline, along_mm)
    offset = np.asarray(point_lps_mm) - centre
    ahead_mm = dot(offset, tangent)  # not zero beyond the path's ends
    out_mm = float(np.linalg.norm(offset - ahead_mm * tangent))
    wall_mm = _wall_distance_mm(source, along_mm, angle_rad)

    along_mm, angle_rad = map_place(study, from_scan, to_scan, along_mm, angle_rad)
    centre, tangent, up, side = frame_at(target.centreline, along_mm)
    out_mm = min(out_mm / wall_mm, 1) * _wall_distance_mm(target, along_mm, angle_rad) + max(out_mm - wall_mm, 0)
    return as_point(centre + ahead_mm * tangent + out_mm * (np.cos(angle_rad) * up + np.sin(angle_rad) * side))


def _wall_distance_mm(anatomy: Anatomy, along_mm: np.ndarray, angle_rad: np.ndarray) -> float:
    line, surface = anatomy.centreline, anatomy.surface
    centre, tangent, _, _ = frame_at(line, along_mm)
    ring = np.flatnonzero(np.abs(surface.along_mm - float(along_mm)) < 3)
    patch = ring[np.abs(wrap_angle(surface.angle_rad[ring] - angle_rad)) < 0.25]
    distance_mm = np.linalg.norm(np.cross(surface.vertices_lps_mm[patch] - centre, tangent), axis=-1)
    radius_mm = float(line.radius_mm[index_at(line, along_mm)])
    distance_mm = distance_mm[distance_mm < 2 * radius_mm + 10]
    return max(float(np.median(distance_mm)) if len(distance_mm) else radius_mm, 1.0)


def _wall_tree(surface: Surface) -> "KDTree":
    from scipy.spatial import KDTree  # a slow import, which most users of this module never need

    if surface not in _WALL_TREES:
        _WALL_TREES[surface] = KDTree(surface.vertices_lps_mm, 256, compact_nodes=False, balanced_tree=False)
    return _WALL_TREES[surface]


def interpolate(at: ArrayLike, known_at: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`np.interp` for rows of vectors."""
    return np.stack([np.interp(np.asarray(at), known_at, column) for column in rows.T], axis=-1)


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to length 1. Zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def wrap_angle(angle_rad: np.ndarray) -> np.ndarray:
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def rounded_point(vector: np.ndarray | Point, decimals: int = 2) -> Point:
    return as_point(np.round(vector, decimals))


def as_point(vector: np.ndarray) -> Point:
    return float(vector[0]), float(vector[1]), float(vector[2])


def longest_chord(points: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
    """The two points that lie farthest apart. To save time, only the outermost along some `axes` need be compared."""
    from scipy.spatial import distance

    if axes is not None:
        extents = axes @ points.T.astype(axes.dtype)
        points = points[np.unique([extents.argmin(axis=1), extents.argmax(axis=1)])]
    distances = distance.cdist(points, points)
    return points[list(np.unravel_index(distances.argmax(), distances.shape))]
