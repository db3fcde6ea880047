import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from PolypCADLib.candidates.patches import CHANNELS, COARSE, FINE
from PolypCADLib.candidates.selection import Seeds
from PolypCADLib.errors import Refusal
from PolypCADLib.learning.portable import Linear
from PolypCADLib.models import model as models
from PolypCADLib.models.assessment import describe_candidates
from PolypCADLib.models.inputs import inputs_for
from PolypCADLib.models.model import SHAPE_PARTS, SHIPPED, SIZE_PARTS, load_model, save_model
from PolypCADLib.pipeline import find_polyps
from PolypCADLib.psm.readings import NETWORK_SCORE, NETWORK_SIZE
from PolypCADLib.psm.unrolled import UNROLLED, UNROLLED_CHANNELS
from PolypCADLib.results.options import Options
from Testing.candidates.walls import wall_with

FORMAT_3_FEATURES = "1bdbdf996cfa31ac"
"""The digest of their names, in order, as version 0.3.0 gave them."""


def test_a_model_comes_back_whole(tmp_path):
    shipped = load_model()
    save_model(replace(shipped, card={"site": "A"}), tmp_path / "my model")
    copy = load_model(tmp_path / "my model")
    assert (copy.card, copy.thresholds, copy.voxel_models) == ({"site": "A"}, shipped.thresholds, shipped.voxel_models)
    assert copy.hash != shipped.hash
    for name, part in shipped.parts.items():
        x = np.random.default_rng(0).normal(size=(5, part.feature_count))
        assert np.array_equal(copy.parts[name].predict(x), part.predict(x))
    for name, layout in {"network": FINE, "earlier_network": FINE, "scout": COARSE, "wall_network": UNROLLED}.items():
        channels = UNROLLED_CHANNELS if layout is UNROLLED else CHANNELS
        patches = np.random.default_rng(0).normal(size=(2, len(layout.offsets_mm), channels)).astype(np.float32)
        assert np.array_equal(getattr(copy, name)(patches), getattr(shipped, name)(patches))


@pytest.mark.parametrize("number", [2, 3])
def test_a_model_with_fewer_networks_gets_the_features_that_it_was_fitted_to(tmp_path, monkeypatch, number):
    wall, old = wall_with("hemisphere", noise_hu=25), replace(load_model(), wall_network=None)
    if number == 2:
        old = replace(old, network=old.earlier_network, scout=None, earlier_network=None)
    _, features = describe_candidates(old, wall, Seeds(*wall.nearest_surface(np.array([0, 0, 5.0]))))
    assert hashlib.sha256(" ".join(features).encode()).hexdigest().startswith(FORMAT_3_FEATURES)

    def reading_only(part, feature=None, link="identity"):
        weights = np.array([name == feature for name in inputs_for(part, features)], float)
        return Linear(np.zeros(len(weights)), weights, 0.0, link)

    parts = {name: reading_only(name) for name in (*SIZE_PARTS, *SHAPE_PARTS, "size_error")}
    parts["size"] = reading_only("size", NETWORK_SIZE)
    parts["ensemble"] = reading_only("ensemble", NETWORK_SCORE, "logistic")
    with monkeypatch.context() as patch:
        patch.setattr(models, "FORMAT", number)
        save_model(replace(old, parts=old.parts | parts), tmp_path / "m")
    best = find_polyps(wall, load_model(tmp_path / "m"))[1][0]
    assert best.marked
    assert best.size_mm == pytest.approx(10, abs=1)


def test_a_model_of_format_1_finds_what_it_found_when_it_was_written():
    model = load_model(Path(__file__).with_name("format-1.npz"))
    best = find_polyps(wall_with("hemisphere", noise_hu=25), model)[1][0]
    assert (best.size_mm, best.probability) == pytest.approx((9.8, 0.9267), abs=0.01)
    assert best.center_lps_mm == pytest.approx((0, 0, 1.6), abs=0.05)


def test_the_shipped_model_is_small_and_holds_no_pickle():
    assert SHIPPED.stat().st_size < 10e6
    with np.load(SHIPPED, allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "fiu" for name in archive.files if name != "record.json")
    assert load_model().card["validated_on_patients"] is False


@pytest.mark.parametrize(
    "spoil", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:500_000] + bytes(2000) + b[502_000:]]
)
def test_a_damaged_model_is_refused(tmp_path, spoil):
    (tmp_path / "m.npz").write_bytes(spoil(SHIPPED.read_bytes()))
    with pytest.raises(Refusal, match="model is damaged"):
        load_model(tmp_path / "m.npz")


def test_a_newer_model_is_refused(tmp_path, monkeypatch):
    shipped = load_model()
    with monkeypatch.context() as patch:
        patch.setattr(models, "FORMAT", models.FORMAT + 1)
        save_model(shipped, tmp_path / "m.npz")
    with pytest.raises(Refusal, match="newer PolypCAD"):
        load_model(tmp_path / "m.npz")


@pytest.mark.parametrize("ye_filter", [False, True])
def test_bare_wall_has_no_mark(ye_filter):
    findings = find_polyps(wall_with("bare"), load_model(), Options(ye_filter=ye_filter))[1]
    assert not any(each.marked for each in findings)
