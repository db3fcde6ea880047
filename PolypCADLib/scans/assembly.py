"""Make a Scan from slices: the one place where geometry becomes regular and input is checked."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from PolypCADLib.errors import Refusal
from PolypCADLib.scans import checks
from PolypCADLib.scans.gaps import mark_gaps
from PolypCADLib.scans.scan import LOWEST_HU, UNSCANNED_HU, Scan, Source
from PolypCADLib.scans.stacking import SNAP_MM, Stacking, stack_slices
from PolypCADLib.scans.volume import Grid, Volume

SliceAt = Callable[[int], np.ndarray]
HIGHEST_HU = np.iinfo(np.int16).max
SQUARE_COSINE = 1e-3
"""Two directions with a smaller cosine are at right angles."""
ROUNDED_COSINE = 6e-3
"""Rounding in a header leaves cosines up to this. The smallest gantry tilt, 0.5 degrees, gives 8.7e-3."""
MAX_REPEATED_FRACTION = 0.2
"""Consecutive acquisitions overlap by at most this fraction of a scan's slice positions."""


def assemble_scan(
    pixels: np.ndarray,
    slice_origins_lps_mm: ArrayLike,
    row_step_lps_mm: ArrayLike,
    column_step_lps_mm: ArrayLike,
    source: Source = Source(),
    *,
    thickness_mm: float = 0.0,
    overwrite: bool = False,
) -> Scan:
    """Put parallel slices, in any order, where their positions say.

    `pixels[k, r, c]` is in HU and lies at `slice_origins_lps_mm[k] + r * row_step_lps_mm + c * column_step_lps_mm`.
    `thickness_mm` is the slice thickness that a header states, if one does.
    `pixels` is neither changed nor kept, unless `overwrite` lets the scan take over its memory.
    """
    checks.check_shape(pixels.shape)
    origins = np.asarray(slice_origins_lps_mm, float)
    steps = np.array([row_step_lps_mm, column_step_lps_mm], float)
    if not (np.isfinite(origins).all() and np.isfinite(steps).all() and np.cross(*steps).any()):
        raise Refusal("The scan states no usable position, orientation or pixel spacing. Export it again with them.")
    pixels, origins, steps = _with_square_slices(pixels, origins, steps)
    spare = pixels if overwrite and pixels.dtype == np.int16 and pixels.flags.c_contiguous else None
    return assemble_slices(pixels.__getitem__, pixels.shape[1:], origins, steps, source, thickness_mm, spare)


def assemble_slices(
    slice_at: SliceAt,
    slice_shape: tuple[int, ...],
    origins: np.ndarray,
    steps: np.ndarray,
    source: Source,
    thickness_mm: float,
    spare: np.ndarray | None = None,
) -> Scan:
    """`assemble_scan` for slices that are fetched as they are needed. `spare` is their array, if it may be reused."""
    if not _are_square(steps[0], steps[1], tolerance=ROUNDED_COSINE):
        raise Refusal("The scan's rows and columns are not at right angles. Resample it onto a rectangular grid.")
    pixel_mm = np.linalg.norm(steps, axis=1)
    normal = np.cross(*steps) / np.linalg.norm(np.cross(*steps))
    down = steps[0] / pixel_mm[0]
    axes = np.array([normal, down, np.cross(normal, down)])
    order, repeat_warnings = _select_distinct_slices(slice_at, origins @ normal)
    checks.check_shape((len(order), *slice_shape))
    offsets_mm = (origins[order] - origins[order[0]]) @ axes.T
    stacking = stack_slices(offsets_mm[:, 0])

    # A tilted gantry slides each slice in its own plane. The grid grows to hold them all.
    shifts = offsets_mm[:, 1:] / pixel_mm
    shifts = np.where(np.abs(shifts - np.rint(shifts)) < 0.1, np.rint(shifts), shifts)
    corner = np.floor(shifts.min(axis=0))
    shifts -= corner
    plane_shape = (np.ceil(shifts.max(axis=0)) + slice_shape).astype(int).tolist()
    origin = origins[order[0]] + (corner * pixel_mm) @ axes[1:]
    grid = Grid((stacking.planes, *plane_shape), np.array([stacking.step_mm, *pixel_mm]), origin, axes)
    checks.check_shape(grid.shape)
    usual_step_mm = np.quantile(np.diff(offsets_mm[:, 0]), 0.5, method="lower")
    warnings = checks.check_thickness(max(thickness_mm, usual_step_mm, *pixel_mm)) + stacking.warnings(grid)
    warnings += repeat_warnings
    checks.check_extent(grid.shape, grid.spacing_mm)
    checks.check_geometry_present(grid.spacing_mm, origins[order[[0, -1]]])
    if shifts.any():
        if upright := _upright(lambda k: slice_at(order[k]), slice_shape, origins[order], steps, stacking):
            scan = assemble_slices(*upright, source, thickness_mm)
            return replace(scan, warnings=(*stacking.warnings(grid), *repeat_warnings, *scan.warnings))
        warnings.append(_tilt_warning(offsets_mm))

    ct, planes = _canonical_volume(grid)
    if spare is not None and not shifts.any() and _same_layout(spare, planes, order, stacking.places):
        ct, planes = Volume(spare, ct.grid), spare[:: order[1] - order[0]]
    _fill(planes, lambda k: slice_at(order[k]), stacking, shifts)
    checks.check_hounsfield(ct.values)
    return Scan(ct, (*mark_gaps(ct), *warnings, *checks.metal_warnings(ct)), source)


def _fill(planes: np.ndarray, slice_at: SliceAt, stacking: Stacking, shifts: np.ndarray) -> None:
    for index, plane in enumerate(planes):
        blend = stacking.blend(index)
        if not blend:
            plane[:] = UNSCANNED_HU
        elif len(blend) == 1 and not shifts.any():
            _store(slice_at(next(iter(blend))), plane)
        else:
            mixed = sum(weight * _shifted(slice_at(k), shifts[k], plane.shape) for k, weight in blend.items())
            _store(np.nan_to_num(np.asarray(mixed), nan=UNSCANNED_HU), plane)


def _upright(
    slice_at: SliceAt, slice_shape: tuple[int, ...], origins: np.ndarray, steps: np.ndarray, stacking: Stacking
) -> tuple[SliceAt, tuple[int, ...], np.ndarray, np.ndarray] | None:
    """Leaning slices, cut again into level ones that hold the table's direction, with their shape, origins and steps.

    Later stages look for fluid levels along the grid's axes. They also need a gap to be whole planes, so a scan with
    gaps stays as it leans.
    """
    table_step = (origins[-1] - origins[0]) / (stacking.planes - 1)
    table_z, normal_z = (abs(each[2]) / np.linalg.norm(each) for each in (table_step, np.cross(*steps)))
    is_gantry_tilt = table_z > 0.9999 and normal_z > 0.7
    on_one_line = np.allclose(origins, origins[0] + np.outer(stacking.places, table_step), atol=2 * SNAP_MM, rtol=0)
    hinges = [axis for axis in (0, 1) if _are_square(table_step, steps[axis])]
    if not (is_gantry_tilt and on_one_line and len(hinges) == 1):
        return None
    stack = np.empty((stacking.planes, *slice_shape), np.int16)
    _fill(stack, slice_at, stacking, np.zeros((len(origins), 2)))
    if mark_gaps(Volume(stack, Grid(stack.shape, np.ones(3), np.zeros(3)))):
        return None
    leaning = 1 - hinges[0]
    level = np.moveaxis(stack, 1 + leaning, 0)
    level_origins = origins[0] + np.outer(np.arange(len(level)), steps[leaning])
    return level.__getitem__, level.shape[1:], level_origins, np.array([table_step, steps[hinges[0]]])


def _same_layout(pixels: np.ndarray, planes: np.ndarray, order: np.ndarray, places: np.ndarray) -> bool:
    """Whether every voxel already lies in memory where it is to end."""
    if pixels.shape != planes.shape or not np.array_equal(places, np.arange(len(pixels))):
        return False
    direction = int(np.sign(planes.strides[0]))
    return pixels[::direction].strides == planes.strides and np.array_equal(order[::direction], places)


def _with_square_slices(
    pixels: np.ndarray, origins: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut a sheared volume along the axis whose slices are rectangles, whichever axis the file put first."""
    all_steps = np.array([origins[1] - origins[0], *steps])
    if not _are_square(*steps) and np.allclose(np.diff(origins, axis=0), all_steps[0], atol=1e-4):
        for first, *others in ((1, 0, 2), (2, 0, 1)):
            if _are_square(*all_steps[others]):
                origins = origins[0] + np.outer(np.arange(pixels.shape[first]), all_steps[first])
                return pixels.transpose(first, *others), origins, all_steps[others]
    return pixels, origins, steps


def _are_square(first: np.ndarray, second: np.ndarray, tolerance: float = SQUARE_COSINE) -> bool:
    return bool(abs(first @ second) < tolerance * np.linalg.norm(first) * np.linalg.norm(second))


def _select_distinct_slices(slice_at: SliceAt, heights_mm: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the index of the first slice at each position, in ascending position, and warnings about the others."""
    order = np.argsort(heights_mm, kind="stable")
    starts = np.flatnonzero(np.diff(heights_mm[order]) >= 1e-4 + 0.01 * np.ptp(heights_mm) / len(order)) + 1
    groups = [sorted(group.tolist()) for group in np.split(order, starts)]
    conflict_counts = [sum(not np.array_equal(slice_at(first), slice_at(k)) for k in rest) for first, *rest in groups]
    conflict_count = sum(conflict_counts)
    if max(conflict_counts) > 2 or conflict_count > MAX_REPEATED_FRACTION * len(groups):
        raise Refusal(
            "Different slices lie at the same position, so this is several scans in one (4D), or its positions were "
            "lost. Export each acquisition as a series of its own."
        )
    warning = (
        f"{conflict_count} slice(s) repeat the position of another, as where two acquisitions overlap. "
        "The first slice at each position was used."
    )
    return np.array([group[0] for group in groups]), [warning] if conflict_count else []


def _tilt_warning(offsets_mm: np.ndarray) -> str:
    tilt_degrees = np.degrees(np.arctan2(np.linalg.norm(offsets_mm[-1, 1:]), offsets_mm[-1, 0]))
    return (
        f"The slices are offset from one another, as by a gantry tilt of {tilt_degrees:.1f} degrees. "
        "They were interpolated onto a rectangular grid, which blurs them slightly."
    )


def _canonical_volume(grid: Grid) -> tuple[Volume, np.ndarray]:
    """An empty volume with axes towards S, P and L, and a view of it that is indexed like `grid`."""
    cosines = grid.axes[:, ::-1]
    order = list(max(permutations(range(3)), key=lambda order: np.abs(cosines[order, range(3)]).sum()))
    signs = np.where(cosines[order, range(3)] < 0, -1, 1)
    canonical = grid.turned(order, signs)
    values = np.empty(canonical.shape, np.int16)
    view = values[tuple(slice(None, None, sign) for sign in signs)].transpose(np.argsort(order))
    return Volume(values, canonical), view


def _store(hu: np.ndarray, plane: np.ndarray) -> None:
    if hu.dtype != np.int16:
        checks.check_pixels(hu)
        hu = np.rint(hu) if hu.dtype.kind == "f" else hu.astype(np.float32)
        if hu.max() > HIGHEST_HU:  # negative padding in pixels that are declared unsigned reads as nearly 65535
            hu = np.where(hu > 60000, UNSCANNED_HU, hu)
        hu = hu.clip(UNSCANNED_HU, HIGHEST_HU, out=hu).astype(np.int16)
    padding = hu <= checks.PADDING_HU
    hu.clip(np.int16(LOWEST_HU), np.int16(HIGHEST_HU), out=plane)
    np.copyto(plane, UNSCANNED_HU, where=padding)


def _shifted(hu: np.ndarray, shift: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A slice moved by a number of pixels onto a larger plane, with NaN wherever unscanned pixels would blend in."""
    clean = np.empty(hu.shape, np.int16)
    _store(hu, clean)
    moved = np.where(clean == UNSCANNED_HU, np.float32(np.nan), clean)
    for axis, fraction in enumerate((shift % 1).tolist()):
        if fraction:
            lines = np.moveaxis(moved, axis, 0)
            moved = np.moveaxis(fraction * lines[:-1] + (1 - fraction) * lines[1:], 0, axis)
    row, column = np.ceil(shift).astype(int)
    plane = np.full(shape, np.nan, np.float32)
    plane[row : row + moved.shape[0], column : column + moved.shape[1]] = moved
    return plane
