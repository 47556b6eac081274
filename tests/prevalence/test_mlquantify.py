"""Our losses in the place of mlquantify's, and inside mlquantify and QuaPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from athena_py import losses as ours

theirs = pytest.importorskip("mlquantify.losses")
pytestmark = pytest.mark.kernels

PAIRWISE = ["hellinger", "topsoe", "jeffreys", "sqEuclidean", "euclidean", "hellinger_surrogate"]
PAIRWISE += ["hd_surrogate", "ls", "l2", "least_squares", "least-squares", "least squares"]


def histograms(generator, *shape):
    """With empty bins, and sums other than 1."""
    return (
        generator.random(shape) * (generator.random(shape) < 0.7) * generator.choice([1, 1e-11, 30])
    )


def same(name, arguments, **parameters):
    their_name = "probsymm" if name == "jeffreys" else name
    expected = theirs.get_loss(their_name, **parameters)(*arguments)
    value = ours.get_loss(name, **parameters)(*arguments)
    assert_allclose(value, expected, rtol=1e-12, atol=1e-15)


def test_every_name_is_offered():
    assert set(theirs.__all__) <= set(ours.__all__)
    x = [0, 1, 3]
    assert_allclose(ours.normalize_distribution(x), theirs.normalize_distribution(x), rtol=1e-15)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("name", PAIRWISE)
def test_pairwise_values(name, normalize):
    generator = np.random.default_rng(0)
    for bins in [1, 2, 3, 10, 100, 1000] * 5:
        pair = histograms(generator, bins), histograms(generator, bins)
        same(name, pair, normalize=normalize)
        if name in ("ls", "hd_surrogate"):
            arguments = generator.random(4), pair[1], histograms(generator, bins, 4)
            same(name, arguments, normalize=normalize)


@pytest.mark.parametrize("classes", [1, 2, 3, 28])
def test_energy_and_likelihood_values(classes):
    generator = np.random.default_rng(classes)
    p, table = generator.dirichlet(np.ones(classes)), histograms(generator, 700, classes)
    for name in ("energy", "energy_distance"):
        same(name, (p, generator.random(classes), generator.random((classes, classes))))
    for reduction in ("mean", "sum"):
        for name in ("nll", "negative_log_likelihood"):
            same(name, (table[:, 0],), reduction=reduction)
        for matrix in (table, table.T, table.T.copy()):
            for name in ("mixture_nll", "ml"):
                same(name, (p, matrix), reduction=reduction)
            for name in ("regularized_mixture_nll", "regularized_ml"):
                same(name, (p, matrix), reduction=reduction, tau_0=0.3, tau_1=2)


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(0)
    y = np.arange(600) % 3
    X = generator.normal(size=(600, 3)) + 2 * np.eye(3)[y]
    return X, y, X[(y > 0) | (np.arange(600) < 150)]


@pytest.mark.parametrize(("method", "name"), [("GPACC", "ls"), ("GHDy", "hellinger")])
def test_as_loss_in_mlquantify(data, method, name):
    from mlquantify import counting, matching
    from sklearn.linear_model import LogisticRegression

    X, y, bag = data
    quantifier = getattr(counting, method, None) or getattr(matching, method)
    estimates = [
        quantifier(LogisticRegression(), loss=loss).fit(X, y).predict(bag)
        for loss in (name, ours.get_loss(name))
    ]
    assert_allclose(*estimates, atol=1e-5)
    assert_allclose(estimates[1], [1 / 9, 4 / 9, 4 / 9], atol=0.05)


@pytest.mark.filterwarnings("ignore")
def test_as_divergence_in_quapy(data):
    aggregative = pytest.importorskip("quapy.method.aggregative")
    from sklearn.linear_model import LogisticRegression

    X, y, bag = data
    estimates = [
        aggregative.DMy(LogisticRegression(), divergence=loss).fit(X, y).predict(bag)
        for loss in ("topsoe", ours.get_loss("topsoe"))
    ]
    assert_allclose(*estimates, atol=1e-4)
