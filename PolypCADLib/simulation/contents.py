"""Putting one patient's lesions, stool and fluid into a lumen, in each position in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from PolypCADLib.simulation.canvas import Canvas, Site
from PolypCADLib.simulation.fluid import Pools, Preparation, find_pools, pour
from PolypCADLib.simulation.lesions import Growth, Plan, fit_to_wall, paint_lesion, plan_lesions
from PolypCADLib.simulation.mimics import Placed
from PolypCADLib.simulation.residue import Stool, paint_bubble, paint_coat, paint_stool, paint_strand, plan_stool
from PolypCADLib.simulation.settings import MASS_FAMILIES, Settings
from PolypCADLib.simulation.sites import Survey, Usable, survey_wall

_ATTEMPTS = 12
_LESION_GAP_MM = 7.0


@dataclass(frozen=True, eq=False)
class Shown:
    """A lesion that can be seen in a scan."""

    number: int
    plan: Plan
    shape: str
    growth: Growth
    wet_share: float
    """How much of it lies under fluid."""


@dataclass(eq=False)
class Contents:
    """What is in the colon. The first position settles where on the wall each thing is."""

    preparation: Preparation
    plans: list[Plan]
    stool: list[Stool]
    smears: int
    homes: dict[Plan | Stool, Site] = field(default_factory=dict)
    shapes: dict[Plan, str] = field(default_factory=dict)

    @classmethod
    def draw(cls, rng: np.random.Generator, settings: Settings, preparation: Preparation) -> "Contents":
        smears = int(settings.smears * preparation.film)
        return cls(preparation, plan_lesions(rng, settings), plan_stool(rng, settings, preparation), smears)

    def paint(
        self,
        rng: np.random.Generator,
        canvas: Canvas,
        gravity_lps: np.ndarray,
        placed: list[Placed],
        carry: Callable[[Site], Site] | None = None,
        usable: Usable | None = None,
    ) -> list[Shown]:
        """Paint everything, and add the stool to `placed`. `carry` brings a site here from the first position."""
        pools = find_pools(rng, canvas, gravity_lps, self.preparation)
        survey = survey_wall(rng, canvas, pools, usable)
        for _, centre, size_mm in placed:
            survey.occupy(centre, size_mm / 2)
        shown = []
        for number, plan in enumerate(self.plans, 1):
            if carry is None:
                growth = self._settle(rng, canvas, plan, survey, pools)
            else:
                home = self.homes.get(plan)
                growth = _regrow(canvas, plan, carry(home), pools) if home else None
            if growth is not None:
                paint_lesion(canvas, growth, plan, self.preparation)
                survey.occupy(growth.centre_mm, growth.size_mm / 2 + (plan.shape == "pedunculated") * 4)
                survey.occupy(growth.patch.origin_mm, 2)
                wet_share = _wet_share(canvas, growth, pools)
                if self.preparation.is_tagged or wet_share < 0.7:
                    shown.append(
                        Shown(number, plan, self.shapes.setdefault(plan, plan.shape_of(growth)), growth, wet_share)
                    )
        self._paint_residue(rng, canvas, survey, pools, placed, carry)
        pour(rng, canvas, pools, self.preparation)
        for radius_mm in rng.uniform(1, 3.5, rng.integers(12) * self.preparation.is_tagged):
            trapped = (survey.fluid_depth_mm > 8) & (survey.normals @ pools.up < -0.3) & (survey.elbow_room_mm > 8)
            if site := survey.pick(rng, trapped):
                paint_bubble(canvas, site, radius_mm)
        return shown

    def _settle(
        self, rng: np.random.Generator, canvas: Canvas, plan: Plan, survey: Survey, pools: Pools
    ) -> Growth | None:
        """Try sites until the lesion reaches its size at one."""
        form, depth = plan.form, survey.fluid_depth_mm
        is_stalked, is_mass = form.family == "stalked", form.family in MASS_FAMILIES
        needed = survey.elbow_room_mm > form.size_mm / 2 + _LESION_GAP_MM + is_stalked * (form.height_mm + 4)
        needed &= survey.headroom_mm > (form.size_mm + 5 if is_stalked else min(1.3 * form.height_mm + 3, 30))
        if form.family == "ring":
            needed &= (survey.headroom_mm > 18) & (survey.headroom_mm < min(0.55 * form.size_mm, 39))
        wishes = []
        if not self.preparation.is_tagged:
            needed &= depth < -2
        elif plan.wetness == "under":
            wishes.append(depth > (form.size_mm if is_stalked else 0.5 * form.size_mm) + form.height_mm)
        elif plan.wetness == "edge":
            wishes.append(np.abs(depth - 0.5 * form.height_mm * (survey.normals @ pools.up)) < 0.2 * form.size_mm)
        if plan.ground != "any" and not is_mass:
            wishes.append(survey.openness > 0.57 if plan.ground == "fold" else survey.openness < 0.41)
        for attempt in range(_ATTEMPTS):
            site = survey.pick(rng, needed & (survey.openness > 0.3), *wishes[: 1 if attempt > 3 else 2])
            growth = fit_to_wall(canvas, form, site, -pools.up) if site else None
            if growth is None or not (self.preparation.is_tagged or _wet_share(canvas, growth, pools) < 0.3):
                continue
            if 30 <= growth.size_mm <= 80 if is_mass else abs(growth.size_mm - form.size_mm) < 0.02 * form.size_mm:
                self.homes[plan] = Site(growth.patch.origin_mm, growth.patch.frame[2])
                return growth
        return None

    def _paint_residue(
        self,
        rng: np.random.Generator,
        canvas: Canvas,
        survey: Survey,
        pools: Pools,
        placed: list[Placed],
        carry: Callable[[Site], Site] | None,
    ) -> None:
        on_floor = survey.normals @ pools.up > 0.55
        for stool in self.stool:
            free = (survey.elbow_room_mm > stool.size_mm / 2 + 5) & (survey.headroom_mm > stool.size_mm)
            if carry is None or stool not in self.homes:
                site = survey.pick(rng, free if stool.is_stuck else free & on_floor)
            elif stool.is_stuck:
                site = carry(self.homes[stool])
            else:
                apart = np.linalg.norm(survey.points_mm - carry(self.homes[stool]).point_mm, axis=1)
                site = survey.pick(rng, free & on_floor, apart < 90, apart < 55)
            if site and (centre := paint_stool(canvas, stool, site, self.preparation)) is not None:
                if carry is None:
                    self.homes[stool] = site
                survey.occupy(centre, stool.size_mm / 2 - 3)
                placed.append(("tagged stool" if stool.is_tagged else "stool", centre, stool.size_mm))
        for _ in range(len(self.stool) // 10):
            if site := survey.pick(rng, (survey.fluid_depth_mm < 0) & (survey.elbow_room_mm > 18)):
                paint_strand(rng, canvas, site, rng.choice(np.array([10, self.preparation.fluid_hu])))
        for radius_mm in rng.uniform(3, 12, self.smears):
            if site := survey.pick(rng, (survey.fluid_depth_mm < 0) & (survey.elbow_room_mm > radius_mm)):
                paint_coat(rng, canvas, site, radius_mm, self.preparation.fluid_hu)


def _regrow(canvas: Canvas, plan: Plan, site: Site, pools: Pools) -> Growth | None:
    """The lesion in a later position, unless the colon has closed over it there."""
    growth = fit_to_wall(canvas, plan.form, site, -pools.up, snap_mm=9)
    if growth is None or growth.size_mm < 0.75 * plan.form.size_mm:
        return None
    rim = np.abs(growth.grown_mm - 1.5) < 0.5
    return growth if np.count_nonzero(rim & (growth.core_mm < 2.2)) * canvas.grid.voxel_mm3 > growth.size_mm else None


def _wet_share(canvas: Canvas, growth: Growth, pools: Pools) -> float:
    return float(np.mean(pools.depth_at(canvas.points_in(growth.patch.box)[:, growth.mask].T) > 0))
