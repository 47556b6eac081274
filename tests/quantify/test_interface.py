"""What holds for every method, and the hard cases."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC

from athena_py import quantify as q


def test_an_absent_class_keeps_its_place(quantifier, train, bag):
    estimate = quantifier.fit(train.posteriors, train.y).predict(bag.posteriors)
    true = np.bincount(bag.y) / len(bag.y)
    assert estimate.min() >= 0
    assert estimate.sum() == pytest.approx(1)
    assert np.isfinite(q.rae(true, estimate, len(bag.y)))
    assert estimate[2] == estimate.min()
    if not isinstance(quantifier, q.CC | q.PCC | q.MLPE):  # The baselines are biased
        assert q.ae(true, estimate) < 0.04


@pytest.mark.parametrize("sizes", [[40] * 30, [1, 200, 17]], ids=["overlapping", "unequal"])
def test_bags_equal_single_calls(quantifier, train, bag, sizes, monkeypatch):
    quantifier.fit(train.posteriors, train.y)
    bags = [np.random.default_rng(n).integers(250, size=size) for n, size in enumerate(sizes)]
    singly = [quantifier.predict(bag.posteriors[rows]) for rows in bags]
    result = quantifier.solve_bags(bag.posteriors, bags)
    assert_allclose(result.prevalence, singly, atol=1e-7)
    assert result.converged.all()
    assert result.gap.shape == result.loss.shape == (len(bags),)
    monkeypatch.setattr("athena_py.quantify._bags.BATCH_SIZE", 5000)
    assert_allclose(quantifier.predict_bags(bag.posteriors, bags), singly, atol=1e-7)


def test_each_item_is_classified_once(train, bag, monkeypatch):
    quantifier, seen = q.GPACC().fit(train.X, train.y), []
    predict = quantifier.estimator_.predict_proba
    monkeypatch.setattr(
        quantifier.estimator_, "predict_proba", lambda X: (seen.append(len(X)), predict(X))[1]
    )
    quantifier.predict_bags(bag.X, [range(50), range(20, 70), [3, 3]])
    assert seen == [70]


def test_clone_pickle_and_a_reused_array(quantifier, train, bag):
    X = train.posteriors.copy()
    quantifier.fit(X, train.y)
    X[:] = 0
    fresh = clone(quantifier).fit(train.posteriors, train.y)
    for twin in (quantifier, pickle.loads(pickle.dumps(quantifier))):
        assert_array_equal(twin.predict(bag.posteriors), fresh.predict(bag.posteriors))
        assert_array_equal(
            twin.predict_interval(bag.posteriors, n_resamples=5),
            fresh.predict_interval(bag.posteriors, n_resamples=5),
        )


@pytest.mark.parametrize("method", [q.CC, q.GPACC, q.DyS, q.EMQ, q.EDx, q.MLPE])
@pytest.mark.parametrize(
    "relabel",
    [
        lambda y: np.array(["no", "yes"])[y],
        lambda y: np.array(["no", "yes"])[y].tolist(),
        lambda y: y + 1,
        lambda y: 2 * y - 1,
        lambda y: y == 1,
        lambda y: y + 0.5,
        lambda y: y.astype(object),
        lambda y: y.astype("datetime64[D]"),
        lambda y: (
            pd.Series(y, index=np.arange(len(y))[::-1]).map({0: "a", 1: "b"}).astype("category")
        ),
    ],
)
def test_any_label_type(method, relabel, draw):
    train, bag = draw(2, 100, 0), draw(2, 50, 1, [0.2, 0.8])
    quantifier = method().fit(train.X, relabel(train.y))
    assert_array_equal(quantifier.classes_, relabel(np.arange(2)))
    assert_allclose(quantifier.predict(bag.X), method().fit(train.X, train.y).predict(bag.X))


@pytest.mark.parametrize("method", q.METHODS.values())
def test_containers(method, draw):
    train, bag = draw(3, 90, 0), draw(3, 40, 1)
    expected = method().fit(train.X, train.y).predict(bag.X)
    for wrap in (sparse.coo_array, sparse.csc_matrix, pd.DataFrame, np.ndarray.tolist):
        quantifier = method().fit(wrap(train.X), train.y)
        assert_allclose(quantifier.predict(wrap(bag.X)), expected, atol=1e-6)
        assert quantifier.predict_bags(wrap(bag.X), [range(20)]).shape == (1, 3)
        assert len(quantifier.predict_interval(wrap(bag.X), n_resamples=2)[0]) == 3


def test_pipelines_on_either_side(train, bag):
    frame, bag_frame = (pd.DataFrame(data.X, columns=list("abcd")) for data in (train, bag))
    columns = make_column_transformer((StandardScaler(), ["a", "b", "c", "d"]))
    inside = q.KDEyML(make_pipeline(columns, LogisticRegression())).fit(frame, train.y)
    outside = make_pipeline(columns, q.KDEyML()).fit(frame, train.y)
    assert_allclose(inside.predict(bag_frame[list("dcba")]), outside.predict(bag_frame), atol=0.01)
    with pytest.raises(ValueError, match="feature names"):
        q.EDx().fit(frame, train.y).predict(bag_frame[list("dcba")])


def test_text():
    texts, y = ["good fine", "bad poor"] * 10, ["+", "-"] * 10
    quantifier = q.GACC(make_pipeline(CountVectorizer(), LinearSVC())).fit(texts, y)
    assert_allclose(quantifier.predict_bags(texts, [[0, 2, 4, 1]]), [[0.75, 0.25]])
    assert_array_equal(q.MLPE().fit(texts, y).predict(texts[:1]), [0.5, 0.5])


def test_three_ways_to_give_a_classifier(train, bag, draw):
    classifier = LogisticRegression()
    trained = q.GPACC(classifier).fit(train.X, train.y)
    assert not hasattr(classifier, "coef_")
    held_out = cross_val_predict(classifier, train.X, train.y, method="predict_proba")
    proba = classifier.fit(train.X, train.y).predict_proba
    given = q.GPACC("precomputed").fit(held_out, train.y)
    assert_allclose(trained.predict(bag.X), given.predict(proba(bag.X)))

    other = draw(4, 12, 2)  # Too few for five folds, which a frozen classifier does not need
    frozen = q.GPACC(FrozenEstimator(classifier)).fit(other.X, other.y)
    assert_allclose(frozen.predict(bag.X), given.fit(proba(other.X), other.y).predict(proba(bag.X)))
    with pytest.raises(ValueError, match="fitted on the classes"):
        frozen.fit(other.X, other.y + 1)


def test_posterior_columns_named_by_class_are_matched_by_name():
    quantifier = q.PCC("precomputed").fit(np.eye(2), ["a", "b"])
    assert_allclose(quantifier.predict(pd.DataFrame({"b": [0.9], "a": [0.1]})), [0.1, 0.9])


def test_set_params_takes_effect(train, bag):
    def estimate(quantifier):
        return quantifier.fit(train.X, train.y).predict(bag.X)

    quantifier = q.KDEyML(LogisticRegression())
    before = estimate(quantifier)
    after = estimate(quantifier.set_params(bandwidth=0.3, estimator__C=0.1))
    assert_array_equal(after, estimate(q.KDEyML(LogisticRegression(C=0.1), bandwidth=0.3)))
    assert np.abs(after - before).max() > 1e-3


@pytest.mark.parametrize("method", [q.HDx, q.GHDx])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_histograms_ignore_units(method, dtype, train, bag):
    X, new = (
        np.c_[(2 * data.X).round(), np.ones(len(data.X))].astype(dtype) for data in (train, bag)
    )
    standard, min_max = (
        make_pipeline(scaler, method()).fit(X, train.y).predict(new)
        for scaler in (StandardScaler(), MinMaxScaler())
    )
    assert_allclose(standard, min_max, atol=1e-12)


@pytest.mark.parametrize("method", [q.EDx, q.MMD_RKHS])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_pairwise_methods_ignore_a_common_unit(method, unit, train, bag):
    scaled = method().fit(unit * (train.X + 1e4), train.y).predict(unit * (bag.X + 1e4))
    assert_allclose(scaled, method().fit(train.X, train.y).predict(bag.X), atol=1e-8)


def test_bad_bags(quantifier, train):
    X = train.posteriors
    with pytest.raises(NotFittedError):
        quantifier.predict(X)
    quantifier.fit(X, train.y)
    for call in (quantifier.predict, quantifier.predict_interval):
        with pytest.raises(ValueError, match="X is empty"):
            call(X[:0])
        with pytest.raises(ValueError, match="NaN"):
            call(np.r_[X, np.full((1, 4), np.nan)])
        with pytest.raises(TypeError, match="masked"):
            call(np.ma.masked_less(X, 0.1))
    for bags, error, message in [
        ([], ValueError, "bags is empty"),
        ([[0], []], ValueError, r"bags\[1\] is empty"),
        ([[0], [600]], ValueError, r"bags\[1\] holds 600"),
        ([[-1]], ValueError, r"bags\[0\] holds -1"),
        ([0, 1], ValueError, "single bag"),
        ([[0.5]], TypeError, "row numbers"),
        ([train.y == 0], TypeError, "row numbers"),
    ]:
        with pytest.raises(error, match=message):
            quantifier.predict_bags(X, bags)


def test_bad_labels(quantifier, train):
    X = train.posteriors[:4]
    for y, message in [
        (["a"] * 4, "single class, 'a'"),
        ([0, 1, 2], "4 rows but y has 3"),
        ([0, 1, np.nan, 2], r"y\[2\] is missing"),
        (["a", np.nan, "b", "c"], r"y\[1\] is missing"),
        (pd.Series(["a", "b", "c", None], dtype="string"), r"y\[3\] is missing"),
        (np.eye(4), "one label for each item"),
    ]:
        with pytest.raises(ValueError, match=message):
            quantifier.fit(X, y)


def test_bad_posteriors(train):
    quantifier = q.EMQ("precomputed").fit(train.posteriors, train.y)
    for X, message in [
        (train.posteriors[:, :3], "each of the 4 classes"),
        ([[1.5, -0.5, 0, 0]], "row 0 holds -0.5"),
        ([[1, 0, 0, 0], [1, 1, 0, 0]], "row 1 sums to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            quantifier.predict(X)
    with pytest.raises(ValueError, match="row 2 sums to 0"):
        quantifier.predict_bags(np.eye(4) * [1, 1, 0, 1], [[2, 3]])
    with pytest.raises(ValueError, match="each of the 4 classes"):
        quantifier.fit(train.posteriors[:, :3], train.y)
    with pytest.raises(NotFittedError):
        quantifier.predict(train.posteriors)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (5, "class 'rare' has only 3 of the 5 examples"),
        (KFold(2), "class 'rare' has too few examples for cv"),
        (ShuffleSplit(4, test_size=0.3, random_state=0), "once at most"),
    ],
)
def test_bad_folds(train, cv, message):
    with pytest.raises(ValueError, match=message):
        q.GPACC(cv=cv).fit(train.X, ["rare"] * 3 + ["a"] * 297 + ["b", "a"] * 150)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (q.KDEyML(bandwidth=0), "bandwidth"),
        (q.KDEyML(kernel="box"), "kernel"),
        (q.KDEyHD(montecarlo_trials=2), "montecarlo_trials"),
        (q.EMQ(calibration="platt"), "calibration"),
        (q.EMQ(prior_count=0.5), "prior_count"),
        (q.EMQ("passthrough"), "needs a classifier"),
        (q.GPACC("passthrough", ridge=-1), "ridge"),
        (q.GPACC(ridge=1, loss="topsoe"), "ridge needs"),
        (q.GPACC(loss="energy"), "DistanceRepresentation"),
        (q.GPACC(loss="mixture_nll"), "LikelihoodComposeQuantifier"),
        (q.GPACC(solver="newton"), "solver"),
        (q.GPACC(LinearSVC()), "predict_proba"),
        (q.GPACC(LogisticRegression), "estimator must be"),
        (q.GHDx(bins=[]), "bins"),
        (q.HDx(bins_size=10**9), "bins"),
        (q.DyS(bin_strategy="mode"), "bin_strategy"),
        (q.DyS("passthrough"), "needs a classifier"),
        (q.MMD_RKHS(gamma=-1), "gamma"),
        (q.LinearComposeQuantifier(q.KDERepresentation(), loss="ls"), "must be a Representation"),
    ],
)
def test_bad_parameters_are_refused_by_fit(bad, message, train):
    with pytest.raises((TypeError, ValueError), match=message):
        bad.fit(train.X, train.y)
