"""Fits of a loss with one kink, such as hinge, to sparse X under an l2 penalty."""

import math

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._descent import SEPARATED, TOLERANCE_WITHOUT_HESSIAN
from athena_py.fitting._interior import Interior
from athena_py.fitting._model import MAX_HESSIAN
from athena_py.fitting._row_space import is_wide

_ROUNDS = 1000
#: The intercept's share of a typical row's curvature in the dual.
_TIE = 0.02


class DualAscent(Interior):
    """Shares the interior point's view of kinks, but needs memory only for rows and features."""

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        """Start from zero slopes, which `coef` alone would not give."""
        model, kinks, ridge = self.problem.model, self.kinks, self.problem.ridge
        design, features = model.design, model.design.features
        assert ridge is not None
        shares = model.shares(slice(None))
        state = np.zeros((design.rows, 4))
        kink, least, most, slopes = state.T
        kink[:] = kinks.at[0] + (model.targets() if model.residual else 0)
        least[:], most[:] = shares * kinks.below[0], shares * (kinks.below[0] + kinks.jump[0])
        inverse = 1 / ridge[0]  # Sparse columns keep their units, so they share one penalty
        tie = _TIE * inverse * self._squares[:features].sum() * design.intercept

        found, entries, work = np.zeros(features + 1), design.parts[0].nnz / design.rows + 20, 0.0
        coef, order = found[: design.width], model.count if is_wide(model) else design.width
        rng, may_give_way = np.random.default_rng(0), order <= MAX_HESSIAN
        self.failure = "it ran out of steps; a larger l2, or columns of like scale, would help"
        for _ in range(_ROUNDS):
            seed = rng.integers(1, 2**63)
            work += entries * kernels.dual_ascent(design.layout, inverse, tie, seed, state, found)
            self.report(coef, math.nan, scale)
            if self._error(coef, state) <= TOLERANCE_WITHOUT_HESSIAN:
                separated = not (model.residual or slopes.any())
                self.failure = SEPARATED if separated else None
                return coef
            if may_give_way and work > order**3 / 10:
                break
        self.gave_way = may_give_way
        return coef

    def _error(self, coef: Array, state: Array) -> float:
        """At the optimum each row is on its kink or has its side's slope, and slopes balance."""
        _, least, most, slopes = state.T
        excess = self._excess(coef, 1.0)[0]
        sides = np.where(excess > 0, most, least)
        astray = np.abs(excess).max(initial=0, where=slopes != sides) / self._unit
        objective = kernels.inner(sides, excess) + self.problem.penalty(coef)
        gap = kernels.inner(sides - slopes, excess) / (objective or 1)
        imbalance = abs(slopes.sum()) / (np.abs(slopes).sum() or 1)
        return float(np.max([astray, gap, imbalance * self.problem.model.design.intercept]))
