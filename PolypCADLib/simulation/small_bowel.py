"""The course and contents of a continuous small bowel that packs the space between the loops of the colon."""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, ndimage
from scipy.spatial import KDTree

from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.fields import smooth_noise, unit

STEP_MM = 1.5
NO_GAS_LEVEL_MM = 1e4
WATER_HU = 15.0


@dataclass(frozen=True, eq=False)
class Bowel:
    """A tube, sampled every STEP_MM. Each array has one row per sample."""

    points_lps_mm: np.ndarray
    radius_mm: np.ndarray
    fluid_hu: np.ndarray
    gas_level_mm: np.ndarray
    """The height, measured against gravity, above which the lumen holds gas."""
    fold_height_mm: np.ndarray
    fold_period_mm: float


@dataclass(frozen=True)
class BowelHabitus:
    """The properties of one patient's small bowel that do not change between positions."""

    loop_spacing_mm: float
    length_mm: float
    wall_mm: float
    """The thickness of the two walls between loops that touch."""
    contrast_hu: float
    gas_fraction: float
    is_valve_open: bool


def draw_habitus(rng: np.random.Generator, fluid_hu: float, open_valve_fraction: float) -> BowelHabitus:
    """The ileum holds contrast at 0.45 to 1.15 times the density of the colon's fluid, `fluid_hu`."""
    return BowelHabitus(
        loop_spacing_mm=rng.uniform(11, 21),
        length_mm=rng.uniform(3500, 6000),
        wall_mm=rng.uniform(0.9, 2.2),
        contrast_hu=fluid_hu * rng.uniform(0.45, 1.15),
        gas_fraction=0.6 * rng.random() ** 2,
        is_valve_open=rng.random() < open_valve_fraction,
    )


def draw_small_bowel(
    rng: np.random.Generator, habitus: BowelHabitus, clearance_mm: Volume, ileum_lps_mm: np.ndarray, up: np.ndarray
) -> Bowel:
    """Route the small bowel from the terminal ileum's points, `ileum_lps_mm`, through the free space."""
    spacing_mm = habitus.loop_spacing_mm
    nodes = _sample_nodes(rng, clearance_mm, spacing_mm, int(habitus.length_mm / spacing_mm), ileum_lps_mm)
    knots = np.vstack([ileum_lps_mm[:-1], _order_nodes(rng, np.vstack([ileum_lps_mm[-1], nodes]), spacing_mm)])
    leg_mm = np.linalg.norm(np.diff(knots, axis=0), axis=1)
    knot_mm = np.r_[0, np.cumsum(leg_mm)]
    along_mm = np.arange(0, knot_mm[-1], STEP_MM)
    points = ndimage.gaussian_filter1d(interpolate.make_interp_spline(knot_mm, knots, k=1)(along_mm), 3, axis=0)
    count, proximity = len(points), along_mm / knot_mm[-1]

    radius_mm = spacing_mm * np.clip(0.56 + 0.13 * smooth_noise(rng, count, 22), 0.2, 0.75)
    is_jump = (leg_mm > 2 * spacing_mm)[np.searchsorted(knot_mm, along_mm, side="right") - 1] & (along_mm > 60)
    opening = 1.0 - is_jump
    # Contrast has reached the ileum, and is fainter in the jejunum.
    strength = np.interp(proximity, [0, rng.uniform(0.35, 0.9), 1], [1, 0.85, rng.uniform(0, 0.6)])
    fluid_hu = np.maximum(habitus.contrast_hu * strength * (1 + 0.13 * smooth_noise(rng, count, 25)), WATER_HU)
    gas_level_mm, height_mm = np.full(count, NO_GAS_LEVEL_MM), points @ up
    starts = np.cumsum(rng.uniform(40, 330, count // 20) / STEP_MM).astype(int)
    for section in np.split(np.arange(count), starts[starts < count - 10]):
        kind = rng.random()
        if kind < habitus.gas_fraction or (section[0] == 0 and habitus.is_valve_open and kind < 0.7):
            gas_level_mm[section] = np.quantile(height_mm[section], rng.uniform(0, 0.5)) - rng.uniform(0, 8)
            opening[section[-6:]] = opening[max(section[0] - 6, 0) : section[0]] = 0
        elif kind > 0.9 and section[0] > 0:
            fluid_hu[section] = WATER_HU
        elif kind > 0.82 and section[0] > 0:
            opening[section] = 0
        else:  # bubbles collect in the highest bends
            gas_level_mm[section] = height_mm[section].max() + rng.uniform(-4, 14)
    radius_mm *= ndimage.gaussian_filter1d(opening, 3) * np.minimum(0.45 + along_mm / 50, 1)
    fold_height_mm = radius_mm * np.clip(
        rng.uniform(0, 0.3) + 0.4 * proximity + 0.15 * smooth_noise(rng, count, 9), 0, 1
    )
    fluid_hu = ndimage.gaussian_filter1d(fluid_hu, 5)
    return Bowel(points, radius_mm, fluid_hu, gas_level_mm, fold_height_mm, rng.uniform(7, 16))


def draw_stomach(
    rng: np.random.Generator, flexure_lps_mm: np.ndarray, flexure_radius_mm: float, fluid_hu: float, up: np.ndarray
) -> Bowel:
    """A J-shaped stomach whose fundus lies against the splenic flexure, with gas over faint or dense contrast."""
    fundus_mm = rng.uniform(20, 36)
    fundus = flexure_lps_mm + (flexure_radius_mm + 0.7 * fundus_mm) * unit(rng.normal((-1, -0.2, 0), 0.2))
    knots = fundus + np.array([(0, 0, 0), (0, -25, -22), (-22, -48, -50), (-58, -52, -58), (-82, -40, -48)])
    knots[1:] += rng.normal(0, 6, (4, 3))
    along = np.linspace(0, 4, int(150 / STEP_MM))
    points = interpolate.CubicSpline(np.arange(5), knots)(along)
    radius_mm = fundus_mm * np.interp(along, [0, 1, 2.5, 4], [1, 0.9, rng.uniform(0.35, 0.75), 0.25])
    hu = max(fluid_hu * rng.choice([0, 0.35, 0.5, 0.9]), WATER_HU) * (1 + 0.2 * smooth_noise(rng, len(along), 12))
    level_mm = np.full(len(along), np.quantile(points @ up, rng.uniform(0, 1)) + rng.uniform(-15, 12))
    return Bowel(points, radius_mm, hu, level_mm, np.full(len(along), rng.uniform(0, 3.5)), rng.uniform(8, 14))


def _sample_nodes(
    rng: np.random.Generator, clearance_mm: Volume, spacing_mm: float, max_count: int, taken_lps_mm: np.ndarray
) -> np.ndarray:
    """Return up to `max_count` points `spacing_mm` apart in the free space, filling the pelvis and the front first."""
    points = Volume(clearance_mm.values > 0.22 * spacing_mm, clearance_mm.grid).points()
    points = points[np.argsort(points @ np.array([0, 0.8, 1]) + rng.normal(0, 12, len(points)))]
    tree, is_free, nodes = KDTree(points), np.ones(len(points), bool), list[np.ndarray]()
    for point in taken_lps_mm:
        is_free[tree.query_ball_point(point, 0.8 * spacing_mm)] = False
    while is_free.any() and len(nodes) < max_count:
        nodes.append(points[is_free.argmax()])
        is_free[tree.query_ball_point(nodes[-1], 0.92 * spacing_mm)] = False
    return np.reshape(nodes, (-1, 3))


def _order_nodes(rng: np.random.Generator, nodes: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Visit every node from the first, preferring near ones, straight runs and nodes that would be left stranded."""
    distance = np.linalg.norm(nodes[:, None] - nodes, axis=-1) / spacing_mm
    order, is_unvisited, heading = [0], np.arange(len(nodes)) > 0, np.zeros(3)
    while is_unvisited.any():
        directions = unit(nodes - nodes[order[-1]])
        neighbor_count = (distance[:, is_unvisited] < 1.5).sum(axis=1)
        cost = 2.5 * distance[order[-1]] - directions @ heading + 0.08 * neighbor_count + 0.3 * rng.random(len(nodes))
        order.append(int(np.where(is_unvisited, cost, np.inf).argmin()))
        is_unvisited[order[-1]], heading = False, directions[order[-1]]
    return nodes[order]
