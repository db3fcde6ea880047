"""Fitting the segmenter's three stages to polyps with masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from PolypCADLib.candidates.sampling import values_at
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.learning.portable import Predictor
from PolypCADLib.psm.boundary import boundary_features
from PolypCADLib.psm.curves import STEPS, Curves, trace_curves
from PolypCADLib.psm.interior import SCORED_CURVES, SCORED_STEPS, interior_features, interior_probability
from PolypCADLib.psm.segmenter import ContourFinder
from PolypCADLib.psm.tip import tip_choices
from PolypCADLib.research.examples import TOO_SMALL_MM, Example
from PolypCADLib.research.training_candidates import Rows
from PolypCADLib.research.training_estimators import perceptron
from PolypCADLib.results.places import unit
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.volume import Volume

_LARGEST_MM = 45
_SEEDS_PER_POLYP = 3
_TIPS_PER_POLYP = 3
_VOXELS_PER_POLYP = 200
_EXPOSED_HU = -150


@dataclass(frozen=True, eq=False)
class _Polyp:
    lesion: TrueLesion
    mask: Volume
    tree: KDTree
    reach_mm: float
    """A point this near a voxel of the mask is in it."""
    surface: Seeds

    def seeds(self, wall: Wall, count: int, random: np.random.Generator) -> Seeds:
        """Places where a candidate might land."""
        bulge = wall.protrusion.at(self.surface.points) + 10.0
        return self.surface[random.choice(len(bulge), count, p=bulge / bulge.sum())]


@dataclass(frozen=True, eq=False)
class SegmenterRows:
    """What one polyp teaches."""

    tip: Rows
    interior: Rows
    curves: Curves
    """From a tip that the interior's rows do not use, with its windows and the step at which each curve ends."""
    windows: np.ndarray
    last_step: np.ndarray


def contour_rows(example: Example, random: np.random.Generator) -> list[SegmenterRows]:
    return [_rows(example.wall, each, random) for each in _exposed_polyps(example, random)]


def voxel_rows(example: Example, finder: ContourFinder, random: np.random.Generator) -> list[Rows]:
    """The same number of voxels from each polyp's outline, so that small ones count as much as large ones."""
    rows = []
    for polyp in _exposed_polyps(example, random):
        (contour,) = finder.contours(example.wall, polyp.seeds(example.wall, 1, random))
        enclosed = contour.enclosure(example.wall)
        some = random.choice(len(enclosed.points), _VOXELS_PER_POLYP)
        rows.append(Rows(enclosed.features[some], polyp.mask.at(enclosed.points[some]) > 0))
    return rows


def fit_voxels(rows: Sequence[Rows]) -> Predictor:
    joined = Rows.joined(rows)
    return perceptron(joined.x, joined.y, (32, 16), epochs=12, decay=0.003)


def fit_contour_finder(rows: Sequence[SegmenterRows]) -> dict[str, Predictor]:
    tips, interiors = Rows.joined([each.tip for each in rows]), Rows.joined([each.interior for each in rows])
    interior = perceptron(interiors.x, interiors.y, (96, 32), epochs=16, decay=0.02)
    parsed = []
    for each in rows:
        possible, x = boundary_features(each.curves, interior_probability(each.windows, interior.predict))
        _, curve, step = np.nonzero(possible)
        some = curve % 6 == 0
        # The last step that touches the mask is about half a step past its edge.
        parsed.append(Rows(x[some], (np.abs(step - each.last_step[curve] + 0.5) < 1)[some]))
    boundaries = Rows.joined(parsed)
    return {
        "tip": perceptron(tips.x, tips.y, (96, 32), epochs=15, decay=0.02),
        "interior": interior,
        "boundary": perceptron(boundaries.x, boundaries.y, (24,), epochs=8),
    }


def _exposed_polyps(example: Example, random: np.random.Generator) -> Iterator[_Polyp]:
    wall = example.wall
    reach_mm = 0.75 * wall.ct.grid.voxel_mm3 ** (1 / 3) + 0.15
    for lesion in example.truth.lesions:
        if lesion.mask is None or not TOO_SMALL_MM <= lesion.size_mm <= _LARGEST_MM:
            continue
        if not example.usable(np.array([lesion.center_lps_mm]))[0]:
            continue
        voxels = example.voxels_of(lesion)
        if not wall.protrusion.at(voxels).any():
            continue  # it is outside the colon as that was found
        hu, tree = values_at(wall.smooth, voxels), KDTree(voxels)
        outer = random.permutation(voxels[hu <= max(_EXPOSED_HU, np.quantile(hu, 0.3))])[:500]
        surface = Seeds(*wall.onto_surface(outer))
        surface = surface[_covers(tree, surface.points, surface.normals, reach_mm)]
        if len(surface) >= 5:  # else it is hidden in a collapsed stretch, or lost to cleansing
            yield _Polyp(lesion, lesion.mask, tree, reach_mm, surface)


def _rows(wall: Wall, polyp: _Polyp, random: np.random.Generator) -> SegmenterRows:
    lesion, tree, reach_mm = polyp.lesion, polyp.tree, polyp.reach_mm
    tip = _true_tip(lesion, polyp.surface.points, polyp.surface.normals)
    choices, x = tip_choices(wall, polyp.seeds(wall, _SEEDS_PER_POLYP, random))
    distance = np.linalg.norm(choices - tip, axis=-1)
    is_tip = (distance <= np.maximum(1.2 + 0.07 * lesion.size_mm, distance.min(axis=1, keepdims=True))).ravel()
    some = is_tip | (random.random(len(x)) < 0.5)

    jittered, _ = wall.onto_surface(tip + random.normal(0, 0.25 + 0.05 * lesion.size_mm, (_TIPS_PER_POLYP, 3)))
    tips = Seeds(jittered, wall.normals(jittered, 3.0))
    curves = trace_curves(wall, tips[1:])
    last = _last_steps(curves, tree, reach_mm)[:, SCORED_CURVES, None]
    windows = interior_features(wall, curves)
    telling = random.random(windows.shape[:3]) < np.where(2 * last + 4 >= SCORED_STEPS, 0.4, 0.1)
    held = trace_curves(wall, tips[:1])
    return SegmenterRows(
        Rows(x[some], is_tip[some]),
        Rows(windows[telling], (last >= SCORED_STEPS)[telling]),
        held,
        interior_features(wall, held).astype(np.float16),
        _last_steps(held, tree, reach_mm)[0],
    )


def _true_tip(lesion: TrueLesion, surface: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The middle of the exposed surface, from which every curve has about as far to go."""
    offset = surface - surface.mean(axis=0)
    stalked = lesion.shape == "pedunculated" and lesion.tip_lps_mm is not None
    axis = unit(np.array(lesion.tip_lps_mm) - np.array(lesion.center_lps_mm) if stalked else normals.mean(axis=0))
    height = offset @ axis
    aside = np.linalg.norm(offset - height[:, None] * axis, axis=1)
    return surface[(0.5 * height - aside).argmax()]


def _last_steps(curves: Curves, mask: KDTree, reach_mm: float) -> np.ndarray:
    """The last step of each curve before it leaves the mask for good."""
    turn = curves.turn_rad[..., None]
    normals = np.sin(turn) * curves.outwards[:, :, None] + np.cos(turn) * curves.tips.normals[:, None, None]
    inside = _covers(mask, curves.points(), normals, reach_mm)
    inside[..., :-1] |= inside[..., 1:]  # one voxel missing from a thin mask is not its edge
    inside[..., :2] = True
    inside &= np.arange(STEPS) < curves.steps[..., None]
    return np.maximum(np.logical_and.accumulate(inside, axis=-1).sum(axis=-1) - 1, 1)


def _covers(mask: KDTree, points: np.ndarray, normals: np.ndarray, reach_mm: float) -> np.ndarray:
    """Which points of the mucosa lie over the mask. A film of contrast can hold the two a millimetre apart."""
    near = ((points > mask.mins - 2.5) & (points < mask.maxes + 2.5)).all(axis=-1)
    beneath = np.stack([points[near] - depth_mm * normals[near] for depth_mm in (0.2, 1.3)])
    near[near] = (mask.query(beneath, distance_upper_bound=reach_mm)[0] < reach_mm).any(axis=0)
    return near
