"""Losses that compare `predicted` with `expected`, element by element."""

import copy
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import ABSENT, Array, as_real
from athena_py._native import Handle, kernels
from athena_py.losses import _probe
from athena_py.losses._base import BaseLoss, Parameter, one_of
from athena_py.losses._call import REDUCTIONS, Call
from athena_py.losses._plain import GRADIENT, GRADIENTS, HESSIAN, NOTHING, ONES, VALUES, try_plain
from athena_py.losses._sharded import sharded_value

_NONE = -1.0  # How Fortran spells a parameter of None


def new_handle(name: str, *parameters: float) -> Handle:
    """Make the Fortran loss of this name, from the table in bind_pointwise.f90."""
    handle = Handle(kernels.new_loss(name, [*parameters, 0, 0, 0, 0][:4]))
    if not handle:
        raise TypeError(f"there is no Fortran loss named {name!r}")
    return handle


class PointwiseLoss(BaseLoss):
    """A loss that is a sum over elements. A subclass needs only `evaluate`.

    `predicted` and `expected` have the same shape, with samples along the first axis.
    `sample_weight` has an entry for each sample; a sample of weight zero adds nothing, even if NaN.
    `reduction` is "mean", "sum" or "none".

    Solvers consult `residual`, `symmetric`, `smooth` and `convex`. A subclass may set them as class
    attributes; otherwise they are found by trying `evaluate`.
    """

    reduction = Parameter(one_of(*REDUCTIONS), "mean")
    #: Whether `expected` holds classes, so that integers in it never promote float32.
    classifies: ClassVar[bool] = False
    #: Whether the last axis holds classes: it is summed, and labels may stand for one-hot targets.
    per_sample: ClassVar[bool] = False

    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    @abstractmethod
    def evaluate(self, predicted: Array, expected: Array) -> tuple[Array, Array, Array]:
        """Return each element's loss, and its first and second derivatives in `predicted`."""

    def __call__(
        self,
        predicted: Any,
        expected: ArrayLike,
        sample_weight: ArrayLike | None = None,
        comm: Any = None,
    ) -> Any:
        """Return the loss: a NumPy scalar, or an array under `reduction="none"`.

        With an MPI `comm`, each rank passes its own samples and gets the loss of all.
        """
        if comm is not None:
            return sharded_value(self, predicted, expected, sample_weight, comm)
        handle = self._shortcut
        if sample_weight is None and handle is not None:
            try:
                total = kernels.plain_value(handle, predicted, expected)
                if total == total:
                    return ONES[predicted.itemsize] * total
                handle = handle if self.reduction == "none" else None
            except TypeError, ValueError:
                pass
        wanted = VALUES if self.reduction == "none" else NOTHING
        if result := try_plain(
            handle, wanted, predicted, expected, sample_weight, None, self.per_sample
        ):
            return result[wanted == VALUES]
        return self._apply(self._call(predicted, expected, sample_weight), ABSENT, ABSENT)

    def compute(
        self,
        predicted: ArrayLike,
        expected: ArrayLike,
        sample_weight: ArrayLike | None = None,
        comm: Any = None,
    ) -> Any:
        """Return the loss; athena's name for calling it."""
        return self(predicted, expected, sample_weight, comm)

    def value_and_gradient(
        self,
        predicted: Any,
        expected: ArrayLike,
        sample_weight: ArrayLike | None = None,
        out: Array | None = None,
    ) -> tuple[Any, Array]:
        """Return the loss and its gradient in `predicted`, written to `out` if that is given."""
        handle = self._shortcut
        if sample_weight is None and out is None and handle is not None:
            try:
                size = predicted.itemsize
                kernel = GRADIENTS[predicted.ndim][size]
                gradient, total = kernel(handle, predicted, expected)
                if total == total:
                    return ONES[size] * total, gradient
                del gradient
                handle = None
            except AttributeError, IndexError, TypeError, ValueError:
                pass
        if result := try_plain(handle, GRADIENT, predicted, expected, sample_weight, out):
            return result
        call = self._call(predicted, expected, sample_weight)
        gradient = call.output(out)
        return self._apply(call, gradient, ABSENT), gradient

    def gradient(
        self, predicted: ArrayLike, expected: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Return the derivative of the loss in `predicted`."""
        return self.value_and_gradient(predicted, expected, sample_weight)[1]

    def hessian(
        self, predicted: ArrayLike, expected: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Return the diagonal of the Hessian in `predicted`, in the shape of `predicted`."""
        if result := try_plain(self._shortcut, HESSIAN, predicted, expected, sample_weight):
            return result[1]
        call = self._call(predicted, expected, sample_weight)
        hessian = call.output()
        self._apply(call, ABSENT, hessian)
        return hessian

    def rho(self, z: ArrayLike) -> Array:
        """The loss as `scipy.optimize.least_squares(..., loss=loss.rho)` wants it.

        Returns twice the loss of the residual sqrt(z), and two derivatives in z, as (3, m).
        SciPy's `cost` is then the summed loss; leave its `f_scale` at 1.
        """
        if not (self.symmetric and self.smooth):
            raise TypeError(f"rho needs a smooth, symmetric loss of the residual, not {self!r}")
        z = np.atleast_1d(as_real(z, "z")).astype(np.float64, copy=False)
        if (z < 0).any():
            raise ValueError(
                f"z holds squared residuals, but has the negative entry {np.nanmin(z)}"
            )
        residual = np.sqrt(z)
        value, slope, curvature = self.evaluate(residual, np.zeros(z.shape))
        rho = np.zeros((3, *z.shape))
        rho[0], rho[1] = 2 * value, curvature
        # At zero the first derivative is the curvature; SciPy multiplies the second by z.
        away = z > 1e-290
        with np.errstate(invalid="ignore"):
            np.divide(slope, residual, out=rho[1], where=away)
        np.divide(0.5 * (curvature - rho[1]), z, out=rho[2], where=away)
        return rho

    def inverse_link(self, predicted: Array) -> Array:
        """Return the mean or probability that `predicted` stands for."""
        return predicted

    @cached_property
    def residual(self) -> bool:
        """Whether the loss depends on `predicted - expected` alone."""
        return _probe.is_residual(self.evaluate)

    @cached_property
    def symmetric(self) -> bool:
        """Whether it depends on the size of that residual alone."""
        return _probe.is_symmetric(self.evaluate)

    @cached_property
    def smooth(self) -> bool:
        """Whether its slope is continuous."""
        return _probe.is_smooth(self.evaluate)

    @cached_property
    def convex(self) -> bool:
        """Whether it is convex in `predicted`."""
        return _probe.is_convex(self.evaluate)

    @cached_property
    def _handle(self) -> Handle | None:
        """The Fortran loss that computes this one, or None if `evaluate` is written in Python."""
        return None

    @cached_property
    def _shortcut(self) -> Handle | None:
        """The handle, once it knows the reduction, for the short cuts of `_plain`."""
        if self._handle is not None:
            kernels.set_reduction(self._handle, REDUCTIONS[self.reduction])
        return self._handle

    def _tabulate_vectors(self, predicted: Array, expected: Array) -> tuple[Array, ...]:
        """`evaluate` as whole float64 vectors, and quicker, for contiguous ones of one length."""
        if handle := self._handle:
            size = len(predicted)
            value, slope, curvature = np.empty(size), np.empty(size), np.empty(size)
            stat = kernels.apply_loss(
                handle, REDUCTIONS["none"], 1, size, False, predicted, 1, expected, 1, ABSENT,
                value, slope, curvature,
            )[1]  # fmt: skip
            if not stat:
                return value, slope, curvature
        parts = self.evaluate(predicted, expected)
        return tuple(np.broadcast_to(part, predicted.shape) + 0.0 for part in parts)

    def _call(self, predicted: Any, expected: Any, sample_weight: Any) -> Call:
        return Call(predicted, expected, sample_weight, self.per_sample, self.classifies)

    def _values(self, call: Call) -> Array:
        predicted = call.predicted
        return np.empty(predicted.shape[:-1], predicted.dtype) if self.per_sample else call.output()

    def _apply(self, call: Call, gradient: Array, hessian: Array) -> Any:
        reduction, handle = self.reduction, self._handle
        values = self._values(call) if reduction == "none" else ABSENT
        if handle is None:
            handle, call = new_handle("tabulated", self.per_sample), self._tabulate(call, hessian)
            gradient, hessian = hessian if hessian.size else gradient, ABSENT
        total = call.run(handle, reduction, values, gradient, hessian)
        return values if reduction == "none" else call.predicted.dtype.type(total)

    def _tabulate(self, call: Call, hessian: Array) -> Call:
        """Evaluate in Python; the values and the wanted derivative then go to the shared loop."""
        if call.labelled:
            raise TypeError("expected holds labels, but a loss in Python needs one-hot targets")
        predicted, expected = call.predicted.view(), call.expected.view()
        predicted.flags.writeable = expected.flags.writeable = False
        result = self.evaluate(predicted, expected)
        table = copy.copy(call)
        table.predicted, table.expected = call.output(), call.output()
        try:
            value, slope, curvature = result
            for part in result:
                if np.shape(part) not in ((), predicted.shape):
                    raise ValueError(f"one has shape {np.shape(part)}")
            np.copyto(table.predicted, value)
            np.copyto(table.expected, curvature if hessian.size else slope)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{type(self).__name__}.evaluate must return value, slope and curvature, each "
                f"real and of shape {predicted.shape}: {error}"
            ) from error
        return table


class FortranLoss(PointwiseLoss):
    """A pointwise loss whose formula is in Fortran, under the same `name`."""

    name: ClassVar[str]

    def evaluate(self, predicted: Array, expected: Array) -> tuple[Array, Array, Array]:
        """Return the unreduced loss, and its first and second derivatives in `predicted`."""
        call = self._call(predicted, expected, None)
        outputs = self._values(call), call.output(), call.output()
        call.run(self._formula, "none", *outputs)
        return outputs

    @cached_property
    def _formula(self) -> Handle:
        # A user's subclass may have its own name and parameters, which Fortran does not know.
        builtin = [base for base in type(self).__mro__ if "name" in vars(base)][-1]
        assert issubclass(builtin, FortranLoss)
        values = [getattr(self, name) for name in builtin._parameter_names if name != "reduction"]
        return new_handle(builtin.name, *(_NONE if value is None else value for value in values))

    @cached_property
    def _handle(self) -> Handle | None:
        return self._formula if type(self).evaluate is FortranLoss.evaluate else None
