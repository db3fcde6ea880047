"""Figures with bootstrap intervals over patients.

A figure is computed once for each row of a matrix of patient weights: first the cohort as it is, then its bootstrap
samples. Two arms that share the matrix can be subtracted sample by sample, which is what pairs them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

SAMPLE_COUNT = 1000


@dataclass(frozen=True)
class Figure:
    samples: np.ndarray
    share_of: int = 0
    """For a share, the number of patients that it rests on."""

    def summary(self) -> dict[str, float | None]:
        """The value and its 95% percentile interval. What is undefined is None."""
        value, resampled = self.samples[0], self._resampled
        if not (np.isfinite(value) and len(resampled)):
            return {"value": None, "low": None, "high": None}
        low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
        if self.share_of and low == high and low in (0, 1):
            # Resampling cannot show how little 4 of 4 proves. This is the exact binomial limit.
            limit = 0.025 ** (1 / self.share_of)
            low, high = (limit, 1.0) if low else (0.0, 1 - limit)
        return {"value": float(value), "low": low, "high": high}

    def p_value(self) -> float:
        """Two-sided, that a difference is zero."""
        rarer_side = min((self._resampled <= 0).sum(), (self._resampled >= 0).sum())
        return min(1.0, 2 * (int(rarer_side) + 1) / (len(self._resampled) + 1))

    @property
    def _resampled(self) -> np.ndarray:
        return self.samples[1:][np.isfinite(self.samples[1:])]


def patient_weights(patient_count: int) -> np.ndarray:
    """How often each patient counts: once in the first row, then as often as each sample draws them."""
    drawn = np.random.default_rng(0).multinomial(patient_count, np.full(patient_count, 1 / patient_count), SAMPLE_COUNT)
    return np.vstack([np.ones(patient_count), drawn])


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    return np.asarray(numerator) / np.where(denominator, denominator, np.nan)


def mean_of(values: ArrayLike, patients: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """The mean in each sample, of values that each belong to a patient."""
    owners = np.asarray(patients, int)
    sums, counts = (np.bincount(owners, each, weights.shape[1]) for each in (np.asarray(values, float), None))
    return ratio(weights @ sums, weights @ counts)


def summarised(tree: Any) -> Any:
    """Nested dictionaries, with each Figure as its summary."""
    if isinstance(tree, dict):
        return {key: summarised(part) for key, part in tree.items()}
    return tree.summary() if isinstance(tree, Figure) else tree


def figures_in(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Figure]]:
    if isinstance(tree, Figure):
        yield path, tree
    elif isinstance(tree, dict):
        for key, part in tree.items():
            yield from figures_in(part, (*path, key))
