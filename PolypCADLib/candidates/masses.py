"""Bulky and ring-shaped masses, which the K2 flow cannot wear down: thick tissue that the lumen wraps or pierces."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from PolypCADLib.candidates.sampling import sample, sphere_directions, values_at
from PolypCADLib.candidates.selection import Scorer
from PolypCADLib.candidates.smoothing import smooth_isotropic
from PolypCADLib.candidates.wall import FARTHEST_MM, SURFACE_HU, TAGGED_HU, Wall
from PolypCADLib.scans.scan import LOWEST_HU
from PolypCADLib.scans.volume import Volume

FAT_HU = -35
_RAY_MM = np.array([3, 5, 7.5, 10, 13, 16, 20, 24, 29, 35, 42, 50])
_DIRECTIONS = sphere_directions(26)
_EVERY_OTHER = (slice(None, None, 2),) * 3
_INSIDE = 0.4
_CORE_PROBES = 16
"""A mass scores the mean of this many of its best probes, about 1 mL."""


@dataclass(frozen=True, eq=False)
class Probes:
    """Points 4 mm apart in the soft tissue near the lumen."""

    tissue: Volume
    """The cleansed CT, smoothed until noise no longer confuses fat with soft tissue."""
    chosen: Volume
    features: np.ndarray


@dataclass(frozen=True, eq=False)
class Mass:
    mask: Volume
    score: float


def probe_tissue(wall: Wall) -> Probes:
    """Describe each probe by what rays from it meet: how far soft tissue runs, and whether gas or fat ends it."""
    tissue = smooth_isotropic(wall.smooth, float(wall.distance_mm.grid.spacing_mm[0]), 1.4)
    hu, distance = tissue.crop(_EVERY_OTHER), wall.distance_mm.values[_EVERY_OTHER]
    chosen = Volume((hu.values > FAT_HU) & (hu.values < TAGGED_HU) & (distance < FARTHEST_MM - 2), hu.grid)
    chosen.values[chosen.values] = wall.ct.at(chosen.points()) >= LOWEST_HU
    rays = sample(tissue, chosen.points(), np.eye(3), _RAY_MM[:, None, None] * _DIRECTIONS)
    soft, gas = rays > FAT_HU, rays < SURFACE_HU
    run = np.logical_and.accumulate(soft, axis=1).sum(axis=1, dtype=np.int8)
    to_gas = np.logical_and.accumulate(~gas, axis=1).sum(axis=1, dtype=np.int8)
    bare = (to_gas <= run + 1) & (to_gas < len(_RAY_MM))
    beyond_gas = soft & (np.arange(len(_RAY_MM))[:, None] > to_gas[:, None])
    chords, gaps = (np.sort(np.add(*np.split(each, 2, axis=1))) for each in (run, to_gas))
    columns = [
        hu.values[chosen.values],
        distance[chosen.values],
        rays[:, 0].std(axis=1),
        np.sort(run)[:, ::5],
        np.sort(to_gas)[:, ::4],
        chords[:, ::3],
        gaps[:, :7:2],
        bare.sum(axis=1),
        np.linalg.norm(bare @ _DIRECTIONS, axis=1),
        (run == len(_RAY_MM)).sum(axis=1),
        np.linalg.norm(run @ _DIRECTIONS, axis=1),
        soft.sum(axis=2, dtype=np.int8),
        gas.sum(axis=2, dtype=np.int8),
        beyond_gas[:, 2:8].sum(axis=2, dtype=np.int8),
        np.linalg.norm(gas[:, 3::2] @ _DIRECTIONS.astype(np.float32), axis=2),
    ]
    return Probes(tissue, chosen, np.column_stack(columns).astype(np.float32))


def find_masses(wall: Wall, scorer: Scorer) -> list[Mass]:
    probes = probe_tissue(wall)
    scores = np.zeros(probes.chosen.grid.shape)
    scores[probes.chosen.values] = scorer(probes.features)
    labels, _ = ndimage.label(scores > _INSIDE, np.ones((3, 3, 3)))
    masses = []
    for number in np.flatnonzero(np.bincount(labels.ravel())[1:] >= _CORE_PROBES) + 1:
        core = Volume(labels == number, probes.chosen.grid)
        score = np.sort(scores[core.values])[-_CORE_PROBES:].mean()
        masses.append(Mass(_outline(wall, probes.tissue, core.around(core.points(), 12)), float(score)))
    return masses


def _outline(wall: Wall, tissue: Volume, core: Volume) -> Volume:
    """Grow the probes out to the mucosa and the fat, on the scan's grid."""
    reach = ndimage.gaussian_filter(ndimage.binary_dilation(core.values) * 1000.0, 0.6).astype(np.int16)
    grid = wall.ct.around(core.points(), 7).grid
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    mask = values_at(Volume(reach, core.grid), points) > 450
    near = points[mask]
    soft = (values_at(tissue, near) > FAT_HU) | (wall.distance_mm.at(near) < 3.5)
    mask[mask] = soft & (values_at(wall.smooth, near) > SURFACE_HU)
    return Volume(mask, grid)
