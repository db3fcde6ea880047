"""Neighbourhoods, hysteresis and labelling on the few voxels that can be polyp."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from PolypCADLib.kernels import kernel
from PolypCADLib.scans.volume import Grid

NEIGHBOURS = 26


@dataclass(frozen=True, eq=False)
class Voxels:
    """A set of voxels that keeps off its grid's border."""

    grid: Grid
    flat_index: np.ndarray
    """In rising order."""

    @cached_property
    def points(self) -> np.ndarray:
        return self.grid.to_lps(np.column_stack(np.unravel_index(self.flat_index, self.grid.shape)))

    @cached_property
    def links(self) -> sparse.csr_array:
        """A one for each pair of touching voxels, in the row of the earlier."""
        _, rows, columns = self.grid.shape
        steps = np.array(list(product((-1, 0, 1), repeat=3))) @ [rows * columns, columns, 1]
        starts, later = _link(self.flat_index, steps[steps > 0])
        return sparse.csr_array((np.ones(len(later), np.float32), later, starts), shape=(len(self.flat_index),) * 2)

    def neighbour_sum(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32)
        return self.links @ values + self.links.T @ values

    def peaks(self, values: np.ndarray) -> np.ndarray:
        """Which voxels have no higher neighbour. Of two equal neighbours the earlier wins."""
        return _peaks(self.links.indptr, self.links.indices, values.astype(float))


def hysteresis(voxels: Voxels, values: np.ndarray, low: float, high: float, least_mm3: float) -> np.ndarray:
    """Number, from 1, the connected regions of at least `low` that reach `high` and are large enough. The rest is 0."""
    weak = np.flatnonzero(values >= low)
    count, region = connected_components(Voxels(voxels.grid, voxels.flat_index[weak]).links, directed=False)
    keep = np.bincount(region, values[weak] >= high, count) > 0
    keep &= np.bincount(region, minlength=count) * voxels.grid.voxel_mm3 >= least_mm3
    labels = np.zeros(len(values), int)
    labels[weak] = (np.cumsum(keep) * keep)[region]
    return labels


@kernel
def _link(index: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, later = np.zeros(len(index) + 1, np.int32), np.empty(len(index) * len(steps), np.int32)
    cursors, count = np.zeros(len(steps), np.int64), 0
    for n in range(len(index)):
        for s in range(len(steps)):
            wanted, at = index[n] + steps[s], cursors[s]
            while at < len(index) - 1 and index[at] < wanted:
                at += 1
            cursors[s], later[count] = at, at
            count += index[at] == wanted
        starts[n + 1] = count
    return starts, later[:count]


@kernel
def _peaks(starts: np.ndarray, later: np.ndarray, values: np.ndarray) -> np.ndarray:
    peak = np.ones(len(values), np.bool_)
    for n in range(len(values)):
        for link in range(starts[n], starts[n + 1]):
            peak[n if values[later[link]] > values[n] else later[link]] = False
    return peak
