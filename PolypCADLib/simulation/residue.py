"""Stool, and patches of contrast that stick to the wall."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage

from PolypCADLib.simulation.canvas import FULL, Canvas, Site, patch_at
from PolypCADLib.simulation.fields import column, ellipsoid, frame_of, segment_distance, smooth_union, unit, waves
from PolypCADLib.simulation.fluid import Preparation
from PolypCADLib.simulation.settings import Settings


@dataclass(frozen=True)
class Stool:
    size_mm: float
    hu: float
    is_tagged: bool
    is_stuck: bool
    seed: int


def plan_stool(rng: np.random.Generator, settings: Settings, preparation: Preparation) -> list[Stool]:
    pieces = []
    for _ in range(rng.integers(settings.stool[0], settings.stool[1] + 1)):
        is_tagged = preparation.is_tagged and rng.random() < 0.85
        hu = np.clip(preparation.fluid_hu * rng.uniform(0.5, 1.5), 200, 1200) if is_tagged else rng.uniform(-90, 70)
        size = 2.5 * 7 ** (rng.random() ** (1.2 if is_tagged else 1.7))
        pieces.append(Stool(size, hu, is_tagged, rng.random() < 0.3, int(rng.integers(2**31))))
    return pieces


def paint_stool(canvas: Canvas, stool: Stool, site: Site, preparation: Preparation) -> np.ndarray | None:
    """Paint a lump, round or angular, and mottled with gas. Returns its centre, or None if there is no wall."""
    rng, radius = np.random.default_rng(stool.seed), stool.size_mm / 2
    patch = patch_at(canvas, site, 1.5 * radius + 4)
    if patch is None:
        return None
    points, radii = patch.local_mm, radius * np.array([1, rng.uniform(0.5, 1), rng.uniform(0.4, 0.9)])
    centre = np.array([0, 0, radii[2] * rng.uniform(-0.1, 0.85)])
    offsets = points - column(centre, points)
    tumbled = np.tensordot(frame_of(rng.normal((0, 0, 2), 0.7), rng.normal(size=3)).astype(np.float32), offsets, 1)
    lump = ellipsoid(tumbled, (0, 0, 0), radii)
    if rng.random() < 0.5:
        facets = np.tensordot(unit(rng.normal(size=(6, 3))).astype(np.float32), offsets, 1)
        lump = reduce(np.maximum, facets - radius * rng.uniform(0.4, 0.7), lump)
    lump += rng.uniform(0.01, 0.09) * stool.size_mm * waves(rng, points, max(0.6 * stool.size_mm, 2.5))
    grown = smooth_union(patch.wall_mm, lump, rng.uniform(0, 2.5) * (rng.random() < 0.6))

    hu = stool.hu + rng.uniform(0.4, 1) * (0.22 * stool.hu if stool.is_tagged else 70) * waves(rng, points, 4)
    if rng.random() < (0.4 if stool.is_tagged else 0.9):
        for _ in range(int(stool.size_mm * rng.uniform(0.2, 0.7))):
            at = column(radii * rng.uniform(-0.55, 0.55, 3), points)
            bubble = np.linalg.norm(tumbled - at, axis=0) - rng.uniform(0.45, 0.7 + 0.08 * stool.size_mm)
            hu -= (hu + 1000) * canvas.inside(bubble)
    grown = patch.joined(grown)
    canvas.grow(patch.box, patch.wall_mm, grown, hu, stool.is_tagged)
    if preparation.is_tagged and not stool.is_tagged and rng.random() < 0.5:  # contrast wets it on every side
        coated = grown - 0.6 * np.clip(1 - lump / 2, 0, 1)
        canvas.grow(patch.box, grown, coated, preparation.fluid_hu, is_tagged=True)
    return patch.origin_mm + centre @ patch.frame


def paint_coat(rng: np.random.Generator, canvas: Canvas, site: Site, radius_mm: float, hu: float) -> None:
    """A smear or a drop of contrast on healthy wall."""
    patch = patch_at(canvas, site, 1.3 * radius_mm + 3)
    if patch is not None:
        out = np.linalg.norm(patch.local_mm, axis=0) / radius_mm + 0.15 * waves(rng, patch.local_mm, 1.3 * radius_mm)
        thickness = rng.uniform(0.4, 2) * np.clip(rng.uniform(1, 3) * (1 - out), 0, 1)
        coated = patch.joined(patch.wall_mm - thickness)
        canvas.grow(patch.box, patch.wall_mm, coated, hu * rng.uniform(0.6, 1.2), is_tagged=True)


def paint_strand(rng: np.random.Generator, canvas: Canvas, site: Site, hu: float) -> None:
    """A thread of mucus that hangs from the wall, often with a bead on it."""
    knee = site.point_mm + rng.uniform(2, 7) * unit(site.normal + rng.normal(0, 0.5, 3))
    end = knee + rng.uniform(2, 10) * unit(knee - site.point_mm + rng.normal(0, 1.5, 3))
    box = canvas.grid.box_around(canvas.to_lps(np.array([site.point_mm, knee, end])), 5)
    points = canvas.points_in(box)
    from_line = np.minimum(segment_distance(points, site.point_mm, knee), segment_distance(points, knee, end))
    strand = from_line - rng.uniform(0.4, 1.1) - 0.3 * waves(rng, points, 6)
    canvas.grow(box, np.full_like(strand, 9), strand, hu, is_tagged=hu > 150)


def paint_bubble(canvas: Canvas, site: Site, radius_mm: float) -> None:
    """Gas caught under the wall, in a pool that is already poured."""
    centre = site.point_mm + 0.5 * radius_mm * site.normal
    box = canvas.grid.box_around(canvas.to_lps(centre), radius_mm + 3)
    points = canvas.points_in(box)
    ball = canvas.inside(np.linalg.norm(points - column(centre, points), axis=0) - radius_mm)
    share = ndimage.gaussian_filter(ball, canvas.blur_voxels) * (canvas.space[box] / FULL)
    canvas.ct[box] += np.rint(share * (canvas.gas_hu - canvas.ct[box])).astype(np.int16)
