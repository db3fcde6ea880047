import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from PolypCADLib import pipeline
from PolypCADLib.cli import main
from PolypCADLib.errors import Refusal
from PolypCADLib.models.model import SEGMENTER_PARTS, load_model
from PolypCADLib.research import recipe, training
from PolypCADLib.research.examples import NEGATIVE, UNKNOWN, Example, cohort_scans
from PolypCADLib.research.training import train
from PolypCADLib.research.training_comparison import Comparison
from PolypCADLib.results.tables import read_table
from PolypCADLib.results.truth import PatientTruth, RejectedMark, TrueLesion, read_truth, write_truth
from PolypCADLib.simulation.cohorts import SMALL_SETTINGS
from PolypCADLib.simulation.writing import write_simulated_cohort
from Testing.candidates.walls import wall_with


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    settings = replace(SMALL_SETTINGS, positions=("supine",), polyps=(12, 12), size_mm=(6, 14), masses=0)
    write_simulated_cohort(folder, range(800_600, 800_603), settings)
    return folder


@pytest.fixture
def refitted_always_wins(monkeypatch):
    """For tests of what is refitted: on three patients the comparison mostly keeps the base model."""
    monkeypatch.setattr(Comparison, "is_improvement", True)
    monkeypatch.setattr(Comparison, "is_regression", False)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.usefixtures("refitted_always_wins")
def test_masks_refit_the_network_and_the_segmenter_and_the_model_knows_its_patients(site, tmp_path):
    table = tmp_path / "features.csv"
    result = run(
        "train", site / "cohort.csv", "--truth", site / "truth.csv", "-o", tmp_path / "m", "--feature-table", table
    )
    assert result.exit_code == 0, result.output
    model = load_model(tmp_path / "m")
    assert not {*SEGMENTER_PARTS, "network", "screen", "ensemble", "size"} & set(model.card["kept_from_it"])
    assert not np.array_equal(model.wall_network.layers[0].weights, load_model().wall_network.layers[0].weights)
    assert model.voxel_models != load_model().voxel_models
    rows = read_table(table)
    assert {row["label"] for row in rows} >= {"polyp", "false"}
    assert len({row["patient"] for row in rows if row["label"] == "polyp"}) == 2  # the third trained the segmenter
    (scan,) = pipeline.detect([next(site.glob("*/1-supine.nrrd"))], tmp_path / "out", model=tmp_path / "m").scans
    assert scan.seen_in_training
    assert sum(each.marked for each in scan.findings) >= 8
    refused = run(
        "experiments", site / "cohort.csv", "--truth", site / "truth.csv", "-o", tmp_path, "--model", tmp_path / "m"
    )
    assert "was trained on patient" in refused.output


@pytest.mark.usefixtures("refitted_always_wins")
def test_points_and_sizes_keep_the_shipped_segmenter(site, tmp_path):
    lesions = [replace(each, mask=None, tip_lps_mm=None, shape="") for each in read_truth(site / "truth.csv").lesions]
    write_truth(lesions, tmp_path / "points.csv")
    kept = train(site / "cohort.csv", tmp_path / "points.csv", tmp_path / "m", folds=2).card["kept_from_it"]
    assert {*SEGMENTER_PARTS, "network"} <= set(kept)
    assert not {"screen", "ensemble", "milrvm", "size"} & set(kept)


def test_a_worse_size_regression_is_rejected_and_the_comparison_is_printed(site, tmp_path, monkeypatch):
    fit_size = training.fit_size
    monkeypatch.setattr(training, "fit_size", lambda table: fit_size(replace(table, size_mm=table.size_mm / 1000)))
    result = run("train", site / "cohort.csv", "--truth", site / "truth.csv", "-o", tmp_path / "m", "--folds", 2)
    assert result.exit_code == 0, result.output
    print(result.output)
    model, base = load_model(tmp_path / "m"), load_model()
    rows = {row["component"]: row for row in model.card["comparison"]}
    size = rows["size"]
    assert size["refitted"] > size["base"]
    assert f"size RMSE (mm): base {size['base']:#.3g}, refitted {size['refitted']:#.3g}; kept base" in result.output
    assert rows["feature extractor"]["kept"] == "base"
    kept = set(model.card["kept_from_it"])
    assert {"size", "size_correction", "size_error", "network", *SEGMENTER_PARTS} <= kept
    assert (model.voxel_models, model.interval_scale) == (base.voxel_models, base.interval_scale)
    assert np.array_equal(model.wall_network.layers[0].weights, base.wall_network.layers[0].weights)
    for name, threshold in base.thresholds.items():
        assert (name in kept) == (rows[name]["kept"] == "base") == (model.thresholds[name] == threshold)


def test_the_experiments_fill_every_table(site, tmp_path):
    assert run("experiments", site / "cohort.csv", "--truth", site / "truth.csv", "-o", tmp_path).exit_code == 0
    tables = list(json.loads((tmp_path / "experiments.json").read_bytes())["tables"].values())
    bayesian, _, by_shape_index = tables[0]
    assert bayesian["False regions per scan"] < by_shape_index["False regions per scan"]
    assert len(tables) == 7
    assert all(tables)
    assert "Simulated polyps are easier" in (tmp_path / "experiments.html").read_text(encoding="utf-8")


def test_a_file_that_is_no_model_is_not_overwritten(site):
    with pytest.raises(Refusal, match="not a model"):
        train(site / "cohort.csv", site / "truth.csv", site / "truth.csv")


def test_a_lesion_with_no_point_leaves_its_patient_without_negatives(site, tmp_path):
    first, *others = read_truth(site / "truth.csv").lesions
    write_truth([replace(first, center_lps_mm=None, mask=None, tip_lps_mm=None), *others], tmp_path / "truth.csv")
    assert cohort_scans(site / "cohort.csv", tmp_path / "truth.csv")[0].load().truth.partial


def test_a_mark_that_nobody_reviewed_is_not_a_negative():
    polyp = TrueLesion(patient="a", scan=1, lesion="1", center_lps_mm=(0, 0, 2), size_mm=10)
    truth = PatientTruth([polyp], [RejectedMark("a", 1, (20, 0, 0))])
    points = np.array([(0, 0, 5), (20, 0, 0), (-20, 0, 0)], float)
    assert Example(wall_with("hemisphere"), truth).label(points, 1.5).tolist() == [0, NEGATIVE, NEGATIVE]
    partial = Example(wall_with("hemisphere"), replace(truth, partial=True))
    assert partial.label(points, 1.5).tolist() == [0, NEGATIVE, UNKNOWN]


def test_the_shipped_recipe_sees_neither_adenoma_nor_the_held_out_wall():
    points = np.random.default_rng(0).uniform((-150, -200, -500), (150, 50, -50), (200_000, 3))
    trained, held_out = points[recipe.training_wall(points)], recipe.held_out_wall(points)
    assert np.linalg.norm(trained - recipe.ADENOMA_LPS_MM, axis=1).min() > 20
    assert not ((trained > (-95, -135, -340)) & (trained < (-35, -75, -290))).all(axis=1).any()
    assert held_out.any()
    assert not recipe.training_wall(points[held_out]).any()


def test_a_round_on_the_misses_keeps_the_network_that_came_before_it(site, monkeypatch):
    monkeypatch.setattr(training, "ROUND_STARTS", (0, 0, 0, 0, 1))
    shipped = load_model()
    trainer = training.Trainer(shipped, voxel_models=shipped.voxel_models)
    trainer.fit_networks(cohort_scans(site / "cohort.csv", site / "truth.csv")[:1])
    assert trainer.earlier_network is shipped.network
    for new, old in ((trainer.network, shipped.network), (trainer.scout, shipped.scout)):
        assert 0 < np.abs(new.layers[0].weights - old.layers[0].weights).max() < 0.1


def test_the_rounds_after_that_one_train_only_the_wall_network(site, monkeypatch):
    monkeypatch.setattr(training, "ROUND_STARTS", (0, 0, 0, 0, 0))
    shipped = load_model()
    trainer = training.Trainer(replace(shipped, wall_network=None), voxel_models=shipped.voxel_models)
    trainer.fit_networks(cohort_scans(site / "cohort.csv", site / "truth.csv")[:1])
    assert (trainer.network, trainer.scout) == (shipped.network, shipped.scout)
    assert trainer.wall_network.layers[0].weights.shape == shipped.wall_network.layers[0].weights.shape
