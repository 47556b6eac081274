"""Inputs on which other tools report success with wrong coefficients."""

import numpy as np
import pytest
import scipy.sparse

from athena_py import (
    BCELoss,
    CCELoss,
    ConvergenceWarning,
    HuberLoss,
    QuantileLoss,
    RankWarning,
    TukeyLoss,
    fit_linear,
)

X = np.arange(10.0)[:, None]
Y = np.array([1.2, 2.9, 5.3, 6.8, 9.1, 30, 13.2, 14.7, 17.4, 18.8])
# For y in some unit: the loss, the scale, and the exact intercept and slope.
FITS = {
    "H1": (HuberLoss, None, (218 / 185, 7381 / 3700)),
    "HM": (lambda unit: HuberLoss(1.345), "mad", (1.13669078831, 1.99139089903)),
    "Q": (lambda unit: QuantileLoss(0.25), None, (73 / 80, 159 / 80)),
    "LS": (lambda unit: "mse", None, (681 / 275, 347 / 165)),
}
each_fit = pytest.mark.parametrize("name", FITS)
LOGISTIC = BCELoss(from_logits=True)


def fit(name, x=X, y=Y, unit=1.0, **options):
    loss, scale, _ = FITS[name]
    result = fit_linear(x, y, loss(unit), scale=scale, **options)
    assert result.converged
    return np.r_[result.intercept, result.coef]


@each_fit
@pytest.mark.parametrize("unit", [1, 1e5, 1e9, 1e-9, 1e100, 1e-100])
def test_units_of_y(name, unit):
    np.testing.assert_allclose(fit(name, y=Y * unit, unit=unit) / unit, FITS[name][2], rtol=1e-10)


@each_fit
@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e9, 1e200])
def test_units_of_x(name, unit):
    np.testing.assert_allclose(fit(name, X * unit) * [1, unit], FITS[name][2], rtol=1e-10)


@each_fit
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("offset", [1.6e9, 1e15])
def test_large_offset(name, container, offset):
    found = fit(name, container(offset + 60 * X))
    assert found[1] * 60 == pytest.approx(FITS[name][2][1], rel=1e-10)


@pytest.mark.parametrize("name", ["H1", "HM", "Q"])
@pytest.mark.parametrize("code", [999999, 1e12, 3.4e38, 1e300])
def test_missing_value_code(name, code):
    found = fit(name, y=np.where(Y == 30, code, Y))
    np.testing.assert_allclose(found, FITS[name][2], rtol=1e-10)


@each_fit
def test_float32(name):
    found = fit(name, X.astype(np.float32), Y.astype(np.float32))
    np.testing.assert_allclose(found, FITS[name][2], rtol=2e-6)


@each_fit
def test_row_of_weight_zero_is_dropped(name):
    used = Y != 30
    x, y = np.where(used[:, None], X, np.nan), np.where(used, Y, np.inf)
    expected = fit(name, X[used], Y[used])
    np.testing.assert_allclose(fit(name, x, y, sample_weight=used), expected, rtol=1e-10)


@each_fit
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_duplicate_column(name, container):
    with pytest.warns(RankWarning, match="columns 0, 1 are collinear"):
        intercept, first, second = fit(name, container(np.c_[X, X]))
    np.testing.assert_allclose([intercept, first + second], FITS[name][2], rtol=1e-10)
    assert first == pytest.approx(second)


@each_fit
@pytest.mark.parametrize("constant", [0.0, 7.0, np.r_[[0.3] * 5, [0.1 + 0.2] * 5]])
def test_constant_column(name, constant):
    with pytest.warns(RankWarning, match="rank deficient"):
        found = fit(name, np.c_[X, np.ones(10) * constant])
    np.testing.assert_allclose(found, [*FITS[name][2], 0], rtol=1e-10)


def test_collinear_only_to_the_rounding_of_an_offset():
    rng = np.random.default_rng(0)
    start, length = 1.6e9 + 100 * rng.random(50), rng.random(50)
    x, y = np.c_[start, length, start + length], length + rng.normal(size=50)
    with pytest.warns(RankWarning, match="columns 0, 1, 2"):
        found = fit_linear(x, y, "mse")
    expected = fit_linear(x[:, :2], y, "mse").predict(x[:, :2])
    np.testing.assert_allclose(found.predict(x), expected, atol=1e-5)
    assert np.isnan(found.std_errors[:3]).all()


def test_not_finite_data_is_located():
    with pytest.raises(ValueError, match=r"y\[5\] is nan.*row 5"):
        fit("H1", y=np.where(Y == 30, np.nan, Y))
    x = np.c_[X, X**2]
    x[7, 1] = -np.inf
    for container in (np.asarray, scipy.sparse.csc_array):
        with pytest.raises(ValueError, match=r"X\[7, 1\] is -inf.*row 7, column 1"):
            fit("H1", container(x))


@pytest.mark.parametrize(
    ("loss", "scale"), [("huber", "mad"), ("tukey", "mad"), ("tukey", "mm"), ("mae", "mad")]
)
@pytest.mark.parametrize("outlier", [0, 50])
@pytest.mark.parametrize("step", [1, 0.1])
def test_perfect_fit_has_scale_zero(loss, scale, outlier, step):
    x = X * step
    found = fit_linear(x, 3 + 2 * x[:, 0] + outlier * (Y == 30), loss, scale=scale)
    np.testing.assert_allclose([found.intercept, *found.coef], [3, 2], rtol=1e-12)
    assert (found.scale, found.converged) == (0, True)
    np.testing.assert_array_equal(found.robustness_weights, (Y != 30) | (outlier == 0))


@pytest.mark.parametrize("loss", ["mse", "huber", "mae", "tukey", "poisson", "gamma"])
def test_constant_y(loss):
    found = fit_linear(X, np.full(10, 4.0), loss)
    np.testing.assert_allclose(found.predict(X), 4, rtol=1e-13)


@pytest.mark.parametrize("loss", ["huber", "cauchy", "tukey"])
def test_mostly_zero_y_has_scale_zero(loss):
    rng = np.random.default_rng(0)
    found = fit_linear(rng.normal(size=(99, 2)), (np.arange(99) % 9 == 0) * 5.0, loss, scale="mad")
    np.testing.assert_allclose([found.scale, found.intercept, *found.coef], 0, atol=1e-100)


def test_separable_hinge_fit_is_finite_and_named():
    with pytest.warns(ConvergenceWarning, match="separable"):
        found = fit_linear(X, X[:, 0] > 4, "hinge")
    assert found.objective == 0
    assert 2 <= found.coef[0] < 1e4


@pytest.mark.parametrize("far", [0, 1e4])
def test_start_from_a_sample_that_misses_rows(far):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=20_001), np.arange(20_001) % 1000 == 1]
    y = rng.poisson(np.exp(x.sum(axis=1)))
    x[1, 0] += far
    expected = fit_linear(scipy.sparse.csr_array(x), y, "poisson")
    np.testing.assert_allclose(fit_linear(x, y, "poisson").coef, expected.coef, rtol=1e-10)


def test_many_ties():
    x = np.repeat(np.arange(10000) % 100, 3)
    found = fit_linear(x, 1 + 2 * x + np.tile([-1, 0, 5], 10000), "mae")
    np.testing.assert_allclose([found.intercept, *found.coef], [1, 2], rtol=1e-13)
    assert found.n_iter < 20


@pytest.mark.parametrize("loss", ["huber", "log_cosh", "pseudo_huber"])
@pytest.mark.parametrize("unit", [1e7, 1e12, 1e20])
def test_gamma_far_below_the_noise_gives_the_median_fit(loss, unit):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(301, 5))
    y = x.sum(axis=1) + rng.normal(size=301)
    found = fit_linear(x, y * unit, loss)
    np.testing.assert_allclose(found.coef / unit, fit_linear(x, y, "mae").coef, rtol=1e-5)


@pytest.mark.parametrize("code", [999999, 1e12, 3.4e38])
@pytest.mark.parametrize("columns", [[1], [0, 1, 2]])
def test_mm_ignores_a_code_in_x(code, columns):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(200, 3))
    y = x @ [1, 2, 3] + 0.1 * rng.normal(size=200)
    x[np.ix_([0, 77, 78], columns)] = code
    found = fit_linear(x, y, TukeyLoss(), scale="mm")
    np.testing.assert_allclose(found.coef, [1, 2, 3], atol=0.03)
    assert not found.robustness_weights[[0, 77, 78]].any()


@pytest.mark.parametrize("code", [1e6, 1e12, 1e30])
def test_logistic_fit_ignores_a_far_row_on_its_right_side(code):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(500, 2))
    y = x.sum(axis=1) + rng.logistic(size=500) > 0
    found = fit_linear(np.r_[x, [[code, 0]]], np.r_[y, True], LOGISTIC)
    np.testing.assert_allclose(found.coef, fit_linear(x, y, LOGISTIC).coef, rtol=1e-9)


@each_fit
def test_heavy_weight_pins_its_row(name):
    if name != "HM":
        intercept, slope = fit(name, sample_weight=np.where(X[:, 0] == 2, 1e16, 1))
        through = fit(name, X - 2, Y - Y[2], intercept=False)
        np.testing.assert_allclose([intercept + 2 * slope, slope], [Y[2], through[1]], rtol=1e-7)
    np.testing.assert_allclose(fit(name, sample_weight=[1e200] * 10), FITS[name][2], rtol=1e-10)


@pytest.mark.parametrize("kind", ["complete", "quasi", "one class", "no counts", "multinomial"])
@pytest.mark.parametrize("rows", [40, 30_000])
def test_separation_is_named(kind, rows):
    rng = np.random.default_rng(4)
    x = np.c_[
        rng.normal(size=(rows, 17)) if rows > 40 else rng.normal(size=rows),
        np.arange(rows) % 8 == 0,
    ]
    noisy = rng.integers(0, 2, rows)
    y, loss = {
        "complete": (x[:, 0] > 0, LOGISTIC),
        "quasi": (np.maximum(noisy, x[:, -1]), LOGISTIC),
        "one class": (np.ones(rows), LOGISTIC),
        "no counts": (rng.poisson(3, rows) * (1 - x[:, -1]), "poisson"),
        "multinomial": (np.where(x[:, 0] > 1, 2, noisy), CCELoss(from_logits=True)),
    }[kind]
    with pytest.warns(ConvergenceWarning, match="separable"):
        found = fit_linear(x, y, loss)
    assert not found.converged
    assert np.isfinite(found.coef).all()
    if kind != "one class":
        assert fit_linear(x, y, loss, l2=1e-6).converged


@pytest.mark.parametrize("features", [3, 300])
@pytest.mark.parametrize("form", ["labels", "probabilities", "weights"])
def test_a_class_with_no_rows_is_named(features, form):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(900, features)), np.arange(900) % 4
    weights = (y != 1) * 1.0 if form == "weights" else None
    y = y if form == "weights" else y + (y == 1)
    y = np.eye(4)[y] if form == "probabilities" else y
    with pytest.warns(ConvergenceWarning, match="class 1 has no row"):
        assert not fit_linear(X, y, "cce", l2=0.01, sample_weight=weights).converged
