"""Seeded problems, against other libraries and against the conditions for an optimum."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.svm import SVC

from athena_py import (
    CCELoss,
    HuberLoss,
    LinearObjective,
    PointwiseLoss,
    QuantileLoss,
    TukeyLoss,
    TweedieLoss,
    fit_linear,
    get_loss,
)
from athena_py.fitting._scipy import METHODS
from athena_py.losses._registry import POINTWISE

SMOOTH = [
    name for name, loss in POINTWISE.items() if loss.smooth and name not in ("class_nll", "kl_div")
]
seeds = st.integers(0, 2**32 - 1)


def problem(name="huber", rows=200, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) + rng.normal(size=(rows, 1)) + rng.normal(size=features)
    signal = (X - X.mean(axis=0)) @ rng.normal(size=features) / np.sqrt(features)
    loss = get_loss(name)
    if hasattr(loss, "from_logits"):
        loss.from_logits = True
    if loss.per_sample:
        return X, np.digitize(signal + rng.logistic(size=rows), [-1, 1]), loss
    if loss.classifies:
        return X, (signal + rng.logistic(size=rows) > 0) * 1.0, loss
    if loss.residual:
        return X, 5 + signal + rng.standard_t(3, rows), loss
    return X, rng.poisson(np.exp(signal / 2 + 1)) + 0.5 * (name == "gamma"), loss


def parameters(fit):
    return np.concatenate([fit.coef, np.asarray(fit.intercept)[..., None]], axis=-1).ravel()


def assert_stationary(fit, X, y, l2=0.0, l1=0.0, atol=1e-9, **options):
    assert fit.converged
    params = parameters(fit)
    gradient = LinearObjective(X, y, fit.loss, l2=l2, **options).gradient(params)
    bound = l1 * (np.arange(len(params)) % (X.shape[1] + 1) < X.shape[1])
    least = gradient + np.where(params, bound * np.sign(params), -np.clip(gradient, -bound, bound))
    np.testing.assert_allclose(least, 0, atol=atol)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (0.1, 0), (0, 0.02), (0.1, 0.02)])
@pytest.mark.parametrize("shape", [(200, 4), (6000, 30)])
def test_every_smooth_loss_is_minimised(name, l2, l1, shape):
    X, y, loss = problem(name, *shape)
    weights = np.random.default_rng(1).random(len(y))
    fit = fit_linear(X, y, loss, l2=l2, l1=l1, sample_weight=weights)
    assert_stationary(fit, X, y, l2, l1, sample_weight=weights)


@pytest.mark.parametrize("name", ["mse", "huber", "cauchy", "bce", "cce", "poisson"])
@pytest.mark.parametrize(("l2", "l1"), [(0.1, 0), (0, 0.02), (0.1, 0.02)])
@pytest.mark.parametrize("sparse", [False, True])
def test_wide_problems(name, l2, l1, sparse):
    X, y, loss = problem(name, 120, 600)
    X = scipy.sparse.csr_array(X * (X > 2)) if sparse else X
    assert_stationary(fit_linear(X, y, loss, l2=l2, l1=l1), X, y, l2, l1, atol=1e-5)


@pytest.mark.parametrize("name", ["mse", "huber", "cauchy", "bce", "cce", "poisson"])
@pytest.mark.parametrize("twins", [False, True])
def test_a_large_sparse_working_set(name, twins):
    X, y, loss = problem(name, 3000, 600)
    rng = np.random.default_rng(0)
    X = X * (rng.random(X.shape) < 0.02)
    if twins:  # Too ill-conditioned for L-BFGS
        X[:, 300:] = X[:, :300] * (1 + 0.01 * rng.normal(size=(3000, 300)))
    X = scipy.sparse.csr_array(X)
    assert_stationary(fit_linear(X, y, loss, l1=1e-4), X, y, 0, 1e-4, atol=1e-6)


@pytest.mark.parametrize("name", [*SMOOTH, "mae", "quantile", "hinge"])
def test_weights_are_repeated_rows(name):
    X, y, loss = problem(name)
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    scale = "mad" if loss.residual else None
    weighted = fit_linear(X, y, loss, sample_weight=counts, scale=scale)
    repeated = fit_linear(X.repeat(counts, axis=0), y.repeat(counts), loss, scale=scale)
    np.testing.assert_allclose(parameters(weighted), parameters(repeated), rtol=1e-8)
    np.testing.assert_allclose(weighted.std_errors, repeated.std_errors, rtol=1e-7)
    assert weighted.scale == pytest.approx(repeated.scale, rel=1e-8)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("bce", sm.families.Binomial()),
        ("poisson", sm.families.Poisson()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
        ("tweedie", sm.families.Tweedie(var_power=1.5)),
    ],
)
def test_glm_and_its_sandwich_match_statsmodels(name, family):
    X, y, loss = problem(name)
    expected = sm.GLM(y, np.c_[X, np.ones(len(y))], family).fit(tol=1e-14, cov_type="HC0")
    fit = fit_linear(X, y, loss)
    np.testing.assert_allclose(parameters(fit), expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.std_errors, expected.bse, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(X), expected.fittedvalues, rtol=1e-6)


def test_relative_weights_match_weighted_least_squares():
    X, y, _ = problem()
    weights = np.random.default_rng(1).random(len(y)) * 1e-3
    expected = sm.WLS(y, np.c_[X, np.ones(len(y))], weights).fit()
    fit = fit_linear(X, y, "mse", sample_weight=weights)
    np.testing.assert_allclose(fit.std_errors, expected.bse, rtol=1e-10)


@given(seeds, st.sampled_from([25, 60, 400]), st.booleans())
def test_mad_fits_match_statsmodels(seed, rows, tukey):
    X, y, _ = problem(rows=rows, features=3, seed=seed)
    y[: rows // 10] += 20
    norm = sm.robust.norms.TukeyBiweight() if tukey else sm.robust.norms.HuberT()
    expected = sm.RLM(y, np.c_[X, np.ones(rows)], norm).fit(500, 1e-12, conv="coefs")
    fit = fit_linear(X, y, TukeyLoss() if tukey else HuberLoss(1.345), scale="mad")
    if expected.fit_history["iteration"] < 500:
        np.testing.assert_allclose(parameters(fit), expected.params, atol=1e-8)
        np.testing.assert_allclose(fit.robustness_weights, expected.weights, atol=1e-8)
        assert fit.scale == pytest.approx(expected.scale, rel=1e-8)
    assert fit.converged


def least_two_slope_loss(X, targets, below, above, weights, l1):
    """By linear programming, in slopes and residuals split by sign, and the intercept."""
    rows, features = X.shape
    shares = weights / weights.sum()
    costs = np.r_[np.full(2 * features, l1), above * shares, -below * shares, 0]
    matrix = np.c_[X, -X, -np.eye(rows), np.eye(rows), np.ones(rows)]
    bounds = [(0, None)] * (len(costs) - 1) + [(None, None)]
    return scipy.optimize.linprog(costs, A_eq=matrix, b_eq=targets, bounds=bounds).fun


@given(seeds, st.sampled_from([0.01, 0.3, 0.5, None]), st.sampled_from([0, 0.03]), st.booleans())
def test_kinked_fits_match_linear_programming(seed, level, l1, ties):
    X, y, _ = problem("mae" if level else "hinge", rows=80, seed=seed)
    X, y = (X.round(), y.round()) if ties else (X, y)
    weights = np.random.default_rng(seed).integers(0, 3, len(y))
    fit = fit_linear(X, y, QuantileLoss(level) if level else "hinge", l1=l1, sample_weight=weights)
    shape = (y, -level, 1 - level) if level else (2 * y - 1, -y, 1 - y)
    found = fit.loss(fit.decision_function(X), y, weights) + l1 * np.abs(fit.coef).sum()
    assert found == pytest.approx(least_two_slope_loss(X, *shape, weights, l1), rel=1e-11)
    assert fit.objective == pytest.approx(found)


@pytest.mark.parametrize("seed", range(12))
def test_extreme_quantiles_of_heavy_tails(seed):
    rng = np.random.default_rng(seed)
    X = np.exp(3 * rng.normal(size=(400, 12)))
    y = np.minimum(X, 5).sum(axis=1) + rng.standard_cauchy(400) + 1e4 * (rng.random(400) < 0.1)
    weights = np.exp(rng.normal(size=400) * (seed % 2))
    fit = fit_linear(X, y, QuantileLoss(0.98), sample_weight=weights)
    assert fit.objective <= least_two_slope_loss(X, y, -0.98, 0.02, weights, 0) * (1 + 1e-7)


def test_quantile_standard_errors_are_near_their_limit():
    rng = np.random.default_rng(0)
    fit = fit_linear(rng.normal(size=(20_000, 2)), 3 * rng.normal(size=20_000), "mae")
    np.testing.assert_allclose(fit.std_errors, 3 * np.sqrt(np.pi / 2 / 20_000), rtol=0.07)


def test_penalised_fits_match_scikit_learn():
    X, y, _ = problem()
    net = ElasticNet(0.2, l1_ratio=0.75, tol=1e-14).fit(X, y)
    fit = fit_linear(X, y, "mse", l1=0.3, l2=0.1)
    np.testing.assert_allclose(fit.coef, net.coef_, rtol=1e-9)
    ridge = Ridge(10).fit(X, y)
    np.testing.assert_allclose(fit_linear(X, y, "mse", l2=0.1).coef, ridge.coef_, rtol=1e-10)

    X, y, _ = problem("cce")
    softmax = LogisticRegression(tol=1e-12, solver="newton-cg").fit(X, y)
    fit = fit_linear(X, y, CCELoss(from_logits=True), l2=1 / len(y))
    np.testing.assert_allclose(fit.coef, softmax.coef_, atol=1e-8)
    np.testing.assert_allclose(fit.predict(X), softmax.predict_proba(X), atol=1e-8)

    X, y, _ = problem("hinge")
    machine = SVC(kernel="linear", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(
        fit_linear(X, y, "hinge", l2=1 / len(y)).coef, machine.coef_[0], atol=1e-4
    )


def test_two_class_softmax_is_half_the_logistic_fit():
    X, y, loss = problem("bce")
    softmax, logistic = fit_linear(X, y, "cce"), fit_linear(X, y, loss)
    np.testing.assert_allclose(softmax.coef, np.outer([-0.5, 0.5], logistic.coef), rtol=1e-9)
    np.testing.assert_allclose(softmax.std_errors[1], logistic.std_errors / 2, rtol=1e-8)


@pytest.mark.parametrize("power", [0, 3])
def test_tweedie_losses_that_are_not_convex(power):
    X, y, _ = problem("gamma")
    assert_stationary(fit_linear(X, y, TweedieLoss(power)), X, y)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["huber", "poisson"])
def test_every_scipy_method(method, name):
    X, y, loss = problem(name, 60, 2)
    X[:, 0] = 1.6e9 + 1e4 * X[:, 0]
    found = fit_linear(X, y, loss, solver=method.upper())
    np.testing.assert_allclose(found.coef, fit_linear(X, y, loss).coef, rtol=1e-9)


class InPython(PointwiseLoss):
    def __init__(self, formula):
        self.formula = formula

    def evaluate(self, predicted, expected):
        return self.formula(predicted, expected)


@pytest.mark.parametrize("name", ["huber", "tukey", "quantile", "hinge", "poisson"])
def test_losses_written_in_python(name):
    X, y, loss = problem(name)
    options = {"sample_weight": np.arange(len(y)) % 3, "scale": "mad" if loss.residual else None}
    found, expected = (fit_linear(X, y, own, **options) for own in (InPython(loss.evaluate), loss))
    np.testing.assert_allclose(parameters(found), parameters(expected), rtol=1e-8)
    np.testing.assert_allclose(found.std_errors, expected.std_errors, rtol=1e-6)


def test_users_loss_with_two_kinks():
    def tube(predicted, expected):
        r = predicted - expected
        return np.maximum(abs(r) - 0.5, 0), np.sign(r) * (abs(r) > 0.5), 0.0

    X, y, _ = problem(rows=60)
    ones = np.ones(60)
    sides = (np.r_[y - 0.5, y + 0.5], np.r_[-ones, 0 * ones], np.r_[0 * ones, ones])
    least = 2 * least_two_slope_loss(np.r_[X, X], *sides, np.ones(120), 0)
    assert fit_linear(X, y, InPython(tube)).objective == pytest.approx(least, rel=1e-11)
