"""The wall round a point as a network reads it: a cylinder about the normal, sampled most finely near its middle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit

from PolypCADLib.candidates.sampling import frames_about, sample
from PolypCADLib.candidates.surroundings import rings
from PolypCADLib.candidates.wall import Wall
from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.learning.convolution import ConvolutionalNetwork

CHANNELS = 4
POLYP, FLAT, STALKED, SIZE = range(VERDICTS := 4)
"""What each sector of a network's output starts with. The log-odds of the polyp's mask in that sector follow."""
_MOST_TAKEN_HU = 3000
_SQUASHED = (np.arcsinh(np.arange(-_MOST_TAKEN_HU, _MOST_TAKEN_HU + 1) / 150) / 1.5).astype(np.float32)
"""A table, since the function is slow on most processors."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The places of a patch."""

    angles: int
    radii_mm: np.ndarray
    levels_mm: np.ndarray
    chunk: int
    """Patches that go through a network together: their windows then stay in the processor's cache."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.angles, len(self.radii_mm), len(self.levels_mm)

    @cached_property
    def offsets_mm(self) -> np.ndarray:
        return rings(self.radii_mm, self.levels_mm, self.angles).reshape(-1, 3)

    @cached_property
    def cells_mm3(self) -> np.ndarray:
        areas_mm2 = 2 * np.pi / self.angles * self.radii_mm * np.gradient(self.radii_mm)
        return np.tile(np.outer(areas_mm2, -np.gradient(self.levels_mm)).ravel(), self.angles).astype(np.float32)


FINE = Layout(
    16,
    np.array([0.6, 1.6, 2.6, 3.6, 4.7, 5.9, 7.3, 9, 11, 13.5, 16.5, 20]),
    np.array([8, 5.5, 3.6, 2.2, 1.1, 0.2, -0.7, -1.6, -2.6, -3.7, -5, -6.5, -8.4, -10.8, -14, -18]),
    chunk=8,
)
COARSE = Layout(8, FINE.radii_mm[1:10:2], FINE.levels_mm[[2, 4, 5, 6, 8, 10, 12]], chunk=128)
"""The scout's. Its places are among the fine ones, so the same views train both networks."""


def sample_patches(wall: Wall, points: np.ndarray, frames: np.ndarray, layout: Layout = FINE) -> np.ndarray:
    """(patch, place, channel): the cleansed wall, its soft tissue, what cleansing and smoothing took, and K2."""
    images = wall.smooth, wall.ct, wall.protrusion
    smooth, ct, k2 = (sample(each, points, frames, layout.offsets_mm) for each in images)
    patches = np.empty((*smooth.shape, CHANNELS), np.float32)
    _interleave(smooth.ravel(), ct.ravel(), k2.ravel(), _SQUASHED, patches.ravel())
    return patches


@kernel
def _interleave(smooth: np.ndarray, ct: np.ndarray, k2: np.ndarray, squashed: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(smooth)):
        out[4 * n] = min(max(smooth[n], -1000), 200) / 500 + 1
        out[4 * n + 1] = min(max(smooth[n], -160), 160) / 120
        out[4 * n + 3] = np.sqrt(min(max(k2[n], np.float32(0)), np.float32(625))) / 10
    for n in range(len(smooth)):
        taken = min(max(ct[n] - smooth[n], -_MOST_TAKEN_HU), _MOST_TAKEN_HU)
        out[4 * n + 2] = squashed[np.uint32(taken + _MOST_TAKEN_HU + 0.5)]


def size_code(size_mm: np.ndarray) -> np.ndarray:
    """A size on the scale of the network's output."""
    return 3 * np.log(size_mm / 10)


def size_of(code: np.ndarray) -> np.ndarray:
    return 10 * np.exp(code / 3)


@dataclass(frozen=True, eq=False)
class Reading:
    """What the network makes of the wall at some points."""

    layout: Layout
    points: np.ndarray
    frames: np.ndarray
    verdicts: np.ndarray
    """The mean over the sectors, a row for each point."""
    doubts: np.ndarray
    """Their standard deviation."""
    mask_odds: np.ndarray
    """For each point and place of its patch, the log-odds of the polyp at that point."""

    @classmethod
    def joined(cls, parts: Sequence["Reading"]) -> "Reading":
        return cls(
            parts[0].layout, *(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)[1:])
        )

    def __getitem__(self, chosen: np.ndarray | slice) -> "Reading":
        return Reading(self.layout, *(getattr(self, each.name)[chosen] for each in fields(self)[1:]))

    @cached_property
    def masks(self) -> np.ndarray:
        return logistic(self.mask_odds)

    @property
    def scores(self) -> np.ndarray:
        return expit(self.verdicts[:, POLYP])

    @property
    def sizes_mm(self) -> np.ndarray:
        return size_of(self.verdicts[:, SIZE])

    @property
    def filled_mm3(self) -> np.ndarray:
        return self.masks * self.layout.cells_mm3

    def places(self) -> np.ndarray:
        """(point, place, LPS)"""
        return self.points[:, None] + self.layout.offsets_mm @ self.frames

    def middles(self) -> np.ndarray:
        """Each point moved sideways, to lie over the middle of its polyp."""
        weights = self.filled_mm3 * np.maximum(self.masks, 1e-4) ** 2  # subnormal numbers are slow
        aside = weights @ self.layout.offsets_mm[:, 1:] / (weights.sum(axis=1, keepdims=True) + 1)
        return self.points + np.einsum("ni,nik->nk", aside, self.frames[:, 1:])


def read_patches(
    network: ConvolutionalNetwork,
    wall: Wall,
    points: np.ndarray,
    normals: np.ndarray,
    layout: Layout = FINE,
    mirrored: bool = False,
) -> Reading:
    """Mirroring the patches gives a second opinion."""
    frames = frames_about(normals) * np.array([[1], [1], [-1 if mirrored else 1]])
    said = run_network(
        network, layout, len(points), lambda some: sample_patches(wall, points[some], frames[some], layout)
    )
    return Reading(layout, points, frames, *said)


def run_network(
    network: ConvolutionalNetwork, layout: Layout, count: int, patches_of: Callable[[slice], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The verdicts, doubts and mask odds of a `Reading`."""
    sectors, places = len(network.layers[-1].sources), len(layout.offsets_mm)
    verdicts = np.empty((count, sectors, VERDICTS), np.float32)
    odds = np.empty((count, sectors, places // sectors), np.float32)

    def read(start: int, stop: int) -> None:
        for first in range(start * layout.chunk, stop * layout.chunk, layout.chunk):
            some = slice(first, first + layout.chunk)
            output = network(patches_of(some))
            verdicts[some], odds[some] = output[..., :VERDICTS], output[..., VERDICTS:]

    in_parallel(read, -(-count // layout.chunk))
    return verdicts.mean(axis=1), verdicts.std(axis=1), odds.reshape(-1, places)


def logistic(x: np.ndarray) -> np.ndarray:
    """Several times faster than `expit` on float32, but without its precision near 0."""
    return 0.5 + 0.5 * np.tanh(x / 2)
