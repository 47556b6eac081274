"""Losses of the residual r = predicted - expected."""

from athena_py.losses._base import Parameter, fraction, positive
from athena_py.losses._pointwise import FortranLoss

#: Huber's threshold for 95% efficiency on normal errors, in units of their scale.
EFFICIENT_HUBER = 1.345


class _ResidualLoss(FortranLoss):
    residual = symmetric = smooth = convex = True


class MSELoss(_ResidualLoss):
    """Squared error, r²."""

    name = "mse"


class MAELoss(_ResidualLoss):
    """Absolute error, |r|. Its slope at r = 0 is 0."""

    name = "mae"
    smooth = False


class HuberLoss(_ResidualLoss):
    """r²/2 where |r| ≤ gamma, and gamma·|r| - gamma²/2 beyond."""

    name = "huber"
    gamma = Parameter(positive, 1.0)

    def __init__(self, gamma: float = 1.0, reduction: str = "mean") -> None:
        self.gamma, self.reduction = gamma, reduction


class SmoothL1Loss(_ResidualLoss):
    """Huber's loss with gamma = beta, divided by beta, as in PyTorch."""

    name = "smooth_l1"
    beta = Parameter(positive, 1.0)

    def __init__(self, beta: float = 1.0, reduction: str = "mean") -> None:
        self.beta, self.reduction = beta, reduction


class PseudoHuberLoss(_ResidualLoss):
    """gamma²·(sqrt(1 + (r/gamma)²) - 1): like Huber's loss, with every derivative continuous."""

    name = "pseudo_huber"
    gamma = Parameter(positive, 1.0)

    def __init__(self, gamma: float = 1.0, reduction: str = "mean") -> None:
        self.gamma, self.reduction = gamma, reduction


class LogCoshLoss(_ResidualLoss):
    """ln cosh r."""

    name = "log_cosh"


class CauchyLoss(_ResidualLoss):
    """gamma²/2 · ln(1 + (r/gamma)²). The default is 95% efficient for unit normal errors."""

    name = "cauchy"
    convex = False
    gamma = Parameter(positive, 2.385)

    def __init__(self, gamma: float = 2.385, reduction: str = "mean") -> None:
        self.gamma, self.reduction = gamma, reduction


class TukeyLoss(_ResidualLoss):
    """Tukey's bisquare: gamma²/6 · (1 - (1 - (r/gamma)²)³), and constant where |r| > gamma."""

    name = "tukey"
    convex = False
    gamma = Parameter(positive, 4.685)

    def __init__(self, gamma: float = 4.685, reduction: str = "mean") -> None:
        self.gamma, self.reduction = gamma, reduction


class QuantileLoss(_ResidualLoss):
    """The pinball loss: -quantile·r for r < 0, else (1 - quantile)·r. Its slope at 0 is 0."""

    name = "quantile"
    smooth = symmetric = False
    quantile = Parameter(fraction, 0.5)

    def __init__(self, quantile: float = 0.5, reduction: str = "mean") -> None:
        self.quantile, self.reduction = quantile, reduction
