"""What a volume must be for polyps to be found and measured in it."""

import math
from collections.abc import Sequence

import numpy as np

from PolypCADLib.errors import Refusal
from PolypCADLib.scans.volume import Volume

MAX_VOXELS = 800_000_000
MAX_EXTENT_MM = 2500.0
FINEST_MM = 0.15
THICK_MM = 3.0
"""Thicker slices than this hide small polyps."""
THICKEST_MM = 5.0
ADVISED_MM = 1.5
COSTLY_MM = 2.0
"""Thicker slices than this lose polyps of every size."""
ROUNDING_MM = 0.02
"""Headers round positions, so a length may pass a limit by this much."""
SPACING_TOLERANCE = 0.01
"""The relative difference up to which two header values state the same spacing."""
PADDING_HU = -1500
"""Scanners pad with this or less. Noise in air stays above it."""
METAL_HU = 2800
STREAKING_METAL_MM3 = 3000
"""More than clips, buttons and zips; a prosthesis has tens of millilitres."""
RESTORE_GEOMETRY = "Save the scan with the spacing, origin and directions of its DICOM series."
_GIVE_HU = "Give the original DICOM series, or save the CT in HU as 16-bit or floating-point values."


def check_shape(shape: Sequence[int], fewest_slices: int = 2) -> None:
    """Refuse what is not one 3D volume of a size that fits in memory. Needs only a header."""
    if len(shape) > 3:
        raise Refusal(
            f"The image is {len(shape)}D, or has several values for each voxel. Save each CT as one 3D volume in HU."
        )
    if len(shape) < 3 or min(shape) < fewest_slices:
        raise Refusal("The image is a single slice. Give the whole series: its DICOM folder, or one 3D file.")
    if math.prod(shape) > MAX_VOXELS:
        raise Refusal(
            f"The volume is too large: {' x '.join(map(str, shape))} voxels, over the size limit of "
            f"{MAX_VOXELS // 10**6} million. Crop it to the abdomen, or resample it to voxels of about 0.7 mm."
        )


def check_extent(shape: Sequence[int], spacing_mm: np.ndarray) -> None:
    if spacing_mm.min() < FINEST_MM or (spacing_mm * shape).max() > MAX_EXTENT_MM:
        raise Refusal(
            f"The voxel spacing ({' x '.join(f'{each:.3g}' for each in spacing_mm)} mm) is not that of a CT of a "
            "patient. Save the scan with its true spacing and positions, in millimetres."
        )


def check_geometry_present(spacing_mm: np.ndarray, slice_origins_lps_mm: np.ndarray) -> None:
    """Reject the geometry that libraries assign to a bare array: unit spacing, with the first voxel at the origin."""
    if np.allclose(spacing_mm, 1, rtol=1e-6) and not np.abs(slice_origins_lps_mm).max(axis=1).all():
        raise Refusal(
            "The geometry is missing: the voxel spacing is exactly 1 mm and the origin is (0, 0, 0), the defaults of "
            f"an array that was saved without its header. {RESTORE_GEOMETRY}"
        )


def format_vector(values: np.ndarray) -> str:
    return f"({', '.join(f'{value:g}' for value in np.round(values, 4) + 0.0)})"


def check_thickness(thickness_mm: float) -> list[str]:
    """Refuse slices too thick to show polyps, and warn of those that blur them."""
    if thickness_mm > THICKEST_MM + ROUNDING_MM:
        raise Refusal(
            f"The slices are {thickness_mm:.3g} mm thick, over the limit of {THICKEST_MM:g} mm. "
            "Use the thin reconstruction of this scan (1.25 mm or less is best)."
        )
    if thickness_mm <= ADVISED_MM + ROUNDING_MM:
        return []
    at_risk = "many polyps, even large ones," if thickness_mm > COSTLY_MM + ROUNDING_MM else "small and flat polyps"
    return [
        f"The slices are {thickness_mm:.3g} mm thick: {at_risk} may be missed, and sizes are less exact. "
        "Use a reconstruction of 1.25 mm or less if there is one."
    ]


def check_pixels(pixels: np.ndarray) -> None:
    if pixels.dtype.itemsize == 1 or pixels.dtype.kind not in "iuf":
        raise Refusal(f"The image has 8-bit or complex values, so it is not in Hounsfield units (HU). {_GIVE_HU}")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise Refusal(
            "The image holds NaN or infinite values. Give the original scan, or set those voxels to -2048 "
            "to mark them as not scanned."
        )


def check_hounsfield(hu: np.ndarray) -> None:
    """Refuse values that cannot be the HU of an abdomen, judging by a sample."""
    sample = hu[tuple(slice(None, None, max(1, size // 48)) for size in hu.shape)]
    sample = sample[sample > PADDING_HU]
    counts = np.histogram(sample, [PADDING_HU, -900, -150, 850, 1150, np.inf])[0]
    air, air_to_fat, _, offset_tissue, _ = counts / max(sample.size, 1)
    # Offset padding can pass for air, but nothing then lies between air and fat.
    if offset_tissue > 0.1 and air_to_fat < 1e-4 and air < 0.3:
        raise Refusal(
            "The values are not in Hounsfield units (HU): they seem to be still offset by 1024, with air near 0 and "
            "soft tissue near 1000. Subtract 1024 (the rescale intercept), or give the original DICOM series."
        )
    if not (sample < -800).any():
        raise Refusal(
            "The image holds no air or gas near -1000 HU, so it is not a CT in Hounsfield units, or it was windowed "
            f"or normalised. {_GIVE_HU}"
        )


def metal_warnings(ct: Volume) -> list[str]:
    coarse = ct.crop((slice(None, None, 4),) * 3)
    dense = coarse.values >= METAL_HU
    if np.count_nonzero(dense) * coarse.grid.voxel_mm3 < STREAKING_METAL_MM3:
        return []
    low_mm, high_mm = np.quantile(Volume(dense, coarse.grid).points()[:, 2], [0.01, 0.99])
    return [
        f"There is metal (such as a hip prosthesis) or very dense contrast between z = {low_mm:.0f} and "
        f"{high_mm:.0f} mm. Its streaks can hide or mimic polyps in those slices."
    ]
