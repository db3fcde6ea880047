"""The features by which cells are classified as colon. None is the density of contrast, which varies by patient."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from PolypCADLib.colon.blocks import TISSUE_HU, Blocks
from PolypCADLib.colon.cells import Cells
from PolypCADLib.colon.contents import Contents
from PolypCADLib.colon.levels import MIN_TAGGED_HU
from PolypCADLib.colon.morphology import dilate, erode
from PolypCADLib.results.findings import Point

Features = dict[str, np.ndarray]

CONFIDENT = 0.7
MIN_ANCHOR_ML = 8
WIDE_MM = 13
MAX_GAP_MM = 250.0


@dataclass(frozen=True, eq=False)
class CellShapes:
    """Measurements with one row per cell. Positions are in mm along the array's axes, and rise towards the head."""

    volume_ml: np.ndarray
    radius_mm: np.ndarray
    centers_mm: np.ndarray
    pelvic_floor_mm: np.ndarray
    """One point, which is NaN if the scan does not show it."""
    sums: Features
    """Counts and totals over each cell's blocks, which add up over a group of cells."""
    groups: Features
    """Each cell's connected component, under several definitions of an opening that joins two cells."""


def measure_cells(
    blocks: Blocks, contents: Contents, cells: Cells, headward: int, floor_lps_mm: Point | None
) -> CellShapes:
    index = np.flatnonzero(cells.labels)
    labels, depth_mm, hu = (image.ravel()[index] for image in (cells.labels, cells.depth_mm, blocks.mean_hu))
    rim = np.flatnonzero((cells.territories > 0) & (cells.labels == 0))

    def add_up(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(labels, values, cells.count).astype(float)

    def add_up_rim(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(cells.territories.ravel()[rim], values, cells.count).astype(float)

    is_content, is_contrast = cells.labels > 0, contents.contrast.ravel()[index]
    is_surface, rim_hu = depth_mm < 1.05 * blocks.grid.spacing_mm.max(), blocks.mean_hu.ravel()[rim]
    clefts, gas_clefts = (erode(dilate(mask, 2), 2).ravel()[rim] for mask in (is_content, contents.gas))
    sums = {
        "blocks": add_up(),
        "gas": add_up(contents.gas.ravel()[index]),
        "level": add_up(contents.level.ravel()[index]),
        "surface": add_up(is_surface),
        "depth": add_up(depth_mm),
        "contrast": add_up(is_contrast),
        "contrast_hu": add_up(is_contrast * (hu - TISSUE_HU)),
        "contrast_hu2": add_up(is_contrast * (hu - float(TISSUE_HU)) ** 2),
        "rim": add_up_rim(),
        "rim_cleft": add_up_rim(clefts),
        "rim_tissue_cleft": add_up_rim(clefts & (rim_hu < MIN_TAGGED_HU)),
        "rim_gas_cleft": add_up_rim(gas_clefts),
        "rim_thick_fold": add_up_rim(gas_clefts & (rim_hu > -250)),
        "rim_fat": add_up_rim((rim_hu > -150) & (rim_hu < -30) & (blocks.lowest_hu.ravel()[rim] > -400)),
        "rim_gas": add_up_rim(rim_hu < -400),
        "rim_contrast_hu": add_up_rim(np.maximum(blocks.highest_hu.ravel()[rim] - TISSUE_HU, 0)),
        "cut": add_up(dilate(~blocks.scanned, 2).ravel()[index]),
    }
    radius_mm = np.zeros(cells.count, np.float32)
    np.maximum.at(radius_mm, labels, depth_mm)
    positions = np.unravel_index(index, cells.labels.shape)
    centers = np.column_stack([add_up(axis) for axis in positions]) / np.maximum(sums["blocks"], 1)[:, None]
    narrower_mm, wider_mm = np.sort(radius_mm[cells.pairs], axis=1).T
    neck_mm = cells.neck_mm
    openings = {
        "cell": neck_mm < 0,
        "any": neck_mm > 0,
        "4mm": neck_mm > 3.7,
        "7mm": neck_mm > 6.5,
        "even": (neck_mm > 0.33 * wider_mm) & (neck_mm > 0.45 * narrower_mm),
    }
    groups = {name: cells.group(is_joined) for name, is_joined in openings.items()}
    groups["loose"] = _group_loosely(blocks, contents, cells, index)
    to_mm = blocks.grid.spacing_mm * [headward, 1, 1]
    floor_mm = blocks.grid.to_index(floor_lps_mm or np.full(3, np.nan)) * to_mm
    return CellShapes(sums["blocks"] * blocks.block_ml, radius_mm, centers * to_mm, floor_mm, sums, groups)


def _group_loosely(blocks: Blocks, contents: Contents, cells: Cells, index: np.ndarray) -> np.ndarray:
    """Also join cells through a narrow channel or a meniscus, though a very thin wall may pass for either."""
    is_open = (cells.labels > 0) | ((blocks.mean_hu < -720) & (blocks.lowest_hu < -900) & (cells.territories > 0))
    for floor in contents.floors[:1]:
        faces = floor.faces.where((floor.gentle_side_count >= 2) & floor.faces.read(contents.contrast, 2))
        is_open.ravel()[faces.flat_index(1)] = True
    components = np.zeros(cells.count, int)
    components[cells.labels.ravel()[index]] = ndimage.label(is_open)[0].ravel()[index]
    return np.unique(components, return_inverse=True)[1]


def compute_shape_features(cells: Cells, shapes: CellShapes) -> Features:
    """Describe each cell, and each component that it belongs to, by width, size, folds and contents."""
    gas_ml = shapes.volume_ml * shapes.sums["gas"] / np.maximum(shapes.sums["blocks"], 1)
    usual_radius_mm = np.sum(shapes.radius_mm * gas_ml) / max(gas_ml.sum(), 1e-6)
    from_floor_mm = shapes.centers_mm - shapes.pelvic_floor_mm
    features = {
        "usual_radius_mm": np.full(cells.count, usual_radius_mm),
        "above_floor_mm": from_floor_mm[:, 0],
        "beside_floor_mm": np.hypot(from_floor_mm[:, 1], from_floor_mm[:, 2]),
    }
    for name, group in shapes.groups.items():
        total = {key: _sum_by_group(group, values) for key, values in shapes.sums.items()}
        size, rim, contrast = (np.maximum(total[key], 1) for key in ("blocks", "rim", "contrast"))
        radius_mm, contrast_hu = (
            mean_by_group(group, shapes.radius_mm, shapes),
            np.maximum(total["contrast_hu"] / contrast, 1),
        )
        offsets_mm = shapes.centers_mm - np.column_stack(
            [mean_by_group(group, axis, shapes) for axis in shapes.centers_mm.T]
        )
        is_border, is_open = (np.diff(group[cells.pairs]) != 0).repeat(2, axis=1), (cells.neck_mm > 0)[:, None]
        is_inner = ~is_border & is_open
        inner_mm2 = np.maximum(_sum_contacts(cells, group, is_inner), 1e-3)
        constriction = cells.neck_mm / shapes.radius_mm[cells.pairs].min(axis=1)
        measured = {
            "volume_ml": _sum_by_group(group, shapes.volume_ml),
            "max_radius_mm": _max_by_group(group, shapes.radius_mm),
            "mean_radius_mm": radius_mm,
            "relative_radius": radius_mm / max(usual_radius_mm, 1),
            "spread_mm": np.sqrt(mean_by_group(group, (offsets_mm**2).sum(axis=1), shapes)),
            "floor_distance_mm": -_max_by_group(group, -np.linalg.norm(from_floor_mm, axis=1)),
            "depth_ratio": total["depth"] / size / np.maximum(radius_mm, 1),
            "gas_fraction": total["gas"] / size,
            "level_fraction": total["level"] / size ** (2 / 3),
            "cleft_fraction": total["rim_cleft"] / rim,
            "rim_gas_fraction": total["rim_gas"] / rim,
            "cortex_ratio": total["rim_contrast_hu"] / rim / contrast_hu * (total["gas"] < 0.2 * size),
            "contrast_variation": np.maximum(total["contrast_hu2"] / contrast / contrast_hu**2 - 1, 0),
            "walled_fraction": _sum_contacts(cells, group, is_border & ~is_open) / rim,
            "self_contact_fraction": _sum_contacts(cells, group, ~is_border & ~is_open) / rim,
            "inner_contact_fraction": inner_mm2 / rim,
            "inner_contact_hu": _sum_contacts(cells, group, is_inner * np.minimum(cells.contact_hu, 0)[:, None])
            / inner_mm2,
            "constriction": _sum_contacts(cells, group, is_inner * constriction[:, None]) / inner_mm2,
            "outer_neck_mm": _max_contact(cells, group, is_border * cells.neck_mm[:, None]),
            "outer_radius_mm": _max_contact(
                cells, group, (is_border & is_open) * shapes.radius_mm[cells.pairs[:, ::-1]]
            ),
            "elongation": _sum_by_group(group, shapes.volume_ml) * 1000 / np.maximum(radius_mm, 1) ** 3,
            "gas_cleft_fraction": total["rim_gas_cleft"] / rim,
            "thick_fold_fraction": total["rim_thick_fold"] / np.maximum(total["rim_gas_cleft"], 1),
            "fat_fraction": total["rim_fat"] / rim,
        }
        features |= {f"{name}.{key}": values for key, values in measured.items()}
    return features


def compute_context_features(cells: Cells, shapes: CellShapes, probability: np.ndarray) -> Features:
    """Describe how each cell relates to the anchors: the components that are colon by their shape alone.

    Relative to the wide anchors alone, narrow colon lies on the way from one to the next, and the ileum is a dead end.
    """
    is_colon = probability > CONFIDENT
    is_wide = (
        is_colon
        & (_max_by_group(shapes.groups["4mm"], shapes.radius_mm) > WIDE_MM)
        & (shapes.radius_mm > 0.75 * WIDE_MM)
    )
    wide = _relate_to_anchors(cells, shapes, probability, is_wide, ("4mm", "rest"))
    features = _relate_to_anchors(cells, shapes, probability, is_colon, ("cell", "even", "any", "loose", "rest"))
    return features | {f"wide.{name}": values for name, values in wide.items()}


def _relate_to_anchors(
    cells: Cells, shapes: CellShapes, probability: np.ndarray, is_colon: np.ndarray, group_names: tuple[str, ...]
) -> Features:
    component = cells.group((cells.neck_mm > 0) & is_colon[cells.pairs].all(axis=1))
    is_anchor = is_colon & (_sum_by_group(component, shapes.volume_ml) >= MIN_ANCHOR_ML)
    is_anchor[np.argmax(probability * shapes.volume_ml)] = True
    anchor_ends, length_mm = _find_ends(cells, shapes, component)
    ends = np.unique(anchor_ends[is_anchor])
    low_mm, high_mm = shapes.centers_mm[is_anchor].min(axis=0), shapes.centers_mm[is_anchor].max(axis=0)
    offsets_mm = shapes.centers_mm - (low_mm + high_mm) / 2
    features = {
        "anchor_length_mm": np.full(cells.count, length_mm[ends].sum() / 2),
        "above_bottom_mm": shapes.centers_mm[:, 0] - low_mm[0],
        "below_top_mm": high_mm[0] - shapes.centers_mm[:, 0],
        "off_axis_mm": np.hypot(offsets_mm[:, 1], offsets_mm[:, 2]),
        "anchor_distance_mm": KDTree(shapes.centers_mm[is_anchor]).query(shapes.centers_mm)[0],
    }
    other = cells.pairs[:, ::-1]
    groups = shapes.groups | {"rest": cells.group((cells.neck_mm > 0) & (np.diff(is_anchor[cells.pairs])[:, 0] == 0))}
    routes = _measure_routes(cells, shapes, probability, ends, component, is_anchor)
    features |= routes
    for name in group_names:
        group = groups[name]
        is_border = (np.diff(group[cells.pairs]) != 0).repeat(2, axis=1)
        is_open, area = (
            is_border & (cells.neck_mm > 0)[:, None],
            np.maximum(_sum_by_group(group, shapes.sums["blocks"]), 1),
        )
        measured = {
            "probability": mean_by_group(group, probability, shapes),
            "anchor_neck_mm": _max_contact(cells, group, is_open * is_anchor[other] * cells.neck_mm[:, None]),
            "anchor_radius_mm": _max_contact(cells, group, is_open * is_anchor[other] * shapes.radius_mm[other]),
            "colon_contact": _sum_contacts(cells, group, is_border * probability[other]) / area ** (2 / 3),
            "other_contact": _sum_contacts(cells, group, is_border * (1 - probability[other])) / area ** (2 / 3),
            "is_cut": _max_by_group(group, shapes.sums["cut"]) > 0,
        }
        if name == "rest":
            measured["opening_count"] = _sum_by_group(
                group, np.bincount(cells.pairs[is_open & is_anchor[other]], minlength=cells.count)
            )
            measured["opening_spread_mm"] = _measure_opening_spread(cells, shapes, group, is_open & is_anchor[other])
            measured["max_radius_mm"] = _max_by_group(group, shapes.radius_mm)
        if name != "cell":
            measured |= _measure_gaps(cells, shapes, group, ends, component)
            measured |= {key: mean_by_group(group, routes[key], shapes) for key in ("route_excess_mm", "route_ratio")}
            measured["below_top_mm"] = mean_by_group(group, features["below_top_mm"], shapes)
            measured["volume_ml"] = _sum_by_group(group, shapes.volume_ml)
        features |= {f"{name}.context.{key}": values for key, values in measured.items()}
    return features


def _measure_opening_spread(cells: Cells, shapes: CellShapes, group: np.ndarray, is_opening: np.ndarray) -> np.ndarray:
    """Return how far apart each group's openings to the anchors lie. A dead end has them all in one place."""
    weights = np.bincount(cells.pairs[is_opening], minlength=cells.count)
    total = np.maximum(_sum_by_group(group, weights), 1)
    variance = [
        _sum_by_group(group, weights * axis**2) / total - (_sum_by_group(group, weights * axis) / total) ** 2
        for axis in shapes.centers_mm.T
    ]
    return np.sqrt(np.maximum(np.sum(variance, axis=0), 0))


def _measure_routes(
    cells: Cells,
    shapes: CellShapes,
    probability: np.ndarray,
    ends: np.ndarray,
    component: np.ndarray,
    is_anchor: np.ndarray,
) -> Features:
    """Measure how far each cell lies from the cheapest route between the `ends` of two anchors other than its own."""
    nodes = np.flatnonzero((probability > 0.01) & (shapes.volume_ml > 0) | np.isin(np.arange(cells.count), ends))
    centers_mm, radius_mm = shapes.centers_mm[nodes], shapes.radius_mm[nodes]
    distance_mm = np.linalg.norm(centers_mm[:, None] - centers_mm, axis=-1)
    gap_mm = np.maximum(distance_mm - radius_mm - radius_mm[:, None], 0)
    travel_mm = (distance_mm - gap_mm) * (0.6 - 0.25 * (probability[nodes] + probability[nodes, None]))
    is_open = cells.build_graph(cells.neck_mm).tocsr()[nodes][:, nodes].toarray() > 0
    cost_mm = travel_mm + np.where(is_open | is_open.T, 0.3 * gap_mm, 8 + gap_mm * (1 + gap_mm / 100))
    is_end = np.isin(nodes, ends)
    is_side = is_anchor[nodes] & ~is_end  # a route leaves an anchor at its end, or through an opening
    cost_mm += 40 * (is_side ^ is_side[:, None]) * ~(is_open | is_open.T)
    graph = coo_array(np.where((cost_mm < 90) | is_end | is_end[:, None], cost_mm, 0))
    to_ends_mm = np.full((cells.count, len(ends)), 4 * MAX_GAP_MM)
    to_ends_mm[nodes] = csgraph.dijkstra(graph, indices=np.flatnonzero(is_end)).T
    between_mm = np.where(component[ends, None] == component[ends], 8 * MAX_GAP_MM, to_ends_mm[ends])
    to_ends_mm[component[:, None] == component[ends]] = 4 * MAX_GAP_MM
    first = to_ends_mm.argmin(axis=1)
    first_mm = to_ends_mm.min(axis=1)
    onward_mm = np.where(component[ends][first, None] == component[ends], 4 * MAX_GAP_MM, to_ends_mm)
    through_mm, shortest_mm = first_mm + onward_mm.min(axis=1), between_mm.min(axis=1)[first]
    return {
        "route_start_mm": first_mm,
        "route_length_mm": through_mm,
        "route_excess_mm": np.where(through_mm < 4 * MAX_GAP_MM, through_mm - shortest_mm, 4 * MAX_GAP_MM),
        "route_ratio": np.where(through_mm < 4 * MAX_GAP_MM, (through_mm + 10) / (shortest_mm + 10), 50),
        "end_partner_mm": shortest_mm,
        "end_radius_mm": shapes.radius_mm[ends][first],
        "end_height_mm": shapes.centers_mm[ends, 0][first] - shapes.centers_mm[ends, 0].min(),
    }


def _measure_gaps(
    cells: Cells, shapes: CellShapes, group: np.ndarray, anchor_ends: np.ndarray, component: np.ndarray
) -> Features:
    """Measure from each group's two ends to the ends of other anchors. Only ends count: bowel touches everywhere."""
    own_ends, length_mm = _find_ends(cells, shapes, group)
    centers_mm, radius_mm = shapes.centers_mm, shapes.radius_mm
    gaps_mm = np.linalg.norm(centers_mm[:, None] - centers_mm[anchor_ends], axis=-1) - radius_mm[anchor_ends]
    gaps_mm = np.where(group[:, None] == group[anchor_ends], MAX_GAP_MM, np.minimum(gaps_mm, MAX_GAP_MM))
    first_mm, second_mm = gaps_mm[own_ends[:, 0]], gaps_mm[own_ends[:, 1]]
    # The shortest way from one anchor, through the group, to another.
    direct_mm = np.linalg.norm(centers_mm[anchor_ends, None] - centers_mm[anchor_ends], axis=-1)
    is_same = component[anchor_ends, None] == component[anchor_ends]
    through_mm = (first_mm[:, :, None] + second_mm[:, None] + 2 * MAX_GAP_MM * is_same).reshape(cells.count, -1)
    best = through_mm.argmin(axis=1)
    bridge_mm = np.minimum(through_mm.min(axis=1), 2 * MAX_GAP_MM)
    nearest_mm = np.sort([first_mm.min(axis=1), second_mm.min(axis=1)], axis=0)
    return {
        "length_mm": length_mm,
        "near_gap_mm": nearest_mm[0],
        "far_gap_mm": nearest_mm[1],
        "bridge_mm": bridge_mm,
        "saving_mm": direct_mm.ravel()[best] - bridge_mm,
    }


def _find_ends(cells: Cells, shapes: CellShapes, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each cell, the two cells of its group that lie farthest apart in the graph, and their distance."""
    step_mm = np.linalg.norm(np.diff(shapes.centers_mm[cells.pairs], axis=1)[:, 0], axis=1) + 1e-3
    graph = cells.build_graph(step_mm * (cells.neck_mm > 0) * (np.diff(group[cells.pairs])[:, 0] == 0)).tocsr()
    ends = [_argmax_by_group(group, shapes.radius_mm)]
    for _ in range(2):
        distance_mm = csgraph.dijkstra(graph, directed=False, indices=ends[-1], min_only=True)
        ends.append(_argmax_by_group(group, distance_mm))
    return np.column_stack(ends[1:])[group], _max_by_group(group, distance_mm)


def _argmax_by_group(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each group's largest value."""
    return np.lexsort((values, group))[np.cumsum(np.bincount(group)) - 1]


def _max_by_group(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values[_argmax_by_group(group, values)][group]


def _sum_by_group(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(group, values)[group]


def mean_by_group(group: np.ndarray, values: np.ndarray, shapes: CellShapes) -> np.ndarray:
    return _sum_by_group(group, values * shapes.volume_ml) / np.maximum(_sum_by_group(group, shapes.volume_ml), 1e-6)


def _sum_contacts(cells: Cells, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add up each group's contact areas. `weights` has one row per pair, and a column for both sides or for each."""
    areas_mm2 = np.broadcast_to(weights * cells.contact_mm2[:, None], cells.pairs.shape)
    return _sum_by_group(group, np.bincount(cells.pairs.ravel(), areas_mm2.ravel(), cells.count))


def _max_contact(cells: Cells, group: np.ndarray, values: np.ndarray) -> np.ndarray:
    largest = np.zeros(cells.count)
    np.maximum.at(largest, cells.pairs.ravel(), values.ravel())
    return _max_by_group(group, largest)
