"""One call of a pointwise loss: its arguments checked and laid out for Fortran, and its errors."""

from typing import Any, NoReturn

import numpy as np

from athena_py import _recycle
from athena_py._arrays import ABSENT, FLOAT64, Array, as_real, contiguous, entry_name, working_dtype
from athena_py._native import Handle, kernels
from athena_py.losses._domains import domains_of

# These follow athena_py__task and athena_py__status.
REDUCTIONS = {"mean": 1, "sum": 2, "none": 3}
_BAD_PARAMETER, _BAD_WEIGHT, _BAD_WEIGHT_SUM, _BAD_PREDICTED, _BAD_EXPECTED = 2, 4, 5, 6, 7
_NO_MEMORY = 8
MOST_COPIED = 1000  # Entries of a strided vector that are quicker to copy than to describe


class Call:
    """The arguments of a pointwise loss, as arrays of one precision that Fortran can read."""

    __slots__ = ("expected", "labelled", "predicted", "samples", "stepped", "weights")

    def __init__(
        self, predicted: Any, expected: Any, weights: Any, per_sample: bool, classifies: bool
    ) -> None:
        predicted, expected = as_real(predicted, "predicted"), as_real(expected, "expected")
        shape, kind = predicted.shape, expected.dtype.kind
        if per_sample and not 1 <= len(shape) <= 2:
            raise ValueError(f"predicted must be (samples, classes), but has shape {shape}")
        self.samples = shape[0] if len(shape) > per_sample else 1
        self.labelled = per_sample and expected.shape == shape[:-1]
        if not self.labelled and expected.shape != shape:
            raise ValueError(_mismatch(shape, expected.shape, per_sample))

        dtype = working_dtype(predicted)
        self.stepped = len(shape) == 1 and shape[0] > MOST_COPIED and not per_sample
        lay_out = _steppable if self.stepped else contiguous
        if self.labelled:
            expected = _as_labels(expected)
        else:
            keeps_precision = kind == "b" or (classifies and kind != "f")
            if not keeps_precision and working_dtype(expected) is FLOAT64:
                dtype = FLOAT64
            expected = lay_out(expected, dtype)
        self.predicted, self.expected = lay_out(predicted, dtype), expected
        if len(shape) > 2:
            self.expected = np.asarray(expected, order=self.order)

        self.weights = ABSENT
        if weights is not None:
            weights = as_real(weights, "sample_weight")
            if weights.shape != (self.samples,):
                raise ValueError(
                    f"sample_weight has shape {weights.shape}, but must have one entry for each "
                    f"sample: shape ({self.samples},)"
                )
            self.weights = contiguous(weights, working_dtype(weights))

    @property
    def order(self) -> Any:
        return "F" if self.predicted.flags.fnc else "C"

    def output(self, out: Any = None) -> Array:
        """Return an array like `predicted` to write to: `out`, if that is given and will do."""
        predicted = self.predicted
        if out is None:
            return _recycle.empty_like(predicted)
        if not isinstance(out, np.ndarray) or hasattr(out, "mask"):
            raise TypeError(f"out must be a plain NumPy array, not {type(out).__name__}")
        if out.dtype != predicted.dtype or out.shape != predicted.shape:
            raise ValueError(
                f"out must be {predicted.dtype} with shape {predicted.shape}, "
                f"not {out.dtype} with shape {out.shape}"
            )
        flags = out.flags
        if not flags.writeable:
            raise ValueError("out is read-only")
        if not (flags.aligned and (flags.forc if out.ndim <= 2 else flags[self.order])):
            raise ValueError("out must be contiguous, in the same order as predicted")
        for given in (predicted, self.expected, self.weights):
            if np.may_share_memory(out, given):
                raise ValueError("out overlaps an input, and inputs are never written to")
        return out

    def run(
        self, handle: Handle, reduction: str, values: Array, gradient: Array, hessian: Array
    ) -> float:
        """Fill the outputs that are not ABSENT, and return the reduced loss."""
        predicted, step1, expected, step2 = self.predicted, 1, self.expected, 1
        if self.stepped:
            (predicted, step1), (expected, step2) = _span(predicted), _span(expected)
        total, stat, element, sample = kernels.apply_loss(
            handle,
            REDUCTIONS[reduction],
            self.predicted.size // self.samples,
            self.samples,
            self.labelled,
            predicted,
            step1,
            expected,
            step2,
            self.weights,
            values,
            gradient,
            hessian,
        )
        if stat:
            self._fail(handle, stat, element - 1, sample - 1)
        return float(total)

    def _fail(self, handle: Handle, stat: int, element: int, sample: int) -> NoReturn:
        if stat == _BAD_WEIGHT:
            raise ValueError(
                f"sample_weight[{sample}] is {self.weights[sample]}, "
                "but weights must be finite and not negative"
            )
        if stat == _BAD_WEIGHT_SUM:
            raise ValueError("sample_weight sums to zero, or beyond the range of float64")
        if stat == _NO_MEMORY:
            raise MemoryError("no memory for one sample of predicted")
        if stat == _BAD_PARAMETER:
            raise ValueError("a parameter of this loss is out of range")
        shape = self.predicted.shape
        if stat not in (_BAD_PREDICTED, _BAD_EXPECTED):
            raise ValueError(f"this loss cannot take predicted of shape {shape}")
        if stat == _BAD_EXPECTED and self.labelled:
            raise ValueError(
                f"expected[{sample}] is {self.expected.flat[sample]}, but predicted has "
                f"{shape[-1]} classes, so labels run from 0 to {shape[-1] - 1}"
            )
        table = (self.samples, self.predicted.size // self.samples)
        flat = np.ravel_multi_index((sample, element), table, order=self.order)
        index = np.unravel_index(flat, shape, order=self.order)
        which = stat - _BAD_PREDICTED
        name, array = (("predicted", self.predicted), ("expected", self.expected))[which]
        domain = domains_of(handle)[which].words
        hint = "" if which else "; is it a logit rather than a probability?"
        raise ValueError(f"{entry_name(name, index)} is {array[index]}, but must be {domain}{hint}")


def _steppable(vector: Array, dtype: np.dtype[Any]) -> Array:
    """A vector such as a table's column is read where it lies."""
    step = vector.strides[0]
    if vector.dtype == dtype and vector.flags.aligned and step > 0 and step % dtype.itemsize == 0:
        return vector
    return contiguous(vector, dtype)


def _span(vector: Array) -> tuple[Array, int]:
    """A contiguous view of its first entry, for f2py, and the step between its entries."""
    return vector[:1], vector.strides[0] // vector.itemsize


def _as_labels(labels: Array) -> Array:
    if labels.dtype.kind == "f" or labels.dtype.type is np.uint64:
        whole = (labels == np.floor(labels)) & (np.abs(labels, dtype=np.float64) < 2.0**62)
        if not whole.all():
            sample = int(np.argmin(whole))
            raise ValueError(
                f"expected[{sample}] is {labels.flat[sample]}, which is no class label"
            )
    return contiguous(labels, np.int32 if labels.dtype.type is np.int32 else np.int64)


def _mismatch(predicted: tuple[int, ...], expected: tuple[int, ...], per_sample: bool) -> str:
    message = f"predicted has shape {predicted} but expected has shape {expected}"
    if per_sample:
        return f"{message}; pass targets of that shape, or labels of shape {predicted[:-1]}"
    if predicted == (*expected, 1):
        return f"{message}; pass predicted.ravel()"
    if expected == (*predicted, 1):
        return f"{message}; pass expected.ravel()"
    return f"{message}; they must match, as nothing broadcasts"
