"""The six segments, from a loose atlas of where each lies, which way it runs and how long it is.

The same fit says how much a route looks like a colon. It tries the patient turned and mirrored, since headers can state
the wrong position, and it may start after the rectum or stop before the cecum, since a scan can miss either.
"""

from dataclasses import dataclass

import numpy as np

from PolypCADLib.colon.curves import distances_along, tangents
from PolypCADLib.kernels import kernel
from PolypCADLib.results.findings import SEGMENTS, Point
from PolypCADLib.results.places import interpolate

RECTUM, SIGMOID, DESCENDING, TRANSVERSE, ASCENDING, CECUM = range(len(SEGMENTS))

# Textbook anatomy in round numbers. One row a segment, in LPS millimetres from the lower end of the rectum.
_PLACE_MM = np.array([[0, 10, 55], [20, -60, 130], [105, -25, 250], [10, -100, 285], [-95, -55, 245], [-80, -80, 155]])
_SPREAD_MM = np.array([[25, 35, 45], [55, 45, 55], [30, 40, 90], [80, 45, 70], [30, 40, 60], [40, 40, 55]])
_HEADING = np.array([[0, 0, 0.8], [0.2, 0, 0], [0, 0, 1.0], [-0.8, 0, 0], [0, 0, -1.0], [0, 0, -0.6]])
USUAL_LENGTH_MM = np.array([105, 400, 310, 480, 190, 60])
_LENGTH_LOG_SPREAD = np.array([0.15, 0.45, 0.35, 0.35, 0.35, 0.15])
_WIDTH_MM, _HEIGHT_MM, _MEAN_DEPTH_MM, _PELVIC_BRIM_MM = 230, 380, -58, 115
_EVIDENCE_MM = 40
"""A stretch this long counts as one observation."""
_MISSING_END_COST = 5.0
_USUAL_START_MM, MAX_START_MM = 15, 58
"""From the pelvic floor to the start of the path in an open rectum."""
_FORBIDDEN = -1e4

_TURNS = (
    (np.eye(3), 0),
    (np.diag([-1, -1, 1]), 5),  # prone recorded as supine, or the reverse
    (np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]), 8),  # decubitus recorded as either
    (np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), 8),
    (np.diag([-1, 1, 1]), 10),  # mirrored, or situs inversus
    (np.diag([1, -1, 1]), 10),
    (np.diag([-1, 1, -1]), 12),  # head first recorded as feet first
    (np.diag([1, -1, -1]), 12),
    (np.diag([1, 1, -1]), 12),  # slices in reverse order
)


@dataclass(frozen=True, eq=False)
class SegmentFit:
    """The best division of one path."""

    score: float
    """Log-likelihood against a path that wanders at random."""
    starts_mm: np.ndarray
    """Where each segment starts, and the last one ends. A segment beyond the path's ends has no length."""
    is_turned: bool
    """Whether the colon fits only when the image's directions are taken to be wrong."""


def fit_segments(
    points: np.ndarray,
    radius_mm: np.ndarray,
    *,
    count: int,
    known_starts_mm: dict[int, float] | None = None,
    pelvic_floor_lps_mm: Point | None = None,
) -> SegmentFit:
    """Divide a path at `count` samples. Its radius is 0 where it bridges a gap.

    A known start of RECTUM, or of the segment after CECUM, says that the path truly reaches that end. So does a
    start at the pelvic floor. A path that starts far from the floor is laid on the atlas from there.
    """
    known = known_starts_mm or {}
    along_mm = distances_along(points)
    step_mm = max(along_mm[-1], 1.0) / count
    at_mm = (np.arange(count) + 0.5) * step_mm
    samples, radius_mm = interpolate(at_mm, along_mm, points), np.interp(at_mm, along_mm, radius_mm)
    missing_mm = measure_missing_start_mm(points, pelvic_floor_lps_mm)
    is_start_missing = missing_mm > 0
    has_anus = RECTUM in known or (pelvic_floor_lps_mm is not None and not is_start_missing)
    place = _place_on_floor if is_start_missing else _placements
    placed = np.concatenate([place((samples - (pelvic_floor_lps_mm or 0)) @ turn.T) for turn, _ in _TURNS])
    turn_cost = np.repeat([cost for _, cost in _TURNS], len(placed) // len(_TURNS))
    evidence = _evidence(placed, radius_mm) * (step_mm / _EVIDENCE_MM)
    if is_start_missing and SIGMOID not in known:
        evidence[:, RECTUM, at_mm > USUAL_LENGTH_MM[RECTUM] - _USUAL_START_MM - missing_mm] = _FORBIDDEN
    for segment, start_mm in known.items():
        evidence[:, :segment, at_mm > start_mm] = evidence[:, segment:, at_mm < start_mm] = _FORBIDDEN

    # The best sample-by-sample fit is a cheap guide to which few placements deserve the full search.
    likely = np.argsort(turn_cost - _ordered_score(evidence))[:4]
    cecum_mm = np.clip(2.1 * radius_mm[at_mm >= at_mm[-1] - 100].max(), 45, 90)  # it is about as long as it is wide
    usual_steps = np.append(USUAL_LENGTH_MM[:CECUM], cecum_mm) / step_mm
    fits = [
        _divide(evidence[each], _start_evidence(placed[each]), usual_steps, has_anus, CECUM + 1 in known)
        for each in likely
    ]
    best = int(np.argmax([score for score, _ in fits] - turn_cost[likely]))
    score, starts = fits[best]
    starts_mm = starts * (along_mm[-1] / count)
    for segment, start_mm in known.items():
        starts_mm[segment] = start_mm
        starts_mm[:segment] = np.minimum(starts_mm[:segment], start_mm)
    return SegmentFit(score - turn_cost[likely[best]], np.maximum.accumulate(starts_mm), turn_cost[likely[best]] > 0)


def measure_missing_start_mm(points: np.ndarray, pelvic_floor_lps_mm: Point | None) -> float:
    """Return how much bowel lies between the pelvic floor and the path's start, or 0 if the path starts there."""
    distance_mm = float(np.linalg.norm(points[0] - pelvic_floor_lps_mm)) if pelvic_floor_lps_mm else 0.0
    return distance_mm - _USUAL_START_MM if distance_mm > MAX_START_MM else 0.0


def _place_on_floor(points: np.ndarray) -> np.ndarray:
    """Lay `points`, measured from the pelvic floor, on the atlas as they are, and scaled to the colon's height."""
    return np.stack([points, points / np.clip(np.abs(points[:, 2]).max() / _HEIGHT_MM, 0.75, 1.25)])


def _placements(points: np.ndarray) -> np.ndarray:
    """The path laid on the atlas as a whole colon, as its lower part and as its upper part."""
    low, high = points.min(axis=0), points.max(axis=0)
    centred = points - [(low[0] + high[0]) / 2, points[:, 1].mean(), low[2]]
    width, height = np.clip((high - low)[[0, 2]] / [_WIDTH_MM, _HEIGHT_MM], 0.6, 1.3)
    whole = centred / [width, width, height] + [0, _MEAN_DEPTH_MM, 0]
    upper = centred + np.array([0, _MEAN_DEPTH_MM, _HEIGHT_MM - (high - low)[2]])
    return np.stack([whole, points - points[0], upper])


def _evidence(placed: np.ndarray, radius_mm: np.ndarray) -> np.ndarray:
    """For each placement, segment and sample: how much the sample speaks for the segment."""
    by_axis = zip(np.moveaxis(placed, -1, 0), _PLACE_MM.T, _SPREAD_MM.T, strict=True)
    misfit = sum(((at[:, None] - place[:, None]) / spread[:, None]) ** 2 for at, place, spread in by_axis)
    sharpness = np.log(np.prod([100, 70, 130]) / _SPREAD_MM.prod(axis=1))[:, None]
    place = 0.7 * np.log(0.12 + 0.88 * np.exp(sharpness - misfit / 2))
    heading = np.einsum("sk,ipk->psi", _HEADING, tangents(placed.swapaxes(0, 1)))
    evidence = place + heading - 0.3 * np.linalg.norm(_HEADING, axis=1)[:, None]
    is_open = radius_mm > 0
    if is_open.any():  # the right colon is the widest part, which tells it from the ileum that follows
        narrowness = np.log(np.percentile(radius_mm[is_open], 70) / np.maximum(radius_mm, 1))
        evidence[:, ASCENDING:] -= np.where(is_open, 4 * np.clip(narrowness - 0.25, 0, 0.7), 0)
    # A bridge can say which segment it is in, but is no proof of a colon.
    return np.where(is_open, evidence, 0.4 * (evidence - np.maximum(evidence.max(axis=1, keepdims=True), 0)))


def _start_evidence(placed: np.ndarray) -> np.ndarray:
    """For each segment and each edge between samples: how much it looks like the place where the segment starts."""
    _, depth_mm, height_mm = ((placed[1:] + placed[:-1]) / 2).T
    evidence = np.zeros((len(SEGMENTS), len(depth_mm)))
    evidence[DESCENDING] = -2 * np.log1p(((height_mm - _PELVIC_BRIM_MM) / 30) ** 2)
    # Both flexures are high, and lie at the back, where the colon leaves its mesentery for the abdominal wall.
    below_top_mm = height_mm.max() - height_mm
    evidence[TRANSVERSE] = np.clip((depth_mm - _PLACE_MM[DESCENDING, 1]) / 20, -5, 5) - below_top_mm / 60
    evidence[ASCENDING] = np.clip((depth_mm - _PLACE_MM[ASCENDING, 1]) / 50, -2, 2) - (below_top_mm - 50) / 40
    return np.pad(evidence, ((0, 0), (1, 1)))


def _ordered_score(evidence: np.ndarray) -> np.ndarray:
    """The most evidence that segments in their order can collect, whatever their lengths."""
    total = np.pad(np.cumsum(evidence, axis=-1), ((0, 0), (0, 0), (1, 0)))
    best = total[:, RECTUM]
    for segment in range(SIGMOID, CECUM + 1):
        best = total[:, segment] + np.maximum.accumulate(best - total[:, segment], axis=-1)
    return best[:, -1]


def _divide(
    evidence: np.ndarray, start_evidence: np.ndarray, usual_steps: np.ndarray, has_anus: bool, has_cecum: bool
) -> tuple[float, np.ndarray]:
    """Dynamic programming over the samples at which the segments start."""
    count = evidence.shape[1]
    total = np.pad(np.cumsum(evidence, axis=1), ((0, 0), (1, 0)))
    edges = np.arange(count + 1)
    log_ratio = np.log(np.maximum(edges, 0.25) / usual_steps[:, None])
    tolerance = np.hypot(_LENGTH_LOG_SPREAD, 0.4 / usual_steps)[:, None]
    whole = -4 * np.log1p((log_ratio / tolerance) ** 2 / 7)  # Student's t: some colons are very redundant
    cut_short = np.where(log_ratio > 0, whole, 0) - _MISSING_END_COST
    cut_short[:, 0] = 0.0
    return _best_division(total, start_evidence, whole, cut_short, has_anus, has_cecum)


@kernel
def _best_division(
    total: np.ndarray,
    start_evidence: np.ndarray,
    whole: np.ndarray,
    cut_short: np.ndarray,
    has_anus: bool,
    has_cecum: bool,
) -> tuple[float, np.ndarray]:
    """`whole` and `cut_short` are each segment's log prior for each length, the second at an end of the path."""
    count = total.shape[1] - 1
    best, choices = np.full(count + 1, -np.inf), np.zeros(total.shape, np.int64)
    best[0] = 0.0
    for segment in range(len(total)):
        before = best.copy()
        best[:] = -np.inf
        for start in range(count + 1):
            so_far = before[start] + start_evidence[segment, start] - total[segment, start]
            for stop in range(start, count + 1):
                prior = whole[segment, stop - start] if stop > start else -np.inf
                short = cut_short[segment, stop - start]
                if start == 0 and (segment > RECTUM or not has_anus):
                    prior = max(prior, short) if segment == RECTUM else short
                if stop == count and (segment < CECUM or not has_cecum):
                    prior = max(prior, short) if segment == CECUM else short
                if stop - start == count and RECTUM < segment < CECUM:
                    prior -= _MISSING_END_COST
                score = so_far + prior + total[segment, stop]
                if score > best[stop]:
                    best[stop], choices[segment, stop] = score, start
    starts = np.full(len(total) + 1, count)
    for segment in range(len(total) - 1, -1, -1):
        starts[segment] = choices[segment, starts[segment + 1]]
    return best[-1], starts.astype(np.float64)
