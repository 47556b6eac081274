"""Fits of a loss with one kink, such as hinge, to sparse X under an l2 penalty."""

import math

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._descent import SEPARATED, TOLERANCE_WITHOUT_HESSIAN
from athena_py.fitting._interior import Interior
from athena_py.fitting._model import MAX_HESSIAN
from athena_py.fitting._row_space import is_wide
from athena_py.fitting._sweeps import Sweeps

_ROUNDS = 1000
#: If all rows' slopes pulled one column the same way, its tie would let the predictor move by this
#: many typical excesses. With less the anchors crawl, and with more the rows do.
_SLACK = 6


class DualAscent(Interior):
    """Shares the interior point's view of kinks, but needs memory only for rows and features."""

    @np.errstate(all="ignore")  # A faint penalty can overflow, and then the ascent gives way
    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        """Start from zero slopes, which `coef` alone would not give."""
        model, kinks = self.problem.model, self.kinks
        design, shares = model.design, model.shares(slice(None))
        bounds = shares * kinks.below[0], shares * (kinks.below[0] + kinks.jump[0])
        levels = kinks.at[0] + (model.targets() if model.residual else 0)
        sweeps = Sweeps(self.problem, self._squares, levels, bounds)
        # The slopes add up to about half the jump, or to less if rows can be fitted one by one.
        pull = 1 / (2 / kinks.jump.max() + 2 * sweeps.bend / (model.count * self._unit))

        entries, work = design.parts[0].nnz / design.rows + 20, 0.0
        order = model.count if is_wide(model) else design.width
        may_give_way = order <= MAX_HESSIAN
        self.failure = "it ran out of steps; a larger l2, or columns of like scale, would help"
        for _ in range(_ROUNDS):
            work += entries * sweeps.run(pull / (_SLACK * self._unit))
            self.report(coef := sweeps.coef, math.nan, scale)
            pull = np.abs(sweeps.slopes).sum()
            if self._is_optimal(coef, sweeps, *bounds):
                self.failure = None if model.residual or pull else SEPARATED
                return coef
            if may_give_way and work > order**3 / 10:
                break
        self.gave_way = may_give_way
        return coef

    def _is_optimal(self, coef: Array, sweeps: Sweeps, least: Array, most: Array) -> bool:
        """Then each row is on its kink or has its side's slope, and slopes balance the penalty."""
        excess, tolerance = self._excess(coef, 1.0)[0], TOLERANCE_WITHOUT_HESSIAN
        slopes, sides = sweeps.slopes, np.where(excess > 0, most, least)
        if not np.abs(excess).max(initial=0, where=slopes != sides) <= tolerance * self._unit:
            return False
        assert self.problem.ridge is not None
        features, imbalance = self.problem.model.design.features, sweeps.imbalance()
        gap = kernels.inner(sides - slopes, excess)
        gap += kernels.inner(imbalance[:features] / self.problem.ridge[:features], imbalance) / 2
        objective = kernels.inner(sides, excess) + self.problem.penalty(coef)
        level = np.abs(imbalance[features:]).sum() <= tolerance * np.abs(slopes).sum()
        return bool(level and gap <= tolerance * (objective or 1))
