"""Short cuts for plain arrays, whose checks are made in the binding so that small calls are quick.

The binding gives NaN, or raises, for whatever needs conversion or an error message.
"""

from typing import Any

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import Handle, kernels
from athena_py.losses._call import MOST_COPIED

#: What a call wants besides the reduced loss. These follow apply_plain.
NOTHING, VALUES, GRADIENT, HESSIAN = range(4)

# These tables are indexed by the bytes in an entry, since a tuple answers sooner than a dict.
#: Multiplying by one is the quickest way to make a NumPy scalar.
ONES: Any = (None,) * 4 + (np.float32(1),) * 4 + (np.float64(1),)
#: The kernels that allocate an unweighted gradient, first by rank.
GRADIENTS: Any = (
    (),
    (kernels.vector_gradient32,) * 8 + (kernels.vector_gradient64,),
    (kernels.matrix_gradient32,) * 8 + (kernels.matrix_gradient64,),
)
_ndarray = np.ndarray


def try_plain(
    handle: Handle | None,
    wanted: int,
    predicted: Any,
    expected: Any,
    weights: Any,
    out: Any = None,
    per_sample: bool = False,
) -> tuple[Any, Array] | None:
    """Return the reduced loss and the wanted array, or None if the call needs `Call`.

    `per_sample` makes room for one of the VALUES for each sample.
    """
    if handle is None or type(predicted) is not _ndarray or type(expected) is not _ndarray:
        return None
    if weights is None:
        weights = ABSENT
    elif type(weights) is not _ndarray or not weights.size:
        return None
    if not (predicted.flags.forc and expected.flags.forc):
        if predicted.ndim > 1 or max(predicted.size, expected.size) > MOST_COPIED:
            return None
        predicted, expected = predicted.copy(), expected.copy()
    if not wanted:
        out = ABSENT
    elif out is None:
        out = np.empty(predicted.shape[:-1] if per_sample else predicted.shape, predicted.dtype)
    try:
        total = kernels.apply_plain(handle, wanted, predicted, expected, weights, out)
    except TypeError, ValueError:
        return None
    if total != total:
        return None
    return ONES[predicted.itemsize] * total, out
