"""The baselines, which solve nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from athena_py._arrays import Array
from athena_py.prevalence import PrevalenceResult
from athena_py.quantify._bags import Bags, batches
from athena_py.quantify._base import BaseQuantifier
from athena_py.quantify._representations import (
    HardPredictionRepresentation,
    Representation,
    SoftPredictionRepresentation,
)
from athena_py.quantify._sources import Source, Unread, make_source


def _exact(prevalence: Array, loss: float = 0.0) -> PrevalenceResult:
    count = len(prevalence)
    return PrevalenceResult(prevalence, np.full(count, loss), np.zeros(count), np.ones(count, bool))


@dataclass(repr=False, eq=False)
class _Counting(BaseQuantifier):
    """The bag's representation is itself the estimate."""

    estimator: Any = None
    _kind: ClassVar[type[Representation]]

    def _new_source(self) -> Source:
        return make_source(
            self.estimator, None, "none", "labels" if self._kind.reads == "labels" else "posteriors"
        )

    def _fit(self, items: Any, y: Array) -> None:
        classes = len(self._counts)
        self.representation_ = self._kind().fit(np.eye(classes), np.arange(classes))

    def _transform(self, items: Array) -> Any:
        return self.representation_.transform(items)

    def _solve(self, features: Array, bags: Bags) -> PrevalenceResult:
        means = self.representation_._average(features, bags)
        return _exact(means / means.sum(axis=1, keepdims=True))

    def _bootstrap(
        self, items: Array, estimate: Array, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        features, bag = self._transform(items), Bags.whole(len(items))
        for run in batches(count, len(items)):
            yield self._solve(features, bag.resample(run.stop - run.start, rng)).prevalence


class CC(_Counting):
    """Classify and count: the shares of the predicted labels. Biased towards the training set."""

    _kind = HardPredictionRepresentation


class PCC(_Counting):
    """Probabilistic classify and count: the mean posterior. Biased towards the training set."""

    _kind = SoftPredictionRepresentation


class MLPE(BaseQuantifier):
    """The training set's proportions, whatever the bag: they minimise the NLL of its labels."""

    def _new_source(self) -> Source:
        return Unread()

    def _fit(self, items: Any, y: Array) -> None:
        self._priors = self._counts / len(y)
        self._nll = float(-self._priors @ np.log(self._priors))

    def _transform(self, items: Any) -> None:
        return None

    def _solve(self, features: None, bags: Bags) -> PrevalenceResult:
        return _exact(self._priors[None].repeat(len(bags), axis=0), self._nll)

    def _bootstrap(
        self, items: Any, estimate: Array, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        yield rng.multinomial(self._counts.sum(), self._priors, count) / self._counts.sum()
