"""Which of the wall the reader has seen, judged by the depth buffer of each frame that was drawn."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from PolypCADLib.results.findings import Point
from PolypCADLib.workstation.wall import Wall

SIGHT_MM = 70
"""Farther off, a 6 mm polyp is too small and dim to count as seen."""
SLACK_MM = 10
LEAST_COSINE = 0.1
"""Wall that is seen edge on is not seen."""
SMALLEST_PATCH_MM2 = 28
"""What a 6 mm polyp covers."""


@dataclass(frozen=True)
class Patch:
    """A connected piece of unseen wall."""

    center_lps_mm: Point
    normal_lps: Point
    area_mm2: float
    along_mm: float


class Coverage:
    def __init__(self, wall: Wall) -> None:
        self.wall = wall
        self.seen = np.zeros(len(wall.vertices), bool)
        self._total_mm2 = float(wall.areas_mm2.sum())
        self._nearby, self._nearby_center = np.empty(0, int), np.full(3, np.inf)

    @property
    def share(self) -> float:
        return float(self.wall.areas_mm2 @ self.seen) / self._total_mm2

    def add_frame(self, eye: np.ndarray, lps_to_clip: np.ndarray, range_mm: tuple, depths: np.ndarray) -> None:
        """Count the vertices that face the camera and that nothing hides. `depths` has its bottom row first."""
        vertices = self._unseen_near(eye)
        points = self.wall.vertices.take(vertices, axis=0)
        x, y, _, depth_mm = lps_to_clip[:, :3].astype(np.float32) @ points.T + lps_to_clip[:, 3:].astype(np.float32)
        framed = np.flatnonzero((np.abs(x) < depth_mm) & (np.abs(y) < depth_mm))
        vertices, x, y, depth_mm = vertices[framed], x[framed], y[framed], depth_mm[framed]
        to_eye = eye.astype(np.float32) - points.take(framed, axis=0)
        distance_mm = np.sqrt(np.einsum("ij,ij->i", to_eye, to_eye))
        cosine = np.einsum("ij,ij->i", to_eye, self.wall.normals.take(vertices, axis=0)) / distance_mm

        height, width = depths.shape
        rows, columns = ((y / depth_mm + 1) * height / 2).astype(int), ((x / depth_mm + 1) * width / 2).astype(int)
        near_mm, far_mm = range_mm
        drawn = depths[rows.clip(max=height - 1), columns.clip(max=width - 1)]
        drawn_mm = near_mm * far_mm / (far_mm - drawn * (far_mm - near_mm))
        # The depth is that of the pixel's centre, which differs from the vertex's the more the wall slopes away.
        pixel_mm = 2 * depth_mm / (height * np.linalg.norm(lps_to_clip[1, :3]))
        tolerance_mm = np.minimum(0.3 + pixel_mm / np.maximum(cosine, LEAST_COSINE), 2)
        visible = (depth_mm < drawn_mm + tolerance_mm) & (cosine > LEAST_COSINE) & (distance_mm < SIGHT_MM)
        self.seen[vertices[visible]] = True

    def _unseen_near(self, eye: np.ndarray) -> np.ndarray:
        if np.linalg.norm(eye - self._nearby_center) > SLACK_MM:
            self._nearby, self._nearby_center = self.wall.vertices_within(eye, SIGHT_MM + SLACK_MM), eye
        self._nearby = self._nearby[~self.seen[self._nearby]]
        return self._nearby

    def unseen_patches(self) -> list[Patch]:
        """The largest first."""
        wall = self.wall
        unseen = ~self.seen & ~wall.surface.is_cap
        starts, ends = wall.surface.triangles[:, :2].ravel(), wall.surface.triangles[:, 1:].ravel()
        joined = unseen[starts] & unseen[ends]
        edges = sparse.coo_array((np.ones(joined.sum(), bool), (starts[joined], ends[joined])), (len(unseen),) * 2)
        _, labels = sparse.csgraph.connected_components(edges, directed=False)
        areas_mm2 = np.bincount(labels, wall.areas_mm2 * unseen)
        order = np.argsort(labels, kind="stable")
        bounds = np.searchsorted(labels[order], np.arange(len(areas_mm2) + 1))
        patches = []
        for label in np.argsort(-areas_mm2)[: np.count_nonzero(areas_mm2 >= SMALLEST_PATCH_MM2)]:
            members = order[bounds[label] : bounds[label + 1]]
            points = wall.vertices[members]
            middle = members[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]
            center, normal = tuple(wall.vertices[middle].tolist()), tuple(wall.normals[middle].tolist())
            patches.append(Patch(center, normal, float(areas_mm2[label]), float(wall.surface.along_mm[middle])))
        return patches
