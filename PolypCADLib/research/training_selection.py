"""Selection between the base model's components and refitted ones, by their out-of-fold metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from PolypCADLib.models.model import SHAPE_PARTS
from PolypCADLib.research.training_classifiers import HeldOut
from PolypCADLib.research.training_comparison import Comparison, compare_predictions
from PolypCADLib.results.options import CHOICES, Options

FEATURE_EXTRACTOR = "feature extractor"
"""The voxel models, the networks and the segmenter. The heads read its features."""
HEADS: dict[str, tuple[str, ...]] = {
    "size": ("size", "size_correction"),
    **{name: (name,) for name in CHOICES["classifier"]},
    "overlap": ("overlap",),
    "shape": SHAPE_PARTS,
}
"""The parts of each head, which are kept or replaced together."""


@dataclass(frozen=True)
class Selection:
    """One row of the comparison in a model's card."""

    component: str
    metric: str
    base: float
    refitted: float
    kept: str
    """Either "base" or "refitted"."""
    regressions: tuple[str, ...] = ()
    """The other metrics that the refitted component would make worse."""

    @classmethod
    def from_comparison(
        cls, component: str, comparison: Comparison, keep_refitted: bool, regressions: Sequence[str] = ()
    ) -> "Selection":
        kept, others = "refitted" if keep_refitted else "base", set(regressions) - {comparison.metric}
        return cls(component, comparison.metric, comparison.base, comparison.refitted, kept, tuple(sorted(others)))

    def format_line(self) -> str:
        reason = f" (refitted is worse in {', '.join(self.regressions)})" if self.regressions else ""
        values = f"base {self.base:#.3g}, refitted {self.refitted:#.3g}"
        return f"{self.component}, {self.metric}: {values}; kept {self.kept}{reason}"


def select_heads(
    base: HeldOut, refitted: HeldOut, heads: Sequence[str], polyp_count: int
) -> tuple[HeldOut, list[Selection]]:
    """Return the predictions of the selected heads, and the selection for each of `heads` that has a metric.

    `base` and `refitted` are of the same table. A refitted head is kept if it improves its own metric, and if the
    model with it has no regression against `base`: merging makes each metric depend on several heads.
    """
    selected, selections = base, []
    for head in heads:
        trial = _replace_head(selected, refitted, head)
        comparison = compare_predictions(base, _replace_head(base, refitted, head), polyp_count)[head]
        if math.isnan(comparison.gain):
            continue
        regressions = []
        if comparison.is_improvement:
            regressions = _list_regressions(compare_predictions(base, trial, polyp_count))
        if keep_refitted := comparison.is_improvement and not regressions:
            selected = trial
        selections.append(Selection.from_comparison(head, comparison, keep_refitted, regressions))
    return selected, selections


def select_feature_extractor(
    base: HeldOut, selected_heads: HeldOut, refitted: HeldOut, polyp_count: int
) -> tuple[bool, list[Selection]]:
    """Return whether to keep the refitted feature extractor, with all the heads that were fitted to its features.

    `refitted` must have no regression against `base`, and must beat `selected_heads`, which use the base feature
    extractor: in the default classifier's sensitivity or, at equal sensitivity, in size RMSE.
    """
    comparisons = compare_predictions(base, refitted, polyp_count)
    against_heads = compare_predictions(selected_heads, refitted, polyp_count)
    sensitivity, size = against_heads[Options().classifier], against_heads["size"]
    is_better = sensitivity.is_improvement or (sensitivity.gain == 0 and size.is_improvement)
    keep_refitted = is_better and not _list_regressions(comparisons)
    return keep_refitted, [
        Selection.from_comparison(FEATURE_EXTRACTOR, comparison, keep_refitted)
        for comparison in comparisons.values()
        if not math.isnan(comparison.gain)
    ]


def format_summary(selections: Sequence[Selection], unfitted_parts: Sequence[str]) -> list[str]:
    """Return the lines that the command and the panel show. `unfitted_parts` had too little truth to be refitted."""
    lines = [f"  {selection.format_line()}" for selection in selections]
    if lines:
        lines.insert(0, "Compared with the base (shipped) model, out of fold:")
    if unfitted_parts:
        names = ", ".join(unfitted_parts)
        lines.append(f"The truth had too few examples or no masks for these parts, which stay as shipped: {names}.")
    return lines


def _list_regressions(comparisons: Mapping[str, Comparison]) -> list[str]:
    return [comparison.metric for comparison in comparisons.values() if comparison.is_regression]


def _replace_head(predictions: HeldOut, source: HeldOut, head: str) -> HeldOut:
    if head == "size":
        return replace(predictions, sizes_mm=source.sizes_mm)
    if head == "overlap":
        return replace(predictions, overlaps=source.overlaps)
    return replace(predictions, scores={**predictions.scores, **{name: source.scores[name] for name in HEADS[head]}})
