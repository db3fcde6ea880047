import io
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from PolypCADLib.errors import Refusal
from PolypCADLib.learning.export import export
from PolypCADLib.learning.gating import SoftGatingTree
from PolypCADLib.learning.milrvm import MILRVM
from PolypCADLib.learning.portable import from_arrays, to_arrays
from PolypCADLib.learning.regression import MultipleInstanceRidge

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = (rng.normal(size=(700, 5)) * [1, 3, 0.2, 2, 1] + [0, 5, -1, 0, 2]).astype(np.float32)
X[:400, 1] = 5.1  # ties, on which thresholds fall
SIZE = 2 * X[:, 0] + np.abs(X[:, 1] - 5) + rng.normal(0, 0.7, len(X))
POSITIVE = SIZE > 1.5
NETWORK = {"hidden_layer_sizes": (12, 6), "max_iter": 15, "learning_rate_init": 0.02, "random_state": 0}
MODELS = {
    "milrvm": (MILRVM, POSITIVE),
    "gated": (SoftGatingTree, POSITIVE),
    "ridge": (MultipleInstanceRidge, SIZE),
    "logistic": (LogisticRegression, POSITIVE),
    "boosted": (lambda: HistGradientBoostingClassifier(max_iter=12), POSITIVE),
    "boosted size": (lambda: HistGradientBoostingRegressor(max_iter=12), SIZE),
    "network": (lambda: MLPClassifier(**NETWORK), POSITIVE),
    "network size": (lambda: MLPRegressor(**NETWORK), SIZE),
    "several labels": (lambda: MLPClassifier(**NETWORK), X[:, :3] > 0.1),
    "several sizes": (lambda: MLPRegressor(**NETWORK), X[:, :2]),
    "several classes": (lambda: MLPClassifier(**NETWORK), np.digitize(SIZE, [0, 2])),
    "logistic classes": (LogisticRegression, np.digitize(SIZE, [0, 2])),
    "vote": (
        lambda: VotingClassifier(
            [("a", make_pipeline(StandardScaler(), MILRVM())), ("b", "drop"), ("c", MODELS["boosted"][0]())],
            voting="soft",
            weights=[1, 9, 3],
        ),
        POSITIVE,
    ),
}


@cache
def fitted(name, scaled=True):
    make, target = MODELS[name]
    model = make_pipeline(*[StandardScaler()] * scaled, make())
    return model.fit(X, target, **({"softgatingtree__gate": X[:, 1] > 5.1} if name == "gated" else {}))


def stored(predictor):
    file = io.BytesIO()
    np.savez(file, **to_arrays(predictor))
    return dict(np.load(io.BytesIO(file.getvalue()), allow_pickle=False))


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_predictor_equals_scikit_learn(name, scaled):
    model = fitted(name, scaled)
    expected = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    if MODELS[name][1] is POSITIVE:
        expected = expected[:, 1]
    predictor = from_arrays(stored(export(model)))
    np.testing.assert_allclose(predictor.predict(X), expected, atol=2e-5)
    assert predictor.predict(X[:0]).shape == (0, *expected.shape[1:])
    assert predictor.contributions(X[:0]).shape == (0, 5)


def test_the_ridge_keeps_its_uncertainty():
    expected = fitted("ridge").predict(5 * X, return_std=True)[1]
    np.testing.assert_allclose(export(fitted("ridge")).predict_std(5 * X), expected, rtol=1e-5)


def test_trees_send_missing_values_as_scikit_learn_does_on_any_number_of_threads(monkeypatch):
    x = np.where(POSITIVE[:, None] & (X > 1), np.nan, X)
    model = HistGradientBoostingClassifier(max_iter=8).fit(x, POSITIVE)
    for threads in "13":
        monkeypatch.setenv("POLYPCAD_THREADS", threads)
        np.testing.assert_allclose(export(model).predict(x), model.predict_proba(x)[:, 1], atol=1e-12)


@pytest.mark.parametrize("name", ["milrvm", "gated", "logistic", "boosted", "network"])
def test_contributions_add_up_to_the_log_odds_and_name_the_features_that_decide(name):
    predictor = export(fitted(name))
    shares, log_odds = predictor.contributions(X[400:]), logit(predictor.predict(X[400:]))
    assert np.ptp((log_odds - shares.sum(axis=1))[np.abs(log_odds) < 20]) < (0.3 if name == "network" else 0.01)
    assert np.abs(shares[:, 0]).mean() > 4 * np.abs(shares[:, 2:]).mean()


@pytest.mark.parametrize("name", ["ridge", "gated", "network", "vote"])
def test_any_missing_or_shortened_array_is_refused(name):
    arrays = stored(export(fitted(name)))
    for key, array in arrays.items():
        with pytest.raises(Refusal, match="damaged"):
            from_arrays({other: each for other, each in arrays.items() if other != key})
        if array.ndim:
            with pytest.raises(Refusal, match="damaged"):
                from_arrays(arrays | {key: array[:-1]})


@pytest.mark.parametrize(
    ("key", "value"), [("children", 10**6), ("feature", 5), ("roots", 10**6), ("value", np.nan), ("kind", "Newer")]
)
def test_trees_that_point_outside_their_arrays_are_refused(key, value):
    arrays = stored(export(fitted("boosted")))
    arrays[key].flat[0] = value
    with pytest.raises(Refusal, match="damaged"):
        from_arrays(arrays)


def test_rows_of_the_wrong_width_are_an_error():
    with pytest.raises(ValueError, match="5 features"):
        export(fitted("boosted")).predict(X[:, :3])


@pytest.mark.parametrize(
    "model", [make_pipeline(MinMaxScaler(), LogisticRegression()), MLPClassifier(activation="tanh", max_iter=1)]
)
def test_what_cannot_be_reproduced_is_not_exported(model):
    with pytest.raises(TypeError, match="cannot be exported"):
        export(model.fit(X, POSITIVE))


def test_predicting_does_not_import_scikit_learn():
    code = "import sys, PolypCADLib.learning.portable; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
