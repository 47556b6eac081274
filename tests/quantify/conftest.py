from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax

from athena_py.quantify import METHODS


def gaussians(classes, count, seed, shares=None, gap=2.0):
    """Unit Gaussians, their true posteriors under equal priors, and their labels."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) % classes if shares is None else rng.choice(classes, count, p=shares)
    X = gap * np.eye(classes)[y] + rng.normal(size=(count, classes))
    return SimpleNamespace(X=X, posteriors=softmax(gap * X, axis=1), y=y)


@pytest.fixture(scope="session")
def draw():
    return gaussians


@pytest.fixture(scope="session")
def train():
    return gaussians(4, 600, 0)


@pytest.fixture(scope="session")
def bag():
    return gaussians(4, 300, 1, [0.5, 0.3, 0.0, 0.2])


@pytest.fixture(params=METHODS)
def quantifier(request):
    """Each method, unfitted. Those with a classifier take posteriors, the rest any features."""
    method = METHODS[request.param]()
    quick = {"estimator": "precomputed", "montecarlo_trials": 1000}
    return method.set_params(**{k: v for k, v in quick.items() if k in method.get_params()})
