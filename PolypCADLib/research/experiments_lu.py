"""Lu's experiments: which features separate and rank polyps, and what the classifiers and the regression add."""

import numpy as np

from PolypCADLib.learning.scores import concordance_index, fisher_scores
from PolypCADLib.models.assessment import estimate_sizes_mm, predict
from PolypCADLib.psm.description import PLAIN
from PolypCADLib.psm.features import PSM_NAMES
from PolypCADLib.research.examples import UNKNOWN
from PolypCADLib.research.training_classifiers import HeldOut, fit_classifier, fit_size, folds_by_patient
from PolypCADLib.research.training_table import CandidateTable

_FOLDS = 3
_FALSE_MARKS = (1.7, 3.5)
_LARGEST_MM = 30
_TOP = 8
_CLASSIFIERS = {
    "MILRVM without PSM features": ("milrvm", lambda name: name.startswith(PLAIN), 0.822),
    "MILRVM with PSM features": ("milrvm", bool, 0.8475),
    "Size-gated": ("size-gated", bool, None),
    "Shape-gated": ("shape-gated", bool, None),
    "Ensemble": ("ensemble", bool, None),
}
_PUBLISHED_FISHER = {"ProbSum_0": 1.341, "ProbSum_3": 1.314, "ProbSum_2": 1.299, "D2": 1.268, "D1": 1.102}
_PUBLISHED_CONCORDANCE = {"BS(1)": 0.87, "D1": 0.782, "D2": 0.75, "Area": 0.702, "ProbSum": 0.68}


def lu_tables(table: CandidateTable, polyp_count: int, overlaps: np.ndarray) -> dict[str, list[dict[str, object]]]:
    """The classifiers and the regression are fitted anew, and scored on patients that they did not see."""
    scores = {label: np.zeros(len(table.scan)) for label in _CLASSIFIERS}
    ridge_mm, sizes_mm = np.zeros((2, len(table.scan)))
    for train, test in folds_by_patient(table, _FOLDS):
        parts, features = fit_size(table[train]), table[test].features
        ridge_mm[test], sizes_mm[test] = np.exp(predict(parts, "size", features)), estimate_sizes_mm(parts, features)
        for label, (name, columns, _) in _CLASSIFIERS.items():
            fitted = {name: fit_classifier(name, table[train], columns)}
            scores[label][test] = predict(fitted, name, {key: each for key, each in features.items() if columns(key)})
    held = HeldOut(table, scores, sizes_mm, overlaps)

    rows = held.reported("Ensemble")[0]
    rows = rows[table.size_mm[rows] <= _LARGEST_MM]
    true_mm, known = table.size_mm[rows], table.lesion != UNKNOWN
    psm = np.column_stack([table.features[name] for name in PSM_NAMES])
    sizers = {
        "D1 alone": (table.features["D1"], 4.39, 0.684),
        "Multiple-instance ridge": (ridge_mm, 3.64, 0.717),
        "Ridge, boosted correction and network": (sizes_mm, None, None),
    }
    return {
        "Fisher scores (Lu, table 1)": _ranked(fisher_scores(psm[known], table.positive[known]), _PUBLISHED_FISHER),
        "Concordance with the true size (Lu, table 2)": _ranked(
            np.array([concordance_index(each, true_mm) for each in psm[rows].T]), _PUBLISHED_CONCORDANCE
        ),
        "Correlation with the true size": _ranked(
            np.array([_correlation(each, true_mm) for each in psm[rows].T]), {"D1": 0.684}
        ),
        "Sensitivity per scan, by false marks per scan (Lu, figures 3 and 4)": [
            {"Classifier": label}
            | {f"At {each}": _sensitivity(held, label, each, polyp_count) for each in _FALSE_MARKS}
            | {"In the paper, at 3.5": published}
            for label, (_, _, published) in _CLASSIFIERS.items()
        ],
        "Size (Lu, figure 5)": [
            {
                "Estimate": label,
                "RMSE, mm": round(float(np.sqrt(np.mean((estimate[rows] - true_mm) ** 2))), 2),
                "RMSE in the paper": rmse,
                "Correlation": round(_correlation(estimate[rows], true_mm), 3),
                "Correlation in the paper": correlation,
            }
            for label, (estimate, rmse, correlation) in sizers.items()
        ],
    }


def _ranked(values: np.ndarray, published: dict[str, float]) -> list[dict[str, object]]:
    """The best features, and those that the paper lists."""
    return [
        {"Feature": name, "Rank": rank, "Value": round(float(values[index]), 3), "In the paper": published.get(name)}
        for rank, index in enumerate(np.argsort(-np.nan_to_num(values)), 1)
        if (name := PSM_NAMES[index]) in published or rank <= _TOP
    ]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _sensitivity(held: HeldOut, label: str, false_marks: float, polyp_count: int) -> float:
    return round(np.count_nonzero(held.reported(label)[1] >= held.cut(label, false_marks)) / polyp_count, 3)
