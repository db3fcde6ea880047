"""The wall as a flat picture: distance from the anus runs to the right, and the angle round the path downwards."""

import numpy as np
from scipy import ndimage

from PolypCADLib.results.anatomy import Anatomy
from PolypCADLib.results.places import index_at, on_path, unit
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.workstation.wall import Wall

PIXEL_MM = 0.8
WIDEST_HOLE_PIXELS = 12
"""Unfolding stretches the inside of a bend, which leaves pixels without a vertex."""
PLANE_MM = 5000.0
"""The picture is a volume node. It lies far above any patient, so that nothing of theirs shows on it."""


class Unfolded:
    def __init__(self, anatomy: Anatomy, wall: Wall) -> None:
        self.wall = wall
        surface, centreline = anatomy.surface, anatomy.centreline
        vertices = np.flatnonzero(on_path(anatomy))
        along_mm = surface.along_mm[vertices]
        stations = index_at(centreline, along_mm)
        to_path = (centreline.points_lps_mm[stations] - wall.vertices[vertices]).astype(np.float32)
        radius_mm = np.linalg.norm(to_path, axis=1)
        shape = (int(2 * np.pi * np.median(radius_mm) / PIXEL_MM), int(centreline.along_mm[-1] / PIXEL_MM) + 1)
        self.grid = Grid((1, *shape), np.full(3, PIXEL_MM), np.array([0, 0, PLANE_MM]))

        # Light from the path and from the anus's side, so that bumps and folds stand out.
        tangents = unit(np.gradient(centreline.points_lps_mm, axis=0)).astype(np.float32)
        light = unit(unit(to_path) - 0.45 * tangents[stations])
        shades = 0.25 + 0.75 * np.einsum("ij,ij->i", light, wall.normals[vertices]).clip(0)

        rows, columns = self._pixels(along_mm, surface.angle_rad[vertices])
        pixels = np.ravel_multi_index((rows.astype(int), columns.astype(int)), shape, mode=("wrap", "clip"))
        nearest_mm = np.full(np.prod(shape), np.inf, np.float32)
        np.minimum.at(nearest_mm, pixels, radius_mm)
        in_front = np.flatnonzero(radius_mm == nearest_mm[pixels])
        shown = np.full(shape, -1)
        shown.flat[pixels[in_front]] = in_front
        hole, filled_from = ndimage.distance_transform_edt(shown < 0, return_indices=True)
        shown = shown[tuple(filled_from)]
        self._vertices = np.where(hole <= WIDEST_HOLE_PIXELS, vertices[shown], -1)
        self._shades = ndimage.gaussian_filter(shades[shown], 0.7, mode="wrap") * (self._vertices >= 0)

    def _pixels(self, along_mm: np.ndarray, angle_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return angle_rad / (2 * np.pi) % 1 * self.grid.shape[1], along_mm / PIXEL_MM + 0.5

    def picture(self) -> Volume:
        """RGB, with the wall's paint as it is now."""
        colours = self.wall.colours.take(self._vertices, axis=0) * self._shades[..., None]
        return Volume(colours.astype(np.uint8)[None], self.grid)

    def place_of(self, vertex: int) -> np.ndarray:
        """Where a vertex of the wall lies in the picture's space."""
        row, column = self._pixels(self.wall.surface.along_mm[vertex], self.wall.surface.angle_rad[vertex])
        return self.grid.to_lps([0, row - 0.5, column - 0.5])

    def vertex_at(self, place: np.ndarray) -> int | None:
        vertex = int(Volume(self._vertices[None], self.grid).at([*place[:2], PLANE_MM], outside=-1))
        return vertex if vertex >= 0 else None
