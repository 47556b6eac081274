"""Minimises a smooth loss: Newton's method, with L-BFGS where Hessians are dear or too large."""

import copy
import math

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._full_metric import FullMetric
from athena_py.fitting._metric import (
    EPSILON,
    Cholesky,
    Diagonal,
    Memory,
    cholesky,
    forced_cholesky,
    lasso_step,
    safe_diagonal,
)
from athena_py.fitting._model import DIAGONAL, HESSIAN
from athena_py.fitting._problem import Point, Problem, Report

#: A fit has converged once a step would move the fitted values by this share of the residuals'
#: size, or by rounding error. That last step is still taken.
TOLERANCE, TOLERANCE_WITHOUT_HESSIAN = 1e-10, 1e-6
#: With a few more steps, conjugate gradients give the twelve digits of a direct solve.
_TOLERANCE_OF_QUADRATIC = 2.5e-7
#: The share of the objective by which a fit without the Hessian may be short of the optimum:
#: under l2 alone, and under l1.
_GAP, _L1_GAP = 1e-7, 1e-6
#: Likewise under l2, the share of their length by which the slopes may be off.
SLOPES = 1e-3
#: A true Newton step of this size leaves an error of about its square.
_EXACT = 1e-7
_NEWTON_STEPS, _STEPS_WITHOUT_HESSIAN, _TRIALS = 500, 20_000, 60
#: Multiplications in a Hessian below which it costs less than the bookkeeping to avoid it.
_CHEAP_HESSIAN = 4e6
#: Rows for each coefficient in a sample that gives a start.
_SAMPLED_ROWS = 300
#: Entries in all the steps that L-BFGS remembers: whatever the size of X, and at most.
_REMEMBERED = 100_000, 4_000_000

SEPARATED = (
    "the classes are separable, or a group of rows has all its y at a bound such as 0, so the loss "
    "never rises as coefficients grow; add a penalty, such as l2=1e-4"
)

_UNPROVED = "rounding error hides the optimum; the columns may be nearly collinear, so raise l2"


class Descent:
    """Runs to the nearest minimum at a given scale, and may be run again from there.

    `gram` is the mean outer product of rows, or its diagonal if no Hessian is to be formed, and
    `curvature` is typical of the loss near a good fit.
    """

    def __init__(
        self, problem: Problem, gram: Array, dense: bool, curvature: float, report: Report
    ) -> None:
        self.problem, self.report, self.gram, self.curvature = problem, report, gram, curvature
        model = problem.model
        self.dense = dense
        self._quadratic = problem.quadratic and not dense and problem.lasso is None
        #: Whether a step stops each slope that would cross zero, as L-BFGS must under l1.
        self._projected = problem.lasso is not None and not dense
        light = _TOLERANCE_OF_QUADRATIC if self._quadratic else TOLERANCE_WITHOUT_HESSIAN
        self.tolerance = TOLERANCE if dense else light
        self._matrix = HESSIAN if self.dense else DIAGONAL
        self._residual, self._convex = model.residual, model.loss.convex
        self._size = model.outputs * model.design.width
        self._eager = self.dense and (
            problem.quadratic
            or problem.lasso is not None
            or model.count * self._size**2 < _CHEAP_HESSIAN
            or self._size <= 16
        )
        self.memory: Memory | None = None
        self.may_sample = False
        self.most_steps = _NEWTON_STEPS if dense else _STEPS_WITHOUT_HESSIAN
        self._full = None if dense else FullMetric(problem, gram[1])
        #: Why the last run stopped short, if it did.
        self.failure: str | None = None
        #: Its last point, the Hessian's factor if that was exact there, and its last step's size.
        self.point: Point
        self.exact: Cholesky | None = None
        self.last_step = 0.0

    @property
    def gave_way(self) -> bool:
        """Whether it stopped where Newton's method would do better."""
        return self._full is not None and self._full.gave_way

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        """Return the minimiser. `blend` = 1 begins with reweighting, which stays in its basin."""
        self._scale, self._blend, self._drift, self.failure = scale, blend, drift, None
        coef = self._descend(coef, max(tolerance, self.tolerance))
        if tolerance <= self.tolerance and not self.failure and self._in_doubt(self.point, True):
            self.failure = _UNPROVED
        return coef

    def _descend(self, coef: Array, tolerance: float) -> Array:
        final, scale = tolerance <= self.tolerance, self._scale
        point = self._first_point(coef)
        if not math.isfinite(point.value + point.squared_slope):
            raise ValueError(f"{self.problem.model.loss!r} is not finite on y; is y too large?")
        first_value, previous, age = abs(point.value), math.inf, 0
        for _ in range(self.most_steps):
            if fresh := point.matrix.size > 0:
                point, age = self._factorise(point), 0
            self.point = point
            if self.gave_way:
                break
            step, decrement = self._step(point)
            self.last_step = math.sqrt(decrement / max(point.curvature, self.curvature))
            rounding = self._rounding(point)
            size = self.last_step * max(point.curvature, self.curvature)
            size /= math.sqrt(point.squared_slope) or 1e-300
            length, small = 1.0, size <= tolerance or decrement <= rounding**2
            if small and final and not (fresh or self.dense):
                # A fresh metric must agree, and forgets all that was learnt; so ask this one first.
                bare = self._bare_decrement(point)
                small = bare <= rounding**2 or bare * size * size <= decrement * tolerance**2
            if small and final and decrement > rounding**2:
                small = not self._in_doubt(point, size <= TOLERANCE)
            small = small or (
                fresh and self.exact is not None and size <= _EXACT and size < previous / 8
            )
            # Newton's method is at the limit of its arithmetic when tiny steps stop shrinking.
            small = small or (fresh and self.dense and previous / 2 < size < 1e-8)
            if not self._residual:
                reach, extent = self._reach(step), 1 + self._reach(point.coef)
                if small and reach > 1e-5 * extent and self.problem.lasso is not None:
                    # Steps may wander among tied optima, which a diagonal `gram` takes for a move.
                    reach = self.problem.model.root_mean_square(step)
                adrift = reach > 1e-2 and decrement < 1e-11 * first_value
                if adrift and self._falls_for_ever(point, step, first_value):
                    self.failure = SEPARATED
                    return point.coef
                small = reach <= 1e-13 * extent or (
                    small and reach <= max(1e3 * tolerance, 1e-5) * extent
                )
                length = min(1.0, 10 * extent / reach) if reach else 1.0
            if small and (fresh or not final):
                coef = self._move(point, step, 1.0)
                self.report(coef, point.value, scale)
                return coef
            age, rate, previous = age + 1, size / previous or 1.0, size or math.inf
            refresh = self._wants_hessian(age, rate, size, tolerance)
            trial, length = (None, 0.0) if small else self._search(point, step, length, refresh)
            if trial is None:
                rounded = decrement <= (100 * rounding) ** 2
                if fresh and (size < max(_EXACT, 10 * tolerance) or rounded):
                    if final and self._in_doubt(point, rounded or size <= TOLERANCE):
                        self.failure = _UNPROVED
                    return point.coef
                if fresh and not self._damp(1e3):
                    self.failure = "no step lowers the loss, which may not be smooth enough"
                    return point.coef
                point, previous = self._at(point.coef, True), math.inf
                continue
            if length < 0.2 and self.dense:
                self._damp(10)
                trial = self._at(trial.coef, True) if not trial.matrix.size else trial
            elif self._blend and (self._blend < 1 or self._convex or size < 1e-2):
                self._blend = 0.1 * self._blend if self._blend > 1e-6 else 0.0
            if not trial.matrix.size and self.memory:
                self.memory.learn(trial.coef - point.coef, trial.gradient - point.gradient)
            point = trial
            self.report(point.coef, point.value, scale)
        self.failure = "it ran out of steps; the columns may be close to collinear"
        return point.coef

    def reweight(self, coef: Array, scale: float) -> Array:
        """One step of iteratively reweighted least squares."""
        if not self.dense:
            return self.run(coef, scale, 1e-2, blend=1.0)
        self._scale, self._blend, self._drift = scale, 1.0, False
        self.point = point = self._factorise(self._at(coef, True))
        step, decrement = self._step(point)
        self.last_step = math.sqrt(decrement / self.curvature)
        return self._move(point, step, 1.0)

    def follow(self, coef: Array, change: float) -> Array:
        """Where the last run's minimiser would move to, with this change in the scale."""
        if not (self.dense and self.memory and self.problem.lasso is None):
            return coef
        moved: Array = coef - change * self.memory.solve(self.point.drift)
        return moved

    def _at(self, coef: Array, hessian: bool) -> Point:
        self._blended = self._blend > 0
        matrix = self._matrix if hessian else 0
        return self.problem.at(coef, self._scale, matrix, self._blend, self._drift)

    def _wants_hessian(self, age: int, rate: float, size: float, tolerance: float) -> bool:
        """Only a fresh one can confirm convergence. Otherwise it must pay for itself."""
        if self._full:
            return self._full.is_due(size / tolerance) or (age % 500 == 0 and not self._quadratic)
        finishing = size * min(rate, 1) < _EXACT and tolerance <= self.tolerance
        slow = rate > 0.3 and age > max(1, self._size / 64)
        return self._eager or self._blend > 0 or finishing or slow

    def _in_doubt(self, point: Point, finished: bool) -> bool:
        """Whether L-BFGS may have missed a direction of little curvature. Where no penalty can
        rule that out, it must have `finished` to the tolerance of Newton's method."""
        if self._full is None:
            return False
        if (lasso := self.problem.lasso) is not None:
            # No move can gain more than this share of what the penalty would charge for it.
            unmet = np.abs(self.problem.least_gradient(point)) > _L1_GAP * lasso
            return not finished and bool(unmet[lasso > 0].any())
        penalty = self.problem.penalty(point.coef)
        least = _GAP * (point.squared_slope / max(point.curvature, self.curvature) + penalty)
        if finished:
            return penalty > least and self._full.may_be_short(point, least)
        # Under a faint penalty, slopes can be far from their values at almost no cost.
        return self._full.may_be_short(point, min(least, SLOPES**2 * penalty))

    def _damp(self, factor: float) -> bool:
        """Blend in more of a curvature that is always positive, if there is one."""
        if self._blend == 1 or (self._convex and not self._residual):
            return False
        self._blend = min(1.0, max(factor * self._blend, 1e-4 if self._convex else 0.1))
        return True

    def _first_point(self, coef: Array) -> Point:
        """A likelihood is far from quadratic, so with many rows a sample takes the first steps."""
        problem, model = self.problem, self.problem.model
        spacing = min(model.count // (_SAMPLED_ROWS * self._size), 64)
        if self.may_sample and spacing >= 4 and (thinned := model.thinned(spacing)):
            sample = copy.copy(problem)
            sample.model = thinned
            descent = Descent(sample, self.gram, True, self.curvature, lambda *_: None)
            found = descent.run(coef, 1.0, 1e-2)
            if not descent.failure:
                point = self._at(found, True)
                # The sample may lack rows that matter; its own loss then proves too hopeful.
                if point.value <= descent.point.value + 0.1 * abs(descent.point.value):
                    return point
        return self._at(coef, self._eager or self.memory is None or self._blend > 0)

    def _floor(self) -> Array:
        squares = self.gram.diagonal() if self.dense else self.gram[0]
        return np.tile(self.curvature * squares, self.problem.model.outputs if self.dense else 1)

    def _factorise(self, point: Point) -> Point:
        """Take up the point's Hessian; if it is not positive definite, that of a safer blend."""
        if self.exact and self.problem.quadratic:
            self.memory = Memory(self.exact)
            return point
        self.exact = None
        if self._full:
            diagonal = self.problem.diagonal_metric(point.matrix, self._floor())
            metric = self._full.best(point.coef, self._scale, self._blend, diagonal)
            self.memory = Memory(metric, self._memory_length(), self._quadratic)
            return point
        l1, factor = self.problem.lasso is not None, None
        while not ((l1 and self.problem.quadratic) or (factor := cholesky(point.matrix, 1e-13))):
            # l1 copes with collinear columns, which no blend would cure.
            if (l1 and self._convex and self._blend > 0) or not self._damp(30):
                break
            point = self._at(point.coef, True)
        self.exact = None if self._blended else factor
        if l1 and not factor:  # Its steps factorise what they need, and want only the sizes
            squares = safe_diagonal(point.matrix, self._floor())
            self.memory = Memory(Diagonal(squares, np.zeros(len(squares))))
        else:
            self.memory = Memory(factor or forced_cholesky(point.matrix, self._floor()))
        return point

    def _memory_length(self) -> int:
        """Steps that are forgotten must be taken again, but recall must cost less than a pass."""
        model = self.problem.model
        fewest, most = (entries // self._size for entries in _REMEMBERED)
        return max(8, min(fewest, 60), min(model.entries() // (2 * model.design.width), most, 1000))

    def _step(self, point: Point) -> tuple[Array, float]:
        """The step, and twice the fall in the objective that it promises."""
        assert self.memory
        lasso = self.problem.lasso
        if lasso is not None and self.dense:
            step = lasso_step(point.matrix, point.gradient, point.coef, lasso)
            return step, abs(float(np.einsum("i,ij,j", step, point.matrix, step)))
        gradient = self.problem.least_gradient(point)
        step = -self.memory.solve(gradient)
        if lasso is not None:
            step[(point.coef == 0) & (lasso > 0) & (step * gradient >= 0)] = 0
        return step, abs(kernels.inner(gradient, step))

    def _bare_decrement(self, point: Point) -> float:
        assert self.memory
        gradient = self.problem.least_gradient(point)
        return abs(float(kernels.inner(gradient, self.memory.metric.solve(gradient))))

    def _move(self, point: Point, step: Array, length: float) -> Array:
        coef = point.coef + (step if length == 1 else length * step)
        if self._projected:
            assert self.problem.lasso is not None
            coef[(coef * point.coef < 0) & (self.problem.lasso > 0)] = 0
        return coef

    def _rounding(self, point: Point) -> float:
        """The rounding error in the fitted values, times the root of their curvature."""
        assert self.memory
        sizes = self.memory.metric.sizes
        if len(sizes) < len(point.coef):
            sizes = np.tile(sizes, self.problem.model.outputs)
        return float(2 * EPSILON * kernels.inner(np.abs(point.coef), sizes))

    def _reach(self, coef: Array) -> float:
        """The root mean square of the linear predictor."""
        rows = coef.reshape(-1, self.gram.shape[1])
        spread = np.einsum("ki,ij->kj", rows, self.gram) if self.dense else rows * self.gram[0]
        return math.sqrt(abs(kernels.inner(coef, spread.ravel())))

    def _falls_for_ever(self, point: Point, step: Array, first_value: float) -> bool:
        for direction in (step, point.coef):
            # One row far out can hold all of the reach; typical rows must move a long way too.
            if unit := min(self._reach(direction), float(np.abs(direction).max())):
                far = self.problem.at(point.coef + 1000 / unit * direction, self._scale)
                dearer = self.problem.penalty(far.coef) - self.problem.penalty(point.coef)
                if max(far.value - point.value, 1e4 * dearer) <= 1e-10 * first_value:
                    return True
        return False

    def _search(
        self, point: Point, step: Array, length: float, hessian: bool
    ) -> tuple[Point | None, float]:
        """A line search that trusts slopes over values, which one gross outlier can swamp."""
        problem = self.problem
        start = problem.slope_along(point, step, arriving=False)
        if not start < 0:
            return None, 0.0
        if self._quadratic and not hessian:
            return problem.least_on_line(point, step, self._scale), 1.0
        noise = 1e-14 * abs(point.value)
        noise += self._rounding(point) * math.sqrt(point.squared_slope / self.curvature)
        best, low, low_slope, high, high_slope = None, 0.0, start, math.inf, math.nan
        for _ in range(_TRIALS):
            trial = self._at(self._move(point, step, length), hessian)
            taken = step if problem.lasso is None else (trial.coef - point.coef) / length
            slope = problem.slope_along(trial, taken, arriving=True)
            fall = point.value - trial.value
            lower = fall >= -noise or (self._convex and slope <= 0 and taken is step)
            if lower and (slope <= -0.5 * start or fall > noise - 0.1 * length * start):
                if slope >= 0.9 * start or self._projected or length > 1e30:
                    return trial, length
                best, low, low_slope = trial, length, slope
            else:
                high, high_slope = length, slope
            if high == math.inf:
                length *= 8
            elif high - low < 1e-2 * low:
                break
            else:
                share = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.1
                length = low + min(max(share, 0.1), 0.7) * (high - low)
            hessian = self._eager or self._blend > 0
        return best, low
