"""Smooth fits to more features than rows, and to sparse X whose columns are mostly empty."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from athena_py import ConvergenceWarning, LinearObjective, RankWarning, fit_linear

pytestmark = pytest.mark.filterwarnings("ignore::athena_py.RankWarning")


def least_slopes(X, y, weights, l2, intercept):
    """By an SVD. Without a penalty they are least in standard deviations."""
    shares = weights / weights.sum()
    X, y = X - intercept * shares @ X, y - intercept * shares @ y
    units = np.ones(X.shape[1]) if l2 else np.sqrt(shares @ X**2)
    units[units == 0] = np.inf
    left, sizes, right = np.linalg.svd(np.sqrt(shares)[:, None] * X / units, full_matrices=False)
    sizes[sizes < 1e-12 * sizes[0]] = 0
    gains = sizes / (sizes**2 + l2 / 2 + 1e-300)
    return (np.sqrt(shares) * y) @ left * gains @ right / units


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(3, 9), (30, 45), (40, 700)]),
    l2=st.sampled_from([0, 1e-6, 1e-2, 1e4]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, scipy.sparse.csr_array]),
    intercept=st.booleans(),
    twins=st.booleans(),
)
def test_least_squares_on_few_rows(seed, shape, l2, layout, intercept, twins):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.7) * 10 ** rng.uniform(-2, 2, shape[1])
    X[:, 0] += 1e3 * intercept
    y, weights = rng.normal(size=len(X)), rng.uniform(0.1, 1, len(X))
    if twins:  # No slopes fit both
        X, y, weights = np.r_[X, X[:1]], np.r_[y, 3], np.r_[weights, 1]
    least = least_slopes(X, y, weights, l2, intercept)
    fitted = X @ least + intercept * np.average(y - X @ least, weights=weights)
    ignored = layout(np.r_[X, np.nan * X[:1]])
    options = {"l2": l2, "intercept": intercept, "sample_weight": np.r_[weights, 0]}
    fit = fit_linear(ignored, np.r_[y, np.nan], "mse", **options)
    assert fit.converged
    assert_allclose(fit.predict(X), fitted, atol=1e-5)
    units = 1 if l2 else X.std(axis=0)
    assert np.linalg.norm((fit.coef - least) * units) < 1e-3 * np.linalg.norm(least * units)


@pytest.mark.parametrize("shape", [(100, 300), (100, 900), (500, 900)], ids=str)
def test_no_unit_decides_among_equal_fits(shape):
    rng = np.random.default_rng(0)
    X, y, units = rng.normal(size=shape), rng.normal(size=shape[0]), rng.lognormal(size=shape[1])
    fit = fit_linear(X * units, y, "mse")
    assert_allclose(fit.coef * units, least_slopes(X, y, np.ones(len(y)), 0, True), atol=1e-7)


def test_a_fit_that_the_rows_give_up_resumes():
    rng = np.random.default_rng(0)
    X, y, states = np.tile(rng.normal(size=(50, 600)), (2, 1)), rng.normal(size=100), []
    whole = fit_linear(X, y, "mse", callback=states.append)
    resumed = fit_linear(X, y, "mse", start=states[-1])
    assert_allclose(resumed.coef, whole.coef, atol=1e-9)
    assert resumed.n_iter <= whole.n_iter + 2


@pytest.mark.parametrize("name", ["huber", "bce"])
def test_a_sparse_column_that_barely_varies_is_centred(name):
    rng = np.random.default_rng(0)
    words, z = scipy.sparse.random_array((300, 400), density=0.05, rng=rng), rng.normal(size=300)
    y = z + rng.normal(size=300) > 0
    near, far = (
        fit_linear(scipy.sparse.hstack([words, z[:, None]]) * 1e-11 + offset, y, name, l2=1e-25)
        for offset in (0, scipy.sparse.csr_array(np.tile(np.r_[np.zeros(400), 10], (300, 1))))
    )
    assert far.converged
    assert far.objective == pytest.approx(near.objective, rel=1e-4)
    assert far.n_iter <= near.n_iter + 3


def hashed(rows=400, words=250):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((rows, words), density=0.05, format="csr", rng=rng)
    places = np.sort(rng.choice(2**15, words, replace=False))
    wide = scipy.sparse.csr_array((X.data, places[X.indices], X.indptr), (rows, 2**15))
    return X, wide, places, X @ rng.normal(size=words) + rng.normal(size=rows)


@pytest.mark.parametrize("name", ["mse", "huber", "bce", "cce", "hinge"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_empty_columns_change_nothing(name, penalty):
    X, wide, places, y = hashed()
    y = {"bce": y > 0, "hinge": y > 0, "cce": np.digitize(y, [-1, 1])}.get(name, y)
    narrow, fit = (fit_linear(given, y, name, **{penalty: 2e-3}) for given in (X, wide))
    assert_array_equal(fit.coef[..., places], narrow.coef)
    assert np.count_nonzero(fit.coef) == np.count_nonzero(narrow.coef)
    assert_array_equal(fit.std_errors[..., np.r_[places, -1]], narrow.std_errors)
    assert_allclose(fit.predict(wide), narrow.predict(X))


def test_empty_columns_keep_their_numbers():
    _, wide, _, y = hashed()
    states = []
    whole = fit_linear(wide, y, "huber", l2=0.01, callback=states.append)
    assert_allclose(states[-1]["coef"][:-1], whole.coef)
    assert fit_linear(wide, y, "huber", l2=0.01, start=states[-1]).n_iter <= whole.n_iter + 2
    with pytest.warns(RankWarning, match="400 rows for 32769 coefficients"):
        fit_linear(wide, y, "mse")
    wide.data[0] = np.nan
    with pytest.raises(ValueError, match=rf"X\[0, {wide.indices[0]}\] is nan"):
        fit_linear(wide, y, "mse", l2=1)


def test_empty_columns_are_named():
    X = scipy.sparse.eye_array(3000, 3).tocsr()
    X.resize(3000, 2500)
    with pytest.warns(RankWarning, match="columns 3, 4, .* and 2487 more"):
        fit_linear(X, np.arange(3000), "mse")


@given(
    seed=st.integers(0, 999),
    name=st.sampled_from(["bce", "cce", "poisson", "gamma"]),
    l2=st.sampled_from([1e-5, 1e-2, 10]),
    intercept=st.booleans(),
)
def test_likelihoods_on_word_counts_take_few_steps(seed, name, l2, intercept):
    rng = np.random.default_rng(seed)
    at = rng.integers(0, 50, 4000), (2000 * rng.random(4000) ** 4).astype(int)
    X, counts = scipy.sparse.csr_array((np.ones(4000), at), (50, 2000)), rng.poisson(3, 50)
    y = {"bce": counts % 2, "cce": np.arange(50) % (2 + seed % 4)}.get(name, counts + 1)
    weights = rng.integers(0, 3, 50)
    options = {"intercept": intercept, "l2": l2, "sample_weight": weights}
    fit = fit_linear(X, y, name, **options)
    params = np.c_[np.atleast_2d(fit.coef), np.atleast_1d(fit.intercept)][:, : 2000 + intercept]
    gradient = LinearObjective(X, y, fit.loss, **options).gradient(params.ravel())
    assert fit.converged
    assert np.linalg.norm(gradient.reshape(params.shape)[:, :2000]) / l2 < 2e-3 * np.linalg.norm(
        fit.coef
    )
    assert fit.n_iter < 50


def test_one_class_on_word_counts_is_not_convergence():
    X = scipy.sparse.random_array((30, 900), density=0.2, rng=0)
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not fit_linear(X, np.ones(30), "bce", l2=0.01).converged


@given(
    seed=st.integers(0, 999),
    name=st.sampled_from(["huber", "bce", "cce", "poisson"]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, np.float32]),
    intercept=st.booleans(),
)
def test_few_dense_rows_give_the_fit_of_their_repeats(seed, name, layout, intercept):
    rng = np.random.default_rng(seed)
    X = layout(rng.normal(size=(20, 110)) * rng.lognormal(size=110) + 1e3 * intercept)
    y, weights = (
        np.arange(20) % (2 if name == "bce" else 3),
        np.r_[0, 1, 1, 1, rng.integers(0, 4, 16)],
    )
    options = {"l2": 0.1, "intercept": intercept}
    tall = fit_linear(X, y, name, sample_weight=100 * weights, **options)
    X[0], states = np.nan, []
    wide = fit_linear(X, y, name, sample_weight=weights, callback=states.append, **options)
    assert wide.converged
    assert_allclose(wide.coef, tall.coef, atol=1e-6)
    assert_allclose(wide.predict(X[1:]), tall.predict(X[1:]), atol=1e-5)
    assert_allclose(wide.robustness_weights, tall.robustness_weights, atol=1e-5)
    resumed = fit_linear(X, y, name, sample_weight=weights, start=states[-1], **options)
    assert resumed.n_iter <= wide.n_iter + 2


@pytest.mark.parametrize("name", ["mse", "huber", "bce", "hinge"])
@pytest.mark.parametrize("shape", [(60, 700), (250, 520)], ids=str)
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_weights_too_small_to_divide_by(name, shape, layout):
    rng = np.random.default_rng(0)
    X = layout(rng.normal(size=(shape[0], 9)) @ rng.normal(size=(9, shape[1])) + rng.random(shape))
    y, rest = np.arange(shape[0]) % 2, np.ones(shape[0] - 3)
    faint, none = (
        fit_linear(X, y, name, l2=0.01, sample_weight=np.r_[first, rest])
        for first in ([5e-324, 1e-310, 1e-250], [0, 0, 0])
    )
    assert faint.converged
    assert_allclose(faint.predict(X), none.predict(X), atol=1e-4)
