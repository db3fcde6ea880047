"""Masks that are crops of one scan's grid."""

from collections.abc import Iterable

import numpy as np

from PolypCADLib.scans.volume import Grid, Volume


def cropped_mask(mask: Volume) -> Volume | None:
    """The smallest boolean crop that holds the voxels that are not zero."""
    spans = [np.flatnonzero(mask.values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(spans[0]):
        return None
    crop = mask.crop(tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans))
    return Volume(crop.values != 0, crop.grid)


def grid_round(masks: Iterable[Volume], grid: Grid) -> Grid:
    """The part of a grid that holds every mask."""
    corners = [mask.grid.to_lps(np.argwhere(np.ones((2, 2, 2))) * (np.array(mask.grid.shape) - 1)) for mask in masks]
    return grid.crop(grid.box_around(np.concatenate(corners), 0))


def part_under(whole: Volume, crop: Volume) -> np.ndarray:
    """A view of the voxels that a crop covers."""
    start = np.rint(whole.grid.to_index(crop.grid.origin_lps_mm)).astype(int)
    return whole.values[tuple(map(slice, start, start + crop.grid.shape))]


def with_piece(mask: Volume, piece: Volume, grid: Grid, *, add: bool) -> Volume:
    """A mask with a piece added or taken out. A piece goes with a rim of one voxel, so that no skin of it stays."""
    from scipy import ndimage  # a slow import, which writing a result does not need

    grid = grid_round([mask, piece], grid)
    joined = Volume(np.zeros(grid.shape, bool), grid)
    part_under(joined, mask)[...] = mask.values
    part_under(joined, piece)[piece.values if add else ndimage.maximum_filter(piece.values, 3)] = add
    return joined


def is_same_mask(first: Volume, second: Volume) -> bool:
    """Of two masks that are each cut to their bounds."""
    same_corner = np.allclose(first.grid.origin_lps_mm, second.grid.origin_lps_mm, atol=0.01, rtol=0)
    return same_corner and np.array_equal(first.values, second.values)
