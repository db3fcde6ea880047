"""Every feature of a candidate: plain ones that need no outline, Lu's 57, and further ones of the outline."""

from collections.abc import Sequence

import numpy as np

from PolypCADLib.candidates.curvature import shape_index
from PolypCADLib.candidates.sampling import frames_about, lattice, sample, values_at
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.candidates.surroundings import Features, rings, surroundings
from PolypCADLib.candidates.wall import SURFACE_HU, TAGGED_HU, Wall
from PolypCADLib.psm.curves import STEP_MM, STEPS
from PolypCADLib.psm.features import PSM_NAMES, psm_features
from PolypCADLib.psm.profiles import profile_features
from PolypCADLib.psm.segmenter import Outline
from PolypCADLib.psm.solid import CHORD_AXES
from PolypCADLib.results.places import longest_chord

PLAIN = "plain_"
"""Starts the name of each feature in the set without PSM."""
TIP = "tip_"
_CUBE = lattice(*[np.arange(-5, 6.0)] * 3).reshape(-1, 3)
_TISSUE_HU = -130
_QUANTILES = (0.1, 0.5, 0.9)
_SHARES_OF_BOUNDARY = (0.35, 0.7, 1.0, 1.4, 2.0)


def describe(wall: Wall, seeds: Seeds, outlines: Sequence[Outline]) -> Features:
    """Finite values for one or more candidates."""
    tips, normals = np.array([each.tip for each in outlines]), np.array([each.normal for each in outlines])
    frames = frames_about(normals)
    psm = dict(zip(PSM_NAMES, np.array([psm_features(each, wall.ct) for each in outlines]).T, strict=True))
    own = [_outline_features(wall, each) for each in outlines]
    return (
        psm
        | {PLAIN + name: values for name, values in _plain_features(wall, seeds).items()}
        | {name: np.array([each[name] for each in own]) for name in own[0]}
        | {"tip_shift": np.linalg.norm(tips - seeds.points, axis=1)}
        | {TIP + name: values for name, values in surroundings(wall, tips, frames, angles=16).items()}
        | profile_features(wall, outlines)
    )


def core_hu(wall: Wall, voxels: np.ndarray) -> np.ndarray:
    """The original HU of the voxels of a mask that are clear of partial volume, or else of its densest third."""
    smooth = values_at(wall.smooth, voxels)
    return wall.ct.at(voxels[smooth >= min(_TISSUE_HU, np.sort(smooth)[2 * len(smooth) // 3])]).astype(float)


def _plain_features(wall: Wall, seeds: Seeds) -> Features:
    """K2 protrusion, shape index, intensity, texture, tagging and tube features in a ball under each seed."""
    frames, centres = frames_about(seeds.normals), seeds.points - 2 * seeds.normals
    radius = np.linalg.norm(_CUBE, axis=1)
    ct, smooth, k2 = (
        sample(each, centres, frames, _CUBE[radius <= 5]) for each in (wall.ct, wall.smooth, wall.protrusion)
    )
    core = radius[radius <= 5] <= 2.5
    tissue = (smooth > _TISSUE_HU) + 1e-6
    mean_hu = np.average(ct, axis=1, weights=tissue)
    lumen = sample(wall.smooth, seeds.points, frames, rings(np.array([0, 5.0]), np.arange(3, 40.0, 3), 4)) < SURFACE_HU
    behind = sample(wall.ct, seeds.points, frames, rings(np.array([0, 2, 4.0]), np.arange(-2.5, -12, -1), 6))
    around = sample(wall.ct, seeds.points, frames, rings(np.array([2, 5, 9.0]), np.array([-2, 0, 2, 4.0]), 8))
    features = {
        "k2_peak": k2.max(axis=1),
        "k2_core": k2[:, core].mean(axis=1),
        "k2_mean": k2.mean(axis=1),
        "k2_share": (k2 > 50).mean(axis=1),
        "tissue_share": tissue.mean(axis=1),
        "tissue_hu": mean_hu,
        "core_hu": ct[:, core].mean(axis=1),
        "core_max_hu": ct[:, core].max(axis=1),
        "texture_sd": np.sqrt(np.average((ct - mean_hu[:, None]) ** 2, axis=1, weights=tissue)),
        "texture_grain": np.average(np.abs(ct - smooth), axis=1, weights=tissue),
        "tagged_share": (ct > TAGGED_HU + 50).mean(axis=1),
        "tagged_around": (around > TAGGED_HU + 50).mean(axis=(1, 2, 3)),
        "tagged_peak_hu": around.max(axis=(1, 2, 3)),
        "tube_hollow": (behind < SURFACE_HU).mean(axis=(1, 2, 3)),
        "tube_peak_hu": behind.mean(axis=1).max(axis=(1, 2)),
        "lumen_ahead": np.logical_and.accumulate(lumen, axis=-1).mean(axis=(1, 2, 3)),
    }
    for scale in (2, 4, 7):
        k1, k2 = _fitted_curvatures(wall, seeds.points, frames, scale)
        features |= {f"k1({scale})": k1, f"k2({scale})": k2, f"shape_index({scale})": shape_index(k1, k2)}
    return features


def _fitted_curvatures(wall: Wall, points: np.ndarray, frames: np.ndarray, radius_mm: float) -> tuple[np.ndarray, ...]:
    """The principal curvatures at a scale, from how far the mucosa falls away on a ring of that radius."""
    levels = np.linspace(-radius_mm, radius_mm, 13)
    hu = sample(wall.smooth, points, frames, rings(np.array([radius_mm]), levels, 12))[:, :, 0]
    fall = 2 * radius_mm * (np.clip((-100 - hu) / 800, 0, 1).mean(axis=-1) - 0.5)
    harmonics = np.fft.rfft(2 * fall / radius_mm**2) / 12
    mean, spread = harmonics[:, 0].real, 2 * np.abs(harmonics[:, 2])
    return mean + spread, mean - spread


def _outline_features(wall: Wall, outline: Outline) -> dict[str, float]:
    solid, contour, deep = outline.solid, outline.enclosed.contour, outline.enclosed.deep_hu
    hu, k2 = np.sort(core_hu(wall, solid.voxels)), wall.protrusion.at(solid.voxels)
    rim = np.sort(np.linalg.norm(contour - contour.mean(axis=0), axis=1))
    features = {
        "volume": len(solid.voxels) * wall.ct.grid.voxel_mm3,
        "mask_extent": _extent_mm(outline, 0.45),
        "mask_extent_likely": _extent_mm(outline, 0.25),
        "mask_extent_sure": _extent_mm(outline, 0.7),
        "volume_expected": outline.probability.sum() * wall.ct.grid.voxel_mm3,
        "mask_certainty": (outline.probability**2).sum() / (outline.probability.sum() + 1e-9),
        "deep_count": np.log1p(len(deep)),
        "deep_min_hu": deep.min(initial=100),
        "deep_mean_hu": deep.mean() if len(deep) else 40,
        "deep_sd": deep.std() if len(deep) else 0,
        "coat_hu": np.maximum(wall.ct.at(outline.points[::6, 1:6:2]), -500).mean(),
        "mask_hu_mean": hu.mean(),
        "mask_hu_sd": hu.std(),
        "mask_core_share": len(hu) / len(solid.voxels),
        "mask_k2_mean": k2.mean(),
        "mask_k2_peak": k2.max(),
        "neck": rim.mean() * 2 / max(solid.diameters_mm[0], 0.1),
        "contour_warp": np.ptp(contour @ outline.normal) / max(solid.diameters_mm[0], 0.1),
    }
    ordered = {
        "mask_hu": hu,
        "rim": rim,
        "boundary": np.sort(outline.boundary_mm),
        "confidence": np.sort(outline.confidence),
    }
    curve = np.arange(len(outline.points))
    for share in _SHARES_OF_BOUNDARY:
        step = np.minimum(outline.boundary_mm * share / STEP_MM + 0.5, STEPS - 1).astype(int)
        ordered[f"turn({share:g})"] = np.sort(outline.turn_rad[curve, step])
        if share > 1:
            ordered[f"interior({share:g})"] = np.sort(outline.interior[curve, step])
    return features | {
        f"{name}_q{quantile * 100:.0f}": values[int(quantile * len(values))]
        for name, values in ordered.items()
        for quantile in _QUANTILES
    }


def _extent_mm(outline: Outline, probability: float) -> float:
    """The longest extent of the voxels that are at least this probable."""
    chosen = outline.probability >= min(probability, outline.probability.max())
    ends = longest_chord(outline.enclosed.points[chosen], CHORD_AXES)
    return float(np.linalg.norm(ends[1] - ends[0])) + outline.enclosed.grid.voxel_mm3 ** (1 / 3)
