"""Lesions that are wider than a patch or an outline, such as carpets: following a network's masks over the mucosa."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from PolypCADLib.candidates.patches import STALKED, read_patches
from PolypCADLib.candidates.sampling import values_at
from PolypCADLib.candidates.selection import APART_MM, Seeds, best_apart, cover_seeds
from PolypCADLib.candidates.wall import SURFACE_HU, Wall
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.models.model import Model
from PolypCADLib.psm.unrolled import UNROLLED, read_unrolled, unroll
from PolypCADLib.scans.volume import Volume

_FARTHEST_MM = 80
_SIGHT_MM, _UNROLLED_SIGHT_MM = 12, 16
"""A reading has a say on the mucosa this near."""
_DEPTHS_MM = np.array([0.5, 1.5])
_INSIDE, _UNROLLED_INSIDE = 0.25, 0.5
_NORMAL_MM = 1.5
"""Normals count as offsets this long, so that the two faces of a thin fold lie apart."""
_MOST_READINGS = 300
_STRIDE_MM = 4.5
_THICKNESS_MM, _COVER_REACH_MM = 2.5, 3.2


@dataclass(frozen=True, eq=False)
class _Votes:
    """What some readings say of the mucosa round them."""

    points: np.ndarray
    """For each vote, the index of its point."""
    leads: np.ndarray
    """Positive for the lesion."""
    weights: np.ndarray


def follow_lesion(model: Model, wall: Wall, start: Seeds) -> Volume | None:
    """The layer of wall that belongs to the same lesion as the start, on the scan's grid.

    None for a stalked polyp, whose stalk is no part of its size, and for a model with no network.
    """
    if not model.network or read_patches(model.network, wall, start.points, start.normals).verdicts[0, STALKED] > 0:
        return None
    network, vote = (model.wall_network, _unrolled_votes) if model.wall_network else (model.network, _patch_votes)
    cover = cover_seeds(replace(wall, smooth=wall.smooth.around(start.points, _FARTHEST_MM)))
    leads, weights = np.zeros((2, len(cover)))
    read, frontier = start[:0], start
    while len(frontier) and len(read) < _MOST_READINGS:
        votes = vote(network, wall, frontier, cover)
        read += frontier
        leads += np.bincount(votes.points, votes.weights * votes.leads, len(cover))
        weights += np.bincount(votes.points, votes.weights, len(cover))
        is_new = (leads > 0) & (KDTree(read.points).query(cover.points)[0] > _STRIDE_MM)
        frontier = best_apart(cover[is_new], leads[is_new] / weights[is_new], _MOST_READINGS, 0.0)
    layer = _layer_under(wall, cover[leads > 0]) if (leads > 0).any() else None
    return layer if layer and layer.values.any() else None


def _unrolled_votes(network: ConvolutionalNetwork, wall: Wall, seeds: Seeds, cover: Seeds) -> _Votes:
    """Each place on the curves votes on the point nearest to it, by the area that it stands for."""
    unrolled = unroll(wall, seeds)
    reading, arc_mm = read_unrolled(network, wall, seeds, unrolled), UNROLLED.radii_mm
    weights = np.tile((1 - arc_mm / _UNROLLED_SIGHT_MM) * arc_mm * np.gradient(arc_mm), UNROLLED.angles)
    places = np.concatenate([unrolled.points, _NORMAL_MM * unrolled.normals], axis=-1)
    apart_mm, points = KDTree(np.hstack([cover.points, _NORMAL_MM * cover.normals])).query(
        places, distance_upper_bound=APART_MM
    )
    reader, place = np.nonzero(np.isfinite(apart_mm) & (weights > 0))
    leads = reading.masks[reader, place] * reading.scores[reader] - _UNROLLED_INSIDE
    return _Votes(points[reader, place], leads, weights[place])


def _patch_votes(network: ConvolutionalNetwork, wall: Wall, seeds: Seeds, cover: Seeds) -> _Votes:
    """Each point is judged by the masks just under it."""
    reading = read_patches(network, wall, seeds.points, seeds.normals)
    apart_mm = np.linalg.norm(reading.points[:, None] - cover.points, axis=-1)
    reader, point = np.nonzero(apart_mm < _SIGHT_MM)
    under = cover.points[point, None] - _DEPTHS_MM[:, None] * cover.normals[point, None]
    local = (under - reading.points[reader, None]) @ reading.frames[reader].swapaxes(1, 2)
    shares = reading.masks[reader[:, None], KDTree(reading.layout.offsets_mm).query(local)[1]].max(axis=1, initial=0)
    return _Votes(point, shares - _INSIDE, 1 - apart_mm[reader, point] / _SIGHT_MM)


def _layer_under(wall: Wall, mucosa: Seeds) -> Volume:
    ct = wall.ct.around(mucosa.points, _COVER_REACH_MM)
    mask = Volume(np.zeros(ct.grid.shape, bool), ct.grid)
    for point, normal in zip(mucosa.points, mucosa.normals, strict=True):
        near = mask.around(point, _COVER_REACH_MM)
        offsets = near.grid.to_lps(np.moveaxis(np.indices(near.grid.shape), 0, -1)) - point
        near.values[(np.linalg.norm(offsets, axis=-1) < _COVER_REACH_MM) & (offsets @ normal > -_THICKNESS_MM)] = True
    mask.values[mask.values] = values_at(wall.smooth, mask.points()) > SURFACE_HU
    return mask
