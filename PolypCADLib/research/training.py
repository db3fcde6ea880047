"""Fitting a whole model to scans with known lesions."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from PolypCADLib import __version__
from PolypCADLib.candidates.bayes import VoxelModel, generate_regions
from PolypCADLib.candidates.fitting import LabelledVoxels
from PolypCADLib.candidates.selection import Seeds, cover_seeds, peak_seeds, scout_wall, screen_peaks
from PolypCADLib.errors import Refusal
from PolypCADLib.learning.convolution import ConvolutionalNetwork
from PolypCADLib.learning.portable import Predictor, Vote
from PolypCADLib.models.assessment import expected_error
from PolypCADLib.models.model import (
    DEFAULT_VOXELS,
    PARTS,
    SEGMENTER_PARTS,
    SHAPE_PARTS,
    SIZE_PARTS,
    Model,
    load_model,
    save_model,
)
from PolypCADLib.progress import Progress, part_of, silent
from PolypCADLib.psm.segmenter import ContourFinder
from PolypCADLib.research import training_candidates as candidates
from PolypCADLib.research.examples import NEGATIVE, Example, LabelledScan, cohort_scans
from PolypCADLib.research.training_classifiers import HeldOut, Parts, fit_classifier, fit_shapes, fit_size, held_out
from PolypCADLib.research.training_comparison import Comparison, compare_row_classifiers, compare_size_intervals
from PolypCADLib.research.training_patches import PATCH_NETWORK, SCOUT, WALL_NETWORK, fit_patch_network
from PolypCADLib.research.training_segmenter import contour_rows, fit_contour_finder, fit_voxels, voxel_rows
from PolypCADLib.research.training_selection import (
    HEADS,
    Selection,
    format_summary,
    select_feature_extractor,
    select_heads,
)
from PolypCADLib.research.training_table import CandidateTable, candidate_table
from PolypCADLib.research.training_views import Places, patch_views, places_to_view, unrolled_views
from PolypCADLib.results.options import CHOICES, Options

FOLDS = 3
FALSE_MARKS_PER_SCAN = 1.3
"""Sets the operating point, in cross-validation. It leaves room under 1.7 for false masses and for chance."""
LEAST_LESIONS = 8
"""A part is not fitted to fewer."""
BASE_LESIONS = 100
"""The shipped model weighs as much as this many of a cohort's lesions."""
ROUND_STARTS = (0, 64, 532, 1132, 1740, 2010)
"""The scans with which the networks' rounds begin."""
_ROUND_ON_MISSES = 4
"""The last round of the patch networks."""
_EARLY_EVERY = 3
_SHAPE_POLYPS, _SEGMENTER_POLYPS, _SCREEN_POLYPS, _MASS_POLYPS = 400, 1800, 16000, 8300
"""These parts gain nothing from more."""
_ROUGH_MASS_SCANS = 25
_KEPT_IN_MEMORY = 4
_RANKED_SEEDS = 1000
_STAGES = 20


def train(
    cohort: Path,
    truth: Path,
    output: Path,
    *,
    folds: int = 0,
    feature_table: Path | None = None,
    from_scratch: bool = False,
    progress: Progress = silent,
) -> Model:
    """Fit a model to a cohort and write it.

    Unless `from_scratch`, each refitted component is blended with the shipped model's, and is kept only if it is better
    out of fold. The card's "comparison" has the metrics, and its "comparison_summary" has them as lines of text.
    """
    if Path(output).exists():
        try:
            load_model(output)
        except Refusal:
            raise Refusal("The output exists and is not a model. Give a new file's name.") from None
    if folds == 1 or folds < 0:
        raise Refusal("Cross-validation needs at least 2 folds.")
    scans = cohort_scans(cohort, truth)
    patients = sorted({each.patient for each in scans})
    if len(patients) < 2:
        raise Refusal("Training needs at least two patients with truth, to test on one what it learns from another.")
    with_masks = sorted({each.patient for each in scans if each.masks})
    early = set(with_masks[::_EARLY_EVERY] if len(with_masks) >= _EARLY_EVERY else ())
    trainer = Trainer(None if from_scratch else load_model(), progress)
    model, validation = trainer.fit(
        [each for each in scans if each.patient in early],
        [each for each in scans if each.patient not in early],
        folds or FOLDS,
    )
    save_model(model, output)
    if feature_table:
        validation.table.write(feature_table, validation.scores[Options().classifier])
    return load_model(output)


@dataclass
class Trainer:
    """Fits the parts in the order that detection uses them. Each stage loads most of its scans anew."""

    base: Model | None = None
    progress: Progress = silent
    parts: Parts = field(default_factory=dict)
    voxel_models: dict[str, VoxelModel] = field(default_factory=dict)
    checksums: set[str] = field(default_factory=set)
    network: ConvolutionalNetwork | None = None
    scout: ConvolutionalNetwork | None = None
    earlier_network: ConvolutionalNetwork | None = None
    wall_network: ConvolutionalNetwork | None = None
    selections: list[Selection] = field(default_factory=list)
    _refitted_parts: set[str] = field(default_factory=set)
    _loaded: dict[LabelledScan, Example] = field(default_factory=dict)

    def fit(
        self, early: Sequence[LabelledScan], late: Sequence[LabelledScan], folds: int = FOLDS
    ) -> tuple[Model, HeldOut]:
        """The early scans train the patch network and the segmenter, and the late ones the classifiers.

        The two sets must share no polyp: the classifiers have to see readings and outlines as they are of new polyps.
        """
        if self.base:
            return self._refit(self.base, early, late, folds)
        _check_polyp_count(self.fit_voxel_models([*early, *late]))
        self.fit_screen([*early, *late], folds, stage=1)
        self.fit_networks(early)
        self.fit_segmenter(early)
        self.fit_masses([*late, *early], folds)
        (table,), _ = self.tabulate(late, [self._model({}, 1.0, {})])
        table = _require_positives(table)
        self.progress(0.95, "Cross-validating by patient")
        validation = held_out(table, folds, self._fit_scoring, CHOICES["classifier"])
        self.progress(0.97, "Fitting the classifiers")
        self.parts |= self._fit_heads(table)
        return self.finish(validation, folds), validation

    def _refit(
        self, base: Model, early: Sequence[LabelledScan], late: Sequence[LabelledScan], fold_count: int
    ) -> tuple[Model, HeldOut]:
        """The feature extractor is fitted to `early` alone, so that `late` is out of fold for it."""
        self._restore_feature_extractor(base)
        self.parts |= base.parts
        early_polyp_count = self.fit_voxel_models(early)
        self.fit_networks(early)
        self.fit_segmenter(early)
        self.fit_masses([*late, *early], fold_count)
        models = [base, self._model({}, 1.0, {})] if self._has_refitted_extractor(base) else [base]
        (base_table, *refitted_tables), polyp_count = self.tabulate(late, models)
        _check_polyp_count(early_polyp_count + (base_table.lesion_count if base_table else 0))
        base_table = _require_positives(base_table)
        self.progress(18 / _STAGES, "Comparing with the base model")
        validation = self.select_components(
            base, base_table, next(iter(refitted_tables), None), polyp_count, fold_count
        )
        self.fit_screen([*early, *late], fold_count, stage=18)  # on the peaks of the selected voxel models
        return self.finish(validation, fold_count), validation

    def fit_voxel_models(self, scans: Sequence[LabelledScan]) -> int:
        """Return the number of polyps on the wall. Nothing is fitted to fewer than LEAST_LESIONS."""
        samples: dict[str, list[LabelledVoxels]] = {name: [] for name in CHOICES["shape_feature"]}
        polyps = 0
        for example in self._examples(scans, 0, "Fitting the voxel model"):
            for name, found in samples.items():
                found.append(candidates.labelled_voxels(example, name))
            polyps += len(np.unique(samples["k2"][-1].polyp[samples["k2"][-1].polyp > 0]))
            if polyps >= _SHAPE_POLYPS:
                break
        if polyps < LEAST_LESIONS:
            return polyps
        self.voxel_models = candidates.fit_voxel_models(samples)
        if self.base and polyps < BASE_LESIONS:  # a cut-off set by a few clear polyps would lose the faint ones
            self.voxel_models = {name: each.with_lower_cut_offs() for name, each in self.voxel_models.items()}
        return polyps

    def fit_screen(self, scans: Sequence[LabelledScan], fold_count: int, stage: int) -> None:
        rows, polyp_counts, random = [], [], np.random.default_rng(1)
        for example in self._examples(scans, stage, "Fitting the screen", _SCREEN_POLYPS):
            rows.append(candidates.screen_rows(example, self._peaks(example), random))
            polyp_counts.append(len(example.polyps()))
        self._fit_row_classifier("screen", scans, rows, polyp_counts, 300, fold_count)

    def fit_networks(self, scans: Sequence[LabelledScan]) -> None:
        """In several rounds, if there are many scans: each learns from the mistakes of the one before."""
        if self.base:
            self._restore_networks(self.base)
        for number, (start, stop) in enumerate(pairwise((*ROUND_STARTS, None)), 1):
            self._fit_round(scans[start:stop], number)

    def _fit_round(self, scans: Sequence[LabelledScan], number: int) -> None:
        """A base model's wall network learns in every round. A new one waits until the other networks are done."""
        stage, on_misses = 2 * number, number == _ROUND_ON_MISSES
        patches, unrolled, polyps = [], [], 0
        for index, example in enumerate(self._examples(scans, stage, "Cutting out patches")):
            random = np.random.default_rng([stage, index])
            places = self._places(example, on_misses, random)
            if number <= _ROUND_ON_MISSES:
                patches.append(patch_views(example, places, random))
            if number > _ROUND_ON_MISSES or self.wall_network:
                unrolled.append(unrolled_views(example, places))
            polyps += len(example.polyps())
        if polyps < LEAST_LESIONS:
            return
        random, progress = np.random.default_rng(stage), part_of(self.progress, stage + 1, _STAGES)
        self._refitted_parts.add("network")
        if patches:
            if on_misses:
                self.earlier_network = self.network
            elif self.earlier_network:
                self.earlier_network = fit_patch_network(PATCH_NETWORK, patches, self.earlier_network, random)
            self.network = fit_patch_network(PATCH_NETWORK, patches, self.network, random, part_of(progress, 0, 2))
            self.scout = fit_patch_network(SCOUT, [each.within(SCOUT.layout) for each in patches], self.scout, random)
        if unrolled:
            self.wall_network = fit_patch_network(
                WALL_NETWORK, unrolled, self.wall_network, random, part_of(progress, 1, 2)
            )

    def _places(self, example: Example, on_misses: bool, random: np.random.Generator) -> Places:
        wall, peaks, cover = example.wall, self._peaks(example), cover_seeds(example.wall)
        if self.scout:
            best = scout_wall(wall, peaks + cover, self.scout, _RANKED_SEEDS)
        else:
            best = screen_peaks(wall, peaks, self.parts["screen"].predict, _RANKED_SEEDS)
        return places_to_view(example, best, cover, self.network, on_misses, random)

    def fit_segmenter(self, scans: Sequence[LabelledScan]) -> None:
        random, stages = np.random.default_rng(3), SEGMENTER_PARTS[:-1]
        examples = self._examples(scans, 14, "Fitting the segmenter", _SEGMENTER_POLYPS)
        rows = [row for each in examples for row in contour_rows(each, random)]
        fitted = fit_contour_finder(rows) if len(rows) >= LEAST_LESIONS else {}
        self.parts |= {name: self._blended(name, fitted.get(name), len(rows)) for name in stages}
        if fitted:
            finder = ContourFinder(*(self.parts[name].predict for name in stages))
            examples = self._examples(scans, 15, "Fitting the masks", _SEGMENTER_POLYPS)
            fitted["voxel"] = fit_voxels([row for each in examples for row in voxel_rows(each, finder, random)])
        self.parts["voxel"] = self._blended("voxel", fitted.get("voxel"), len(rows))

    def fit_masses(self, scans: Sequence[LabelledScan], fold_count: int) -> None:
        """After the first scans, a rough model picks out the tissue that is most like a mass."""
        rows, mass_counts, random, rough = [], [], np.random.default_rng(4), None
        for example in self._examples(scans, 16, "Fitting the route for masses", _MASS_POLYPS):
            rows.append(candidates.mass_rows(example, rough, random))
            mass_counts.append(sum(lesion.size_mm >= candidates.MASS_MM for _, lesion in example.polyps()))
            rough = candidates.fit_trees(rows, 60) if len(rows) == _ROUGH_MASS_SCANS else rough
        self._fit_row_classifier("mass", scans, rows, mass_counts, 200, fold_count)

    def _fit_row_classifier(
        self,
        name: str,
        scans: Sequence[LabelledScan],
        rows: Sequence[candidates.Rows],
        lesion_counts: Sequence[int],
        tree_count: int,
        fold_count: int,
    ) -> None:
        """`rows` and `lesion_counts` have an element for each of the first scans."""

        def fit_scans(indices: Sequence[int]) -> Predictor | None:
            trees = candidates.fit_trees([rows[index] for index in indices], tree_count)
            return trees and self._blended(name, trees, sum(lesion_counts[index] for index in indices))

        keep_refitted = True
        if self.base:
            patients = [scan.patient for scan in scans[: len(rows)]]
            comparison = compare_row_classifiers(self.base.parts[name], fit_scans, rows, patients, fold_count)
            if comparison is None:
                self._refitted_parts.discard(name)
            keep_refitted = comparison is not None and self._select(name, comparison)
        fitted = fit_scans(range(len(rows))) if keep_refitted else None
        self.parts[name] = fitted or self._blended(name, None, 0)

    def _select(self, component: str, comparison: Comparison) -> bool:
        """Record the comparison, and return whether to keep the refitted component."""
        self.selections.append(Selection.from_comparison(component, comparison, comparison.is_improvement))
        return comparison.is_improvement

    def tabulate(
        self, scans: Sequence[LabelledScan], models: Sequence[Model]
    ) -> tuple[list[CandidateTable | None], int]:
        """Return each model's candidates, or None if none is on a lesion, and the number of polyps in `scans`."""
        scan_tables: list[list[CandidateTable]] = [[] for _ in models]
        polyp_count = 0
        for index, example in enumerate(self._examples(scans, 17, "Outlining candidates")):
            polyp_count += len(example.polyps())
            for model, tables in zip(models, scan_tables, strict=True):
                if table := candidate_table(example, scans[index].patient, index, model):
                    tables.append(table)
        return [
            CandidateTable.joined(tables) if any(table.positive.any() for table in tables) else None
            for tables in scan_tables
        ], polyp_count

    def select_components(
        self,
        base: Model,
        base_table: CandidateTable,
        refitted_table: CandidateTable | None,
        polyp_count: int,
        fold_count: int,
    ) -> HeldOut:
        """Set the feature extractor and the heads, and return their out-of-fold predictions.

        The tables hold the candidates of the base and of the refitted feature extractor. A refitted head is only ever
        combined with the feature extractor whose table it was fitted to.
        """
        outputs = (*CHOICES["classifier"], *SHAPE_PARTS)
        base_predictions = held_out(base_table, fold_count, lambda _: base.parts, outputs)
        parts = self._fit_heads(base_table)
        validation, head_selections = select_heads(
            base_predictions,
            held_out(base_table, fold_count, self._fit_heads, outputs),
            _list_refitted_heads(parts, base),
            polyp_count,
        )
        if refitted_table and len(np.unique(refitted_table.patient)) > 1:
            refitted_parts = self._fit_heads(refitted_table)
            if {"size", *CHOICES["classifier"]} <= set(_list_refitted_heads(refitted_parts, base)):
                refitted = held_out(refitted_table, fold_count, self._fit_heads, outputs)
                keep_refitted, selections = select_feature_extractor(
                    base_predictions, validation, refitted, polyp_count
                )
                self.selections += selections
                if keep_refitted:
                    self.parts |= refitted_parts
                    return refitted
        self._restore_feature_extractor(base)
        self.selections += head_selections
        kept_heads = [selection.component for selection in head_selections if selection.kept == "refitted"]
        self.parts |= {name: parts[name] for head in kept_heads for name in HEADS[head]}
        return validation

    def _restore_feature_extractor(self, base: Model) -> None:
        self.voxel_models = base.voxel_models
        self._restore_networks(base)
        self.parts |= {name: base.parts[name] for name in SEGMENTER_PARTS}

    def _restore_networks(self, base: Model) -> None:
        self.network, self.scout, self.earlier_network = base.network, base.scout, base.earlier_network
        self.wall_network = base.wall_network

    def _has_refitted_extractor(self, base: Model) -> bool:
        return (
            self.voxel_models is not base.voxel_models
            or self.network is not base.network
            or any(self.parts[name] is not base.parts[name] for name in SEGMENTER_PARTS)
        )

    def finish(self, validation: HeldOut, fold_count: int) -> Model:
        """Add the size interval and the thresholds. `validation` holds the predictions of the selected components."""
        self.progress(0.98, "Setting the operating points")
        self.parts["size_error"], scale = self._fit_size_interval(validation, fold_count)
        thresholds = {
            name: self.base.thresholds[name]
            if self.base and self.parts[name] is self.base.parts[name]
            else validation.threshold(name, FALSE_MARKS_PER_SCAN)
            for name in CHOICES["classifier"]
        }
        kept = self._kept_from(self.base) if self.base else []
        card = {
            "version": __version__,
            "validated_on_patients": False,
            "scans": len(np.unique(validation.table.scan)),
            "blended_with": self.base.hash if self.base else None,
            "kept_from_it": kept,
            "cross_validation": {name: validation.figures(name, each) for name, each in thresholds.items()},
            "comparison": [asdict(selection) for selection in self.selections],
            "comparison_summary": format_summary(
                self.selections, [name for name in kept if name not in self._refitted_parts]
            ),
        }
        return self._model(thresholds, scale, card)

    def _fit_size_interval(self, validation: HeldOut, fold_count: int) -> tuple[Predictor, float]:
        """Return the error model and the interval scale for the selected size regression."""
        base, table = self.base, validation.table
        if not base:
            return validation.fit_interval()
        has_base_size = self.parts["size"] is base.parts["size"]
        if table.lesion_count >= BASE_LESIONS:  # fewer cannot estimate a 95% interval
            self._refitted_parts.add("size_error")
            if not has_base_size:
                return validation.fit_interval()
            comparison = compare_size_intervals(base, validation, fold_count)
            if comparison and self._select("size interval", comparison):
                return validation.fit_interval()
        scale = base.interval_scale
        if not has_base_size:
            scale = max(scale, validation.compute_interval_scale(expected_error(base.parts, table.features)))
        return base.parts["size_error"], scale

    def _kept_from(self, base: Model) -> list[str]:
        kept = [name for name in PARTS if self.parts[name] is base.parts[name]]
        return ["network", *kept] if self.network is base.network else kept

    def _model(self, thresholds: dict[str, float], interval_scale: float, card: dict[str, Any]) -> Model:
        return Model(
            voxel_models=self.voxel_models,
            network=self.network,
            scout=self.scout,
            earlier_network=self.earlier_network,
            wall_network=self.wall_network,
            parts=self.parts,
            thresholds=thresholds,
            interval_scale=interval_scale,
            trained_on=tuple(sorted(self.checksums.union(self.base.trained_on if self.base else ()))),
            card=card,
        )

    def _peaks(self, example: Example) -> Seeds:
        return peak_seeds(example.wall, generate_regions(example.wall, self.voxel_models[DEFAULT_VOXELS]))

    def _fit_heads(self, table: CandidateTable) -> Parts:
        parts = self._fit_scoring(table)
        shapes = fit_shapes(table) if np.count_nonzero(table.shape != "") >= LEAST_LESIONS else {}
        return parts | {name: self._blended(name, shapes.get(name), table.lesion_count) for name in SHAPE_PARTS}

    def _fit_scoring(self, table: CandidateTable) -> Parts:
        lesions, fitted = table.lesion_count, {}
        if lesions >= LEAST_LESIONS:
            fitted = fit_size(table)
        if lesions >= LEAST_LESIONS and np.count_nonzero(table.lesion == NEGATIVE) >= LEAST_LESIONS:
            fitted |= {name: fit_classifier(name, table, at_new_site=bool(self.base)) for name in CHOICES["classifier"]}
        names = (*SIZE_PARTS, *CHOICES["classifier"])
        return {name: self._blended(name, fitted.get(name), lesions) for name in names}

    def _blended(self, name: str, fitted: Predictor | None, lesions: int) -> Predictor:
        """The more lesions a part was fitted to, the less it leans on the base model."""
        if self.base and fitted:
            self._refitted_parts.add(name)
            return Vote((fitted, self.base.parts[name]), np.array([lesions, BASE_LESIONS], float))
        if self.base:
            return self.base.parts[name]
        if fitted:
            return fitted
        raise Refusal(f'The cohort has too few examples for the part "{name}". Add patients, or drop --from-scratch.')

    def _examples(
        self, scans: Sequence[LabelledScan], stage: int, step: str, enough_polyps: float = np.inf
    ) -> Iterator[Example]:
        for index, scan in enumerate(scans):
            part_of(self.progress, stage, _STAGES)(index / len(scans), step)
            example = self._loaded.get(scan) or scan.load()
            if len(self._loaded) < _KEPT_IN_MEMORY:
                self._loaded[scan] = example
            self.checksums.add(example.checksum)
            yield example
            if (enough_polyps := enough_polyps - len(example.polyps())) <= 0:
                break


def _list_refitted_heads(parts: Parts, base: Model) -> list[str]:
    return [head for head, names in HEADS.items() if any(parts[name] is not base.parts[name] for name in names)]


def _check_polyp_count(polyp_count: int) -> None:
    if polyp_count < LEAST_LESIONS:
        raise Refusal(
            f"The truth locates {polyp_count} polyps on the colon's wall, and training needs {LEAST_LESIONS}. "
            "Add patients, locate the listed lesions, or check that the points are in LPS."
        )


def _require_positives(table: CandidateTable | None) -> CandidateTable:
    if table is None:
        raise Refusal("No candidate lies on a lesion of the truth. Check its points and its scan numbers.")
    return table
