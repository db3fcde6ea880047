"""The order in which the path runs through the skeleton's stretches, and the bridges between them.

A route earns for the colon that it runs through, and pays for gaps and sharp turns. So it goes round a loop that
touches itself, and leaves out a stomach or small bowel that it could reach only by a detour. The atlas of the segments
judges the few best routes.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from PolypCADLib.colon.colon import Colon
from PolypCADLib.colon.curves import arc, distances_along
from PolypCADLib.colon.route_collapse import follow_collapse
from PolypCADLib.colon.route_search import BUBBLE_WORTH, Order, Prices, best_order
from PolypCADLib.colon.segments import MAX_START_MM, fit_segments
from PolypCADLib.colon.skeleton import Stretch, nearest_stretch
from PolypCADLib.results.anatomy import Landmarks
from PolypCADLib.results.findings import Point
from PolypCADLib.results.places import dot, unit
from PolypCADLib.scans.scan import UNSCANNED_HU

# Scores are in millimetres of well-distended colon.
GAP_COST_PER_MM = 1.2
UNSCANNED_COST_PER_MM = 0.4
BRIDGE_COST = 15
LEAVING_COST = 60
"""For a bridge that starts where the lumen itself goes on."""
TURN_COST = 15
PIECE_WORTH = 35
"""For a whole piece of the lumen, since the segmentation has already judged it to be colon."""
RECTUM_WORTH = 200
"""For starting low, in a short stretch. Without it the sigmoid passes for a rectum that a collapse cut off."""
_RECTUM_MM = 70
ATLAS_WEIGHT = 22
READER_WEIGHT = 1e5

MOST_STRETCHES = 32
_LEAST_WORTH = 6
"""Less is a speck, or the air in the rectal tube."""


@dataclass(frozen=True, eq=False)
class _Entry:
    """A stretch as it is entered from one of its ends. Entries 2i and 2i + 1 are the two ends of stretch i."""

    stretch: Stretch
    joint: int
    """The first point to keep when the path comes from a stretch that meets this end."""
    core: int
    """The first point to keep otherwise: those before it only climb from the wall to the middle of the lumen."""
    heading: np.ndarray
    """Into the stretch, and zero if it is only a bubble."""
    cut: np.ndarray | None
    """The way from the core to unscanned space, if this end was cut off by the edge of the scan or of a gap."""

    @property
    def point(self) -> np.ndarray:
        return self.stretch.points_lps_mm[self.core]

    @property
    def radius_mm(self) -> float:
        return float(self.stretch.radius_mm[self.core])

    @property
    def node(self) -> int:
        return int(self.stretch.nodes[0])


@dataclass(frozen=True, eq=False)
class Route:
    """A rough path from the anus to the cecum."""

    points_lps_mm: np.ndarray
    radius_mm: np.ndarray
    """0 on a bridge."""


def find_route(colon: Colon, stretches: list[Stretch], landmarks: Landmarks) -> Route:
    """The best route that obeys the reader's landmarks."""
    clicks = [nearest_stretch(stretches, np.array(point)) for point in landmarks.piece_order_lps_mm]
    ordered = list(dict.fromkeys(stretch for stretch, _ in clicks))
    ends = [point for point in (landmarks.anus_lps_mm, landmarks.cecum_lps_mm) if point is not None]
    at_ends = [nearest_stretch(stretches, np.array(point))[0] for point in ends]
    by_worth = sorted(range(len(stretches)), key=lambda each: -_worth(stretches[each]))
    by_worth[1:] = [each for each in by_worth[1:] if _worth(stretches[each]) > _LEAST_WORTH]
    kept = list(dict.fromkeys([*ordered, *at_ends, *by_worth[:MOST_STRETCHES]]))[:63]  # a route's set is an int64
    entries = [_enter(colon, stretches[each][::way]) for each in kept for way in (1, -1)]

    worth = _entry_worths(entries)
    for place, stretch in enumerate(ordered[:63]):
        first, *_, last = [at for each, at in clicks if each == stretch] * 2
        worth[2 * place : 2 * place + 2] += READER_WEIGHT * np.array([first <= last, first >= last])

    is_anus, is_cecum = (_ends_at(entries, point) for point in (landmarks.anus_lps_mm, landmarks.cecum_lps_mm))
    # A reader who names the pieces wants no detour to others.
    link_cost = _link_costs(colon, entries) * (3 if len(ordered) > 1 else 1)
    link_cost += READER_WEIGHT * np.logical_or.outer(is_anus | is_cecum, is_anus | is_cecum)

    by_height = np.argsort([entry.point[2] for entry in entries], kind="stable")
    large = by_height[worth[by_height] > 2 * BUBBLE_WORTH]
    # The highest end serves an image that is upside down.
    likely_starts = np.unique([*by_height[:2], *large[:4], *large[-1:], *range(2 if ordered else 0)])
    height_mm = np.array([entry.point[2] for entry in entries])
    lowness = np.clip(1 - (height_mm - height_mm[[*large, *by_height][0]]) / _RECTUM_MM, 0, 1)
    start_worth = lowness * np.clip(2 * RECTUM_WORTH - worth, 0, RECTUM_WORTH)
    floor = None if landmarks.anus_lps_mm else colon.pelvic_floor_lps_mm
    if floor:
        floor_mm = np.linalg.norm([entry.stretch.points_lps_mm[0] for entry in entries] - np.array(floor), axis=1)
        likely_starts = np.union1d(likely_starts, np.argsort(floor_mm)[:4])
        # Far from the floor, a low end is no likelier to be the distal one: it may be the cecum.
        missing_cost = RECTUM_WORTH + GAP_COST_PER_MM * np.minimum(floor_mm - MAX_START_MM, _RECTUM_MM / 2)
        start_worth = np.where(floor_mm > MAX_START_MM, -missing_cost, start_worth)
    prices = Prices(worth, link_cost, start_worth + READER_WEIGHT * is_anus, READER_WEIGHT * (1.0 * is_cecum - is_anus))

    def likeness(order: Order) -> float:
        route = _join(entries, order, _rough_bridge)
        return (
            ATLAS_WEIGHT * fit_segments(route.points_lps_mm, route.radius_mm, count=64, pelvic_floor_lps_mm=floor).score
        )

    order = best_order(prices, np.flatnonzero(is_anus) if is_anus.any() else likely_starts, len(ordered), likeness)
    return _join(entries, order, partial(_traced_bridge, colon))


def _entry_worths(entries: list[_Entry]) -> np.ndarray:
    worth = np.array([_worth(entry.stretch[_kept_part(entries, each)]) for each, entry in enumerate(entries)])
    uses = Counter(entry.node for entry in entries)
    top_mm = max(entry.point[2] for entry in entries)
    for each, entry in enumerate(entries):
        if uses[entry.node] == uses[entries[each ^ 1].node] == 1:
            is_like_stomach = entry.stretch.radius_mm.max() > 16 and worth[each] < 200 and entry.point[2] > top_mm - 100
            worth[each] += -worth[each] / 2 if is_like_stomach else PIECE_WORTH * min(entry.radius_mm / 10, 1) ** 2
    return worth


def _worth(stretch: Stretch) -> float:
    """Its length, less where it is as narrow as small bowel."""
    steps_mm = np.diff(distances_along(stretch.points_lps_mm), prepend=-stretch.radius_mm[0])
    return float(steps_mm @ np.clip(stretch.radius_mm / 10, 0.4, 1.2))


def _enter(colon: Colon, stretch: Stretch) -> _Entry:
    points, radius_mm = stretch.points_lps_mm, stretch.radius_mm
    along_mm = distances_along(points)
    from_tip_mm = np.linalg.norm(points - points[0], axis=1)
    joint = min(int(np.searchsorted(along_mm, 0.8 * radius_mm[0])), (len(points) - 1) // 2)
    is_cap = (from_tip_mm < 2 * radius_mm + 5) & (along_mm < 3 * radius_mm + 5)  # and not a long taper
    core = int(np.argmax(np.where(is_cap, radius_mm - 0.25 * from_tip_mm, 0)))
    ahead = min(int(np.searchsorted(along_mm, along_mm[core] + max(20, 1.5 * radius_mm[core]))), len(points) - 1)
    is_bubble = along_mm[ahead] - along_mm[core] < 10
    heading = np.zeros(3) if is_bubble else unit(points[ahead] - points[core])
    return _Entry(stretch, joint, core, heading, _way_to_unscanned(colon, points[core], radius_mm[core]))


def _way_to_unscanned(colon: Colon, point: np.ndarray, radius_mm: float) -> np.ndarray | None:
    """The shortest way along an axis of the scan that leaves it through lumen, and goes on for a few millimetres."""
    directions = np.vstack([colon.ct.grid.axes, -colon.ct.grid.axes])
    ways = np.arange(2 * radius_mm + 15)[:, None, None] * directions
    is_unscanned = colon.cleansed.at(point + ways, UNSCANNED_HU) == UNSCANNED_HU
    wall_mm = np.cumsum((colon.lumen.at(point + ways) == 0) & ~is_unscanned, axis=0)
    found = np.argwhere(is_unscanned & (wall_mm <= 3))
    return (found[0, 0] + 4) * directions[found[0, 1]] if len(found) else None


def _kept_part(entries: list[_Entry], entry: int, joined: tuple[bool, bool] = (False, False)) -> slice:
    start, stop = (entries[entry ^ end].joint if joined[end] else entries[entry ^ end].core for end in (0, 1))
    return slice(start, max(len(entries[entry].stretch.nodes) - stop, start + 1))


def _ends_at(entries: list[_Entry], point: Point | None) -> np.ndarray:
    """Which ends lie at a landmark, where the skeleton was cut."""
    if point is None:
        return np.zeros(len(entries), bool)
    stretch, at = nearest_stretch([entry.stretch for entry in entries], np.array(point))
    nodes = entries[stretch].stretch.nodes
    return np.array([entry.node == nodes[0 if 2 * at < len(nodes) else -1] for entry in entries])


def _link_costs(colon: Colon, entries: list[_Entry]) -> np.ndarray:
    """The cost of leaving by one end (the row) and entering by another."""
    points, heading = np.array([each.point for each in entries]), np.array([each.heading for each in entries])
    nodes = np.array([each.node for each in entries])
    cuts = np.array([np.zeros(3) if each.cut is None else each.cut for each in entries])
    both_cut = np.outer(cuts.any(axis=1), cuts.any(axis=1))
    start = points[:, None] + both_cut[..., None] * cuts[:, None]
    chord = start.swapaxes(0, 1) - start
    span_mm = np.linalg.norm(chord, axis=-1)
    line = start[:, :, None] + chord[:, :, None] * np.linspace(0, 1, 24)[:, None]
    is_lumen = colon.lumen.at(line) > 0
    # Only the lumen next to either end is free: more of it on the way is another loop.
    is_own = np.minimum.accumulate(is_lumen, axis=-1) | np.minimum.accumulate(is_lumen[..., ::-1], axis=-1)[..., ::-1]
    rate = np.where(colon.cleansed.at(line, UNSCANNED_HU) == UNSCANNED_HU, UNSCANNED_COST_PER_MM, GAP_COST_PER_MM)
    gap_cost = span_mm * np.where(is_own, 0, rate).mean(axis=-1)
    # Running back through its own lumen must not pay, or every pouch would be worth a visit.
    slack_mm = np.array([each.radius_mm for each in entries])
    retrace_cost = 1.5 * np.maximum(span_mm * is_own.mean(axis=-1) - slack_mm[None] - slack_mm[:, None], 0)

    uses = Counter(nodes.tolist())
    leaving = LEAVING_COST * np.array([uses[each.node] > 1 and len(each.stretch.nodes) > 1 for each in entries])
    bridge_cost = np.where(gap_cost > 0, BRIDGE_COST + gap_cost + leaving[None] + leaving[:, None], 0)

    way = unit(chord + 5 * (heading[None] - heading[:, None]))
    has_heading = dot(heading, heading)
    turn = has_heading[None] + has_heading[:, None] + dot(way, heading[:, None]) - dot(way, heading[None])
    turn = np.where(both_cut, np.minimum(turn, 1), turn)  # there is room for any bend in what was not scanned
    return TURN_COST * turn + np.where(nodes[None] == nodes[:, None], 0, bridge_cost + retrace_cost)


def _join(entries: list[_Entry], order: Order, bridge: Callable[[_Entry, _Entry], np.ndarray]) -> Route:
    meets = [False, *(entries[before ^ 1].node == entries[after].node for before, after in pairwise(order)), False]
    points, radii = [], []
    for step, entry in enumerate(order):
        if step and not meets[step]:
            points.append(bridge(entries[order[step - 1] ^ 1], entries[entry]))
            radii.append(np.zeros(len(points[-1])))
        part = entries[entry].stretch[_kept_part(entries, entry, (meets[step], meets[step + 1]))]
        points.append(part.points_lps_mm)
        radii.append(part.radius_mm)
    return Route(np.concatenate(points), np.concatenate(radii))


def _rough_bridge(left: _Entry, entered: _Entry) -> np.ndarray:
    if left.cut is None or entered.cut is None:
        return arc(left.point, -left.heading, entered.point, entered.heading)
    start, end = left.point + left.cut, entered.point + entered.cut
    return np.vstack([start, arc(start, unit(left.cut), end, -unit(entered.cut)), end])


def _traced_bridge(colon: Colon, left: _Entry, entered: _Entry) -> np.ndarray:
    rough = _rough_bridge(left, entered)
    is_collapse = (colon.lumen.at(rough) == 0).sum() > 5 and (
        colon.cleansed.at(rough, UNSCANNED_HU) != UNSCANNED_HU
    ).all()
    return follow_collapse(colon, rough, max(left.radius_mm, entered.radius_mm)) if is_collapse else rough
