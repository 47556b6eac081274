"""The data sets and the peers that the quantifiers' speed and accuracy scripts share."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
from mlquantify import counting, likelihood, matching
from quapy.method import aggregative, non_aggregative
from sklearn import datasets
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from athena_py.quantify import METHODS

ON_FEATURES = ("HDx", "GHDx", "EDx", "MMD_RKHS", "MLPE")
BINARY = ("DyS", "HDy", "HDx")


def blobs(classes, count, separation, rng):
    """Unit Gaussians in 28 dimensions."""
    centres = rng.normal(0, separation, (classes, 28))
    y = rng.permutation(count) % classes
    return centres[y] + rng.normal(size=(count, 28)), y


@dataclass
class Data:
    """Each pair is (training, test). Training posteriors are held out."""

    features: tuple
    posteriors: tuple
    labels: tuple

    def inputs(self, method):
        return self.features if method in ON_FEATURES else self.posteriors


@cache
def load(name, size=5600, seed=0):
    rng = np.random.default_rng(seed)
    X, y = {
        "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
        "digits": lambda: datasets.load_digits(return_X_y=True),
        "2 classes": lambda: blobs(2, 2 * size, 0.3, rng),
        "28 classes": lambda: blobs(28, 2 * size, 0.6, rng),
        "ill-conditioned": lambda: blobs(28, 2 * size, 0.15, rng),
    }[name]()
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=seed)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    held_out = cross_val_predict(classifier, X, y, method="predict_proba")
    scaler = MinMaxScaler().fit(X)  # mlquantify's HDx sees only what lies between 0 and 1
    return Data(
        (scaler.transform(X), scaler.transform(X_test)),
        (held_out, classifier.fit(X, y).predict_proba(X_test)),
        (y, y_test),
    )


def ours(method, **options):
    return METHODS[method](*(() if method in ON_FEATURES else ("precomputed",)), **options)


class Given(ClassifierMixin, BaseEstimator):
    """Hands back the posteriors that it is given, so that no classifier is timed."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)

    decision_function = predict


def mlquantify(method, X, y, **options):
    """Fit the peer, and return its quickest function from a bag to proportions."""
    module = next(each for each in (counting, likelihood, matching) if hasattr(each, method))
    kind = getattr(module, method)
    if method == "MLPE":
        X = np.full((len(y), y.max() + 1), 1 / (y.max() + 1))
    elif method in ON_FEATURES:
        return kind(**options).fit(X, y).predict
    peer = kind(Given().fit(X, y), **options)
    peer.fit(X, y, **({} if method == "EMQ" else {"estimator_fitted": True}))
    if method in BINARY:
        return lambda bag: peer.aggregate(bag, X, y)
    return peer.predict if method in ("CC", "PCC", "EMQ", "GACC") else peer.aggregate


QUAPY = {
    **{name: name for name in ("CC", "PCC", "DyS", "HDy", "EDy", "EMQ", "KDEyML", "KDEyHD")},
    **{"GACC": "ACC", "GPACC": "PACC", "GHDy": "DMy", "GKDEyML": "KDEyML"},
    **{"HDx": "HDx", "GHDx": "DMx", "EDx": "EDx", "MLPE": "MaximumLikelihoodPrevalenceEstimation"},
}


def quapy(method, X, y, **options):
    if method in ON_FEATURES:
        peer = getattr(non_aggregative, QUAPY[method])(**options)
    else:
        if method == "KDEyHD":
            options["random_state"] = 0
        if method not in ("CC", "PCC"):
            options["val_split"] = None
        peer = getattr(aggregative, QUAPY[method])(Given().fit(X, y), False, **options)
    peer.fit(X, y)
    return peer.predict


def fit_peer(library, method, X, y, **options):
    """Binary methods on posteriors get each class's column against the rest, as ours do."""
    warnings.simplefilter("ignore")
    fit = {"mlquantify": mlquantify, "QuaPy": quapy}[library]
    if method not in ("DyS", "HDy") or X.shape[1] == 2:
        return fit(method, X, y, **options)

    def pair(posteriors, k):
        return np.column_stack((1 - posteriors[:, k], posteriors[:, k]))

    parts = [fit(method, pair(X, k), (y == k).astype(int), **options) for k in range(X.shape[1])]

    def predict(bag):
        shares = np.array([part(pair(bag, k))[1] for k, part in enumerate(parts)])
        return shares / shares.sum()

    return predict


def libraries(method, classes):
    """Those that have the method. QuaPy's HDx is binary, and takes seconds a bag for each class."""
    in_quapy = method in QUAPY and (method != "HDx" or classes == 2)
    return ("mlquantify", "QuaPy")[: 1 + in_quapy]
