"""Normal things that pass for polyps: the valve, the rectal tube, papillae, lipomas and diverticula."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from PolypCADLib.simulation.canvas import FULL, Canvas, Site, patch_at
from PolypCADLib.simulation.course import STEP_MM, Course
from PolypCADLib.simulation.fields import column, ellipsoid, log_uniform, segment_distance, smooth_union, unit, waves
from PolypCADLib.simulation.fluid import Preparation
from PolypCADLib.simulation.lesions import fit_to_wall
from PolypCADLib.simulation.shapes import Form

Placed = tuple[str, np.ndarray, float]
"""A kind, a centre in the canvas's millimetres, and a size."""


def wall_site(canvas: Canvas, course: Course, row: int, direction_lps: np.ndarray) -> Site | None:
    """Where a ray from the axis leaves the lumen for good, or None where the colon is shut."""
    direction = canvas.grid.axes @ direction_lps
    steps = np.arange(0, 1.35 * course.radius_mm[row] + 2, 0.5)
    ray = canvas.to_mm(course.points_lps_mm[row]) + steps[:, None] * direction
    is_open = ndimage.map_coordinates(canvas.space, (ray / canvas.grid.spacing_mm).T, order=0) > FULL // 2
    exits = np.flatnonzero(is_open[:-1] & ~is_open[1:])
    return Site(ray[exits[-1]], -direction) if len(exits) else None


def paint_valve(rng: np.random.Generator, canvas: Canvas, course: Course, angle_rad: float) -> list[Placed]:
    """Two lips on a thick fold, or a round papilla, more or less fatty, with a dimple for the opening."""
    length, width, height = rng.uniform((11, 6, 6), (20, 10.5, 14))
    site = wall_site(canvas, course, course.valve_row, course.outward(course.valve_row, angle_rad))
    if site is None or (patch := patch_at(canvas, site, length + 16)) is None:
        return []
    forward = canvas.grid.axes @ course.frames[course.valve_row, 2]
    axes = np.array([np.cross(forward, site.normal), forward, site.normal])
    points = np.tensordot((axes @ patch.frame.T).astype(np.float32), patch.local_mm, 1)
    lips = ellipsoid(points, (0, 0, 0.25 * height), (length, width, 0.75 * height)) + 0.5 * waves(rng, points, 13)
    mouth = ellipsoid(points, (0, 0, height), (length * rng.uniform(0.25, 0.7), 1.2, rng.uniform(1.5, 6)))
    frenula = ellipsoid(points, (0, 0, 1), (length + 10, 2.5, 0.65 * height))
    valve = -smooth_union(-smooth_union(lips, frenula, 4), mouth, 2.5)
    hu = 35 + (rng.uniform(-95, 30) - 35) * np.clip(-valve / 1.5 - 0.7, 0, 1) * np.clip(np.abs(points[1]) / 2, 0, 1)
    canvas.grow(patch.box, patch.wall_mm, patch.joined(smooth_union(patch.wall_mm, valve, 4)), hu)
    return [("valve", patch.origin_mm + 0.5 * height * site.normal, 2 * length)]


def paint_tube(rng: np.random.Generator, canvas: Canvas, course: Course) -> list[Placed]:
    """A hollow catheter through the anus, with a closed tip and often a balloon of air or water."""
    radius, hu, balloon_mm = rng.uniform(3, 5), log_uniform(rng, (90, 900)), rng.uniform(11, 17)
    rows = [0, int(32 / STEP_MM), int(rng.uniform(65, 110) / STEP_MM)]
    path = canvas.to_mm(course.points_lps_mm[rows])
    path[2] += unit(rng.normal(size=3)) * max(course.radius_mm[rows[2]] - radius, 0) * rng.uniform(0.2, 1)
    path[0] += 14 * unit(path[0] - path[1])
    balloon_at = path[1] + (balloon_mm + 2) * unit(path[2] - path[1])
    box = canvas.grid.box_around(canvas.to_lps(path), balloon_mm + 3)
    points = canvas.points_in(box)
    from_axis = np.minimum(segment_distance(points, *path[:2]), segment_distance(points, *path[1:]))
    placed: list[Placed] = [("tube", point, 2 * radius + 6) for point in np.linspace(path[1], path[2], 6)]
    if (kind := rng.choice(["none", "air", "water"], p=[0.25, 0.6, 0.15])) != "none":
        beyond = np.linalg.norm(points - column(balloon_at, points), axis=0) - balloon_mm
        is_air = (kind == "air") * canvas.inside(beyond + rng.uniform(0.08, 0.3))
        share = canvas.inside(beyond) * (canvas.space[box] > 0)
        canvas.also_lumen.append((box, (is_air > 0.5) & (canvas.space[box] > FULL // 2) & (from_axis > radius)))
        canvas.replace(box, share, 10 + (canvas.gas_hu - 10) * is_air / np.maximum(canvas.inside(beyond), 1e-3))
        placed.append(("balloon", balloon_at, 2 * balloon_mm))
    canvas.replace(box, canvas.inside(from_axis - radius), hu)
    from_tip = np.linalg.norm(points - column(path[2], points), axis=0)
    canvas.replace(
        box, canvas.inside(np.maximum(from_axis - radius + 1.5, rng.uniform(2, 9) - from_tip)), canvas.gas_hu
    )
    return placed


def paint_benign_bumps(rng: np.random.Generator, canvas: Canvas, course: Course) -> list[Placed]:
    """Papillae just above the anal canal, and now and then a lipoma."""
    wanted = [
        ("papilla", int(rng.uniform(31, 40) / STEP_MM), rng.uniform(3, 7), 40.0) for _ in range(rng.integers(0, 4))
    ]
    for _ in range(rng.poisson(0.5)):
        row = int(len(course.segment) * rng.uniform(0.3, 0.98))
        wanted.append(("lipoma", row, log_uniform(rng, (7, 24)), rng.uniform(-115, -75)))
    placed = []
    for kind, row, size_mm, hu in wanted:
        form = Form("dome", size_mm, size_mm * rng.uniform(0.45, 0.8), int(rng.integers(2**31)))
        site = wall_site(canvas, course, row, course.outward(row, rng.uniform(0, 7)))
        if site and (growth := fit_to_wall(canvas, form, site, np.zeros(3))):
            under_mucosa = np.clip(-growth.grown_mm / 0.8, 0, 1)
            canvas.grow(growth.patch.box, growth.patch.wall_mm, growth.grown_mm, 35 + (hu - 35) * under_mucosa)
            placed.append((kind, growth.centre_mm, growth.size_mm))
    return placed


def paint_diverticula(
    rng: np.random.Generator, canvas: Canvas, course: Course, preparation: Preparation
) -> list[Placed]:
    """Pouches on a neck, mostly in the left colon. Stool plugs some, and bulges back into the lumen."""
    chance = np.array([0, 6, 3, 0.6, 0.5, 0.2])[course.segment]
    placed = []
    for row in rng.choice(len(chance), rng.integers(4, 45) * (rng.random() < 0.55), p=chance / chance.sum()):
        radius, neck, plug, angle = rng.uniform((1.8, 0.35, 0, 0), (5, 0.8, 1, 7))
        site = wall_site(canvas, course, row, course.outward(row, angle))
        if site is None:
            continue
        site = replace(site, point_mm=site.point_mm + site.normal)
        centre = site.point_mm - (radius + 1.8) * site.normal
        box = canvas.grid.box_around(canvas.to_lps(centre), radius + 5)
        points = canvas.points_in(box)
        pouch = np.linalg.norm(points - column(centre, points), axis=0) - radius
        if (canvas.space[box][pouch < 0] > 0).mean() > 0.1 or canvas.ct[box].max() > 150:
            continue  # another loop, or bone, is in the way
        pouch = smooth_union(pouch, segment_distance(points, centre, site.point_mm) - neck * radius, 1.5)
        free = canvas.space[box] / np.float32(FULL)
        canvas.replace(box, canvas.inside(pouch - 0.8) * (free == 0), 30)
        if plug < 0.2:
            canvas.replace(box, canvas.inside(pouch), max(preparation.fluid_hu, 150) * (0.6 + 3 * plug))
        else:
            opened = np.maximum(canvas.inside(pouch) - free, 0) / np.maximum(1 - free, 1e-3)
            canvas.replace(box, opened, canvas.gas_hu)
            canvas.space[box] = np.rint(FULL * np.maximum(free, canvas.inside(pouch)))
        placed.append(("diverticulum", centre, 2 * radius))
    return placed
