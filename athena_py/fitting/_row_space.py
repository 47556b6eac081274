"""The interior point for an l2 penalty and few rows: it solves for their slopes instead."""

from functools import cached_property
from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._descent import SEPARATED
from athena_py.fitting._interior import Interior
from athena_py.fitting._metric import EPSILON, cholesky, forced_cholesky
from athena_py.fitting._model import MAX_HESSIAN, Model
from athena_py.fitting._row_metric import products_of_rows


def is_wide(model: Model) -> bool:
    """Whether the rows make a smaller matrix than the features, and no standard error is lost."""
    return model.effective_count < model.design.width and model.count <= MAX_HESSIAN


class RowSpaceInterior(Interior):
    """Takes the same steps as `Interior`, through Woodbury's identity, which rounds more."""

    most_steps = 60

    def run(self, *arguments: Any, **options: Any) -> Array:
        with np.errstate(all="ignore"):  # Products of rows overflow long before the rows do
            coef = super().run(*arguments, **options)
        small = self.problem.model.design.features <= MAX_HESSIAN
        self.gave_way |= small and self.failure not in (None, SEPARATED)
        return coef

    @cached_property
    def _used(self) -> Array:
        return self.problem.model.used_rows()

    @cached_property
    def _products(self) -> Array:
        assert self.problem.ridge is not None
        return products_of_rows(self.problem.model.design, self.problem.ridge, self._used)

    def _step(
        self,
        coef: Array,
        target: float,
        change: Array | None,
        step: Array | None,
        fresh: bool = False,
    ) -> tuple[Array, Array]:
        model, ridge, used = self.problem.model, self.problem.ridge, self._used
        assert ridge is not None
        shares, slopes = model.shares(used), self.rows.slopes()
        aimed, curvature = self.rows.linearise(target, change)
        curvature = np.maximum(curvature[used], 1e-290 / np.maximum(shares, 1e-290))
        if fresh:
            matrix = self._products.copy()
            matrix.flat[:: len(used) + 1] += 1 / (shares * curvature)
            self._factor = cholesky(matrix, 1e-13) or forced_cholesky(matrix, matrix.diagonal())
            self._level = self._factor.solve(np.ones(len(used)))
            self._inverse = np.divide(1, ridge, out=np.zeros(len(ridge)), where=ridge > 0)
            # Kept apart from the aims, this falls to nothing, and so does its rounding error.
            self._balance = model.weighted_sums(slopes).gradient + ridge * coef
            self._lag = self._lags(coef)
            self._drift = self._lag - self._predict(self._inverse * self._balance)
        aims = (aimed - slopes)[used] / curvature
        moved, rise = self._factor.solve(aims + self._drift[used]), 0.0
        if model.design.intercept:
            excess = self._balance[-1] + self._leash[-1] * coef[-1] + moved.sum()
            rise = -excess / (self._level.sum() + self._leash[-1])
        moves = model.over_shares(moved + rise * self._level, used)
        step = -self._inverse * (self._balance + model.weighted_sums(moves).gradient)
        step[model.design.features :] = rise
        change = self._predict(step) + self._lag
        # Near its kink, a row's curvature would magnify the product's rounding error.
        near = shares * curvature * self._products.diagonal() > 1
        change[used[near]] = (moves[used] / curvature - aims)[near]
        return step, change

    def _lags(self, coef: Array) -> Array:
        """How far each row's excess is from the one that the steps have tracked."""
        above, under = self.rows.state[:2, 0]
        lags: Array = self._excess(coef, self._scale)[0] - (above - under)
        return np.where(np.abs(lags) > 4 * EPSILON * (above + under), lags, 0)

    def _check(self, coef: Array, jump: float) -> str | None:
        """The duality gap, from the true excesses, must be a negligible share of the objective."""
        model, below = self.problem.model, self.rows.below
        far = 1e6 * self._unit if model.residual else np.inf  # Only its side matters to an outlier
        excess = np.clip(self._excess(coef, self._scale), -far, far)
        sides = below + self._scale * self.kinks.jump * (excess > 0)
        gaps = np.abs((sides - (below + self.rows.state[2])) * excess).sum(axis=0)
        gap = np.average(gaps, weights=model.weights)
        gap += kernels.inner(self._balance, self._inverse * self._balance) / 2
        # A gross outlier must not excuse the other rows.
        if not gap <= 1e-7 * min(self.problem.at(coef, self._scale).value, jump * self._unit):
            return "rounding error stopped its interior point; a larger l2 would help"
        return super()._check(coef, jump)
