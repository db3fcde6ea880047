"""Training the classifier that tells the colon's cells from small bowel, stomach and bone."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingClassifier

from PolypCADLib.colon.cell_features import CellShapes, Features, compute_context_features, compute_shape_features
from PolypCADLib.colon.cells import Cells
from PolypCADLib.colon.selection import CellClassifier, save_classifier, stack_features
from PolypCADLib.colon.survey import survey_blocks
from PolypCADLib.learning.export import export
from PolypCADLib.research.colon_training_scans import SEEDS, LabeledBlocks, remove_slices, simulate_blocks

FOLD_COUNT = 3
_INCREASING = ("max_radius_mm", "mean_radius_mm", "relative_radius", "probability", "anchor_neck_mm", "saving_mm")
_DECREASING = ("near_gap_mm", "far_gap_mm", "bridge_mm", "route_excess_mm", "route_ratio")
"""Monotonic constraints, which keep the trees plausible on anatomy that the simulator does not make."""


@dataclass(frozen=True, eq=False)
class LabeledCells:
    cells: Cells
    shapes: CellShapes
    is_colon: np.ndarray


def label_cells(scan: LabeledBlocks) -> LabeledCells:
    survey = survey_blocks(scan.blocks)
    cells, empty = survey.cells, np.empty(0)
    colon_count = np.bincount(cells.labels[scan.is_colon], minlength=cells.count)
    graph = replace(cells, labels=empty, territories=empty, depth_mm=empty)
    return LabeledCells(graph, survey.shapes, colon_count > 0.5 * survey.shapes.sums["blocks"])


def fit_classifier(scans: list[LabeledCells]) -> CellClassifier:
    """The context stage is fitted to out-of-fold predictions of the shape stage, so it meets that stage's errors."""
    features = [compute_shape_features(scan.cells, scan.shapes) for scan in scans]
    shape_stage = export(_fit_trees(scans, features))
    with_context = list(features)
    for fold in range(FOLD_COUNT):
        others = [index for index in range(len(scans)) if index % FOLD_COUNT != fold]
        trees = export(_fit_trees([scans[index] for index in others], [features[index] for index in others]))
        for index in range(fold, len(scans), FOLD_COUNT):
            probability = trees.predict(stack_features(features[index]))
            context = compute_context_features(scans[index].cells, scans[index].shapes, probability)
            with_context[index] = features[index] | context
    return CellClassifier(shape_stage, export(_fit_trees(scans, with_context)))


def rebuild_classifier(path: Path, scan_count: int, worker_count: int) -> None:
    """Simulate `scan_count` scans, fit the classifier, and write it to `path`."""
    scans = Parallel(worker_count)(delayed(_simulate_cells)(seed) for seed in SEEDS[:scan_count])
    save_classifier(fit_classifier(scans), path)


def _simulate_cells(seed: int) -> LabeledCells:
    return label_cells(remove_slices(simulate_blocks(seed), seed))


def _fit_trees(scans: list[LabeledCells], features: list[Features]) -> HistGradientBoostingClassifier:
    """Cells count by their volume. The many small ones are subsampled, and weighted up to match."""
    volume_ml = np.concatenate([scan.shapes.volume_ml for scan in scans])
    weights = np.minimum(volume_ml, 8)
    is_used = np.random.default_rng(0).random(len(weights)) < weights / 3
    trees = HistGradientBoostingClassifier(
        learning_rate=0.08,
        max_iter=260,
        max_leaf_nodes=24,
        min_samples_leaf=60,
        l2_regularization=20,
        max_features=0.1,
        monotonic_cst=[name.endswith(_INCREASING) - name.endswith(_DECREASING) for name in features[0]],
        early_stopping=False,
        random_state=0,
    )
    labels = np.concatenate([scan.is_colon for scan in scans])
    rows = np.concatenate([stack_features(scan_features) for scan_features in features])
    return trees.fit(rows[is_used], labels[is_used], sample_weight=np.maximum(weights, 3)[is_used])
