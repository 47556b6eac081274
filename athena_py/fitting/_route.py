"""One fit from start to finish: chooses a solver and a start, runs it, and assesses the answer."""

import math
import weakref
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import kernels
from athena_py.fitting import _inference, _mm, _scale, _scipy
from athena_py.fitting._basis import Basis
from athena_py.fitting._descent import SEPARATED, Descent
from athena_py.fitting._design import Design
from athena_py.fitting._dual import DualAscent
from athena_py.fitting._interior import Interior, Kinks, find_kinks
from athena_py.fitting._metric import Cholesky, lasso_step
from athena_py.fitting._model import DIAGONAL, HESSIAN, MAX_HESSIAN, MAX_NEWTON, SLOPE_RATIOS, Model
from athena_py.fitting._occupied import Occupied
from athena_py.fitting._problem import Problem
from athena_py.fitting._rotation import QuickRotation, Rotation, can_rotate, suits_newton
from athena_py.fitting._row_space import RowSpaceInterior, is_wide
from athena_py.fitting._row_squares import RowSquares, suits_rows
from athena_py.fitting._sweeps import suits_sweeps, swept_start
from athena_py.fitting._working_set import WorkingSet
from athena_py.losses import MSELoss

#: The most coefficients for Newton's method with a penalty; and where another way is cheap, as on
#: sparse X or for `l2` on few rows. Without a penalty only it finds the rank and standard errors,
#: so it goes further.
_NEWTON_PENALISED, _NEWTON_RIVALLED = 500, 200
_RESIDUAL_GRID = np.concatenate([[0.0], np.exp2(np.arange(-200.0, 200, 2))])
_NO_RESIDUALS = np.zeros(len(_RESIDUAL_GRID))
_RESIDUAL_GRID.flags.writeable = _NO_RESIDUALS.flags.writeable = False  # Users' losses see them


class Route:
    """After `solve`, `coef` holds working coefficients, and `failure` says what is amiss."""

    def __init__(
        self,
        columns: Occupied,
        l2: float,
        l1: float,
        estimate: str | None,
        method: str,
        callback: Callable[[dict[str, Any]], object] | None,
        tried: tuple[type, ...] = (),
        rotation: Rotation | QuickRotation | None = None,
    ) -> None:
        self.columns, self._l2, self._l1 = columns, l2, l1
        self._method, self._tried, self.rotation = method, tried, rotation
        model = rotation.model if rotation else columns.model
        self.estimate, self.callback, self.steps, self.scale = estimate, callback, 0, 1.0
        # A cycle would keep X and all working arrays alive until the garbage collector ran.
        self._report = partial(Route._record, weakref.proxy(self))
        self.basis = basis = Basis(model, l2, l1)
        self.penalised = bool(l2 or l1)
        kinks = find_kinks(basis.model)
        if method == "interior" and not kinks:
            raise ValueError(f"solver='interior' needs a piecewise linear loss, not {model.loss!r}")
        if method not in ("auto", "interior") and (kinks or l1):
            raise ValueError(
                f"solver={method!r} needs a smooth objective, but "
                f"{'l1' if l1 else repr(model.loss)} has a kink; solver='auto' is exact"
            )
        exact = self._exact_solver(kinks, method, tried) if kinks else None
        in_rows = not (l1 or estimate or tried) and method == "auto" and suits_rows(model)
        last_resort = not kinks and any(kind is not RowSquares for kind in tried)
        self.dense = not in_rows and (self._wants_hessian(model, method, exact) or last_resort)
        basis.measure(self.dense, robust=estimate == "mm")
        self.model = basis.model
        self.problem = Problem(basis.model, basis.ridge, basis.lasso)
        if self.problem.quadratic:
            self.problem.constants[HESSIAN if self.dense else DIAGONAL] = 2 * basis.gram
        self.solver: Descent | Interior | RowSquares
        self._first = np.zeros(model.outputs * self.model.design.width)
        if kinks and exact:
            self.solver = exact(self.problem, kinks, basis.squares, self._report)
            return
        if in_rows:
            self.solver = RowSquares(basis, self._report)
            return
        self.curvature, self.width = self._shape() if self.model.residual else self._null_model()
        kind = WorkingSet if l1 and not self.dense else Descent
        kind = kind if method == "auto" else _scipy.ScipyDescent
        self.solver = kind(self.problem, basis.gram, self.dense, self.curvature, self._report)
        if self.problem.quadratic and (half := basis.factorised):
            self.solver.exact = Cholesky(math.sqrt(2) * half.lower, math.sqrt(2) * half.sizes)
        if isinstance(self.solver, _scipy.ScipyDescent):
            self.solver.method = method
        if basis.sparse and self._has_last_resort():
            # By then L-BFGS has cost about as much as Newton's method would.
            self.solver.most_steps = 200 + 10 * min(model.count, model.design.width)

    def successor(self) -> Route | None:
        """If this route has given way, the next one, solved."""
        model, rotation = self.columns.model, None
        tried = (*self._tried, type(self.solver))
        if isinstance(self.rotation, QuickRotation):
            if not self._fell_short():
                return None
            tried = ()
        elif self._has_last_resort() and self._fell_short():
            rotation = Rotation(model, self.basis.centre) if can_rotate(model) else None
        elif not self.solver.gave_way:
            return None
        settings = self._l2, self._l1, self.estimate, self._method, self.callback
        route = Route(self.columns, *settings, tried, rotation)
        route.steps = self.steps
        # A solver that reports only its answer cannot have left the state to resume from.
        route.solve(self._start if isinstance(self.solver, RowSquares) else None)
        return route

    def to_user(self, coef: Array) -> Array:
        """A row for each output."""
        user = self.basis.to_user(coef.reshape(self.model.outputs, -1))
        return self.columns.widen(self.rotation.to_user(user) if self.rotation else user)

    def aliased(self) -> Array:
        """The positions of the coefficients that neither the data nor a penalty determine."""
        if self.rotation:
            return ABSENT
        return self.columns.widen(self.basis.aliased, not self.penalised).nonzero()[0]

    @cached_property
    def residuals(self) -> _scale.Residuals:
        return _scale.Residuals(self.model)

    def solve(self, start: Mapping[str, Any] | None) -> None:
        self._start = start
        coef, scale = self._resume(start) if start is not None else (None, None)
        if isinstance(solver := self.solver, RowSquares):
            self.coef = solver.run(self._first)
        elif self.estimate == "mm":
            coef, scale = _mm.s_estimate(self.basis) if coef is None else (coef, scale)
            self.scale = scale or 0.0
            self.coef = solver.run(coef, scale, blend=1.0) if scale else coef
        elif self.estimate == "mad":
            self.coef, self.scale = self._solve_with_mad(solver, coef, scale)
        elif isinstance(solver, Descent) and self.model.residual:
            self.coef = self._solve_in_given_units(solver, coef, scale)
        else:
            if isinstance(solver, Descent):
                plain = self.dense and not self.basis.sparse and type(self.model.design) is Design
                solver.may_sample = plain and coef is None
                light = self._method == "auto" and not self.dense
                if coef is None and light and suits_sweeps(self.problem):
                    given = self.basis.squares, self._first, self.curvature
                    coef = swept_start(self.problem, *given, self._report)
            self.coef = solver.run(self._first if coef is None else coef, 1.0)
        self.failure = solver.failure

    def assess(self) -> tuple[Array, Array, float]:
        """The standard errors, robustness weights and mean loss."""
        basis, model, solver, coef, scale = (
            self.basis,
            self.model,
            self.solver,
            self.coef,
            self.scale,
        )
        errors = np.full((model.outputs, self.columns.model.design.width), np.nan)
        if scale == 0:
            if not self.rotation:
                errors[:, ~basis.aliased] = 0
            sizes = self.residuals.sizes(coef)
            np.less_equal(sizes, 1e3 * basis.rounding(coef), out=sizes)
            return errors, sizes, 0.0
        kind, robust = _inference.outer_kind(model), model.residual and isinstance(solver, Descent)
        wanted = self.dense and not self.failure and model.effective_count > len(basis.gram)
        wanted = wanted and not self.rotation
        weights = self.residuals.per_row
        classical = isinstance(model.loss, MSELoss) and model.loss._handle is not None
        matrix = kind * (wanted and not classical and isinstance(solver, Descent))
        sums = model.sums(coef, matrix, scale, row_output=SLOPE_RATIOS * robust, per_row=weights)
        meat: Array | float
        if wanted and isinstance(solver, Interior):
            bread = model.weighted_sums(ABSENT, solver.densities(coef, scale), HESSIAN).matrix
            outer = model.weighted_sums(solver.slope_sizes(coef, scale), ABSENT, kind).matrix
            meat = _inference.gradient_covariance(model, outer)
            errors = _inference.standard_errors(
                basis, self.problem, coef, self.problem.penalised(bread), meat
            )
        elif wanted and isinstance(solver, Descent):
            if classical:
                variance = sums.value / (model.effective_count - len(basis.gram))
                meat = 4 * variance * basis.gram if self.penalised else 2 * variance
            else:
                meat = _inference.gradient_covariance(model, sums.matrix)
            exact = solver.exact if self.problem.lasso is None else None
            hessian = exact or self.problem.at(coef, scale, HESSIAN).matrix
            errors = scale * _inference.standard_errors(basis, self.problem, coef, hessian, meat)
        if robust and self.width < math.inf:
            weights *= 1 / self.curvature
        elif model.residual and isinstance(solver, Interior):
            # As for Huber's loss with gamma at the MAD, since a kink has no width of its own.
            cut = max(self.residuals.mad(coef), 1e3 * basis.rounding(coef))
            np.divide(cut, np.maximum(self.residuals.sizes(coef), cut, out=weights), out=weights)
        else:
            weights.fill(1)
        if model.weights is not None:
            weights[model.weights == 0] = 0
        return errors, weights, scale * (scale * sums.value)

    def _has_last_resort(self) -> bool:
        """Whether this is L-BFGS without `l1`, from which Newton's method can take over."""
        light = isinstance(self.solver, Descent) and not self.dense
        return light and not self._l1 and suits_newton(self.columns.model, self._l2 > 0)

    def _fell_short(self) -> bool:
        if self.solver.gave_way:
            return True
        if self.failure:
            return self.failure != SEPARATED
        if self.penalised:
            return False
        # Slopes that cancel each other this far leave a gradient that is mostly rounding error.
        rounding = max(map(self.basis.rounding, self.coef.reshape(self.model.outputs, -1)))
        signal = self.basis.mean_square_y if self.model.residual else 1
        return rounding**2 > 1e-18 * signal + 1e-270

    def _wants_hessian(self, model: Model, method: str, exact: type[Interior] | None) -> bool:
        if exact not in (None, Interior):
            return False
        design = model.design
        size = model.outputs * design.width
        needs = [
            (exact is not None, f"{type(model.loss).__name__}", MAX_HESSIAN),
            (self.estimate == "mm", "scale='mm'", _mm.MAX_FEATURES),
            (method in _scipy.WITH_HESSIAN, f"solver={method!r}", MAX_HESSIAN),
        ]
        for needed, name, limit in needs:
            if needed and size > limit + 1:
                kind = " that are not empty" * (self.columns.width > design.width)
                raise ValueError(
                    f"{name} takes up to {limit} features, but X has {design.features}{kind}"
                )
        return size <= self._newton_limit(model) or any(need[0] for need in needs)

    def _newton_limit(self, model: Model) -> int:
        width, squares = model.design.width, type(model.loss) is MSELoss
        if not self.penalised and model.count >= width:
            return MAX_NEWTON
        if squares and self._l1:
            return _NEWTON_PENALISED  # It needs one Hessian, where a working set needs several
        wide = is_wide(model) and model.ranks.size == 1 and not squares
        in_rows = wide and self._l2 and not self._l1 and model.loss.convex and not self.estimate
        return _NEWTON_RIVALLED if in_rows or self.basis.sparse else _NEWTON_PENALISED

    def _exact_solver(self, kinks: Kinks, method: str, tried: Collection[type]) -> type[Interior]:
        """The lightest that suits the problem, and has not given way."""
        basis, model = self.basis, self.basis.model
        if basis.ridge is None or basis.lasso is not None or model.ranks.size > 1:
            return Interior
        # Dual ascent's slopes start at zero, so the loss must be least at its one kink.
        at_kink = len(kinks.at) == 1 and (kinks.below * (kinks.below + kinks.jump) <= 0).all()
        large = basis.sparse and model.design.width > _NEWTON_RIVALLED
        if large and at_kink and method == "auto" and self.estimate is None and not tried:
            return DualAscent
        return RowSpaceInterior if is_wide(model) and RowSpaceInterior not in tried else Interior

    def _shape(self) -> tuple[float, float]:
        """A residual loss's curvature at zero, and the residual at which that has halved."""
        with np.errstate(all="ignore"):
            curvatures = self.model.loss._tabulate_vectors(_RESIDUAL_GRID, _NO_RESIDUALS)[2]
        if not 0 < (peak := float(curvatures[0])) < math.inf:
            return 1.0, math.inf
        bent = int((curvatures < peak / 2).argmax())
        return peak, float(_RESIDUAL_GRID[bent]) / 2 if bent else math.inf

    def _null_model(self) -> tuple[float, float]:
        """Start at the mean of y, if the link is known, and return the curvature there."""
        model, loss = self.model, self.model.loss
        if model.outputs > 1:
            return (1 - 1 / model.outputs) / model.outputs, math.inf
        mean = self.basis.mean_y
        link, level = float(loss.inverse_link(np.zeros(1))[0]), 0.0
        if link == 1 and mean > 0:
            level = math.log(mean)
        elif link == 0.5 and 0 < mean < 1:
            level = math.log(mean / (1 - mean))
        if level:
            user = np.zeros(len(self.basis.aliased))
            user[-1] = level
            self._first = self.basis.from_user(user)
            curvature = abs(np.ravel(loss.evaluate(np.array([level]), np.array([mean]))[2])[0])
        else:
            curvature = abs(model.sums(self._first).curvature)
        return curvature if 0 < curvature < math.inf else 1.0, math.inf

    def _least_squares(self) -> Array:
        """From the Gram matrix alone: the answer for MSE, and a start for other losses."""
        basis = self.basis
        coef = self._first
        if self.dense and (self.problem.quadratic or not self.penalised):
            if basis.lasso is not None:
                coef = lasso_step(basis.penalised_gram(), -basis.moment, coef, basis.lasso / 2)
            elif basis.factorised:
                coef = basis.factorised.solve(basis.moment)
        return coef if np.abs(coef).max() < 1e140 else self._first

    def _solve_with_mad(
        self, solver: Descent | Interior, coef: Array | None, scale: float | None
    ) -> tuple[Array, float]:
        basis, residuals = self.basis, self.residuals
        if isinstance(solver, Interior) and not self.penalised and not solver.kinks.at.any():
            coef = solver.run(self._first if coef is None else coef, 1.0)
            scale = residuals.mad(coef)
            return coef, scale if scale > 100 * basis.rounding(coef) else 0.0
        if coef is None or not scale:
            coef = self._least_squares()
            if (scale := residuals.mad(coef)) <= (rounding := basis.rounding(coef)):
                if (not self.penalised and self.dense) or residuals.root_mean_square <= rounding:
                    return coef, 0.0
                scale = residuals.root_mean_square
        if isinstance(solver, Descent) and not self.model.loss.convex:
            coef, scale = _scale.reweight(solver, basis, residuals, coef, scale)
            if scale == 0:
                return coef, 0.0
        return _scale.settle(solver, basis, coef, scale, lambda coef, _: residuals.mad(coef))

    def _solve_in_given_units(
        self, solver: Descent, coef: Array | None, scale: float | None
    ) -> Array:
        if coef is None or not scale:
            coef, scale = self._least_squares(), 1.0
            unexplained = self.basis.mean_square_y * (1 + 1e-6)
            unexplained -= kernels.inner(coef, self.basis.moment)
            if (
                not unexplained <= (4 * self.model.loss.convex * self.width) ** 2
                and self.width < math.inf
            ):
                spread = self.residuals.mad(coef)
                # A gross outlier can leave least squares further from most rows than no fit at all.
                if spread > 4 * self.width and (null := self.residuals.mad(self._first)) < spread:
                    coef, spread = self._first, null or spread
                if spread > (4 if self.model.loss.convex else 0.5) * self.width:
                    scale = 2 * spread / self.width
        return _scale.lower(solver, self.basis, self.residuals, coef, scale, self.width)

    def _record(self, coef: Array, value: float, scale: float) -> None:
        self.steps += 1
        if self.callback is not None:
            value = self.problem.at(coef, scale).value if math.isnan(value) else value
            state = {"step": self.steps, "objective": float(value), "scale": float(scale)}
            self.callback(state | {"coef": self.to_user(coef).ravel().tolist()})

    def _resume(self, start: Mapping[str, Any]) -> tuple[Array, float]:
        shape = (self.model.outputs, self.columns.width)
        try:
            user = np.array(start["coef"], np.float64).reshape(shape)
            self.steps, scale = int(start["step"]), float(start["scale"])
            if not (np.isfinite(user).all() and 0 < scale < math.inf):
                raise ValueError("its numbers are out of range")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"start must be a state that `callback` was given in this same fit: {error!r}"
            ) from error
        return self.basis.from_user(self.columns.narrow(user)).ravel(), scale
