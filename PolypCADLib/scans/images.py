"""Read, write and resample Volumes."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PolypCADLib.scans.image_files import open_image
from PolypCADLib.scans.volume import Grid, Volume


def read_volume(path: Path) -> Volume:
    """A mask or a map as it was saved, with no change of axes or values."""
    image = open_image(Path(path))
    return Volume(image.read(), image.grid)


def write_volume(volume: Volume, path: Path, compress: bool = True) -> None:
    try:
        sitk.WriteImage(to_image(volume), str(path), useCompression=compress, compressionLevel=1 if compress else -1)
    except RuntimeError:
        raise OSError(f"Cannot write {Path(path).name}: the disk may be full, or the folder not writable.") from None


def resample_onto(volume: Volume, grid: Grid, *, linear: bool = False, outside: float = 0) -> Volume:
    """The volume's values at the voxels of another grid: the nearest value, as masks need, unless `linear`."""
    image = sitk.Resample(
        to_image(volume),
        size=[int(size) for size in grid.shape[::-1]],
        interpolator=sitk.sitkLinear if linear else sitk.sitkNearestNeighbor,
        outputOrigin=grid.origin_lps_mm.tolist(),
        outputSpacing=grid.spacing_mm[::-1].tolist(),
        outputDirection=grid.axes[::-1].T.ravel().tolist(),
        defaultPixelValue=outside,
    )
    return Volume(sitk.GetArrayFromImage(image).astype(volume.values.dtype, copy=False), grid)


def to_image(volume: Volume) -> sitk.Image:
    values, grid = volume.values, volume.grid
    image = sitk.GetImageFromArray(values.view(np.uint8) if values.dtype == bool else values, isVector=False)
    image.SetOrigin(grid.origin_lps_mm.tolist())
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetDirection(grid.axes[::-1].T.ravel().tolist())
    return image
