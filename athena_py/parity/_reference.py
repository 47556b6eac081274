"""The loss that a candidate is held to, and what inputs suit it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64, Array, as_real
from athena_py.losses import BaseLoss, KLDivLoss, NLLLoss, PointwiseLoss, get_loss
from athena_py.losses._domains import Domain, domains_of
from athena_py.parity._upstream import UpstreamLoss


def as_function(loss: Any, name: str) -> Callable[[Array, Array], Any]:
    """Return the call that gives a loss's value and gradient."""
    loss = get_loss(loss) if isinstance(loss, str) else loss
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"{name} must be a loss, its name or a function, not {loss!r}")
    if isinstance(loss, PointwiseLoss):
        if loss.reduction == "none":
            raise ValueError(f'{name} must reduce to a scalar, but has reduction="none"')
        return loss.value_and_gradient
    if isinstance(loss, BaseLoss):
        raise TypeError(f"{name} must be a pointwise loss, not {loss!r}")
    return loss  # type: ignore[no-any-return]


def unwrap(loss: Any) -> Any:
    """Return the loss behind a name or a bound `value_and_gradient`."""
    if isinstance(loss, str):
        return get_loss(loss)
    owner = getattr(loss, "__self__", None)
    return owner if getattr(owner, "value_and_gradient", None) == loss else loss


class Reference:
    """Gives the right answers, as exactly as it can.

    A bare function says nothing of its domain. Then `like` speaks for it, if that is a loss, and
    otherwise it is taken for a loss of the residual.
    """

    def __init__(self, loss: Any, like: Any = None) -> None:
        self.loss = loss = unwrap(loss)
        self.function = as_function(loss, "reference")
        self.precision = getattr(loss, "precision", None)
        known = [getattr(each, "counterpart", each) for each in (loss, unwrap(like))]
        model = next((each for each in known if isinstance(each, PointwiseLoss)), get_loss("mse"))

        self.predicted_domain, self.expected_domain = _domains(model)
        self.residual = model.residual and not (self.predicted_domain or self.expected_domain)
        self.per_sample = model.per_sample
        self.log_probabilities = isinstance(model, NLLLoss)
        self.floors_targets = isinstance(model, KLDivLoss)
        self.probabilities = self.predicted_domain == Domain.UNIT_INTERVAL
        parameters = vars(model) | model.parameters
        self.epsilon: float = getattr(model, "epsilon", 1e-10)
        #: Parameters that may be the residual at a kink.
        self.thresholds = {
            name: float(value)
            for name, value in parameters.items()
            if type(value) in (float, int) and 0 < value < math.inf and name != "epsilon"
        }
        named = (self.thresholds.get(name) for name in ("gamma", "beta", "delta"))
        #: The size of an ordinary residual.
        self.scale = next(filter(None, named), 1.0) if self.residual else 1.0

    @property
    def name(self) -> str:
        return str(getattr(self.loss, "__name__", None) or repr(self.loss))

    @property
    def is_upstream(self) -> bool:
        return isinstance(self.loss, UpstreamLoss)

    def answers(self, predicted: Array, expected: Array) -> bool:
        """Whether the input and the right answers are well within the range of its precision."""
        info, (value, gradient) = np.finfo(predicted.dtype), self(predicted, expected)
        largest = np.max([np.abs(part).max() for part in (predicted, expected, value, gradient)])
        return bool(largest <= info.max / 1e3) and not 0 < abs(value) < float(info.tiny) * 1e3

    def __call__(self, predicted: Array, expected: Array) -> tuple[float, Array]:
        dtype = FLOAT32 if self.precision is FLOAT32 else FLOAT64
        with np.errstate(all="ignore"):
            result = self.function(
                np.array(predicted, dtype, order="C"), np.array(expected, dtype, order="C")
            )
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"reference must return (value, gradient), not {type(result).__name__}")
        value, gradient = as_real(result[0], "its value"), as_real(result[1], "its gradient")
        if value.size != 1 or gradient.shape != predicted.shape:
            raise TypeError(
                f"reference must return a scalar and a gradient of shape {predicted.shape}, "
                f"not shapes {value.shape} and {gradient.shape}"
            )
        return float(value.item()), gradient.astype(FLOAT64)


def _domains(loss: PointwiseLoss) -> tuple[Domain, Domain]:
    if (handle := getattr(loss, "_formula", None)) is not None:
        return domains_of(handle)

    # A loss in Python declares none, but is not finite outside them.
    def defined(p: float, y: float) -> bool:
        try:
            with np.errstate(all="ignore"):
                return bool(np.isfinite(loss.evaluate(np.array([[p]]), np.array([[y]]))[0]).all())
        except ValueError:
            return False

    def domain(allows: Callable[[float], bool]) -> Domain:
        if not allows(2.5):
            return Domain.UNIT_INTERVAL
        if allows(-2.5):
            return Domain.REAL
        return Domain.NON_NEGATIVE if allows(0.0) else Domain.POSITIVE

    predicted = domain(lambda p: defined(p, 0.25))
    if loss.classifies or predicted == Domain.UNIT_INTERVAL:
        return predicted, Domain.UNIT_INTERVAL
    return predicted, domain(lambda y: defined(0.25, y))
