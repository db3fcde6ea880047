"""The 57 probabilistic segmentation features of Lu's section 2.2."""

import numpy as np

from PolypCADLib.candidates.sampling import lattice, sample
from PolypCADLib.psm.curves import ARC_MM, STEP_MM
from PolypCADLib.psm.segmenter import Outline
from PolypCADLib.scans.volume import Volume

_INTERVALS = (1, 2, 4, 8, 16)
_BANDS = 5
_SCALES = (2, 4, 6, 8)
_TISSUES = ("air", "fat", "soft", "dense")
_BIN_EDGES_HU = np.array([350, 950, 1100]) - 1024
_LEAST_MM = 0.1
_LEAST_VARIANCE_MM2 = 0.25
"""About that of the scanner's blur. It keeps a planar or one-point segmentation's ellipsoid solid."""
_BALL = lattice(*[np.linspace(-2.8, 2.8, 11)] * 3).reshape(-1, 3)
_BALL = _BALL[(_BALL**2).sum(axis=1) <= max(_SCALES)]


def _ratio_names(letter: str) -> tuple[str, ...]:
    a, b, c = (f"{letter}{n}" for n in (1, 2, 3))
    return (a, b, c, a + b + c, a + b, f"{c}/{a}", f"{b}/{a}", f"{a}/{b}", f"{a}/{c}")


PSM_GROUPS = {
    "dimensions": _ratio_names("D"),
    "probabilities": ("ProbSum", "Area", "ProbAvg"),
    "smoothness": tuple(f"BS({interval})" for interval in _INTERVALS),
    "bands": tuple(f"{name}_{band}" for name in ("ProbSum", "Area", "ProbAvg") for band in range(_BANDS)),
    "ellipsoid": _ratio_names("R"),
    "histograms": tuple(f"IH{scale}_{tissue}" for scale in _SCALES for tissue in _TISSUES),
}
PSM_NAMES = tuple(name for group in PSM_GROUPS.values() for name in group)


def psm_features(outline: Outline, ct: Volume) -> np.ndarray:
    """In the order of PSM_NAMES. Areas are in mm^2, not voxels, so that they do not depend on the spacing."""
    inside = outline.boundary_mm[:, None] >= ARC_MM
    area = point_areas_mm2(outline.points)[inside]
    weight = outline.interior[inside] * area
    band = np.ceil(_BANDS * ARC_MM / outline.boundary_mm[:, None])[inside].clip(1, _BANDS).astype(int) - 1  # eq. 2
    sums, areas = np.bincount(band, weight, _BANDS), np.bincount(band, area, _BANDS)
    centroid, variances, axes = ellipsoid(outline.points[inside], weight)
    return np.concatenate(
        [
            _ratios(np.maximum(outline.enclosed.diameters_mm, _LEAST_MM)),
            [sums.sum(), areas.sum(), sums.sum() / areas.sum()],
            boundary_smoothness(outline.boundary_mm, outline.confidence),
            sums,
            areas,
            sums / np.maximum(areas, 1e-9),
            _ratios(variances),
            intensity_histograms(ct, centroid, np.sqrt(variances)[:, None] * axes),
        ]
    )


def point_areas_mm2(points: np.ndarray) -> np.ndarray:
    """The mucosa that each (curve, step) stands for: curves crowd together at the tip."""
    apart = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=-1)
    widest = 4 * np.pi * ARC_MM / len(points)  # neighbours that part ways hold no wall between them
    areas = np.minimum(apart, widest) * STEP_MM
    areas[:, 0] = np.pi * (STEP_MM / 2) ** 2 / len(points)
    return areas


def boundary_smoothness(boundary_mm: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Eq. 1, whose sum does not wrap round."""
    return np.array(
        [
            np.average(np.abs(boundary_mm[n:] - boundary_mm[:-n]), weights=confidence[n:] * confidence[:-n] + 1e-12)
            for n in _INTERVALS
        ]
    )


def ellipsoid(points: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eq. 3 and 4: the centroid, the eigenvalues R1 >= R2 >= R3, and their axes as rows."""
    weight = (weight + 1e-12) / (weight + 1e-12).sum()
    centroid = weight @ points
    variances, axes = np.linalg.eigh(((points - centroid).T * weight) @ (points - centroid))
    return centroid, np.maximum(variances[::-1], _LEAST_VARIANCE_MM2), axes.T[::-1]


def intensity_histograms(ct: Volume, centroid: np.ndarray, semi_axes: np.ndarray) -> np.ndarray:
    """Eq. 5: the share of each tissue within each squared Mahalanobis distance."""
    tissue = np.digitize(sample(ct, centroid[None], semi_axes, _BALL)[0], _BIN_EDGES_HU)
    within = [tissue[(_BALL**2).sum(axis=1) <= scale] for scale in _SCALES]
    return np.concatenate([np.bincount(each, minlength=len(_TISSUES)) / len(each) for each in within])


def _ratios(lengths: np.ndarray) -> list[float]:
    a, b, c = lengths
    return [a, b, c, a * b * c, a * b, c / a, b / a, a / b, a / c]
