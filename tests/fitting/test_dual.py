"""Piecewise linear losses on wide, sparse X."""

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


def test_a_support_vector_machine_with_very_many_features():
    X, y, _ = data(400, 100_000)
    fit = fit_linear(X, y > 0.5, "hinge", l2=0.01)
    kernel = (X @ X.T).toarray()
    peer = SVC(kernel="precomputed", C=1 / (0.01 * len(y)), tol=1e-9).fit(kernel, y > 0.5)
    assert fit.converged
    assert_allclose(fit.decision_function(X), peer.decision_function(kernel), atol=1e-5)


def test_a_slow_ascent_gives_way_to_the_interior_point():
    X, y, _ = data(2000, 210)
    ours, exact = (fit_linear(X, y, "mae", l2=1e-9, solver=name) for name in ("auto", "interior"))
    assert ours.converged
    assert_allclose(ours.coef, exact.coef, rtol=1e-12)


def test_one_class_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not fit_linear(data(50, 300)[0], np.ones(50), "hinge", l2=0.1).converged


def test_the_interior_point_needs_a_kink():
    with pytest.raises(ValueError, match="piecewise linear"):
        fit_linear(*data(30, 40)[:2], "huber", solver="interior")
