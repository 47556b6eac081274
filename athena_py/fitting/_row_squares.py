"""Least squares with fewer rows than coefficients, solved for one number in each row.

With a pull u on each row, the slopes are X'u over the penalty, and each residual is u over twice
the row's share of the weight. What is unmet of that proves how far the objective is from its least.
Without a penalty the residuals are zero, and the columns' variances pick one of the equal fits.
"""

import math
from collections.abc import Callable

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import kernels
from athena_py.fitting._basis import Basis
from athena_py.fitting._descent import SLOPES, TOLERANCE_WITHOUT_HESSIAN
from athena_py.fitting._metric import EPSILON, cholesky
from athena_py.fitting._model import HESSIAN, Model
from athena_py.fitting._problem import Report
from athena_py.fitting._rotation import MOST_DENSE_ROWS
from athena_py.fitting._row_metric import centred_products
from athena_py.losses import MSELoss

#: Of the sparse columns, such as common words, that are solved for exactly.
_MOST_HEAVY = 1_000
#: It gives way unless what is unmet falls tenfold in so many steps, on average.
_STEPS_PER_DIGIT = 25

type Solve = Callable[[Array], Array]


def suits_rows(model: Model) -> bool:
    """Whether this solver can take the model, with no standard error lost."""
    small = model.design.sparse or model.count <= MOST_DENSE_ROWS
    wide = model.effective_count < model.design.width
    return type(model.loss) is MSELoss and model.ranks.size == 1 and small and wide


class RowSquares:
    """Conjugate gradients. They need one step on dense X, where the matrix is factorised."""

    #: It never fails, but may give way to the solvers that any smooth loss can use.
    failure, gave_way = None, False

    def __init__(self, basis: Basis, report: Report) -> None:
        self._basis, self._report, self._penalised = basis, report, basis.ridge is not None
        self._model = model = basis.model
        self._used = slice(None) if model.weights is None else model.used_rows()
        self._shares = np.full(model.count, model.shares(self._used))
        penalties = basis.variances() if basis.ridge is None else basis.ridge
        self._ridge = np.where(penalties > 0, penalties, np.inf)
        self._ridge[model.design.features :] = np.inf

    def run(self, coef: Array) -> Array:
        with np.errstate(all="ignore"):  # Products of rows overflow long before the rows do
            found = self._solve()
        if found is None:
            self.gave_way = True
            return coef
        self._report(found, np.nan, 1.0)
        return found

    def _solve(self) -> Array | None:
        """None if rounding or slow progress defeats it."""
        model, shares, inverses = self._model, self._shares, 1 / self._ridge
        gives = self._penalised / (2 * shares)  # Each row's residual, for a pull of 1
        solve = (self._sparse_solve if model.design.sparse else self._dense_solve)(gives)
        y = model.targets()[self._used]
        unmet = self._centred(y)
        rounding = 1e-26 * self._mean_square(unmet)
        if solve is None or not 1e-250 < rounding < 1e200:
            return None
        coef, pulls, direction = np.zeros(len(inverses)), np.zeros(len(y)), np.zeros(len(y))
        previous, due, failed_proofs = math.inf, None, 0
        while failed_proofs < 3:
            wanted = solve(unmet)
            if model.design.intercept:
                wanted -= shares * wanted.sum()
            size = kernels.inner(wanted, unmet)
            due = due / 10 ** (1 / _STEPS_PER_DIGIT) if due else 100 * size
            if not 0 < size < due:
                break
            direction, previous = wanted + size / previous * direction, size
            move = inverses * self._gather(model, direction)
            change = self._centred(model.predict(move)[self._used] + gives * direction)
            length = size / (kernels.inner(direction, change) or math.nan)
            coef, pulls = coef + length * move, pulls + length * direction
            unmet = unmet - length * change
            loss = self._mean_square(gives * pulls)
            penalty = kernels.inner(pulls, y) / 2 - loss
            enough = min(TOLERANCE_WITHOUT_HESSIAN**2 * loss, SLOPES**2 * penalty) + rounding
            if self._mean_square(unmet) > enough:
                continue
            # Updates hide rounding error, so the proof starts again from the slopes.
            offsets = y - model.predict(coef)[self._used] - gives * pulls
            unmet, previous = self._centred(offsets), math.inf
            if self._mean_square(unmet) <= enough:
                coef[model.design.features :] = kernels.inner(shares, offsets)
                # Pulls that cancel leave rounding error in the slopes, where no row can see it.
                gain = kernels.inner(self._basis.squares, inverses)
                noise = EPSILON**2 * gain * self._mean_square(pulls / shares)
                return coef if noise <= 1e-14 * penalty else None
            failed_proofs += 1
        return None

    def _mean_square(self, values: Array) -> float:
        return float(kernels.inner(self._shares * values, values))

    def _centred(self, values: Array) -> Array:
        """Less what the intercept takes up."""
        return values - self._model.design.intercept * float(kernels.inner(self._shares, values))

    def _gather(self, model: Model, pulls: Array) -> Array:
        """The sum of the rows, each times its pull."""
        return model.weighted_sums(model.over_shares(pulls, self._used)).gradient

    def _dense_solve(self, gives: Array) -> Solve | None:
        design, means = self._model.design, self._basis.gram[1]
        products = centred_products(design, self._ridge, means, self._model.used_rows())
        if design.intercept:
            products += products.trace() / len(products) ** 2  # Pulls add up to zero
        products.flat[:: len(products) + 1] += gives
        factor = cholesky(products, 1e-9, overwrite=True)
        return factor.solve if factor else None

    def _sparse_solve(self, gives: Array) -> Solve | None:
        """As if rows shared only their heaviest columns, by Woodbury's identity."""
        model, inverses = self._model, 1 / self._ridge
        design, heavy = model.design, self._heavy_columns()
        inverses[heavy] = 0
        diagonal = design.squared().predict(inverses)[self._used] + gives
        diagonal += 1e-6 * diagonal.mean()
        if not (len(heavy) or design.intercept):
            return lambda right: right / diagonal
        narrow = model.replace(design=design.subset(heavy))
        curvatures = model.over_shares(1 / diagonal, self._used)
        matrix = narrow.weighted_sums(ABSENT, curvatures, HESSIAN).matrix
        matrix.flat[: len(heavy) * len(matrix) : len(matrix) + 1] += self._ridge[heavy]
        if not (factor := cholesky(matrix, 1e-9, overwrite=True)):
            return None

        def solve(right: Array) -> Array:
            taken = narrow.predict(factor.solve(self._gather(narrow, right / diagonal)))
            return np.asarray((right - taken[self._used]) / diagonal)

        return solve

    def _heavy_columns(self) -> Array:
        """As many as cost a few passes to factorise. Divided by its variance, none is heavy."""
        model, design = self._model, self._model.design
        entries = model.entries()
        count = min(math.isqrt(entries) * 2 // 3, model.count // 4, _MOST_HEAVY) * self._penalised
        masses = (self._basis.squares / self._ridge)[: design.features]
        heavy = np.argpartition(-masses, count)[:count]
        heavy = heavy[np.argsort(-masses[heavy])]
        heavy = heavy[design.stored[heavy].cumsum() <= 4 * math.isqrt(entries * design.rows)]
        return np.asarray(np.sort(heavy))
