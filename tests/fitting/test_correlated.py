"""Many features that nearly repeat each other, on which plain L-BFGS crawls."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from athena_py import ConvergenceWarning, HuberLoss, LinearObjective, fit_linear, get_loss

L2 = 1e-3


def data(name, rows, features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 20)) @ rng.normal(size=(20, features))
    X += 0.1 * rng.normal(size=X.shape)
    y = X[:, 0] / 4 + rng.standard_t(3, rows)
    return X, {"bce": (y > 0) * 1.0, "cce": np.digitize(y, [-1, 1])}.get(name, y), rng


def assert_optimal(fit, X, y, intercept=True, **options):
    """A Newton step from the answer, which is its error, must be negligible."""
    objective = LinearObjective(X, y, fit.loss, intercept, l2=L2, **options)
    params = np.c_[np.atleast_2d(fit.coef), np.atleast_1d(fit.intercept)]
    params = params[:, : X.shape[1] + intercept].ravel()
    hessian = objective.hess(params) + 1e-12 * np.eye(objective.size)
    gradient = objective.gradient(params)
    assert fit.converged
    assert gradient @ np.linalg.solve(hessian, gradient) < 1e-9 * fit.objective


@pytest.mark.parametrize("name", ["mse", "huber", "bce"])
@pytest.mark.parametrize("shape", [(150, 900), (700, 520)], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
def test_dense_fits_take_few_steps(name, shape, intercept):
    X, y, rng = data(name, *shape)
    weights = rng.integers(0, 4, len(y)) / 3
    X += 100 * intercept
    X[weights == 0] = np.nan
    fit = fit_linear(X, y, name, l2=L2, intercept=intercept, sample_weight=weights)
    assert_optimal(fit, X, y, intercept, sample_weight=weights)
    assert fit.n_iter < 250


@pytest.mark.parametrize("name", ["mse", "huber"])
@pytest.mark.parametrize("features", [550, 2500])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_mixed_units_under_a_faint_penalty(name, features, layout):
    X, y, rng = data(name, 60, features)
    X *= 10 ** rng.uniform(-3, 3, features)
    weights, states = np.r_[0, rng.uniform(1, 2, 59)], []
    fit = fit_linear(layout(X), y, name, l2=1e-7, sample_weight=weights, callback=states.append)
    # The rows are fitted all but exactly, by the least slopes that can do so.
    X, y = X[1:], y[1:]
    least = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert fit.converged
    assert_allclose(fit.coef, least, atol=1e-4 * np.abs(least).max())
    assert_allclose(fit.predict(X), y, atol=1e-6)
    assert_allclose(states[-1]["coef"][:-1], least, atol=1e-4 * np.abs(least).max())
    assert fit.std_errors.shape == (features + 1,)


def faint_directions(rows, features):
    """Two strong factors hide the directions that fit y; also returns the least slopes."""
    rng = np.random.default_rng(1)
    X = 1e3 * rng.normal(size=(rows, 2)) @ rng.normal(size=(2, features))
    X += 0.01 * rng.normal(size=X.shape)
    X *= 10 ** rng.uniform(-1, 1, features)
    y = rng.normal(size=rows)
    left, sizes, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return X, y, (y - y.mean()) @ left * (sizes / (sizes**2 + rows * 1e-9 / 2)) @ right


@pytest.mark.parametrize("shape", [(80, 2200), (510, 510)], ids=str)
def test_directions_that_only_the_penalty_holds(shape):
    X, y, least = faint_directions(*shape)
    fit = fit_linear(X, y, "mse", l2=1e-9)
    assert fit.converged
    assert_allclose(fit.coef, least, atol=1e-6 * np.abs(least).max())


@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-6, 1e-7, 1e-8])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_faint_directions_without_a_penalty(monkeypatch, noise, layout):
    monkeypatch.setattr("athena_py.fitting._route.MAX_NEWTON", 0)
    rng = np.random.default_rng(2)
    X = rng.normal(size=(150, 3)) @ rng.normal(size=(3, 100)) + noise * rng.normal(size=(150, 100))
    y = rng.normal(size=150)
    fit = fit_linear(layout(X), y, "mse")
    assert fit.converged
    least = np.linalg.qr(np.c_[X, np.ones(150), y], mode="r")[-1, -1] ** 2 / 150
    assert_allclose(fit.objective, least, rtol=1e-6)


def test_a_fit_that_cannot_be_proved_optimal_says_so(monkeypatch):
    monkeypatch.setattr("athena_py.fitting._rotation.MAX_NEWTON", 0)
    X, y, _ = faint_directions(40, 600)
    with pytest.warns(ConvergenceWarning, match="hides the optimum"):
        assert not fit_linear(X, y, "mse", l2=1e-9).converged


@pytest.mark.parametrize("name", ["bce", "cce"])
@pytest.mark.parametrize("seed", range(4))
def test_separable_classes_in_mixed_units_converge_under_a_faint_penalty(name, seed):
    X, y, _ = data(name, 20, 100)
    X *= 10 ** np.random.default_rng(seed).uniform(-3, 4, 100)
    fit = fit_linear(X, y, name, l2=1e-8)
    gradient = LinearObjective(X, y, fit.loss, l2=1e-8).gradient(
        np.c_[np.atleast_2d(fit.coef), np.atleast_1d(fit.intercept)].ravel()
    )
    assert fit.converged
    assert gradient @ gradient / 1e-8 < 1e-6 * fit.objective


@pytest.mark.parametrize("shape", [(400, 200), (60, 400)], ids=str)
def test_multinomial(shape):
    X, y, _ = data("cce", *shape)
    fit = fit_linear(X, y, "cce", l2=L2)
    assert_optimal(fit, X, y)
    assert fit.n_iter < 250


@pytest.mark.parametrize("name", ["mse", "bce"])
def test_sparse_fits_keep_what_they_have_learnt(name):
    X, y, _ = data(name, 100, 1500)
    fit = fit_linear(scipy.sparse.csr_array(X), y, name, l2=L2)
    assert_optimal(fit, X, y)
    assert fit.n_iter < 1000


@pytest.mark.parametrize(
    ("loss", "options"),
    [(HuberLoss(1.345), {"scale": "mad"}), (get_loss("cauchy"), {}), ("mse", {"solver": "cg"})],
)
def test_other_routes_agree_with_newtons_method(monkeypatch, loss, options):
    X, y, _ = data("mse", 1200, 510)
    fit = fit_linear(X, y, loss, l2=0.1, **options)
    monkeypatch.setattr("athena_py.fitting._route._NEWTON_PENALISED", 1000)
    newton = fit_linear(X, y, loss, l2=0.1, scale=options.get("scale"))
    assert_allclose(fit.predict(X), newton.predict(X), atol=1e-4)


@given(st.integers(5, 60), st.integers(2, 120), st.sampled_from([1e-4, 1e-2, 1]), st.booleans())
def test_lasso_meets_its_optimality_conditions(rows, features, l1, twins):
    X, y, _ = data("mse", rows, features)
    X = np.c_[X, X[:, :5], -X[:, :2]] if twins else X
    fit = fit_linear(X, y, "mse", l1=l1)
    pull = 2 * (y - fit.predict(X)) @ X / rows / l1
    assert fit.converged
    assert np.abs(pull).max() < 1 + 1e-5
    assert_allclose(pull[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), atol=1e-5)


@pytest.mark.parametrize("name", ["mse", "huber", "bce", "cce"])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_fits_on_few_rows_take_few_steps(name, intercept):
    X, y, rng = data(name, 90, 400)
    X *= rng.lognormal(0, 1, 400) * (rng.random(X.shape) < 0.3)
    X[:, 0] = 50 * intercept + rng.normal(size=len(X))
    X, weights = scipy.sparse.csr_array(X), rng.integers(0, 4, len(y)) / 3
    fit = fit_linear(X, y, name, l2=L2, intercept=intercept, sample_weight=weights)
    assert_optimal(fit, X, y, intercept, sample_weight=weights)
    assert fit.n_iter < 100


@pytest.mark.parametrize("name", ["mse", "bce"])
def test_counts_of_far_more_words_than_rows_take_few_steps(name):
    rng = np.random.default_rng(0)
    rows, words = rng.integers(0, 200, 4000), (10_000 * rng.random(4000) ** 3).astype(int)
    X = scipy.sparse.csr_array((rng.random(4000), (rows, words)), (200, 10_000))
    y = rng.integers(0, 2, 200) * 1.0
    fit = fit_linear(X, y, name, l2=1e-5)
    objective = LinearObjective(X, y, fit.loss, l2=1e-5)
    gradient = objective.gradient(np.append(fit.coef, fit.intercept))
    assert fit.converged
    assert gradient @ gradient / 1e-5 < 1e-6 * fit.objective
    assert fit.n_iter < 150


@pytest.mark.parametrize("name", ["huber", "poisson", "bce"])
@pytest.mark.parametrize("shape", [(150, 300), (200, 600), (700, 520)], ids=str)
def test_slopes_that_only_a_faint_penalty_decides(name, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 5)) @ rng.normal(size=(5, shape[1]))
    X += 1e-6 * rng.normal(size=shape)
    counts = rng.poisson(5, len(X))
    y = {"huber": 30 * rng.standard_t(2, len(X)), "poisson": counts, "bce": counts % 2}[name]
    fit = fit_linear(X, y, name, l2=1e-5)
    objective, params = LinearObjective(X, y, fit.loss, l2=1e-5), np.append(fit.coef, fit.intercept)
    error = np.linalg.solve(objective.hess(params), objective.gradient(params))
    assert fit.converged
    assert np.linalg.norm(error[:-1]) < 1e-3 * np.linalg.norm(fit.coef)
