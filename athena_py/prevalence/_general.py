"""Solvers for any objective of one bag: SciPy's, a grid and a ternary search."""

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Protocol

import numpy as np
lazy from scipy.optimize import BFGS, Bounds, LinearConstraint, minimize, minimize_scalar

from athena_py._arrays import Array

GRID_POINTS = 101
_WIDTH = 1e-10  # Where a search along a line stops
_RESTARTS = 10
_FINISHED = 1e-8  # A gap, as a part of the loss's variation, that needs no restart
# SLSQP has stalled if this many iterations gain less than this part of the loss's variation.
_PATIENCE, _STALL = 20, 1e-13


class Objective(Protocol):
    """A function on the simplex. One that also has `hessian(p)` gives it to "trust-constr"."""

    classes: int

    def value(self, p: Array) -> float: ...
    def value_and_gradient(self, p: Array) -> tuple[float, Array]: ...


def centre(classes: int) -> Array:
    return np.full(classes, 1 / classes)


def onto_simplex(x: Array) -> Array:
    """Remove the rounding by which a solver strays from the simplex."""
    p: Array = np.where(x > 1e-14, x, 0.0)
    total = p.sum()
    return p / total if 0 < total < math.inf else centre(len(x))


def variation(objective: Objective) -> float:
    """How much the objective changes across the simplex: the unit for every tolerance."""
    middle = centre(objective.classes)
    level = objective.value(middle)
    changes = [abs(objective.value((middle + v) / 2) - level) for v in np.eye(objective.classes)]
    changes = [change for change in changes if 0 < change < math.inf]
    return float(np.median(changes)) if changes else abs(level) or 1.0


class _Scaled:
    """An objective as SciPy should see it: in its own unit, finite, and defined off the simplex."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.unit = objective, variation(objective)

    def value(self, x: Array) -> float:
        # SciPy backs away from a huge value, but not from an infinite one.
        return min(self.objective.value(onto_simplex(x)) / self.unit, 1e100)

    def gradient(self, x: Array) -> Array:
        slope: Array = self.objective.value_and_gradient(onto_simplex(x))[1] / self.unit
        return np.nan_to_num(slope, posinf=1e10, neginf=-1e10)


class _StalledError(Exception):
    """Ends a run of SLSQP, which at a kink would go on to its limit without getting anywhere."""


def slsqp(objective: Objective, start: Array | None = None) -> Array:
    """Restarted, since it stops early when its estimate of the Hessian has gone bad."""
    scaled, middle = _Scaled(objective), centre(objective.classes)
    best = middle if start is None else start
    idle = 0
    for run in range(_RESTARTS):
        # From a face it may never get back inside, since slopes there can be infinite.
        inside = best + (0.1 ** (run + 1) if idle else 0) * (middle - best)
        found = _run_slsqp(scaled, inside)
        gain = scaled.value(best) - scaled.value(found)
        best = found if gain >= 0 else best
        idle = 0 if gain > _STALL else idle + 1
        if idle > 2 or -scaled.gradient(best).min() < _FINISHED:
            break
    return best


def _run_slsqp(scaled: _Scaled, start: Array) -> Array:
    # Its first estimate of the Hessian is the identity, so measure each class in a unit to match.
    hessian = getattr(scaled.objective, "hessian", None)
    curvature = np.abs(np.diag(hessian(start))) / scaled.unit if hessian else 1 / (start + 1e-3)
    units = np.clip(np.nan_to_num(curvature), 1, 1e16) ** -0.5
    best, least, history = start, scaled.value(start), []

    def remembered(x: Array) -> float:
        nonlocal best, least
        if (value := scaled.value(units * x)) <= least:
            best, least = onto_simplex(units * x), value
        return value

    def watch(_: Array) -> None:
        history.append(least)
        if len(history) > _PATIENCE and history[-_PATIENCE] - least < _STALL:
            raise _StalledError

    with warnings.catch_warnings(), contextlib.suppress(_StalledError):
        warnings.filterwarnings("ignore", module="scipy")
        minimize(
            remembered,
            start / units,
            jac=lambda x: units * scaled.gradient(units * x),
            method="SLSQP",
            bounds=Bounds(0, np.inf),
            constraints={"type": "eq", "fun": lambda x: units @ x - 1, "jac": lambda _: units},
            callback=watch,
            options={"ftol": 1e-18, "maxiter": 200 + 10 * len(start)},
        )
    return best


def trust_constr(objective: Objective) -> Array:
    classes, scaled = objective.classes, _Scaled(objective)
    hessian = getattr(objective, "hessian", None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="scipy")
        found = minimize(
            scaled.value,
            centre(classes),
            jac=scaled.gradient,
            hess=(lambda x: hessian(onto_simplex(x)) / scaled.unit) if hessian else BFGS(),
            method="trust-constr",
            bounds=Bounds(0, np.inf, keep_feasible=True),
            constraints=LinearConstraint(np.ones(classes), 1, 1),
            # Its own gradient test passes while the barrier still holds classes off zero.
            options={"gtol": 0, "xtol": 1e-10, "barrier_tol": 1e-12, "maxiter": 1000},
        )
    return onto_simplex(found.x)


def _pair(share: float) -> Array:
    return np.array([1 - share, share])


def _best(objective: Objective, shares: list[float]) -> Array:
    return min(map(_pair, shares), key=objective.value)


def grid(objective: Objective) -> Array:
    return _best(objective, np.linspace(0, 1, GRID_POINTS).tolist())


def bounded(objective: Objective, low: float = 0.0, high: float = 1.0) -> Array:
    def search(origin: float, left: float, right: float) -> float:
        found = minimize_scalar(
            lambda step: objective.value(_pair(origin + step)),
            bounds=(left - origin, right - origin),
            method="bounded",
            options={"xatol": _WIDTH / 100},
        )
        return origin + float(found.x)

    # Its accuracy is relative to the distance from the origin, so search again from the answer.
    with np.errstate(all="ignore"):
        rough = search(low, low, high)
        fine = search(rough, max(low, rough - 1e-6), min(high, rough + 1e-6))
    return _best(objective, [low, high, fine, rough])


def ternary(objective: Objective) -> Array:
    low, high = 0.0, 1.0
    while high - low > _WIDTH:
        third = (high - low) / 3
        if objective.value(_pair(low + third)) < objective.value(_pair(high - third)):
            high -= third
        else:
            low += third
    return _best(objective, [0.0, 1.0, (low + high) / 2])


def grid_then_bounded(objective: Objective) -> Array:
    """For two classes and a loss that may have several minima."""
    coarse, spacing = grid(objective)[1], 1 / (GRID_POINTS - 1)
    fine = bounded(objective, max(coarse - spacing, 0), min(coarse + spacing, 1))[1]
    return _best(objective, [coarse, fine])


METHODS: dict[str, Callable[[Objective], Array]] = {
    "slsqp": slsqp,
    "trust-constr": trust_constr,
    "bounded": bounded,
    "grid": grid,
    "ternary": ternary,
}
FOR_TWO_CLASSES = ("bounded", "grid", "ternary")
