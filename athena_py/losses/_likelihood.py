"""Negative log-likelihoods. A call floors each item's likelihood at 1e-12."""

import numbers
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from numpy import asanyarray
from numpy.typing import ArrayLike

from athena_py._arrays import Array, as_real
from athena_py._native import kernels
from athena_py.losses._base import Parameter, non_negative, one_of
from athena_py.losses._distribution import (
    NOT_PLAIN,
    Argument,
    DistributionLoss,
    count_bags,
    finish,
    mismatch,
)


def _axis_or_none(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer or None, not {value!r}")
    if int(value) not in (-2, -1, 0, 1):
        raise ValueError(f"{name} must be an axis of a matrix, such as 0 or -1, not {value!r}")
    return int(value)


class LikelihoodLoss(DistributionLoss):
    """A loss that is a mean or a sum over items."""

    _form = "likelihood"
    reduction = Parameter(one_of("mean", "sum"), "mean")

    def _describe(self) -> tuple[int, bool, float, float]:
        return 0, self.reduction == "mean", 0.0, 0.0


class NegativeLogLikelihoodLoss(LikelihoodLoss):
    """The mean or sum of -ln(likelihood) over items, called as `loss(likelihood)`."""

    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def __call__(self, likelihood: ArrayLike, *others: Any) -> Any:
        """Return the loss."""
        try:
            value = kernels.likelihood_value(self.reduction == "mean", asanyarray(likelihood))
            if isfinite(value) and not others:
                return value
        except NOT_PLAIN:
            pass
        return self._evaluate(False, likelihood, *others)[0]

    def _evaluate(self, wanted: bool, /, likelihood: ArrayLike, *others: Any) -> tuple[Any, Array]:
        if others:
            raise TypeError(
                "'nll' takes one array, of likelihoods; for log-probabilities and labels use "
                "'class_nll' (NLLLoss), and for a prevalence and a matrix 'mixture_nll'"
            )
        items = Argument.of(np.atleast_1d(as_real(likelihood, "likelihood")), "likelihood")
        outputs = kernels.likelihood_stack(
            self.reduction == "mean", items.stack or 1, items.array.shape[-1], items.array, wanted
        )
        return finish(outputs, items.stack, False, items)


class MixtureNegativeLogLikelihoodLoss(LikelihoodLoss):
    """The NLL of a mixture of classes, called as `loss(prevalences, class_likelihoods)`.

    `class_likelihoods` is items x classes or classes x items; a square one needs `class_axis` to
    tell which. A stack of them is always (bags, items, classes).
    """

    class_axis = Parameter(_axis_or_none, None)

    def __init__(self, reduction: str = "mean", class_axis: int | None = None) -> None:
        self.reduction, self.class_axis = reduction, class_axis

    def __call__(self, prevalences: ArrayLike, class_likelihoods: ArrayLike) -> Any:
        """Return the loss."""
        if self.class_axis is None:
            try:
                arrays = asanyarray(prevalences), asanyarray(class_likelihoods)
                value = kernels.mixture_value(*self._settings, *arrays)
                if isfinite(value):
                    return value
            except NOT_PLAIN:
                pass
        return self._evaluate(False, prevalences, class_likelihoods)[0]

    def _evaluate(
        self, wanted: bool, /, prevalences: ArrayLike, class_likelihoods: ArrayLike
    ) -> tuple[Any, Array]:
        p = Argument.of(prevalences, "prevalences")
        table = Argument.of(class_likelihoods, "class_likelihoods", 2)
        classes, array = p.array.shape[-1], table.array
        classes_last = self._classes_last(classes, table)
        if array.shape[-1 if classes_last else -2] != classes:
            raise mismatch(p, table, "the axis of classes must have the same length in both")
        items = array.shape[-2 if classes_last else -1]
        if not table.stack and array.flags.fnc:
            array, classes_last = array.T, not classes_last
        bags = count_bags(p, table)
        outputs = kernels.mixture_stacks(
            *self._settings, bags or 1, classes, p.array, p.stack or 1,
            array, table.stack or 1, items, 1 if classes_last else 2, wanted,
        )  # fmt: skip
        return finish(outputs, bags, False, p, table)

    @cached_property
    def _settings(self) -> tuple[bool, float, float]:
        return self._describe()[1:]

    def _classes_last(self, classes: int, table: Argument) -> bool:
        shape, axis = table.array.shape, self.class_axis
        if axis is None:
            if shape == (classes, classes) and classes > 1:
                raise ValueError(
                    f"class_likelihoods is square, {shape}, so either axis might hold the classes; "
                    "make the loss with class_axis=0 or class_axis=1"
                )
            return bool(table.stack) or shape[0] != classes
        if table.stack and axis % 2 == 0:
            raise ValueError(
                f"class_axis is {axis}, but a stack of class_likelihoods is (bags, items, classes)"
            )
        return axis % 2 == 1


class RegularizedMixtureNLLLoss(MixtureNegativeLogLikelihoodLoss):
    """The mixture NLL, plus a penalty on rough prevalences, for ordered classes.

    `tau_0` weighs half the squared first differences, and `tau_1` the second differences.
    """

    tau_0 = Parameter(non_negative, 0.0)
    tau_1 = Parameter(non_negative, 0.0)

    def __init__(
        self,
        tau_0: float = 0.0,
        tau_1: float = 0.0,
        reduction: str = "mean",
        class_axis: int | None = None,
    ) -> None:
        super().__init__(reduction, class_axis)
        self.tau_0, self.tau_1 = tau_0, tau_1

    def _describe(self) -> tuple[int, bool, float, float]:
        return 0, self.reduction == "mean", self.tau_0, self.tau_1
