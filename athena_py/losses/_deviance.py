"""Half deviances on the log link: `predicted` is the logarithm of the mean."""

from functools import cached_property

import numpy as np

from athena_py._arrays import Array
from athena_py.losses._base import Parameter, number
from athena_py.losses._pointwise import FortranLoss


class _DevianceLoss(FortranLoss):
    residual = symmetric = False
    smooth = True

    def inverse_link(self, predicted: Array) -> Array:
        mean: Array = np.exp(predicted)
        return mean


class PoissonLoss(_DevianceLoss):
    """y·ln(y/m) - y + m, for counts y ≥ 0 and the mean m = exp(predicted)."""

    name = "poisson"
    convex = True


class GammaLoss(_DevianceLoss):
    """ln(m/y) + y/m - 1, for y > 0 and the mean m = exp(predicted)."""

    name = "gamma"
    convex = True


class TweedieLoss(_DevianceLoss):
    """Half the Tweedie deviance of the mean exp(predicted). Power 1 is Poisson and 2 is gamma."""

    name = "tweedie"
    power = Parameter(number("at most 0 or at least 1", lambda power: not 0 < power < 1), 1.5)

    def __init__(self, power: float = 1.5, reduction: str = "mean") -> None:
        self.power, self.reduction = power, reduction

    @cached_property
    def convex(self) -> bool:
        return 1 <= self.power <= 2
