"""The shipped model on the test cohort and on real wall, and how it carries over to what it was not trained on.

python -m Testing.benchmarks.accuracy REAL_SCAN CACHE [PART...]

The parts are test-cohort, held-out, plain, marks, carry-over, experiments and site.
REAL_SCAN and CACHE are as for `polypcad rebuild-model`. All polyps but the real scan's own are simulated.
"""

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from PolypCADLib.candidates.wall import wall_of
from PolypCADLib.colon.segmentation import find_colon
from PolypCADLib.models.model import load_model, save_model
from PolypCADLib.pipeline import examine, find_polyps
from PolypCADLib.research import recipe
from PolypCADLib.research.batch import run_batch
from PolypCADLib.research.examples import Example, LabelledScan
from PolypCADLib.research.experiments import run_experiments
from PolypCADLib.research.froc import GROUPS, froc, score_patient
from PolypCADLib.research.measures import dice, measured_pairs
from PolypCADLib.research.training import Trainer, train
from PolypCADLib.results.folder import read_findings
from PolypCADLib.results.truth import PatientTruth, read_truth
from PolypCADLib.simulation.cohorts import DEVELOPMENT_SEEDS, SMALL_SETTINGS, TEST_SEEDS, TEST_SETTINGS
from PolypCADLib.simulation.insertion import insert_into
from PolypCADLib.simulation.writing import write_simulated_cohort
from Testing.benchmarks.plain_polyps import paint_polyps

HELD_OUT_SETTINGS = replace(TEST_SETTINGS, positions=("supine",), masses=0.3, stool=(0, 4), tagged_share=0.5)
HELD_OUT_SEEDS = TEST_SEEDS[:16]
LEFT_OUT_FAMILIES = ("lobulated", "irregular", "plateau")
UNUSUAL_SITE = replace(
    SMALL_SETTINGS, positions=("supine",), polyps=(25, 25), noise_hu=(140, 160), slice_mm=(3.0,), tagging_hu=(200, 300)
)


def held_out_scan(real_scan, cache, seed):
    """Lesions inserted into the quarter of the real wall that the shipped model did not see."""
    make = partial(insert_into, seed=seed, settings=HELD_OUT_SETTINGS, allowed=recipe.held_out_wall)
    return recipe.cached(cache / f"held-out-{seed}.joblib", lambda: make(*recipe.real_colon(real_scan)))


def score(example, model, counted=lambda lesion: True):
    """Only the usable wall's false marks count, and only the lesions that `counted` lets through."""
    scored = score_patient([find_polyps(example.wall, model)[1]], example.truth)
    scored.false_findings = [
        each for each in scored.false_findings if example.usable(np.array([each[1].center_lps_mm]))
    ]
    scored.sightings = [each for each in scored.sightings if counted(each.lesion)]
    return scored


def print_scores(title, scores):
    print(f"{title}: {len(scores)} patients, {froc(scores).marked[1]:.2f} false marks a scan")
    for name, group in GROUPS.items():
        if (curve := froc(scores, group=group)).target_count:
            print(
                f"  {name}: {curve.marked[0]:.1%} of {curve.target_count}, ceiling {curve.ceiling:.1%}, "
                f"in either position {froc(scores, 'polyp', group).marked[0]:.1%}"
            )
    print(f"  at 1.7 and 4.7 false marks a scan: {froc(scores).sensitivity_at([1.7, 4.7]).round(3)}")
    pairs = [(true, found) for _, true, found in measured_pairs(scores) if true.size_mm <= 30]
    true_mm, size_mm, d1_mm = np.array([(a.size_mm, b.size_mm, b.diameters_mm[0]) for a, b in pairs]).T
    covered = np.mean([b.size_interval_mm[0] <= a.size_mm <= b.size_interval_mm[1] for a, b in pairs])
    print(
        f"  to 30 mm: RMSE {np.sqrt(np.mean((size_mm - true_mm) ** 2)):.2f} mm "
        f"(D1 alone {np.sqrt(np.mean((d1_mm - true_mm) ** 2)):.2f}), median error "
        f"{np.median(np.abs(size_mm - true_mm)):.2f} mm, interval covers {covered:.1%}, "
        f"median Dice {np.median([dice(b.mask, a.mask) for a, b in pairs]):.2f}"
    )


def batch_scores(results, truth):
    known = read_truth(truth).patients
    return [score_patient(read_findings(results / patient), each) for patient, each in known.items()]


def test_cohort(_, cache):
    cohort = cache / "test-cohort"
    if not cohort.exists():
        write_simulated_cohort(cohort, TEST_SEEDS, TEST_SETTINGS)
    run_batch(cohort / "cohort.csv", cohort / "results")
    print_scores("Test cohort", batch_scores(cohort / "results", cohort / "truth.csv"))


def held_out(real_scan, cache):
    model = load_model()
    examples = (held_out_scan(real_scan, cache, seed).example(recipe.held_out_wall) for seed in HELD_OUT_SEEDS)
    print_scores("Held-out real wall", [score(each, model) for each in examples])
    surface = examine(recipe.real_colon(real_scan)[0], model).anatomy.surface
    a, b, c = np.moveaxis(surface.vertices_lps_mm[surface.triangles], 1, 0)
    areas_cm2 = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 200
    print(f"  on {areas_cm2[recipe.held_out_wall(a)].sum():.0f} of the scan's {areas_cm2.sum():.0f} cm^2 of wall")


def plain(real_scan, _):
    """Polyps that the simulator had no part in, on the same wall."""
    scan, model = recipe.real_colon(real_scan)[0], load_model()
    surface = examine(scan, model).anatomy.surface
    painted = (paint_polyps(scan, surface, recipe.held_out_wall, seed) for seed in HELD_OUT_SEEDS[:6])
    examples = (
        Example(wall_of(each, find_colon(each)), PatientTruth(lesions), usable=recipe.held_out_wall)
        for each, lesions in painted
    )
    print_scores("Plain polyps on held-out real wall", [score(each, model) for each in examples])


def small_model(real_scan, cache, without=()):
    """Trained on 26 phantoms, and on 14 insertions into the real wall that the shipped model leaves out."""
    file = cache / f"small-{'-'.join(without)}.npz"

    def load(seed, inserted):
        prepared = recipe.Recipe(real_scan, cache).prepared(seed, inserted)
        example = prepared.example(lambda points: recipe.free_wall(points) & recipe.in_test_blocks(points))
        hidden = [each for each in example.truth.lesions if prepared.families[each.lesion] in without]

        def usable(points):
            clear = [np.linalg.norm(points - each.center_lps_mm, axis=1) > each.size_mm / 2 + 3 for each in hidden]
            return np.all([example.usable(points), *clear], axis=0)

        return replace(example, usable=usable)

    if not file.exists():
        plan = [(seed, inserted) for seed in recipe.TRAINING_SEEDS[:14] for inserted in (False, True)]
        scans = [LabelledScan(str(each[0]), partial(load, *each)) for each in plan]
        scans += [LabelledScan(str(seed), partial(load, seed, False)) for seed in recipe.ORDINARY_SEEDS[:12]]
        save_model(Trainer().fit(scans[:22], scans[22:], folds=2)[0], file)
    return load_model(file)


def marks(real_scan, cache):
    """The real scan's marks, each region by the model that did not train on it. The kept-back box is not looked at."""
    scan = recipe.real_colon(real_scan)[0]
    for name, model, in_test in (("shipped", load_model(), True), ("small", small_model(real_scan, cache), False)):
        for each in examine(scan, model).findings:
            center = np.array([each.center_lps_mm])
            is_adenoma = np.linalg.norm(center - recipe.ADENOMA_LPS_MM) < 25
            if each.marked and recipe.in_test_blocks(center) == in_test and (is_adenoma or recipe.free_wall(center)):
                print(f"{name} model: {each.size_mm} mm, {each.segment}, score {each.probability:.2f}, at {center[0]}")


def carry_over(real_scan, cache):
    phantoms = [recipe.Recipe(real_scan, cache).prepared(seed, False) for seed in recipe.TRAINING_SEEDS[14:22]]
    for title, without in (("Trained on every family", ()), ("Trained without them", LEFT_OUT_FAMILIES)):
        model = small_model(real_scan, cache, without)
        scores = [
            score(each.example(), model, lambda lesion, each=each: each.families[lesion.lesion] in LEFT_OUT_FAMILIES)
            for each in phantoms
        ]
        print_scores(f"{title}, scored on {', '.join(LEFT_OUT_FAMILIES)}", scores)


def experiments(real_scan, cache):
    def load(seed):
        return held_out_scan(real_scan, cache, seed).example(recipe.held_out_wall)

    scans = [LabelledScan(str(seed), partial(load, seed)) for seed in HELD_OUT_SEEDS]
    print(json.dumps(run_experiments(scans, cache / "experiments", load_model())))


def site(_, cache):
    """Retraining at a site whose scans are noisier, thicker and more faintly tagged than any that were trained on."""
    known, new = cache / "site-known", cache / "site-new"
    for folder, seeds in ((known, DEVELOPMENT_SEEDS[2000:2018]), (new, DEVELOPMENT_SEEDS[2100:2114])):
        if not folder.exists():
            write_simulated_cohort(folder, seeds, UNUSUAL_SITE)
    train(known / "cohort.csv", known / "truth.csv", cache / "site.npz")
    for name, model in (("shipped", None), ("retrained", cache / "site.npz")):
        run_batch(new / "cohort.csv", new / name, model=model, workers=1)
        scores = batch_scores(new / name, new / "truth.csv")
        print_scores(f"The {name} model at the site", scores)


if __name__ == "__main__":
    functions = test_cohort, held_out, plain, marks, carry_over, experiments, site
    parts = {each.__name__.replace("_", "-"): each for each in functions}
    for part in sys.argv[3:] or parts:
        parts[part](Path(sys.argv[1]), Path(sys.argv[2]))
