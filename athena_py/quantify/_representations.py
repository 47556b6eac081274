"""Representations that are the mean of a few features of each item."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import euclidean_distances, pairwise_distances, pairwise_kernels

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.losses._base import number, positive
from athena_py.quantify._bags import Bags, rows_of
from athena_py.quantify._checks import whole_number
from athena_py.quantify._pairwise import Distance, Pairs, Profile, column_moments, run_means
from athena_py.quantify._sources import Reads


class Representation(BaseEstimator, ABC):  # type: ignore[misc]
    """Describes a bag, or a class, by the mean of its items' features.

    A subclass needs only `transform`. Items are rows of posteriors, or of X itself.
    """

    #: "labels" asks for the classifier's predictions, one-hot; "posteriors" refuses features.
    reads: Reads = "anything"
    #: The fewest resamples worth averaging in one go.
    _least_draws = 1

    def fit(self, items: Any, y: Array) -> Self:
        """Learn from the training items; `y` numbers their classes from 0."""
        return self

    @abstractmethod
    def transform(self, items: Any) -> Any:
        """Return one row of features for each item."""

    def _average(self, features: Any, bags: Bags) -> Array:
        """One row for each bag, from what `transform` returned."""
        return bags.means(features)

    def _average_classes(self, features: Any, classes: Bags) -> Array:
        """The same for rows that will be mixed."""
        return self._average(features, classes)

    def _class_means(self, items: Any, classes: Bags) -> Array:
        """One row for each class of the training items, which `fit` may have found already."""
        return self._average_classes(self.transform(items), classes)


class SoftPredictionRepresentation(Representation):
    """The mean posterior."""

    def transform(self, items: Any) -> Any:
        return items


class HardPredictionRepresentation(Representation):
    """How often each class is predicted."""

    reads: Reads = "labels"

    def fit(self, items: Array, y: Array) -> Self:
        self._bounds = np.add.outer(np.arange(items.shape[1]), (0, 1)).astype(np.int32)
        return self

    def transform(self, items: Array) -> Array:
        """Return the number of each item's predicted class, as a column."""
        count, classes = items.shape
        largest: Array = kernels.find_largest(rows_of(items), classes, count)
        return largest[:, None]

    def _average(self, features: Array, bags: Bags) -> Array:
        return bags.histograms(features, self._bounds)


class ThresholdRepresentation(Representation):
    """How often each class's posterior reaches that class's share of the training set."""

    reads: Reads = "posteriors"

    def fit(self, items: Array, y: Array) -> Self:
        self.thresholds_ = np.bincount(y) / len(y)
        return self

    def transform(self, items: Array) -> Array:
        return (items >= self.thresholds_).astype(np.float64)


class _PairwiseRepresentation(Representation):
    """An item's features are its means of a symmetric function over each training class."""

    @abstractmethod
    def _function(self, items: Any) -> tuple[Pairs | None, Any]:
        """The function in Fortran, if it is there, and as scikit-learn's table of all pairs."""

    def fit(self, items: Any, y: Array) -> Self:
        classes = Bags.by_class(y)
        self._items, self._starts = items[classes.members].astype(np.float64), classes.starts
        self._means = partial(run_means, *self._function(self._items))
        self._between = np.empty((len(classes), len(classes)))
        for k, (start, stop) in enumerate(pairwise(self._starts)):
            # By symmetry, each class meets only itself and those after it.
            later = self._means(
                self._items[start:stop], self._items[start:], self._starts[k:] - start
            )
            self._between[k, k:] = self._between[k:, k] = later.mean(axis=0)
        if not np.isfinite(self._between).all():
            raise ValueError(f"{self!r} is not finite between some training items; rescale X")
        return self

    def transform(self, items: Any) -> Array:
        return self._means(items.astype(np.float64, copy=False), self._items, self._starts)

    def _class_means(self, items: Any, classes: Bags) -> Array:
        return self._between


@dataclass(repr=False, eq=False)
class DistanceRepresentation(_PairwiseRepresentation):
    """The mean distance to each training class, for the energy loss.

    `metric` is "euclidean", "manhattan" or "sqeuclidean", which run in Fortran on dense input, or
    anything else that scikit-learn's `pairwise_distances` takes.
    """

    metric: Any = "euclidean"

    def _function(self, items: Any) -> tuple[Pairs | None, Any]:
        if self.metric in ("seuclidean", "mahalanobis", "precomputed"):
            raise ValueError(f"metric must depend on a pair alone, unlike {self.metric!r}")
        name = {"cityblock": "manhattan", "l1": "manhattan", "l2": "euclidean"}.get(self.metric)
        distance = Distance.__members__.get(name or self.metric)
        if distance is Distance.sqeuclidean:  # Under that name, scikit-learn refuses sparse input
            return Pairs(distance), partial(euclidean_distances, squared=True)
        table = partial(pairwise_distances, metric=self.metric)
        return Pairs(distance) if distance else None, table


@dataclass(repr=False, eq=False)
class KernelMeanRepresentation(_PairwiseRepresentation):
    """The kernel mean embedding, in orthonormal coordinates on the span of the classes' means.

    Least squares on these is the squared maximum mean discrepancy, up to a constant. `kernel` is
    "rbf" or "laplacian", which run in Fortran on dense input, or another positive definite kernel
    that scikit-learn's `pairwise_kernels` takes. By default `gamma` is 1 / features on standardised
    items, and follows their units.
    """

    kernel: Any = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 0.0

    def _function(self, items: Any) -> tuple[Pairs | None, Any]:
        if self.kernel == "precomputed":
            raise ValueError("kernel must be a function of a pair of items, not 'precomputed'")
        if self.gamma is None:
            spread = column_moments(items)[1]
            total = np.sum(np.sqrt(spread) if self.kernel == "laplacian" else spread)
            self.gamma_ = 1 / total if total > 0 else 1.0
        else:
            self.gamma_ = positive("gamma", self.gamma)
        options = {
            "gamma": self.gamma_,
            "degree": whole_number("degree", self.degree),
            "coef0": number("finite", lambda _: True)("coef0", self.coef0),
        }
        table = partial(
            pairwise_kernels,
            metric=self.kernel,
            filter_params=True,
            **({} if callable(self.kernel) else options),
        )
        distance = {"rbf": Distance.sqeuclidean, "laplacian": Distance.manhattan}.get(self.kernel)
        return Pairs(distance, Profile.exponential, self.gamma_) if distance else None, table

    def fit(self, items: Any, y: Array) -> Self:
        super().fit(items, y)
        self._origin = self._between.mean(axis=0)
        centred = self._between - self._origin
        values, vectors = np.linalg.eigh(centred - centred.mean(axis=1, keepdims=True))
        rounding = 1e-14 * len(values) * np.abs(self._between).max()
        if values[0] < -100 * rounding:
            raise ValueError(f"kernel {self.kernel!r} is not positive definite on these classes")
        self._basis = vectors / np.sqrt(np.where(values > rounding, values, np.inf))
        return self

    def transform(self, items: Any) -> Array:
        return self._coordinates(super().transform(items))

    def _class_means(self, items: Any, classes: Bags) -> Array:
        return self._coordinates(self._between)

    def _coordinates(self, means: Array) -> Array:
        # einsum, because waking BLAS's threads between two OpenMP loops costs more than this does.
        return np.asarray(np.einsum("ik,kj->ij", means - self._origin, self._basis))
