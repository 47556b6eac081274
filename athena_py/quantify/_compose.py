"""Quantifiers composed of a representation, a loss and a solver."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

from athena_py._arrays import Array
from athena_py.losses import (
    EnergyLoss,
    LeastSquaresLoss,
    RegularizedMixtureNLLLoss,
    get_loss,
)
from athena_py.losses._base import non_negative, one_of
from athena_py.losses._likelihood import LikelihoodLoss
from athena_py.prevalence import SOLVERS, PrevalenceResult, solve_prevalence
from athena_py.prevalence._result import join
from athena_py.quantify._bags import Bags, batches, rows_of
from athena_py.quantify._base import BaseQuantifier
from athena_py.quantify._checks import whole_number
from athena_py.quantify._densities import LikelihoodRepresentation, PosteriorRatioRepresentation
from athena_py.quantify._representations import DistanceRepresentation, Representation
from athena_py.quantify._sources import Source, Training, make_source


class Parts(NamedTuple):
    """What a named method returns from `_parts`."""

    representation: Any
    loss: Any
    solver: str


class _ComposeQuantifier(BaseQuantifier):
    # What a named method has, unless it offers the argument.
    estimator: Any = "passthrough"
    cv: Any = 5

    @abstractmethod
    def _parts(self) -> Parts: ...

    def _fit(self, items: Any, y: Array) -> None:
        representation, loss, solver = self._parts()
        self._loss, self._solver = get_loss(loss), one_of(*SOLVERS)("solver", solver)
        # Kept for intervals. Sorting also copies them, so the caller may reuse X.
        order = Bags.by_class(y).members
        self._training = items[order] if issparse(items) else items.take(order, axis=0)
        self.representation_ = clone(representation).fit(self._training, y[order])

    def _transform(self, items: Any) -> Any:
        features = self.representation_.transform(items)
        if np.ndim(features) != 2 or np.shape(features)[0] != items.shape[0]:
            raise ValueError(
                f"representation.transform must return one row for each of the {items.shape[0]} "
                f"items, but returned the shape {np.shape(features)}"
            )
        return features

    def _source_for(self, representation: Any, training: Training) -> Source:
        return make_source(self.estimator, self.cv, training, representation.reads)

    def _representation(self, kind: type) -> Any:
        representation = self._parts().representation
        if not isinstance(representation, kind):
            raise TypeError(f"representation must be a {kind.__name__}, not {representation!r}")
        return representation


class LinearComposeQuantifier(_ComposeQuantifier):
    """Finds the mixture of the classes' representations that best matches the bag's.

    Args:
        representation: A `Representation`.
        estimator: A classifier to train, a `FrozenEstimator`, "precomputed" if X holds posteriors,
            or "passthrough" to represent X itself. The default is logistic regression.
        loss: A loss, its name, or any function of (mixture, target).
        solver: As in `solve_prevalence`.
        cv: The folds that give held-out posteriors: their number, or a splitter.
        ridge: Adds `ridge * sum((p - 1 / classes) ** 2)` to a least-squares or energy loss.
    """

    ridge: float = 0.0

    def __init__(
        self,
        representation: Representation,
        estimator: Any = None,
        *,
        loss: Any,
        solver: str = "auto",
        cv: Any = 5,
        ridge: float = 0.0,
    ) -> None:
        self.representation, self.estimator, self.loss = representation, estimator, loss
        self.solver, self.cv, self.ridge = solver, cv, ridge

    def _parts(self) -> Parts:
        return Parts(self.representation, self.loss, self.solver)

    def _new_source(self) -> Source:
        return self._source_for(self._representation(Representation), "held-out")

    def _fit(self, items: Any, y: Array) -> None:
        super()._fit(items, y)
        if isinstance(self._loss, LikelihoodLoss):
            raise TypeError(f"loss {self._loss!r} needs a LikelihoodComposeQuantifier")
        self._energy = isinstance(self._loss, EnergyLoss)
        if self._energy and not isinstance(self.representation_, DistanceRepresentation):
            raise ValueError("the energy loss needs a DistanceRepresentation")
        self._ridge = non_negative("ridge", self.ridge)
        if self._ridge and not (self._energy or isinstance(self._loss, LeastSquaresLoss)):
            raise ValueError(f"ridge needs a least-squares or energy loss, not {self._loss!r}")
        classes = Bags.of_sizes(np.arange(len(y)), self._counts)
        self.matrix_ = rows_of(self.representation_._class_means(self._training, classes).T)
        self._system = self._prepare(self.matrix_)

    def _prepare(self, matrix: Array) -> Array:
        """What the solver is given for a matrix, or a stack of them, of features by classes."""
        if not self._ridge:
            return matrix
        identity = np.eye(matrix.shape[-1])
        if self._energy:
            return matrix + self._ridge * (1 - identity)  # The same penalty, less a constant
        rows = np.broadcast_to(identity, matrix.shape[:-2] + identity.shape)
        return np.concatenate((matrix, np.sqrt(self._ridge) * rows), axis=-2)

    def _match(self, system: Array, targets: Array) -> PrevalenceResult:
        if self._ridge and not self._energy:
            classes = system.shape[-1]
            uniform = np.full((len(targets), classes), np.sqrt(self._ridge) / classes)
            targets = np.hstack((targets, uniform))
        return solve_prevalence(self._loss, system, targets, solver=self._solver)

    def _numbers_per_bag(self) -> int:
        return len(self.matrix_)

    def _solve(self, features: Any, bags: Bags) -> PrevalenceResult:
        average = self.representation_._average
        runs = batches(len(bags), self._numbers_per_bag())
        return join([self._match(self._system, average(features, bags[run])) for run in runs])

    def _bootstrap(
        self, items: Any, estimate: Array, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        # The features stay as fitted: any fixed features give a consistent estimate, so their own
        # noise is of second order beside that of the means.
        representation = self.representation_
        features, training = self._transform(items), self._transform(self._training)
        size, least = items.shape[0], representation._least_draws
        for bags, classes in self._resamples(size, count, self.matrix_.size, rng, least):
            targets = representation._average(features, bags)
            means = representation._average_classes(training, classes)
            matrices = means.reshape(len(estimate), len(bags), -1).transpose(1, 2, 0)
            yield self._rematch(matrices, targets, estimate)

    def _rematch(self, matrices: Array, targets: Array, estimate: Array) -> Array:
        """The proportions for resampled classes and bags."""
        if not self._energy:
            return self._match(self._prepare(matrices), targets).prevalence
        # Its matrix must stay symmetric, so the target takes the change instead.
        targets -= (matrices - self.matrix_) @ estimate
        return self._match(self._system, np.maximum(targets, 0)).prevalence


class LikelihoodComposeQuantifier(_ComposeQuantifier):
    """Finds the mixture of the classes' densities under which the bag is most likely.

    Args:
        representation: A `LikelihoodRepresentation`; by default, posteriors over priors.
        estimator: As in `LinearComposeQuantifier`.
        tau_0: For ordinal classes, the penalty on differences between neighbours in `classes_`.
        tau_1: The penalty on second differences.
        solver: As in `solve_prevalence`.
        cv: The folds that give held-out posteriors: their number, or a splitter.
        prior_count: Adds this many items of each class, known for certain, to every bag.
    """

    prior_count: int = 0

    def __init__(
        self,
        representation: LikelihoodRepresentation | None = None,
        estimator: Any = None,
        *,
        tau_0: float = 0.0,
        tau_1: float = 0.0,
        solver: str = "auto",
        cv: Any = 5,
        prior_count: int = 0,
    ) -> None:
        self.representation, self.estimator = representation, estimator
        self.tau_0, self.tau_1 = tau_0, tau_1
        self.solver, self.cv, self.prior_count = solver, cv, prior_count

    def _parts(self) -> Parts:
        loss = RegularizedMixtureNLLLoss(tau_0=self.tau_0, tau_1=self.tau_1)
        return Parts(self.representation or PosteriorRatioRepresentation(), loss, self.solver)

    def _new_source(self) -> Source:
        representation = self._representation(LikelihoodRepresentation)
        return self._source_for(representation, "held-out" if representation.held_out else "any")

    def _fit(self, items: Any, y: Array) -> None:
        super()._fit(items, y)
        repeats = whole_number("prior_count", self.prior_count, least=0)
        self._known = np.repeat(np.eye(len(self._counts)), repeats, axis=0)

    def _transform(self, items: Any) -> Array:
        return rows_of(super()._transform(items))

    def _maximise(self, likelihoods: Any) -> PrevalenceResult:
        """Takes a stack of matrices of items by classes, or a list of them."""
        if len(self._known):
            likelihoods = [np.concatenate((bag, self._known)) for bag in likelihoods]
        return solve_prevalence(self._loss, likelihoods, solver=self._solver)

    def _solve(self, features: Array, bags: Bags) -> PrevalenceResult:
        def gather(some: Bags) -> Any:
            rows, sizes = features.take(some.members, axis=0), some.sizes
            if sizes.min() == sizes.max():
                return rows.reshape(len(some), -1, rows.shape[1])
            return np.split(rows, some.starts[1:-1])

        runs = batches(len(bags), (int(bags.sizes.max()) + len(self._known)) * features.shape[1])
        return join([self._maximise(gather(bags[run])) for run in runs])

    def _bootstrap(
        self, items: Any, estimate: Array, count: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        size, y = items.shape[0], np.repeat(np.arange(len(estimate)), self._counts)
        refit = self.representation_._refitter(items, self._training, y)
        for bags, classes in self._resamples(size, count, size * len(estimate), rng):
            rows = np.arange(len(bags))[:, None], bags.members.reshape(-1, size)
            yield self._maximise(refit(classes, rng)[rows]).prevalence
