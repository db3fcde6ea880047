"""A watershed of the bowel's contents into cells about as long as they are wide, and the graph that joins them."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csgraph

from PolypCADLib.colon.blocks import Blocks
from PolypCADLib.colon.contents import Contents
from PolypCADLib.colon.morphology import by_label, depth_inside, grow
from PolypCADLib.kernels import kernel

MIN_CELL_ML = 0.12
RIM_BLOCKS = 2
_MIN_SADDLE_RATIO = 0.85
"""Two basins are one cell if the neck between them has this fraction of the narrower one's radius."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Cell 0 is the background."""

    count: int
    labels: np.ndarray
    """The cell of each block of the contents."""
    territories: np.ndarray
    """The same, grown by RIM_BLOCKS into the partial volume and the walls around the contents."""
    depth_mm: np.ndarray
    """The distance transform of the contents."""
    pairs: np.ndarray
    """Shape (edge count, 2): cells whose territories touch."""
    contact_mm2: np.ndarray
    contact_hu: np.ndarray
    """The mean HU at each pair's contact, which rises with the thickness of a wall or a fold between gas."""
    neck_mm: np.ndarray
    """For each pair, the radius of the widest opening between them. It is 0 where a wall separates them."""

    def group(self, is_joined: np.ndarray) -> np.ndarray:
        """Return each cell's connected component, given which of the pairs are joined."""
        return csgraph.connected_components(self.build_graph(is_joined), directed=False)[1]

    def build_graph(self, weights: np.ndarray) -> coo_array:
        """Return the adjacency matrix of the pairs whose weight is not 0."""
        first, second = self.pairs[weights != 0].T
        return coo_array((weights[weights != 0].astype(float), (first, second)), shape=(self.count, self.count))


def find_cells(blocks: Blocks, contents: Contents) -> Cells:
    mask, spacing_mm = contents.gas | contents.contrast | contents.level, blocks.grid.spacing_mm
    mask[[0, -1]] = mask[:, [0, -1]] = mask[:, :, [0, -1]] = False  # the kernels check no bounds
    depth_mm = depth_inside(mask, spacing_mm)
    inside = np.flatnonzero(mask)
    order = inside[np.argsort((depth_mm.ravel()[inside] * -16).astype(np.int16), kind="stable")]
    labels = np.zeros(mask.shape, np.int32)
    _flood_basins(depth_mm, order, spacing_mm, labels)
    is_large = np.bincount(labels.ravel()[inside], minlength=1) * blocks.block_ml >= MIN_CELL_ML
    labels = grow(by_label((np.cumsum(is_large) * is_large).astype(np.int32), labels), mask)
    territories = grow(labels.copy(), blocks.scanned, RIM_BLOCKS)

    count = int(is_large.sum()) + 1
    contacts = _list_contacts(territories, depth_mm, blocks.mean_hu)
    keys, edge = np.unique(contacts[:, 0].astype(np.int64) * count + contacts[:, 1].astype(int), return_inverse=True)
    neck_mm = np.zeros(len(keys))
    np.maximum.at(neck_mm, edge, contacts[:, 2])
    contact_mm2 = np.bincount(edge) * blocks.grid.voxel_mm3 ** (2 / 3)
    contact_hu = np.bincount(edge, contacts[:, 3]) / np.bincount(edge)
    pairs = np.column_stack(np.divmod(keys, count))
    return Cells(count, labels, territories, depth_mm, pairs, contact_mm2, contact_hu, neck_mm)


@kernel
def _find_root(parent: np.ndarray, basin: int) -> int:
    while parent[basin] != basin:
        parent[basin] = parent[parent[basin]]
        basin = parent[basin]
    return basin


@kernel
def _flood_basins(depth: np.ndarray, order: np.ndarray, spacing: np.ndarray, labels: np.ndarray) -> None:
    """Label the blocks of `order`, deepest first. A basin ends at a neck, or about two radii from its peak."""
    rows, columns = depth.shape[1:]
    flat, flat_depth, strides = labels.reshape(-1), depth.reshape(-1), (1, columns, rows * columns)
    parent, peaks, count = np.arange(len(order) + 1), np.empty((len(order) + 1, 4), np.float32), 0
    for here in order:
        z, y, x = here // strides[2] * spacing[0], here // columns % rows * spacing[1], here % columns * spacing[2]
        own, own_depth = 0, 0.0
        for side in range(6):
            other = here + strides[side >> 1] * (2 * (side & 1) - 1)
            if flat[other] and flat_depth[other] > own_depth:
                own, own_depth = _find_root(parent, flat[other]), flat_depth[other]
        if own:
            squared_mm2 = (peaks[own, 0] - z) ** 2 + (peaks[own, 1] - y) ** 2 + (peaks[own, 2] - x) ** 2
            own = own if squared_mm2 < (1.7 * peaks[own, 3] + 12) ** 2 else 0
        if not own:
            own = count = count + 1
            peaks[own, 0], peaks[own, 1], peaks[own, 2], peaks[own, 3] = z, y, x, flat_depth[here]
        flat[here] = own
        for side in range(6):
            other = _find_root(parent, flat[here + strides[side >> 1] * (2 * (side & 1) - 1)])
            deep, shallow = min(own, other), max(own, other)
            if deep and deep != shallow and flat_depth[here] >= _MIN_SADDLE_RATIO * peaks[shallow, 3]:
                squared_mm2 = 0.0
                for axis in range(3):
                    squared_mm2 += (peaks[deep, axis] - peaks[shallow, axis]) ** 2
                if squared_mm2 < (peaks[deep, 3] + 10) ** 2:
                    parent[shallow] = own = deep
    for here in order:
        flat[here] = _find_root(parent, flat[here])


@kernel
def _list_contacts(territories: np.ndarray, depth: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """Return the two labels, the smaller depth and the higher HU at every face between two territories."""
    contacts, count = np.empty((3 * np.count_nonzero(territories), 4), np.float32), 0
    for i in range(territories.shape[0] - 1):
        for j in range(territories.shape[1] - 1):
            for k in range(territories.shape[2] - 1):
                own = territories[i, j, k]
                for axis in range(3 if own else 0):
                    beside = i + (axis == 0), j + (axis == 1), k + (axis == 2)
                    other = territories[beside]
                    if other and other != own:
                        contacts[count, 0], contacts[count, 1] = min(own, other), max(own, other)
                        contacts[count, 2] = min(depth[i, j, k], depth[beside])
                        contacts[count, 3] = max(hu[i, j, k], hu[beside])
                        count += 1
    return contacts[:count]
