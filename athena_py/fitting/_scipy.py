"""A method of `scipy.optimize.minimize` as the solver of a fit."""

import math
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.sparse import diags_array

from athena_py._arrays import Array
from athena_py.fitting._descent import Descent
from athena_py.fitting._metric import Cholesky
from athena_py.fitting._model import HESSIAN

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
WITH_HESSIAN = ("newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr")
METHODS = (*_WITHOUT_GRADIENT, "cg", "bfgs", "l-bfgs-b", "tnc", "slsqp", *WITH_HESSIAN)


class ScipyDescent(Descent):
    """SciPy works in coordinates without units. Our own steps check its answer, and finish it."""

    method: str

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        # A long step could leave the basin that reweighting is to keep to.
        if blend:
            coef = super().run(coef, scale, 1e-2, blend)
        return super().run(self._minimise(coef, scale), scale, tolerance, 0.0, drift)

    def _minimise(self, start: Array, scale: float) -> Array:
        self._scale, self._blend, self._drift = scale, 0.0, False
        first = self._factorise(self._at(start, True))
        assert self.memory
        metric, unit = self.memory.metric, math.sqrt(self._step(first)[1])
        if not 1e-7 * math.sqrt(abs(first.value)) < unit < math.inf:
            return start
        if isinstance(metric, Cholesky):
            basis = metric.inverse_root().T
        else:
            basis = diags_array(np.tile(1 / metric.sizes, self.problem.model.outputs))
        latest = first

        def value_and_gradient(x: Array) -> tuple[float, Array]:
            nonlocal latest
            latest = self.problem.at(start + unit * (basis @ x), scale)
            if not math.isfinite(latest.value + latest.squared_slope):
                return 1e100, np.zeros(len(x))
            return (latest.value - first.value) / unit**2, basis.T @ latest.gradient / unit

        def hessian(x: Array) -> Array:
            matrix = self.problem.at(start + unit * (basis @ x), scale, HESSIAN).matrix
            with np.errstate(all="ignore"):
                return np.asarray(np.nan_to_num(basis.T @ matrix @ basis, posinf=0, neginf=0))

        arguments: dict[str, Any] = {"fun": value_and_gradient, "jac": True}
        if self.method in _WITHOUT_GRADIENT:
            arguments = {"fun": lambda x: value_and_gradient(x)[0]}
        elif self.method in WITH_HESSIAN:
            arguments["hess"] = hessian
        result = minimize(
            x0=np.zeros(len(start)),
            method=self.method,
            callback=lambda *_: self.report(latest.coef, latest.value, scale),
            **arguments,
        )
        found: Array = start + unit * (basis @ result.x)
        return found if result.fun < 0 else start
