"""Stretches of a scan that were not imaged."""

import numpy as np

from PolypCADLib.scans.scan import AIR_HU, UNSCANNED_HU
from PolypCADLib.scans.volume import Grid, Volume


def mark_gaps(ct: Volume) -> list[str]:
    """Find blank planes between imaged ones, set them to UNSCANNED_HU, and describe them.

    Only the voxels are read, so a scan gives the same warnings after it has been saved in another format.
    """
    warnings = []
    for axis in range(3):
        planes = np.moveaxis(ct.values, axis, 0)
        runs = _blank_runs(planes, fillers=(UNSCANNED_HU,) if axis else (UNSCANNED_HU, -1024, AIR_HU, 0))
        for start, stop in runs:
            planes[start:stop] = UNSCANNED_HU
        if runs:
            warnings.append(
                f"{describe_gaps(ct.grid, axis, runs)} The colon was not examined in a gap or at its edges."
            )
    return warnings


def describe_gaps(grid: Grid, axis: int, runs: list[tuple[int, int]]) -> str:
    """Count the missing planes, and give each gap's length and the places of the slices on either side."""
    lps_axis = int(np.abs(grid.axes[axis]).argmax())
    places = []
    for start, stop in runs:
        edges = np.tile((np.array(grid.shape) - 1) / 2, (2, 1))
        edges[:, axis] = start - 1, stop
        low_mm, high_mm = sorted(grid.to_lps(edges)[:, lps_axis])
        length_mm = (stop - start + 1) * grid.spacing_mm[axis]
        places.append(f"{length_mm:.1f} mm between {'xyz'[lps_axis]} = {low_mm:.1f} and {high_mm:.1f} mm")
    missing = sum(stop - start for start, stop in runs)
    return (
        f"{missing} {'slice is' if missing == 1 else 'slices are'} missing, "
        f"in {len(runs)} {'gap' if len(runs) == 1 else 'gaps'}: {'; '.join(places)}."
    )


def _blank_runs(planes: np.ndarray, fillers: tuple[int, ...]) -> list[tuple[int, int]]:
    sample = planes[:, ::16, ::16]
    blank = np.isin(sample[:, 0, 0], fillers) & (sample == sample[:, :1, :1]).all(axis=(1, 2))
    imaged = np.flatnonzero(~blank)
    if not imaged.size:
        return []
    blank[: imaged[0]] = blank[imaged[-1] :] = False
    for index in np.flatnonzero(blank):
        blank[index] = (planes[index] == planes[index, 0, 0]).all()
    edges = np.flatnonzero(np.diff(blank)) + 1
    return [(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
