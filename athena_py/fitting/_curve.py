"""`fit_curve`: a nonlinear model under any smooth, symmetric loss."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import Array, as_real, entry_name
from athena_py._warnings import ConvergenceWarning
from athena_py.fitting._curve_point import Point
from athena_py.fitting._curve_problem import CurveProblem
from athena_py.fitting._curve_search import minimise
from athena_py.losses import HuberLoss, MSELoss, PointwiseLoss
from athena_py.losses._registry import as_pointwise


@dataclass(frozen=True, eq=False)
class CurveFit:
    """The result of `fit_curve`."""

    params: Array
    #: Whether our own test found a minimum that the data determine; if not, a warning said why.
    converged: bool
    #: Classical for MSE, otherwise sandwich. NaN where the data do not determine a parameter.
    std_errors: Array
    #: The weighted mean loss at `params`.
    value: float
    #: The model's values less y.
    residuals: Array


def fit_curve(
    model: Callable[..., ArrayLike],
    x: Any,
    y: ArrayLike,
    p0: ArrayLike,
    *,
    loss: str | PointwiseLoss = "mse",
    sample_weight: ArrayLike | None = None,
    jac: Callable[..., ArrayLike] | None = None,
    bounds: Any = None,
) -> CurveFit:
    """Fit `model(x, *params)` to `y`, starting from `p0`, as `scipy.optimize.curve_fit` does.

    `loss` is a smooth, symmetric loss of the residual, with gamma in the units of y.
    `sample_weight` multiplies each row's loss: use 1/sigma² for `curve_fit`'s sigma.
    `jac(x, *params)` returns (rows, parameters); without it, differences are used.
    `bounds` is (lower, upper), each a number or one for each parameter, or a SciPy `Bounds`.
    """
    loss = as_pointwise(loss)
    if not (loss.symmetric and loss.smooth):
        raise TypeError(f"loss must be a smooth, symmetric loss of the residual, not {loss!r}")
    for name, function in ("model", model), ("jac", jac or model):
        if not callable(function):
            raise TypeError(f"{name} must be a function of (x, *params), not {function!r}")
    y, start = _finite(y, "y"), np.atleast_1d(_finite(p0, "p0"))
    for name, array in ("y", y), ("p0", start):
        if array.ndim != 1:
            raise ValueError(f"{name} must be a vector, but has shape {array.shape}")
    if isinstance(x, list | tuple) or (hasattr(x, "__array__") and not hasattr(x, "columns")):
        x = _finite(x, "x")
    weights, rows = None, len(y)
    if sample_weight is not None:
        MSELoss()(y, y, sample_weight)  # Checks them
        weights = as_real(sample_weight, "sample_weight").astype(np.float64)
        rows = int(np.count_nonzero(weights))
    if rows < len(start):
        raise ValueError(f"{len(start)} parameters need as many rows, but y has {rows} with weight")

    with np.errstate(all="ignore"):  # A trial step may well overflow the model
        problem = CurveProblem(model, jac, x, y, weights, _bounds(bounds, start), len(start))
        starts = [Point(problem, loss, start.copy())]
        problem.check_start(start, starts[0].values)
        if not loss.convex:
            # Far from the data such a loss is flat, so a convex one leads the way there too.
            convex = HuberLoss(_reach(loss))
            guide = minimise([Point(problem, convex, start.copy())])
            starts.append(Point(problem, loss, guide.params))
        best = minimise(starts)
        std_errors = best.std_errors(classical=type(loss) is MSELoss)
        residuals = (best.values if problem.rows is None else problem.predict(best.params)) - y

    if trouble := best.trouble:
        warnings.warn(f"fit_curve did not converge: {trouble}", ConvergenceWarning, 2)
    elif best.undetermined:
        warnings.warn(
            f"the Jacobian is rank deficient: parameters {np.array(best.undetermined)} "
            "can trade off without changing the fit, so the data do not determine them",
            ConvergenceWarning,
            2,
        )
    return CurveFit(best.params, not trouble, std_errors, best.value, residuals)


def _finite(values: Any, name: str) -> Array:
    array = as_real(values, name).astype(np.float64, copy=False)
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0])
        row = f" (row {index[0]})" if len(index) == 1 and name != "p0" else ""
        raise ValueError(f"{entry_name(name, index)}{row} is {array[index]}, but must be finite")
    return array


def _bounds(bounds: Any, start: Array) -> tuple[Array, Array] | None:
    if bounds is None:
        return None
    try:
        pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
        lower, upper = (np.broadcast_to(as_real(side, "it"), start.shape) + 0.0 for side in pair)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"bounds must be (lower, upper), each a number or {len(start)} of them: {error}"
        ) from error
    for k in np.flatnonzero(~((lower <= start) & (start <= upper) & (lower < upper))):
        raise ValueError(
            f"p0[{k}] is {start[k]}, and its bounds are {lower[k]} and {upper[k]}; "
            "it must lie within them, and lower must be below upper"
        )
    return lower, upper


def _reach(loss: PointwiseLoss) -> float:
    """The residual that pulls hardest, which gives a non-convex loss's scale."""
    residuals = np.exp2(np.arange(-100.0, 100))
    slopes = loss.evaluate(residuals, np.zeros_like(residuals))[1]
    return float(residuals[np.nanargmax(slopes)])
