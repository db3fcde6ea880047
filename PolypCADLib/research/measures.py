"""The figures of an evaluation: detection of lesions, diagnosis of patients, and agreement of size and outline."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from PolypCADLib.research.bootstrap import Figure, mean_of, ratio
from PolypCADLib.research.froc import GROUPS, Froc, Group, PatientScore, Scored, at_least, froc, targets_of
from PolypCADLib.results.findings import REPORTED_SIZE_MM, Finding
from PolypCADLib.results.truth import TrueLesion
from PolypCADLib.scans.volume import Volume

UNITS = ("polyp", "scan", "patient")
ALLOWANCES = (0.5, 1, 2, 4, 8)
"""False marks per scan at which sensitivity is tabulated."""
PATIENT_LIMITS_MM = (6, 10)
ANY_HISTOLOGY = "any histology"
_NEOPLASIA = re.compile(r"(?<!non[- ])(?<!non)(?<!not )(?<!no )\b\w*(adenom|carcinom|cancer)")
_MOST_HISTOLOGIES = 20


def detection_figures(scores: Sequence[PatientScore], weights: np.ndarray) -> dict[str, Any]:
    """False marks, and the FROC of each group of lesions that the truth has, by polyp, scan and patient."""
    base = froc(scores)
    marks = np.bincount(base.false.patient[base.false.marked], minlength=len(scores))
    # Each sample has its own false marks, and so its own thresholds.
    thresholds = _sample_thresholds(base, weights)
    groups = GROUPS | histology_groups(scores)
    curves = {
        by: {name: replace(base, targets=targets_of(scores, by, group)) for name, group in groups.items()}
        for by in UNITS
    }
    return {
        "false_marks": {
            "count": int(marks.sum()),
            "scans": int(base.scan_counts.sum()),
            "per_scan": Figure(ratio(weights @ marks, weights @ base.scan_counts)),
        },
        "froc": {
            by: {name: _froc_figures(curve, weights, thresholds) for name, curve in each.items() if curve.target_count}
            for by, each in curves.items()
        },
    }


def patient_figures(
    scores: Sequence[PatientScore], findings: Sequence[Sequence[Sequence[Finding]]], weights: np.ndarray
) -> dict[str, Any]:
    """A patient tests positive with a marked finding of the size, wherever it lies. A failed case counts as wrong."""
    failed = np.array([not score.scan_count for score in scores])
    table: dict[str, Any] = {}
    for limit_mm in PATIENT_LIMITS_MM:
        large = [[each for scan in scans for each in scan if at_least(each.size_mm, limit_mm)] for scans in findings]
        flagged = np.array([any(finding.marked for finding in each) for each in large])
        rating = np.array([max((finding.probability for finding in each), default=0.0) for each in large])
        rows = table[f"{limit_mm} mm"] = {}
        for name, group in {ANY_HISTOLOGY: None, **histology_groups(scores)}.items():
            states = [
                patient_state([s.lesion for s in score.sightings], score.partial, limit_mm, group) for score in scores
            ]
            ill, well = (np.array([state is wanted for state in states]) for wanted in (True, False))
            if group is None or ill.any():
                wrong_rating = np.where(ill, -np.inf, np.inf)
                rows[name] = _diagnosis(
                    ill, well, np.where(failed, well, flagged), np.where(failed, wrong_rating, rating), weights
                )
    return table


def patient_state(
    lesions: Sequence[TrueLesion], partial: bool, limit_mm: int, group: Group | None = None
) -> bool | None:
    """Whether the patient has such a lesion, or None if the truth cannot tell."""
    large = [lesion for lesion in lesions if at_least(lesion.size_mm, limit_mm)]
    if any(group is None or group(lesion) for lesion in large):
        return True
    return None if partial or any(not lesion.histology for lesion in large) else False


def histology_groups(scores: Sequence[PatientScore]) -> dict[str, Group]:
    def named(name: str) -> Group:
        return lambda lesion: lesion.histology == name

    names = sorted({each.lesion.histology for score in scores for each in score.sightings} - {""})
    groups: dict[str, Group] = {"adenoma or carcinoma": lambda lesion: bool(_NEOPLASIA.search(lesion.histology))}
    # More than this is free text, and not classes.
    return groups | {f"histology: {name}": named(name) for name in names if len(names) <= _MOST_HISTOLOGIES}


def measured_pairs(scores: Sequence[PatientScore]) -> list[tuple[int, TrueLesion, Finding]]:
    """Each located lesion of the reported size that is marked: its patient's index, and its most probable finding."""
    return [
        (index, each.lesion, each.finding)
        for index, score in enumerate(scores)
        for each in score.sightings
        if each.finding and each.marked and not each.approximate and at_least(each.lesion.size_mm, REPORTED_SIZE_MM)
    ]


def size_figures(pairs: Sequence[tuple[int, TrueLesion, Finding]], weights: np.ndarray) -> dict[str, Any]:
    rows = [(index, lesion.size_mm, finding.size_mm, *finding.size_interval_mm) for index, lesion, finding in pairs]
    patients, true, measured, low, high = np.array(rows, float).reshape(-1, 5).T

    def mean(values: np.ndarray) -> np.ndarray:
        return mean_of(values, patients, weights)

    def spread(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(mean(values**2) - mean(values) ** 2, 0).round(10))

    error, count = measured - true, weights @ np.bincount(patients.astype(int), minlength=weights.shape[1])
    half_width = 1.96 * spread(error) * np.sqrt(ratio(count, np.maximum(count - 1, 0)))
    return {
        "count": len(pairs),
        "rmse_mm": Figure(np.sqrt(mean(error**2))),
        "correlation": Figure(
            ratio(mean(true * measured) - mean(true) * mean(measured), spread(true) * spread(measured))
        ),
        "bias_mm": Figure(mean(error)),
        "lower_limit_mm": Figure(mean(error) - half_width),
        "upper_limit_mm": Figure(mean(error) + half_width),
        "interval_coverage": Figure(mean((low <= true) & (true <= high)), len(np.unique(patients))),
    }


def dice_figures(patients: Sequence[int], overlaps: Sequence[float], weights: np.ndarray) -> dict[str, Any]:
    order = np.argsort(overlaps)
    below = np.cumsum(weights[:, np.array(patients, int)[order]], axis=1)
    total, ranked = below[:, -1:], np.append(np.array(overlaps)[order], np.nan)
    middle = [ranked[counted.sum(axis=1)] for counted in (below < total / 2, below <= total / 2)]
    return {
        "count": len(overlaps),
        "mean": Figure(mean_of(overlaps, patients, weights)),
        "median": Figure(np.mean(middle, axis=0)),
    }


def dice(found: Volume, true: Volume) -> float:
    """Of two masks, which need not share a grid."""
    shared_mm3 = np.count_nonzero(true.at(found.points())) * found.grid.voxel_mm3
    return min(1.0, 2 * shared_mm3 / sum(np.count_nonzero(mask.values) * mask.grid.voxel_mm3 for mask in (found, true)))


def _sample_thresholds(curve: Froc, weights: np.ndarray) -> np.ndarray:
    """Only the best false findings can matter: as many as make every sample exceed the largest allowance."""
    count, allowed = int(ALLOWANCES[-1] * curve.scan_counts.sum()) + 1, ALLOWANCES[-1] * (weights @ curve.scan_counts)
    owners = curve.false.patient
    while count < len(owners) and (weights @ np.bincount(owners[:count], minlength=weights.shape[1]) <= allowed).any():
        count *= 2
    best = Scored(curve.false.probability[:count], curve.false.marked[:count], owners[:count])
    return np.array([replace(curve, false=best, weights=each).thresholds_at(np.array(ALLOWANCES)) for each in weights])


def _froc_figures(curve: Froc, weights: np.ndarray, thresholds: np.ndarray) -> dict[str, Any]:
    targets, patient_count = curve.targets, len(np.unique(curve.targets.patient))
    reaching = np.cumsum(np.pad(weights[:, targets.patient], ((0, 0), (1, 0))), axis=1)
    found = np.take_along_axis(reaching, np.searchsorted(-targets.probability, -thresholds, side="right"), axis=1)
    sensitivity = ratio(found, reaching[:, -1:])
    steps = np.column_stack(curve.curve())[1:]
    corners = steps[(np.diff(steps[:, 2], prepend=0) > 0) | (np.arange(len(steps)) == len(steps) - 1)]
    return {
        "count": curve.target_count,
        "found": int(targets.marked.sum()),
        "sensitivity": Figure(mean_of(targets.marked, targets.patient, weights), patient_count),
        "ceiling": Figure(mean_of(targets.probability > -np.inf, targets.patient, weights), patient_count),
        "sensitivity_at": {
            f"{each:g}": Figure(column, patient_count) for each, column in zip(ALLOWANCES, sensitivity.T, strict=True)
        },
        "curve": dict(zip(("threshold", "false_marks_per_scan", "sensitivity"), corners.T.tolist(), strict=True)),
    }


def _diagnosis(
    ill: np.ndarray, well: np.ndarray, flagged: np.ndarray, rating: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    cells = {
        "true_positive": ill & flagged,
        "false_negative": ill & ~flagged,
        "false_positive": well & flagged,
        "true_negative": well & ~flagged,
    }
    hit, missed, alarmed, cleared = (weights @ cell for cell in cells.values())

    def share(right: np.ndarray, wrong: np.ndarray) -> Figure:
        return Figure(ratio(right, right + wrong), int(right[0] + wrong[0]))

    outranks = (rating[ill, None] > rating[well]) + (rating[ill, None] == rating[well]) / 2
    concordant = ((weights[:, ill] @ outranks) * weights[:, well]).sum(axis=1)
    return {name: int(cell.sum()) for name, cell in cells.items()} | {
        "sensitivity": share(hit, missed),
        "specificity": share(cleared, alarmed),
        "ppv": share(hit, alarmed),
        "npv": share(cleared, missed),
        "auc": Figure(ratio(concordant, (hit + missed) * (cleared + alarmed))),
    }
