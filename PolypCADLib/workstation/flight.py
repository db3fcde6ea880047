"""The camera's path along the centreline, as plain geometry in LPS."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from PolypCADLib.results.anatomy import COLLAPSED, UNSCANNED, Centreline
from PolypCADLib.results.places import unit
from PolypCADLib.scans.volume import Volume

CLEARANCE_MM = 1.2
"""Nearer than this, the wall would cut the camera's near plane."""
SHORTEST_RUN_MM = 5
FASTEST_TURN_DEGREES_PER_MM = 2.5
"""In sharper bends the flight slows down."""


@dataclass(frozen=True, eq=False)
class Pose:
    eye: np.ndarray
    forward: np.ndarray
    up: np.ndarray

    @classmethod
    def looking(cls, eye: np.ndarray, direction: np.ndarray, rough_up: np.ndarray) -> "Pose":
        forward = unit(direction)
        if abs(forward @ unit(rough_up)) > 0.999:
            rough_up = np.eye(3)[np.abs(forward).argmin()]
        return cls(eye, forward, unit(rough_up - (rough_up @ forward) * forward))

    def turned(self, right_degrees: float, up_degrees: float) -> "Pose":
        axis = up_degrees * np.cross(self.forward, self.up) - right_degrees * self.up
        return Pose(self.eye, *Rotation.from_rotvec(axis, degrees=True).apply([self.forward, self.up]))


class FlightPath:
    """Direction +1 flies from the anus to the cecum, and -1 back. The camera stands only where the lumen is open."""

    def __init__(self, centreline: Centreline, lumen: Volume) -> None:
        self.centreline, self.along_mm = centreline, centreline.along_mm
        self._step_mm = float(self.along_mm[-1] - self.along_mm[0]) / max(len(self.along_mm) - 1, 1) or 1.0
        points = centreline.points_lps_mm.astype(float)
        smooth = self._smoothed(points, 4)
        # Smoothing cuts corners, for which a narrow lumen has no room.
        share = self._smoothed(ndimage.minimum_filter1d(_is_clear(lumen, smooth, 3).astype(float), 9), 2)
        self._eyes = points + share[:, None] * (smooth - points)
        is_open = _is_clear(lumen, self._eyes, CLEARANCE_MM) & ~np.isin(centreline.state, (COLLAPSED, UNSCANNED))
        runs = [run for (run,) in ndimage.find_objects(ndimage.label(is_open)[0])]
        runs = [run for run in runs if (run.stop - run.start) * self._step_mm >= SHORTEST_RUN_MM] or [slice(0, None)]
        self._runs_mm = np.array([self.along_mm[run][[0, -1]] for run in runs], float)
        self._frames = {direction: self._frames_towards(direction) for direction in (1, -1)}

    def _smoothed(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        return ndimage.gaussian_filter1d(values, sigma_mm / self._step_mm, axis=0, mode="nearest")

    def _frames_towards(self, direction: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Forward, up, and the share of the full speed, at each point."""
        eyes, count = self._eyes, len(self._eyes)
        tangents = direction * unit(np.gradient(self._smoothed(eyes, 2), axis=0))
        reach = np.clip(self._smoothed(self.centreline.radius_mm.astype(float), 10) * 1.5, 8, 25) / self._step_mm
        ahead = np.clip(np.rint(np.arange(count) + direction * reach), 0, count - 1).astype(int)
        forwards = unit(self._smoothed(unit(eyes[ahead] - eyes + 2 * tangents), 5))
        # Each up is the last one, tilted no more than the view turned: a fixed up would flip in the flexures.
        ups = np.empty_like(forwards)
        up = Pose.looking(eyes[0], forwards[0], self.centreline.up_lps[0]).up
        for index, forward in enumerate(forwards):
            up = up - (up @ forward) * forward
            ups[index] = up = up / np.sqrt(up @ up)
        turn = np.degrees(np.linalg.norm(np.gradient(forwards, axis=0), axis=1)) / self._step_mm
        return forwards, ups, 1 / np.maximum(1, turn / FASTEST_TURN_DEGREES_PER_MM)

    def nearest_open_mm(self, along_mm: float) -> float:
        places_mm = np.clip(along_mm, *self._runs_mm.T)
        return float(places_mm[np.abs(places_mm - along_mm).argmin()])

    def _between(self, values: np.ndarray, along_mm: float) -> np.ndarray:
        place = np.interp(along_mm, self.along_mm, np.arange(len(self.along_mm)))
        low = min(int(place), len(values) - 2)
        return values[low] + (place - low) * (values[low + 1] - values[low])

    def pose(self, along_mm: float, direction: int) -> Pose:
        forwards, ups, _ = self._frames[direction]
        return Pose.looking(*(self._between(values, along_mm) for values in (self._eyes, forwards, ups)))

    def pace(self, along_mm: float, direction: int) -> float:
        return float(self._between(self._frames[direction][2], along_mm))

    def advance(self, along_mm: float, by_mm: float) -> tuple[float, str]:
        """The new place, and a sentence if it took a jump to get there. At the end the place stays the same."""
        along_mm = self.nearest_open_mm(along_mm)
        run = int(np.searchsorted(self._runs_mm[:, 1], along_mm))
        moved_mm = float(np.clip(along_mm + by_mm, *self._runs_mm[run]))
        following = run + int(np.sign(by_mm))
        if moved_mm != along_mm or following == run or not 0 <= following < len(self._runs_mm):
            return moved_mm, ""
        landing_mm = float(self._runs_mm[following, 0 if by_mm > 0 else 1])
        low_mm, high_mm = sorted((along_mm, landing_mm))
        skipped = self.centreline.state[(self.along_mm >= low_mm) & (self.along_mm <= high_mm)]
        kind = "unscanned" if UNSCANNED in skipped else "collapsed" if COLLAPSED in skipped else "narrowed"
        return landing_mm, f"Jumped {high_mm - low_mm:.0f} mm of {kind} colon"


def _is_clear(lumen: Volume, points: np.ndarray, margin_mm: float) -> np.ndarray:
    offsets = unit(np.argwhere(np.ones((3, 3, 3))) - 1.0) * margin_mm
    return lumen.at(points[:, None] + offsets).min(axis=1) > 0
