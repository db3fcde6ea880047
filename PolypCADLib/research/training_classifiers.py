"""Fitting the classifiers, the size regression and the operating points to a table of candidates."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold

from PolypCADLib.candidates.surroundings import as_matrix
from PolypCADLib.learning.export import export
from PolypCADLib.learning.gating import SoftGatingTree, gate_by_shape, gate_by_size
from PolypCADLib.learning.milrvm import MILRVM
from PolypCADLib.learning.portable import Linear, Predictor, Vote
from PolypCADLib.learning.regression import MultipleInstanceRidge
from PolypCADLib.models.assessment import estimate_sizes_mm, expected_error, predict
from PolypCADLib.models.inputs import inputs_for
from PolypCADLib.psm.readings import NETWORK_SCORE, WALL_SCORE
from PolypCADLib.research.examples import NEGATIVE, UNKNOWN
from PolypCADLib.research.training_estimators import boosted
from PolypCADLib.research.training_table import CandidateTable

THRESHOLD_RANGE = (0.05, 0.97)
"""A cohort with hardly any false candidates, or hardly any polyps, must not set an absurd threshold."""
_COVERAGE = 0.955
_SHARES = {NETWORK_SCORE: 3, WALL_SCORE: 2}
_NETWORKS_WEIGHT = 3.0
"""Against the trees, in a model that has all the networks: they have seen far more polyps."""
_POOR_DICE = 0.15
MAX_SIZE_MM = 45
"""The size regression is fitted and scored on lesions up to this size."""

Parts = dict[str, Predictor]


def fit_classifier(
    name: str, table: CandidateTable, columns: Callable[[str], bool] = bool, at_new_site: bool = False
) -> Predictor:
    """One of the classifiers that Options offers, on the features that `columns` lets through.

    At a new site the networks have seen few scans like the table's, so they get no more weight than the trees.
    """
    table = table[(table.lesion != UNKNOWN) & ~((table.dice < _POOR_DICE) & (table.size_mm < 20))]
    inputs = {key: column for key, column in inputs_for(name, table.features).items() if columns(key)}
    x, y, bags = as_matrix(inputs), table.positive, table.bags
    if name == "ensemble":
        trees = boosted(x, y, np.where(y, np.bincount(bags)[bags] ** -0.5, 1), trees=150, depth=4)
        if NETWORK_SCORE not in inputs:
            return trees
        shares = np.array([_SHARES.get(key, 0) for key in inputs])
        networks = Linear(np.zeros(len(inputs)), shares / shares.sum(), 0.0, "logistic")
        return Vote(
            (trees, networks), np.array([1, _NETWORKS_WEIGHT if WALL_SCORE in inputs and not at_new_site else 1.0])
        )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if name == "milrvm":
            return export(MILRVM().fit(x, y, bags=bags))
        gate = gate_by_size(table.size_mm) if name == "size-gated" else gate_by_shape(table.shape)
        return export(SoftGatingTree().fit(x, y, bags=bags, gate=gate))


def fit_size(table: CandidateTable) -> Parts:
    """The size regression and, where the truth has masks, the expected Dice of an outline."""
    masked = table[np.isfinite(table.dice)]
    parts = {}
    if len(masked.dice) > 1:
        parts["overlap"] = boosted(as_matrix(inputs_for("overlap", masked.features)), masked.dice, trees=100, depth=5)
    table = _measurable(table)
    log_size, bags = np.log(table.size_mm), table.bags
    ridge = export(MultipleInstanceRidge().fit(as_matrix(inputs_for("size", table.features)), log_size, bags=bags))
    left = log_size - predict({"size": ridge}, "size", table.features)
    x = as_matrix(inputs_for("size_correction", table.features))
    weights = table.size_mm / table.size_mm.mean() / np.bincount(bags)[bags]
    return parts | {"size": ridge, "size_correction": boosted(x, left, weights, trees=200, depth=4)}


def fit_shapes(table: CandidateTable) -> Parts:
    table = _measurable(table[table.shape != ""])
    x = as_matrix(inputs_for("flat", table.features))
    targets = {shape: table.shape == shape for shape in ("flat", "pedunculated")}
    return {shape: boosted(x, y, trees=60, depth=4) for shape, y in targets.items() if 0 < y.sum() < len(y)}


def folds_by_patient(table: CandidateTable, folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row indices to train and to test on."""
    return split_by_patient(table.patient, folds)


def split_by_patient(patients: np.ndarray, fold_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Return each fold's training and test indices into `patients`."""
    return GroupKFold(min(fold_count, len(np.unique(patients)))).split(patients, groups=patients)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each row of a table, what the parts fitted without its patient say."""

    table: CandidateTable
    scores: Mapping[str, np.ndarray]
    sizes_mm: np.ndarray
    overlaps: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "HeldOut":
        scores = {name: column[rows] for name, column in self.scores.items()}
        return HeldOut(self.table[rows], scores, self.sizes_mm[rows], self.overlaps[rows])

    @property
    def log_size_errors(self) -> np.ndarray:
        return np.abs(np.log(self.sizes_mm / self.table.size_mm))

    def findings(self, classifier: str) -> tuple[np.ndarray, np.ndarray]:
        return self.table.findings(self.scores[classifier], self.sizes_mm, self.overlaps)

    def false_scores(self, classifier: str) -> np.ndarray:
        """Of the ordinary scans' false findings, the highest first."""
        rows, scores = self.findings(classifier)
        return scores[((self.table.lesion == NEGATIVE) & self.table.ordinary)[rows]]

    def cut(self, classifier: str, false_marks_per_scan: float) -> float:
        """The least score that lets through no more false marks than this."""
        false = np.append(self.false_scores(classifier), -1)
        return float(false[min(int(false_marks_per_scan * self.table.scan_count), len(false) - 1)] + 1e-6)

    def threshold(self, classifier: str, false_marks_per_scan: float) -> float:
        return float(np.clip(self.cut(classifier, false_marks_per_scan), *THRESHOLD_RANGE))

    def reported(self, classifier: str) -> tuple[np.ndarray, np.ndarray]:
        """For each lesion that has a finding, the row that gives its size, and its score."""
        rows, scores = self.findings(classifier)
        first = np.unique(self.table.bags[rows], return_index=True)[1]
        first = first[self.table.positive[rows[first]]]
        return rows[first], scores[first]

    def get_measured_rows(self, classifier: str) -> np.ndarray:
        """Return the reported rows of the lesions up to MAX_SIZE_MM."""
        rows = self.reported(classifier)[0]
        return rows[self.table.size_mm[rows] <= MAX_SIZE_MM]

    def figures(self, classifier: str, threshold: float) -> dict[str, float]:
        false = np.count_nonzero(self.false_scores(classifier) >= threshold)
        scores = self.reported(classifier)[1]
        errors = (self.sizes_mm - self.table.size_mm)[self.get_measured_rows(classifier)]
        return {
            "lesions_with_a_candidate": self.table.lesion_count,
            "share_of_them_marked": round(np.count_nonzero(scores >= threshold) / self.table.lesion_count, 3),
            "false_marks_per_scan": round(false / self.table.scan_count, 2),
            "size_rmse_mm": round(float(np.sqrt(np.mean(errors**2))), 2),
        }

    def fit_interval(self) -> tuple[Predictor, float]:
        """A model of the size's error, and the scale at which its interval covers the reported sizes."""
        error = self.log_size_errors
        rows = np.flatnonzero(self.table.size_mm <= MAX_SIZE_MM)
        x = as_matrix(inputs_for("size_error", self.table[rows].features))
        expected = np.full(len(error), np.nan)
        for half in (0, 1):
            train = self.table.bags[rows] % 2 == half
            fitted = {"size_error": _error_model(x[train], error[rows[train]])}
            expected[rows[~train]] = expected_error(fitted, self.table[rows[~train]].features)
        return _error_model(x, error[rows]), self.compute_interval_scale(expected)

    def compute_interval_scale(self, expected_errors: np.ndarray) -> float:
        """Return the factor on each row's expected error of the log size at which the interval covers the lesions."""
        ratios = (self.log_size_errors / expected_errors)[self.get_measured_rows("ensemble")]
        return float(np.nanquantile(ratios, _COVERAGE))


def held_out(
    table: CandidateTable, folds: int, fit: Callable[[CandidateTable], Parts], names: tuple[str, ...]
) -> HeldOut:
    scores = {name: np.zeros(len(table.scan)) for name in names}
    sizes_mm, overlaps = np.zeros((2, len(table.scan)))
    for train, test in folds_by_patient(table, folds):
        parts, features = fit(table[train]), table[test].features
        sizes_mm[test], overlaps[test] = estimate_sizes_mm(parts, features), predict(parts, "overlap", features)
        for name in names:
            scores[name][test] = predict(parts, name, features)
    return HeldOut(table, scores, sizes_mm, overlaps)


def _error_model(x: np.ndarray, error: np.ndarray) -> Predictor:
    return boosted(x, np.minimum(error, 0.5), trees=50, depth=3)


def _measurable(table: CandidateTable) -> CandidateTable:
    """The candidates that outline a lesion about as well as its best one does, which are those that get reported."""
    table = table[table.size_mm <= MAX_SIZE_MM]
    best = np.zeros(len(table.scan))
    np.fmax.at(best, table.bags, table.dice)
    return table[~(table.dice < 0.6 * best[table.bags])]
