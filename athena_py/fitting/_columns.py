"""Newton's method under l1 on sparse X, with each step by coordinate descent on the columns."""

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._problem import Problem, Report

_STEPS, _MOST_SWEEPS = 40, 1_000
#: For each gradient, as a share of its penalty: in a final answer, and on the way to one.
_FINAL, _ROUGH = 3e-7, 0.5
#: And in one that is worth finishing by another method.
_NEAR = 0.1


def suits_columns(problem: Problem) -> bool:
    """A residual loss that bends can leave a column with no curvature, and so with no step."""
    model = problem.model
    curved = problem.quadratic or (model.loss.convex and not model.residual)
    sparse = model.design.sparse and model.design.rows < 2**31
    return curved and sparse and model.outputs == model.ranks.size == 1


@np.errstate(all="ignore")
def descend_columns(problem: Problem, coef: Array, final: bool, report: Report) -> Array | None:
    """Coefficients that seem optimal or, if that is slow, near it; or else None."""
    model, lasso, design = problem.model, problem.lasso, problem.model.design
    assert lasso is not None
    ridge = np.zeros(len(coef)) if problem.ridge is None else problem.ridge
    columns = design.parts[0].tocsc()
    columns.data -= np.repeat(design.centre, np.diff(columns.indptr))
    # By then, factorising the Hessian would have been quicker.
    sweeps = int(min(100 + 0.3 * design.width**3 / model.entries(), _MOST_SWEEPS))
    point, tolerance = problem.at(coef, 1.0), _FINAL if final else _ROUGH
    for taken in range(_STEPS):
        worst = np.max(np.abs(problem.least_gradient(point) / lasso)[: design.features])
        if taken and worst <= tolerance:
            return point.coef
        if not sweeps:
            return point.coef if worst <= _NEAR else None
        curvatures, aim = np.full(design.rows, 2.0), tolerance / 3
        if not problem.quadratic:
            _, slopes, found = model.tabulate(point.coef)
            # A row far on the wrong side has a slope but no curvature, which would hurl the step.
            curvatures = np.maximum(found, 0.2 * min(worst, 1) * np.abs(slopes))
            aim = max(aim, min(0.1, worst) * worst)
        goal = point.coef.copy()
        sweeps = kernels.column_descent(
            columns.indptr, columns.indices, columns.data.copy(),
            model.shares(slice(None)) * curvatures, point.gradient, ridge, lasso, aim, goal, sweeps,
        )  # fmt: skip
        for length in 0.5 ** np.arange(10):
            trial = problem.at(point.coef + length * (goal - point.coef), 1.0)
            if trial.value <= point.value + 1e-14 * abs(point.value):
                break
        else:
            break
        point = trial
        report(point.coef, point.value, 1.0)
    return None
