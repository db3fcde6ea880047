"""The wall round a point, unrolled along its polar curves: a polyp that is draped over a fold then lies flat."""

from dataclasses import dataclass

import numpy as np

from PolypCADLib.candidates.patches import CHANNELS, Layout, Reading, run_network, sample_patches
from PolypCADLib.candidates.sampling import frames_about
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.psm.curves import ARC_MM, trace_curves
from PolypCADLib.psm.interior import on_every_step

UNROLLED_STEPS = np.array([1, 2, 3, 4, 6, 8, 10, 12, 14, 17, 20, 23, 27, 32, 38, 46])
UNROLLED = Layout(16, ARC_MM[UNROLLED_STEPS], np.zeros(1), chunk=16)
"""Its radii are distances along the curves."""
_PROFILE = Layout(1, np.zeros(1), np.array([4, 2, 0.8, -0.2, -1, -1.8, -2.6, -3.5, -4.6, -6, -7.8, -10.5]), chunk=1)
_SHAPE_CHANNELS = 8
UNROLLED_CHANNELS = CHANNELS * len(_PROFILE.levels_mm) + _SHAPE_CHANNELS
_MOST = 2.5
"""Of any channel, so that training can store it in a byte."""


@dataclass(frozen=True, eq=False)
class Unrolled:
    """Arrays are (seed, place, ...)."""

    points: np.ndarray
    normals: np.ndarray
    patches: np.ndarray
    """At each place, a profile through the mucosa, and how the mucosa lies and bends there."""


def unroll(wall: Wall, seeds: Seeds) -> Unrolled:
    curves = trace_curves(wall, seeds, UNROLLED.angles)
    points = curves.points(steps=UNROLLED_STEPS)
    normals = wall.normals(points.reshape(-1, 3), 1.5).reshape(points.shape)
    frames = np.zeros((points.size // 3, 3, 3))
    frames[:, 0] = normals.reshape(-1, 3)
    profiles = sample_patches(wall, points.reshape(-1, 3), frames, _PROFILE)

    arc_mm, height_mm = UNROLLED.radii_mm, curves.height_mm[..., UNROLLED_STEPS]
    turn = curves.turn_rad[..., UNROLLED_STEPS]
    shape = np.broadcast_arrays(
        np.log(arc_mm / 8),
        2 * curves.radius_mm[..., UNROLLED_STEPS] / arc_mm - 1,
        2 * height_mm / arc_mm,
        np.arcsinh(height_mm / 3),
        2 * np.einsum("ncsk,nk->ncs", normals, seeds.normals) - 1,
        2 * np.einsum("ncsk,nck->ncs", normals, curves.outwards),
        np.arcsinh(6 * np.diff(turn, prepend=0) / np.diff(arc_mm, prepend=0)),
        turn / 1.5,
    )
    channels = [profiles.reshape(*turn.shape, -1), np.stack(shape, axis=-1).clip(-_MOST, _MOST)]
    patches = np.concatenate(channels, axis=-1, dtype=np.float32)
    return Unrolled(*(each.reshape(len(seeds), -1, each.shape[-1]) for each in (points, normals, patches)))


def read_unrolled(network: ConvolutionalNetwork, wall: Wall, seeds: Seeds, unrolled: Unrolled | None = None) -> Reading:
    """Its masks say how far the polyp reaches along each curve, supposing that there is one."""

    def patches_of(some: slice) -> np.ndarray:
        return unrolled.patches[some] if unrolled else unroll(wall, seeds[some]).patches

    said = run_network(network, UNROLLED, len(seeds), patches_of)
    return Reading(UNROLLED, seeds.points, frames_about(seeds.normals), *said)


def interior_of(reading: Reading) -> np.ndarray:
    """Its masks, on every step of the segmenter's curves."""
    return on_every_step(reading.masks.reshape(-1, *UNROLLED.shape[:2]), UNROLLED_STEPS)
