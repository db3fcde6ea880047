"""A whole simulated patient, in one position after another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from PolypCADLib.results.anatomy import COLLAPSED, FLUID, OPEN, Centreline
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.scans.scan import Scan
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.simulation import mimics
from PolypCADLib.simulation.abdomen import ColonLayout, paint_abdomen
from PolypCADLib.simulation.body import Body, add_ileum, draw_body
from PolypCADLib.simulation.canvas import Canvas, Site, ramp_of
from PolypCADLib.simulation.contents import Contents
from PolypCADLib.simulation.course import Course, draw_course, pose_course
from PolypCADLib.simulation.fields import unit
from PolypCADLib.simulation.fluid import draw_preparation
from PolypCADLib.simulation.haustra import Haustra, draw_haustra
from PolypCADLib.simulation.scanner import (
    Scanner,
    add_noise,
    add_streaks,
    blur,
    draw_scanner,
    keep_slices,
    pad_outside_field,
)
from PolypCADLib.simulation.settings import GRAVITY_LPS, Settings
from PolypCADLib.simulation.simulated import SimulatedScan, describe_lesions, describe_mimics
from PolypCADLib.simulation.small_bowel import BowelHabitus, draw_habitus
from PolypCADLib.simulation.wall import Tissue, draw_tissue, paint_colon

_SCANNED_Z_MM = (-22, 440)
_COLON_SPAN_MM = 325  # with a margin: a smaller field of view takes a slimmer patient
_BODY, _MIMICS, _POSITION, _FOLDS, _VARIANT = range(1, 6)


def patient_name(seed: int) -> str:
    return f"sim-{seed:06d}"


def simulate_patient(seed: int, settings: Settings = Settings()) -> Iterator[SimulatedScan]:
    """Make one scan for each of the settings' positions, as it is asked for. The same seed gives the same scans."""
    rng = np.random.default_rng(seed)
    scanner, preparation = draw_scanner(rng, settings), draw_preparation(rng, settings)
    build = rng.uniform(*settings.body_scale) * rng.uniform(0.95, 1.05, 3)
    build[:2] = np.minimum(build[:2], settings.matrix * scanner.pixel_mm / _COLON_SPAN_MM * np.array([1, 1.15]))
    variant_rng = np.random.default_rng([seed, _VARIANT])
    rest = draw_course(rng, variant_rng, build, settings)
    has_deep_folds = np.random.default_rng([seed, _FOLDS]).random() < settings.deep_fold_share
    haustra, tissue = (
        draw_haustra(rng, rest, has_deep_folds),
        draw_tissue(rng, variant_rng.uniform(*settings.septum_mm)),
    )
    habitus = None
    if variant_rng.random() < settings.packed_bowel_fraction:
        habitus = draw_habitus(variant_rng, preparation.fluid_hu, settings.open_valve_fraction)
        habitus = replace(habitus, is_valve_open=habitus.is_valve_open or not rest.has_cecum)
    origin = rng.uniform((-15, -60, -500), (15, 20, -100)).round(1)
    contents = Contents.draw(rng, settings, preparation)
    patient = _Patient(seed, settings, scanner, build, origin, rest, haustra, tissue, contents, habitus)
    for number, position in enumerate(settings.positions, 1):
        yield patient.scan(number, position)


@dataclass(eq=False)
class _Patient:
    seed: int
    settings: Settings
    scanner: Scanner
    build: np.ndarray
    origin_lps_mm: np.ndarray
    """Where the body's own coordinates start, in the scanner's."""
    rest: Course
    haustra: Haustra
    tissue: Tissue
    contents: Contents
    habitus: BowelHabitus | None
    """Of the packed small bowel, if the patient has one."""
    first: tuple[Course, Grid] | None = None

    def scan(self, number: int, position: str) -> SimulatedScan:
        rng, gravity = np.random.default_rng([self.seed, _POSITION, number]), np.array(GRAVITY_LPS[position])
        preparation, grid = self.contents.preparation, self._painting_grid()
        # The belly flattens under the patient's weight.
        squash = np.array([1.02, 0.95, 1]) if position == "prone" else np.ones(3)
        origin = self.origin_lps_mm + (number > 1) * rng.uniform((-10, -15, -25), (10, 15, 25)).round(1)
        course = pose_course(rng, self.rest, self.build * squash, gravity, self.settings)
        body = self._body(course, self.build * squash, gravity)
        image = body.paint(grid)
        reach = 1.25 * np.maximum(course.radius_mm, 0)[:, None]
        box = grid.box_around(np.vstack([course.points_lps_mm - reach, course.points_lps_mm + reach]), 16)
        canvas = Canvas(image[box], np.zeros(image[box].shape, np.uint8), grid.crop(box), self.scanner.gas_hu)
        depth = paint_colon(rng, canvas, course, self.haustra, self.tissue)
        placed = self._paint_mimics(canvas, course)
        carry = partial(_carry, *self.first, course, canvas) if self.first else None
        self.first = self.first or (course, canvas.grid)
        empty_lumen = canvas.lumen().values
        shown = self.contents.paint(rng, canvas, gravity, placed, carry)
        centreline = _centreline(course, canvas, origin)
        organs = _organs(body, grid, depth)
        other_bowel = None
        if self.habitus:
            layout = self._describe_layout(course, empty_lumen)
            other_bowel = paint_abdomen(rng, canvas, layout, self.habitus, gravity)
            labels = other_bowel.at(organs.grid.to_lps(np.moveaxis(np.indices(organs.grid.shape), 0, -1)))
            np.copyto(organs.values, labels, where=labels > 0)

        blur(image, np.sqrt(np.maximum(np.square(self.scanner.blur_mm) - ramp_of(grid) ** 2 / 12, 0)) / grid.spacing_mm)
        ct = Volume(image, _moved(grid, origin)).crop((slice(None, None, self.scanner.thinning), *[slice(None)] * 2))
        scan = Scan(Volume(np.ascontiguousarray(ct.values), ct.grid))
        add_noise(rng, scan.ct.values, self.scanner.noise)
        if self.settings.streak_hu[1]:
            hip_lps_mm = origin + np.array([94, 2, 75]) * self.build
            add_streaks(rng, scan.ct, hip_lps_mm, rng.uniform(*self.settings.streak_hu))
        pad_outside_field(scan.ct.values)

        canvas.grid = _moved(canvas.grid, origin)
        lesions, details = describe_lesions(
            shown,
            canvas,
            scan,
            preparation,
            patient_name(self.seed),
            number,
            lambda lps_mm: SEGMENTS[course.segment[course.nearest_row(lps_mm - origin)]],
        )
        return SimulatedScan(
            scan=scan,
            position=position,
            lesions=lesions,
            details=details,
            mimics=describe_mimics(placed, canvas),
            lumen=keep_slices(canvas.lumen(), scan.ct),
            preparation=preparation,
            noise_hu=self.scanner.noise.sd_hu,
            other_bowel=other_bowel and keep_slices(Volume(other_bowel.values, canvas.grid), scan.ct),
            empty_lumen=keep_slices(Volume(empty_lumen, canvas.grid), scan.ct),
            centreline=centreline,
            wall_points_lps_mm=_wall_points(course, self.haustra) + origin,
            organs=Volume(organs.values, _moved(organs.grid, origin)),
        )

    def _painting_grid(self) -> Grid:
        scanner, matrix = self.scanner, self.settings.matrix
        spacing = np.array([scanner.slice_mm / scanner.thinning, scanner.pixel_mm, scanner.pixel_mm])
        low, high = np.array(_SCANNED_Z_MM) * self.build[2]
        corner = -(matrix - 1) / 2 * scanner.pixel_mm
        return Grid((int((high - low) / spacing[0]), matrix, matrix), spacing, np.array([corner, corner, low]).round(2))

    @property
    def _valve_angle_rad(self) -> float:
        up, side, _ = self.rest.frames[self.rest.valve_row] @ np.array([1, 0.3, 0])  # medial, and a little posterior
        return float(np.arctan2(side, up))

    def _body(self, course: Course, build: np.ndarray, gravity: np.ndarray) -> Body:
        rng, fluid_hu = np.random.default_rng([self.seed, _BODY]), self.contents.preparation.fluid_hu
        if self.habitus:
            return draw_body(rng, build, gravity, self.tissue.fat_hu, None)
        body, row = draw_body(rng, build, gravity, self.tissue.fat_hu, fluid_hu), course.valve_row
        outward = course.outward(row, self._valve_angle_rad)
        add_ileum(body, rng, course.points_lps_mm[row] + 0.8 * course.radius_mm[row] * outward, outward, fluid_hu)
        return body

    def _describe_layout(self, course: Course, lumen: np.ndarray) -> ColonLayout:
        row, points, radius_mm = course.valve_row, course.points_lps_mm, course.radius_mm.clip(0)
        outward = course.outward(row, self._valve_angle_rad)
        flexure_index = int(np.searchsorted(course.segment, 3))
        ostium_mm = np.random.default_rng([self.seed, _VARIANT, 1]).uniform(2, 5) * (1 if course.has_cecum else 1.8)
        valve = points[row] + radius_mm[row] * outward
        return ColonLayout(lumen, points, radius_mm, flexure_index, valve, outward, ostium_mm)

    def _paint_mimics(self, canvas: Canvas, course: Course) -> list[mimics.Placed]:
        valve, tube, pouches, bumps = np.random.default_rng([self.seed, _MIMICS]).spawn(4)
        placed = mimics.paint_valve(valve, canvas, course, self._valve_angle_rad) if course.has_cecum else []
        if self.settings.mimics:
            placed += mimics.paint_diverticula(pouches, canvas, course, self.contents.preparation)
            placed += mimics.paint_benign_bumps(bumps, canvas, course)
        return placed + mimics.paint_tube(tube, canvas, course)


def _moved(grid: Grid, by_lps_mm: np.ndarray) -> Grid:
    return Grid(grid.shape, grid.spacing_mm, grid.origin_lps_mm + by_lps_mm, grid.axes)


def _carry(first: Course, first_grid: Grid, course: Course, canvas: Canvas, site: Site) -> Site:
    """The same place on the wall in another position."""
    point = first_grid.to_lps(site.point_mm / first_grid.spacing_mm)
    row = first.nearest_row(point)
    turn = first.frames[row].T @ course.frames[row]
    offset = (point - first.points_lps_mm[row]) @ turn * max(course.radius_mm[row], 0) / max(first.radius_mm[row], 1)
    normal = canvas.grid.axes @ (site.normal @ first_grid.axes @ turn)
    return Site(canvas.to_mm(course.points_lps_mm[row] + offset), unit(normal))


def _centreline(course: Course, canvas: Canvas, origin_lps_mm: np.ndarray) -> Centreline:
    points = course.points_lps_mm
    along = np.r_[0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))]
    is_wet = (Volume(canvas.ct, canvas.grid).at(points) > 150) & (Volume(canvas.space, canvas.grid).at(points) > 0)
    state = np.where(course.radius_mm < 2, COLLAPSED, np.where(is_wet, FLUID, OPEN))
    return Centreline(points + origin_lps_mm, along, course.up_lps, course.radius_mm.clip(0), state, course.segment)


def _wall_points(course: Course, haustra: Haustra) -> np.ndarray:
    angles = np.linspace(-np.pi, np.pi, 9)[:-1]
    outward = np.cos(angles)[:, None] * course.frames[:, None, 0] + np.sin(angles)[:, None] * course.frames[:, None, 1]
    radius = course.radius_mm.clip(0)[:, None] * (1 + haustra.relief[:, : -1 : haustra.relief.shape[1] // 8])
    return course.points_lps_mm[:, None] + radius[..., None] * outward


def _organs(body: Body, grid: Grid, colon_depth_mm: Volume) -> Volume:
    shape = tuple((np.array(grid.shape) * grid.spacing_mm / 3).astype(int).tolist())
    labels = body.labels(Grid(shape, np.full(3, 3.0), grid.origin_lps_mm))
    labels.values[labels.values > 0] *= colon_depth_mm.at(labels.points(), outside=-99) < -8
    return labels
