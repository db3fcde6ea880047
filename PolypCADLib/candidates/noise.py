"""Measuring noise, and calming a scan that is noisier than any that the model was trained on."""

import numpy as np
from scipy import ndimage

from PolypCADLib.results.findings import SEGMENTS
from PolypCADLib.results.quality_warnings import LIMITATION, QualityWarning
from PolypCADLib.scans.scan import LOWEST_HU
from PolypCADLib.scans.volume import Volume

NOISIEST_HU = 100
"""Past this, a polyp's grain looks like the bubbles in stool."""
_CALMING_MM = 0.6
_SD_PER_MEDIAN_DEVIATION = 1.4826


def tissue_noise_hu(slices: np.ndarray) -> float:
    """The standard deviation in fat and soft tissue, from pairs of voxels too far apart to share their noise."""
    ct = slices.astype(np.float32)
    local = ndimage.uniform_filter(ct, (0, 5, 5))
    plain = (local > -160) & (local < 110)
    pairs = plain[:, 4:] & plain[:, :-4] & (np.abs(local[:, 4:] - local[:, :-4]) < 90)
    steps = np.abs(ct[:, 4:] - ct[:, :-4])[pairs]
    return float(_SD_PER_MEDIAN_DEVIATION * np.median(steps) / np.sqrt(2)) if len(steps) else 0.0


def calmed(ct: Volume) -> Volume:
    smooth = ndimage.gaussian_filter(ct.values, _CALMING_MM / ct.grid.spacing_mm, truncate=2.5)
    return Volume(np.where(ct.values < LOWEST_HU, ct.values, smooth.clip(LOWEST_HU)), ct.grid)


def check_noise(noise_hu: float) -> list[QualityWarning]:
    if noise_hu <= NOISIEST_HU:
        return []
    message = (
        f"The scan is very noisy ({noise_hu:.0f} HU), so small polyps may be missed. Use a smoother reconstruction."
    )
    return [QualityWarning("noise", message, LIMITATION, SEGMENTS, extent=round(noise_hu), extent_unit="HU")]
