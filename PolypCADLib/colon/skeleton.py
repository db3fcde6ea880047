"""The lumen's skeleton, cut into stretches wherever it forks, pinches or ends.

Cheapest paths from each piece's deepest voxel keep to the middle of the lumen. The voxel farthest from the skeleton
so far adds its path as a branch, until only pouches are left. Where loops touch this gives a fork, and the loop itself
comes out as two branches that meet head-on, so the route can still choose to go round it.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.curves import distances_along, smooth
from PolypCADLib.kernels import kernel
from PolypCADLib.scans.volume import Grid, Volume

POUCH_MM = 28
"""Lumen that reaches less far than this from the skeleton's inscribed balls gets no branch. Wide balls allow more."""
VIEW_MM = 50
MOST_BRANCHES = 60


@dataclass(frozen=True, eq=False)
class Stretch:
    """An unbranched part of the skeleton."""

    points_lps_mm: np.ndarray
    radius_mm: np.ndarray
    nodes: np.ndarray
    """Stretches whose ends have the same node meet there."""

    def __getitem__(self, part: slice) -> "Stretch":
        return Stretch(self.points_lps_mm[part], self.radius_mm[part], self.nodes[part])


@dataclass(frozen=True, eq=False)
class Skeleton:
    """The stretches, and for every voxel of the lumen the skeleton's node that it reaches without crossing a wall."""

    stretches: list[Stretch]
    node_lps_mm: np.ndarray
    piece_of_node: np.ndarray
    """Which connected piece each node is in. It is -1 in specks, which are mostly the tips of pouches."""
    node_of_voxel: Volume
    """An index into `node_lps_mm`, and -1 outside the lumen."""


def find_skeleton(depth_mm: Volume, cuts_lps_mm: list[np.ndarray]) -> Skeleton:
    """Trace the skeleton of a distance map. Stretches are also cut where they pass nearest to the given points."""
    depth = np.pad(depth_mm.values, 1)
    grid = Grid(depth.shape, depth_mm.grid.spacing_mm, depth_mm.grid.to_lps([-1, -1, -1]), depth_mm.grid.axes)
    inside = np.flatnonzero(depth > 0)
    deepest_first = inside[np.argsort((depth.ravel()[inside] * -8).astype(np.int16), kind="stable")]
    rank, voxels, parent = grow_trees(depth, deepest_first)
    radius_mm = depth.ravel()[voxels]

    def index_of(ranks: np.ndarray | int) -> np.ndarray:
        return np.stack(np.unravel_index(voxels[ranks], depth.shape), axis=-1)

    roots = np.flatnonzero(parent < 0)
    ball = np.full(len(voxels), -1)
    ball[roots] = roots
    neighbours: dict[int, list[int]] = defaultdict(list, {root: [] for root in roots[:MOST_BRANCHES].tolist()})
    owner, hops = np.empty_like(ball), np.empty_like(ball)
    voxel_mm = float(grid.spacing_mm.mean())
    for root in neighbours:
        _claim_ball(ball, rank, root, index_of(root), radius_mm[root] / grid.spacing_mm)
    pouch_hops = (np.maximum(POUCH_MM, 1.6 * radius_mm) / voxel_mm).astype(np.int64)
    for _ in range(MOST_BRANCHES):
        _follow_trees(parent, ball, pouch_hops, owner, hops)
        branch = [int(hops.argmax())]
        if hops[branch[0]] < 0:
            break
        while ball[parent[branch[-1]]] < 0:
            branch.append(int(parent[branch[-1]]))
        for node, onward in pairwise([*branch, int(owner[branch[0]])]):
            neighbours[node].append(onward)
            neighbours[onward].append(node)
        while branch:
            node = branch[-1]
            _claim_ball(ball, rank, node, index_of(node), radius_mm[node] / grid.spacing_mm)
            del branch[-max(2, int(0.5 * radius_mm[node] / voxel_mm)) :]

    def stretch_of(chain: np.ndarray) -> Stretch:
        # The distance map counts a voxel that holds any wall as wall, so it is short by about half a voxel.
        return Stretch(smooth(grid.to_lps(index_of(chain)), 1.0), radius_mm[chain] + voxel_mm / 2, chain)

    stretches = _prune_and_cut(neighbours, stretch_of, depth_mm)
    for point in cuts_lps_mm:
        stretch, at = nearest_stretch(stretches, point)
        stretches += _cut(stretches.pop(stretch), [at])
    is_node = np.bincount(owner) > 0
    rank.ravel()[voxels] = (np.cumsum(is_node) - 1)[owner]
    nodes = np.flatnonzero(is_node)
    piece = roots[np.searchsorted(roots, nodes, side="right") - 1]
    return Skeleton(
        stretches, grid.to_lps(index_of(nodes)), np.where(radius_mm[piece] > 4, piece, -1), Volume(rank, grid)
    )


def nearest_stretch(stretches: list[Stretch], point_lps_mm: np.ndarray) -> tuple[int, int]:
    """The stretch whose wall is nearest to a point, and its own point that is nearest."""
    distances = [np.linalg.norm(each.points_lps_mm - point_lps_mm, axis=1) for each in stretches]
    best = int(np.argmin([(mm - each.radius_mm).min() for mm, each in zip(distances, stretches, strict=True)]))
    return best, int(distances[best].argmin())


def grow_trees(depth: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cheapest paths through the positive voxels of an array with an empty rim, from the first seed in each piece.

    Returns each voxel's number, and for each number its flat index and its parent's number, which is -1 at a seed.
    """
    rank = np.full(depth.shape, -1, np.int32)
    voxels, parent = np.empty((2, np.count_nonzero(depth)), np.int64)
    steps = np.array([sign * stride // depth.itemsize for stride in depth.strides for sign in (-1, 1)])
    _grow_trees(depth.ravel(), seeds, steps, rank.ravel(), voxels, parent)
    return rank, voxels, parent


@kernel
def _grow_trees(
    depth: np.ndarray, seeds: np.ndarray, steps: np.ndarray, rank: np.ndarray, voxels: np.ndarray, parent: np.ndarray
) -> None:
    """Dijkstra's search with a cost of 1/depth^2 a voxel. Voxels are numbered as they are reached, parents first."""
    count = 0
    for seed in seeds:
        if rank[seed] >= 0:
            continue
        rank[seed], voxels[count], parent[count] = count, seed, -1
        heap = [count]  # the cost in the upper 32 bits, and the voxel's number in the lower
        count += 1
        while len(heap):
            entry = heapq.heappop(heap)
            current = entry & 0xFFFFFFFF
            for step in steps:
                voxel = voxels[current] + step
                if depth[voxel] > 0 and rank[voxel] < 0:
                    # The cost lies on voxels and not on steps, so the first arrival is the cheapest.
                    rank[voxel], voxels[count], parent[count] = count, voxel, current
                    cost = (entry >> 32) + int(2e5 / (1 + depth[voxel] * depth[voxel]))
                    heapq.heappush(heap, (cost << 32) | count)
                    count += 1


@kernel
def _follow_trees(
    parent: np.ndarray, ball: np.ndarray, pouch_hops: np.ndarray, owner: np.ndarray, hops: np.ndarray
) -> None:
    """For each voxel, the first ball on its way to the root, and how many more steps that takes than in a pouch."""
    for voxel in range(len(parent)):
        if ball[voxel] >= 0:
            owner[voxel], hops[voxel] = ball[voxel], -pouch_hops[ball[voxel]]
        else:
            owner[voxel], hops[voxel] = owner[parent[voxel]], hops[parent[voxel]] + 1


@kernel
def _claim_ball(ball: np.ndarray, rank: np.ndarray, node: int, centre: np.ndarray, radii: np.ndarray) -> None:
    """Give a node the voxels of its inscribed ball that no other has."""
    reach = radii.astype(np.int64)
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, np.array(rank.shape))
    for k in range(low[0], high[0]):
        for j in range(low[1], high[1]):
            across = ((k - centre[0]) / radii[0]) ** 2 + ((j - centre[1]) / radii[1]) ** 2
            for i in range(low[2], high[2]):
                member = rank[k, j, i]
                if member >= 0 and ball[member] < 0 and across + ((i - centre[2]) / radii[2]) ** 2 < 1:
                    ball[member] = node


def _prune_and_cut(
    neighbours: dict[int, list[int]], stretch_of: Callable[[np.ndarray], Stretch], depth_mm: Volume
) -> list[Stretch]:
    """The forest's stretches, less the branches that only enter a haustrum or pass the far side of an obstacle."""
    forks: list[int] = []
    while True:
        stretches = [stretch_of(chain) for chain in _chains(neighbours)]
        twigs = [
            (each[::way], each)
            for each in stretches
            for way in (1, -1)
            if len(neighbours[each.nodes[::way][0]]) > 2 and len(neighbours[each.nodes[::way][-1]]) == 1
        ]
        count = len(stretches)
        for twig, stretch in sorted(twigs, key=lambda each: (each[0].radius_mm ** 2).sum()):
            fork, *rest = twig.nodes.tolist()
            others = [each for each in stretches if each is not stretch]
            # Of two pouches at a blind end, the larger stays.
            if len(neighbours[fork]) > 2 and _is_in_view(twig, others, depth_mm):
                stretches = others
                if np.median(twig.radius_mm) > 0.7 * twig.radius_mm[0]:  # it may be the first part of a loop
                    forks.append(fork)
                neighbours[fork].remove(rest[0])
                for node in rest:
                    del neighbours[node]
        if len(stretches) == count:
            cuts = ({*_necks(each), *np.flatnonzero(np.isin(each.nodes, forks)).tolist()} for each in stretches)
            return [part for each, at in zip(stretches, cuts, strict=True) for part in _cut(each, sorted(at))]


def _is_in_view(twig: Stretch, others: list[Stretch], depth_mm: Volume) -> bool:
    """Whether the other stretches see most of a branch from nearby. A loop that only touches them is behind a wall."""
    targets = twig.points_lps_mm[::3]
    eyes = np.concatenate([each.points_lps_mm[::5] for each in others if len(each.nodes) > 1])
    distance_mm = np.linalg.norm(targets[:, None] - eyes, axis=-1)
    target, eye = np.nonzero(distance_mm < max(VIEW_MM, 2 * twig.radius_mm[0]))
    lines = np.linspace(targets[target], eyes[eye], 26)
    is_seen = np.bincount(target, (depth_mm.at(lines[2:]) > 0).all(axis=0), len(targets)) > 0
    return float(twig.radius_mm[::3][~is_seen].sum()) * 3 < max(0.25 * twig.radius_mm.sum(), 40)


def _chains(neighbours: dict[int, list[int]]) -> list[np.ndarray]:
    """The unbranched runs of a forest, each once."""
    chains = [[node] for node, around in neighbours.items() if not around]
    for node, around in neighbours.items():
        for onward in around if len(around) != 2 else ():
            chain = [node, onward]
            while len(neighbours[chain[-1]]) == 2:
                chain.append(sum(neighbours[chain[-1]]) - chain[-2])
            if node < chain[-1]:
                chains.append(chain)
    return [np.array(chain) for chain in chains]


def _necks(stretch: Stretch) -> list[int]:
    """Where the lumen pinches so hard that it may be a leak between loops, or the ileocecal valve."""
    radius_mm, along_mm = stretch.radius_mm, distances_along(stretch.points_lps_mm)
    necks: list[int] = []
    for at in np.flatnonzero(radius_mm == ndimage.minimum_filter1d(radius_mm, 21)):
        first, last = np.searchsorted(along_mm, along_mm[at] + np.array([-50, 50]))
        narrower, wider = sorted([radius_mm[first : at + 1].max(), radius_mm[at:last].max()])
        is_neck = radius_mm[at] < 0.4 * narrower or (radius_mm[at] < 0.3 * wider and narrower > radius_mm[at] + 1)
        if is_neck and (not necks or along_mm[at] - along_mm[necks[-1]] > 30):
            necks.append(int(at))
    return necks


def _cut(stretch: Stretch, cuts: list[int]) -> list[Stretch]:
    last = len(stretch.nodes) - 1
    return [stretch[start : stop + 1] for start, stop in pairwise([0, *(at for at in cuts if 0 < at < last), last])]
