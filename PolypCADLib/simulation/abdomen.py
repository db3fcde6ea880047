"""Painting a packed small bowel and a stomach against the colon, in a phantom or in a real scan."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from PolypCADLib.colon.morphology import depth_inside, dilate
from PolypCADLib.kernels import kernel
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.body import SMALL_BOWEL, STOMACH
from PolypCADLib.simulation.canvas import Canvas
from PolypCADLib.simulation.fields import segment_distance, smooth_noise
from PolypCADLib.simulation.scanner import blur
from PolypCADLib.simulation.small_bowel import (
    NO_GAS_LEVEL_MM,
    STEP_MM,
    Bowel,
    BowelHabitus,
    draw_small_bowel,
    draw_stomach,
)

_COARSE_STEP = 4
"""Voxels between the samples of the free space."""
_CLOSING_MM = 4.5
_WALL_MM = 2.0
_WALL_HU = 40.0
_UNIT_MM = 0.01  # fine distances are int16


@dataclass(frozen=True, eq=False)
class ColonLayout:
    """Where the colon lies, before lesions and residue are put into it."""

    lumen: np.ndarray
    """On the canvas's grid."""
    axis_lps_mm: np.ndarray
    radius_mm: np.ndarray
    flexure_index: int
    """The row of the axis at the splenic flexure."""
    valve_lps_mm: np.ndarray
    """A point on the wall, where the ileum joins."""
    valve_outward_lps: np.ndarray
    ostium_radius_mm: float


def paint_abdomen(
    rng: np.random.Generator, canvas: Canvas, colon: ColonLayout, habitus: BowelHabitus, gravity_lps: np.ndarray
) -> Volume:
    """Paint the stomach and the small bowel, and return the labels of their contents: STOMACH and SMALL_BOWEL."""
    labels, up = np.zeros(canvas.ct.shape, np.uint8), -gravity_lps
    colon_distance = _compute_colon_distance(colon.lumen, canvas.grid.spacing_mm)
    is_free, in_cavity = _find_free_space(canvas, colon)
    grid = canvas.grid.crop((slice(None, None, _COARSE_STEP),) * 3)
    obstacle_mm = ndimage.gaussian_filter(depth_inside(is_free, grid.spacing_mm, 15) - grid.spacing_mm.mean(), 0.6)

    def paint(bowel: Bowel, label: int, colon_wall_mm: float) -> None:
        forward = np.gradient(bowel.points_lps_mm, axis=0) @ canvas.grid.axes.T / STEP_MM
        levels_mm = bowel.gas_level_mm - canvas.grid.origin_lps_mm @ up
        table = np.column_stack([bowel.radius_mm, bowel.fluid_hu, levels_mm, bowel.fold_height_mm])
        sizes = np.array([habitus.wall_mm, colon_wall_mm, bowel.fold_period_mm, canvas.ramp_mm, canvas.gas_hu])
        points, spacing = canvas.to_mm(bowel.points_lps_mm), canvas.grid.spacing_mm
        depth, border = np.full((2, *labels.shape), -_WALL_MM / _UNIT_MM, np.int16)
        owner = np.full(labels.shape, -1, np.int16)
        border[:] = 30 / _UNIT_MM
        for find_rivals in (False, True):
            _sweep_spheres(points, bowel.radius_mm, spacing, depth, border, owner, find_rivals)
        texture = smooth_noise(rng, (64, 64, 64), 3 / spacing)
        geometry = points, forward, table, sizes, spacing, canvas.grid.axes @ up
        _fill(*geometry, texture, depth, border, owner, colon_distance, obstacle_mm, label, canvas.ct, labels)

    flexure = colon.axis_lps_mm[colon.flexure_index], float(colon.radius_mm[colon.flexure_index])
    paint(draw_stomach(rng, *flexure, habitus.contrast_hu, up), STOMACH, rng.uniform(1.5, 4))
    coarse = (slice(None, None, _COARSE_STEP),) * 3
    beside_stomach = dilate(labels[coarse] > 0)
    obstacle_mm[beside_stomach] = -3
    is_free &= in_cavity & ~beside_stomach & (colon_distance[coarse] > 0)
    clearance_mm = Volume(depth_inside(is_free, grid.spacing_mm, 15), grid)
    ileum = colon.valve_lps_mm + np.outer([3, 12, 24], colon.valve_outward_lps)
    bowel = draw_small_bowel(rng, habitus, clearance_mm, ileum, up)
    if habitus.is_valve_open:
        bowel = _open_valve(canvas, colon, bowel)
    paint(bowel, SMALL_BOWEL, habitus.wall_mm * rng.uniform(1, 1.5))
    if habitus.is_valve_open:
        _paint_ostium(canvas, colon, bowel, labels)
    return Volume(labels, canvas.grid)


def _compute_colon_distance(lumen: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the distance, in _UNIT_MM and up to _CLOSING_MM, from the lumen with its folds filled in."""
    is_near = depth_inside(~lumen, spacing_mm, _CLOSING_MM + 1) <= _CLOSING_MM
    distance_mm = _CLOSING_MM - depth_inside(is_near, spacing_mm, _CLOSING_MM + 3)
    distance = (distance_mm * np.float32(1 / _UNIT_MM)).astype(np.int16)
    blur(distance, np.full(3, 0.7))
    return distance


def _find_free_space(canvas: Canvas, colon: ColonLayout) -> tuple[np.ndarray, np.ndarray]:
    """Return two coarse masks: what is clear of bone, lung, skin and collapsed colon; and the peritoneal cavity."""
    coarse = (slice(None, None, _COARSE_STEP),) * 3
    grid, beside_colon = canvas.grid.crop(coarse), dilate(colon.lumen[coarse])
    hu = canvas.ct[coarse]
    is_obstacle = ndimage.binary_closing((hu > 150) & ~beside_colon, iterations=2) | ((hu < -400) & ~beside_colon)
    cord = np.rint(grid.to_index(colon.axis_lps_mm[colon.radius_mm < 5])).astype(int)
    is_obstacle[tuple(np.clip(cord, 0, np.array(grid.shape) - 1).T)] = True
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)).astype(np.float32)
    in_cavity = points[..., 2] < colon.axis_lps_mm[:, 2].max() - 60
    for plane in ConvexHull(colon.axis_lps_mm[20::8]).equations.astype(np.float32):
        in_cavity &= points @ plane[:3] + plane[3] < 22
    return ~dilate(is_obstacle), in_cavity


def _open_valve(canvas: Canvas, colon: ColonLayout, bowel: Bowel) -> Bowel:
    """Give the terminal ileum the contents that the colon has in front of the valve."""
    hu = np.median(
        Volume(canvas.ct, canvas.grid).at(colon.valve_lps_mm - np.outer([15, 17, 19], colon.valve_outward_lps))
    )
    level_mm, fluid_hu, terminal = bowel.gas_level_mm.copy(), bowel.fluid_hu.copy(), slice(int(30 / STEP_MM))
    level_mm[terminal] = -NO_GAS_LEVEL_MM if hu < -500 else NO_GAS_LEVEL_MM
    if hu > -500:
        fluid_hu += (hu - fluid_hu[0]) * np.exp(-np.arange(len(fluid_hu)) * STEP_MM / 150)
    return replace(bowel, gas_level_mm=level_mm, fluid_hu=fluid_hu)


def _paint_ostium(canvas: Canvas, colon: ColonLayout, bowel: Bowel, labels: np.ndarray) -> None:
    ends = np.array([colon.valve_lps_mm - 15 * colon.valve_outward_lps, bowel.points_lps_mm[6]])
    box = canvas.grid.box_around(ends, colon.ostium_radius_mm + 2)
    fraction = canvas.inside(segment_distance(canvas.points_in(box), *canvas.to_mm(ends)) - colon.ostium_radius_mm)
    fraction *= ~colon.lumen[box] | (canvas.space[box] < 250)
    hu = canvas.gas_hu if bowel.gas_level_mm[0] < 0 else bowel.fluid_hu[0]
    canvas.ct[box] += np.rint(fraction * (hu - canvas.ct[box])).astype(np.int16)
    labels[box][(fraction > 0.5) & ~colon.lumen[box]] = SMALL_BOWEL


@kernel
def _sweep_spheres(
    points: np.ndarray,
    radius: np.ndarray,
    spacing: np.ndarray,
    depth: np.ndarray,
    border: np.ndarray,
    owner: np.ndarray,
    find_rivals: bool,
) -> None:
    """Find the sample whose sphere each voxel lies deepest in; with `find_rivals`, its distance to another loop."""
    for row in range(len(points)):
        z, y, x = points[row, 0], points[row, 1], points[row, 2]
        reach = radius[row] + _WALL_MM + 1
        for k in range(max(int((z - reach) / spacing[0]), 0), min(int((z + reach) / spacing[0]) + 1, depth.shape[0])):
            for j in range(
                max(int((y - reach) / spacing[1]), 0), min(int((y + reach) / spacing[1]) + 1, depth.shape[1])
            ):
                offset = (k * spacing[0] - z) ** 2 + (j * spacing[1] - y) ** 2
                chord = np.sqrt(max(reach * reach - offset, 0.0))
                first, last = int((x - chord) / spacing[2]), int((x + chord) / spacing[2])
                for i in range(max(first, 0), min(last + 1, depth.shape[2])):
                    inside = (radius[row] - np.sqrt(offset + (i * spacing[2] - x) ** 2)) / _UNIT_MM
                    if find_rivals:  # in a hairpin, the shared wall fades out into a crease
                        fade = 0.4 * max(2 * radius[row] + 6 - abs(row - owner[k, j, i]) * STEP_MM, 0.0) / _UNIT_MM
                        border[k, j, i] = min(border[k, j, i], (depth[k, j, i] - inside) / 2 + fade)
                    elif inside > depth[k, j, i]:
                        depth[k, j, i], owner[k, j, i] = inside, row


@kernel
def _fill(
    points: np.ndarray,
    forward: np.ndarray,
    table: np.ndarray,
    sizes: np.ndarray,
    spacing: np.ndarray,
    up: np.ndarray,
    texture: np.ndarray,
    depth: np.ndarray,
    border: np.ndarray,
    owner: np.ndarray,
    colon_distance: np.ndarray,
    obstacle_mm: np.ndarray,
    label: int,
    ct: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Paint wall, folds and contents. `table` holds each sample's radius, fluid HU, gas level and fold height."""
    shared_wall, colon_wall, period, ramp, gas_hu = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    for k in range(ct.shape[0]):
        for j in range(ct.shape[1]):
            for i in range(ct.shape[2]):
                row = owner[k, j, i]
                if row < 0 or colon_distance[k, j, i] < 0.5 / _UNIT_MM:
                    continue
                clearance = 0.0
                for corner in range(8):
                    c, b, a = corner >> 2, (corner >> 1) & 1, corner & 1
                    weight = abs(1 - c - k % _COARSE_STEP / _COARSE_STEP) * abs(1 - b - j % _COARSE_STEP / _COARSE_STEP)
                    weight *= abs(1 - a - i % _COARSE_STEP / _COARSE_STEP)
                    clearance += (
                        weight
                        * obstacle_mm[
                            min(k // _COARSE_STEP + c, obstacle_mm.shape[0] - 1),
                            min(j // _COARSE_STEP + b, obstacle_mm.shape[1] - 1),
                            min(i // _COARSE_STEP + a, obstacle_mm.shape[2] - 1),
                        ]
                    )
                noise = texture[k & 63, j & 63, i & 63]
                outer = min(depth[k, j, i] * _UNIT_MM + 0.5 * noise, clearance)
                inside = min(outer, border[k, j, i] * _UNIT_MM - shared_wall / 2 * (1 + 0.2 * noise))
                if colon_distance[k, j, i] < (_CLOSING_MM - 0.1) / _UNIT_MM:
                    inside = min(inside, colon_distance[k, j, i] * _UNIT_MM - colon_wall * (1 + 0.15 * noise))
                z, y, x = k * spacing[0], j * spacing[1], i * spacing[2]
                along = row * STEP_MM + 1.2 * noise + (z - points[row, 0]) * forward[row, 0]
                along += (y - points[row, 1]) * forward[row, 1] + (x - points[row, 2]) * forward[row, 2]
                fold = max(abs(along % period - period / 2) - 0.6, depth[k, j, i] * _UNIT_MM - table[row, 3])
                filled = min(max(0.5 + min(inside, fold) / ramp, 0.0), 1.0)
                gas = min(max(0.5 + (z * up[0] + y * up[1] + x * up[2] - table[row, 2]) / ramp, 0.0), 1.0)
                fluid_hu = table[row, 1] * (1 + 0.05 * texture[i & 63, k & 63, j & 63])
                hu = ct[k, j, i] + (_WALL_HU - ct[k, j, i]) * min(max((outer + _WALL_MM) / ramp, 0.0), 1.0)
                ct[k, j, i] = hu + filled * (fluid_hu + gas * (gas_hu - fluid_hu) - hu)
                if filled > 0.5:
                    labels[k, j, i] = label
