from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal
from sklearn.linear_model import Lasso

from PolypCADLib.learning.regression import MultipleInstanceRidge
from PolypCADLib.learning.scores import concordance_index, fisher_scores

seeded = settings(max_examples=10, derandomize=True, deadline=None)


def linear_data(seed, rows=120, features=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return x, 10 + 3 * x[:, 0] - x[:, 1] + rng.normal(0, 0.7, rows), rng


@seeded
@given(st.integers(0, 10_000), st.sampled_from([None, 0.01, 40.0]))
def test_matches_the_closed_form(seed, alpha):
    x, y, _ = linear_data(seed)
    model = MultipleInstanceRidge(alpha).fit(x, y)
    inverse = np.linalg.inv(x.T @ x + (alpha or model.noise_variance_) * np.eye(5))
    np.testing.assert_allclose(model.coef_, inverse @ x.T @ y, atol=1e-8)
    np.testing.assert_allclose(model.covariance_, model.noise_variance_ * inverse, atol=1e-8)
    assert model.intercept_ == pytest.approx(y.mean())


def test_em_finds_the_noise_that_maximises_the_evidence():
    x, y, _ = linear_data(0, rows=40)
    prior = x @ x.T + 1e5  # the intercept is all but free
    best = minimize_scalar(
        lambda noise: -multivariate_normal.logpdf(y, cov=prior + noise * np.eye(40)), bounds=(0.05, 5)
    )
    assert MultipleInstanceRidge().fit(x, y).noise_variance_ == pytest.approx(best.x, rel=1e-3)


@pytest.mark.parametrize("sparse", [False, True])
def test_intervals_cover_new_data_and_widen_far_from_the_old(sparse):
    x, y, _ = linear_data(0, rows=4000, features=20)
    model = MultipleInstanceRidge(sparse=sparse).fit(x[:300], y[:300])
    estimate, std = model.predict(x[300:], return_std=True)
    assert 0.92 < np.mean(np.abs(estimate - y[300:]) < 1.96 * std) < 0.98
    assert model.predict(30 * x[:50], return_std=True)[1].mean() > 2 * std.mean()


def test_each_bag_is_fitted_by_its_best_row():
    x, y, rng = linear_data(0, rows=200)
    fragments = x - np.outer(rng.uniform(1.5, 4, 200), np.eye(5)[0])
    rows, sizes, bags = np.vstack([x, fragments[:100]]), np.r_[y, y[:100]], np.r_[0:200, 0:100]
    model = MultipleInstanceRidge().fit(rows, sizes, bags=bags)
    assert model.coef_[0] == pytest.approx(3, abs=0.15)
    assert np.mean(model.chosen_ < 200) > 0.98
    assert MultipleInstanceRidge().fit(rows, sizes).coef_[0] < 2


def test_the_sparse_variant_is_the_lasso_and_finds_the_features_that_matter():
    x, y, _ = linear_data(0, features=30)
    fixed = MultipleInstanceRidge(alpha=24.0, sparse=True).fit(x, y)
    np.testing.assert_allclose(fixed.coef_, Lasso(24 / (2 * len(x)), tol=1e-10).fit(x, y).coef_, atol=1e-3)
    support = MultipleInstanceRidge(sparse=True).fit(x, y).support_
    assert support[:2].all()
    assert support.sum() <= 6


def test_fisher_scores_worked_out_on_paper():
    features = [[0, 0.1, 1], [2, 0.1, 1], [4, 0.1, 2], [8, 0.1, 2]]
    assert fisher_scores(features, [0, 0, 1, 1]).tolist() == [(6 - 1) ** 2 / (4 + 1), 0, np.inf]


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=20))
def test_concordance_counts_pairs(pairs):
    pairs = [*pairs, (0, 0), (0, 1)]
    agreement = [np.sign((a - b) * (s - t)) for (a, s), (b, t) in combinations(pairs, 2) if s != t]
    assert concordance_index(*zip(*pairs, strict=True)) == pytest.approx((np.mean(agreement) + 1) / 2)
