"""The patches of wall that the networks learn from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from PolypCADLib.candidates.patches import FINE, POLYP, VERDICTS, Layout, read_patches, sample_patches, size_code
from PolypCADLib.candidates.sampling import frames_about, values_at
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.psm.unrolled import unroll
from PolypCADLib.research.examples import NEGATIVE, ON_POLYP_MM, TOO_SMALL, Example
from PolypCADLib.results.places import unit
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.volume import Volume

STORED_SCALE = 50
_FALSE_SEEDS = 700
_FALSE_VIEWS = (12, 30, 30, 80, 160, 330)
"""Each of these takes one view of so many false seeds, from the most polyp-like down."""
_PLAIN_VIEWS = 150
"""Of wall that is drawn at random."""
_TRUE_VIEWS = 4
_LEAST_TRUE_VIEWS, _MOST_TRUE_VIEWS = 2, 6
"""Of a polyp that the network is sure of, and of one that it misses."""
_ONE_MORE_VIEW_MM = 12
"""A large lesion gets one more view for each square this wide."""
_SPARSE_OFFSETS_MM = FINE.offsets_mm.reshape(*FINE.shape, 3)[::2, 8::3, ::5].reshape(-1, 3)
_UNDER_MUCOSA_MM = np.array([0.3, 1.1, 1.9])
"""A film of contrast can hold the mucosa and a mask apart."""
_LARGEST_MM = 45
"""A wider lesion does not fit in a view, and is taught as this wide."""


@dataclass(frozen=True, eq=False)
class Views:
    """One scan's patches, with what a network should say of each."""

    patches: np.ndarray
    masks: np.ndarray
    """From 0 to 255."""
    verdicts: np.ndarray
    weights: np.ndarray
    """Of each verdict and then of the mask. 0 where the truth is silent."""

    def within(self, layout: Layout) -> "Views":
        """Only the places of a coarser layout, once for each way to pick its angles."""
        places = np.linalg.norm(layout.offsets_mm[:, None] - FINE.offsets_mm, axis=-1).argmin(axis=1)
        turned = places + len(FINE.offsets_mm) // FINE.angles * np.arange(FINE.angles // layout.angles)[:, None]
        sampled = (
            each.take(turned, axis=1).reshape(-1, len(places), *each.shape[2:]) for each in (self.patches, self.masks)
        )
        return Views(*sampled, *(each.repeat(len(turned), axis=0) for each in (self.verdicts, self.weights)))


@dataclass(frozen=True, eq=False)
class Places:
    """Where one scan is viewed."""

    seeds: Seeds
    labels: np.ndarray


def places_to_view(
    example: Example,
    best: Seeds,
    cover: Seeds,
    network: ConvolutionalNetwork | None,
    on_misses: bool,
    random: np.random.Generator,
) -> Places:
    """Places on each polyp, at the best false seeds and on plain wall, each shifted a little.

    Detection reads a candidate at its seed, and again over its middle. So, given a network, half of the views are
    moved as it would move them, and the false seeds that it likes have the most views. With `on_misses`, so do the
    polyps that it doubts, and each is seen from all over. That finds more, but ranks the clear ones less well.
    """
    wall, lesions = example.wall, example.truth.lesions
    seeds = best + cover[random.permutation(len(cover))]
    labels = example.label(seeds.points, ON_POLYP_MM)
    false = np.flatnonzero((labels == NEGATIVE) | (labels == TOO_SMALL))
    false, plain = false[:_FALSE_SEEDS], false[-_PLAIN_VIEWS:]
    true = [np.flatnonzero(labels == n) for n in np.unique(labels[labels >= 0])]
    middles, scores = seeds.points.copy(), np.full(len(seeds), 0.5)
    if network:
        read = np.concatenate([false, *(each[:1] for each in true)])
        reading = read_patches(network, wall, seeds.points[read], seeds.normals[read])
        middles[read], scores[read] = reading.middles(), reading.scores
        false = false[np.argsort(-scores[false])]
    for number, each in enumerate(true):
        count = round(_LEAST_TRUE_VIEWS + (_MOST_TRUE_VIEWS - _LEAST_TRUE_VIEWS) * np.sqrt(1 - scores[each[0]]))
        at_best = np.full((count + 1) // 2, each[0]) if on_misses else np.resize(each[:3], _TRUE_VIEWS)
        anywhere = on_misses * (count // 2) + int((lesions[labels[each[0]]].size_mm / _ONE_MORE_VIEW_MM) ** 2)
        true[number] = np.append(at_best, random.choice(each, anywhere))
    chosen = np.concatenate([*(false[:count] for count in _FALSE_VIEWS), plain, *true])
    seeds, labels = seeds[chosen], labels[chosen]

    starts = np.where(random.random((len(labels), 1)) < 0.5, middles[chosen], seeds.points)
    points, normals = wall.onto_surface(starts + random.normal(0, 0.6, starts.shape))
    is_astray = example.label(points, ON_POLYP_MM) != labels
    points[is_astray], normals[is_astray] = seeds.points[is_astray], seeds.normals[is_astray]
    return Places(Seeds(points, unit(normals + random.normal(0, 0.07, points.shape))), labels)


def patch_views(example: Example, places: Places, random: np.random.Generator) -> Views:
    """Each is turned and scaled."""
    points = places.seeds.points
    scales = np.exp(random.uniform(-0.12, 0.12, len(points)))
    frames = frames_about(places.seeds.normals, random.normal(size=points.shape)) * scales[:, None, None]
    frames[:, 0] *= np.exp(random.uniform(-0.08, 0.08, (len(points), 1)))

    masks = np.zeros((len(points), len(FINE.offsets_mm)), np.uint8)
    for rows, mask in _masks_at(example, places):
        masks[rows] = _sample_mask(mask, points[rows, None] + FINE.offsets_mm @ frames[rows])
    corners = points[:, None] + _SPARSE_OFFSETS_MM @ frames
    return _views(example, places, sample_patches(example.wall, points, frames), masks, scales, corners)


def unrolled_views(example: Example, places: Places) -> Views:
    """Only polyps teach the mask, so that a doubtful candidate still gets a whole outline."""
    unrolled = unroll(example.wall, places.seeds)
    masks = np.zeros(unrolled.points.shape[:2], np.uint8)
    for rows, mask in _masks_at(example, places):
        under = unrolled.points[rows] - np.multiply.outer(_UNDER_MUCOSA_MM, unrolled.normals[rows])
        masks[rows] = np.minimum(1.5 * _sample_mask(mask, under).max(axis=0), 255)  # a thin mask is nowhere full
    corners = np.concatenate([unrolled.points[:, 3::12], (unrolled.points - 10 * unrolled.normals)[:, 7::12]], axis=1)
    views = _views(example, places, unrolled.patches, masks, np.ones(len(masks)), corners)
    views.weights[:, VERDICTS] *= views.verdicts[:, POLYP]
    return views


def _masks_at(example: Example, places: Places) -> Iterator[tuple[np.ndarray, Volume]]:
    for index in np.unique(places.labels[places.labels >= 0]):
        if mask := example.truth.lesions[index].mask:
            yield places.labels == index, mask


def _views(
    example: Example, places: Places, patches: np.ndarray, masks: np.ndarray, scales: np.ndarray, corners: np.ndarray
) -> Views:
    """Without those that have a corner where training may not look."""
    shown = example.visible(corners.reshape(-1, 3)).reshape(corners.shape[:2]).all(axis=1)
    verdicts, weights = np.zeros((len(masks), VERDICTS), np.float32), np.zeros((len(masks), VERDICTS + 1), np.float32)
    for row, (label, scale) in enumerate(zip(places.labels, scales, strict=True)):
        verdicts[row], weights[row] = _targets(example.truth.lesions[label] if label >= 0 else None, scale)
    return Views(np.rint(patches[shown] * STORED_SCALE).astype(np.int8), masks[shown], verdicts[shown], weights[shown])


def _targets(lesion: TrueLesion | None, scale: float) -> tuple[list[float], list[float]]:
    if lesion is None:
        return [0, 0, 0, 0], [1, 0, 0, 0, 1]
    shape_weight = 0.2 * bool(lesion.shape)
    size_mm = min(lesion.size_mm / scale, _LARGEST_MM)
    size_weight = 2 * np.sqrt(size_mm / 10)  # errors count in millimetres
    return (
        [1, lesion.shape == "flat", lesion.shape == "pedunculated", float(size_code(np.array(size_mm)))],
        [1, shape_weight, shape_weight, size_weight, bool(lesion.mask)],
    )


def _sample_mask(mask: Volume, points: np.ndarray) -> np.ndarray:
    framed = Volume(np.pad(mask.values > 0, 1) * np.int16(255), mask.grid)  # sampling repeats an image's border
    return values_at(framed, points + mask.grid.spacing_mm @ mask.grid.axes)
