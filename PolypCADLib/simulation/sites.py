"""Choosing places on the wall."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from PolypCADLib.simulation.canvas import FULL, Canvas, Site
from PolypCADLib.simulation.fields import unit
from PolypCADLib.simulation.fluid import Pools

Usable = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Says which points of the wall may be used, from their LPS positions and normals."""

_SAMPLES = 7000
_BALL = np.argwhere(np.linalg.norm(np.mgrid[-2:3, -2:3, -2:3], axis=0) <= 2.3) / 2 - 1


@dataclass(eq=False)
class Survey:
    """A random sample of the wall. Every array has one row for each point."""

    points_mm: np.ndarray
    normals: np.ndarray
    openness: np.ndarray
    """The lumen's share of a 5 mm ball: a half on flat wall, more on a fold, less between folds."""
    headroom_mm: np.ndarray
    fluid_depth_mm: np.ndarray
    elbow_room_mm: np.ndarray
    """The distance to the nearest thing already placed."""

    def occupy(self, centre_mm: np.ndarray, radius_mm: float) -> None:
        apart = np.linalg.norm(self.points_mm - centre_mm, axis=1) - radius_mm
        np.minimum(self.elbow_room_mm, apart, out=self.elbow_room_mm)

    def pick(self, rng: np.random.Generator, needed: np.ndarray, *wishes: np.ndarray) -> Site | None:
        """A random site that has what is needed, and meets each wish in turn if it can."""
        for wish in wishes:
            needed = needed & wish if (needed & wish).any() else needed
        if not needed.any():
            return None
        chosen = rng.choice(np.flatnonzero(needed))
        return Site(self.points_mm[chosen], self.normals[chosen])


def survey_wall(rng: np.random.Generator, canvas: Canvas, pools: Pools, usable: Usable | None = None) -> Survey:
    spacing, last = canvas.grid.spacing_mm, np.array(canvas.grid.shape) - 1
    sparse = canvas.space[::2, ::2, ::2]
    edge = np.flatnonzero((sparse > 60) & (sparse < 195))
    chosen = rng.choice(edge, min(len(edge), _SAMPLES), replace=False)
    points = 2 * np.column_stack(np.unravel_index(chosen, sparse.shape)) * spacing
    points = points[(np.minimum(points, last * spacing - points) > 10).all(axis=1)]

    def lumen_at(offsets_mm: np.ndarray) -> np.ndarray:
        index = np.clip(np.rint((points[:, None] + offsets_mm) / spacing).astype(int), 0, last)
        return canvas.space[index[..., 0], index[..., 1], index[..., 2]] / FULL

    normals = unit(lumen_at(1.4 * _BALL) @ _BALL)
    if usable is not None:
        kept = usable(canvas.to_lps(points), normals @ canvas.grid.axes)
        points, normals = points[kept], normals[kept]
    clear = lumen_at(normals[:, None] * np.arange(1.5, 40)[:, None]) > 0.5
    headroom = 1 + np.cumprod(clear, axis=1).sum(axis=1)
    depth = pools.depth_at(points + normals)
    return Survey(points, normals, lumen_at(4.5 * _BALL).mean(axis=1), headroom, depth, np.full(len(points), np.inf))
