"""Every loss, and `get_loss`."""

from athena_py.losses._base import BaseLoss
from athena_py.losses._classes import BCELoss, CCELoss, FocalLoss, HingeLoss, KLDivLoss, NLLLoss
from athena_py.losses._deviance import GammaLoss, PoissonLoss, TweedieLoss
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
    "FocalLoss",
    "GammaLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "LogCoshLoss",
    "MAELoss",
    "MSELoss",
    "NLLLoss",
    "PointwiseLoss",
    "PoissonLoss",
    "PseudoHuberLoss",
    "QuantileLoss",
    "SmoothL1Loss",
    "TukeyLoss",
    "TweedieLoss",
    "get_loss",
]
