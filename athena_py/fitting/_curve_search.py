"""The search behind `fit_curve`: our own trust region, and SciPy's where that fails."""

import math
from functools import lru_cache

import numpy as np
lazy from scipy.optimize import least_squares

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._curve_point import CONVERGED_OFFSET, Point

_POLISHED_OFFSET = 1e-9
_STEPS, _TRIALS = 200, 30
#: Beyond this condition number, it may be the error of forward differences that slows the search.
_ROUGH_CONDITION = 1e4


def minimise(starts: list[Point]) -> Point:
    """The best end from these starts. Other methods are tried while none is a sound minimum."""
    ends = [_lead(start) for start in starts]
    for method, scaling in ("lm", "jacobian"), ("trf", "size"), ("trf", "jacobian"):
        if not ((best := _best(ends)).trouble or best.undetermined):
            return best
        for end in starts:
            for _ in range(3):  # A restart renews the trust region and scaling
                if (
                    end := _polish(_least_squares(end, method, scaling))
                ).offset <= CONVERGED_OFFSET:
                    break
            ends.append(end)
    return _best(ends)


def _best(ends: list[Point]) -> Point:
    """Among those whose losses tie with the lowest, the one nearest to a minimum."""
    if len(ends) == 1:
        return ends[0]
    lowest = min(end.value for end in ends)
    return min(ends, key=lambda end: (end.value > lowest * (1 + 1e-9), end.offset))


def _lead(point: Point) -> Point:
    """Levenberg and Marquardt's method, on forward differences for as long as they serve."""
    for rough in True, False:
        point.problem.differences.reset(thorough=not rough)
        point = _polish(*_descend(point, rough))
        if point.offset <= CONVERGED_OFFSET:
            break
    return point


def _descend(point: Point, rough: bool) -> tuple[Point, float]:
    """The point reached, and the share of the offset that the last step left."""
    jacobian, first, previous = point.problem.jacobian, point.value, 0.0
    for _ in range(_STEPS):
        offset = point.linearised(jacobian(point.params, point.values, rough)).offset
        if previous:
            rate = min(offset / previous, 1)
        else:  # A first step far longer than the parameters themselves may end on a plateau
            rate, radius = 1, 10 * point.reach or math.inf
        trial, radius = _advance(point, radius)
        # An exact fit keeps its offset to the last.
        exact = rough and trial.value <= 1e-20 * first
        near = exact or offset * rate <= (1e-7 if rate < 1 else 1e-5)
        slow = rate > 0.9 and trial.value > 0.99 * point.value
        if near or trial is point or (slow and rough and point.condition > _ROUGH_CONDITION):
            return trial, rate
        point, previous = trial, offset
    return point, 1.0


def _advance(point: Point, radius: float) -> tuple[Point, float]:
    """A lower point, or else the same one; and the radius for the step after it."""
    for _ in range(_TRIALS):
        step, length, promise = point.step_within(radius)
        if not promise > 0:
            break
        trial, enough = point.after(step), point.ceiling - 0.25 * promise
        if trial.value > enough:
            trial = _bend(point, step, length, trial)
        if trial.value <= enough:
            trusted = trial.value <= point.ceiling - 0.75 * promise
            return trial, max(radius, 4 * length) if trusted else radius
        radius = 0.3 * length
    return point, radius


def _bend(point: Point, step: Array, length: float, trial: Point) -> Point:
    """Follow a curved valley: solve again, allowing for how far the model left its tangent."""
    values = trial.values - np.einsum("k,ki->i", step, point.jacobian)
    shifted = Point(point.problem, point.loss, point.params, values).linearised(point.jacobian)
    bent = shifted.step_within(length)[0]
    if not kernels.measure_step(point.triangle, bent - step)[0] < 0.25 * length:
        return trial
    other = point.after(bent)
    return other if other.value < trial.value else trial


def _polish(point: Point, rate: float = 1.0) -> Point:
    """Gauss-Newton steps, which go on where changes in the loss are lost in rounding.

    `rate` is the share of the offset that a step is known to leave.
    """
    point.linearised()
    for _ in range(_STEPS):
        if point.offset <= _POLISHED_OFFSET:
            break
        trial = point.after(point.step)
        if not trial.value <= point.ceiling:
            break
        # A last, tiny step leaves the Jacobian as good as it was.
        last = point.offset <= CONVERGED_OFFSET and point.offset * rate <= _POLISHED_OFFSET
        if not trial.linearised(point.jacobian if last else None).offset < point.offset:
            break
        point, rate = trial, trial.offset / point.offset
        if last:
            break
    return point


def _least_squares(start: Point, method: str, scaling: str) -> Point:
    """Run SciPy's solver on a stand-in with one row more than there are parameters.

    That has our loss, gradient and Gauss-Newton matrix, and spares SciPy all work on the data.
    SciPy's own robust scaling gives an outlier no curvature, and stalls when all rows are such.
    """
    problem = start.problem
    problem.differences.reset(thorough=True)
    # SciPy would move a start within 1e-10 of a bound, whatever its units. These scale exactly.
    units = np.ldexp(1.0, np.frexp(start.params)[1].clip(-1000, 1000))

    @lru_cache(maxsize=2)
    def point_at(params: bytes) -> Point:
        return Point(problem, start.loss, np.frombuffer(params) * units)

    found = least_squares(
        lambda params: _stand_in_residuals(point_at(params.tobytes())),
        start.params / units,
        lambda params: _stand_in_jacobian(point_at(params.tobytes())) * units,
        bounds=(problem.lower / units, problem.upper / units),
        method="trf" if problem.bounded else method,
        x_scale="jac" if scaling == "jacobian" else 1.0,
        ftol=1e-12,
        xtol=1e-15,
        gtol=1e-7 if method == "lm" and not problem.bounded else None,  # Unit-free only there
        max_nfev=400 * len(units),
    )
    return point_at(found.x.tobytes())


def _stand_in_residuals(point: Point) -> Array:
    residuals = np.zeros(len(point.params) + 1)
    residuals[0] = (2 * len(point.values) * point.value) ** 0.5
    return residuals


def _stand_in_jacobian(point: Point) -> Array:
    """[R; 0], reflected so that [c; the rest of the loss] lies along the first axis."""
    triangle, mirror = point.linearised().triangle, _stand_in_residuals(point)
    jacobian = np.zeros((len(mirror), len(triangle)))
    jacobian[:-1], c = triangle[:, :-1], triangle[:, -1]
    length = mirror[0]
    mirror[:-1], mirror[-1] = c, max(length**2 - c @ c, 0) ** 0.5
    side = 1 if mirror[0] > 0 else -1
    mirror[0] += side * length
    if length > 0:
        jacobian -= np.outer(mirror, 2 * (mirror @ jacobian) / (mirror @ mirror))
    return -side * jacobian
