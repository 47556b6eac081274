"""The losses that Fortran can minimise, and the calls that do so."""

import math
from typing import Any, NoReturn

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import kernels
from athena_py.losses import HuberLoss
from athena_py.losses._pointwise import PointwiseLoss
from athena_py.prevalence._bags import Bags
from athena_py.prevalence._result import PrevalenceResult, join

#: A loss as prevalence.pyf takes it: handle, mean, tau_0 and tau_1.
type Compiled = tuple[int, bool, float, float]

_NO_ENDS = np.empty(0, np.int64)
_BAD_PARAMETER, _NO_MEMORY = 2, 8
_VERTICES = 16  # The most that are tried as starts
_solve_bag = kernels.solve_bag


def compile_loss(loss: Any) -> Compiled | None:
    """Describe the loss to Fortran, if it is a smooth one whose formula is there."""
    compiled: Compiled | None = getattr(loss, "_compiled", None)
    if type(compiled) is tuple:
        return compiled
    if not isinstance(loss, PointwiseLoss):
        return None
    if loss.reduction == "none":
        raise ValueError(f"loss must give one number, but {loss!r} has reduction='none'")
    coupled = loss.per_sample and getattr(loss, "from_logits", False)
    changed = type(loss).__call__ is not PointwiseLoss.__call__
    if loss._handle and loss.smooth and not (coupled or changed):
        return loss._handle, loss.reduction == "mean", 0.0, 0.0
    return None


def minimise(loss: Any, compiled: Compiled, bags: Bags) -> PrevalenceResult:
    """Solve every bag by Newton's method."""
    result, convex = run(loss, compiled, bags)
    if convex and getattr(loss, "convex", True):
        return result
    # A local minimum may not be the best one, so try more starts: vertices, and for a robust loss,
    # which is flat far from a match, the answer of a convex one that also resists outliers.
    starts = list(np.eye(bags.classes)[:: math.ceil(bags.classes / _VERTICES)])
    if getattr(loss, "residual", False):
        huber = HuberLoss(getattr(loss, "gamma", 1.0) / 4)
        starts.append(run(huber, (huber._formula, True, 0.0, 0.0), bags)[0].prevalence)
    for start in starts:
        other = run(loss, compiled, bags, start)[0]
        better = other.loss < result.loss
        if bags.count:
            for field in result.__slots__:
                getattr(result, field)[better] = getattr(other, field)[better]
        elif better:
            result = other
    return result


def run(
    loss: Any, compiled: Compiled, bags: Bags, starts: Array = ABSENT, improve: bool = True
) -> tuple[PrevalenceResult, bool]:
    """Improve on the starts, or only report on them. Also tell whether the loss may be convex."""
    if not bags.count:
        handle, mean, tau_0, tau_1 = compiled
        p, value, gap, converged, convex, stat = _solve_bag(
            handle, mean, tau_0, tau_1, bags.rows, bags.classes, bags.matrix, bags.target, starts,
            improve,
        )  # fmt: skip
        if stat:
            _explain(loss, bags, stat, 0)
        return PrevalenceResult(p, value, gap, converged != 0), convex
    parts, all_convex = [], True
    for chunk in bags.chunks():
        (matrix, target), ends = bags[chunk], _NO_ENDS
        rows = bags.rows
        if isinstance(matrix, list):
            heights = [len(items) for items in matrix]
            ends, rows = np.cumsum(heights), max(heights)
            matrix = np.concatenate(matrix, dtype=np.float64)
        prevalence, value, gap, converged, convex, stat, bag = kernels.solve_bags(
            *compiled, chunk.stop - chunk.start, rows, bags.classes, matrix, target, ends,
            starts[chunk] if starts.ndim == 2 else starts, improve,
        )  # fmt: skip
        if stat:
            _explain(loss, bags, stat, chunk.start + bag)
        parts.append(
            PrevalenceResult(prevalence.reshape(-1, bags.classes), value, gap, converged != 0)
        )
        all_convex &= convex
    return parts[0] if len(parts) == 1 else join(parts), all_convex


def _explain(loss: Any, bags: Bags, stat: int, bag: int) -> NoReturn:
    if stat == _NO_MEMORY:
        raise MemoryError(f"no room to solve for {bags.classes} classes and {bags.rows} rows")
    bags.check(loss, bag)
    if stat == _BAD_PARAMETER:
        raise ValueError(f"loss {loss!r} has a bad parameter, or is not a sum over the features")
    raise ValueError(f"matrix or target is beyond the range of float64 in bag {bag}")


class CompiledObjective:
    """One bag's loss as a function of the prevalence, for SciPy: what Newton's method minimises."""

    def __init__(self, compiled: Compiled, matrix: Array, target: Array) -> None:
        self.classes = matrix.shape[1]
        arrays = (np.ascontiguousarray(array, np.float64) for array in (matrix, target))
        self._arguments = (*compiled, *matrix.shape, *arrays)

    def value(self, p: Array) -> float:
        return self.value_and_gradient(p)[0]

    def value_and_gradient(self, p: Array) -> tuple[float, Array]:
        value, gradient, _ = kernels.differentiate_bag(*self._arguments, p, False)
        return value, gradient

    def hessian(self, p: Array) -> Array:
        hessian: Array = kernels.differentiate_bag(*self._arguments, p, True)[2]
        return hessian.reshape(self.classes, self.classes)
