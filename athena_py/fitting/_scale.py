"""Fits in which the scale moves: estimated with the coefficients, or lowered to its given value."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._basis import SQUARES, Basis
from athena_py.fitting._descent import Descent
from athena_py.fitting._model import RESIDUAL_SIZES, Model

#: The median of |z| for a standard normal z.
_NORMAL_MAD = 0.6744897501960817
_ROUNDS = 200


class Solver(Protocol):
    """What minimises the objective at one scale."""

    tolerance: float
    last_step: float
    failure: str | None

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array: ...

    def follow(self, coef: Array, change: float) -> Array: ...


class Residuals:
    """Measures the residuals, in one vector over rows that the result then takes over."""

    def __init__(self, model: Model) -> None:
        self._model, self.per_row = model.replace(loss=SQUARES), np.empty(model.design.rows)

    def sizes(self, coef: Array) -> Array:
        sums = self._model.sums(coef, row_output=RESIDUAL_SIZES, per_row=self.per_row)
        self.root_mean_square = math.sqrt(sums.value)
        return self.per_row

    def mad(self, coef: Array) -> float:
        model = self._model
        return model.ranks.median(self.sizes(coef), model.weights, overwrite=True) / _NORMAL_MAD


def settle(
    solver: Solver,
    basis: Basis,
    coef: Array,
    scale: float,
    measure: Callable[[Array, float], float],
) -> tuple[Array, float]:
    """Find the scale at which the fit's residuals `measure` that same scale, by secant steps."""
    low, high, boost, tolerance = 0.0, math.inf, 1.0, 1e-2
    last: tuple[float, float] | None = None
    for attempt in range(_ROUNDS):
        coef = solver.run(coef, scale, tolerance, drift=True)
        if solver.failure:
            return coef, scale
        found, rounding = measure(coef, scale), basis.rounding(coef)
        gap, error = found - scale, 30 * solver.last_step
        if found <= rounding:
            return coef, 0.0
        if abs(gap) <= min(solver.tolerance, 1e-6) / 10 * scale + rounding:
            if tolerance <= solver.tolerance:
                return coef, found
            tolerance = 0.0
            continue
        if abs(gap) > error:
            low, high = (scale, high) if gap > 0 else (low, scale)
            if high - low < 1e-14 * low:
                break
        rate = (found - last[1]) / (scale - last[0]) if last and scale != last[0] else 0.0
        boost = 1 / (1 - rate) if rate < 0.98 else min(2 * boost, 1e6)
        wanted = min(max(scale + boost * gap, 1e-3 * scale), max(10 * scale, found))
        if not low < wanted < high or (attempt > 10 and attempt % 2 and low and high < math.inf):
            wanted = math.sqrt(low) * math.sqrt(high) if low and high < math.inf else found
        moved = solver.follow(coef, wanted - scale)
        if wanted < scale / 4 and (least := measure(moved, wanted) / 2) > wanted:
            wanted = min(least, found)
            moved = solver.follow(coef, wanted - scale)
        tolerance = min(tolerance, 0.1 * abs(gap) / scale) if abs(gap) > 1e-8 * scale else 0.0
        coef, last, scale = moved, (scale, found), wanted
    solver.failure = "the scale does not settle; scale='mm' estimates it only once"
    return coef, scale


def reweight(
    descent: Descent, basis: Basis, residuals: Residuals, coef: Array, scale: float
) -> tuple[Array, float]:
    """Follow R's `rlm` until it is clear which minimum of a non-convex loss it will reach."""
    for _ in range(_ROUNDS):
        coef = descent.reweight(coef, scale)
        previous, scale = scale, residuals.mad(coef)
        if scale <= basis.rounding(coef):
            return coef, 0.0
        descent.report(coef, descent.point.value, scale)
        if max(descent.last_step, abs(scale - previous)) < 1e-3 * scale:
            break
    return coef, scale


def lower(
    solver: Solver, basis: Basis, residuals: Residuals, coef: Array, scale: float, width: float
) -> Array:
    """Lower the scale to 1 by stages, so that some rows are always where the loss has curvature.

    `width` is the residual at which the loss stops being quadratic.
    """
    blend = 0.0 if basis.model.loss.convex else 1.0
    while scale > 1:
        coef = solver.run(coef, scale, 1e-2, blend, drift=True)
        if scale * width < 1e3 * basis.rounding(coef):
            return solver.run(coef, scale)
        wanted = max(1.0, min(scale / (2 if blend else 6), residuals.mad(coef) / width))
        wanted = max(wanted, 1e-3 * scale)
        coef, scale = coef if blend else solver.follow(coef, wanted - scale), wanted
    return solver.run(coef, 1.0, blend=blend)
