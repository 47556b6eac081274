"""Does a loss compute what Python computes, and if not, why? Also compiles users' Fortran."""

from athena_py.parity._adapters import from_jax, from_torch
from athena_py.parity._case_file import export_cases
from athena_py.parity._compare import assert_parity, check_results, compare
from athena_py.parity._compile import CompiledLoss, compile_loss
from athena_py.parity._program import FortranCandidate
from athena_py.parity._report import Discrepancy, Finding, Report
from athena_py.parity._sources import BuildError
from athena_py.parity._upstream import UpstreamLoss, upstream_loss

__all__ = [
    "BuildError",
    "CompiledLoss",
    "Discrepancy",
    "Finding",
    "FortranCandidate",
    "Report",
    "UpstreamLoss",
    "assert_parity",
    "check_results",
    "compare",
    "compile_loss",
    "export_cases",
    "from_jax",
    "from_torch",
    "upstream_loss",
]
