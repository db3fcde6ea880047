"""The quality warnings that follow from the image: thick slices, noise and streaks."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from PolypCADLib.colon.centreline import SPHERE
from PolypCADLib.colon.colon import Colon
from PolypCADLib.results.anatomy import Anatomy, Centreline
from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.places import locate, rounded_point, segment_at
from PolypCADLib.results.quality_warnings import INADEQUATE, LIMITATION, NOTICE, QualityWarning
from PolypCADLib.scans.checks import COSTLY_MM, ROUNDING_MM, THICK_MM, THICKEST_MM, check_thickness

MAX_STREAK_HU = (32, 45)
"""The spread of gas, averaged over 3 mm, that counts as streaks: in a scan with little noise, and in any scan."""
_RECTAL_TUBE_MM = 20
_STREAK_STEP = 5
_MIN_STREAK_SAMPLES = 60
_BLUR_PER_THICKNESS = 0.42


def collect_warnings(input_warnings: tuple[str, ...], colon: Colon, anatomy: Anatomy) -> list[QualityWarning]:
    """Return every warning about one scan's input, image, segmentation and path, each with its segments."""
    measured = _check_slice_thickness(colon) + _check_streaks(colon, anatomy.centreline)
    repeated = {warning.message for warning in measured}
    warnings = [QualityWarning("input", message) for message in input_warnings if message not in repeated]
    return (
        warnings + measured + [_add_segments(w, anatomy) for w in colon.quality_warnings] + [*anatomy.quality_warnings]
    )


def _add_segments(warning: QualityWarning, anatomy: Anatomy) -> QualityWarning:
    if warning.position_lps_mm is None:
        return replace(warning, segments=SEGMENTS)
    return replace(warning, segments=(segment_at(anatomy, float(locate(anatomy, warning.position_lps_mm)[0])),))


def _check_slice_thickness(colon: Colon) -> list[QualityWarning]:
    """Thick slices that overlap, or that were resampled to thin ones, show only in the blur of the wall."""
    spacing_mm = float(colon.ct.grid.spacing_mm.max())
    blurred_mm = min(
        np.sqrt(max(colon.blur_mm[0] ** 2 - colon.blur_mm[1:].min() ** 2, 0)) / _BLUR_PER_THICKNESS, THICKEST_MM
    )
    thickness_mm = round(float(blurred_mm), 1) if blurred_mm > max(THICK_MM, 1.3 * spacing_mm) else spacing_mm
    severity = NOTICE if thickness_mm <= COSTLY_MM + ROUNDING_MM else LIMITATION
    severity = severity if thickness_mm <= THICK_MM + ROUNDING_MM else INADEQUATE
    return [
        QualityWarning("thick-slices", message, severity, SEGMENTS, None, round(thickness_mm, 2), "mm")
        for message in check_thickness(min(thickness_mm, THICKEST_MM))
    ]


def measure_streaks_hu(colon: Colon, line: Centreline) -> np.ndarray:
    """Return, for every _STREAK_STEP-th point of the path, how far the HU of the gas around it varies.

    Gas is uniform, and noise averages out over 3 mm, so what remains is artifact. Scanners clip the lower half.
    """
    ball = np.concatenate([SPHERE[::2] * 0.75, SPHERE[::3] * 0.45])
    points = line.points_lps_mm[::_STREAK_STEP, None] + line.radius_mm[::_STREAK_STEP, None, None] * ball
    around = points[:, :, None] + 3.5 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    is_gas = ((colon.lumen.at(around) > 0) & (colon.ct.at(around) == colon.cleansed.at(around))).all(axis=2)
    offsets = (np.argwhere(np.ones((1, 3, 3))) - [0, 1, 1]) @ colon.ct.grid.axes
    hu = np.full(is_gas.shape, np.inf)
    hu[is_gas] = colon.ct.at(points[is_gas][:, None] + offsets).mean(axis=1)
    windows = np.sort(np.hstack([np.roll(hu, shift, axis=0) for shift in (-1, 0, 1)]), axis=1)
    counts = np.isfinite(windows).sum(axis=1)
    low, high = (np.take_along_axis(windows, (counts * level).astype(int)[:, None], 1)[:, 0] for level in (0.5, 0.84))
    return np.subtract(high, low, out=np.zeros(len(counts)), where=counts >= _MIN_STREAK_SAMPLES)


def _check_streaks(colon: Colon, line: Centreline) -> list[QualityWarning]:
    streak_hu = ndimage.median_filter(measure_streaks_hu(colon, line), 3)
    segments, warnings = line.segment[::_STREAK_STEP], []
    is_streaked = streak_hu > np.clip(2.2 * np.median(streak_hu), *MAX_STREAK_HU)
    is_streaked &= (line.along_mm[::_STREAK_STEP] > _RECTAL_TUBE_MM) & (line.radius_mm[::_STREAK_STEP] > 5)
    for segment in np.unique(segments[is_streaked]):
        worst = int(np.argmax(streak_hu * is_streaked * (segments == segment)))
        length_mm = round(np.sum(is_streaked & (segments == segment)) * _STREAK_STEP * line.along_mm[1])
        message = f"Streaks of up to {streak_hu[worst]:.0f} HU cross {length_mm} mm of the {SEGMENTS[segment]}."
        message += " They can hide or mimic polyps."
        position = rounded_point(line.points_lps_mm[worst * _STREAK_STEP])
        warnings.append(QualityWarning("streaks", message, LIMITATION, (SEGMENTS[segment],), position, length_mm, "mm"))
    return warnings
