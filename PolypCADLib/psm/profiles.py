"""How the wall within an outline differs from the wall just beyond it."""

from collections.abc import Sequence

import numpy as np

from PolypCADLib.candidates.sampling import along_normal, frames_about, sample
from PolypCADLib.candidates.surroundings import Features
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.psm.curves import STEP_MM, STEPS
from PolypCADLib.psm.segmenter import Contour

_CURVES = np.arange(0, 120, 5)
_STATIONS = {"core": (0.3, 0), "rim": (0.75, 0), "foot": (1, 2), "near": (1, 5), "far": (1, 10)}
"""Places along a curve: a share of the way to the boundary, and millimetres more."""
_DEPTHS_MM = np.array([-1, 0.5, 1.5, 3, 5])


def profile_features(wall: Wall, contours: Sequence[Contour]) -> Features:
    """The tissue under, the coat on, and the bend of the mucosa, at each station and against the wall nearby."""
    shares, beyond_mm = np.array(list(_STATIONS.values())).T
    arcs_mm = np.array([each.boundary_mm[_CURVES, None] * shares + beyond_mm for each in contours])
    steps = np.minimum(np.rint(arcs_mm / STEP_MM), STEPS - 1).astype(int)
    points = np.array([each.points[_CURVES[:, None], at] for each, at in zip(contours, steps, strict=True)])
    turn = np.array([each.turn_rad[_CURVES[:, None], at] for each, at in zip(contours, steps, strict=True)])
    frames = frames_about(wall.normals(points.reshape(-1, 3), 1.5))
    line = along_normal(-_DEPTHS_MM)

    features: Features = {}
    for name, volume, depths in (
        ("hu", wall.smooth, slice(5)),
        ("ct", wall.ct, slice(4)),
        ("k2", wall.protrusion, slice(1, 3)),
    ):
        values = sample(volume, points.reshape(-1, 3), frames, line[depths]).reshape(*steps.shape, -1)
        means = np.sort(values, axis=1)[:, 3:-3].mean(axis=1)
        for level, depth in enumerate(_DEPTHS_MM[depths]):
            by_station = dict(zip(_STATIONS, means[..., level].T, strict=True))
            features |= {f"{station}_{name}({depth:g})": by_station[station] for station in ("core", "rim", "near")}
            features[f"excess_{name}({depth:g})"] = by_station["core"] + by_station["rim"] - 2 * by_station["near"]
        features[f"core_{name}_sd"] = values[:, :, :2, -1].std(axis=(1, 2))
        features[f"far_{name}_sd"] = values[:, :, 3:, -1].std(axis=(1, 2))

    bend = np.diff(turn) / np.maximum(np.diff(arcs_mm), STEP_MM)
    bends = {"bend_top": bend[..., 0], "bend_foot": bend[..., 1], "bend_near": bend[..., 2], "bend_far": bend[..., 3]}
    bends |= {"bend_step": bend[..., 0] - bend[..., 1], "bend_dip": bend[..., 3] - bend[..., 1]}
    for name, values in bends.items():
        ordered = np.sort(values, axis=1)
        features |= {f"{name}_q{rank * 100 // len(_CURVES)}": ordered[:, rank] for rank in (2, 6, 12, 21)}
    return features
