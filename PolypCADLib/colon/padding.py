"""Padding that is not marked as such: the constant value around a round field of view or a tilted volume."""

import numpy as np
from scipy import ndimage

from PolypCADLib.kernels import in_parallel, kernel
from PolypCADLib.scans.scan import AIR_HU, LOWEST_HU


def find_scanned_spans(ct: np.ndarray) -> np.ndarray:
    """Return, with shape (slices, rows, 2), the start and the stop of the columns that are not padding.

    The scanned region is convex, so padding is a run of the corners' value at either end of a row.
    """
    spans = np.zeros((*ct.shape[:2], 2), np.int32)
    spans[..., 1] = ct.shape[2]
    corners = ct[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    values, counts = np.unique(corners[corners >= LOWEST_HU], return_counts=True)
    if not len(values) or counts.max() < 0.2 * corners.size or (padding_hu := values[counts.argmax()]) > AIR_HU:
        return spans
    measured = np.empty_like(spans)
    in_parallel(_measure_spans, len(ct), ct, padding_hu, measured)
    measured = ndimage.median_filter(measured, (15, 1, 1))  # clipped noise has the same value, and lengthens a run
    sample, step = ct[::8, ::4], (slice(None, None, 8), slice(None, None, 4))
    air = sample[~mask_padding(measured[step], ct.shape[2]) & (sample < -900)]
    return measured if len(air) and np.mean(air == padding_hu) < 0.7 else spans  # else the air itself has no noise


def mask_padding(spans: np.ndarray, column_count: int) -> np.ndarray:
    columns = np.arange(column_count, dtype=np.int32)
    return (columns < spans[..., :1]) | (columns >= spans[..., 1:])


@kernel
def _measure_spans(start: int, stop: int, ct: np.ndarray, padding_hu: int, spans: np.ndarray) -> None:
    for i in range(start, stop):
        for j in range(ct.shape[1]):
            first, last = 0, ct.shape[2]
            while first < last and ct[i, j, first] == padding_hu:
                first += 1
            while last > 0 and ct[i, j, last - 1] == padding_hu:
                last -= 1
            spans[i, j, 0], spans[i, j, 1] = first, last
