"""Pictures of a place in a CT, as RGB arrays. They need no display and no OpenGL."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from PolypCADLib.scans.scan import LOWEST_HU, UNSCANNED_HU
from PolypCADLib.scans.volume import Volume

WINDOW_HU, LEVEL_HU = 1500, -200
OUTLINE_RGB = (255, 196, 0)
NO_DATA_RGB = (38, 44, 66)
PLANES = {
    "axial": ((1, 0, 0), (0, 1, 0), "RA"),
    "coronal": ((1, 0, 0), (0, 0, -1), "RS"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "AS"),
}
"""The LPS directions to the right and downwards in each picture, and the sides at its left and top."""
_SCALE_BAR_MM = 10


def slice_pictures(
    ct: Volume, center_lps_mm: ArrayLike, mask: Volume | None = None, *, width_mm: float = 50, pixels: int = 200
) -> dict[str, np.ndarray]:
    """The axial, coronal and sagittal planes through a point, as a radiologist views them, with a mask's outline."""
    return {plane: slice_picture(ct, center_lps_mm, plane, mask, width_mm=width_mm, pixels=pixels) for plane in PLANES}


def slice_picture(
    ct: Volume,
    center_lps_mm: ArrayLike,
    plane: str,
    mask: Volume | None = None,
    *,
    width_mm: float = 50,
    pixels: int = 200,
) -> np.ndarray:
    right, down, sides = PLANES[plane]
    offsets_mm = (np.arange(pixels) - (pixels - 1) / 2) * width_mm / pixels
    points = np.asarray(center_lps_mm) + np.outer(offsets_mm, down)[:, None] + np.outer(offsets_mm, right)
    hu = sample(ct, points, UNSCANNED_HU)
    grey = ((hu - LEVEL_HU) / WINDOW_HU + 0.5).clip(0, 1) * 255
    rgb = np.repeat(grey.astype(np.uint8)[..., None], 3, axis=-1)
    rgb[hu < LOWEST_HU - 1] = NO_DATA_RGB
    if mask is not None:
        inside = sample(mask, points, 0, mode="grid-constant") >= 0.5
        rgb[ndimage.binary_dilation(inside) & ~inside] = OUTLINE_RGB
    return _annotated(rgb, sides, _SCALE_BAR_MM * pixels / width_mm)


def sample(volume: Volume, points_lps_mm: np.ndarray, outside: float, mode: str = "constant") -> np.ndarray:
    """Trilinear values at points."""
    index = np.moveaxis(volume.grid.to_index(points_lps_mm), -1, 0)
    values = volume.values.view(np.uint8) if volume.values.dtype == bool else volume.values
    return ndimage.map_coordinates(values, index, np.float32, order=1, mode=mode, cval=outside)


def _annotated(rgb: np.ndarray, sides: str, bar_pixels: float) -> np.ndarray:
    image, size = Image.fromarray(rgb), len(rgb)
    draw = ImageDraw.Draw(image)
    draw.rectangle((5, size - 9, 6 + bar_pixels, size - 5), fill="white", outline="black")
    for place, text, anchor in (
        ((4, size / 2), sides[0], "lm"),
        ((size / 2, 4), sides[1], "mt"),
        ((6, size - 12), f"{_SCALE_BAR_MM} mm", "ls"),
    ):
        draw.text(place, text, "white", _font(), anchor, stroke_width=1, stroke_fill="black")
    return np.array(image)


@cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(12)
