"""Every loss, and `get_loss`."""

from athena_py.losses._base import BaseLoss
from athena_py.losses._classes import BCELoss, CCELoss, FocalLoss, HingeLoss, KLDivLoss, NLLLoss
from athena_py.losses._deviance import GammaLoss, PoissonLoss, TweedieLoss
from athena_py.losses._distances import (
    DistanceLoss,
    EnergyLoss,
    HellingerSurrogateLoss,
    LeastSquaresLoss,
    normalize_distribution,
)
from athena_py.losses._likelihood import (
    MixtureNegativeLogLikelihoodLoss,
    NegativeLogLikelihoodLoss,
    RegularizedMixtureNLLLoss,
)
from athena_py.losses._pointwise import PointwiseLoss
from athena_py.losses._registry import get_loss
from athena_py.losses._residual import (
    CauchyLoss,
    HuberLoss,
    LogCoshLoss,
    MAELoss,
    MSELoss,
    PseudoHuberLoss,
    QuantileLoss,
    SmoothL1Loss,
    TukeyLoss,
)

__all__ = [
    "BCELoss",
    "BaseLoss",
    "CCELoss",
    "CauchyLoss",
    "DistanceLoss",
    "EnergyLoss",
    "FocalLoss",
    "GammaLoss",
    "HellingerSurrogateLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "LeastSquaresLoss",
    "LogCoshLoss",
    "MAELoss",
    "MSELoss",
    "MixtureNegativeLogLikelihoodLoss",
    "NLLLoss",
    "NegativeLogLikelihoodLoss",
    "PointwiseLoss",
    "PoissonLoss",
    "PseudoHuberLoss",
    "QuantileLoss",
    "RegularizedMixtureNLLLoss",
    "SmoothL1Loss",
    "TukeyLoss",
    "TweedieLoss",
    "get_loss",
    "normalize_distribution",
]
