"""Piecewise linear losses on wide or sparse X, which are fitted through their rows' slopes."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.svm import SVC

from athena_py import ConvergenceWarning, QuantileLoss, fit_linear


def data(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X = scipy.sparse.random_array((rows, features), density=20 / features, random_state=rng).tocsr()
    return X, X @ rng.normal(size=features) + rng.standard_t(2, rows), rng


@given(
    seed=st.integers(0, 99),
    loss=st.sampled_from(["hinge", "mae", QuantileLoss(0.9)]),
    l2=st.sampled_from([1e-3, 1, 100]),
    unit=st.sampled_from([1e-8, 1, 1e8]),
    dtype=st.sampled_from([np.float32, np.float64]),
    intercept=st.booleans(),
    weighted=st.booleans(),
)
def test_it_reaches_the_interior_points_optimum(seed, loss, l2, unit, dtype, intercept, weighted):
    X, y, rng = data(151, 400, seed)
    offsets = 1 + intercept * 1e3 + rng.random((len(y), 1))
    X = (unit * scipy.sparse.hstack([X, offsets], "csr")).astype(dtype)
    weights = rng.integers(0, 3, len(y)) if weighted else None
    y = (y > 0) * 1.0 if loss == "hinge" else y + intercept * 1e6
    options = {"l2": l2 * unit**2, "intercept": intercept, "sample_weight": weights}
    ours = fit_linear(X, y, loss, **options)
    exact = fit_linear(X, y, loss, solver="interior", **options)
    assert ours.converged
    assert ours.objective == pytest.approx(exact.objective, rel=1e-6)
    assert_allclose(ours.coef * unit, exact.coef * unit, atol=1e-4)


@given(
    seed=st.integers(0, 999),
    loss=st.sampled_from(["hinge", "mae", QuantileLoss(0.9)]),
    l2=st.sampled_from([1e-3, 1, 100]),
    offset=st.sampled_from([0, 1e3]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, np.float32, scipy.sparse.csr_array]),
    intercept=st.booleans(),
)
def test_few_rows_give_the_fit_of_their_repeats(seed, loss, l2, offset, layout, intercept):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(21, 30)) * 10 ** rng.uniform(-1, 1, 30) + offset * intercept
    y = rng.standard_t(1, len(X)) if loss != "hinge" else np.arange(len(X)) % 2
    weights = rng.integers(0, 3, len(X))
    weights[:2] = 1
    rows = np.repeat(np.arange(len(X)), 15 * weights)
    tall = fit_linear(layout(X[rows]), y[rows], loss, l2=l2, intercept=intercept)
    X[weights == 0] = np.nan
    wide = fit_linear(layout(X), y, loss, l2=l2, intercept=intercept, sample_weight=weights / 3)
    assert wide.converged
    assert wide.objective == pytest.approx(tall.objective, rel=1e-8)
    assert_allclose(wide.coef, tall.coef, atol=1e-5 * np.abs(tall.coef).max())


@pytest.mark.parametrize(
    ("shape", "dense", "solver"),
    [
        ((400, 100_000), False, "auto"),
        ((400, 100_000), False, "interior"),
        ((90, 30_000), True, "auto"),
    ],
)
def test_a_support_vector_machine_with_very_many_features(shape, dense, solver):
    X, y, _ = data(*shape)
    fit = fit_linear(X.toarray() if dense else X, y > 0.5, "hinge", l2=0.01, solver=solver)
    kernel = (X @ X.T).toarray()
    peer = SVC(kernel="precomputed", C=1 / (0.01 * len(y)), tol=1e-9).fit(kernel, y > 0.5)
    assert fit.converged
    assert_allclose(fit.decision_function(X), peer.decision_function(kernel), atol=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "mae", QuantileLoss(0.9)])
def test_heavy_columns_do_not_slow_the_ascent(monkeypatch, loss):
    X, y, rng = data(600, 300)
    X = scipy.sparse.hstack([X, rng.normal(size=(600, 3)) * [10, 100, 1e4]], "csr")
    y = y > 0 if loss == "hinge" else y
    exact = fit_linear(X, y, loss, l2=1e-2, solver="interior")
    monkeypatch.setattr("athena_py.fitting._dual.MAX_HESSIAN", 0)
    ours = fit_linear(X, y, loss, l2=1e-2)
    assert ours.converged
    assert ours.n_iter < 40
    assert_allclose(ours.predict(X), exact.predict(X), atol=1e-4)


def test_a_slow_ascent_gives_way_to_the_interior_point():
    X, y, _ = data(2000, 210)
    ours, exact = (fit_linear(X, y, "mae", l2=1e-9, solver=name) for name in ("auto", "interior"))
    assert ours.converged
    assert_allclose(ours.coef, exact.coef, rtol=1e-12)


@pytest.mark.parametrize("shape", [(50, 300), (50, 100), (50, 30)])
def test_one_class_is_not_convergence(shape):
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not fit_linear(data(*shape)[0], np.ones(50), "hinge", l2=0.1).converged


def test_the_interior_point_needs_a_kink():
    with pytest.raises(ValueError, match="piecewise linear"):
        fit_linear(*data(30, 40)[:2], "huber", solver="interior")


@pytest.mark.parametrize(
    ("spread", "offset", "l2"), [(8, 0, 1e-10), (0, 1e10, 1e-3), (0, 0, 1e-22)]
)
@pytest.mark.parametrize("loss", ["hinge", "mae"])
@pytest.mark.filterwarnings("ignore::athena_py.RankWarning")
def test_rounding_in_the_rows_gives_way_to_the_features(spread, offset, l2, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(18, 40)) * 10 ** (spread * rng.uniform(-1, 1, 40)) + offset
    y = np.arange(len(X)) % 2
    wide = fit_linear(X, y, loss, l2=l2, intercept=False)
    tall = fit_linear(X, y, loss, l2=l2, intercept=False, sample_weight=np.full(len(X), 9))
    assert wide.converged
    assert_allclose(wide.coef, tall.coef, atol=1e-3 * np.abs(tall.coef).max())
    assert wide.objective >= l2 / 2 * (wide.coef @ wide.coef) * (1 - 1e-12)
