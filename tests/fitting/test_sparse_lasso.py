"""`l1` fits on indicator columns, whose optima are tied or flat, and on raw powers of a year."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from athena_py import LinearObjective, fit_linear


def towns_and_regions(rng, rows, towns):
    town = rng.integers(0, towns, rows)
    return np.c_[np.eye(towns)[town], np.eye(towns // 5 + 1)[town // 5]]


def assert_optimal(fit, X, y, l1):
    gradient = LinearObjective(X, y, fit.loss).gradient(np.append(fit.coef, fit.intercept))
    pull = -gradient[:-1] / l1
    assert fit.converged
    assert np.abs(pull).max() < 1 + 1e-3
    assert_allclose(pull[fit.coef != 0], np.sign(fit.coef[fit.coef != 0]), atol=1e-3)


@given(st.integers(0, 1000), st.sampled_from(["huber", "log_cosh"]), st.sampled_from([1e-6, 1e-4]))
def test_rare_categories_whose_rows_are_all_outliers(seed, name, l1):
    rng = np.random.default_rng(seed)
    X, y = towns_and_regions(rng, 80, 40), 10 * rng.standard_t(2, 80)
    assert_optimal(fit_linear(X, y, name, l1=l1), X, y, l1)


@pytest.mark.parametrize("name", ["bce", "poisson"])
def test_a_working_set_with_tied_optima(name):
    rng = np.random.default_rng(0)
    X, y = towns_and_regions(rng, 3000, 450), rng.integers(0, 2, 3000)
    fit = fit_linear(X, y, name, l1=1e-7)
    assert_optimal(fit, X, y, 1e-7)
    assert fit.n_iter < 100


@pytest.mark.parametrize("name", ["mse", "huber"])
@pytest.mark.parametrize("seed", range(3))
def test_raw_powers_beside_sparse_columns(name, seed):
    rng = np.random.default_rng(seed)
    year = rng.uniform(1990, 2020, 3000)
    X = np.c_[rng.random((3000, 450)) * (rng.random((3000, 450)) < 0.02), year, year**2, year**3]
    y = X[:, :450] @ rng.normal(size=450) + ((year - 2005) / 10) ** 3 + 0.01 * rng.normal(size=3000)
    fit = fit_linear(scipy.sparse.csr_array(X), y, name, l1=1e-7)
    assert fit.converged
    assert_allclose(fit.objective, fit_linear(X, y, name, l1=1e-7).objective, rtol=1e-6)


@given(
    seed=st.integers(0, 999),
    name=st.sampled_from(["mse", "bce", "poisson"]),
    l2=st.sampled_from([0, 1e-3]),
    intercept=st.booleans(),
)
def test_hundreds_of_words_give_the_fit_of_the_dense_matrix(seed, name, l2, intercept):
    rng = np.random.default_rng(seed)
    X = rng.poisson(2 / np.arange(3, 603) ** 0.7, (400, 600)) * 1.0
    X[:, 0] += 1e4 * intercept
    y, weights = rng.poisson(2, 400) % (2 if name == "bce" else 9), rng.integers(0, 3, 400)
    ignored = scipy.sparse.csr_array(np.where((weights[:, None] == 0) & (X > 0), np.nan, X))
    options = {"l1": 2e-3, "l2": l2, "intercept": intercept, "sample_weight": weights}
    sparse, dense = (fit_linear(given, y, name, **options) for given in (ignored, X))
    assert sparse.converged
    assert_allclose(sparse.objective, dense.objective, rtol=1e-9)
    assert_allclose(sparse.predict(X[weights > 0]), dense.predict(X[weights > 0]), atol=1e-3)
