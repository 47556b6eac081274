"""The whole Hessian as the metric of L-BFGS, which on correlated features takes thousands of steps.

It is factorised in the features or in the rows, whichever are fewer.
"""

import math
from functools import cached_property

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._design import Design
from athena_py.fitting._metric import Cholesky, Diagonal, Metric, cholesky
from athena_py.fitting._model import HESSIAN, Model
from athena_py.fitting._problem import Problem

_LARGEST = 2000
#: Entries of X that are multiplied at a time.
_PANEL = 1 << 20
#: Woodbury's identity keeps four digits at this condition number.
_WORST_CONDITION = 1e12


class FullMetric:
    """For dense X with `l2` alone. It is formed once the steps without it have cost as much."""

    #: The steps until it is next formed, and from then until the time after.
    _wait = _again = math.inf
    _metric: Metric | None = None
    #: Whether it could not be formed, for a problem that Newton's method can take and recondition.
    gave_way = False

    def __init__(self, problem: Problem, means: Array) -> None:
        self.problem, self._means, model = problem, means, problem.model
        rows, size = model.count, model.outputs * model.design.width
        self._in_rows = rows < size and model.outputs == model.ranks.size == 1
        order = rows if self._in_rows else size
        if problem.ridge is None or problem.lasso is not None or order > _LARGEST:
            return
        if not model.ranks.max(model.design.sparse):
            # In multiplications of a matrix product, of which an entry of a pass costs twenty.
            step, products = 20 * rows * size + 1e7, rows * size * (order + 200)
            self._wait = self._first = 30 + (products + order**3) / step
            if not problem.quadratic:
                self._again = 10 + 2 * (products * (not self._in_rows) + order**3) / step

    def is_due(self) -> bool:
        """Ask once for each step."""
        self._wait -= 1
        return self._wait <= 0

    def best(self, coef: Array, scale: float, blend: float, diagonal: Diagonal) -> Metric:
        if self._wait <= 0:
            with np.errstate(all="ignore"):  # Products of rows overflow long before the rows do
                self._metric = self._form(coef, scale, blend, diagonal.sizes)
            self._wait = self._again if self._metric else 4 * self._first
            self.gave_way = not self._metric and len(coef) <= _LARGEST
        return self._metric or diagonal

    def _form(self, coef: Array, scale: float, blend: float, sizes: Array) -> Metric | None:
        """None if rounding or a negative curvature would spoil it."""
        problem, model = self.problem, self.problem.model
        if not self._in_rows:
            return cholesky(problem.at(coef, scale, HESSIAN, blend).matrix, 1e-11)
        used, curvature = model.used_rows(), model.tabulate(coef, scale)[2]
        assert curvature is not None
        assert problem.ridge is not None
        shares = model.shares(used)
        weights = shares * curvature[used]
        if blend or not (weights.min() >= 0 and 0 < (total := weights.sum()) < math.inf):
            return None
        matrix, means, penalty = self._products.copy(), np.zeros(len(coef)), problem.ridge.copy()
        if model.design.intercept:
            level = np.einsum("ij,j", matrix, weights / total)
            matrix -= level
            matrix -= (level - (level * weights).sum() / total)[:, None]
            means[:-1] = model.weighted_sums(curvature).gradient[:-1] / total
            penalty[-1] = total
        roots = np.sqrt(weights)
        matrix *= np.outer(roots, roots)
        matrix.flat[:: len(used) + 1] += 1
        if not (matrix.trace() < _WORST_CONDITION and (factor := cholesky(matrix, 1e-13))):
            return None
        return _InRows(model, Diagonal(penalty, means), factor, roots, shares, sizes)

    @cached_property
    def _products(self) -> Array:
        model, ridge = self.problem.model, self.problem.ridge
        assert ridge is not None
        design = model.design
        if design.intercept:  # It takes up any offset, which would cost the products their digits
            centre = design.centre + self._means[:-1] / design.factor
            design = design.standardised(centre, design.factor)
        return products_of_rows(design, ridge, model.used_rows())


class _InRows:
    """Woodbury's identity: the penalty's own inverse, less what the rows' curvature takes back."""

    def __init__(
        self,
        model: Model,
        penalty: Diagonal,
        factor: Cholesky,
        roots: Array,
        shares: Array | float,
        sizes: Array,
    ) -> None:
        self._model, self._penalty, self._factor = model, penalty, factor
        self._used, self._roots, self._shares, self.sizes = model.used_rows(), roots, shares, sizes

    def solve(self, right: Array) -> Array:
        model, roots, step = self._model, self._roots, self._penalty.solve(right)
        change = roots * model.predict(step)[self._used]
        if model.design.intercept:
            change -= roots * ((roots * change).sum() / (roots * roots).sum())
        slopes = np.zeros(model.design.rows)
        slopes[self._used] = roots * self._factor.solve(change) / self._shares
        step -= self._penalty.solve(model.weighted_sums(slopes).gradient)
        return step


def products_of_rows(design: Design, ridge: Array, used: Array) -> Array:
    """Of each two of these rows, over the penalty."""
    roots = ridge[: design.features] ** -0.5 * design.factor
    if design.sparse:
        rows = design.parts[0][used].astype(np.float64)
        rows.data = (rows.data - design.centre[rows.indices]) * roots[rows.indices]
        return np.asarray((rows @ rows.T).toarray())
    products = np.zeros((len(used), len(used)))
    panels = 1 + len(used) * design.features // max(_PANEL, products.size)
    for features in np.array_split(np.arange(design.features), panels):
        rows = np.empty((len(used), len(features)))
        for start, block in design.subset(features).blocks():
            own = slice(*used.searchsorted([start, start + len(block)]))
            np.subtract(block[used[own] - start], design.centre[features], out=rows[own])
        rows *= roots[features]
        kernels.add_products(rows, rows, True, products)
    return products
