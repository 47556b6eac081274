import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest

from athena_py import quantify as q


def test_seeded_nested_and_around_the_estimate(quantifier, train, bag):
    quantifier.fit(train.posteriors, train.y)

    def interval(level):
        return quantifier.predict_interval(bag.posteriors, level, n_resamples=40)

    wide, narrow = interval(0.95), interval(0.5)
    assert_array_equal(wide, interval(0.95))
    ends = [wide[0], narrow[0], quantifier.predict(bag.posteriors), narrow[1], wide[1]]
    assert (np.diff(ends, axis=0) >= 0).all()
    assert (wide[1] > narrow[1]).all()


@pytest.mark.parametrize("name", sorted(set(q.METHODS) - {"CC", "PCC"}))
def test_a_small_training_set_widens_the_interval(name, draw):
    quantifier, bag, widths = q.METHODS[name](), draw(2, 2000, 0, gap=1), []
    if name == "KDEyHD":
        quantifier.set_params(montecarlo_trials=200)
    for size in (60, 2000):
        train = draw(2, size, 1, gap=1)
        lower, upper = quantifier.fit(train.X, train.y).predict_interval(bag.X, n_resamples=60)
        widths.append(upper[0] - lower[0])
    assert widths[0] > 1.5 * widths[1]


@pytest.mark.parametrize("method", [q.GPACC, q.EDy, q.KDEyML, q.EMQ])
def test_coverage(method, draw):
    hits, widths = [], []
    for seed in range(100):
        train, bag = draw(2, 150, seed, [0.5, 0.5]), draw(2, 300, 1000 + seed, [0.3, 0.7])
        quantifier = method("precomputed").fit(train.posteriors, train.y)
        lower, upper = quantifier.predict_interval(bag.posteriors, 0.9, n_resamples=100)
        hits.append(lower[0] <= 0.3 <= upper[0])
        widths.append(upper[0] - lower[0])
    assert np.mean(hits) >= 0.85
    assert np.mean(widths) < 0.22


def test_a_class_that_the_bag_lacks_gets_wilsons_interval():
    y = np.arange(20) % 2
    lower, upper = q.GACC("precomputed").fit(np.eye(2)[y], y).predict_interval([[1, 0]] * 30)
    assert_allclose(
        (lower[1], upper[1]), binomtest(0, 30).proportion_ci(method="wilson"), atol=1e-12
    )


class Plain(q.LikelihoodRepresentation):
    """Knows nothing of resampling, so it is refitted for each draw."""

    def fit(self, items, y):
        self.density_ = q.KDERepresentation().fit(items, y)
        return self

    def transform(self, items):
        return self.density_.transform(items)


def test_the_quick_density_bootstrap_equals_refitting(train, bag):
    quick, plain = (
        q.LikelihoodComposeQuantifier(representation, "precomputed")
        .fit(train.posteriors, train.y)
        .predict_interval(bag.posteriors, n_resamples=20)
        for representation in (q.KDERepresentation(), Plain())
    )
    assert_allclose(quick, plain, atol=1e-7)


@pytest.mark.parametrize("options", [{"level": 95}, {"level": 1}, {"n_resamples": 1}])
def test_bad_options(options, train):
    with pytest.raises(ValueError, match=next(iter(options))):
        q.MLPE().fit(train.X, train.y).predict_interval(train.X, **options)


@pytest.mark.parametrize("name", ["DyS", "HDy", "HDx"])
def test_a_shift_within_the_rest_is_covered(name):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [1, 0], [0, 3]])

    def items(y):
        X = centres[y] + rng.normal(size=(len(y), 2))
        densities = np.exp(-0.5 * ((X[:, None] - centres) ** 2).sum(axis=2))
        return X if name == "HDx" else densities / densities.sum(axis=1, keepdims=True)

    y, shares = np.arange(30_000) % 3, np.array([0.1, 0.9, 0])
    quantifier = q.METHODS[name](*["precomputed"] * (name != "HDx")).fit(items(y), y)
    bag = items(np.repeat([0, 1], [1000, 9000]))
    lower, upper = quantifier.predict_interval(bag, n_resamples=100)
    estimate = quantifier.predict(bag)
    assert np.abs(estimate - shares).max() > 0.1
    assert (lower <= np.minimum(shares, estimate)).all()
    assert (upper >= np.maximum(shares, estimate)).all()
