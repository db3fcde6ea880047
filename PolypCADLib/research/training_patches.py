"""Fitting the networks that read patches of wall."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from PolypCADLib.candidates.patches import CHANNELS, COARSE, FINE, POLYP, SIZE, VERDICTS, Layout, logistic
from PolypCADLib.kernels import side_by_side
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.learning.descent import Descent, gradients, random_network
from PolypCADLib.progress import Progress, silent
from PolypCADLib.psm.unrolled import UNROLLED, UNROLLED_CHANNELS
from PolypCADLib.research.training_views import STORED_SCALE, Views

Triple = tuple[int, int, int]

_SECTORS = 8
_GROUPS = 8
_ONE = (1, 1, 1)
_RATE, _LEAST_RATE = 0.015, 0.001
_PLENTY = 400_000
"""With fewer views than this, a network that is already trained is changed more gently."""
_DECAY = 0.05
_EASY_SHARE = 0.3
"""A pass takes this share of the patches that the network already gets right, and all that it gets wrong."""


@dataclass(frozen=True)
class Design:
    layout: Layout
    layers: tuple[tuple[Triple, Triple, int], ...]
    """Each hidden one's window and stride along (angle, radius, level), and its channels. Eight sectors come out."""
    batch: int
    passes: int
    channels: int = CHANNELS
    mask_weight: float = 0.01
    """Of each place of the mask, against the score."""


PATCH_NETWORK = Design(
    FINE,
    (
        ((1, 4, 4), (1, 2, 2), 20),
        ((2, 1, 1), (2, 1, 1), 32),
        ((1, 3, 3), _ONE, 32),
        ((3, 1, 1), _ONE, 32),
        ((1, 4, 4), (1, 2, 2), 64),
        ((3, 1, 1), _ONE, 64),
        ((1, 3, 4), (1, 3, 4), 128),
        ((7, 1, 1), _ONE, 128),
        (_ONE, _ONE, 160),
    ),
    batch=128,
    passes=3,
)
SCOUT = Design(
    COARSE,
    (
        ((1, 5, 7), (1, 5, 7), 64),
        ((3, 1, 1), _ONE, 48),
        (_ONE, _ONE, 32),
        ((7, 1, 1), _ONE, 48),
        (_ONE, _ONE, 48),
    ),
    batch=1024,
    passes=8,
)
WALL_NETWORK = Design(
    UNROLLED,
    (
        (_ONE, _ONE, 48),
        ((1, 4, 1), (1, 2, 1), 48),
        ((3, 1, 1), _ONE, 48),
        ((2, 1, 1), (2, 1, 1), 64),
        ((1, 3, 1), _ONE, 64),
        ((3, 1, 1), _ONE, 64),
        ((1, 4, 1), (1, 2, 1), 96),
        ((3, 1, 1), _ONE, 96),
        ((1, 4, 1), (1, 4, 1), 128),
        ((7, 1, 1), _ONE, 128),
        (_ONE, _ONE, 160),
    ),
    batch=256,
    passes=6,
    channels=UNROLLED_CHANNELS,
    mask_weight=0.04,
)


@threadpool_limits.wrap(limits=1, user_api="blas")
def fit_patch_network(
    design: Design,
    views: Sequence[Views],
    base: ConvolutionalNetwork | None,
    random: np.random.Generator,
    progress: Progress = silent,
) -> ConvolutionalNetwork:
    """From random weights, or on from a base network's."""
    network = deepcopy(base) if base else _new_network(design, random)
    rows = np.array([(scan, row) for scan, each in enumerate(views) for row in range(len(each.patches))])
    top_rate = float(np.clip(_RATE * len(rows) / _PLENTY, _LEAST_RATE, _RATE)) if base else _RATE
    errors, waiting = np.ones(len(rows)), np.zeros(0, int)
    descent, steps = Descent(network, _DECAY), design.passes * len(rows) // design.batch + 1

    def chunk_gradients(chunk: np.ndarray, turn: int) -> list[np.ndarray]:
        batch = Views(*(np.array([vars(views[a])[name][b] for a, b in rows[chunk]]) for name in vars(views[0])))
        x = _turned(batch.patches, design.layout, turn) * np.float32(1 / STORED_SCALE)

        def slope_of(output: np.ndarray) -> np.ndarray:
            errors[chunk] = np.abs(expit(output[..., POLYP].mean(axis=1)) - batch.verdicts[:, POLYP])
            return _loss_slope(output, batch, _turned(batch.masks, design.layout, turn), design.mask_weight)

        return gradients(network, x, slope_of)

    def summed_gradients(chunks: np.ndarray, turns: np.ndarray) -> list[np.ndarray]:
        return reduce(_added, map(chunk_gradients, chunks, turns))

    for step in range(steps):
        progress(step / steps, "Fitting the patch network")
        while len(waiting) < design.batch:
            drawn = np.flatnonzero(random.random(len(rows)) < _EASY_SHARE + 2 * errors)
            waiting = np.append(waiting, random.permutation(drawn))
        chunks, waiting = waiting[: design.batch].reshape(-1, design.layout.chunk), waiting[design.batch :]
        turns = random.integers(4, size=len(chunks))
        # A fixed number of groups keeps the order of the sums, and so the result, the same on any number of cores.
        groups = (partial(summed_gradients, chunks[n::_GROUPS], turns[n::_GROUPS]) for n in range(_GROUPS))
        rate = top_rate * min((step + 1) / 30, 1, (1 - step / steps) / 0.7)
        descent.step(reduce(_added, side_by_side(*groups)), rate)
    return network


def _added(totals: list[np.ndarray], more: list[np.ndarray]) -> list[np.ndarray]:
    return [np.add(total, each, out=total) for total, each in zip(totals, more, strict=True)]


def _new_network(design: Design, random: np.random.Generator) -> ConvolutionalNetwork:
    shape: tuple[int, ...] = design.layout.shape
    layers, tables = (*design.layers, (_ONE, _ONE, VERDICTS + len(design.layout.offsets_mm) // _SECTORS)), []
    for window, stride, _ in layers:
        a, r, z = (
            np.arange(0, size, step)[:, None] + np.arange(width) - (width - step) // 2
            for size, width, step in zip(shape, window, stride, strict=True)
        )
        angle, radius, level = a[:, None, None, :, None, None], r[:, None, None, :, None], z[:, None, None]
        across = radius < 0  # a window that passes the axis comes out on the opposite side
        index = (angle + across * (shape[0] // 2)) % shape[0], np.where(across, -1 - radius, radius), level
        tables.append(np.ravel_multi_index(index, shape, mode="clip").reshape(-1, int(np.prod(window))))
        shape = len(a), len(r), len(z)
    network = random_network(tables, [design.channels, *(channels for _, _, channels in layers)], random)
    network.layers[-1].bias[VERDICTS:] = -4  # most places are in no polyp
    return network


def _turned(values: np.ndarray, layout: Layout, turn: int) -> np.ndarray:
    """Mirrored or not, and turned by one angle or not: the network is the same under every other turn."""
    by_angle = values.reshape(len(values), layout.angles, -1)
    return np.roll(by_angle[:, :: -1 if turn & 1 else 1], turn >> 1, axis=1).reshape(values.shape)


def _loss_slope(output: np.ndarray, batch: Views, masks: np.ndarray, mask_weight: float) -> np.ndarray:
    """Cross-entropy for the classes and the mask, and Huber's loss for the size."""
    verdicts, sectors = output[..., :VERDICTS].mean(axis=1), output.shape[1]
    slopes = expit(verdicts) - batch.verdicts
    slopes[:, SIZE] = np.clip(2 * (verdicts - batch.verdicts)[:, SIZE], -1, 1) / 3
    misfit = logistic(output[..., VERDICTS:]) - masks.reshape(len(masks), sectors, -1) / np.float32(255)
    output[..., :VERDICTS] = (slopes * batch.weights[:, :VERDICTS] / sectors)[:, None]
    output[..., VERDICTS:] = misfit * (mask_weight * batch.weights[:, VERDICTS, None, None])
    return output
