"""The images of the colon's wall that detection reads, and points on that wall."""

from dataclasses import dataclass

import numpy as np

from PolypCADLib.candidates.flow import protrusion
from PolypCADLib.candidates.noise import NOISIEST_HU, calmed, tissue_noise_hu
from PolypCADLib.candidates.sampling import along_normal, frames_about, sample, sphere_directions, values_at
from PolypCADLib.candidates.smoothing import smooth_isotropic
from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.morphology import depth_inside
from PolypCADLib.results.places import unit
from PolypCADLib.results.study import SparseMap
from PolypCADLib.scans.scan import LOWEST_HU, Scan
from PolypCADLib.scans.volume import Grid, Volume

STEP_MM = 1.0
SMOOTHING_MM = 0.7
SURFACE_HU = -500.0
TAGGED_HU = 150
BAND_MM = 8
FARTHEST_MM = 16
_COARSE = 2
_LOCAL_MM = 45
_TOUCHING_MM = 4.5


@dataclass(frozen=True, eq=False)
class Wall:
    ct: Volume
    """The original CT, C-ordered; calmed if it is very noisy."""
    smooth: Volume
    """The cleansed CT, smoothed onto an isotropic grid."""
    protrusion: Volume
    """The K2 flow's response, on the same grid."""
    distance_mm: Volume
    """The distance to the lumen, up to FARTHEST_MM, on a grid half as fine."""
    widest_mm: float
    """The lumen's largest radius."""
    noise_hu: float = 0.0

    def band(self) -> np.ndarray:
        """Which voxels of the fine grid lie in or near the lumen."""
        return _band(self.distance_mm, self.smooth)

    def normals(self, points: np.ndarray, scale_mm: float = 2.0) -> np.ndarray:
        """Unit directions into the lumen, from the gas within about `scale_mm` of each point."""
        directions = sphere_directions(32)
        hu = sample(self.smooth, points, np.eye(3), directions * scale_mm)
        return unit(1e-3 - np.minimum(hu, 0) @ directions)

    def onto_surface(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest point of the mucosa along each point's normal, and the normal there."""
        normals = self.normals(points, 2.5)
        reach = np.arange(-6.0, 6.5)
        line = along_normal(reach)
        excess = sample(self.smooth, points, frames_about(normals), line) - SURFACE_HU
        inner, outer = excess[:, :-1], excess[:, 1:]
        crossing = np.where((inner >= 0) & (outer < 0), reach[:-1] + inner / np.maximum(inner - outer, 1e-6), np.inf)
        shift = np.take_along_axis(crossing, np.abs(crossing).argmin(axis=1)[:, None], axis=1)
        points = points + np.nan_to_num(shift, posinf=0) * normals
        return points, self.normals(points)

    def nearest_surface(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `onto_surface`, for one point that may lie deep in a polyp or out in the lumen."""
        near = self.smooth.around(point, FARTHEST_MM)
        across = Volume((near.values > SURFACE_HU) != (self.smooth.at(point) > SURFACE_HU), near.grid).points()
        nearest = across[np.linalg.norm(across - point, axis=1).argmin()] if len(across) else point
        return self.onto_surface(nearest[None])

    def at_edge(self, points: np.ndarray, reach_mm: float = 2.5) -> np.ndarray:
        """Which points touch a gap, the padding or the end of the scan, where a cut fold looks like a polyp."""
        around = points[:, None] + np.concatenate([self.ct.grid.axes, -self.ct.grid.axes]) * reach_mm
        return self.ct.at(around, outside=LOWEST_HU - 1).min(axis=1) < LOWEST_HU

    def faces_lumen(self, points: np.ndarray) -> np.ndarray:
        """Which points are on the colon's own wall: the band also reaches into bowel that lies against it."""
        return self.distance_mm.at(points, outside=FARTHEST_MM) <= _TOUCHING_MM

    def submerged(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return values_at(self.ct, points + 3 * normals) > TAGGED_HU


def wall_of(scan: Scan, colon: Colon) -> Wall:
    return prepare_wall(scan.ct, colon.cleansed, colon.lumen, float(colon.depth_mm.values.max()))


def wall_near(scan: Scan, lumen: Volume, cleansing: SparseMap, point: np.ndarray) -> Wall:
    """The wall round one point, rebuilt from what a result folder holds."""
    lumen = lumen.around(point, _LOCAL_MM)
    return prepare_wall(scan.ct, cleansing.over(_part_of(scan.ct, lumen.grid)), lumen, FARTHEST_MM)


def prepare_wall(ct: Volume, cleansed: Volume, lumen: Volume, widest_mm: float) -> Wall:
    """Smooth the cleansed CT and run the K2 flow round the lumen, which shares its grid."""
    smooth = smooth_isotropic(cleansed, STEP_MM, SMOOTHING_MM)
    grid = smooth.grid.crop((slice(None, None, _COARSE),) * 3)
    nearest = [
        np.rint(np.arange(size) * _COARSE * STEP_MM / spacing).astype(int).clip(max=limit - 1)
        for size, spacing, limit in zip(grid.shape, lumen.grid.spacing_mm, lumen.grid.shape, strict=True)
    ]
    coarse_lumen = lumen.values[np.ix_(*nearest[:2])].take(nearest[2], axis=2)
    distance = Volume(depth_inside(~coarse_lumen, grid.spacing_mm, FARTHEST_MM), grid)
    noise_hu = tissue_noise_hu(cleansed.values[:: max(len(cleansed.values) // 6, 1)])
    if noise_hu > NOISIEST_HU:
        ct = calmed(_part_of(ct, cleansed.grid))
    return Wall(ct, smooth, protrusion(smooth, _band(distance, smooth)), distance, widest_mm, noise_hu)


def _part_of(ct: Volume, grid: Grid) -> Volume:
    corner = np.rint(ct.grid.to_index(grid.origin_lps_mm)).astype(int)
    return ct.crop(tuple(map(slice, corner.tolist(), (corner + grid.shape).tolist())))


def _band(distance_mm: Volume, fine: Volume) -> np.ndarray:
    slices, rows, columns = fine.grid.shape
    band = (distance_mm.values <= BAND_MM).repeat(_COARSE, axis=2)[..., :columns]
    return band[np.ix_(np.arange(slices) // _COARSE, np.arange(rows) // _COARSE)]
