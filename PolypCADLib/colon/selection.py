"""Classifying cells as colon: first by the shape of their components, then by their relation to the likely colon."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from PolypCADLib.colon.cell_features import (
    CONFIDENT,
    WIDE_MM,
    CellShapes,
    Features,
    compute_context_features,
    compute_shape_features,
    mean_by_group,
)
from PolypCADLib.colon.cells import Cells
from PolypCADLib.colon.morphology import by_label
from PolypCADLib.colon.territory import Cores
from PolypCADLib.learning.portable import Predictor, from_arrays, to_arrays

SHIPPED_PATH = Path(__file__).with_name("cell_classifier.npz")
THRESHOLD = 0.5
MIN_DOUBT = 0.2
"""The probability from which an excluded cell may be colon."""
_RECTUM_MM, _WHOLE_COLON_MM = 60, 1000


@dataclass(frozen=True, eq=False)
class CellClassifier:
    shape_stage: Predictor
    context_stage: Predictor

    def predict(self, cells: Cells, shapes: CellShapes) -> np.ndarray:
        """Return each cell's probability of being colon."""
        features = compute_shape_features(cells, shapes)
        features |= compute_context_features(cells, shapes, self.shape_stage.predict(stack_features(features)))
        probability = self.context_stage.predict(stack_features(features))
        probability = _apply_anatomical_constraints(probability, features, shapes)
        return _keep_largest_gas(probability, shapes) * (shapes.volume_ml > 0)


def _apply_anatomical_constraints(probability: np.ndarray, features: Features, shapes: CellShapes) -> np.ndarray:
    """Overrule the trees where anatomy is clear, since they have seen simulated patients only."""
    probability = mean_by_group(shapes.groups["7mm"], probability, shapes)  # no wall or valve opens that wide
    own = {name.removeprefix("any."): values for name, values in features.items()}
    is_distal = own["floor_distance_mm"] < _RECTUM_MM

    # Bone, an enhanced vessel or an organ holds no gas and has no folds.
    fold_count, rim_count = (
        np.bincount(shapes.groups["any"], shapes.sums[name]) for name in ("rim_tissue_cleft", "rim")
    )
    is_solid = (
        (own["gas_fraction"] == 0) & (own["volume_ml"] > 8) & (fold_count < 0.01 * rim_count)[shapes.groups["any"]]
    )
    # A colon in one piece leaves no room for another, narrow piece.
    is_main = shapes.groups["loose"] == np.bincount(shapes.groups["loose"], shapes.volume_ml * probability).argmax()
    is_whole = features["loose.context.length_mm"][is_main].max() > _WHOLE_COLON_MM
    is_whole &= np.sum(shapes.volume_ml * probability * is_main) > 0.95 * np.sum(
        shapes.volume_ml * probability * ~is_solid
    )
    is_surplus = is_whole & ~is_main & ~is_distal & (own["max_radius_mm"] < WIDE_MM) & (own["volume_ml"] > 8)
    is_excluded = is_solid | (is_surplus & (probability < 0.9)) | _is_dead_end(features)

    # Folded gas that is wide, or that lies by itself on the way across a collapse, is colon.
    is_pocket = (own["context.route_ratio"] < 1.25) & (own["walled_fraction"] < 0.05) & (own["volume_ml"] < 10)
    is_haustrated = (own["max_radius_mm"] >= WIDE_MM) & (own["gas_cleft_fraction"] > 0.06) & (own["volume_ml"] < 400)
    is_included = (is_pocket | is_haustrated) & (own["gas_fraction"] > 0.5) & (own["gas_cleft_fraction"] > 0.02)
    is_included &= (probability > 0.1) & (own["context.probability"] < CONFIDENT)
    return np.where(is_excluded, np.minimum(probability, MIN_DOUBT), np.maximum(probability, 0.6 * is_included))


def _is_dead_end(features: Features) -> np.ndarray:
    """Find the narrow branches that open through one neck into wide colon and lead nowhere: the ileum, or a rib."""
    rest = {name.removeprefix("wide.rest.context."): values for name, values in features.items()}
    is_branch = (rest["max_radius_mm"] < WIDE_MM) & (rest["opening_spread_mm"] < 12) & (rest["route_ratio"] > 1.5)
    is_branch &= (rest["anchor_radius_mm"] > 15) & (rest["anchor_neck_mm"] < 0.3 * rest["anchor_radius_mm"])
    is_long = ((rest["volume_ml"] > 10) & (rest["length_mm"] > 25)) | (rest["length_mm"] > 70)
    return is_branch & is_long & (rest["below_top_mm"] > 60) & ~(features["even.floor_distance_mm"] < _RECTUM_MM)


def _keep_largest_gas(probability: np.ndarray, shapes: CellShapes) -> np.ndarray:
    """A scan of part of the abdomen gives no context. Its largest body of gas is colon if nothing larger is."""
    group, gas = shapes.groups["even"], shapes.sums["gas"]
    is_largest = group == np.bincount(group, gas).argmax()
    return (
        probability
        if gas[probability > THRESHOLD].sum() > 0.5 * gas[is_largest].sum()
        else np.maximum(probability, is_largest)
    )


def select_cores(cells: Cells, shapes: CellShapes, probability: np.ndarray) -> Cores:
    """A small, doubtful cell may be a pouch or stool, so it is left to the tracing of the lumen."""
    is_colon = probability > THRESHOLD
    is_undecided = (probability > MIN_DOUBT) & (shapes.volume_ml < 1)
    return Cores(
        by_label(is_colon, cells.labels), by_label(~is_colon & ~is_undecided & (shapes.volume_ml > 0), cells.labels)
    )


def stack_features(features: Features) -> np.ndarray:
    return np.column_stack(list(features.values())).astype(np.float32)


def save_classifier(classifier: CellClassifier, path: Path) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **to_arrays((classifier.shape_stage, classifier.context_stage)))


@cache
def load_classifier() -> CellClassifier:
    with np.load(SHIPPED_PATH) as arrays:
        return CellClassifier(*from_arrays(arrays))
