"""Painting the colon: a smooth tube on a coarse grid, then folds and mucosa at the scan's resolution."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.kernels import kernel
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.simulation.canvas import FULL, Canvas
from PolypCADLib.simulation.course import STEP_MM, Course
from PolypCADLib.simulation.fields import frame_of, smooth_noise
from PolypCADLib.simulation.haustra import Fold, Haustra

_COARSE_MM = 2.0
_OUTSIDE_MM = -10.0
_UNIT_MM = 0.01  # fine distances are int16
_MUCOSA_MM = 1.3


@dataclass(frozen=True)
class Tissue:
    """What one patient's colon and its surroundings are made of."""

    mucosa_hu: float
    submucosa_hu: float
    fat_hu: float
    wall_area_mm2: float
    """The wall's cross-section over pi. It is constant, so a narrow colon has a thick wall."""
    roughness_mm: float
    septum_mm: float
    """The tissue between two loops that touch."""


def draw_tissue(rng: np.random.Generator, septum_mm: float) -> Tissue:
    return Tissue(*np.append(rng.uniform([20, -35, -115, 40, 0.03], [60, 40, -80, 95, 0.17]), septum_mm))


def paint_colon(rng: np.random.Generator, canvas: Canvas, course: Course, haustra: Haustra, tissue: Tissue) -> Volume:
    """Paint the wall and open the lumen. Returns the coarse signed depth inside the tube, before folds."""
    spacing = canvas.grid.spacing_mm
    points, frames = canvas.to_mm(course.points_lps_mm), course.frames @ canvas.grid.axes.T
    shape = tuple((np.array(canvas.grid.shape) * spacing / _COARSE_MM).astype(int) + 2)
    depth, owner = np.full(shape, -99, np.float32), np.full(shape, -1, np.int16)
    gap = np.full((*shape, 2), 15, np.float32)  # to the border with another loop, and how far its septum has faded
    for find_rivals in (False, True):
        _sweep_spheres(points, course.radius_mm, depth, owner, gap, find_rivals)
    _add_relief(points, frames, course.radius_mm, haustra.relief, depth, owner)
    depth = ndimage.gaussian_filter(np.maximum(depth, _OUTSIDE_MM), 0.6, radius=1)

    radius = np.maximum(course.radius_mm, 0)
    sleeve_mm = np.clip(3 + 4 * smooth_noise(rng, len(radius), 12), -2, 6)  # of fat, between the wall and other organs
    layers = np.column_stack([np.sqrt(radius**2 + tissue.wall_area_mm2) - radius, sleeve_mm])
    tube = np.full(canvas.grid.shape, _OUTSIDE_MM / _UNIT_MM, np.int16)
    sizes = canvas.ramp_mm, tissue.septum_mm, tissue.submucosa_hu, tissue.fat_hu
    _refine(depth, gap, owner, layers, spacing, *sizes, canvas.ct, tube)
    wall = tube.copy()
    for fold in haustra.folds:
        if course.radius_mm[fold.row] > 3:
            _paint_fold(canvas, course, fold, owner, tube, wall)
    roughness = smooth_noise(rng, (64, 64, 64), rng.uniform(1.3, 2.4) / spacing) * np.float32(tissue.roughness_mm)
    _open_lumen(wall, roughness, canvas.ramp_mm, tissue.mucosa_hu, canvas.gas_hu, canvas.ct, canvas.space)
    return Volume(depth, Grid(shape, np.full(3, _COARSE_MM), canvas.grid.origin_lps_mm, canvas.grid.axes))


def _paint_fold(
    canvas: Canvas, course: Course, fold: Fold, owner: np.ndarray, tube: np.ndarray, wall: np.ndarray
) -> None:
    radius, centre = course.radius_mm[fold.row], course.points_lps_mm[fold.row]
    outward, forward = course.outward(fold.row, fold.angle_rad), course.frames[fold.row, 2]
    normal = forward + fold.tilt[0] * outward + fold.tilt[1] * np.cross(forward, outward)
    frame = frame_of(normal, outward) @ canvas.grid.axes.T
    half_mm = np.clip(fold.thickness_mm * (20 / radius) ** 0.85, 0.9, 9) / 2
    table = np.column_stack([fold.height * radius, fold.shift_mm, half_mm, fold.bulb_mm / 2])
    reach_mm = 1.35 * radius + 8
    slab_mm = (np.abs(fold.shift_mm) + half_mm + fold.bulb_mm).max() + fold.fillet_mm + abs(fold.lean) * radius / 2 + 1
    bounds = np.array([(part.start, part.stop) for part in canvas.grid.box_around(centre, reach_mm)])
    sizes = np.array([reach_mm, slab_mm, fold.lean, fold.fillet_mm, fold.row])
    _add_fold(canvas.to_mm(centre), frame, table, sizes, bounds, canvas.grid.spacing_mm, owner, tube, wall)


@kernel
def _smooth_min(first: float, second: float, blend: float) -> float:
    overlap = max(blend - abs(first - second), 0.0)
    return min(first, second) - overlap * overlap / (4 * blend)


@kernel
def _sweep_spheres(
    points: np.ndarray, radius: np.ndarray, depth: np.ndarray, owner: np.ndarray, gap: np.ndarray, find_rivals: bool
) -> None:
    """First find the row whose sphere each voxel lies deepest in; then its distance to the border with another loop."""
    for row in range(len(points)):
        z, y, x = points[row, 0] / _COARSE_MM, points[row, 1] / _COARSE_MM, points[row, 2] / _COARSE_MM
        reach = (1.25 * abs(radius[row]) - _OUTSIDE_MM) / _COARSE_MM
        for k in range(max(int(z - reach), 0), min(int(z + reach) + 1, depth.shape[0])):
            for j in range(max(int(y - reach), 0), min(int(y + reach) + 1, depth.shape[1])):
                off = (k - z) ** 2 + (j - y) ** 2
                if off > reach * reach:
                    continue
                chord = np.sqrt(reach * reach - off)
                for i in range(max(int(x - chord), 0), min(int(x + chord) + 1, depth.shape[2])):
                    inside = radius[row] - _COARSE_MM * np.sqrt(off + (i - x) ** 2)
                    if find_rivals:
                        # Neighbouring rows are no rivals; in a hairpin the septum fades out into a fold.
                        fade = 0.4 * max(1.7 * radius[row] + 22 - abs(row - owner[k, j, i]) * STEP_MM, 0.0)
                        border = (depth[k, j, i] - inside) / 2
                        if border + fade < gap[k, j, i, 0] + gap[k, j, i, 1]:
                            gap[k, j, i, 0], gap[k, j, i, 1] = border, fade
                    elif inside > depth[k, j, i]:
                        depth[k, j, i], owner[k, j, i] = inside, row


@kernel
def _add_relief(
    points: np.ndarray, frames: np.ndarray, radius: np.ndarray, relief: np.ndarray, depth: np.ndarray, owner: np.ndarray
) -> None:
    for k in range(depth.shape[0]):
        for j in range(depth.shape[1]):
            for i in range(depth.shape[2]):
                row = owner[k, j, i]
                if row < 0 or radius[row] <= 0:
                    continue
                z, y = k * _COARSE_MM - points[row, 0], j * _COARSE_MM - points[row, 1]
                x, axes = i * _COARSE_MM - points[row, 2], frames[row]
                up = z * axes[0, 0] + y * axes[0, 1] + x * axes[0, 2]
                side = z * axes[1, 0] + y * axes[1, 1] + x * axes[1, 2]
                ahead = z * axes[2, 0] + y * axes[2, 1] + x * axes[2, 2]
                along = min(max(row + ahead / STEP_MM, 0.0), len(points) - 1.001)
                around = (np.arctan2(side, up) / np.pi + 1) * 0.49999 * (relief.shape[1] - 1)
                a, b = int(along), int(around)
                near = relief[a, b] + (around - b) * (relief[a, b + 1] - relief[a, b])
                far = relief[a + 1, b] + (around - b) * (relief[a + 1, b + 1] - relief[a + 1, b])
                depth[k, j, i] += (near + (along - a) * (far - near)) * min(np.sqrt(up**2 + side**2), radius[row])


@kernel
def _refine(
    depth: np.ndarray,
    gap: np.ndarray,
    owner: np.ndarray,
    layers: np.ndarray,
    spacing: np.ndarray,
    ramp_mm: float,
    septum_mm: float,
    wall_hu: float,
    fat_hu: float,
    ct: np.ndarray,
    tube: np.ndarray,
) -> None:
    """Interpolate the tube, part loops that touch, and fill the tube with wall tissue."""
    step_z, step_y, step_x = spacing[0] / _COARSE_MM, spacing[1] / _COARSE_MM, spacing[2] / _COARSE_MM
    for k in range(tube.shape[0]):
        for j in range(tube.shape[1]):
            z, y = int(k * step_z), int(j * step_y)
            dz, dy = k * step_z - z, j * step_y - y
            for i in range(tube.shape[2]):
                x = int(i * step_x)
                if depth[z, y, x] < _OUTSIDE_MM + 0.5:
                    continue
                row, dx = owner[z, y, x], i * step_x - x
                inside = border = fade = 0.0
                for corner in range(8):
                    c, b, a = corner >> 2, (corner >> 1) & 1, corner & 1
                    weight = (dz if c else 1 - dz) * (dy if b else 1 - dy) * (dx if a else 1 - dx)
                    inside += weight * depth[z + c, y + b, x + a]
                    # Signing the gap by loop keeps a septum that is thinner than the coarse grid.
                    other_loop = abs(owner[z + c, y + b, x + a] - row) > 9 and gap[z + c, y + b, x + a, 0] < 4
                    border += (-weight if other_loop else weight) * gap[z + c, y + b, x + a, 0]
                    fade += weight * gap[z + c, y + b, x + a, 1]
                tube[k, j, i] = _smooth_min(inside, abs(border) + fade - septum_mm / 2, 4.0) / _UNIT_MM
                hu, beyond = float(ct[k, j, i]), -inside - layers[row, 0]
                # Other gas, contrast and bone always give way to the colon.
                sleeve = max(layers[row, 1], 1.5) if hu < -200 or hu > 150 else layers[row, 1]
                hu += (fat_hu - hu) * min(max(0.5 + (min(sleeve, 8 - layers[row, 0]) - beyond) / ramp_mm, 0.0), 1.0)
                ct[k, j, i] = hu + (wall_hu - hu) * min(max(0.5 - beyond / ramp_mm, 0.0), 1.0)


@kernel
def _add_fold(
    centre: np.ndarray,
    frame: np.ndarray,
    table: np.ndarray,
    sizes: np.ndarray,
    bounds: np.ndarray,
    spacing: np.ndarray,
    owner: np.ndarray,
    tube: np.ndarray,
    wall: np.ndarray,
) -> None:
    """Join a sheet with a round edge to the wall. The table holds height, shift, half thickness and bulb by angle."""
    reach, slab, lean, fillet, row = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    deepest = (table[len(table) // 2, 0] * 1.4 + fillet + 3) / _UNIT_MM
    slope = frame[2, 2] if abs(frame[2, 2]) > 1e-6 else 1e-6
    for k in range(bounds[0, 0], bounds[0, 1]):
        for j in range(bounds[1, 0], bounds[1, 1]):
            z, y = k * spacing[0] - centre[0], j * spacing[1] - centre[1]
            if z * z + y * y >= reach * reach:
                continue
            chord, level = np.sqrt(reach * reach - z * z - y * y), z * frame[2, 0] + y * frame[2, 1]
            first = max(-level / slope - slab / abs(slope), -chord) + centre[2]
            last = min(-level / slope + slab / abs(slope), chord) + centre[2]
            for i in range(max(int(first / spacing[2]), bounds[2, 0]), min(int(last / spacing[2]) + 1, bounds[2, 1])):
                if wall[k, j, i] < -2 / _UNIT_MM or tube[k, j, i] > deepest:
                    continue
                x = i * spacing[2] - centre[2]
                out = z * frame[0, 0] + y * frame[0, 1] + x * frame[0, 2]
                side = z * frame[1, 0] + y * frame[1, 1] + x * frame[1, 2]
                quarters = side / (abs(out) + abs(side) + 1e-6)  # within 4 degrees of arctan2, and far cheaper
                if out < 0:
                    quarters = (2 if side >= 0 else -2) - quarters
                place = (quarters + 2) * 0.24999 * (len(table) - 1)
                n, inside = int(place), tube[k, j, i] * _UNIT_MM
                height = table[n, 0] + (place - n) * (table[n + 1, 0] - table[n, 0])
                if inside - height > fillet + 3:
                    continue
                coarse = int(k * spacing[0] / _COARSE_MM), int(j * spacing[1] / _COARSE_MM)
                if abs(owner[coarse[0], coarse[1], int(i * spacing[2] / _COARSE_MM)] - row) * STEP_MM > 1.5 * reach:
                    continue
                shift = table[n, 1] + (place - n) * (table[n + 1, 1] - table[n, 1])
                half = table[n, 2] + (place - n) * (table[n + 1, 2] - table[n, 2])
                bulb = table[n, 3] + (place - n) * (table[n + 1, 3] - table[n, 3])
                # The fold sinks into the wall before it reaches the end of its box.
                past_edge = inside - height + half + 2 * max(np.sqrt(x * x + y * y + z * z) - reach + 7, 0.0)
                off = level + x * frame[2, 2] - shift - lean * inside
                sheet = np.sqrt(off * off + max(past_edge, 0.0) ** 2) - half - bulb / (1 + (past_edge / 2) ** 2)
                blend = min(max(0.6 * height + 1.5, 1.0), fillet)
                wall[k, j, i] = _smooth_min(wall[k, j, i] * _UNIT_MM, sheet, blend) / _UNIT_MM


@kernel
def _open_lumen(
    wall: np.ndarray,
    roughness: np.ndarray,
    ramp_mm: float,
    mucosa_hu: float,
    gas_hu: float,
    ct: np.ndarray,
    space: np.ndarray,
) -> None:
    for k in range(wall.shape[0]):
        for j in range(wall.shape[1]):
            for i in range(wall.shape[2]):
                if wall[k, j, i] > -_MUCOSA_MM / _UNIT_MM:
                    inside = wall[k, j, i] * _UNIT_MM + roughness[k & 63, j & 63, i & 63]
                    gas = min(max(0.5 + inside / ramp_mm, 0.0), 1.0)
                    hu = ct[k, j, i] + (mucosa_hu - ct[k, j, i]) * min(max(inside + _MUCOSA_MM, 0.0), 1.0)
                    ct[k, j, i], space[k, j, i] = hu + (gas_hu - hu) * gas, FULL * gas + 0.5
