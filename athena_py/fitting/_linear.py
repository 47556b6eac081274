"""`fit_linear`."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._ranks import Ranks
from athena_py._warnings import ConvergenceWarning, RankWarning
from athena_py.fitting._model import Model
from athena_py.fitting._occupied import Occupied
from athena_py.fitting._result import LinearFit
from athena_py.fitting._rotation import quick_rotation
from athena_py.fitting._route import Route
from athena_py.fitting._scipy import METHODS
from athena_py.losses import PointwiseLoss, TukeyLoss
from athena_py.losses._base import non_negative

_NAMED_COLUMNS = 10


def fit_linear(
    X: Any,
    y: ArrayLike,
    loss: PointwiseLoss | str,
    *,
    sample_weight: ArrayLike | None = None,
    intercept: bool = True,
    l2: float = 0.0,
    l1: float = 0.0,
    scale: str | None = None,
    solver: str = "auto",
    comm: Any = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    start: Mapping[str, Any] | None = None,
) -> LinearFit:
    """Minimise the mean loss of `X @ coef + intercept`, plus `l2 * |coef|² / 2 + l1 * |coef|₁`.

    Args:
        X: (rows, features): an array, memory map, DataFrame, sparse matrix or `Blocks`.
        y: One target for each row; for `CCELoss`, a label from 0 or a row of probabilities.
        loss: A pointwise loss, or its name. Its `reduction` is ignored.
        sample_weight: One for each row. A row of weight zero is ignored, whatever it holds.
        intercept: Whether to fit one. It is never penalised.
        l2: The ridge penalty, on slopes in the data's units.
        l1: The lasso penalty, likewise.
        scale: None leaves residuals in the data's units. With a scale s the loss is
            s²·loss(residual / s): "mad" estimates s jointly, as R's `rlm` does, and "mm" takes it
            and the start from a high-breakdown fit, as `lmrob` does, for `TukeyLoss`.
        solver: "auto", a method of `scipy.optimize.minimize`, or "interior" to have a piecewise
            linear loss fitted exactly, with standard errors, even where that is slow.
        comm: An mpi4py communicator. Each rank passes its own rows, and all get the same fit.
        callback: Called after each step, on every rank, with a dict that JSON can hold.
        start: Such a dict, to resume from.

    Warns `ConvergenceWarning` if the fit fails our optimality test, and `RankWarning` if the data
    do not determine every coefficient.
    """
    ranks = Ranks(comm)
    with ranks.together():
        l2, l1, method = non_negative("l2", l2), non_negative("l1", l1), _method(solver)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function or None, not {callback!r}")
        model = Model(X, y, loss, sample_weight, intercept, ranks)
        _check_scale(scale, model)
        ranks.agree(l2=l2, l1=l1, scale=scale, solver=method, start=start, callback=bool(callback))
        ridge_alone = l2 and not (l1 or scale) and start is None and method == "auto"
        rotation = quick_rotation(model) if ridge_alone else None
        route = Route(Occupied(model), l2, l1, scale, method, callback, (), rotation)
        route.solve(start)
        while successor := route.successor():
            route = successor
        if model.outputs > 1 and intercept and len(absent := model.absent_classes()):
            route.failure = (
                f"class {absent[0]} has no row with weight, so its intercept falls for ever; "
                "number the classes from 0, with no gaps"
            )
        errors, weights, objective = route.assess()
    coef, errors = route.to_user(route.coef), route.columns.widen(errors, np.nan)
    features, single = model.design.features, model.outputs == 1
    if not single:
        free = slice(features if l1 else 0, None)
        coef[:, free] -= coef[:, free].mean(axis=0)
    if l2 or l1:  # In working coordinates, an ill-conditioned penalty can lose all of its digits
        sizes = np.abs(route.columns.narrow(coef)[:, : -1 if intercept else None])
        objective += (sizes * (l2 / 2 * sizes + l1)).sum()
    intercepts = coef[:, -1] if intercept else np.zeros(model.outputs)
    _warn(route, model)
    return LinearFit(
        coef=coef[0, :features] if single else coef[:, :features].copy(),
        intercept=float(intercepts[0]) if single else intercepts.copy(),
        loss=copy.copy(model.loss),
        scale=float(route.scale),
        converged=route.failure is None,
        std_errors=errors[0] if single else errors,
        robustness_weights=weights,
        feature_names=model.names,
        n_iter=route.steps,
        objective=float(objective),
        n_rows=model.count,
    )


def _method(solver: Any) -> str:
    if not isinstance(solver, str) or solver.lower() not in ("auto", "interior", *METHODS):
        raise ValueError(
            f"solver must be 'auto', 'interior' or one of {', '.join(METHODS)}, not {solver!r}"
        )
    return solver.lower()


def _check_scale(scale: Any, model: Model) -> None:
    if scale is None:
        return
    if not isinstance(scale, str) or scale not in ("mad", "mm"):
        raise ValueError(f"scale must be None, 'mad' or 'mm', not {scale!r}")
    if not model.loss.residual:
        raise ValueError(f"scale={scale!r} needs a loss of the residual, not {model.loss!r}")
    if scale == "mm" and not isinstance(model.loss, TukeyLoss):
        raise ValueError(f"scale='mm' needs TukeyLoss, not {model.loss!r}")
    if scale == "mm" and model.ranks.size > 1:
        raise ValueError("scale='mm' resamples rows, so it cannot run with comm; use scale='mad'")


def _warn(route: Route, model: Model) -> None:
    design, aliased = model.design, route.aliased()
    if model.count < design.width and not route.penalised:
        cause = f"it has {model.count} rows for {design.width} coefficients"
    elif len(aliased):
        names = model.names or range(design.features)
        listed = [
            repr(names[j]) if j < design.features else "the intercept"
            for j in aliased[:_NAMED_COLUMNS]
        ]
        more = f" and {len(aliased) - len(listed)} more" * (len(aliased) > len(listed))
        cause = f"columns {', '.join(listed)}{more} are collinear"
        cause = f"column {listed[0]} is constant" if len(aliased) == 1 else cause
    else:
        cause = ""
    if cause:
        message = f"X is rank deficient: {cause}, so other coefficients would fit equally well"
        warnings.warn(message, RankWarning, stacklevel=3)
    if route.failure:
        warnings.warn(
            f"the fit did not converge: {route.failure}", ConvergenceWarning, stacklevel=3
        )
