"""The Fortran sums against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, csr_matrix
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import chisquare
from threadpoolctl import threadpool_limits

from athena_py.quantify import (
    MMD_RKHS,
    DistanceRepresentation,
    EDx,
    HistogramRepresentation,
    KDERepresentation,
)
from athena_py.quantify._bags import Bags
from athena_py.quantify._pairwise import Distance, Pairs, Profile

PROFILES = {
    Profile.identity: lambda d: d,
    Profile.exponential: lambda d: np.exp(-0.3 * d),
    Profile.ramp: lambda d: np.maximum(0, 1 - 0.3 * d),
    Profile.step: lambda d: 0.3 * d < 1,
}
sizes = st.lists(st.integers(1, 150), min_size=1, max_size=5)


@pytest.mark.parametrize("distance", Distance)
@given(
    profile=st.sampled_from(Profile),
    count=st.integers(1, 70),
    width=st.sampled_from([1, 2, 7, 64, 65, 131]),
    sizes=sizes,
)
def test_pairwise_means(distance, profile, count, width, sizes):
    rng = np.random.default_rng(0)
    points, items = (rng.normal(size=(n, width)) / width**0.5 for n in (count, sum(sizes)))
    runs = Bags.of_sizes(np.arange(len(items)), sizes)
    table = PROFILES[profile](cdist(items, points, distance.name.replace("manhattan", "cityblock")))
    means, log_scale = Pairs(distance, profile, 0.3).means(points, items, runs.starts)
    expected = [table[run].mean(axis=0) for run in runs]
    assert_allclose(means * np.exp(log_scale), expected, rtol=1e-12, atol=1e-15)


def test_near_pairs_keep_their_digits_far_from_the_origin():
    items = np.array([[1e9, 1e9], [1e9 + 3 / 1024, 1e9 + 4 / 1024]])
    means, _ = Pairs(Distance.euclidean).means(items, items, np.arange(3))
    assert_array_equal(means, [[0, 5 / 1024], [5 / 1024, 0]])


@pytest.mark.parametrize("repeats", [1, 20])
def test_narrow_kernels_do_not_underflow(repeats):
    rng = np.random.default_rng(0)
    points, items = rng.normal(size=(40, 3)), rng.normal(size=(50, 3))
    bags = Bags.read([np.arange(50)] * repeats, 50)
    means, log_scale = Pairs(Distance.sqeuclidean, Profile.exponential, 1e5).bag_means(
        points, items, bags
    )
    expected = logsumexp(-1e5 * cdist(items, points, "sqeuclidean"), axis=0, b=1 / 50)
    assert_allclose(np.log(means[-1]) + log_scale, expected, rtol=1e-12)


def test_same_bits_on_any_number_of_threads():
    items = np.random.default_rng(0).random((2000, 9))
    classes = Bags.by_class(np.arange(2000) % 3)
    pairs, results = Pairs(Distance.sqeuclidean, Profile.exponential), []
    for threads in (1, 2, 7):
        with threadpool_limits(threads, "openmp"):
            drawn = classes.resample(120, np.random.default_rng(0))
            results.append((pairs.means(items, items, classes.starts)[0], drawn.means(items)))
    np.testing.assert_equal(results[1:], results[:-1])


@given(sizes=sizes, width=st.integers(1, 40))
def test_bag_means(sizes, width):
    rng = np.random.default_rng(0)
    features, bags = rng.random((30, width)), [rng.integers(30, size=size) for size in sizes]
    assert_allclose(Bags.read(bags, 30).means(features), [features[b].mean(axis=0) for b in bags])


@given(bins=st.lists(st.integers(2, 120), min_size=1, max_size=4))
def test_histograms_match_numpy_even_on_the_edges(bins):
    values = np.concatenate((np.arange(101) / 100, np.random.default_rng(0).random(99)))
    items = np.column_stack((values, 1 - values))
    histograms = HistogramRepresentation(bins, "unit").fit(items, np.arange(200) % 2)
    found = histograms._average(histograms.transform(items), Bags.whole(200))[0]
    expected = [np.histogram(column, count, (0, 1))[0] for column in items.T for count in bins]
    assert_array_equal(found, np.concatenate(expected) / 200)


def test_outer_bins_are_unbounded():
    histograms = HistogramRepresentation(3).fit(np.array([[10.0], [13.0]]), np.arange(2))
    cells = histograms.transform(np.array([[-1e308], [11.5], [13], [1e308]]))
    assert_array_equal(histograms._average(cells, Bags.whole(4)), [[0.25, 0.25, 0.5]])


def test_resamples_are_uniform_independent_and_stay_in_their_bag():
    drawn = Bags.by_class(np.repeat([0, 1], [7, 3])).resample(20_000, np.random.default_rng(0))
    first, second = np.split(drawn.members, [7 * 20_000])
    assert set(second) == {7, 8, 9}
    for lag in (1, 16):
        assert chisquare(np.bincount(7 * first[lag:] + first[:-lag], minlength=49)).pvalue > 1e-3


@pytest.mark.parametrize(
    "kind", [DistanceRepresentation, HistogramRepresentation, KDERepresentation]
)
def test_a_representation_used_alone_checks_its_width(kind, train):
    with pytest.raises(ValueError, match="items"):
        kind().fit(train.X, train.y).transform(train.X[:, :3])


@pytest.mark.parametrize("method", [EDx(), EDx(metric="sqeuclidean"), MMD_RKHS()], ids=repr)
@pytest.mark.parametrize(
    ("training", "bag"),
    [
        (csr_matrix, csr_matrix),
        (csr_array, csr_array),
        (csr_array, np.array),
        (np.array, csr_array),
    ],
)
def test_a_date_among_sparse_features_cancels_nothing(method, training, bag):
    rng, y = np.random.default_rng(0), np.arange(90) % 3
    X = np.maximum(rng.normal(size=(90, 6)) + np.eye(3, 6)[y], 0)
    X[:, 5] += 1.6e9
    found = method.fit(training(X), y).predict(bag(X[y > 0]))
    assert_allclose(found, [0, 0.5, 0.5], atol=1e-7)
