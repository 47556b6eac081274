"""A linear model's loss as a function of its parameters, for `scipy.optimize.minimize`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import ABSENT, FLOAT64, Array, as_real
from athena_py._ranks import Ranks
from athena_py.fitting._model import HESSIAN, MAX_HESSIAN, TIMES, Model
from athena_py.losses import MSELoss, PointwiseLoss
from athena_py.losses._base import non_negative


class LinearObjective:
    """`loss(X @ slopes + intercept, y, sample_weight) + l2 * |slopes|² / 2`, and its derivatives.

    The parameters are the slopes, then the intercept; for `CCELoss`, those of each class in turn.
    `size` is their number. X is read in place at each call, so it must not change meanwhile.

    With `comm`, an mpi4py communicator, each rank passes its own rows, and all ranks must make the
    same calls. Each gets the same result, for all the rows.
    """

    #: What the rows' curvatures were last found for, and those.
    _curvature: tuple[Any, Array] = None, ABSENT

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        loss: PointwiseLoss | str,
        intercept: bool = True,
        *,
        sample_weight: ArrayLike | None = None,
        l2: float = 0.0,
        comm: Any = None,
    ) -> None:
        ranks = Ranks(comm)
        with ranks.together():
            self._model = model = Model(X, y, loss, sample_weight, intercept, ranks)
            l2 = non_negative("l2", l2)
            ranks.agree(l2=l2)
            if model.loss.reduction == "none":
                raise ValueError("loss has reduction='none', but an objective is a single number")
            self.size: int = model.outputs * model.design.width
            penalised = np.arange(model.design.width) < model.design.features
            self._ridge = np.tile(l2 * penalised, model.outputs) if l2 else None
            ones = model.against(np.broadcast_to(1.0, model.design.rows), MSELoss())
            if not np.isfinite(ones.sums(np.zeros(model.design.width)).gradient).all():
                model.refuse_not_finite()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_curvature"}

    @property
    def loss(self) -> PointwiseLoss:
        """The loss itself, not a copy: a change to its parameters changes the objective."""
        return self._model.loss

    def __call__(self, params: ArrayLike) -> float:
        """Return the value."""
        return self.value_and_gradient(params)[0]

    def value(self, params: ArrayLike) -> float:
        """Return the value."""
        return self.value_and_gradient(params)[0]

    def gradient(self, params: ArrayLike) -> Array:
        """Return the gradient."""
        return self.value_and_gradient(params)[1]

    def value_and_gradient(self, params: ArrayLike) -> tuple[float, Array]:
        """Return both from one pass over X; give this to `minimize` with `jac=True`."""
        with self._model.ranks.together():
            coef = self._vector(params, "params")
            sums = self._model.sums(coef)
        value, gradient = sums.value, sums.gradient
        if (total := self._total) != 1:
            value, gradient = total * value, total * gradient
        if self._ridge is not None:
            pull = self._ridge * coef
            value, gradient = value + 0.5 * float((pull * coef).sum()), gradient + pull
        return value, gradient

    def hess(self, params: ArrayLike) -> Array:
        """Return the Hessian, as (size, size)."""
        if self.size > MAX_HESSIAN:
            raise ValueError(
                f"hess takes up to {MAX_HESSIAN} parameters, not {self.size}: use hessp"
            )
        with self._model.ranks.together():
            sums = self._model.sums(self._vector(params, "params"), HESSIAN)
        hessian = self._total * sums.matrix
        if self._ridge is not None:
            hessian.flat[:: self.size + 1] += self._ridge
        return hessian

    def hessp(self, params: ArrayLike, vector: ArrayLike) -> Array:
        """Return the Hessian times a vector, without forming the Hessian."""
        model = self._model
        with model.ranks.together():
            direction = self._vector(vector, "vector")
            curvature = self._curvature_at(self._vector(params, "params"))
            product = model.weighted_sums(ABSENT, curvature, TIMES, direction).gradient
        product = product if (total := self._total) == 1 else total * product
        return product if self._ridge is None else product + self._ridge * direction

    @property
    def _total(self) -> float:
        return float(self._model.total_weight) if self._model.loss.reduction == "sum" else 1.0

    def _curvature_at(self, coef: Array) -> Array:
        """Each row's curvature, or its classes' probabilities. Solvers ask often at one point."""
        model, (key, curvature) = self._model, self._curvature
        # A change of parameters makes a new handle, at another address while this one is kept.
        if key != (wanted := (coef.tobytes(), model.loss._handle or repr(model.loss))):
            _, slope, curvature = model.tabulate(coef)
            if model.outputs > 1 and slope.size:
                curvature = slope + model.targets()
            self._curvature = wanted, curvature
        return curvature

    def _vector(self, values: Any, name: str) -> Array:
        plain = type(values) is np.ndarray and values.dtype is FLOAT64 and values.flags.carray
        array: Array = values if plain else as_real(values, name)
        if array.shape != (self.size,):
            intercept = ", then the intercept" if self._model.design.intercept else ""
            classes = ", for each class" if self._model.outputs > 1 else ""
            raise ValueError(
                f"{name} has shape {array.shape}, but must have shape ({self.size},): "
                f"the slopes{intercept}{classes}"
            )
        return array if plain else array.astype(FLOAT64)
