"""Losses by name."""

import difflib
from collections.abc import Callable
from functools import partial
from typing import Any

from athena_py.losses import _classes, _deviance, _residual
from athena_py.losses._base import flag
from athena_py.losses._distances import (
    DISTANCES,
    DistanceLoss,
    EnergyLoss,
    HellingerSurrogateLoss,
    LeastSquaresLoss,
)
from athena_py.losses._likelihood import (
    MixtureNegativeLogLikelihoodLoss,
    NegativeLogLikelihoodLoss,
    RegularizedMixtureNLLLoss,
)
from athena_py.losses._pointwise import FortranLoss, PointwiseLoss

POINTWISE: dict[str, type[FortranLoss]] = {
    loss.name: loss
    for module in (_residual, _deviance, _classes)
    for loss in vars(module).values()
    if isinstance(loss, type) and issubclass(loss, FortranLoss) and "name" in vars(loss)
}
_NORMALIZING: dict[str, Callable[..., Any]] = {
    **{name: partial(DistanceLoss, name) for name in DISTANCES},
    **dict.fromkeys(("hellinger_surrogate", "hd_surrogate"), HellingerSurrogateLoss),
}
_FACTORIES: dict[str, Callable[..., Any]] = {
    **POINTWISE,
    **_NORMALIZING,
    **dict.fromkeys(("least_squares", "ls", "l2"), LeastSquaresLoss),
    **dict.fromkeys(("energy", "energy_distance"), EnergyLoss),
    **dict.fromkeys(("nll", "negative_log_likelihood"), NegativeLogLikelihoodLoss),
    **dict.fromkeys(("mixture_nll", "ml"), MixtureNegativeLogLikelihoodLoss),
    **dict.fromkeys(("regularized_mixture_nll", "regularized_ml"), RegularizedMixtureNLLLoss),
}


def _key(name: str) -> str:
    return "".join(letter for letter in name.lower() if letter not in "_- ")


_BY_KEY = {_key(name): name for name in _FACTORIES}


def get_loss(
    loss: str | Callable[..., Any] = "hellinger", normalize: bool = True, **parameters: Any
) -> Any:
    """Make a loss from its name, in any letter case, and parameters. A callable passes through.

    `normalize` concerns only the distances and the Hellinger surrogate.
    """
    if callable(loss):
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name or a callable, not {loss!r}")
    if (name := loss if loss in _FACTORIES else _BY_KEY.get(_key(loss))) is None:
        nearest = difflib.get_close_matches(_key(loss), _BY_KEY, cutoff=0.5)
        names = ", ".join(repr(_BY_KEY[key]) for key in nearest or _BY_KEY)
        raise ValueError(
            f"unknown loss {loss!r}; the {'nearest' if nearest else 'names'} are {names}"
        )
    if name in _NORMALIZING:
        parameters["normalize"] = normalize
    elif normalize is not True:
        flag("normalize", normalize)  # So that get_loss("huber", 0.5) does not drop a gamma
    return _FACTORIES[name](**parameters)


def as_pointwise(loss: Any, name: str = "loss") -> PointwiseLoss:
    """Return the argument, or the loss that it names, provided that this is a pointwise loss."""
    found = get_loss(loss) if isinstance(loss, str) else loss
    if not isinstance(found, PointwiseLoss):
        raise TypeError(
            f"{name} must be a PointwiseLoss, such as HuberLoss(), or its name: {loss!r}"
        )
    return found


def as_score_loss(loss: Any) -> PointwiseLoss:
    """As `as_pointwise`, for a model that gives any real score: a name then means logits."""
    found = as_pointwise(loss)
    if isinstance(loss, str) and "from_logits" in found.parameters:
        found.set_params(from_logits=True)
    return found
