"""A Scan from a NRRD, NIfTI or MetaImage file."""

from dataclasses import replace

import numpy as np

from PolypCADLib.scans.assembly import ROUNDED_COSINE, assemble_scan
from PolypCADLib.scans.checks import RESTORE_GEOMETRY
from PolypCADLib.scans.file_errors import FileRefusal, attribute_errors_to
from PolypCADLib.scans.image_files import ImageFile
from PolypCADLib.scans.scan import Scan, Source

_NO_ORIENTATION = f"The file states no orientation: sides, segments and positions may be wrong. {RESTORE_GEOMETRY}"


def read_image_scan(image: ImageFile) -> Scan:
    if not image.states_spacing:
        raise FileRefusal(image.path, f"states no voxel spacing, so its geometry is missing. {RESTORE_GEOMETRY}")
    grid = image.grid
    slice_step, row_step, column_step = _remove_rounding_skew(grid.axes) * grid.spacing_mm[:, None]
    origins = grid.origin_lps_mm + np.outer(np.arange(grid.shape[0]), slice_step)
    with attribute_errors_to(image.path):
        scan = assemble_scan(image.read(), origins, row_step, column_step, Source(image.path), overwrite=True)
    return scan if image.states_orientation else replace(scan, warnings=(*scan.warnings, _NO_ORIENTATION))


def _remove_rounding_skew(axes: np.ndarray) -> np.ndarray:
    """Orthogonalize `axes` if their skew is within header rounding, so that the voxels need no interpolation."""
    if not 1e-5 < np.abs(axes @ axes.T - np.eye(3)).max() < ROUNDED_COSINE:
        return axes
    if np.abs(axes - np.rint(axes)).max() < ROUNDED_COSINE:
        return np.rint(axes)
    left, _, right = np.linalg.svd(axes)
    return left @ right
