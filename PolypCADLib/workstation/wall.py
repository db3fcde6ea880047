"""The colon's wall as arrays: its shading, its paint, and lines of sight to it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from PolypCADLib.results.study import ScanResult
from PolypCADLib.scans.volume import Volume
from PolypCADLib.workstation.study import Mark

MUCOSA = (232, 150, 132)
CAP = (120, 120, 135)
SEEN = (196, 200, 140)
STATUS_COLOURS = {"unreviewed": (40, 130, 255), "accepted": (30, 215, 70), "rejected": (190, 170, 165)}
RAY_STEP_MM = 0.25
PAINT_DEPTH_MM = 3


class Wall:
    """All in LPS. Normals point into the lumen."""

    def __init__(self, scan: ScanResult) -> None:
        self.surface, self.lumen = scan.anatomy.surface, scan.lumen
        self.vertices = np.ascontiguousarray(self.surface.vertices_lps_mm, np.float32)
        self.normals, self.areas_mm2 = _normals_and_areas(self.vertices, self.surface.triangles)
        self.areas_mm2[self.surface.is_cap] = 0
        self._squares = np.einsum("ij,ij->i", self.vertices, self.vertices)
        self.colours = np.empty((len(self.vertices), 3), np.uint8)
        self._patches: dict[Volume, np.ndarray] = {}
        self.paint([])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.vertices, leafsize=64, balanced_tree=False, compact_nodes=False)

    def nearest_vertex(self, point_lps_mm: ArrayLike) -> tuple[float, int]:
        distance_mm, vertex = self._tree.query(point_lps_mm)
        return float(distance_mm), int(vertex)

    def vertices_within(self, point_lps_mm: np.ndarray, radius_mm: float) -> np.ndarray:
        point = point_lps_mm.astype(np.float32)
        return np.flatnonzero(self._squares - 2 * (self.vertices @ point) < radius_mm**2 - point @ point)

    def paint(self, marks: Iterable[Mark], seen: np.ndarray | None = None) -> None:
        """Colour the mesh itself: a polyp's own surface would coincide with it, and show in patches."""
        self.colours[:] = MUCOSA
        if seen is not None:
            self.colours[seen] = SEEN
        self.colours[self.surface.is_cap] = CAP
        for mark in sorted(marks, key=lambda mark: mark.status != "rejected"):
            self.colours[self.vertices_on(mark.finding.mask)] = STATUS_COLOURS[mark.status]

    def vertices_on(self, mask: Volume) -> np.ndarray:
        """Those with the mask just behind them: a coat of contrast holds the mesh a little off the tissue."""
        if mask not in self._patches:
            grid = mask.grid
            center = grid.to_lps((np.array(grid.shape) - 1) / 2)
            radius_mm = np.linalg.norm(grid.shape * grid.spacing_mm) / 2 + PAINT_DEPTH_MM
            near = np.array(self._tree.query_ball_point(center, radius_mm, return_sorted=False), int)
            depths_mm = np.arange(-0.5, PAINT_DEPTH_MM, 0.5)[:, None, None]
            self._patches[mask] = near[mask.at(self.vertices[near] - depths_mm * self.normals[near]).any(axis=0)]
        return self._patches[mask]

    def free_run_mm(self, start: np.ndarray, directions: np.ndarray, limit_mm: float) -> np.ndarray:
        """How far each ray from a point stays in the lumen."""
        distances_mm = np.arange(RAY_STEP_MM, limit_mm, RAY_STEP_MM)
        inside = self.lumen.at(start + directions[..., None, :] * distances_mm[:, None]).astype(bool)
        return np.where(inside.all(axis=-1), limit_mm, distances_mm[inside.argmin(axis=-1)])

    def hit(self, eye: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return eye + direction * (self.free_run_mm(eye, direction, 600) - RAY_STEP_MM / 2)

    def viewpoint(self, point: np.ndarray, normal: np.ndarray, distance_mm: float) -> np.ndarray:
        """A place in the lumen from which nothing hides a point on or under the wall, as nearly face on as fits."""
        outward = point + normal * np.arange(0, 25, RAY_STEP_MM)[:, None]
        in_lumen = self.lumen.at(outward).astype(bool)
        if in_lumen.any():
            start = outward[in_lumen.argmax()] + normal * 0.75
        else:
            vertex = self.nearest_vertex(point)[1]
            normal = self.normals[vertex]
            start = self.vertices[vertex] + normal * 0.75
        rays = _SPHERE[_SPHERE @ normal > 0.3]
        runs_mm = self.free_run_mm(start, rays, distance_mm / 0.7)
        # A ray that grazes a fold sees half a polyp: judge each by its neighbours too.
        cones_mm = np.where(rays @ rays.T > np.cos(np.radians(20)), runs_mm, np.inf).min(axis=1)
        best = np.argmax((cones_mm + 0.1 * runs_mm) * (0.7 + rays @ normal))
        return start + rays[best] * 0.7 * cones_mm[best]


def _normals_and_areas(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second, third = (vertices.take(corner, axis=0) for corner in triangles.T)
    faces = np.cross(second - first, third - first)
    sums = np.zeros((len(vertices), 3), np.float32)
    for corner in triangles.T.astype(np.intp, order="C"):
        for axis in range(3):
            sums[:, axis] += np.bincount(corner, faces[:, axis], len(vertices))
    lengths = np.linalg.norm(sums, axis=1)
    return sums / np.maximum(lengths, 1e-12)[:, None], lengths / 6


def _even_directions(count: int) -> np.ndarray:
    height = 1 - (2 * np.arange(count) + 1) / count
    turn = np.pi * (3 - np.sqrt(5)) * np.arange(count)
    return np.column_stack([np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn), height])


_SPHERE = _even_directions(300)
