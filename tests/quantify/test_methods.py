"""Estimates against the peers and against definitions written out here."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neighbors import KernelDensity

from athena_py import HuberLoss
from athena_py import quantify as q


def on_simplex(objective, classes=4):
    return minimize(
        objective,
        np.full(classes, 1 / classes),
        bounds=[(1e-12, 1)] * classes,
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    ).x


def class_means(values, y):
    return np.array([values[y == k].mean(axis=0) for k in range(y.max() + 1)]).T


def estimate(quantifier, train, bag):
    return quantifier.fit(train.posteriors, train.y).predict(bag.posteriors)


class Given(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 4])
def test_agrees_with_mlquantify(quantifier, classes, draw):
    name = type(quantifier).__name__
    train, bag = (
        draw(classes, 600, 0),
        draw(classes, 300, 1, np.arange(1, classes + 1) * 2 / (classes**2 + classes)),
    )
    options = {"EMQ": {"tol": 1e-10, "max_iter": 10_000}, "HDy": {"solver": "ternary"}}.get(
        name, {}
    )
    if name == "MMD_RKHS":
        quantifier.set_params(kernel="linear")  # mlquantify never uses its kernel
    if name == "KDEyHD":
        quantifier.set_params(montecarlo_trials=10_000)
    if name == "HDx":  # mlquantify's bins span 0 to 1, and ours the training range
        train.posteriors[:classes] = np.eye(classes)
    with warnings.catch_warnings(action="ignore"):
        from mlquantify import counting, likelihood, matching

        kind = next(getattr(m, name) for m in (counting, likelihood, matching) if hasattr(m, name))

        def peer(X, y, new):
            arguments = () if name in ("HDx", "GHDx", "EDx", "MMD_RKHS") else (Given(),)
            model = kind(*arguments, **options)
            model.fit(X, y)
            return model.predict(new)

        if name in ("DyS", "HDy") and classes > 2:
            X, new = (np.stack((1 - d.posteriors.T, d.posteriors.T), axis=2) for d in (train, bag))
            shares = [peer(X[k], (train.y == k) * 1, new[k])[1] for k in range(classes)]
            expected = shares / np.sum(shares)
        else:
            expected = peer(train.posteriors, train.y, bag.posteriors)
    # KDEyHD's random points differ.
    assert_allclose(
        estimate(quantifier, train, bag), expected, atol=0.02 if name == "KDEyHD" else 1e-4
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "cosine"])
def test_mmd_minimises_the_discrepancy(kernel, train, bag):
    def mean_kernels(items):
        table = pairwise_kernels(train.X, items, kernel, filter_params=True, gamma=0.2, coef0=1)
        return class_means(table, train.y)

    gram, cross = class_means(mean_kernels(train.X), train.y), mean_kernels(bag.X).mean(axis=0)
    found = q.MMD_RKHS(kernel=kernel, gamma=0.2, coef0=1).fit(train.X, train.y).predict(bag.X)
    assert_allclose(found, on_simplex(lambda p: p @ gram @ p - 2 * p @ cross), atol=1e-5)


@pytest.mark.parametrize(
    ("metric", "ridge"), [("cityblock", 0), ("chebyshev", 0), ("euclidean", 0.5)]
)
def test_energy(metric, ridge, train, bag):
    between = class_means(class_means(cdist(train.X, train.X, metric), train.y), train.y)
    to_bag = class_means(cdist(train.X, bag.X, metric), train.y).mean(axis=0)
    expected = on_simplex(lambda p: 2 * p @ to_bag - p @ between @ p + ridge * p @ p)
    found = q.EDx(metric=metric, ridge=ridge).fit(train.X, train.y).predict(bag.X)
    assert_allclose(found, expected, atol=1e-5)


def test_ridge(train, bag):
    matrix, target = class_means(train.posteriors, train.y), bag.posteriors.mean(axis=0)
    expected = on_simplex(lambda p: np.sum((matrix @ p - target) ** 2 + 0.2 * (p - 0.25) ** 2))
    assert_allclose(estimate(q.GPACC("precomputed", ridge=0.2), train, bag), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov", "linear", "tophat"])
def test_density_kernels(kernel, train, bag):
    models = [KernelDensity(bandwidth=0.3, kernel=kernel) for _ in range(4)]
    logs = [
        m.fit(train.posteriors[train.y == k]).score_samples(bag.posteriors)
        for k, m in enumerate(models)
    ]
    expected = on_simplex(lambda p: -np.log(p @ np.exp(logs)).mean())
    found = estimate(q.KDEyML("precomputed", bandwidth=0.3, kernel=kernel), train, bag)
    assert_allclose(found, expected, atol=1e-5)


def test_a_vanishing_bandwidth_counts_nearest_neighbours(draw):
    train, bag = draw(3, 90, 0, gap=0.5), draw(3, 50, 1, gap=0.5)
    nearest = train.y[cdist(bag.posteriors, train.posteriors).argmin(axis=1)]
    found = estimate(q.KDEyML("precomputed", bandwidth=1e-6), train, bag)
    assert_allclose(found, np.bincount(nearest) / 50, atol=1e-8)


def test_a_faint_bag_does_not_depend_on_its_company(draw):
    train = draw(3, 30, 0, gap=0.3)
    quantifier = q.KDEyHD("precomputed", bandwidth=1e-3, montecarlo_trials=90)
    X = np.r_[train.posteriors, np.eye(3)]
    together = quantifier.fit(train.posteriors, train.y).predict_bags(X, [range(30), [31]])
    assert_allclose(together[1], quantifier.predict(X[31:32]))


def test_ordinal_penalties_and_prior_count(train, bag):
    def objective(p):
        fit = -(np.log(bag.posteriors @ p).sum() + 2 * np.log(p).sum()) / (300 + 2 * 4)
        return fit + 0.3 / 2 * np.sum(np.diff(p) ** 2) + 0.7 / 2 * np.sum(np.diff(p, 2) ** 2)

    quantifier = q.LikelihoodComposeQuantifier(
        None, "precomputed", tau_0=0.3, tau_1=0.7, prior_count=2
    )
    assert_allclose(estimate(quantifier, train, bag), on_simplex(objective), atol=1e-5)


@pytest.mark.parametrize("calibration", ["ts", "bcts", "nbvs", "vs"])
def test_calibration_undoes_a_wrong_temperature(calibration, draw):
    train, bag = draw(3, 6000, 0, gap=1), draw(3, 6000, 1, [0.7, 0.2, 0.1], gap=1)
    ideal = estimate(q.EMQ("precomputed"), train, bag)
    for data in (train, bag):
        data.posteriors = softmax(2 * np.log(data.posteriors), axis=1)
    assert q.ae(ideal, estimate(q.EMQ("precomputed"), train, bag)) > 0.05
    assert q.ae(ideal, estimate(q.EMQ("precomputed", calibration=calibration), train, bag)) < 0.015


def test_calibration_of_a_faultless_classifier():
    y = np.arange(30) % 3
    quantifier = q.EMQ("precomputed", calibration="vs").fit(np.eye(3)[y], y)
    assert_allclose(quantifier.predict(np.eye(3)[[0, 0, 0, 1]]), [0.75, 0.25, 0], atol=1e-4)


class Squares(q.Representation):
    def transform(self, items):
        return np.hstack((items, items**2))


@given(repeats=st.lists(st.integers(0, 3), min_size=4, max_size=4).filter(any))
@pytest.mark.parametrize(
    "matcher",
    [
        q.GACC("precomputed"),
        q.GHDy("precomputed"),
        q.EDx(),
        q.MMD_RKHS(),
        q.KDEyHD("precomputed", montecarlo_trials=400),
        q.LinearComposeQuantifier(Squares(), "passthrough", loss=HuberLoss(0.1)),
        q.LinearComposeQuantifier(Squares(), "precomputed", loss=lambda m, t: np.sum((m - t) ** 2)),
    ],
)
def test_a_mixture_of_the_training_classes_is_recovered(matcher, repeats, draw):
    train = draw(4, 80, 0)
    bag = np.repeat(train.posteriors, np.array(repeats)[train.y], axis=0)
    found = clone(matcher).fit(train.posteriors, train.y).predict(bag)
    assert_allclose(found, np.divide(repeats, sum(repeats)), atol=1e-5)


@pytest.mark.parametrize("solver", ["grid", "ternary", "bounded", "slsqp"])
def test_other_solvers(solver, train, bag):
    found = estimate(q.DyS("precomputed", solver=solver), train, bag)
    assert_allclose(found, estimate(q.DyS("precomputed"), train, bag), atol=0.01)


def test_classes_that_cannot_be_told_apart(quantifier):
    X = np.full((12, 3), 1 / 3)
    quantifier.fit(X, np.arange(12) % 3)
    assert quantifier.predict(X).sum() == pytest.approx(1)
    assert np.isfinite(quantifier.predict_interval(X, n_resamples=5)).all()


@given(st.integers(2, 40), st.integers(0, 100))
def test_counting_takes_the_first_of_tied_classes(classes, seed):
    votes = np.random.default_rng(seed).integers(1, 4, (200, classes))
    posteriors = votes / votes.sum(axis=1, keepdims=True)
    quantifier = q.CC("precomputed").fit(np.eye(classes), np.arange(classes))
    assert_allclose(
        quantifier.predict(posteriors) * 200, np.bincount(votes.argmax(1), None, classes)
    )
