"""Each vertex's place on the unfolded colon."""

import numpy as np
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree

from PolypCADLib.colon.skeleton import Skeleton
from PolypCADLib.kernels import in_parallel
from PolypCADLib.results.anatomy import Centreline, Surface
from PolypCADLib.results.places import index_at, project
from PolypCADLib.scans.volume import Volume

_LINK_MM = 12


def unfold(
    vertices: np.ndarray, triangles: np.ndarray, is_cap: np.ndarray, line: Centreline, skeleton: Skeleton
) -> Surface:
    """Give each vertex its distance from the anus and its angle.

    A vertex takes its first guess from the lumen that it faces, so the two sides of a shared wall stay apart.
    """
    node = _nodes_faced(vertices, triangles, skeleton.node_of_voxel)
    guess_mm = _nodes_along_mm(line, skeleton)[node]
    guess_mm[node < 0] = _nearest_along_mm(line, vertices[node < 0])
    parts = in_parallel(lambda start, stop: project(line, vertices[start:stop], guess_mm[start:stop]), len(vertices))
    along_mm, angle_rad = map(np.concatenate, zip(*parts, strict=True))

    passed = skeleton.node_of_voxel.at(line.points_lps_mm[line.radius_mm > 0], -1)
    is_stray = ~np.isin(skeleton.piece_of_node, [-1, *np.unique(skeleton.piece_of_node[passed[passed >= 0]])])
    return Surface(vertices, triangles, along_mm, angle_rad, is_cap, is_stray[node] & (node >= 0))


def _nodes_faced(vertices: np.ndarray, triangles: np.ndarray, node_of_voxel: Volume) -> np.ndarray:
    """The skeleton's node for the lumen in front of each vertex, or -1."""
    grid = node_of_voxel.grid
    index = ((vertices - grid.origin_lps_mm) @ (grid.axes.T / grid.spacing_mm) + 0.5).astype(np.float32)
    one_triangle = np.empty(len(vertices), np.intp)
    one_triangle[triangles] = np.arange(len(triangles))[:, None]
    first, second, third = (index.take(corner, axis=0) for corner in triangles.take(one_triangle, axis=0).T)
    inward = np.cross(second - first, third - first)
    inward *= np.float32(np.linalg.det(grid.axes)) / (np.sqrt(np.einsum("ij,ij->i", inward, inward))[:, None] + 1e-12)

    node = np.full(len(vertices), -1)
    missing = np.arange(len(vertices))
    for voxels in (1.5, 0.7, 2.5):
        probe = (index.take(missing, axis=0) + voxels * inward.take(missing, axis=0)).astype(np.intp)
        node[missing] = node_of_voxel.values.take(np.ravel_multi_index(tuple(probe.T), grid.shape, mode="clip"))
        missing = missing[node[missing] < 0]
    # In a crevice too thin for the coarse grid, the answer spreads over the mesh from the wall round it.
    lacking = triangles[(node < 0)[triangles] @ np.ones(3, bool)]
    for _ in range(8):
        around = node[lacking]
        np.maximum.at(node, lacking[around < 0], np.broadcast_to(around.max(axis=1)[:, None], around.shape)[around < 0])
        lacking = lacking[around.min(axis=1) < 0]
    return node


def _nodes_along_mm(line: Centreline, skeleton: Skeleton) -> np.ndarray:
    """A node off the path belongs where its branch leaves the path, though another loop may pass closer."""
    nodes, piece = skeleton.node_lps_mm, skeleton.piece_of_node
    along_mm = _nearest_along_mm(line, nodes)
    row = index_at(line, along_mm)
    passed = np.flatnonzero(np.linalg.norm(nodes - line.points_lps_mm[row], axis=1) < line.radius_mm[row])
    a, b = KDTree(nodes).query_pairs(_LINK_MM, output_type="ndarray").T
    costs = ((nodes[a] - nodes[b]) ** 2).sum(axis=1)  # squares keep to the short steps along a branch
    is_link = (piece[a] == piece[b]) & (piece[a] >= 0)
    links = csr_array((costs[is_link], (a[is_link], b[is_link])), shape=(len(nodes),) * 2)
    source = csgraph.dijkstra(links, False, passed, return_predecessors=True, min_only=True)[2]
    return along_mm[np.where(source < 0, np.arange(len(nodes)), source)]


def _nearest_along_mm(line: Centreline, points: np.ndarray) -> np.ndarray:
    """Where the path's lumen is nearest to each point."""
    centres, radius_mm = line.points_lps_mm[::5], line.radius_mm[::5]
    power = (centres**2).sum(axis=1) - radius_mm**2 / 2 + np.where(radius_mm > 0, 0, 20**2)  # bridges have no wall
    parts = np.array_split(points, len(points) // 4096 + 1)
    return line.along_mm[::5][np.concatenate([(power - 2 * part @ centres.T).argmin(axis=1) for part in parts])]
