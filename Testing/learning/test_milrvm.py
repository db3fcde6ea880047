import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from PolypCADLib.learning.gating import SoftGatingTree, gate_by_shape, gate_by_size
from PolypCADLib.learning.milrvm import MILRVM, BagLikelihood
from PolypCADLib.learning.regression import MultipleInstanceRidge

seeded = settings(max_examples=10, derandomize=True, deadline=None)


def logistic_data(seed, rows=400, features=6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    return x, rng.random(rows) < expit(2 * x[:, 0] - 1.5 * x[:, 1] - 1), rng


def bagged_data(rng):
    """600 negatives, and 100 bags of four rows of which only the first differs from them."""
    x = rng.normal(size=(1000, 4))
    x[600::4, 0] += 4
    return x, np.arange(1000) >= 600, np.arange(1000) // 4


@seeded
@given(st.integers(0, 10_000))
def test_derivatives_match_finite_differences(seed):
    x, y, rng = logistic_data(seed, rows=60)
    likelihood = BagLikelihood.of(x, y, rng.integers(0, 8, 60), rng.uniform(0.1, 3, 60))
    w = rng.normal(size=6)
    gradient, hessian = likelihood.derivatives(w)
    np.testing.assert_allclose(gradient, approx_fprime(w, likelihood.value), atol=1e-4)
    np.testing.assert_allclose(hessian, approx_fprime(w, lambda w: likelihood.derivatives(w)[0]), atol=1e-4)


def test_likelihood_of_a_case_worked_out_on_paper():
    # Every row scores 1/2: the bag of two has p = 3/4 and the mean weight 2, the negative has weight 5.
    likelihood = BagLikelihood.of(np.ones((3, 1)), np.array([True, False, True]), np.zeros(3), np.array([1.0, 5, 3]))
    assert likelihood.value(np.zeros(1)) == pytest.approx(2 * np.log(3 / 4) + 5 * np.log(1 / 2))


@seeded
@given(st.integers(0, 10_000), st.sampled_from([0.1, 1, 30]))
def test_single_instances_and_a_fixed_prior_are_logistic_regression(seed, alpha):
    x, y, rng = logistic_data(seed)
    weights = rng.uniform(0.2, 2, len(x))
    scaled = StandardScaler().fit(x, sample_weight=weights).transform(x)
    theirs = LogisticRegression(alpha=alpha, tol=1e-10).fit(scaled, y, weights)
    ours = MILRVM(alpha, select_features=False).fit(x, y, weights)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(scaled), atol=1e-5)


@seeded
@given(st.integers(0, 10_000))
def test_units_and_row_order_do_not_matter(seed):
    x, y, bags = bagged_data(rng := np.random.default_rng(seed))
    order, other_units = rng.permutation(len(x)), x * [1000, 0.01, 1, 5] + [0, 3, -1000, 0]
    other = MILRVM().fit(other_units[order], y[order], bags=bags[order].astype(str))
    expected = MILRVM().fit(x, y, bags=bags).predict_proba(x)
    np.testing.assert_allclose(other.predict_proba(other_units), expected, atol=1e-5)


def test_selection_keeps_what_matters_and_drops_most_noise():
    x, y, _ = logistic_data(1, rows=2000, features=40)
    x[:, 5] = 7.7
    model = MILRVM().fit(x, y)
    np.testing.assert_allclose(model.coef_[:2], [2, -1.5], atol=0.25)
    assert model.support_.sum() < 20
    assert not model.support_[5]


def test_bags_excuse_the_rows_that_look_negative():
    x, y, bags = bagged_data(np.random.default_rng(0))
    with_bags, without = (MILRVM().fit(x, y, bags=each).predict_proba(x)[:, 1] for each in (bags, None))
    assert with_bags[:600].mean() < 0.05 < 0.25 < without[:600].mean()
    assert np.median(with_bags[600::4]) > 0.9


def test_separable_classes_give_finite_weights():
    x, _, _ = logistic_data(0)
    model = MILRVM().fit(x, x[:, 0] > 0)
    assert model.score(x, x[:, 0] > 0) > 0.99
    assert np.abs(model.coef_).max() < 100


def test_gating_learns_two_kinds_of_polyp_that_no_one_plane_parts_from_the_rest():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1200, 3)), np.arange(1200) >= 1000
    size_mm = np.where(np.arange(1200) >= 1100, 14.0, 7.0)
    x[y, 0] += np.where(size_mm[y] > 10, 4, -4)
    tree = SoftGatingTree().fit(x[::2], y[::2], gate=gate_by_size(size_mm[::2]))
    assert roc_auc_score(y[1::2], tree.predict_proba(x[1::2])[:, 1]) > 0.98
    assert roc_auc_score(y[1::2], MILRVM().fit(x[::2], y[::2]).predict_proba(x[1::2])[:, 1]) < 0.7
    assert tree.leaves_[0].coef_[0] > 0 > tree.leaves_[1].coef_[0]


def test_a_gate_with_one_side_is_the_plain_classifier():
    x, y, _ = logistic_data(0)
    tree = SoftGatingTree().fit(x, y, gate=gate_by_shape(np.where(y, "sessile", "flat")))
    np.testing.assert_allclose(tree.predict_proba(x), MILRVM().fit(x, y).predict_proba(x))


def test_bags_reach_the_estimator_through_a_pipeline_and_grouped_folds():
    x, y, bags = bagged_data(np.random.default_rng(0))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), SoftGatingTree().set_fit_request(bags=True, gate=True))
        metadata = {"bags": bags, "gate": bags % 2 == 0, "groups": bags % 3}
        scores = cross_val_predict(pipeline, x, y, cv=GroupKFold(3), params=metadata, method="predict_proba")
    assert scores[:600, 1].mean() < 0.05


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [MILRVM(), SoftGatingTree(), MultipleInstanceRidge(), MultipleInstanceRidge(sparse=True)], ids=repr
)
def test_scikit_learns_own_checks(estimator):
    outcomes = check_estimator(estimator, on_fail=None)
    assert [(each["check_name"], each["exception"]) for each in outcomes if each["status"] == "failed"] == []
