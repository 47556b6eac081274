"""Users' input as arrays of real numbers, or an error that names the argument."""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
#: Stands for an optional array that a Fortran routine is not given.
ABSENT = np.empty(0)

_KINDS = {"c": "complex numbers", "U": "text", "S": "text", "T": "text", "M": "dates"}


def as_real(values: Any, name: str) -> Array:
    """Return a non-empty array of floats, integers or booleans; arrays are not copied or cast."""
    array = values if type(values) is np.ndarray else _convert(values, name)
    kind = array.dtype.kind
    if kind == "O":
        for index, entry in np.ndenumerate(array):
            if not isinstance(entry, numbers.Real | np.bool_):
                raise TypeError(f"{entry_name(name, index)} is {entry!r}, not a real number")
        try:
            array = array.astype(np.float64)
        except OverflowError as error:
            raise ValueError(f"{name} holds a number too large for float64") from error
    elif kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {_KINDS.get(kind, array.dtype)}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    return array


def _convert(values: Any, name: str) -> Array:
    # Whoever made a masked or sparse array has imported its module; we need not pay for that.
    if (masked := sys.modules.get("numpy.ma")) and isinstance(values, masked.MaskedArray):
        raise TypeError(f"{name} is a masked array; drop its masked rows or give them weight 0")
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(values):
        raise TypeError(f"{name} is sparse, but must be dense; pass {name}.toarray()")
    if getattr(values, "requires_grad", None) is True:
        values = values.detach()
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} is not a rectangular array of real numbers: {error}") from error


def contiguous(array: Array, dtype: DTypeLike) -> Array:
    """Return the array as Fortran can read it, in either order; a copy only where it must be."""
    flags = array.flags
    if array.dtype == dtype and flags.forc and flags.aligned:
        return array
    return array.astype(dtype, order="F" if flags.fnc else "C")


def working_dtype(array: Array) -> np.dtype[Any]:
    """float32 stays float32; all else is computed in float64."""
    return FLOAT32 if array.dtype.type is np.float32 else FLOAT64


def entry_name(name: str, index: tuple[Any, ...]) -> str:
    """Spell one entry as a user would index it, such as `expected[3, 0]`."""
    return f"{name}[{', '.join(str(i) for i in index)}]" if index else name
