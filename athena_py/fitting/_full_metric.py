"""When L-BFGS takes the whole Hessian as its metric, lest correlated features make it crawl."""

import math

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._metric import Diagonal, Metric, cholesky
from athena_py.fitting._model import HESSIAN, MAX_HESSIAN, MAX_NEWTON
from athena_py.fitting._problem import Point, Problem
from athena_py.fitting._rotation import suits_newton
from athena_py.fitting._row_metric import RowMetric

#: Finding out whether it is needed takes about this many steps, so a cheaper one is formed at once.
_FEW_STEPS = 40


class FullMetric:
    """For fits without `l1`. It is formed once the steps without it look like costing more, in the
    coefficients or in the rows, whichever are fewer; for sparse X, only in the rows."""

    #: In steps: the cost of finishing with it, and the wait before it is formed again.
    _cost = _again = math.inf
    #: The steps since it was last formed, and the first and least of their sizes.
    _age, _first, _least = 0, 0.0, math.inf
    _due = False
    metric: Metric | None = None
    _penalty: Diagonal | None = None
    #: Whether it could not be formed, for a problem that Newton's method can take and recondition.
    gave_way = False

    def __init__(self, problem: Problem, means: Array) -> None:
        self.problem, model = problem, problem.model
        rows, width, outputs = model.count, model.design.width, model.outputs
        size, directions = outputs * width, rows * max(outputs - 1, 1)
        in_rows = directions < size and model.ranks.size == 1 and problem.ridge is not None
        order = directions if in_rows else size
        if problem.lasso is not None or order > MAX_HESSIAN:
            return
        sparse = model.ranks.max(model.design.sparse)
        if sparse and not (in_rows and order <= min(size / 2, MAX_NEWTON)):
            return
        if problem.ridge is None and rows < width:
            return
        self._in_rows = None
        if in_rows and problem.ridge is not None:
            self._in_rows = RowMetric(model, problem.ridge[:width], means)
        # In multiplications of a matrix product, of which an entry of a pass costs eight.
        if sparse:
            step = 32 * outputs * model.entries() + 480 * size + 5e6
            pairs = np.square(model.design.stored, dtype=float).sum()
            products = 100 * (pairs + 2 * rows**2) / step
        else:
            step = 8 * (rows + 60) * size + 5e6
            each_row = width * (rows / 2 + 150) if in_rows else size * (size / 2 + 50)
            products = rows * each_row / step
        factor = order**2 * (order / 4 + 300) / step
        self._cost = 6 + 1e8 / step + products + factor
        if not problem.quadratic:
            self._again = 10 + 2 * (factor + products * (not in_rows))
            self._cost += 30 + self._again
        self._due = self._cost < _FEW_STEPS

    def is_due(self, excess: float) -> bool:
        """Ask once for each step, with its size over that at which the fit would end."""
        self._age += 1
        if self.metric:
            self._due = self._age >= self._again
        elif 0 < excess < math.inf:
            self._first, self._least = self._first or excess, min(self._least, excess)
            pace = math.log(self._first / self._least) / self._age
            slow = self._age > 2 + self._cost / 5 and math.log(self._least) > pace * self._cost
            self._due = slow or self._age > 2 * self._cost
        return self._due

    def may_be_short(self, point: Point, least: float) -> bool:
        """Whether the objective might fall by more than `least`, unseen by a diagonal metric.

        Along some directions the penalty may be all the curvature, but there is never less.
        """
        if self.metric or self._penalty is None:
            return not self.metric
        return not kernels.inner(point.gradient, self._penalty.solve(point.gradient)) <= 2 * least

    def best(self, coef: Array, scale: float, blend: float, diagonal: Diagonal) -> Metric:
        problem, features = self.problem, self.problem.model.design.features
        if problem.ridge is not None and problem.lasso is None:
            least = np.r_[problem.ridge[:features], diagonal.sizes[features:] ** 2]
            self._penalty = Diagonal(np.maximum(least, 1e-200), diagonal.means)
        if self._due:
            with np.errstate(all="ignore"):  # Products of rows overflow long before the rows do
                self.metric = self._form(coef, scale, blend, diagonal.sizes)
            self._due, self._age, self._first, self._least = False, 0, 0.0, math.inf
            self._cost *= 1 if self.metric else 4
            self.gave_way = not self.metric and suits_newton(problem.model, bool(self._penalty))
        return self.metric or diagonal

    def _form(self, coef: Array, scale: float, blend: float, sizes: Array) -> Metric | None:
        """None if rounding or a negative curvature would spoil it."""
        if self._in_rows is None:
            hessian = self.problem.model.sums(coef, HESSIAN, scale, blend).matrix
            return cholesky(self.problem.penalised(hessian), 1e-11, overwrite=True)
        self._in_rows.sizes = sizes
        return self._in_rows if not blend and self._in_rows.factorise(coef, scale) else None
