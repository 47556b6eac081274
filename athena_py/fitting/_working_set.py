"""l1 fits with many features: Newton's method on the few that matter."""

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._columns import descend_columns, suits_columns
from athena_py.fitting._descent import Descent
from athena_py.fitting._model import MAX_NEWTON, Model
from athena_py.fitting._problem import Problem

_FIRST_SIZE, _ROUNDS = 64, 100
#: The largest set that Newton's method takes over from coordinate descent, near the optimum.
_MOST_FINISHED = 3 * MAX_NEWTON // 2
#: The fewest steps that make L-BFGS worth a try, and a step's own cost, in entries of X.
_FEWEST_STEPS, _STEP_ENTRIES = 20, 150_000


class WorkingSet(Descent):
    """Adds the features whose gradient most exceeds their penalty, until none does."""

    #: Whether L-BFGS has so far been quicker than Newton's method on a large, sparse set.
    _light = True

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        # An estimate of the scale, which asks for the drift, needs more digits than columns give.
        if suits_columns(self.problem) and not drift:
            found = self._grow(coef, scale, tolerance, blend, by_columns=True)
            if not self.failure:
                return found
        return self._grow(coef, scale, tolerance, blend, by_columns=False)

    def _grow(
        self, coef: Array, scale: float, tolerance: float, blend: float, by_columns: bool
    ) -> Array:
        """Coordinate descent `by_columns` takes a set of any size, but may fail on hard ones."""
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
            growth = max(_FIRST_SIZE, count) * (4 if by_columns else 1)
            size = min(features, count + min(growth, 2 * wanting + 16))
            if size * model.outputs > MAX_NEWTON and not by_columns:
                break  # L-BFGS then works on all features
            scores[active] = np.inf
            solved = max(tolerance, 1e-2) if wanting > count / 20 else tolerance
            chosen = np.sort(np.argpartition(-scores, size - 1)[:size])
            coef = self._run_on(chosen, coef.reshape(shape), scale, solved, blend, by_columns)
            if self.failure:
                return coef
        return super().run(coef, scale, tolerance, blend)

    def _run_on(
        self,
        features: Array,
        coef: Array,
        scale: float,
        tolerance: float,
        blend: float,
        by_columns: bool,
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

        def report(part: Array, value: float, scale: float) -> None:
            self.report(embed(part), value, scale)

        narrow, found = Problem(model, ridge, problem.lasso[kept]), coef[:, kept].ravel()
        steps = _affordable_steps(model) * (self._light and not by_columns)
        if by_columns and len(features) > 2 * _FIRST_SIZE:
            final = tolerance <= self.tolerance
            best = descend_columns(narrow, found, final, report)
            if best is None or not final:
                self.failure = "coordinate descent is too slow" if best is None else None
                return embed(found if best is None else best)
            found, steps = best, _FEWEST_STEPS  # Mostly, L-BFGS has only to confirm it
        if light := steps >= _FEWEST_STEPS:
            inner = Descent(narrow, self.gram[:, kept], False, self.curvature, report)
            inner.most_steps = steps
            found = inner.run(found, scale, tolerance, blend)
            light = not inner.failure or len(found) > _MOST_FINISHED
            self._light = light or by_columns
        if not light:
            inner = Descent(narrow, np.diag(self.gram[0, kept]), True, self.curvature, report)
            found = inner.run(found, scale, tolerance, blend)
        self.failure, self.last_step = inner.failure, inner.last_step
        return embed(found)


def _affordable_steps(model: Model) -> int:
    """The passes over a sparse set that cost as much as a few factorisations; 0 if it is dense."""
    if not model.ranks.max(model.design.sparse):
        return 0
    size = model.outputs * model.design.width
    return int(0.06 * size**3 / (model.outputs * model.entries() + _STEP_ENTRIES))
