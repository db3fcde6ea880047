"""Where slices lie along their normal, and which of them make each plane of a regular grid."""

from dataclasses import dataclass

import numpy as np

from PolypCADLib.scans.checks import ROUNDING_MM, THICK_MM, THICKEST_MM
from PolypCADLib.scans.gaps import describe_gaps
from PolypCADLib.scans.volume import Grid

SNAP_MM = 0.11
"""A slice this near a plane of the grid is that plane. Some headers round positions to 0.1 mm."""
MOST_NAMED_HOLES = 8


@dataclass(frozen=True)
class Stacking:
    step_mm: float
    places: np.ndarray
    """Each slice's index on the regular grid: whole where it lies on a plane."""
    gaps: np.ndarray
    """For each pair of neighbours: whether they are too far apart to interpolate between."""

    @property
    def planes(self) -> int:
        return int(self.places[-1]) + 1

    def blend(self, plane: int) -> dict[int, float]:
        """The slices that make a plane, with their weights. None do in a gap."""
        below = int(np.searchsorted(self.places, plane, side="right")) - 1
        if self.places[below] == plane:
            return {below: 1.0}
        above_weight = (plane - self.places[below]) / (self.places[below + 1] - self.places[below])
        return {} if self.gaps[below] else {below: 1 - above_weight, below + 1: above_weight}

    def warnings(self, grid: Grid) -> list[str]:
        """Describe what was interpolated. The planes are those along the grid's first axis."""
        steps = np.diff(self.places)
        holes = np.flatnonzero((steps > 1) & ~self.gaps)
        if 0 < len(holes) <= MOST_NAMED_HOLES and (self.places % 1 == 0).all() and (np.diff(holes) > 1).all():
            runs = [(int(self.places[k]) + 1, int(self.places[k + 1])) for k in holes]
            return [f"{describe_gaps(grid, 0, runs)} Gaps this short were filled by interpolation."]
        steps = steps[~self.gaps]
        low_mm, high_mm = steps.min() * self.step_mm, steps.max() * self.step_mm
        if high_mm - low_mm < 2 * SNAP_MM:
            return []
        return [
            f"The slice steps are uneven ({low_mm:.3g} to {high_mm:.3g} mm), or many slices are missing. The scan "
            f"was interpolated to {self.step_mm:.3g} mm; small polyps are less sharp where the steps are long."
        ]


def stack_slices(heights_mm: np.ndarray) -> Stacking:
    """Fit a regular grid to rising slice heights, moving as few slices off their own values as can be."""
    heights_mm = heights_mm - heights_mm[0]
    steps_mm = np.diff(heights_mm)
    usual_mm, fine_mm = np.quantile(steps_mm, [0.5, 0.1], method="lower")
    base_mm = fine_mm if fine_mm < 0.75 * usual_mm else usual_mm
    # The mean of the single steps is free of the header's rounding, which a long gap would multiply.
    base_mm = steps_mm[np.abs(steps_mm / base_mm - 1) < 0.25].mean()
    step_mm = heights_mm[-1] / max(round(heights_mm[-1] / base_mm), 1)
    places = heights_mm / step_mm
    places = np.where(np.abs(places - np.rint(places)) < min(SNAP_MM / step_mm, 0.3), np.rint(places), places)

    # A long step beside its like is a stretch of thicker slices, not a gap.
    padded_mm = np.pad(steps_mm, 1)
    alone = (np.abs(np.array([padded_mm[:-2], padded_mm[2:]]) / steps_mm - 1) > 0.25).all(axis=0)
    longest_mm = np.where(alone & (steps_mm > 1.5 * usual_mm), THICK_MM, THICKEST_MM)
    return Stacking(float(step_mm), places, steps_mm > longest_mm + ROUNDING_MM)
