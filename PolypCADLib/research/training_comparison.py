"""Out-of-fold metrics that compare a refitted component with the base model's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import log_loss

from PolypCADLib.learning.portable import Predictor
from PolypCADLib.models.assessment import expected_error
from PolypCADLib.models.model import SHAPE_PARTS, Model
from PolypCADLib.research.training_candidates import Rows
from PolypCADLib.research.training_classifiers import MAX_SIZE_MM, HeldOut, folds_by_patient, split_by_patient
from PolypCADLib.results.options import CHOICES, Options

FALSE_POSITIVE_RATES = (0.5, 1, 2, 4)
"""Per scan. A classifier's sensitivity is averaged over these."""
TOLERANCE = 0.02
"""The relative loss in one metric that a gain in another may cost."""
_INTERVAL_ALPHA = 0.05
_MIN_INTERVAL_LESIONS = 20


@dataclass(frozen=True)
class Comparison:
    """One metric of the base model and of a refitted one. Both values are NaN if the truth does not define it."""

    metric: str
    base: float
    refitted: float
    higher_is_better: bool

    @property
    def gain(self) -> float:
        return (self.refitted - self.base) * (1 if self.higher_is_better else -1)

    @property
    def is_improvement(self) -> bool:
        return self.gain > 1e-9

    @property
    def is_regression(self) -> bool:
        return self.gain < -TOLERANCE * self.base


def compare_predictions(base: HeldOut, refitted: HeldOut, polyp_count: int) -> dict[str, Comparison]:
    """Return each component's metric, by component name. The two may be of different candidates in the same scans.

    Sensitivity is a fraction of `polyp_count`. The other metrics are of the lesions that both report.
    """
    base_rows, refitted_rows = _get_reported_rows(base), _get_reported_rows(refitted)
    lesions = sorted(base_rows.keys() & refitted_rows.keys())
    base_size, base_dice, base_shape = _compute_lesion_metrics(base, [base_rows[key] for key in lesions])
    size, dice, shape = _compute_lesion_metrics(refitted, [refitted_rows[key] for key in lesions])
    comparisons = {
        "size": Comparison("size RMSE (mm)", base_size, size, higher_is_better=False),
        "overlap": Comparison("Dice", base_dice, dice, higher_is_better=True),
        "shape": Comparison("shape accuracy", base_shape, shape, higher_is_better=True),
    }
    for name in CHOICES["classifier"]:
        values = [_compute_mean_sensitivity(predictions, name, polyp_count) for predictions in (base, refitted)]
        comparisons[name] = Comparison(f"{name} sensitivity", values[0], values[1], higher_is_better=True)
    return comparisons


def compare_row_classifiers(
    base: Predictor,
    fit: Callable[[list[int]], Predictor | None],
    rows: Sequence[Rows],
    patients: Sequence[str],
    fold_count: int,
) -> Comparison | None:
    """Compare by log loss. `rows` and `patients` have an element per scan, and `fit` takes indices into them.

    Return None if some fold cannot be fitted.
    """
    if len(set(patients)) < 2:
        return None
    test_sets, scores = [], []
    for train_indices, test_indices in split_by_patient(np.array(patients), fold_count):
        if (refitted := fit(train_indices.tolist())) is None:
            return None
        test_sets.append(Rows.joined([rows[index] for index in test_indices]))
        scores.append(refitted.predict(test_sets[-1].x))
    test = Rows.joined(test_sets)
    base_loss, refitted_loss = log_loss(test.y, base.predict(test.x)), log_loss(test.y, np.concatenate(scores))
    return Comparison("log loss", float(base_loss), float(refitted_loss), higher_is_better=False)


def compare_size_intervals(base: Model, predictions: HeldOut, fold_count: int) -> Comparison | None:
    """Compare by the interval score of the log size: the width, plus 2 / alpha times the distance of a miss.

    Return None if some fold has fewer than _MIN_INTERVAL_LESIONS to fit to.
    """
    table = predictions.table
    half_widths = np.zeros(len(table.scan))
    for train_indices, test_indices in folds_by_patient(table, fold_count):
        if table[train_indices].lesion_count < _MIN_INTERVAL_LESIONS:
            return None
        error_model, scale = predictions[train_indices].fit_interval()
        half_widths[test_indices] = scale * expected_error({"size_error": error_model}, table[test_indices].features)
    rows = predictions.get_measured_rows(Options().classifier)
    errors = predictions.log_size_errors[rows]

    def compute_score(half_width: np.ndarray) -> float:
        return float(np.mean(2 * half_width + 2 / _INTERVAL_ALPHA * np.maximum(errors - half_width, 0)))

    base_score = compute_score(base.interval_scale * expected_error(base.parts, table[rows].features))
    return Comparison("interval score", base_score, compute_score(half_widths[rows]), higher_is_better=False)


def _get_reported_rows(predictions: HeldOut) -> dict[tuple[int, int], int]:
    """Map (scan index, lesion index) to the row that gives the lesion's outline and size."""
    table = predictions.table
    return {(table.scan[row], table.lesion[row]): row for row in predictions.reported(Options().classifier)[0]}


def _compute_lesion_metrics(predictions: HeldOut, row_indices: list[int]) -> tuple[float, float, float]:
    """Return the size RMSE in mm, the mean Dice and the shape accuracy."""
    rows = np.array(row_indices, int)
    table = predictions.table[rows]
    errors_mm = (predictions.sizes_mm[rows] - table.size_mm)[table.size_mm <= MAX_SIZE_MM]
    shape_scores = [predictions.scores[name][rows] for name in SHAPE_PARTS]
    shapes = np.array(["sessile", *SHAPE_PARTS])[np.argmax([1 - sum(shape_scores), *shape_scores], axis=0)]
    return (
        _compute_mean(errors_mm**2) ** 0.5,
        _compute_mean(table.dice[np.isfinite(table.dice)]),
        _compute_mean((shapes == table.shape)[np.isin(table.shape, ["sessile", *SHAPE_PARTS])]),
    )


def _compute_mean_sensitivity(predictions: HeldOut, classifier: str, polyp_count: int) -> float:
    scores = predictions.reported(classifier)[1]
    counts = [np.count_nonzero(scores >= predictions.cut(classifier, rate)) for rate in FALSE_POSITIVE_RATES]
    return float(np.mean(counts)) / polyp_count


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
