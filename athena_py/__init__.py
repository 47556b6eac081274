"""Loss functions written once in Fortran, for Python, SciPy and clusters."""

from athena_py import losses
from athena_py._config import get_config, show_config
from athena_py._warnings import ConvergenceWarning, RankWarning
from athena_py.losses import *  # noqa: F403
lazy from athena_py.fitting import CurveFit, LinearFit, LinearObjective, fit_curve, fit_linear
lazy from athena_py.prevalence import PrevalenceResult, solve_prevalence

__all__ = [
    "ConvergenceWarning",
    "CurveFit",
    "LinearFit",
    "LinearObjective",
    "PrevalenceResult",
    "RankWarning",
    "fit_curve",
    "fit_linear",
    "get_config",
    "show_config",
    "solve_prevalence",
]
__all__ += losses.__all__
