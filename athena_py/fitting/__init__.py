"""Linear models and curves, fitted with any pointwise loss."""

from athena_py.fitting._curve import CurveFit, fit_curve
from athena_py.fitting._design import Blocks
from athena_py.fitting._objective import LinearObjective

__all__ = [
    "Blocks",
    "CurveFit",
    "LinearObjective",
    "fit_curve",
]
