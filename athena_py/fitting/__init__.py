"""Linear models and curves, fitted with any pointwise loss."""

from athena_py.fitting._curve import CurveFit, fit_curve
from athena_py.fitting._design import Blocks
from athena_py.fitting._linear import fit_linear
from athena_py.fitting._objective import LinearObjective
from athena_py.fitting._result import LinearFit

__all__ = [
    "Blocks",
    "CurveFit",
    "LinearFit",
    "LinearObjective",
    "fit_curve",
    "fit_linear",
]
