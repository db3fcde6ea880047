"""The segmenter's second stage: the probability that each point of each curve is on the polyp."""

import numpy as np

from PolypCADLib.candidates.sampling import frames_about, lattice, sample, values_at
from PolypCADLib.candidates.selection import Scorer
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.psm.curves import ARC_MM, CURVES, STEPS, Curves
from PolypCADLib.psm.tip import tissue_scale

SCORED_CURVES = slice(None, None, 6)
SCORED_STEPS = np.array([1, 3, 4, 5, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 47])
"""Windows are costly, and neighbours overlap almost wholly: the points between these are interpolated."""
_WINDOW = lattice(np.arange(-4, 3) * 1.25, np.arange(-3, 4) * 1.6, np.arange(-3, 4) * 1.6).reshape(-1, 3)


def interior_features(wall: Wall, curves: Curves) -> np.ndarray:
    """(candidate, curve, step, feature): a 7 x 7 x 7 window that faces away from the tip, and the way there."""
    places = curves.points(SCORED_CURVES, SCORED_STEPS)
    points = places.reshape(-1, 3)
    frames = frames_about(
        wall.normals(points), (places - curves.points(SCORED_CURVES, SCORED_STEPS - 1)).reshape(-1, 3)
    )
    window = tissue_scale(sample(wall.smooth, points, frames, _WINDOW)).reshape(*places.shape[:3], len(_WINDOW))
    beneath = sample(wall.smooth, points, frames, np.array([[-2.5, 0, 0], [-4, 0, 0]])).clip(-200, 100)
    k2 = np.sqrt(values_at(wall.protrusion, places))
    along = [
        each[:, SCORED_CURVES][..., SCORED_STEPS]
        for each in (curves.radius_mm, curves.height_mm, curves.turn_rad, curves.hollow_rad)
    ]
    along += [np.maximum.accumulate(along[-1], axis=-1), k2, np.minimum.accumulate(k2, axis=-1)]
    along += list(beneath.T.reshape(2, *k2.shape))
    here = np.stack(along, axis=-1)
    context = [
        here,
        here[:, :, :1, 5:],
        np.roll(here, 1, axis=1) + np.roll(here, -1, axis=1),
        np.roll(here, here.shape[1] // 2, axis=1),
        here.mean(axis=1, keepdims=True),
        here.max(axis=1, keepdims=True),
        here[..., 2:6].mean(axis=1)[:, ::2].reshape(len(here), 1, 1, 32),
        np.log(ARC_MM[SCORED_STEPS, None]),
    ]
    columns = [window, *(np.broadcast_to(each, (*k2.shape, each.shape[-1])) for each in context)]
    return np.concatenate(columns, axis=-1, dtype=np.float32)


def interior_probability(features: np.ndarray, classifier: Scorer) -> np.ndarray:
    scored = classifier(features.reshape(-1, features.shape[-1])).reshape(features.shape[:3])
    return on_every_step(scored, SCORED_STEPS)


def on_every_step(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Interpolate (candidate, curve, step) from some steps of evenly spread curves."""
    curves = np.linspace(0, CURVES, values.shape[1], endpoint=False)
    return _interpolation(np.arange(CURVES), curves, CURVES) @ values @ _interpolation(np.arange(STEPS), steps).T


def _interpolation(wanted: np.ndarray, known: np.ndarray, period: int | None = None) -> np.ndarray:
    return np.column_stack([np.interp(wanted, known, row, period=period) for row in np.eye(len(known))]).astype("f")
