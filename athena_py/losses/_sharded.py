"""The value of a pointwise loss whose samples are spread over MPI ranks."""

import math
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64
from athena_py._ranks import Ranks
lazy from athena_py.losses._pointwise import PointwiseLoss


def sharded_value(
    loss: PointwiseLoss, predicted: Any, expected: Any, sample_weight: Any, comm: Any
) -> Any:
    """Return, on every rank, the loss of all ranks' samples. A rank may have none."""
    ranks = Ranks(comm)
    with ranks.together():
        if loss.reduction == "none":
            raise ValueError(
                "reduction='none' has nothing to add up over ranks; call the loss without comm"
            )
        ranks.agree(
            loss=(type(loss).__name__, loss.parameters),
            **{"whether sample_weight is given": sample_weight is not None},
        )
        value, weight, width = _own_part(loss, predicted, expected, sample_weight)
        widest, negated = ranks.max(np.array([width, -width] if weight else [-np.inf, -np.inf]))
        if widest > -negated:
            raise ValueError(
                f"a sample of predicted has {widest:.0f} elements on one rank "
                f"and {-negated:.0f} on another"
            )
        total, doubles = ranks.sum(np.array([weight, value.dtype == FLOAT64], dtype=np.float64))
        if not 0 < total < math.inf:
            raise ValueError(
                "predicted is empty on every rank"
                if sample_weight is None
                else "sample_weight sums to zero, or beyond the range of float64"
            )
        share = weight / total if loss.reduction == "mean" else 1.0
        with np.errstate(over="ignore"):
            return (FLOAT64 if doubles else FLOAT32).type(ranks.sum(float(value) * share))


def _own_part(
    loss: PointwiseLoss, predicted: Any, expected: Any, sample_weight: Any
) -> tuple[Any, float, int]:
    """This rank's loss, the weight of its samples and the elements in each."""
    nothing = np.float32(0), 0.0, 0
    given = (predicted, expected) if sample_weight is None else (predicted, expected, sample_weight)
    if all(np.shape(array)[:1] == (0,) for array in given):
        return nothing
    call = loss._call(predicted, expected, sample_weight)
    if sample_weight is not None and not call.weights.any():
        return nothing
    value = loss(predicted, expected, sample_weight)
    with np.errstate(over="ignore"):
        weight = call.samples if sample_weight is None else call.weights.sum(dtype=np.float64)
    return value, float(weight), call.predicted.size // call.samples
