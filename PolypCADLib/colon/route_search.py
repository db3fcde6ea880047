"""Finding good orders of stretches. Entries 2i and 2i + 1 are the two ways to run through stretch i."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise

import numpy as np

Order = tuple[int, ...]

BUBBLE_WORTH = 30
_BEAM_WIDTH = 12
"""How many partial routes are kept for each start and end."""
_ROUTES_PER_END = 3
_ROUTES_JUDGED = 16
_CHANGES_JUDGED = 7
_MAJOR_WORTH = 100
_LARGEST_LIKENESS_LEAD = 700


@dataclass(frozen=True, eq=False)
class Prices:
    """What each entry earns, what it costs to leave by one end and enter by another, and what each end adds."""

    worth: np.ndarray
    link_cost: np.ndarray
    start_worth: np.ndarray
    stop_worth: np.ndarray

    def of(self, order: Order) -> float:
        gain = sum(self.worth[after] - self.link_cost[before ^ 1, after] for before, after in pairwise(order))
        return float(self.start_worth[order[0]] + self.worth[order[0]] + gain + self.stop_worth[order[-1] ^ 1])


def best_order(prices: Prices, starts: np.ndarray, ordered_count: int, likeness: Callable[[Order], float]) -> Order:
    """The order with the best price plus likeness to a colon. The first stretches are all used, and keep their order.

    Likeness is slow to compute, so it judges only the best-priced routes, and then changes to the winner.
    """
    found = sorted(_beam_search(prices.worth, prices.link_cost, starts, ordered_count), key=prices.of, reverse=True)
    rivals = [
        order
        for least in (BUBBLE_WORTH, _MAJOR_WORTH)
        for order in _distinct(found, prices.worth > least)[:_ROUTES_JUDGED]
    ]
    rivals += [tuple(entry ^ 1 for entry in order[::-1]) for order in rivals[:2] if ordered_count < 2]

    total = cache(lambda order: prices.of(order) + likeness(order))

    def best_of(holder: Order, others: list[Order]) -> Order:
        least = prices.of(holder) - _LARGEST_LIKENESS_LEAD
        return max([holder, *(each for each in others if each and prices.of(each) > least)], key=total)

    best = best_of(found[0], rivals)
    while True:
        kinds = [_shortened, _lengthened, _partly_reversed] if ordered_count < 2 else [_shortened]
        changes = [kind(best, prices.worth) for kind in kinds]
        winner = best_of(best, [each for kind in changes for each in sorted(kind, key=prices.of)[-_CHANGES_JUDGED:]])
        if winner == best:
            return best
        best = winner


def _shortened(order: Order, worth: np.ndarray) -> list[Order]:
    large = [at for at, entry in enumerate(order) if worth[entry] > BUBBLE_WORTH]
    return list(filter(None, [order[:at] for at in large] + [order[:at] + order[at + 1 :] for at in large]))


def _lengthened(order: Order, worth: np.ndarray) -> list[Order]:
    spare = [each for each in np.flatnonzero(worth > BUBBLE_WORTH).tolist() if not {each, each ^ 1} & set(order)]
    return [(*order[:at], entry, *order[at:]) for entry in spare for at in range(len(order) + 1)]


def _partly_reversed(order: Order, worth: np.ndarray) -> list[Order]:
    """Each way to run backwards through a long part of the route, or through all of it."""
    return [
        order[:start] + tuple(entry ^ 1 for entry in order[start:stop][::-1]) + order[stop:]
        for start, stop in combinations(range(len(order) + 1), 2)
        if worth[list(order[start:stop])].sum() > 2 * _MAJOR_WORTH
    ]


def _distinct(orders: list[Order], counts: np.ndarray) -> list[Order]:
    """The first of each group of orders that differ only by entries that do not count."""
    counted, firsts = set(np.flatnonzero(counts).tolist()), dict[Order, Order]()
    for order in orders:
        firsts.setdefault(tuple(filter(counted.__contains__, order)), order)
    return list(firsts.values())


def _beam_search(worth: np.ndarray, link_cost: np.ndarray, starts: np.ndarray, ordered_count: int) -> list[Order]:
    """The best few orders from each start to each end."""
    entries = np.arange(len(link_cost))
    bit = 1 << (entries // 2)
    needed = np.where(entries // 2 < ordered_count, bit - 1, 0)
    starts = starts if (needed[starts] > 0).all() else starts[needed[starts] == 0]
    orders, visited, score = starts[:, None], bit[starts], worth[starts]
    found_orders, found_ends, found_scores = [], [], []
    while len(orders):
        ends = orders[:, 0] * len(entries) + orders[:, -1]
        by_end = np.lexsort((visited, -score, ends))
        place = _places_among_equals(ends[by_end])
        leaders = by_end[place < _ROUTES_PER_END]
        found_orders += orders[leaders].tolist()
        found_ends.append(ends[leaders])
        found_scores.append(score[leaders])
        by_end = by_end[place < 4 * _BEAM_WIDTH]
        _, firsts = np.unique(visited[by_end] * 8191 + ends[by_end], return_index=True)  # wraps round, as a hash
        kept = by_end[np.sort(firsts)]
        kept = kept[_places_among_equals(ends[kept]) < _BEAM_WIDTH]
        orders, visited, score = orders[kept], visited[kept], score[kept]

        cost = link_cost[orders[:, -1] ^ 1]
        allowed = (visited[:, None] & bit == 0) & (visited[:, None] & needed == needed)
        nearest = np.argsort(np.where(allowed, cost - worth / 10, np.inf), axis=1)[:, :8]
        source, choice = np.nonzero(np.take_along_axis(allowed, nearest, axis=1))
        entry = nearest[source, choice]
        orders, visited = np.column_stack([orders[source], entry]), visited[source] | bit[entry]
        score = score[source] + worth[entry] - cost[source, entry]
    ends, score = np.concatenate(found_ends), np.concatenate(found_scores)
    by_end = np.lexsort((-score, ends))
    leaders = by_end[_places_among_equals(ends[by_end]) < _BEAM_WIDTH]
    return [tuple(found_orders[each]) for each in leaders]


def _places_among_equals(rising: np.ndarray) -> np.ndarray:
    return np.arange(len(rising)) - np.searchsorted(rising, rising)
