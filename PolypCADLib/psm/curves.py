"""Polar curves: from a tip, along the mucosa, each in its own half-plane through the tip's normal."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from PolypCADLib.candidates.sampling import frames_about, trilinear
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.wall import SURFACE_HU, Wall
from PolypCADLib.kernels import in_parallel, kernel

CURVES = 120
STEP_MM = 0.75
STEPS = 48
ARC_MM = np.arange(STEPS) * STEP_MM
_LEAST_SLOPE_HU_PER_MM = 40.0
_SHARPEST_TURN_RAD = 0.9


@dataclass(frozen=True, eq=False)
class Curves:
    """Arrays are (candidate, curve, step)."""

    tips: Seeds
    outwards: np.ndarray
    """The LPS direction in which each curve sets out."""
    radius_mm: np.ndarray
    height_mm: np.ndarray
    """Along the tip's normal: negative on the way down a polyp."""
    turn_rad: np.ndarray
    """How far the curve has turned since the tip: positive over a bump."""
    steps: np.ndarray
    """Each curve's length. One that has come round to the axis, under a head, stands still from there on."""

    def __getitem__(self, chosen: np.ndarray) -> "Curves":
        return Curves(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def points(self, curves: slice = slice(None), steps: slice | np.ndarray = slice(None)) -> np.ndarray:
        in_plane = np.stack([self.radius_mm[:, curves][..., steps], self.height_mm[:, curves][..., steps]], axis=-1)
        axes = np.stack(np.broadcast_arrays(self.outwards[:, curves], self.tips.normals[:, None]), axis=-2)
        return in_plane @ axes + self.tips.points[:, None, None]

    @cached_property
    def hollow_rad(self) -> np.ndarray:
        """How far the curve has turned back: it rises where a polyp meets the wall or its stalk."""
        return np.maximum.accumulate(self.turn_rad, axis=-1) - self.turn_rad


def trace_curves(wall: Wall, tips: Seeds, count: int = CURVES) -> Curves:
    grid, frames = wall.smooth.grid, frames_about(tips.normals)
    angles = np.arange(count) * 2 * np.pi / count
    outwards = np.column_stack([np.cos(angles), np.sin(angles)]) @ frames[:, 1:]
    to_index = grid.axes.T / grid.spacing_mm
    track = np.zeros((3, len(tips), count, STEPS), np.float32)
    steps = np.full((len(tips), count), STEPS)
    planes = (grid.to_index(tips.points), outwards @ to_index, tips.normals @ to_index)
    in_parallel(_trace, len(tips), np.asarray(wall.smooth.values), *planes, track, steps)
    return Curves(tips, outwards, track[0], track[1], track[2], steps)


@kernel
def _in_plane(image: np.ndarray, plane: tuple[float, ...], r: float, h: float) -> float:
    z, y, x, out_z, out_y, out_x, up_z, up_y, up_x = plane
    return trilinear(image, z + r * out_z + h * up_z, y + r * out_y + h * up_y, x + r * out_x + h * up_x)


@kernel
def _trace(
    start: int,
    stop: int,
    image: np.ndarray,
    tips: np.ndarray,
    out: np.ndarray,
    up: np.ndarray,
    track: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Step along the tangent, then fall back onto the level surface along the gradient within the plane."""
    for n in range(start, stop):
        for c in range(out.shape[1]):
            tip, normal, away = tips[n], up[n], out[n, c]
            plane = (tip[0], tip[1], tip[2], away[0], away[1], away[2], normal[0], normal[1], normal[2])
            r, h, turn = 0.0, 0.0, 0.0
            for s in range(1, STEPS):
                if r < 0 and steps[n, c] == STEPS:
                    steps[n, c] = s
                if r >= 0:
                    cos, sin = np.cos(turn), np.sin(turn)
                    r, h = r + STEP_MM * cos, h - STEP_MM * sin
                    ahead = _in_plane(image, plane, r + 0.6 * cos, h - 0.6 * sin)
                    above = _in_plane(image, plane, r - 0.3 * cos + 0.5 * sin, h + 0.3 * sin + 0.5 * cos)
                    below = _in_plane(image, plane, r - 0.3 * cos - 0.5 * sin, h + 0.3 * sin - 0.5 * cos)
                    along, down = (ahead - (above + below) / 2) / 0.9, below - above
                    slope = np.sqrt(along * along + down * down)
                    if slope > _LEAST_SLOPE_HU_PER_MM:
                        turn += min(max(np.arctan2(-along, down), -_SHARPEST_TURN_RAD), _SHARPEST_TURN_RAD)
                        lift = min(max(((ahead + above + below) / 3 - SURFACE_HU) / slope, -0.6), 0.6)
                        r, h = r + lift * np.sin(turn), h + lift * np.cos(turn)
                track[0, n, c, s], track[1, n, c, s], track[2, n, c, s] = r, h, turn
