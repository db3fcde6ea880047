"""The shapes of lesions, as signed distances on a patch of wall: negative inside.

A solid shape stands in the patch's own frame. A draped shape lifts the wall itself, so it follows every fold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage, special

from PolypCADLib.simulation.canvas import Patch
from PolypCADLib.simulation.fields import column, ellipsoid, segment_distance, smooth_union, unit, waves


@dataclass(frozen=True)
class Form:
    """A lesion's shape, whichever wall it stands on."""

    family: str
    size_mm: float
    height_mm: float
    """For a stalked polyp, the length of the stalk."""
    seed: int

    @property
    def reach_mm(self) -> float:
        """Half the width of a patch that holds it."""
        if self.family == "stalked":
            return self.size_mm + self.height_mm + 4
        return (0.55 if self.size_mm > 30 else 0.7) * self.size_mm + 6


Shape = Callable[[float], tuple[np.ndarray, np.ndarray]]
"""From a radius in mm, to the lesion proper and to the new wall, which has the skirt and the stalk too."""


def shape_on(patch: Patch, form: Form, spacing_mm: np.ndarray, gravity: np.ndarray) -> Shape:
    rng = np.random.default_rng(form.seed)
    turn = 0.0 if "ridge" in form.family else rng.uniform(0, np.pi)
    rotation = np.array([[np.cos(turn), np.sin(turn), 0], [-np.sin(turn), np.cos(turn), 0], [0, 0, 1]], np.float32)
    points = np.tensordot(rotation, patch.local_mm, 1)
    if form.family == "stalked":
        return _stalked(rng, form, points, patch.wall_mm, rotation @ patch.frame @ gravity)
    if form.family == "ring":
        return _ring(rng, form, patch)
    if form.family in ("cap", "ellipsoid", "dome", "lobulated", "irregular", "ridge", "bulky"):
        return _solid(rng, form, points, patch.wall_mm)
    return _draped(rng, form, points, patch.wall_mm, spacing_mm)


def _solid(rng: np.random.Generator, form: Form, points: np.ndarray, wall: np.ndarray) -> Shape:
    family, tallness = form.family, 2 * form.height_mm / form.size_mm
    width = {"cap": 1, "ridge": rng.uniform(0.42, 0.65)}.get(family, rng.uniform(0.65, 1))
    if family == "cap":
        sphere = (1 + tallness**2) / (2 * tallness) if tallness < 1 else 1
        radii = np.full(3, sphere)
    else:
        radii = np.array([1, width, min(tallness * rng.uniform(0.56, 1.1), 1)])
    centre = np.array([0, 0, min(tallness, 1.8 * radii[2]) - radii[2]])
    blend_mm = 0 if family in ("cap", "ellipsoid") else rng.uniform(0.6, 2.4 + 0.1 * form.size_mm)
    bumpiness = {"cap": 0, "ellipsoid": 0, "irregular": rng.uniform(0.035, 0.07), "bulky": 0.028}
    amplitude_mm = bumpiness.get(family, rng.uniform(0, 0.025)) * form.size_mm
    bumps = amplitude_mm * waves(rng, points, form.size_mm * rng.uniform(0.6, 1) * (0.55 if family == "bulky" else 1))
    lobes = []
    if family in ("lobulated", "bulky"):
        for direction in unit(rng.normal((0, 0, 0.4), (1, 1, 0.5), (rng.integers(3, 7), 3))):
            share = rng.uniform(0.42, 0.62)
            lobes.append((centre + (1.05 - share) * radii * direction, share * (radii + radii.mean()) / 2))
        radii = 0.8 * radii

    def shape(radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
        parts = [ellipsoid(points, radius_mm * at, radius_mm * size) for at, size in [(centre, radii), *lobes]]
        core = reduce(lambda first, second: smooth_union(first, second, 0.7), parts) + bumps
        return core, smooth_union(wall, core, blend_mm)

    return shape


def _draped(
    rng: np.random.Generator, form: Form, points: np.ndarray, wall: np.ndarray, spacing_mm: np.ndarray
) -> Shape:
    family = form.family
    width = rng.uniform(0.4, 0.62) if family == "low ridge" else rng.uniform(0.62, 1)
    # The third term measures to the wall's foot point, so the lesion ends where the wall curves away.
    spread = np.sqrt(points[0] ** 2 + (points[1] / width) ** 2 + ((points[2] - wall) / width) ** 2)
    spread *= 1 + rng.uniform(0, 0.1) * np.tanh(waves(rng, points, 0.9 * form.size_mm))
    nodularity = rng.uniform(0.1, 0.25) if family == "carpet" else rng.uniform(0, 0.16)
    nodules = 1 - nodularity * (1 + np.tanh(waves(rng, points, rng.uniform(4.5, 9))))
    edge = min(rng.uniform(0.35, 0.8) / (form.size_mm / 2), 0.17)
    hollow, fullness = rng.uniform(0.2, 0.55) * (rng.random() < 0.2), rng.uniform(0.5, 1)

    def shape(radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
        out = spread / np.float32(radius_mm)
        if family in ("plateau", "carpet"):
            profile = special.expit((1 - out) / edge - 1.2) * (1 - hollow * np.exp(-5 * out**2))
        elif family in ("bump", "low bump"):
            profile = np.exp(-1.8 * out**2) * np.clip(3.2 - 2 * out, 0, 1)
        else:
            profile = np.maximum(1 - out**2, 0) ** fullness
        lifted = (wall - form.height_mm * nodules * profile).astype(np.float32)
        slope = np.sqrt(sum(each**2 for each in np.gradient(lifted, *spacing_mm.tolist())))
        grown = np.where(profile > 0.002, lifted / np.maximum(slope, 1), wall)
        return np.maximum(grown, spread - radius_mm), grown

    return shape


def _stalked(rng: np.random.Generator, form: Form, points: np.ndarray, wall: np.ndarray, gravity: np.ndarray) -> Shape:
    """The head swings as low as the stalk's stiffness and the wall allow."""
    head_mm, stiffness = form.size_mm / 2, rng.uniform(0.1, 1.2)
    radii = rng.permutation([1, rng.uniform(0.68, 1), rng.uniform(0.6, 0.92)])
    stalk_mm = rng.uniform(0.25, 0.45) * head_mm + 0.3
    bumpiness, bump_seed = rng.uniform(0.005, 0.055) * form.size_mm, rng.integers(2**31)
    from_foot = np.linalg.norm(points, axis=0)
    parts = ndimage.label((wall > 1) & (from_foot < head_mm + form.height_mm))[0]
    own = (
        parts
        == parts.flat[np.argmin(np.where(parts > 0, np.linalg.norm(points - column((0, 0, 2), points), axis=0), 99))]
    )
    liking = np.tensordot(gravity + np.array([0, 0, stiffness]), points, 1) + 0.7 * from_foot
    liking -= 20 * np.maximum(0.85 * head_mm - wall, 0) + 20 * np.maximum(-points[2], 0) + 1e4 * ~own
    head = points.reshape(3, -1)[:, liking.argmax()]
    bumps = bumpiness * waves(np.random.default_rng(bump_seed), points - column(head, points), 0.7 * form.size_mm)
    knee = 0.3 * head + np.array([0, 0, 0.2 * form.height_mm])
    stalk = np.minimum(segment_distance(points, np.array([0, 0, -1]), knee), segment_distance(points, knee, head))
    rooted = smooth_union(wall, stalk - stalk_mm, 3)

    def shape(radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
        core = ellipsoid(points, head, radius_mm * radii) + bumps
        return core, smooth_union(rooted, core, 0.8)

    return shape


def _ring(rng: np.random.Generator, form: Form, patch: Patch) -> Shape:
    """An apple core: shouldered, right round the lumen, with a narrow channel left through it."""
    points, wall = patch.local_mm, patch.wall_mm
    near = np.linalg.norm(points, axis=0) < 26
    parts = ndimage.label(near & (wall > 0))[0]
    own = parts == np.argmax(np.bincount(parts[(wall > 0) & near & (points[2] > 0)], minlength=1))
    middle = points.reshape(3, -1)[:, np.argmax(own * (wall - 0.15 * np.hypot(points[0], points[1])))]
    offsets, lumen_mm = points - column(middle, points), float(wall[own].max(initial=4))
    from_middle = np.linalg.norm(offsets, axis=0)
    core_line = offsets[:, (wall > 0.5 * lumen_mm) & (from_middle < 2.2 * lumen_mm)]
    axis = np.linalg.eigh(core_line @ core_line.T)[1][:, -1].astype(np.float32)
    along = np.tensordot(axis, offsets, 1)
    from_axis = np.sqrt(np.maximum(from_middle**2 - along**2, 0))
    bumps = 1.3 * waves(rng, points, 16)
    channel = np.maximum(rng.uniform(2.5, 5) + 0.012 * along**2 - from_axis, from_axis - 1.9 * lumen_mm - 3)

    def shape(radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
        half_length = max(np.sqrt(max(radius_mm**2 - (1.5 * lumen_mm) ** 2, 0)), 9)
        ends = np.maximum(np.abs(along) - half_length, np.linalg.norm(points, axis=0) - form.reach_mm + 4)
        core = bumps - smooth_union(-channel, -ends, 7)
        return core, smooth_union(wall, core, 2)

    return shape
