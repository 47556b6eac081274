"""Representations by class densities: kernel estimates, and posteriors over priors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from athena_py._arrays import Array
from athena_py.losses._base import number, one_of
from athena_py.quantify._bags import Bags, rows_of
from athena_py.quantify._calibration import FAMILIES, Calibration
from athena_py.quantify._checks import whole_number
from athena_py.quantify._pairwise import Distance, Pairs, Profile
from athena_py.quantify._representations import Representation
from athena_py.quantify._sources import Reads

#: Given resampled classes (all draws of the first, then of the second...) and a generator, returns
#: the likelihoods that each draw would have given, as (draws, items, classes).
type Refit = Callable[[Bags, np.random.Generator], Array]

#: scikit-learn's density kernels, as a distance, a profile, and its rate for a bandwidth of 1.
KERNELS = {
    "gaussian": (Distance.sqeuclidean, Profile.exponential, 0.5),
    "exponential": (Distance.euclidean, Profile.exponential, 1.0),
    "epanechnikov": (Distance.sqeuclidean, Profile.ramp, 1.0),
    "linear": (Distance.euclidean, Profile.ramp, 1.0),
    "tophat": (Distance.euclidean, Profile.step, 1.0),
}
_bandwidth = number("between 1e-100 and 1e100", lambda value: 1e-100 <= value <= 1e100)


def _density_kernel(kernel: str, bandwidth: float) -> Pairs:
    distance, profile, rate = KERNELS[one_of(*KERNELS)("kernel", kernel)]
    power = 2 if distance is Distance.sqeuclidean else 1
    return Pairs(distance, profile, rate / _bandwidth("bandwidth", bandwidth) ** power)


def _dense(items: Any) -> Array:
    if issparse(items):
        raise TypeError("kernel densities need dense items; use a classifier or X.toarray()")
    return rows_of(items)


class LikelihoodRepresentation(BaseEstimator, ABC):  # type: ignore[misc]
    """Gives each item's likelihood under each class. A subclass needs `fit` and `transform`."""

    #: Whether the training posteriors must come from classifiers that did not see those items.
    held_out = True
    reads: ClassVar[Reads] = "anything"

    @abstractmethod
    def fit(self, items: Any, y: Array) -> Self:
        """Learn from the training items; `y` numbers their classes from 0."""

    @abstractmethod
    def transform(self, items: Any) -> Array:
        """Return likelihoods of shape (items, classes). Each row may carry any positive factor."""

    def _refitter(self, items: Any, training: Any, y: Array) -> Refit:
        """Prepare to bootstrap the likelihoods of `items`. `training` is sorted by class."""
        model = self.__sklearn_clone__()

        def refit(drawn: Bags, rng: np.random.Generator) -> Array:
            bags, draws = list(drawn), len(drawn) // (y[-1] + 1)
            rows = (np.concatenate(bags[draw::draws]) for draw in range(draws))
            return np.stack([model.fit(training[row], y).transform(items) for row in rows])

        return refit


@dataclass(repr=False, eq=False)
class KDERepresentation(LikelihoodRepresentation):
    """A kernel density estimate for each class.

    `kernel` is "gaussian", "exponential", "epanechnikov", "linear" or "tophat".
    """

    bandwidth: float = 0.1
    kernel: str = "gaussian"

    def fit(self, items: Any, y: Array) -> Self:
        self._pairs = _density_kernel(self.kernel, self.bandwidth)
        classes = Bags.by_class(y)
        self._items, self._starts = _dense(items)[classes.members], classes.starts
        return self

    def transform(self, items: Any) -> Array:
        return rows_of(self._pairs.means(_dense(items), self._items, self._starts)[0].T)

    def _refitter(self, items: Any, training: Any, y: Array) -> Refit:
        def refit(drawn: Bags, rng: np.random.Generator) -> Array:
            means, _ = self._pairs.bag_means(items, training, drawn)
            return means.reshape(y[-1] + 1, -1, len(items)).transpose(1, 2, 0)

        return refit


@dataclass(repr=False, eq=False)
class PosteriorRatioRepresentation(LikelihoodRepresentation):
    """Posteriors over training priors, which by Bayes' rule are the likelihoods.

    `calibration` first refits the log posteriors on held-out items, with one temperature ("ts"),
    that and a bias for each class ("bcts"), a scale for each ("nbvs"), or both for each ("vs").
    """

    calibration: str | None = None
    reads: ClassVar[Reads] = "posteriors"

    @property
    def held_out(self) -> bool:  # type: ignore[override]
        return self.calibration is not None

    def fit(self, items: Array, y: Array) -> Self:
        self.priors_ = np.bincount(y) / len(y)
        self._calibration = None
        if self.calibration is not None:
            family = one_of(*FAMILIES)("calibration", self.calibration)
            self._calibration = Calibration(family, len(self.priors_)).fit(items, y)
        return self

    def transform(self, items: Array) -> Array:
        posteriors = self._calibration.apply(items) if self._calibration else items
        return np.asarray(posteriors / self.priors_)

    def _refitter(self, items: Array, training: Array, y: Array) -> Refit:
        # The posteriors are trusted as they are, so the training set's part in the uncertainty is
        # how far it leaves their calibration open, and without one, the priors too.
        calibration = self._calibration or Calibration("bcts", len(self.priors_))
        influence, likelihoods = calibration.influence(training, y), self.transform(items)

        def refit(drawn: Bags, rng: np.random.Generator) -> Array:
            by_class = drawn.means(influence).reshape(len(self.priors_), -1, influence.shape[1])
            changes = np.tensordot(self.priors_, by_class, 1) - influence.mean(axis=0)
            factors = calibration.factors(items, changes)
            if self._calibration is None:
                priors = rng.dirichlet(np.bincount(y), len(changes))
                factors *= (self.priors_ / priors)[:, None]
            return np.asarray(factors * likelihoods)

        return refit


@dataclass(repr=False, eq=False)
class SampledKDERepresentation(Representation):
    """A Gaussian kernel density, as importance weights on points drawn from the classes' own.

    A divergence between the normalised weights estimates that between the densities.
    """

    bandwidth: float = 0.1
    montecarlo_trials: int = 10_000
    random_state: Any = 0
    _least_draws = 32  # Each batch computes the kernels afresh

    def fit(self, items: Any, y: Array) -> Self:
        self._pairs = _density_kernel("gaussian", self.bandwidth)
        items, classes = _dense(items), Bags.by_class(y)
        trials = whole_number("montecarlo_trials", self.montecarlo_trials, least=len(classes))
        rng = np.random.default_rng(self.random_state)
        # Going round each class in random order uses its items as evenly as can be.
        drawn = [np.resize(rng.permutation(bag), trials // len(classes)) for bag in classes]
        centres = items[np.concatenate(drawn)]
        self._points = centres + rng.normal(0, self.bandwidth, centres.shape)
        means, log_scale = self._pairs.bag_means(self._points, items, classes)
        self._log_proposal = np.log(means.mean(axis=0)) + log_scale
        self._classes = self._weights(means, log_scale)
        return self

    def transform(self, items: Any) -> Array:
        """Return the items: their kernels at all the points would be too many to store."""
        return _dense(items)

    def _class_means(self, items: Any, classes: Bags) -> Array:
        return self._classes

    def _average(self, features: Array, bags: Bags) -> Array:
        rows, bags = bags.compact(len(features))
        items = features if rows is None else features[rows]
        weights = self._average_classes(items, bags)
        totals = weights.sum(axis=1)
        # A bag that is this faint beside another may have underflowed, but alone it cannot.
        for bag in np.flatnonzero(totals < 1e-150):
            weights[bag], totals[bag] = self._average(items, bags[bag : bag + 1])[0], 1
        return np.asarray(weights / totals[:, None])

    def _average_classes(self, features: Array, classes: Bags) -> Array:
        return self._weights(*self._pairs.bag_means(self._points, features, classes))

    def _weights(self, means: Array, log_scale: Array) -> Array:
        """All rows share one factor: scaled one by one, classes would no longer mix linearly."""
        exponents = log_scale - self._log_proposal
        weights = means * np.exp(exponents - exponents.max())
        return np.asarray(weights / weights.sum(axis=1).max())
