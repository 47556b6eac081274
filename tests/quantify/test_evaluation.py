"""Metrics, protocols, the parameter search and the plot."""

import io
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from athena_py import quantify as q


@pytest.mark.parametrize("name", ["ae", "rae", "kld", "nkld", "nmd"])
def test_metrics_match_quapy(name):
    with warnings.catch_warnings(action="ignore"):
        from quapy import error
    true, estimated = np.random.default_rng(0).multinomial(6, [0.2] * 5, (2, 20)) / 6
    size, smoothing = ((), ()) if name in ("ae", "nmd") else ((50,), (1 / 100,))
    expected = [
        getattr(error, name)(*pair, *smoothing) for pair in zip(true, estimated, strict=True)
    ]
    assert_allclose(getattr(q, name)(true, estimated, *size), expected, atol=1e-14)
    assert getattr(q, name)(true[3], estimated[3], *size) == pytest.approx(expected[3])


@pytest.mark.parametrize(
    ("estimated", "size", "message"),
    [
        ([0.2, 0.3, 0.5], 10, "shape"),
        ([np.nan, 1], 10, "estimated must hold proportions"),
        ([40, 60], 10, "estimated must hold proportions"),
        ([0.4, 0.6], 0.005, "bag_size"),
    ],
)
def test_bad_metric_input(estimated, size, message):
    with pytest.raises(ValueError, match=message):
        q.rae([0.5, 0.5], estimated, size)


@given(
    weights=st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any), size=st.integers(1, 90)
)
def test_given_prevalences_are_met_within_one_item(weights, size):
    y, shares = np.repeat(["c", "a", "b"], [50, 5, 30]), np.divide(weights, sum(weights))
    bags = q.artificial_prevalence_bags(y, 2, size, prevalences=shares)
    counts = (q.bag_prevalences(y, bags) * size).round()
    assert bags.shape == (2, size)
    assert np.abs(counts - shares * size).max() < 1
    assert len(set(bags[0])) == np.minimum(counts[0], [5, 30, 50]).sum()


def test_protocols_are_seeded_and_have_their_distributions():
    y = np.repeat([0, 1], [900, 100])
    artificial, natural = q.artificial_prevalence_bags(y, 500), q.natural_prevalence_bags(y, 500)
    assert_array_equal(artificial, q.artificial_prevalence_bags(y, 500))
    assert not np.array_equal(natural, q.natural_prevalence_bags(y, 500, random_state=1))
    quartiles = np.quantile(q.bag_prevalences(y, artificial)[:, 1], [0.25, 0.5, 0.75])
    assert_allclose(quartiles, [0.25, 0.5, 0.75], atol=0.06)
    assert q.bag_prevalences(y, natural)[:, 1].mean() == pytest.approx(0.1, abs=0.005)


def test_true_prevalences_follow_the_given_classes():
    assert_array_equal(
        q.bag_prevalences(["b", "c"], [[0, 0, 0, 1]], list("cab")), [[0.25, 0, 0.75]]
    )
    with pytest.raises(ValueError, match="not among the classes"):
        q.bag_prevalences(["b", "c"], [[0]], ["a", "b"])


@pytest.mark.parametrize("metric", ["rae", lambda true, estimated: q.rae(true, estimated, 50)])
def test_search_scores_as_separate_fits_would(metric, train, draw):
    held = draw(4, 400, 2)
    bags = q.artificial_prevalence_bags(held.y, 10, 50)
    base = q.KDEyML(LogisticRegression())
    grid = {"bandwidth": [0.1, 1e-3], "estimator__C": np.array([1e-4, 1.0])}
    search = q.GridSearchQ(base, grid, metric=metric)
    search.fit(train.X, train.y, validation=(held.X, held.y), bags=bags)
    fits = [clone(base).set_params(**p).fit(train.X, train.y) for p in search.results_["params"]]
    true = q.bag_prevalences(held.y, bags)
    errors = [q.rae(true, fit.predict_bags(held.X, bags), 50).mean() for fit in fits]
    assert_allclose(search.results_["error"], errors)
    assert search.best_error_ == pytest.approx(min(errors))
    assert_array_equal(search.predict(held.X), fits[np.argmin(errors)].predict(held.X))


def test_search_shares_the_classifier(train, monkeypatch):
    fit, sizes = LogisticRegression.fit, []
    monkeypatch.setattr(
        LogisticRegression, "fit", lambda self, X, y: (sizes.append(len(y)), fit(self, X, y))[1]
    )
    q.GridSearchQ(q.KDEyML(cv=2), {"bandwidth": [0.05, 0.1, 0.2]}, n_bags=5).fit(train.X, train.y)
    assert sizes == [180, 180, 360, 300, 300, 600]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, train, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    q.GridSearchQ(q.GHDx(), {"bins": [2, 4]}, n_bags=5).fit(train.X, train.y)
    assert ("parameter search" in stream.getvalue()) == terminal


@pytest.mark.parametrize(
    ("classes", "shown"), [(["no", "yes"], ["yes"]), (list("abc"), list("abc"))]
)
def test_plot(classes, shown):
    true, estimated = np.random.default_rng(0).dirichlet(np.ones(len(classes)), (2, 9))
    ax = q.plot_diagonal(true, estimated, classes, Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == shown
    assert_array_equal(ax.collections[-1].get_offsets(), np.c_[true[:, -1], estimated[:, -1]])
