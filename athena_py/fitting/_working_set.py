"""l1 fits with many features: Newton's method on the few that matter."""

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._descent import Descent
from athena_py.fitting._problem import Problem

_FIRST_SIZE, _ROUNDS = 64, 100
#: The most coefficients in a set; beyond it, L-BFGS works on all features.
_LARGEST = 2000


class WorkingSet(Descent):
    """Adds the features whose gradient most exceeds their penalty, until none does."""

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        problem, model = self.problem, self.problem.model
        assert problem.lasso is not None
        features, shape = model.design.features, (model.outputs, model.design.width)
        limits = problem.lasso[:features] * (1 + 1e-9)
        spreads = np.sqrt(
            np.maximum(self.gram[0] - model.design.intercept * self.gram[1] ** 2, 1e-300)
        )
        solved, self.failure = None, None
        for _ in range(_ROUNDS):
            self.point = problem.at(coef, scale)
            pulls = np.abs(self.point.gradient.reshape(shape)[:, :features]).max(axis=0)
            scores = (pulls - limits) / spreads[:features]
            active = coef.reshape(shape)[:, :features].any(axis=0)
            wanting = int(np.count_nonzero(scores[~active] > 0))
            if solved is not None and not wanting and solved <= tolerance:
                return coef
            count = int(active.sum())
            size = min(features, count + min(max(_FIRST_SIZE, count), 2 * wanting + 16))
            if size * model.outputs > _LARGEST:
                break
            scores[active] = np.inf
            solved = max(tolerance, 1e-2) if wanting > count / 20 else tolerance
            chosen = np.sort(np.argpartition(-scores, size - 1)[:size])
            coef = self._run_on(chosen, coef.reshape(shape), scale, solved, blend)
            if self.failure:
                return coef
        return super().run(coef, scale, tolerance, blend)

    def _run_on(
        self, features: Array, coef: Array, scale: float, tolerance: float, blend: float
    ) -> Array:
        problem, design = self.problem, self.problem.model.design
        assert problem.lasso is not None
        kept = np.r_[features, design.features : design.width]
        model = problem.model.replace(design=design.subset(features))
        ridge = None if problem.ridge is None else problem.ridge[kept]

        def embed(part: Array) -> Array:
            whole = np.zeros(coef.shape)
            whole[:, kept] = part.reshape(model.outputs, -1)
            return whole.ravel()

        inner = Descent(
            Problem(model, ridge, problem.lasso[kept]),
            np.diag(self.gram[0, kept]),
            True,
            self.curvature,
            lambda part, value, scale: self.report(embed(part), value, scale),
        )
        found = inner.run(coef[:, kept].ravel(), scale, tolerance, blend)
        self.failure, self.last_step = inner.failure, inner.last_step
        return embed(found)
