"""The segmenter's third stage: where each curve leaves the polyp."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from PolypCADLib.candidates.selection import Scorer
from PolypCADLib.psm.curves import ARC_MM, STEP_MM, STEPS, Curves

_REACH = 4


def boundary_features(curves: Curves, interior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which steps could be the boundary, and for each of them the probabilities and bends on either side."""
    steps = np.arange(STEPS)
    first_doubt = (np.minimum.accumulate(interior, axis=-1) > 0.85).sum(axis=-1, keepdims=True)
    first_denial = (np.minimum.accumulate(interior, axis=-1) > 0.15).sum(axis=-1, keepdims=True)
    last = np.minimum(first_denial + 1, curves.steps[..., None] - 1)
    possible = (steps >= np.clip(first_doubt - 2, 1, last)) & (steps <= last)
    candidate, _, step = np.nonzero(possible)
    total = np.cumsum(interior, axis=-1)
    turn = _windows(curves.turn_rad)[possible]
    columns = [
        _windows(interior)[possible],
        np.diff(turn),
        _windows(interior.mean(axis=1))[candidate, step][:, ::2],
        turn[:, _REACH],
        curves.hollow_rad[possible],
        total[possible] / (step + 1),
        (total[..., -1:] - total)[possible],
        np.log(ARC_MM[step]),
    ]
    return possible, np.column_stack(columns).astype(np.float32)


def parse_boundary(curves: Curves, interior: np.ndarray, classifier: Scorer) -> tuple[np.ndarray, np.ndarray]:
    """For each curve, the distance B along it to the boundary, and the confidence rho in that cut."""
    possible, features = boundary_features(curves, interior)
    scores = np.zeros(interior.shape, np.float32)
    scores[possible] = classifier(features) + 1e-6
    best = scores.argmax(axis=-1)[..., None]
    near = scores * (np.abs(np.arange(STEPS) - best) <= 3)
    boundary_mm = (near @ ARC_MM) / near.sum(axis=-1)
    confidence = scores.max(axis=-1) * near.sum(axis=-1) / scores.sum(axis=-1)
    return np.maximum(boundary_mm, STEP_MM), confidence


def _windows(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(_REACH, _REACH)], mode="edge")
    return sliding_window_view(padded, 2 * _REACH + 1, axis=-1)
