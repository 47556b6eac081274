import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pointwise_cases import Quartic
from scipy.optimize import Bounds, curve_fit, least_squares

import athena_py as ap
from athena_py import fit_curve

NIST = """Misra1a Misra1b Chwirut1 Lanczos3 Gauss1 Kirby2 Hahn1 MGH17 Nelson MGH09 Thurber BoxBOD
Rat42 Bennett5""".split()  # noqa: SIM905
X = np.linspace(0, 4, 40)


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def decay_jacobian(x, height, rate):
    return np.column_stack([np.exp(-rate * x), -x * height * np.exp(-rate * x)])


Y = decay(X, 3, 0.7) + np.random.default_rng(0).normal(0, 0.05, len(X))


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("start", ["start1", "start2"])
def test_nist(shared, name, start):
    case = json.loads((shared / "reference/expected.json").read_text())["nist_nonlinear"][name]
    y, *x = np.loadtxt(shared / "reference" / case["file"], skiprows=case["data_lines"][0] - 1).T
    left, formula = case["model"].split("=")
    names = ", ".join(f"b{k + 1}" for k in range(len(case[start])))
    scope = {"exp": np.exp, "log": np.log, "y": y, "x1": x[0], "x2": x[-1]}
    fit = fit_curve(
        eval(f"lambda x, {names}: {formula}", scope), x[0], eval(left, scope), case[start]
    )
    assert fit.converged
    assert_allclose(fit.params, case["published"]["coef"], rtol=1e-6)
    assert_allclose(fit.std_errors, case["published"]["coef_sd"], rtol=1e-5)


@pytest.mark.parametrize("jac", [None, decay_jacobian])
def test_weights_match_curve_fit(jac):
    sigma = 1 + X
    params, covariance = curve_fit(decay, X, Y, [1, 1], sigma, ftol=1e-15, xtol=1e-15)
    fit = fit_curve(decay, list(X), Y, [1, 1], sample_weight=sigma**-2, jac=jac)
    assert_allclose(fit.params, params, rtol=1e-7)
    assert_allclose(fit.std_errors, np.sqrt(np.diag(covariance)), rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [ap.HuberLoss(0.05), ap.CauchyLoss(0.1), ap.TukeyLoss(0.25), ap.LogCoshLoss(), Quartic()],
    ids=repr,
)
def test_other_losses_reach_a_minimum_from_afar(loss):
    fit = fit_curve(decay, X, Y, [100, 0.01], loss=loss)
    jacobian = decay_jacobian(X, *fit.params)
    _, slope, curvature = loss.evaluate(decay(X, *fit.params), Y)
    assert fit.converged
    assert_allclose(fit.params, [3, 0.7], rtol=0.05)
    assert_allclose(slope @ jacobian, 0, atol=1e-7 * np.abs(slope).sum())
    scores = (jacobian.T * slope).T @ np.linalg.inv(jacobian.T * curvature @ jacobian)
    assert_allclose(fit.std_errors**2, (scores**2).sum(axis=0) * 40 / 38, rtol=1e-6)


@given(st.integers(-12, 12), st.integers(-12, 12), st.sampled_from([30, 999999, 1e12]))
def test_units_and_missing_value_codes(x_power, y_power, code):
    x_unit, y_unit, y = 10.0**x_power, 10.0**y_power, Y.copy()
    y[5] = 30
    truth = least_squares(
        lambda p: decay(X, *p) - y, [3, 1], loss="huber", f_scale=0.1, ftol=1e-15, xtol=1e-15
    ).x
    y[5] = code
    units = np.array([y_unit, 1 / x_unit])
    fit = fit_curve(decay, X * x_unit, y * y_unit, units, loss=ap.HuberLoss(0.1 * y_unit))
    assert fit.converged
    assert_allclose(fit.params / units, truth, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1.6e9])
def test_a_peak_in_unix_time(offset):
    def peak(t, height, centre, width, floor):
        return floor + height * np.exp(-(((t - centre) / width) ** 2))

    t = np.linspace(-300, 300, 61)
    fit = fit_curve(peak, t + offset, peak(t, 2, 0, 60, 0), [1, offset + 40, 100, 0])
    assert fit.converged
    assert_allclose(fit.params - [0, offset, 0, 0], [2, 0, 60, 0], atol=1e-6)


@pytest.mark.parametrize("bounds", [(0, [9, 0.5]), Bounds([0, 0], [np.inf, 0.5])])
def test_bounds_are_met_and_never_crossed(bounds):
    def guarded(x, height, rate):
        assert height >= 0
        assert 0 <= rate <= 0.5
        return decay(x, height, rate)

    fit = fit_curve(guarded, X, Y, [1, 0], bounds=bounds)
    shape = np.exp(-0.5 * X)
    assert fit.converged
    assert_allclose(fit.params, [shape @ Y / (shape @ shape), 0.5], rtol=1e-8)


def test_zero_weight_drops_the_row():
    ours = fit_curve(decay, X, np.where(X == 0, 1e200, Y), [1, 1], sample_weight=X > 0)
    truth = fit_curve(decay, X[1:], Y[1:], [1, 1])
    assert_allclose([ours.params, ours.std_errors], [truth.params, truth.std_errors], rtol=1e-8)


def test_redundant_parameters_are_named():
    with pytest.warns(ap.ConvergenceWarning, match=r"rank deficient: parameters \[0 1\]"):
        fit = fit_curve(lambda x, a, b, rate: decay(x, a * b, rate), X, Y, [1, 1, 1])
    assert_allclose(fit.params[0] * fit.params[1], 3, rtol=0.02)
    assert np.isnan(fit.std_errors).tolist() == [True, True, False]


def test_a_plateau_is_not_convergence():
    with pytest.warns(ap.ConvergenceWarning, match="no effect"):
        assert not fit_curve(decay, X + 1, Y, [1, 1e5]).converged


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"loss": "mae"}, TypeError, "smooth, symmetric"),
        ({"y": np.where(X[5] == X, np.nan, Y)}, ValueError, r"y\[5\] \(row 5\)"),
        ({"x": np.where(X[5] == X, np.inf, X)}, ValueError, r"x\[5\]"),
        ({"x": X[:, None]}, ValueError, r"model must return shape \(40,\)"),
        ({"x": X[:1], "y": Y[:1]}, ValueError, "2 parameters need as many rows"),
        ({"p0": [1, -1e9]}, ValueError, "not finite at p0, in row 1"),
        ({"bounds": (2, 3)}, ValueError, r"p0\[0\]"),
        ({"bounds": (0, 1, 2)}, ValueError, "bounds must be"),
        ({"sample_weight": -X}, ValueError, r"sample_weight\[1\]"),
        ({"jac": lambda *a: -decay_jacobian(*a)}, ValueError, "column 0 of jac"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        fit_curve(**{"model": decay, "x": X, "y": Y, "p0": [1, 1]} | change)


@pytest.mark.parametrize("rows", [3, 255, 257, 1000])
@pytest.mark.parametrize("unit", [1e-160, 1, 1e160])
def test_a_line_in_any_units_is_least_squares(rows, unit):
    x = np.linspace(1, 2, rows)
    y = 2 * x + np.random.default_rng(0).normal(size=rows)
    fit = fit_curve(lambda x, a, b: a * x + b, x * unit, y, [1 / unit, 1])
    line, covariance = np.polyfit(x, y, 1, cov=True)
    assert fit.converged
    assert_allclose(fit.params * [unit, 1], line, 0, 1e-8)  # Of the residuals, which are near 1
    assert_allclose(fit.std_errors * [unit, 1], np.sqrt(covariance.diagonal()), rtol=1e-7)


def test_a_model_may_reuse_its_buffer():
    buffer = np.empty_like(X)
    fit = fit_curve(lambda x, a, rate: np.multiply(a, np.exp(-rate * x), buffer), X, Y, [1, 1])
    truth = fit_curve(decay, X, Y, [1, 1])
    assert_allclose([fit.params, fit.std_errors], [truth.params, truth.std_errors], rtol=1e-12)
    assert_allclose(fit.residuals, truth.residuals, rtol=1e-12)


@pytest.mark.parametrize("jac", [None, decay_jacobian])
@pytest.mark.parametrize("loss", [ap.MSELoss(), ap.HuberLoss(0.05), ap.TukeyLoss(0.25)], ids=repr)
def test_a_model_in_float32_gives_the_same_fit(loss, jac):
    def single(x, *params):
        return decay(x.astype(np.float32), *np.float32(params))

    fit = fit_curve(single, X, Y, [1, 1], loss=loss, jac=jac)
    truth = fit_curve(decay, X, Y, [1, 1], loss=loss)
    assert fit.converged
    assert_allclose(fit.params, truth.params, rtol=1e-5)
    assert_allclose(fit.std_errors, truth.std_errors, rtol=1e-3)


@pytest.mark.parametrize("rate", [0.025, 0.03, 0.05])
def test_a_tiny_parameter_may_have_a_bound_at_zero(rate):
    year, y = 2000 + 5 * X, Y[::-1]
    start = [np.exp(-2000 * rate), -rate]
    fit = fit_curve(decay, year, y, start, bounds=([0, -1], np.inf))
    truth = fit_curve(decay, year - 2000, y, [1, -rate])
    assert fit.converged
    assert_allclose([fit.params[1], fit.value], [truth.params[1], truth.value], rtol=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_a_cubic_in_the_year_converges(seed):
    year = 1990 + 7.5 * X
    y = 1e-3 * (year - 1995) * (year - 2005) * (year - 2015)
    y += np.random.default_rng(seed).normal(0, 0.1, len(X))
    fit, truth = (
        fit_curve(lambda x, *coef: np.polyval(coef, x), x, y, np.ones(4), loss=ap.HuberLoss(0.05))
        for x in (year, year - 2005)
    )
    assert fit.converged
    assert_allclose(fit.residuals, truth.residuals, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_a_robust_fit_with_little_noise_converges(seed):
    y = decay(X, 3, 0.7) + 1e-8 * np.random.default_rng(seed).standard_t(3, len(X))
    fit = fit_curve(decay, X, y, [1, 1], loss=ap.TukeyLoss(3e-8))
    assert fit.converged
    assert_allclose(fit.params, [3, 0.7], rtol=2e-8)


@pytest.mark.parametrize("bounds", [None, (0, np.inf)])
@pytest.mark.parametrize("p0", [[1e9, 5000], [1e7, 8000], [1e11, 7000]])
def test_a_curved_valley_is_followed_without_scipy(p0, bounds, monkeypatch):
    def arrhenius(kelvin, factor, energy):
        return factor * np.exp(-energy / kelvin)

    monkeypatch.delattr("scipy.optimize.least_squares")
    kelvin = 290 + 20 * X
    fit = fit_curve(arrhenius, kelvin, arrhenius(kelvin, 1e8, 6000), p0, bounds=bounds)
    assert fit.converged
    assert_allclose(fit.params, [1e8, 6000], rtol=1e-9)
