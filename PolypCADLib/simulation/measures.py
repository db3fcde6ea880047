"""Noise and sharpness round a colon, measured in the same way in real and in simulated scans."""

import numpy as np
from scipy import ndimage, special

from PolypCADLib.candidates.noise import tissue_noise_hu
from PolypCADLib.colon.colon import Colon

_EDGE_HU = -500
_EDGE_CONTRAST_HU = 1000


def noise_hu(colon: Colon) -> float:
    return tissue_noise_hu(colon.ct.values[::12])


def gas_hu(colon: Colon) -> tuple[float, float]:
    """The mean and the standard deviation well inside the colon's gas."""
    ct = colon.ct.values[::12]
    deep = ndimage.minimum_filter(colon.lumen.values[::12] & (ct < -700), (0, 7, 7))
    return float(ct[deep].mean()), float(ct[deep].std())


def edge_blur_mm(colon: Colon) -> np.ndarray:
    """For each array axis, the standard deviation of the Gaussian that makes an edge as steep as the dry wall."""
    ct, spacing = colon.ct.values, colon.ct.grid.spacing_mm
    last_gas = np.argwhere(colon.lumen.values[2:-2:2, 2:-2:2, 2:-2:2] & (ct[2:-2:2, 2:-2:2, 2:-2:2] > -820)) * 2 + 2

    def at(index: np.ndarray) -> np.ndarray:
        return ct[tuple(index.T)].astype(float)

    steps = np.eye(3, dtype=int)
    slope = np.column_stack([at(last_gas + step) - at(last_gas - step) for step in steps]) / spacing
    facing = np.abs(slope) / (np.linalg.norm(slope, axis=1, keepdims=True) + 1e-6)
    blur = np.empty(3)
    for axis, step in enumerate(steps):
        outward = np.sign(slope[:, axis, None]).astype(int) * step
        low, high, beyond = (at(last_gas + reach * outward) for reach in range(3))
        halved = (facing[:, axis] > 0.93) & (np.abs((low + high) / 2 - _EDGE_HU) < 90) & (np.abs(beyond + 50) < 250)
        rise = np.median((high - low)[halved] / facing[halved, axis]) / _EDGE_CONTRAST_HU
        blur[axis] = spacing[axis] / 2 / special.ndtri((1 + min(rise, 0.95)) / 2)
    return blur
