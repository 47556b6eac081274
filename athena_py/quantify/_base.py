"""What every quantifier does: fitting, batching over bags and ranks, and intervals."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from athena_py._arrays import Array
from athena_py._ranks import Ranks
from athena_py.losses._base import fraction
from athena_py.prevalence import PrevalenceResult
from athena_py.prevalence._result import join
from athena_py.quantify._bags import Bags, batches
from athena_py.quantify._checks import read_labels, whole_number
from athena_py.quantify._sources import Source, count_rows


class BaseQuantifier(BaseEstimator, ABC):  # type: ignore[misc]
    """Estimates the class proportions of a bag of unlabelled items.

    After `fit`, `classes_` holds the sorted labels, which is the order of every estimate, and
    `estimator_` the trained classifier, if there is one.
    """

    @abstractmethod
    def _new_source(self) -> Source: ...

    @abstractmethod
    def _fit(self, items: Any, y: Array) -> None: ...

    @abstractmethod
    def _transform(self, items: Any) -> Any:
        """What is computed once for each item, however many bags hold it."""

    @abstractmethod
    def _solve(self, features: Any, bags: Bags) -> PrevalenceResult: ...

    @abstractmethod
    def _bootstrap(
        self, items: Any, estimate: Array, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield `count` estimates in all, from resamples of the bag and of the training set."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from labelled items. With a `FrozenEstimator` they must be new to it."""
        return self._fit_items(*self._read_training(X, y))

    def _read_training(self, X: Any, y: Any) -> tuple[Source, Array, Any, Array]:
        """The part of `fit` that trains the classifier, which a parameter search can share."""
        self.__dict__.pop("classes_", None)  # A fit that fails must not leave half a model
        classes, labels = read_labels(y)
        if len(classes) < 2:
            raise ValueError(f"y has a single class, {classes.tolist()[0]!r}; it needs two or more")
        if count_rows(X) != len(labels):
            raise ValueError(f"X has {count_rows(X)} rows but y has {len(labels)} labels")
        if getattr(X, "ndim", None) == 2:
            self.n_features_in_ = X.shape[1]
        source = self._new_source()
        return source, classes, *source.fit(X, classes, labels)

    def _fit_items(self, source: Source, classes: Array, items: Any, y: Array) -> Self:
        self._source, self._counts = source, np.bincount(y)
        self._fit(items, y)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Array:
        """Return the class proportions of the bag X, in the order of `classes_`."""
        return self._estimate(self._items(X))

    def predict_bags(self, X: Any, bags: Any, comm: Any = None) -> Array:
        """Return one row of proportions for each bag, which is an array of row numbers into X.

        Each item is classified and represented once, however many bags hold it. With `comm`, an
        mpi4py communicator, all ranks pass the same arguments, share the work and get every row.
        """
        return self.solve_bags(X, bags, comm).prevalence

    def solve_bags(self, X: Any, bags: Any, comm: Any = None) -> PrevalenceResult:
        """Like `predict_bags`, with each bag's `loss`, duality `gap` and `converged` as well."""
        ranks = Ranks(comm)
        with ranks.together():
            self._require_fitted()
            count = count_rows(X)
            bags = Bags.read(bags, count)
            if ranks.size > 1:
                checksum = zlib.crc32(bags.starts, zlib.crc32(bags.members))
                ranks.agree(bags=f"checksum {checksum:x}", classes_=self.classes_.tolist())
            result = None
            if share := ranks.share(len(bags)):
                rows, own = bags[share.start : share.stop].compact(count)
                result = self._solve(self._transform(self._source.items(X, rows)), own)
            return join([part for part in ranks.gather(result) if part is not None])

    def predict_interval(
        self, X: Any, level: float = 0.95, *, n_resamples: int = 500, random_state: Any = 0
    ) -> tuple[Array, Array]:
        """Return (lower, upper): for each class, a bootstrap interval around the estimate.

        It is for the proportions of the population that the bag was drawn from. Both the bag and
        the training items are resampled; the classifier is not retrained. `CC`, `PCC` and `MLPE`
        correct for no shift, so theirs is for their own, biased estimate of that population.
        """
        tail = (1 - fraction("level", level)) / 2
        count = whole_number("n_resamples", n_resamples, least=2)
        items = self._items(X)
        estimate = self._estimate(items)
        draws = self._bootstrap(items, estimate, count, np.random.default_rng(random_state))
        ends = np.quantile(np.concatenate(list(draws)), (tail, 1 - tail), axis=0, method="weibull")
        # Resamples drift from the estimate as it drifts from the truth, which then lies on the
        # other side. So the longer arm of the percentile interval serves for both.
        middle = self._resampled_estimate(items, estimate)
        reach = np.abs(ends - middle).max(axis=0)
        # A rare class may be missing from every resample. No method can be surer than a count of
        # the true labels would be, which is Wilson's interval.
        spread = NormalDist().inv_cdf(tail) ** 2 / items.shape[0]
        centre = (estimate + spread / 2) / (1 + spread)
        half = np.sqrt(spread * np.abs(estimate * (1 - estimate)) + spread**2 / 4) / (1 + spread)
        lower = np.minimum(middle - reach, centre - half)
        return lower.clip(0, 1), np.maximum(middle + reach, centre + half).clip(0, 1)

    def _resampled_estimate(self, items: Any, estimate: Array) -> Array:
        """What `_bootstrap` would give without resampling."""
        return estimate

    def _resamples(
        self, size: int, count: int, numbers_each: int, rng: np.random.Generator, least: int = 1
    ) -> Iterator[tuple[Bags, Bags]]:
        """Batches of draws from a bag, and from each class of the sorted training items."""
        bag, classes = Bags.whole(size), Bags.of_sizes(np.arange(self._counts.sum()), self._counts)
        for run in batches(count, numbers_each + size + len(classes.members), least):
            draws = run.stop - run.start
            yield bag.resample(draws, rng), classes.resample(draws, rng)

    def _estimate(self, items: Any) -> Array:
        result = self._solve(self._transform(items), Bags.whole(items.shape[0]))
        return np.asarray(result.prevalence[0])

    def _items(self, X: Any) -> Any:
        self._require_fitted()
        count_rows(X)
        return self._source.items(X)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    @property
    def estimator_(self) -> Any:
        """The trained classifier."""
        self._require_fitted()
        return self._source.estimator  # type: ignore[attr-defined]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
