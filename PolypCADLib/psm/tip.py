"""The segmenter's first stage: moving a candidate to its polyp's tip."""

import numpy as np

from PolypCADLib.candidates.sampling import frames_about, sample
from PolypCADLib.candidates.selection import Scorer, Seeds
from PolypCADLib.candidates.surroundings import rings
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.psm.curves import CURVES, trace_curves

_CURVES = 10
_STEPS = np.array([2, 4, 7, 10, 14])
_PATTERN = rings(np.array([2, 4, 6.5, 10, 14]), np.array([2, 0, -2, -4.5, -8]), 6)
_K2_PATTERN = rings(np.array([1.5, 4, 7, 11]), np.array([-1.0]), 6)
_POOL_MM = 3.0
_TRUST = 10
"""The power to which the interior probability is raised."""


def tip_choices(wall: Wall, seeds: Seeds) -> tuple[np.ndarray, np.ndarray]:
    """Points (seed, choice, 3) on the mucosa round each seed, and a row of features for each."""
    around = trace_curves(wall, seeds, _CURVES).points(steps=_STEPS).reshape(len(seeds), _CURVES * len(_STEPS), 3)
    choices = np.concatenate([seeds.points[:, None], around], axis=1)
    points, origins = choices.reshape(-1, 3), np.repeat(seeds.points, choices.shape[1], axis=0)
    normals = wall.normals(points, 3.0)
    frames = frames_about(normals, points - origins)
    hu = sample(wall.smooth, points, frames, _PATTERN.reshape(-1, 3))
    k2 = sample(wall.protrusion, points, frames, _K2_PATTERN.reshape(-1, 3))
    offset = np.einsum("nij,nj->ni", frames, points - origins)[:, :2]
    facing = np.einsum("ni,ni->n", normals, np.repeat(seeds.normals, choices.shape[1], axis=0))
    return choices, np.column_stack([tissue_scale(hu), np.sqrt(k2), offset, facing]).astype(np.float32)


def find_tips(wall: Wall, seeds: Seeds, classifier: Scorer, interior: np.ndarray | None = None) -> Seeds:
    """The centre of the most probable group of choices.

    Given the interior probability on curves from each seed, a faint polyp does not lose its tip to a fold beside it.
    """
    choices, features = tip_choices(wall, seeds)
    scores = classifier(features).reshape(choices.shape[:2]).astype(float) ** 2 + 1e-30
    if interior is not None:
        scores[:, 1:] *= interior[:, :: CURVES // _CURVES, _STEPS].reshape(len(seeds), -1) ** _TRUST + 1e-30
    best = choices[np.arange(len(seeds)), scores.argmax(axis=1)]
    weights = scores * np.exp(-0.5 * ((choices - best[:, None]) ** 2).sum(axis=-1) / _POOL_MM**2)
    points, _ = wall.onto_surface(np.einsum("nc,nci->ni", weights / weights.sum(axis=1, keepdims=True), choices))
    points = np.where(wall.faces_lumen(points)[:, None], points, seeds.points)
    return Seeds(points, wall.normals(points, 3.0))


def tissue_scale(hu: np.ndarray) -> np.ndarray:
    """Stretch the range from fat to soft tissue, so that a network sees it beside the far larger step to gas."""
    stretched = np.clip(hu, -120, 60)
    stretched *= 2
    stretched += np.minimum(hu, 100, out=hu)
    return stretched
