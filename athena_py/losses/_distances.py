"""Losses that compare a mixture of classes with a bag."""

from abc import abstractmethod
from functools import cached_property
from math import isfinite
from typing import Any, TypeGuard

import numpy as np
from numpy import asanyarray
from numpy.typing import ArrayLike

from athena_py._arrays import ABSENT, FLOAT64, Array
from athena_py._native import Handle, kernels
from athena_py.losses._base import Parameter, flag, one_of
from athena_py.losses._distribution import (
    FLOOR,
    NOT_PLAIN,
    Argument,
    DistributionLoss,
    count_bags,
    finish,
    mismatch,
)

DISTANCES = ("hellinger", "topsoe", "probsymm", "jeffreys", "sqEuclidean", "euclidean")


def normalize_distribution(x: ArrayLike) -> Array:
    """Floor the entries at 1e-12 and divide by their sum, along the last axis."""
    argument = Argument.of(x, "x")
    argument.check_domain(signed=False)
    floored: Array = np.maximum(argument.array, FLOOR, dtype=np.float64)
    floored /= floored.sum(axis=-1, keepdims=True)
    return floored


class MatchingLoss(DistributionLoss):
    """A loss between two vectors, `mixture` and `target`."""

    _form = "matching"

    def __call__(self, mixture: ArrayLike, target: ArrayLike, M: ArrayLike | None = None) -> Any:
        """Return the loss. With `M`, features x classes, the first argument is a prevalence."""
        try:
            mixed = asanyarray(mixture)
            if M is not None:
                mixed = M.dot(mixed) if self._signed and _is_plain(M, mixed) else ABSENT
            value = kernels.matching_value(self._handle, mixed, asanyarray(target))
            if isfinite(value):
                return value
        except NOT_PLAIN:
            pass
        return self._evaluate(False, mixture, target, M)[0]

    def _evaluate(
        self, wanted: bool, /, mixture: ArrayLike, target: ArrayLike, M: ArrayLike | None = None
    ) -> tuple[Any, Array]:
        first, second = Argument.of(mixture, "mixture"), Argument.of(target, "target")
        if M is not None:
            return self._evaluate_mixed(wanted, first, second, Argument.of(M, "M", 2))
        bins = first.array.shape[-1]
        if second.array.shape[-1] != bins:
            raise mismatch(first, second, "their last axes must have the same length")
        bags = count_bags(first, second)
        outputs = kernels.matching_stacks(
            self._handle, bags or 1, bins, first.array, first.stack or 1,
            second.array, second.stack or 1, wanted,
        )  # fmt: skip
        return finish(outputs, bags, self._signed, first, second)

    def _evaluate_mixed(
        self, wanted: bool, prevalence: Argument, target: Argument, matrix: Argument
    ) -> tuple[Any, Array]:
        if matrix.array.shape[-1] != prevalence.array.shape[-1]:
            raise mismatch(prevalence, matrix, "M needs a column for each class")
        if matrix.array.shape[-2] != target.array.shape[-1]:
            raise mismatch(target, matrix, "M needs a row for each entry of target")
        count_bags(prevalence, target, matrix)
        prevalence.check_domain(self._signed)
        matrix.check_domain(self._signed)
        columns = matrix.array.astype(np.float64, copy=False)
        mixture = _times(prevalence.array, columns.swapaxes(-1, -2))
        value, gradient = MatchingLoss._evaluate(self, wanted, mixture, target.array)
        return value, _times(gradient, columns) if wanted else gradient

    def _describe(self) -> tuple[int, bool, float, float]:
        return self._handle, False, 0.0, 0.0

    @property
    def _signed(self) -> bool:
        """Whether negative entries have a meaning."""
        return False

    @property
    @abstractmethod
    def _handle(self) -> Handle:
        """The Fortran loss that computes this one."""


def _is_plain(matrix: Any, vector: Array) -> TypeGuard[Array]:
    plain = type(matrix) is type(vector) is np.ndarray and matrix.dtype is vector.dtype is FLOAT64
    return plain and matrix.ndim == 2 and vector.ndim == 1 and vector.size > 0


def _times(rows: Array, matrix: Array) -> Array:
    product: Array = rows @ matrix if matrix.ndim == 2 else (rows[..., None, :] @ matrix)[:, 0]
    return product


class DistanceLoss(MatchingLoss):
    """A distance between two distributions, called as `loss(mixture, target)`.

    `distance` is "hellinger", "topsoe", "probsymm", "jeffreys", "sqEuclidean" or "euclidean".
    With `normalize`, each side is first floored at 1e-12 and divided by its sum.
    """

    distance = Parameter(one_of(*DISTANCES), "hellinger")
    normalize = Parameter(flag, True)

    def __init__(self, distance: str = "hellinger", normalize: bool = True) -> None:
        self.distance, self.normalize = distance, normalize

    @property
    def _signed(self) -> bool:
        return self.distance in ("sqEuclidean", "euclidean") and not self.normalize

    @cached_property
    def _handle(self) -> Handle:
        return Handle(kernels.new_matching_loss(self.distance, self.normalize))


class LeastSquaresLoss(MatchingLoss):
    """Σ(mixture - target)², called as `loss(mixture, target)` or `loss(prevalence, target, M)`."""

    _signed = True

    @cached_property
    def _handle(self) -> Handle:
        return Handle(kernels.new_matching_loss("least_squares", False))


class HellingerSurrogateLoss(MatchingLoss):
    """-Σ sqrt(mixture·target), called like `LeastSquaresLoss`.

    With `normalize` it is the squared Hellinger distance less one, which is smooth at a match.
    """

    normalize = Parameter(flag, True)

    def __init__(self, normalize: bool = True) -> None:
        self.normalize = normalize

    @cached_property
    def _handle(self) -> Handle:
        return Handle(kernels.new_matching_loss("hellinger_surrogate", self.normalize))


class EnergyLoss(DistributionLoss):
    """2·pᵀq - pᵀMp, called as `loss(prevalence, q, M)`.

    `M` holds the mean distances between classes, and `q` those from the bag to each class.
    """

    _form = "energy"

    def __call__(self, prevalence: ArrayLike, q: ArrayLike, M: ArrayLike) -> Any:
        """Return the loss."""
        try:
            value = kernels.energy_value(asanyarray(prevalence), asanyarray(q), asanyarray(M))
            if isfinite(value):
                return value
        except NOT_PLAIN:
            pass
        return self._evaluate(False, prevalence, q, M)[0]

    def _evaluate(
        self, wanted: bool, /, prevalence: ArrayLike, q: ArrayLike, M: ArrayLike
    ) -> tuple[Any, Array]:
        p, to_bag = Argument.of(prevalence, "prevalence"), Argument.of(q, "q")
        between = Argument.of(M, "M", 2)
        classes = p.array.shape[-1]
        if to_bag.array.shape[-1] != classes:
            raise mismatch(p, to_bag, "q needs an entry for each class")
        if between.array.shape[-2:] != (classes, classes):
            raise mismatch(p, between, "M needs a row and a column for each class")
        bags = count_bags(p, to_bag, between)
        outputs = kernels.energy_stacks(
            bags or 1, classes, p.array, p.stack or 1, to_bag.array, to_bag.stack or 1,
            between.array, between.stack or 1, wanted,
        )  # fmt: skip
        return finish(outputs, bags, True, p, to_bag, between)

    def _describe(self) -> tuple[int, bool, float, float]:
        return 0, False, 0.0, 0.0
