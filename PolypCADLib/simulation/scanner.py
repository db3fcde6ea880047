"""What the scanner does to the picture: blur, noise, streaks, thick slices and a round field of view."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from PolypCADLib.kernels import kernel
from PolypCADLib.scans.scan import LOWEST_HU, UNSCANNED_HU
from PolypCADLib.scans.volume import Volume
from PolypCADLib.simulation.fields import log_uniform, smooth_noise
from PolypCADLib.simulation.settings import Settings

_FINEST_PAINTED_MM = 1.3
_SPARE_PIXELS = 256


@dataclass(frozen=True)
class Noise:
    """The texture of filtered back-projection noise."""

    sd_hu: float
    peak_cycles_per_pixel: float
    slice_overlap: float
    """How much of a slice's noise the next slice shares, from 0 to 1."""
    streakiness: float


@dataclass(frozen=True)
class Scanner:
    pixel_mm: float
    slice_mm: float
    blur_mm: tuple[float, float, float]
    """The standard deviation of the point spread along the array's axes."""
    noise: Noise
    gas_hu: float
    """Scatter lifts gas inside the body above -1000 HU."""

    @property
    def thinning(self) -> int:
        """Thick slices are painted as this many thin ones."""
        return int(np.ceil(self.slice_mm / _FINEST_PAINTED_MM))


def draw_scanner(rng: np.random.Generator, settings: Settings) -> Scanner:
    pixel_mm, slice_mm = rng.uniform(*settings.pixel_mm), float(rng.choice(settings.slice_mm))
    thickness_mm = slice_mm * (rng.uniform(1, 1.55) if slice_mm < 1.2 else rng.uniform(1, 1.15))
    in_plane = float(np.hypot(rng.uniform(0.32, 0.8), 0.42 * pixel_mm))
    blur = (float(np.hypot(0.42 * thickness_mm, 0.35)), in_plane, in_plane)
    peak = 0.21 * pixel_mm / in_plane * rng.uniform(0.75, 1.2)
    overlap = min(1.6 * (thickness_mm / slice_mm - 1) + 0.12, 1)
    noise = Noise(log_uniform(rng, settings.noise_hu), peak, overlap, rng.uniform(0.1, 1))
    return Scanner(round(pixel_mm, 4), slice_mm, blur, noise, rng.uniform(-1003, -965))


def blur(image: np.ndarray, sigma_voxels: np.ndarray) -> None:
    """Blur a C-ordered int16 image in place, with five taps an axis that have exactly the given variance (up to 2)."""
    variance = np.minimum(np.asarray(sigma_voxels, float) ** 2, 2)
    far = np.minimum(variance**2 / 16, variance / 10)
    near = variance / 2 - 4 * far
    _blur(image, np.column_stack([1 - 2 * near - 2 * far, near, far]).astype(np.float32))


def add_noise(rng: np.random.Generator, image: np.ndarray, noise: Noise) -> None:
    """Add noise that is strongest in the middle and in the pelvis, and whose grain turns across the slice."""
    count, rows, columns = image.shape
    size = fft.next_fast_len(max(rows, columns) + _SPARE_PIXELS, real=True)
    down, right = fft.fftfreq(size)[:, None], fft.rfftfreq(size)
    frequency, angle = np.hypot(down, right), np.arctan2(down, right)
    power = frequency * np.exp(-0.5 * (frequency / noise.peak_cycles_per_pixel) ** 2)
    tiles = np.empty((2, size, size), np.float32)
    for tile, side in zip(tiles, (-1, 1), strict=True):
        # The longest rays, from side to side, are the noisiest; the very longest draw streaks.
        alignment = np.sin(angle + side * rng.uniform(0.1, 0.5)) ** 2
        grain = 1 + noise.streakiness * (3 * alignment**2 + 9 * alignment**300)
        tile[:] = fft.irfft2(fft.rfft2(rng.standard_normal((size, size))) * np.sqrt(power * grain), (size, size))
        tile /= tile.std()
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    turn, strength = np.pi / 4 * (1 + np.tanh(6 * x * y)), 0.72 + 0.38 * np.exp(-1.6 * (x * x + y * y))
    weights = (strength * np.array([np.cos(turn), np.sin(turn)])).astype(np.float32)
    by_slice = np.interp(np.linspace(0, 1, count), [0.1, 0.3, 0.5], [1.18, 1.08, 0.95])
    by_slice *= noise.sd_hu * (1 + 0.04 * smooth_noise(rng, count, 6)) / np.hypot(1, noise.slice_overlap)
    shifts = rng.integers(0, _SPARE_PIXELS, (count + 1, 2))
    _add_noise(image, tiles, weights, shifts, by_slice.astype(np.float32), np.float32(noise.slice_overlap))


def add_streaks(rng: np.random.Generator, ct: Volume, source_lps_mm: np.ndarray, sd_hu: float) -> None:
    """Add streaks that radiate from `source_lps_mm`, in the slices within 35 mm of it."""
    index, spacing_mm = ct.grid.to_index(source_lps_mm), ct.grid.spacing_mm
    rows, columns = (np.indices(ct.grid.shape[1:]) - index[1:, None, None]) * spacing_mm[1:, None, None]
    ray = (np.arctan2(rows, columns) % np.pi / np.pi * 719).astype(int)
    profiles = sd_hu * smooth_noise(rng, (len(ct.values), 720), (2 / spacing_mm[0], 2.5))
    for number in np.flatnonzero(np.abs(np.arange(len(ct.values)) - index[0]) * spacing_mm[0] < 35):
        plane = ct.values[number]
        plane[:] = np.where(plane < LOWEST_HU, plane, np.maximum(plane + profiles[number, ray], LOWEST_HU))


def pad_outside_field(image: np.ndarray) -> None:
    """Mark the corners, outside the reconstructed circle, as not scanned."""
    radius = image.shape[1] / 2
    for row in range(image.shape[1]):
        width = int(radius - np.sqrt(radius**2 - (row + 0.5 - radius) ** 2))
        image[:, row, :width] = image[:, row, image.shape[2] - width :] = UNSCANNED_HU


def keep_slices(volume: Volume, scan: Volume) -> Volume:
    """The slices of a thin-slice crop that the scan has too."""
    step = round(scan.grid.spacing_mm[0] / volume.grid.spacing_mm[0])
    first = round(volume.grid.to_index(scan.grid.origin_lps_mm)[0]) % step
    kept = volume.crop((slice(first, None, step), slice(None), slice(None)))
    return Volume(np.ascontiguousarray(kept.values), kept.grid)


@kernel
def _blur(image: np.ndarray, taps: np.ndarray) -> None:
    count, rows, columns = image.shape
    recent, line = np.empty((5, rows, columns), np.float32), np.empty(columns + 4, np.float32)
    z0, z1, z2, y0, y1, y2 = taps[0, 0], taps[0, 1], taps[0, 2], taps[1, 0], taps[1, 1], taps[1, 2]
    x0, x1, x2 = taps[2, 0], taps[2, 1], taps[2, 2]
    for k in range(-2, count + 2):
        plane = image[min(max(k, 0), count - 1)]
        for j in range(rows):
            a, b, c = plane[max(j - 2, 0)], plane[max(j - 1, 0)], plane[j]
            d, e, out = plane[min(j + 1, rows - 1)], plane[min(j + 2, rows - 1)], recent[(k + 5) % 5, j]
            for i in range(columns):
                line[i + 2] = y0 * np.float32(c[i]) + y1 * np.float32(b[i] + d[i]) + y2 * np.float32(a[i] + e[i])
            line[0] = line[1] = line[2]
            line[columns + 2] = line[columns + 3] = line[columns + 1]
            for i in range(columns):
                out[i] = x0 * line[i + 2] + x1 * (line[i + 1] + line[i + 3]) + x2 * (line[i] + line[i + 4])
        if k >= 2:
            for j in range(rows):
                p, q, r = recent[(k + 1) % 5, j], recent[(k + 2) % 5, j], recent[(k + 3) % 5, j]
                s, t, result = recent[(k + 4) % 5, j], recent[k % 5, j], image[k - 2, j]
                for i in range(columns):
                    result[i] = np.int32(np.rint(z0 * r[i] + z1 * (q[i] + s[i]) + z2 * (p[i] + t[i])))


@kernel
def _add_noise(
    image: np.ndarray, tiles: np.ndarray, weights: np.ndarray, shifts: np.ndarray, sd: np.ndarray, overlap: np.float32
) -> None:
    """Each slice takes a random window of two noise tiles, and some of the window of the slice before it."""
    for k in range(image.shape[0]):
        y, x, last_y, last_x, strength = shifts[k + 1, 0], shifts[k + 1, 1], shifts[k, 0], shifts[k, 1], sd[k]
        for j in range(image.shape[1]):
            a, last_a = tiles[0, y + j, x:], tiles[0, last_y + j, last_x:]
            b, last_b = tiles[1, y + j, x:], tiles[1, last_y + j, last_x:]
            line, weight_a, weight_b = image[k, j], weights[0, j], weights[1, j]
            for i in range(len(line)):
                hu = np.float32(line[i])
                noise = weight_a[i] * (a[i] + overlap * last_a[i]) + weight_b[i] * (b[i] + overlap * last_b[i])
                noise *= strength * min(
                    np.float32(1) + np.float32(2e-4) * hu, np.float32(1)
                )  # rays through gas are stronger
                noisy = max(np.rint(hu + noise), np.float32(LOWEST_HU))
                line[i] = np.int32(noisy if hu > np.float32(UNSCANNED_HU) else hu)
