"""Results that R and NIST have published."""

import json

import numpy as np
import pandas as pd
import pytest

from athena_py import HuberLoss, QuantileLoss, TukeyLoss, fit_linear


@pytest.fixture(scope="module")
def published(shared):
    return json.loads((shared / "reference" / "expected.json").read_text())


def test_robust_and_quantile_fits_of_r(shared, published):
    assert len(published["robust"]) > 10
    for name, case in published["robust"].items():
        table = pd.read_csv(shared / "reference" / case["file"])
        X = table[case["x"]] - table[case["x"]].mean() * ("transform" in case)
        loss = HuberLoss(1.345) if case.get("psi") == "huber" else TukeyLoss()
        scale = {"m_mad": "mad", "mm": "mm"}.get(case["estimator"])
        fit = fit_linear(
            X, table[case["y"]], loss if scale else QuantileLoss(case["tau"]), scale=scale
        )
        expected = case["published"]
        np.testing.assert_allclose(
            [fit.intercept, *fit.coef], expected["coef"], rtol=0, atol=case["atol"], err_msg=name
        )
        assert fit.scale == pytest.approx(expected.get("scale", 1), rel=2e-4), name


def test_tukey_from_least_squares_follows_the_leverage_points(shared):
    table = pd.read_csv(shared / "reference" / "robust" / "starsCYG.csv")
    fit = fit_linear(table[["log.Te"]], table["log.light"], TukeyLoss(), scale="mad")
    assert fit.coef[0] == pytest.approx(-0.42, abs=0.005)


def test_least_squares_of_nist(shared, published):
    assert len(published["nist_linear"]) == 11
    for name, case in published["nist_linear"].items():
        first, last = case["data_lines"]
        lines = (shared / "reference" / case["file"]).read_text().splitlines()[first - 1 : last]
        table, expected = np.loadtxt(lines), case["published"]
        intercept = "B0" in case["model"]
        X = table[:, 1:]
        if X.shape[1] == 1:
            X = X ** np.arange(1, len(expected["coef"]) + 1 - intercept)
        fit = fit_linear(X, table[:, 0], "mse", intercept=intercept)
        found = [fit.intercept, *fit.coef] if intercept else fit.coef
        digits = 5 if name == "Wampler5" else 7
        np.testing.assert_allclose(found, expected["coef"], rtol=10.0**-digits, err_msg=name)
        errors = np.roll(fit.std_errors, intercept)
        rounding = 1e-9 * (not any(expected["coef_sd"]))
        np.testing.assert_allclose(errors, expected["coef_sd"], 1e-7, rounding, err_msg=name)
