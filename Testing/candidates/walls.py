"""Pieces of wall whose shapes are known on paper. The lumen is at positive z, and the wall's face at z = 0."""

from functools import cache

import numpy as np
from scipy.special import ndtr

from PolypCADLib.candidates.wall import prepare_wall
from PolypCADLib.scans.volume import Grid, Volume


def centred_grid(spacing_mm=(1, 1, 1), width_mm=60):
    spacing = np.array(spacing_mm, float)
    shape = (width_mm / spacing).astype(int) // 2 * 2 + 1
    return Grid(tuple(shape.tolist()), spacing, -(shape // 2 * spacing)[::-1])


def coordinates(grid):
    return np.moveaxis(grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)


def ball(x, y, z, radius_mm, centre=(0, 0, 0)):
    return radius_mm - np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2)


SHAPES = {
    "bare": lambda x, y, z: -z,
    "hemisphere": lambda x, y, z: ball(x, y, z, 5),
    "carpet": lambda x, y, z: np.minimum(2.5 - z, 21 - np.hypot(x, y)),
    "fold": lambda x, y, z: 3 - np.hypot(0.6 * x + 0.8 * y, z),
    "bump and fold": lambda x, y, z: np.maximum(ball(x, y, z, 4, (-12, 0, 0)), 3 - np.hypot(x - 12, z)),
    "stalked": lambda x, y, z: np.maximum(ball(x, y, z, 6, (0, 0, 14)), np.minimum(1.8 - np.hypot(x, y), 14 - z)),
}


def ct_of(shape, spacing_mm=(1, 1, 1), noise_hu=0):
    grid = centred_grid(spacing_mm)
    x, y, z = coordinates(grid)
    depth = np.maximum(-z, SHAPES[shape](x, y, z))
    hu = -1000 + 1040 * ndtr(depth / 0.6) - 130 * ndtr((-z - 2.5) / 0.6)
    hu += np.random.default_rng(0).normal(0, noise_hu, grid.shape)
    return Volume(np.maximum(hu, -1024).round().astype(np.int16), grid)


@cache
def wall_with(shape, spacing_mm=(1, 1, 1), noise_hu=0):
    ct = ct_of(shape, spacing_mm, noise_hu)
    return prepare_wall(ct, ct, Volume(ct.values < -480, ct.grid), 25.0)
