"""Planning a patient's lesions, growing each on the wall, and measuring what grew."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.results.places import longest_chord
from PolypCADLib.simulation.canvas import Canvas, Patch, Site, patch_at, surface_points
from PolypCADLib.simulation.fields import log_uniform, unit, waves
from PolypCADLib.simulation.fluid import Preparation
from PolypCADLib.simulation.settings import FLAT_FAMILIES, MASS_FAMILIES, SESSILE_FAMILIES, Settings
from PolypCADLib.simulation.shapes import Form, shape_on

FLAT_HEIGHT_MM = 3.0
_SIZE_TOLERANCE_MM = 0.08
_DIRECTIONS = unit(np.random.default_rng(0).normal(size=(200, 3)))


@dataclass(frozen=True)
class Plan:
    """A lesion before it has a place."""

    form: Form
    hu: float
    coat_mm: float
    ground: str
    """"fold", "crease" or "any"."""
    wetness: str
    """In the first position: "under", "edge" or "any"."""

    @property
    def shape(self) -> str:
        family = self.form.family
        if family in FLAT_FAMILIES or family == "carpet":
            return "flat"
        return "pedunculated" if family == "stalked" else "mass" if family in MASS_FAMILIES else "sessile"

    def shape_of(self, growth: "Growth") -> str:
        """A sessile polyp that came out low is a flat one."""
        is_low = growth.height_mm <= min(FLAT_HEIGHT_MM, 0.45 * growth.size_mm)
        return "flat" if self.shape == "sessile" and is_low else self.shape


@dataclass(frozen=True, eq=False)
class Growth:
    """A lesion as it lies on one wall."""

    patch: Patch
    core_mm: np.ndarray
    grown_mm: np.ndarray
    mask: np.ndarray
    size_mm: float
    centre_mm: np.ndarray
    tip_mm: np.ndarray
    height_mm: float


def plan_lesions(rng: np.random.Generator, settings: Settings) -> list[Plan]:
    """The largest first. Shares are met as nearly as the count allows, so that small cohorts have the mix too."""
    count = rng.integers(settings.polyps[0], settings.polyps[1] + 1)
    shape_draws, size_draws, wet_draws = ((rng.permutation(count) + rng.random()) / max(count, 1) for _ in range(3))
    low, high = settings.size_mm
    plans = []
    for shape_draw, size_draw, wet_draw in zip(shape_draws, size_draws, wet_draws, strict=True):
        group: tuple[str, ...] = FLAT_FAMILIES if shape_draw < settings.flat_share else SESSILE_FAMILIES
        group = ("stalked",) if 1 - shape_draw < settings.stalked_share else group
        family = rng.choice([each for each in group if each in settings.families] or settings.families)
        if size_draw < settings.small_share:
            size = low + rng.uniform(0.12, 0.88)
        else:
            size = (low + 1) * (high / (low + 1)) ** (rng.random() ** 2)
        share = settings.submerged_share
        wetness = "under" if wet_draw < share else "edge" if wet_draw < 2 * share else "any"
        plans.append(_plan(rng, str(family), min(size, high), wetness))
    small = [each for each in settings.families if each != "stalked"] or settings.families
    for _ in range(rng.integers(settings.diminutive_polyps[0], settings.diminutive_polyps[1] + 1)):
        plans.append(_plan(rng, str(rng.choice(small)), rng.uniform(3, 5.3), "any"))
    for _ in range(int(settings.masses + rng.random())):
        family = str(rng.choice(settings.mass_families))
        plans.append(_plan(rng, family, log_uniform(rng, (48 if family == "ring" else 31, 78)), "any"))
    return sorted(plans, key=lambda plan: -plan.form.size_mm)


def _plan(rng: np.random.Generator, family: str, size_mm: float, wetness: str) -> Plan:
    is_flat = family in FLAT_FAMILIES or family == "carpet"
    if is_flat:
        height = rng.uniform(min(0.95 + 0.06 * size_mm, 2.2), min(FLAT_HEIGHT_MM, 0.43 * size_mm))
    elif family == "stalked":
        height = rng.uniform(3, min(4 + size_mm, 18))
    elif family in MASS_FAMILIES:
        height = min(size_mm * rng.uniform(0.25, 0.5), 24)
    else:
        tallest = 0.6 if family in ("bump", "ridge") or size_mm > 18 else 0.85
        height = max(size_mm * rng.uniform(0.3, tallest), min(FLAT_HEIGHT_MM + 0.5, 0.56 * size_mm))
    coat_mm = rng.uniform(0.3, 1.3) * (rng.random() < (0.6 if is_flat else 0.25))
    ground = "fold" if "ridge" in family else str(rng.choice(["fold", "crease", "any"], p=[0.25, 0.12, 0.63]))
    hu = rng.uniform(20, 65) if rng.random() < 0.7 else rng.uniform(65, 110)
    return Plan(Form(family, size_mm, height, int(rng.integers(2**31))), hu, coat_mm, ground, wetness)


def fit_to_wall(canvas: Canvas, form: Form, site: Site, gravity: np.ndarray, snap_mm: float = 5.0) -> Growth | None:
    """Shape a lesion on the wall at a site, scaled until it measures its size as nearly as the wall allows."""
    patch, spacing = patch_at(canvas, site, form.reach_mm, snap_mm), canvas.grid.spacing_mm
    if patch is None:
        return None
    shape, radius = shape_on(patch, form, spacing, gravity), form.size_mm / 2
    wall_points = surface_points(patch.wall_mm, spacing)[:, :3]
    for _ in range(2 if form.family in MASS_FAMILIES else 5):
        core, grown = shape(radius)
        joined = patch.joined(grown)
        core = np.where(joined > grown, np.abs(core), core)
        skin = surface_points(core, spacing)[:, :3]
        heights = _sample(patch.wall_mm, skin, spacing)
        skin, heights = skin[heights > 0.1], heights[heights > 0.1]
        if len(skin) < 4:
            return None
        base = wall_points[_sample(core, wall_points, spacing) < 0]
        size = math.dist(*longest_chord(np.vstack([skin, base]), _DIRECTIONS))
        if abs(size - form.size_mm) < _SIZE_TOLERANCE_MM:
            break
        radius = np.clip(radius * form.size_mm / size, 0.3 * form.size_mm, 0.62 * form.size_mm)

    mask = (core < 0) & (patch.wall_mm > 0)
    if not mask.any():
        return None
    inside = np.argwhere(mask) * spacing
    centre = inside.mean(axis=0)
    if form.family in MASS_FAMILIES:  # the centroid of a ring or a carpet lies in the lumen
        centre = inside[np.linalg.norm(inside - centre, axis=1).argmin()]
    tip = skin[np.argmax(heights - 0.2 * np.linalg.norm(skin - centre, axis=1))]
    corner = [part.start for part in patch.box] * spacing
    return Growth(patch, core, joined, mask, size, centre + corner, tip + corner, float(heights.max()))


def paint_lesion(canvas: Canvas, growth: Growth, plan: Plan, preparation: Preparation) -> None:
    rng, patch = np.random.default_rng([plan.form.seed, 1]), growth.patch
    texture = waves(rng, patch.local_mm, 6)
    # A cancer thickens the wall outwards. Under many polyps too, soft tissue stands in place of fat.
    is_rooted = plan.shape != "pedunculated" and rng.random() < 0.4
    root_mm = rng.uniform(4, 8) if plan.shape == "mass" else rng.uniform(1.2, 2.5) * is_rooted
    near = ndimage.maximum_filter((growth.core_mm < 0) & (patch.wall_mm > 0), 2 * int(root_mm / canvas.ramp_mm) + 1)
    root = ndimage.gaussian_filter(np.float32(near & (patch.wall_mm > -root_mm) & (patch.wall_mm < -0.5)), 0.8)
    ct = canvas.ct[patch.box]
    if root.sum() > 1:
        solid = root * (canvas.space[patch.box] < 13)
        raised = np.clip(plan.hu - np.sum(solid * ct) / max(solid.sum(), 1e-3), 0, 130)
        ct += np.rint(raised * solid).astype(np.int16)  # adding keeps a real scan's noise
    canvas.grow(patch.box, patch.wall_mm, growth.grown_mm, plan.hu + rng.uniform(0, 9) * texture)
    if preparation.is_tagged and plan.coat_mm:
        cover = np.clip(1 - growth.core_mm / 2.5, 0, 1) * np.clip(0.9 + 0.35 * texture, 0, 1.3)
        coated = growth.grown_mm - plan.coat_mm * cover
        canvas.grow(patch.box, growth.grown_mm, coated, preparation.fluid_hu * rng.uniform(0.7, 1.15), is_tagged=True)


def _sample(image: np.ndarray, points_mm: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(image, (points_mm / spacing_mm).T, order=1, mode="nearest")
