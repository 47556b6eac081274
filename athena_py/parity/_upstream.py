"""What athena 2.1.1 really computes, where that differs from its documentation and from us."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import FLOAT32, Array, as_real
from athena_py.losses import MAELoss, MSELoss, NLLLoss, PointwiseLoss, get_loss

_EPSILON = np.float32(1e-10)


def _mse(loss: PointwiseLoss, p: Array, y: Array) -> tuple[Any, Array]:
    value, gradient = MSELoss().value_and_gradient(p, y)
    return value / 2, gradient / 2


def _mae(loss: PointwiseLoss, p: Array, y: Array) -> tuple[Any, Array]:
    return MAELoss()(p, y) / 2, np.full_like(p, 0.5 / p.size)


def _huber(loss: PointwiseLoss, p: Array, y: Array) -> tuple[Any, Array]:
    return loss(p, y), loss.evaluate(p, y)[1]


def _cross_entropy(loss: PointwiseLoss, p: Array, y: Array) -> tuple[Any, Array]:
    # Our kernels refuse what is not a probability, and floor where athena adds.
    shifted = p + _EPSILON
    total = np.sum(y * np.log(shifted), dtype=np.float64)
    return -total / len(p), -y / (len(p) * shifted)


def _nll(loss: PointwiseLoss, p: Array, y: Array) -> tuple[Any, Array]:
    shifted = y - p + _EPSILON
    return -np.mean(np.log(shifted), dtype=np.float64), 1 / (p.size * shifted)


_FORMULAS: dict[str, Callable[[PointwiseLoss, Array, Array], tuple[Any, Array]]] = {
    "mse": _mse,
    "mae": _mae,
    "huber": _huber,
    "bce": _cross_entropy,
    "cce": _cross_entropy,
    "nll": _nll,
}


class UpstreamLoss:
    """One of athena's losses, in float32. Calling it returns `(value, gradient)`."""

    #: athena has no other.
    precision = FLOAT32

    def __init__(self, name: str, **parameters: Any) -> None:
        if not isinstance(name, str) or name.lower() not in _FORMULAS:
            raise ValueError(f"name must be one of {', '.join(map(repr, _FORMULAS))}: {name!r}")
        self.name, self.parameters = name.lower(), parameters
        if unknown := set(parameters) - ({"gamma"} if self.name == "huber" else set()):
            raise TypeError(f"athena's {self.name} has no parameter {min(unknown)!r}")
        #: Our loss of the same purpose, which tells what inputs suit this one.
        self.counterpart: PointwiseLoss = (
            NLLLoss() if self.name == "nll" else get_loss(self.name, **parameters)
        )

    def __call__(self, predicted: ArrayLike, expected: ArrayLike) -> tuple[np.float32, Array]:
        """Return the scalar that athena reports, and the gradient that its reverse pass leaves.

        The arrays are (samples, elements) or (samples,). For several blocks, add the values.
        """
        p, y = as_real(predicted, "predicted"), as_real(expected, "expected")
        if p.shape != y.shape:
            raise ValueError(f"predicted has shape {p.shape} but expected has shape {y.shape}")
        with np.errstate(all="ignore"):
            table = np.atleast_1d(p.astype(FLOAT32), y.astype(FLOAT32))
            value, gradient = _FORMULAS[self.name](self.counterpart, *table)
            return np.float32(value), gradient.reshape(p.shape)

    value_and_gradient = __call__

    def __repr__(self) -> str:
        keywords = "".join(f", {key}={value!r}" for key, value in self.parameters.items())
        return f"upstream_loss({self.name!r}{keywords})"


def upstream_loss(name: str, **parameters: float) -> UpstreamLoss:
    """Return athena 2.1.1's "mse", "mae", "huber" (with `gamma`), "bce", "cce" or "nll".

    It reproduces athena's faults too, so it is for testing against and never for training.
    """
    return UpstreamLoss(name, **parameters)
