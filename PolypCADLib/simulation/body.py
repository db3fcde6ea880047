"""Everything round the colon, built of ellipsoids in the coordinates of `course`."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import interpolate

from PolypCADLib.kernels import kernel
from PolypCADLib.scans.scan import AIR_HU
from PolypCADLib.scans.volume import Grid, Volume
from PolypCADLib.simulation.canvas import ramp_of
from PolypCADLib.simulation.fields import frame_of, smooth_noise, unit

OTHER, LUNG, STOMACH, SMALL_BOWEL, BONE = range(5)
_ENDLESS_MM = 9000
_NO_LEVEL = 1e6
_MUSCLE_HU = 50


@dataclass
class Body:
    """Ellipsoids in the order of painting."""

    build: np.ndarray
    gravity_lps: np.ndarray
    parts: list[tuple] = field(default_factory=list)

    def add(
        self,
        centre: ArrayLike,
        radii: ArrayLike,
        hu: float,
        label: int = OTHER,
        axes: np.ndarray | None = None,
        gas_above_mm: float = _NO_LEVEL,
    ) -> None:
        """Add an ellipsoid. What lies more than `gas_above_mm` above its centre is gas."""
        spans = (np.eye(3) if axes is None else axes) * np.reshape(radii, (-1, 1)) * self.build
        self.parts.append((centre * self.build, spans, hu, label, gas_above_mm))

    def add_bone(self, centre: ArrayLike, radii: ArrayLike, marrow_hu: float, axes: np.ndarray | None = None) -> None:
        self.add(centre, radii, 4 * marrow_hu + 100, BONE, axes)
        self.add(centre, np.subtract(radii, 1.8), marrow_hu, BONE, axes)

    def add_cord(self, path: np.ndarray, radius: ArrayLike, hu: float, label: int = OTHER) -> None:
        for point, step, width in zip(path, np.gradient(path, axis=0), np.broadcast_to(radius, len(path)), strict=True):
            length = max(width, 1.6 * np.linalg.norm(step))
            self.add(point, (width, width, length), hu, label, frame_of(step, np.array([0.6, 0.7, 0.4])))

    def paint(self, grid: Grid) -> np.ndarray:
        return self._paint(grid, AIR_HU, [part[2] for part in self.parts], ramp_of(grid), has_gas=True)

    def labels(self, grid: Grid) -> Volume:
        labels = self._paint(grid, OTHER, [part[3] for part in self.parts], 0.0, has_gas=False)
        return Volume(labels.astype(np.uint8), grid)

    def _paint(self, grid: Grid, background: int, values: list[float], ramp_mm: float, has_gas: bool) -> np.ndarray:
        image = np.full(grid.shape, background, np.int16)
        up = -grid.axes @ self.gravity_lps
        for (centre, spans, _, _, level), value in zip(self.parts, values, strict=True):
            spread = grid.axes @ spans.T @ spans @ grid.axes.T
            sizes = np.array([ramp_mm, np.linalg.norm(spans, axis=1).min(), value, level if has_gas else _NO_LEVEL])
            centre_mm = grid.to_index(centre) * grid.spacing_mm
            _paint_ellipsoid(
                centre_mm, np.linalg.inv(spread), np.diag(spread) ** 0.5, sizes, up, grid.spacing_mm, image
            )
        return image


def draw_body(
    rng: np.random.Generator, build: np.ndarray, gravity_lps: np.ndarray, fat_hu: float, fluid_hu: float | None
) -> Body:
    """The same generator state gives the same body in every position, but for the table and the gas.

    With `fluid_hu` None, the body has no stomach and no small bowel.
    """
    body = Body(build, gravity_lps)
    fat_mm = rng.uniform(6, 42)
    skin = np.array([152 + fat_mm, 116 + 0.7 * fat_mm, _ENDLESS_MM])
    _add_table(body, float(np.abs(gravity_lps) @ skin))
    body.add((0, 0, 200), skin, 10)
    body.add((0, 0, 200), skin - 1.5, fat_hu)
    body.add((0, 0, 260), (152, 116, 1500), _MUSCLE_HU)
    body.add((0, -2, 260), (141, 106, 1500), fat_hu)
    _add_chest(body, rng, fat_hu)
    _add_organs(body, rng)
    if fluid_hu is not None:
        _add_small_bowel(body, rng, fluid_hu)
        _add_stomach(body, rng, fluid_hu)
    _add_skeleton(body, rng)
    return body


def _add_stomach(body: Body, rng: np.random.Generator, fluid_hu: float) -> None:
    stomach = np.array([40, -28, 362]) + rng.normal(0, 6, 3)
    radii, axes = rng.uniform([22, 18, 36], [36, 28, 55]), frame_of(np.array([0.7, 0.5, 0.7]), np.array([1.0, 0, 0]))
    body.add(stomach, radii + 5, 35, OTHER, axes)
    content_hu = rng.choice(np.array([15, fluid_hu / 2]))
    body.add(stomach, radii, content_hu, STOMACH, axes, gas_above_mm=rng.uniform(-20, 12))


def add_ileum(body: Body, rng: np.random.Generator, valve_lps_mm: np.ndarray, outward: np.ndarray, hu: float) -> None:
    """The terminal ileum, which leaves the valve and turns down into the pelvis."""
    steps = np.arange(16)[:, None]
    path = valve_lps_mm / body.build + 5 * steps * outward + 0.16 * steps**2 * unit(rng.normal((0.3, 0, -1), 0.4))
    body.add_cord(path, 9.5, 35)
    body.add_cord(path, rng.uniform(4, 7.5), rng.choice(np.array([AIR_HU, hu, 20])), SMALL_BOWEL)


def _add_table(body: Body, skin_mm: float) -> None:
    axes = frame_of(np.array([0, 0, 1.0]), body.gravity_lps)
    for below_mm, hu in ((22, 350), (19.5, -930), (7, 250), (5, AIR_HU)):
        body.add(body.gravity_lps * (skin_mm - 200), (200 + below_mm, 330 + below_mm, _ENDLESS_MM), hu, axes=axes)
    body.add(-body.gravity_lps * 260, (skin_mm + 225, 2000, _ENDLESS_MM), AIR_HU, axes=axes)


def _add_chest(body: Body, rng: np.random.Generator, fat_hu: float) -> None:
    dome_z, lung_hu = rng.uniform(398, 425), rng.uniform(-900, -780)
    for side in (-1, 1):
        body.add((side * 66, 14, 480), (70, 84, 150), lung_hu, LUNG)
        for _ in range(25):  # vessels
            centre = rng.uniform((30, -30, 390), (105, 70, 450)) * (side, 1, 1)
            body.add(centre, (1.2, 1.2, 14), 0, LUNG, frame_of(rng.normal((0, 0, 1), 0.6), rng.normal(size=3)))
    for radius, hu in ((0, _MUSCLE_HU), (-3, fat_hu)):
        for side in (-1, 1):
            body.add((side * 52, -6, dome_z - 125 - 5 * side), np.array([84, 86, 125]) + radius, hu)
    body.add((0, -2, dome_z - 190), (140, 105, 125), fat_hu)  # the diaphragm has no lower half
    body.add((18, -38, dome_z + 32), (58, 46, 45), 42)  # heart


def _add_organs(body: Body, rng: np.random.Generator) -> None:
    body.add((-58, -2, 352), (72, 78, 56), rng.uniform(40, 65))  # liver
    body.add((-98, 26, 310), (30, 46, 66), 55)
    body.add((92, 48, 358), (26, 30, 42), 45)  # spleen
    body.add((0, -28, 52), rng.uniform(22, 36, 3), 10)  # bladder
    body.add((0, 6, 42), (21, 17, rng.uniform(18, 40)), 40)  # prostate or uterus
    body.add((0, 42, 8), (17, 21, 30), _MUSCLE_HU)  # sphincters
    for side in (-1, 1):
        flip = np.array([side, 1, 1])
        body.add(flip * (62, 50, 295), (25, 24, 52), 32)  # kidney
        body.add(flip * (40, 30, 190), (18, 19, 120), _MUSCLE_HU)  # psoas
        body.add(flip * (30, 84, 270), (29, 22, 200), _MUSCLE_HU)
        body.add(flip * (92, 52, 60), (48, 42, 100), _MUSCLE_HU)  # buttock
        body.add(flip * (88, -15, -10), (52, 55, 80), _MUSCLE_HU)
        body.add(flip * (13, 10, 300), (9, 9, 160), 42)  # aorta and vena cava
    for _ in range(160):  # mesenteric vessels and nodes
        radius, axes = rng.uniform(0.8, 2.6), frame_of(rng.normal(size=3), rng.normal(size=3))
        body.add(rng.uniform((-105, -70, 70), (105, 45, 350)), (radius, radius, rng.uniform(4, 35)), 35, axes=axes)


def _add_small_bowel(body: Body, rng: np.random.Generator, fluid_hu: float) -> None:
    gassy = rng.uniform(0.05, 0.45)
    for _ in range(rng.integers(12, 22)):
        knots = (
            rng.uniform((-55, -58, 115), (80, -5, 310)) + np.cumsum(smooth_noise(rng, (5, 3), (0.6, 0)), axis=0) * 15
        )
        knots = np.clip(knots, (-85, -72, 85), (95, 10, 335))
        path = interpolate.CubicSpline(np.arange(5), knots)(np.linspace(0, 4, 22))
        radius = rng.uniform(6.5, 12) * (1 + 0.12 * smooth_noise(rng, len(path), 0.7))
        content = rng.choice(np.array([AIR_HU, fluid_hu * rng.uniform(0.5, 1), 20]), p=[gassy, 0.3, 0.7 - gassy])
        body.add_cord(path, radius + 2, 38)
        part = slice(rng.integers(0, 10), rng.integers(12, 23))
        body.add_cord(path[part], radius[part], content, SMALL_BOWEL)


def _add_skeleton(body: Body, rng: np.random.Generator) -> None:
    marrow_hu = rng.uniform(120, 260)
    for z in range(178, 480, 33):
        body.add_bone((0, 42, z), (22, 18, 16.5), marrow_hu)
        body.add_bone((0, 80, z - 8), (4, 17, 9), marrow_hu)
        body.add_bone((0, 68, z), (34, 5, 6), marrow_hu)
    for y, z, width in ((58, 152, 44), (76, 134, 42), (88, 112, 33), (92, 88, 23), (88, 66, 13), (78, 48, 7)):
        body.add_bone((0, y, z), (width, 10, 17), marrow_hu)  # sacrum
    for side in (-1, 1):
        flip = np.array([side, 1, 1])
        wing = frame_of(flip * (-0.74, -0.55, 0.38), np.array([0, 0, 1.0]))
        body.add_bone(flip * (94, 38, 142), (58, 66, 7), marrow_hu, wing)
        body.add_bone(flip * (82, 8, 78), (15, 28, 36), marrow_hu)
        body.add_bone(flip * (94, 2, 52), (23, 23, 23), marrow_hu)
        body.add_bone(flip * (118, 10, -15), (16, 16, 70), marrow_hu)
        body.add_bone(flip * (58, 36, 14), (11, 15, 32), marrow_hu)
        body.add_bone(flip * (36, -46, 32), (9, 9, 44), marrow_hu, frame_of(flip * (1, 0.7, 0.3), np.eye(3)[2]))
        for z in range(335, 520, 30):
            turn = np.linspace(0.22, min(1.3 + (z - 335) / 70, 2.6), 26)
            rib = np.column_stack([side * 145 * np.sin(turn), 108 * np.cos(turn), z - 32 * turn])
            body.add_cord(rib, 4.5, 2.6 * marrow_hu + 150, BONE)


@kernel
def _paint_ellipsoid(
    centre: np.ndarray,
    form: np.ndarray,
    extent: np.ndarray,
    sizes: np.ndarray,
    up: np.ndarray,
    spacing: np.ndarray,
    image: np.ndarray,
) -> None:
    """Fill each row's chord through x' form x = 1, and shade only the voxels at its ends."""
    ramp, value, level = sizes[0], sizes[2], sizes[3]
    outer, inner = 1 + ramp / 2 / sizes[1], max(1 - ramp / 2 / sizes[1], 0.0)
    low_z, high_z = (centre[0] - outer * extent[0]) / spacing[0], (centre[0] + outer * extent[0]) / spacing[0]
    low_y, high_y = (centre[1] - outer * extent[1]) / spacing[1], (centre[1] + outer * extent[1]) / spacing[1]
    for k in range(max(int(low_z), 0), min(int(high_z) + 1, image.shape[0])):
        for j in range(max(int(low_y), 0), min(int(high_y) + 1, image.shape[1])):
            z, y, line = k * spacing[0] - centre[0], j * spacing[1] - centre[1], image[k, j]
            middle = -(form[0, 2] * z + form[1, 2] * y) / form[2, 2]
            least = form[0, 0] * z * z + 2 * form[0, 1] * z * y + form[1, 1] * y * y - form[2, 2] * middle * middle
            if least >= outer * outer:
                continue
            at = (centre[2] + middle) / spacing[2]
            chord = np.sqrt((outer * outer - least) / form[2, 2]) / spacing[2]
            core = np.sqrt(max(inner * inner - least, 0.0) / form[2, 2]) / spacing[2] if level == _NO_LEVEL else 0.0
            i, stop = max(int(np.ceil(at - chord)), 0), min(int(np.floor(at + chord)) + 1, len(line))
            while i < stop:
                if abs(i - at) < core:
                    end = max(min(int(at + core) + 1, stop), i + 1)
                    line[i:end] = np.int16(value)
                    i = end
                    continue
                x = i * spacing[2] - centre[2]
                a = form[0, 0] * z + form[0, 1] * y + form[0, 2] * x
                b = form[0, 1] * z + form[1, 1] * y + form[1, 2] * x
                c = form[0, 2] * z + form[1, 2] * y + form[2, 2] * x
                radius = np.sqrt(a * z + b * y + c * x) + 1e-9
                beyond = (radius - 1) * radius / (np.sqrt(a * a + b * b + c * c) + 1e-12)
                gas = min(max(0.5 + (z * up[0] + y * up[1] + x * up[2] - level) / (ramp + 1e-9), 0.0), 1.0)
                share = min(max(0.5 - beyond / (ramp + 1e-9), 0.0), 1.0)
                line[i] = np.rint(line[i] + share * (value + gas * (AIR_HU - value) - line[i]))
                i += 1
