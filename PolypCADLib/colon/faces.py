"""What lies behind the boundary of the gas, sampled along the array's axes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from PolypCADLib.colon.blocks import TISSUE_HU, WALL_HU, Blocks
from PolypCADLib.scans.scan import AIR_HU

DIRECTIONS = np.array([(0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1), (1, 0, 0), (-1, 0, 0)])
"""The first four lie in the slice, as gravity does."""
FLAT_WITHIN_MM = 0.3
CLEAR_OF_GAS = 2.7
"""This many widths of the scanner's blur behind the gas's edge, a voxel holds no gas."""


@dataclass(frozen=True, eq=False)
class Faces:
    """The blocks of gas whose next block in one direction is not gas."""

    blocks: Blocks
    direction: np.ndarray
    index: np.ndarray
    """One row for each face."""

    @classmethod
    def of(cls, blocks: Blocks, gas: np.ndarray, direction: np.ndarray) -> "Faces":
        ends = gas & ~np.roll(gas, -direction, axis=(0, 1, 2))
        faces = cls(blocks, direction, np.column_stack(np.unravel_index(np.flatnonzero(ends), gas.shape)))
        ahead = faces.index + direction
        return faces.where(((ahead >= 0) & (ahead < gas.shape)).all(axis=1) & faces.read(blocks.scanned, 1))

    def where(self, chosen: np.ndarray) -> "Faces":
        return Faces(self.blocks, self.direction, self.index[chosen])

    @property
    def axis(self) -> int:
        return int(np.abs(self.direction).argmax())

    @property
    def face_mm2(self) -> float:
        return self.blocks.grid.voxel_mm3 / self.blocks.grid.spacing_mm[self.axis]

    def flat_index(self, ahead: int, aside: np.ndarray | int = 0) -> np.ndarray:
        index = self.index + ahead * self.direction + aside
        return np.ravel_multi_index(tuple(index.T), self.blocks.grid.shape, mode="clip")

    def read(self, image: np.ndarray, ahead: int, aside: np.ndarray | int = 0) -> np.ndarray:
        return image.ravel()[self.flat_index(ahead, aside)]

    def label_patches(self) -> np.ndarray:
        """Return the number, from 0, of the connected patch that each face is in. There must be a face."""
        index = self.index - self.index.min(axis=0)
        marks = np.zeros(index.max(axis=0) + 1, bool)
        marks[tuple(index.T)] = True
        return ndimage.label(marks, np.ones((3, 3, 3)))[0][tuple(index.T)] - 1

    def sideways(self) -> list[np.ndarray]:
        return [other for other in DIRECTIONS if not other[self.axis]]

    def flat(self, span: int = 2) -> np.ndarray:
        """Which faces lie at the same height as the boundary does some blocks away on every side."""
        mean_hu = self.blocks.mean_hu

        def column_hu(aside: np.ndarray | int) -> np.ndarray:
            return np.sum([self.read(mean_hu, ahead, aside) for ahead in range(3)], axis=0)

        contrast_hu = np.maximum(self.read(mean_hu, 3), TISSUE_HU) - AIR_HU
        tolerance_hu = contrast_hu * FLAT_WITHIN_MM / self.blocks.grid.spacing_mm[self.axis]
        own_hu = column_hu(0)
        level = np.all([np.abs(column_hu(span * side) - own_hu) < tolerance_hu for side in self.sideways()], axis=0)
        return level & (self.read(mean_hu, 2) > -200)

    def behind_edge(self, ct: np.ndarray, distances_mm: np.ndarray) -> np.ndarray:
        """The HU at given distances behind the point where the gas ends: one row for each face."""
        steps = self.blocks.steps
        voxel_mm = self.blocks.grid.spacing_mm[self.axis] / steps[self.axis]
        length = 3 * steps[self.axis] + int(distances_mm.max() / voxel_mm) + 2
        index = (self.index * steps + steps // 2)[:, None] + np.arange(length)[:, None] * self.direction
        profiles = ct.ravel()[np.ravel_multi_index(tuple(np.moveaxis(index, 2, 0)), ct.shape, mode="clip")]
        first = np.maximum((profiles[:, : 3 * steps[self.axis]] >= WALL_HU).argmax(axis=1), 1)[:, None]
        before, after = (np.take_along_axis(profiles, first + shift, 1).astype(np.float32) for shift in (-1, 0))
        edge = first - np.clip((after - WALL_HU) / np.maximum(after - before, 1), 0, 1)
        whole, part = np.divmod(np.clip(edge + distances_mm / voxel_mm, 0, length - 1.001), 1)
        low, high = (np.take_along_axis(profiles, whole.astype(int) + shift, 1) for shift in (0, 1))
        return low * (1 - part) + high * part


def measure_blur_mm(ct: np.ndarray, all_faces: list[Faces], gas: np.ndarray) -> np.ndarray:
    """The standard deviation of the scanner's blur along each axis, from dry wall that faces that axis."""
    blocks = all_faces[0].blocks
    voxel_mm = blocks.grid.spacing_mm / blocks.steps
    blur_mm = 0.8 * voxel_mm
    for axis in range(3):
        rises = []
        for faces in (faces for faces in all_faces if faces.axis == axis):
            square = np.all([faces.read(gas, 0, s) & ~faces.read(gas, 1, s) for s in faces.sideways()], axis=0)
            dry = (np.abs(faces.read(blocks.mean_hu, 2)) < 120) & (faces.read(blocks.mean_hu, 1) < TISSUE_HU)
            sides = faces.where(square & dry).behind_edge(ct, np.array([-0.7, 0.7, 1.5, 2.5]) * voxel_mm[axis])
            uncoated = sides[:, 2:].mean(axis=1) < 2 * TISSUE_HU  # a coat steepens the edge
            rises.extend((sides[:, 1] - sides[:, 0])[uncoated])
        if len(rises) >= 20:
            share = np.clip(np.median(rises) / -AIR_HU, 0.2, 0.9)
            blur_mm[axis] = 0.7 * voxel_mm[axis] / special.ndtri((1 + share) / 2)
    return np.maximum(blur_mm, np.maximum(0.62 * voxel_mm, 0.5))


def measure_noise_hu(ct: np.ndarray, blocks: Blocks, deep_gas: np.ndarray) -> float:
    """The noise in gas, from the upper half of its histogram: scanners clip the lower half."""
    index = np.argwhere(deep_gas)
    if not len(index):
        return 30.0
    middle, upper = np.percentile(ct[tuple((index * blocks.steps).T)], [50, 84])
    return float(upper - middle)
