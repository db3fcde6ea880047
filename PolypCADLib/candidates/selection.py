"""From the peaks of the voxel model, and the wall between them, to the candidates that are worth outlining."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from PolypCADLib.candidates.bayes import Regions
from PolypCADLib.candidates.patches import COARSE, POLYP, Reading, read_patches
from PolypCADLib.candidates.surroundings import screen_features
from PolypCADLib.candidates.wall import SURFACE_HU, Wall
from PolypCADLib.learning.convolution import ConvolutionalNetwork

Scorer = Callable[[np.ndarray], np.ndarray]
"""A fitted model: one value for each row of features."""

MOST_PEAKS = 8000
MOST_CANDIDATES = 124
MORE_READ, MORE_READ_AGAIN = 680, 130
"""The network, and then the second one, reads this many more places than may be kept."""
APART_MM = 4.0
COVER_STEP = 4
"""In voxels of the wall's fine grid."""
LEAST_SCORE = 0.002
ALWAYS_KEPT = 0.5
"""A peak that scores this highly is kept however many there are, as in polyposis."""
_SCOUT_WEIGHT = 0.5
"""Of its log-odds, against a patch network's."""
_MOST_ON_A_LESION = 2


@dataclass(frozen=True, eq=False)
class Seeds:
    """Points on the mucosa, with their normals."""

    points: np.ndarray
    normals: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice) -> "Seeds":
        return Seeds(self.points[chosen], self.normals[chosen])

    def __len__(self) -> int:
        return len(self.points)

    def __add__(self, other: "Seeds") -> "Seeds":
        return Seeds(np.concatenate([self.points, other.points]), np.concatenate([self.normals, other.normals]))

    def near(self, others: "Seeds") -> "Seeds":
        return self[KDTree(others.points).query(self.points)[0] < APART_MM]


def peak_seeds(wall: Wall, regions: Regions) -> Seeds:
    seeds = Seeds(*wall.onto_surface(regions.voxels.points[regions.peaks(MOST_PEAKS)]))
    return seeds[_is_searched(wall, seeds)]


def cover_seeds(wall: Wall) -> Seeds:
    """Points all over the mucosa, about 4 mm apart. A flat polyp in a hollow, or along a fold, makes no peak.

    Each is where a line of a lattice crosses the mucosa more steeply than lines in the other two directions would.
    """
    grid, seeds = wall.smooth.grid, Seeds(np.zeros((0, 3)), np.zeros((0, 3)))
    for axis, step in enumerate(np.eye(3, dtype=int)):
        lines = wall.smooth.crop(tuple(slice(None, None, 1 if each else COVER_STEP) for each in step))
        is_crossed = np.diff(lines.values > SURFACE_HU, axis=axis)
        index = np.column_stack(np.unravel_index(np.flatnonzero(is_crossed), is_crossed.shape))
        before, after = (lines.values[tuple(each.T)].astype(float) for each in (index, index + step))
        points = lines.grid.to_lps(index + np.outer((SURFACE_HU - before) / (after - before), step))
        points = points[wall.faces_lumen(points)]
        normals = wall.normals(points)
        seeds += Seeds(points, normals)[np.abs(normals @ grid.axes.T).argmax(axis=1) == axis]
    return seeds[_is_searched(wall, seeds)]


def scout_wall(wall: Wall, seeds: Seeds, scout: ConvolutionalNetwork, most: int) -> Seeds:
    """The places that a small network likes most, best first, and no two close together."""
    reading = read_patches(scout, wall, seeds.points, seeds.normals, COARSE)
    best = np.argsort(-reading.scores, kind="stable")[: 4 * most]
    return best_apart(_moved(wall, seeds[best], reading[best]), reading.scores[best], most, 0.0)


def screen_peaks(wall: Wall, peaks: Seeds, screen: Scorer, most: int, least_score: float = 0.0) -> Seeds:
    """The peaks that a cheap model likes most, best first, and no two close together."""
    return best_apart(peaks, screen(screen_features(wall, peaks.points, peaks.normals)), most, least_score)


def select_candidates(
    wall: Wall,
    seeds: Seeds,
    most: int,
    network: ConvolutionalNetwork,
    scout: ConvolutionalNetwork | None,
    second: Callable[[Seeds], Reading] | None,
) -> Seeds:
    """The places that look most like polyps to the networks together, best first."""
    reading = read_patches(network, wall, seeds.points, seeds.normals)
    odds, weight = reading.verdicts[:, POLYP], 1.0
    if scout:
        odds = odds + _SCOUT_WEIGHT * read_patches(scout, wall, seeds.points, seeds.normals, COARSE).verdicts[:, POLYP]
        weight += _SCOUT_WEIGHT
    seeds, sizes_mm = _moved(wall, seeds, reading), reading.sizes_mm * (odds > 0)
    if second:
        best = _apart(seeds, expit(odds / weight), most + MORE_READ_AGAIN, LEAST_SCORE, sizes_mm)
        seeds, sizes_mm = seeds[best], sizes_mm[best]
        odds = odds[best] + second(seeds).verdicts[:, POLYP]
        weight += 1
    return best_apart(seeds, expit(odds / weight), most, LEAST_SCORE, sizes_mm)


def _moved(wall: Wall, seeds: Seeds, reading: Reading) -> Seeds:
    """Each seed over the middle of its polyp."""
    moved = Seeds(*wall.onto_surface(reading.middles()))
    stays = ~_is_searched(wall, moved)
    moved.points[stays], moved.normals[stays] = seeds.points[stays], seeds.normals[stays]
    return moved


def _is_searched(wall: Wall, seeds: Seeds) -> np.ndarray:
    return wall.faces_lumen(seeds.points + seeds.normals) & ~wall.at_edge(seeds.points)


def best_apart(
    seeds: Seeds, scores: np.ndarray, most: int, least_score: float, sizes_mm: np.ndarray | None = None
) -> Seeds:
    """Given the size of the lesion under each seed, or 0, a large lesion does not use up the places."""
    return seeds[_apart(seeds, scores, most, least_score, sizes_mm)]


def _apart(seeds: Seeds, scores: np.ndarray, most: int, least_score: float, sizes_mm: np.ndarray | None) -> np.ndarray:
    tree, room, kept = KDTree(seeds.points), np.full(len(seeds), _MOST_ON_A_LESION), list[int]()
    for index in np.argsort(-scores, kind="stable"):
        if scores[index] < (least_score if len(kept) < most else ALWAYS_KEPT):
            break
        if room[index] > 0:
            kept.append(index)
            near = np.array(tree.query_ball_point(seeds.points[index], APART_MM))
            room[near[seeds.normals[near] @ seeds.normals[index] > -0.5]] = 0  # not the fold's other face
            if sizes_mm is not None:
                on_it = np.array(tree.query_ball_point(seeds.points[index], sizes_mm[index] / 2))
                room[on_it[sizes_mm[on_it] > sizes_mm[index] / 2]] -= 1  # a much smaller one is another lesion
    return np.array(kept, int)
