"""Losses for two or more classes.

`epsilon` is a floor under a probability in a logarithm or a denominator; logits need none.
"""

from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.special import expit, softmax

from athena_py._arrays import Array
from athena_py.losses._base import Parameter, flag, fraction, non_negative, number
from athena_py.losses._pointwise import FortranLoss

_probability = number("between 0 and 1", lambda value: 0 <= value <= 1)


def _probability_or_none(name: str, value: Any) -> float | None:
    return None if value is None else _probability(name, value)


class _ClassLoss(FortranLoss):
    residual = symmetric = False
    classifies = smooth = convex = True


class _CrossEntropy(_ClassLoss):
    from_logits = Parameter(flag, False)
    epsilon = Parameter(fraction, 1e-10)

    def __init__(
        self, from_logits: bool = False, epsilon: float = 1e-10, reduction: str = "mean"
    ) -> None:
        self.from_logits, self.epsilon, self.reduction = from_logits, epsilon, reduction

    def inverse_link(self, predicted: Array) -> Array:
        if self.from_logits:
            predicted = softmax(predicted, axis=-1) if self.per_sample else expit(predicted)
        return predicted


class BCELoss(_CrossEntropy):
    """Binary cross-entropy, -y·ln p - (1 - y)·ln(1 - p), for labels or soft targets y."""

    name = "bce"


class CCELoss(_CrossEntropy):
    """Categorical cross-entropy, -Σ y·ln p for each sample.

    `predicted` is (samples, classes), or one sample as a vector. `expected` holds one-hot or soft
    targets of that shape, or a label from 0 for each sample.
    """

    name = "cce"
    per_sample = True


class FocalLoss(_CrossEntropy):
    """Binary cross-entropy times (1 - p_t)^gamma, where p_t is the true label's probability.

    `alpha`, if given, weighs label 1, and 1 - alpha weighs label 0.
    """

    name = "focal"
    gamma = Parameter(non_negative, 2.0)
    alpha = Parameter(_probability_or_none, None)

    def __init__(
        self,
        gamma: float = 2.0,
        alpha: float | None = None,
        from_logits: bool = False,
        epsilon: float = 1e-10,
        reduction: str = "mean",
    ) -> None:
        super().__init__(from_logits, epsilon, reduction)
        self.gamma, self.alpha = gamma, alpha

    @cached_property
    def convex(self) -> bool:  # type: ignore[override]
        return self.gamma == 0


class NLLLoss(_ClassLoss):
    """-Σ y·p for each sample, where p holds log-probabilities. Shapes are those of `CCELoss`."""

    name = "class_nll"
    per_sample = True

    def inverse_link(self, predicted: Array) -> Array:
        probabilities: Array = np.exp(predicted)
        return probabilities


class KLDivLoss(_ClassLoss):
    """Σ y·ln(y/p) for each sample, on probabilities. Shapes are those of `CCELoss`."""

    name = "kl_div"
    per_sample = True
    epsilon = Parameter(fraction, 1e-10)

    def __init__(self, epsilon: float = 1e-10, reduction: str = "mean") -> None:
        self.epsilon, self.reduction = epsilon, reduction


class HingeLoss(_ClassLoss):
    """max(0, 1 - (2y - 1)·p), for labels 0 and 1. Its slope at the kink is 0."""

    name = "hinge"
    smooth = False
