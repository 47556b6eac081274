"""Any loss that Fortran cannot minimise. It may have kinks, several minima and no gradient.

The gap proves nothing about such a loss, so the test is a search for a step that improves it.
"""

import math
from typing import Any

import numpy as np
lazy from scipy.optimize import linprog

from athena_py._arrays import ABSENT, Array
from athena_py.losses._distances import EnergyLoss
from athena_py.losses._likelihood import NegativeLogLikelihoodLoss
from athena_py.prevalence import _general
from athena_py.prevalence._result import PrevalenceResult

# In units of the loss's variation: a gap that needs no closer look, a gain that counts, and one
# so large that the search has found another valley.
_SMALL_GAP, _GAIN, _VALLEY = 1e-6, 1e-8, 1e-4
_PROBE_STEPS = (1, 0.75, 0.5, 0.25, 0.1, 1e-2, 1e-3, 1e-5)
_RADIUS = 0.05  # Of the box in which tangents model the loss
_ROUNDS = 20


class UserObjective:
    """One bag's loss as a function of the prevalence. It is only ever called on the simplex."""

    def __init__(self, loss: Any, matrix: Array, target: Array) -> None:
        matrix, self.loss = _read_only(matrix), loss
        self.classes = matrix.shape[1]
        # What turns a prevalence into the loss's first argument, and the arguments after that.
        self.mixer: Array | None = matrix
        self.others: tuple[Array, ...] = (_read_only(target),)
        if isinstance(loss, EnergyLoss):
            self.mixer, self.others = None, (*self.others, matrix)
        elif isinstance(loss, NegativeLogLikelihoodLoss):
            self.others = ()
        elif target is ABSENT:
            self.mixer, self.others = None, (matrix,)
        self.derivative = _own_gradient(loss)

    def _arguments(self, p: Array) -> tuple[Array, ...]:
        return p.copy() if self.mixer is None else self.mixer @ p, *self.others

    def value(self, p: Array) -> float:
        """The loss; NaN counts as infinity, a place to stay away from."""
        with np.errstate(all="ignore"):
            result = self.loss(*self._arguments(p))
        if isinstance(result, float) and not math.isnan(result):
            return float(result)
        number = np.asarray(result)
        if number.size != 1 or number.dtype.kind not in "fiu":
            raise TypeError(f"loss must return one real number, but returned {result!r}")
        value = float(number.item())
        return math.inf if math.isnan(value) else value

    def value_and_gradient(self, p: Array, step: float = 3e-6) -> tuple[float, Array]:
        value = self.value(p)
        with np.errstate(all="ignore"):
            gradient = (
                self._differences(p, value, step) if self.derivative is None else self._own(p)
            )
            return value, gradient - gradient[p > 0] @ p[p > 0]

    def _own(self, p: Array) -> Array:
        arguments = self._arguments(p)
        gradient = np.asarray(self.derivative(*arguments), np.float64)
        if gradient.shape != arguments[0].shape:
            raise TypeError(
                f"the gradient of loss must have the shape of its first argument, "
                f"{arguments[0].shape}, not {gradient.shape}"
            )
        if self.mixer is None:
            return gradient
        # An infinite slope in a bin says nothing about the classes that have no mass there.
        mixed: Array = np.nan_to_num(gradient, posinf=1e100, neginf=-1e100) @ self.mixer
        return mixed

    def _differences(self, p: Array, value: float, step: float) -> Array:
        """Slopes towards each vertex, one-sided and of second order."""
        moves = step * (np.eye(self.classes) - p)
        near, far = (np.array([self.value(p + n * move) for move in moves]) for n in (1, 2))
        slopes: Array = (4 * (near - value) - (far - value)) / (2 * step)
        return slopes


def _read_only(array: Array) -> Array:
    view = array.astype(np.float64, copy=False).view()
    view.flags.writeable = False
    return view


def _own_gradient(loss: Any) -> Any:
    """The loss's gradient, unless it is inherited from a class with another `__call__`."""
    for owner in (loss, *type(loss).__mro__):
        names = getattr(owner, "__dict__", ())
        ours = getattr(owner, "__module__", "").startswith("athena_py.")
        if "gradient" in names:
            return loss.gradient
        if "value_and_gradient" in names:
            return lambda *arguments: loss.value_and_gradient(*arguments)[1]
        if "__call__" in names and not ours:
            break
    return None


def solve(objective: UserObjective, solver: str, bag: int) -> PrevalenceResult:
    """Run a solver and test its answer; "auto" goes on from any better point that turns up."""
    if not math.isfinite(value := objective.value(_general.centre(objective.classes))):
        raise ValueError(f"loss is not finite at the uniform prevalence in bag {bag}")
    if solver != "auto":
        p = _general.METHODS[solver](objective)
    elif objective.classes == 2:
        p = _general.grid_then_bounded(objective)
    else:
        p = _general.slsqp(objective)
    unit = _general.variation(objective)
    for rounds_left in reversed(range(_ROUNDS if solver == "auto" else 1)):
        value, gradient = objective.value_and_gradient(p)
        gap = float(np.nan_to_num(np.maximum(-gradient.min(), 0), nan=np.inf, posinf=np.inf))
        gain = _GAIN * unit + 1e-13 * abs(value)
        other = _probe(objective, p)
        if objective.value(other) < value - _VALLEY * unit:
            other = _general.slsqp(objective, other) if rounds_left else other
        elif gap > _SMALL_GAP * unit or _has_kink(objective, p, value, unit):
            other = min(other, _cut_planes(objective, p, unit), key=objective.value)
        converged = math.isfinite(value) and objective.value(other) >= value - gain
        if converged or not rounds_left:
            break
        p = other
    return PrevalenceResult(p, value, gap, converged)


def _probe(objective: UserObjective, p: Array) -> Array:
    """The best point on the way to each vertex, or on giving up a class: finds other valleys."""
    vertices = np.eye(objective.classes)
    ends = [*vertices, *(_general.onto_simplex(p * (1 - v)) for v in vertices[p > 0])]
    trials: list[Array] = [p + step * (end - p) for end in ends for step in _PROBE_STEPS]
    return min(trials, key=objective.value)


def _has_kink(objective: UserObjective, p: Array, value: float, unit: float) -> bool:
    """At a kink every vertex may lie uphill, while a step along the crease still goes down."""
    slopes = objective._differences(p, value, 1e-6)
    return not abs(slopes[p > 0] @ p[p > 0]) <= _SMALL_GAP * unit


def _cut_planes(objective: UserObjective, p: Array, unit: float) -> Array:
    """Kelley's method near the best point so far. Its tangents meet at kinks, and follow them."""
    classes, generator = objective.classes, np.random.default_rng(0)
    best, least, trial = p, objective.value(p), p
    points: list[Array] = []
    values, slopes = [], []
    last_gain = 0
    for cut in range(50 + 20 * classes):
        if cut > last_gain + 15 + 3 * classes:
            break
        # A tangent is taken a little to one side, since differences are wrong on a kink.
        aside = float(np.clip(np.abs(trial - best).max() / 100, 1e-7, 1e-4))
        point = trial + aside * (generator.dirichlet(np.ones(classes)) - trial)
        value, gradient = objective.value_and_gradient(point, aside / 1000)
        if not np.isfinite([value, *gradient]).all():
            if not points:
                break
            trial = (trial + best) / 2
            continue
        points.append(point)
        values.append(value)
        slopes.append(gradient / unit)
        # How far each tangent passes from the best point; above it, the loss is not convex.
        errors = (least - np.array(values)) / unit - (np.array(slopes) * (best - points)).sum(
            axis=1
        )
        model = linprog(
            np.append(np.zeros(classes), 1),
            A_ub=np.column_stack([slopes, np.full(len(slopes), -1)]),
            b_ub=np.abs(errors) * 1e3,
            A_eq=np.append(np.ones(classes), 0)[None],
            b_eq=0,
            bounds=[(-1e3 * min(share, _RADIUS), 1e3 * _RADIUS) for share in best] + [(None, None)],
        )  # In thousandths, so that its fixed tolerances are below ours
        if not model.success or model.fun > -1e3 * _GAIN / 10:
            break
        trial = _general.onto_simplex(best + model.x[:-1] / 1e3)
        if (value := objective.value(trial)) < least:
            last_gain = cut if value < least - _GAIN * unit else last_gain
            best, least = trial, value
    return best
