"""The prevalence that minimises a loss, with a certificate."""

from athena_py.prevalence._result import PrevalenceResult
from athena_py.prevalence._solve import SOLVERS, solve_prevalence

__all__ = ["SOLVERS", "PrevalenceResult", "solve_prevalence"]
