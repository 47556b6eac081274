"""The scikit-learn estimators and `fit_curve`, beside their peers."""

import numpy as np
from harness import race, report, wanted
from scipy.optimize import curve_fit
from sklearn.linear_model import HuberRegressor, LinearRegression, LogisticRegression

from athena_py import HuberLoss, MSELoss, fit_curve
from athena_py.estimators import LossClassifier, LossRegressor, RobustRegressor


def near(tolerance):
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=tolerance)


def estimators(rows, features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    scores = X @ rng.normal(size=(features, 4)) / features**0.5
    y = scores[:, 0] + 0.1 * rng.standard_t(3, rows)
    noisy = scores + rng.gumbel(size=scores.shape)
    logistic = {
        f"scikit-learn {solver}": LogisticRegression(solver=solver, tol=1e-6, max_iter=1000)
        for solver in ("lbfgs", "newton-cholesky", "newton-cg")
    }
    classifier = LossClassifier(l2=1 / rows)
    contests = {
        # HuberRegressor estimates its scale another way, so the answers are only close.
        "RobustRegressor": (RobustRegressor(), {"HuberRegressor": HuberRegressor()}, y, 2e-2),
        "LossRegressor": (LossRegressor(), {"LinearRegression": LinearRegression()}, y, 1e-9),
        "LossClassifier, 2 classes": (classifier, logistic, noisy[:, :2].argmax(axis=1), 1e-3),
        "LossClassifier, 4 classes": (classifier, logistic, noisy.argmax(axis=1), 1e-3),
    }
    for name, (ours, peers, target, tolerance) in contests.items():
        if wanted(case := f"{name}, {rows:,} x {features}"):

            def fitting(model, target=target):
                return lambda: model.fit(X, target).coef_

            calls = {peer: fitting(model) for peer, model in peers.items()}
            yield race(case, fitting(ours), calls, near(tolerance), rounds=3)


def curves(rows):
    def model(x, height, rate, floor):
        return floor + height * np.exp(-rate * x)

    x = np.linspace(0, 4, rows)
    problem = model, x, model(x, 3, 0.7, 1) + 0.05 * np.random.default_rng(0).standard_t(3, rows)
    robust = {"method": "trf", "loss": "huber", "f_scale": 0.1}
    for loss, options in (MSELoss(), {}), (HuberLoss(0.1), robust):
        if wanted(case := f"fit_curve, {loss.name}, {rows:,} rows"):
            yield race(
                case,
                lambda loss=loss: fit_curve(*problem, [1, 1, 0], loss=loss).params,
                {"curve_fit": lambda options=options: curve_fit(*problem, [1, 1, 0], **options)[0]},
                near(1e-4),
            )


def rows():
    for shape in (301, 3), (100_003, 3), (20_011, 500):
        yield from estimators(*shape)
    for count in 40, 100_003:
        yield from curves(count)


report(rows())
