"""What the networks say of a candidate, and how well their masks agree with the outline."""

from collections.abc import Sequence

import numpy as np

from PolypCADLib.candidates.patches import FLAT, POLYP, SIZE, STALKED, Reading, read_patches, size_of
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.surroundings import Features
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.psm.segmenter import Outline

NETWORK = "network_"
"""Starts the name of each of these features."""
NETWORK_SCORE, NETWORK_SIZE = NETWORK + "polyp", NETWORK + "log_size"
WALL_SCORE, WALL_SIZE = NETWORK + "polyp_unrolled", NETWORK + "log_size_unrolled"


def network_features(
    first: ConvolutionalNetwork, second: ConvolutionalNetwork, wall: Wall, seeds: Seeds, outlines: Sequence[Outline]
) -> Features:
    """One network reads at the candidate, and one at its outline's tip. Gives their mean, and how they differ."""
    tips, normals = np.array([each.tip for each in outlines]), np.array([each.normal for each in outlines])
    at_seed = _summary(read_patches(first, wall, seeds.points, seeds.normals), outlines)
    at_tip = _summary(read_patches(second, wall, tips, normals, mirrored=True), outlines)
    return {NETWORK + name: values for name, values in _compared(at_seed, at_tip).items()}


def unrolled_features(outlines: Sequence[Outline]) -> Features:
    """The same for the wall network, if the segmenter had one."""
    if not outlines[0].readings:
        return {}
    reading, at_tip = map(Reading.joined, zip(*(each.readings for each in outlines), strict=True))
    features = _compared(_named(reading.verdicts), _named(at_tip.verdicts))
    features |= _doubts(reading) | _extents(reading)
    features["certainty"] = (reading.masks**2).sum(axis=1) / (reading.masks.sum(axis=1) + 1)
    features["over_d1"] = _over_d1(reading, outlines)
    return {f"{NETWORK}{name}_unrolled": values for name, values in features.items()}


def _compared(at_seed: Features, at_tip: Features) -> Features:
    means = {name: (at_seed[name] + at_tip[name]) / 2 for name in at_seed}
    return means | {f"{name}_change": at_tip[name] - at_seed[name] for name in at_seed}


def _summary(reading: Reading, outlines: Sequence[Outline]) -> Features:
    outlined = np.array([each.solid.mask.at(at) for each, at in zip(outlines, reading.places(), strict=True)]) > 0
    volume_mm3, shared_mm3 = reading.filled_mm3.sum(axis=1), (reading.filled_mm3 * outlined).sum(axis=1)
    outline_mm3 = np.array([len(each.solid.voxels) * each.solid.mask.grid.voxel_mm3 for each in outlines])
    return {
        **_named(reading.verdicts),
        **_doubts(reading),
        "log_volume": np.log1p(volume_mm3),
        **_extents(reading),
        "certainty": (reading.filled_mm3 * reading.masks).sum(axis=1) / (volume_mm3 + 1),
        "off_centre": np.linalg.norm(reading.middles() - reading.points, axis=1),
        "dice": 2 * shared_mm3 / (volume_mm3 + outline_mm3 + 1),
        "over_d1": _over_d1(reading, outlines),
    }


def _named(verdicts: np.ndarray) -> Features:
    log_size = np.log(size_of(verdicts[:, SIZE]))
    return {
        "polyp": verdicts[:, POLYP],
        "flat": verdicts[:, FLAT],
        "stalked": verdicts[:, STALKED],
        "log_size": log_size,
    }


def _doubts(reading: Reading) -> Features:
    return {"polyp_doubt": reading.doubts[:, POLYP], "size_doubt": reading.doubts[:, SIZE]}


def _extents(reading: Reading) -> Features:
    reach_mm = reading.masks.reshape(-1, *reading.layout.shape).max(axis=-1) @ np.gradient(reading.layout.radii_mm)
    widths_mm = np.add(*np.split(reach_mm, 2, axis=1))
    return {"log_length": np.log1p(widths_mm.max(axis=1)), "log_width": np.log1p(widths_mm.min(axis=1))}


def _over_d1(reading: Reading, outlines: Sequence[Outline]) -> np.ndarray:
    return np.log(reading.sizes_mm / [each.solid.diameters_mm[0] + 0.5 for each in outlines])
