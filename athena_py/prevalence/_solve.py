"""`solve_prevalence`: picks a solver, and warns unless its answers pass the test."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._warnings import ConvergenceWarning
from athena_py.losses import get_loss
from athena_py.prevalence import _compiled, _general, _user_loss
from athena_py.prevalence._bags import Bags
from athena_py.prevalence._result import PrevalenceResult, join

SOLVERS = ("auto", *_general.METHODS)

# These losses never leave this module, so nobody can change them.
_named_loss = lru_cache(maxsize=64)(get_loss)


def solve_prevalence(
    loss: str | Callable[..., Any],
    matrix: ArrayLike,
    target: ArrayLike | None = None,
    solver: str = "auto",
) -> PrevalenceResult:
    """Find the prevalence p, on the simplex, that minimises a loss, for one bag or for many.

    Args:
        loss: A loss or its name. Your own is called as `loss(matrix @ p, target)`, or as
            `loss(p, matrix)` if there is no target; its `gradient` method is used if it has one.
        matrix: Features x classes, or a stack of those. For `EnergyLoss` it is M. For a
            likelihood loss it is items x classes, a stack of those, or a list of unequal ones.
        target: One bag's features, or a stack of bags. For `EnergyLoss` it is q. A likelihood
            loss takes none.
        solver: "auto", "slsqp" or "trust-constr"; for two classes also "bounded", "grid" or
            "ternary". "auto" solves the smooth built-in losses in Fortran, all bags at once.

    Returns:
        The `prevalence`, its `loss`, its duality `gap` and whether it `converged`; for a stack,
        one row of each for each bag. A bag that did not converge gives a `ConvergenceWarning`,
        except under "grid".
    """
    function = _named_loss(loss) if isinstance(loss, str) else loss
    bags = Bags(matrix, target)
    bags.check_form(function)
    compiled = _compiled.compile_loss(function)
    if compiled and solver == "auto":
        result = _compiled.minimise(function, compiled, bags)
    else:
        result = _solve_each(function, compiled, bags, solver)
    if not (result.converged.all() if bags.count else result.converged) and solver != "grid":
        _warn(result, solver)
    return result


def _solve_each(
    loss: Any, compiled: _compiled.Compiled | None, bags: Bags, solver: str
) -> PrevalenceResult:
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(f"loss must be a loss, such as LeastSquaresLoss(), or its name: {loss!r}")
    if solver not in SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(map(repr, SOLVERS))}: {solver!r}")
    if solver in _general.FOR_TWO_CLASSES and bags.classes != 2:
        raise ValueError(
            f"solver {solver!r} is for two classes, but matrix has {bags.classes}; use 'auto'"
        )
    numbers = range(bags.count or 1)
    for bag in numbers:
        bags.check(loss, bag)
    if compiled:
        method = _general.METHODS[solver]
        found = [method(_compiled.CompiledObjective(compiled, *bags[bag])) for bag in numbers]
        return _compiled.run(loss, compiled, bags, np.array(found), improve=False)[0]
    results = [
        _user_loss.solve(_user_loss.UserObjective(loss, *bags[bag]), solver, bag) for bag in numbers
    ]
    return join(results) if bags.count else results[0]


def _warn(result: PrevalenceResult, solver: str) -> None:
    failed = np.flatnonzero(~np.atleast_1d(result.converged))
    bag = failed[0]
    value, gap = np.atleast_1d(result.loss)[bag], np.atleast_1d(result.gap)[bag]
    reason = f"the loss is {value:.6g} and the gap {gap:.3g}"
    if not np.isfinite(value) or abs(value) < 1e-290:
        reason += "; rescale matrix and target if the loss overflows or underflows"
    elif solver != "auto":
        reason += "; try solver='auto'"
    where = (
        f" in {len(failed)} of {len(result.loss)} bags, first in bag {bag}"
        if np.ndim(result.loss)
        else ""
    )
    warnings.warn(
        f"solver {solver!r} stopped short of a minimum{where}: {reason}",
        ConvergenceWarning,
        stacklevel=3,
    )
