"""A model's verdict on candidates: each one's outline, score, size and shape."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from PolypCADLib.candidates.bayes import Regions
from PolypCADLib.candidates.patches import Reading, read_patches
from PolypCADLib.candidates.selection import (
    LEAST_SCORE,
    MORE_READ,
    MOST_CANDIDATES,
    Seeds,
    cover_seeds,
    peak_seeds,
    scout_wall,
    screen_peaks,
    select_candidates,
)
from PolypCADLib.candidates.surroundings import Features, as_matrix
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.kernels import side_by_side
from PolypCADLib.learning.portable import Predictor
from PolypCADLib.models.inputs import inputs_for
from PolypCADLib.models.model import Model
from PolypCADLib.psm.description import core_hu, describe
from PolypCADLib.psm.merging import merge_candidates
from PolypCADLib.psm.readings import NETWORK_SIZE, WALL_SIZE, network_features, unrolled_features
from PolypCADLib.psm.segmenter import Outline
from PolypCADLib.psm.solid import Solid
from PolypCADLib.psm.unrolled import read_unrolled
from PolypCADLib.results.findings import Finding
from PolypCADLib.results.places import rounded_point

MASS_MM = 29.5
_EVIDENCE = 5


def predict(parts: Mapping[str, Predictor], part: str, features: Features) -> np.ndarray:
    return parts[part].predict(as_matrix(inputs_for(part, features)))


def estimate_sizes_mm(parts: Mapping[str, Predictor], features: Features) -> np.ndarray:
    """Lu's regression on a log scale, with boosted trees on what it leaves, averaged with the networks' size."""
    log_size = predict(parts, "size", features) + predict(parts, "size_correction", features)
    read = [features[name] for name in (NETWORK_SIZE, WALL_SIZE) if name in features]
    return np.exp(np.mean([log_size, *read], axis=0))


def expected_error(parts: Mapping[str, Predictor], features: Features) -> np.ndarray:
    """Of the log size."""
    return np.maximum(predict(parts, "size_error", features), 0.02)


def find_candidates(
    model: Model, wall: Wall, regions: Regions, most: int = MOST_CANDIDATES, only_at_peaks: bool = False
) -> Seeds:
    """Best first. A model that lacks a scout ranks the peaks with its screen."""
    seeds = peak_seeds(wall, regions)
    if not model.network:
        return screen_peaks(wall, seeds, model.parts["screen"].predict, most, LEAST_SCORE)
    if model.scout:
        cover = cover_seeds(wall)
        seeds = scout_wall(wall, seeds + (cover.near(seeds) if only_at_peaks else cover), model.scout, most + MORE_READ)
    else:
        seeds = screen_peaks(wall, seeds, model.parts["screen"].predict, most + MORE_READ)
    return select_candidates(wall, seeds, most, model.network, model.scout, _second_reader(model, wall))


def _second_reader(model: Model, wall: Wall) -> Callable[[Seeds], Reading] | None:
    if model.wall_network:
        return partial(read_unrolled, model.wall_network, wall)
    if earlier := model.earlier_network:
        return lambda seeds: read_patches(earlier, wall, seeds.points, seeds.normals)
    return None


def describe_candidates(model: Model, wall: Wall, seeds: Seeds) -> tuple[list[Outline], Features]:
    outlines, network = model.segmenter(wall, seeds), model.network
    plain, read = side_by_side(
        lambda: describe(wall, seeds, outlines),
        lambda: network_features(model.earlier_network or network, network, wall, seeds, outlines) if network else {},
    )
    return outlines, plain | read | unrolled_features(outlines)


def assess_candidates(model: Model, classifier: str, wall: Wall, seeds: Seeds) -> list[Finding]:
    """One finding for each polyp that the seeds lie on, the most probable first."""
    if not len(seeds):
        return []
    outlines, features = describe_candidates(model, wall, seeds)
    inputs = inputs_for(classifier, features)
    matrix, names = as_matrix(inputs), list(inputs)
    scores, sizes = model.parts[classifier].predict(matrix), estimate_sizes_mm(model.parts, features)
    shares = model.parts[classifier].contributions(matrix)
    spread = np.exp(model.interval_scale * expected_error(model.parts, features))
    flat, stalked = (predict(model.parts, shape, features) for shape in ("flat", "pedunculated"))
    shapes = np.array(["sessile", "flat", "pedunculated"])[np.argmax([1 - flat - stalked, flat, stalked], axis=0)]
    centers = np.array([each.solid.voxels.mean(axis=0) for each in outlines])
    return [
        make_finding(
            wall,
            outlines[n].solid,
            Seeds(outlines[n].tip[None], outlines[n].normal[None]),
            score=scores[best],
            threshold=model.thresholds[classifier],
            size_mm=sizes[n],
            interval_factors=(1 / spread[n], spread[n]),
            shape="mass" if sizes[n] >= MASS_MM else str(shapes[n]),
            evidence={names[k]: round(float(shares[best, k]), 3) for k in np.argsort(-abs(shares[best]))[:_EVIDENCE]},
        )
        for best, n in merge_candidates(centers, sizes, scores, predict(model.parts, "overlap", features))
    ]


def make_finding(
    wall: Wall,
    solid: Solid,
    tip: Seeds,
    *,
    score: float,
    threshold: float,
    size_mm: float,
    interval_factors: tuple[float, float],
    shape: str,
    evidence: dict[str, float],
) -> Finding:
    return Finding(
        center_lps_mm=rounded_point(solid.voxels.mean(axis=0)),
        size_mm=round(float(size_mm), 1),
        probability=float(score),
        marked=bool(score >= threshold),
        size_interval_mm=(
            round(float(size_mm * interval_factors[0]), 1),
            round(float(size_mm * interval_factors[1]), 1),
        ),
        diameters_mm=rounded_point(solid.diameters_mm),
        diameter_ends_lps_mm=(rounded_point(solid.ends[0]), rounded_point(solid.ends[1])),
        tip_lps_mm=rounded_point(tip.points[0]),
        normal_lps=rounded_point(tip.normals[0], 4),
        volume_mm3=round(len(solid.voxels) * solid.mask.grid.voxel_mm3, 1),
        mean_hu=round(float(core_hu(wall, solid.voxels).mean()), 1),
        shape=shape,
        mask=solid.mask,
        submerged=bool(wall.submerged(tip.points, tip.normals)[0]),
        evidence=evidence,
    )
