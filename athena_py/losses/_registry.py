"""Losses by name."""

import difflib
from collections.abc import Callable
from typing import Any

from athena_py.losses import _classes, _deviance, _residual
from athena_py.losses._pointwise import FortranLoss, PointwiseLoss

POINTWISE: dict[str, type[FortranLoss]] = {
    loss.name: loss
    for module in (_residual, _deviance, _classes)
    for loss in vars(module).values()
    if isinstance(loss, type) and issubclass(loss, FortranLoss) and "name" in vars(loss)
}
_FACTORIES: dict[str, Callable[..., Any]] = {**POINTWISE}


def _key(name: str) -> str:
    return "".join(letter for letter in name.lower() if letter not in "_- ")


_BY_KEY = {_key(name): name for name in _FACTORIES}


def get_loss(loss: str | Callable[..., Any], **parameters: Any) -> Any:
    """Make a loss from its name, in any letter case, and parameters. A callable passes through."""
    if callable(loss):
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name or a callable, not {loss!r}")
    if (name := _BY_KEY.get(_key(loss))) is None:
        nearest = difflib.get_close_matches(_key(loss), _BY_KEY, cutoff=0.5)
        names = ", ".join(repr(_BY_KEY[key]) for key in nearest or _BY_KEY)
        raise ValueError(
            f"unknown loss {loss!r}; the {'nearest' if nearest else 'names'} are {names}"
        )
    return _FACTORIES[name](**parameters)


def as_pointwise(loss: Any, name: str = "loss") -> PointwiseLoss:
    """Return the argument, or the loss that it names, provided that this is a pointwise loss."""
    found = get_loss(loss) if isinstance(loss, str) else loss
    if not isinstance(found, PointwiseLoss):
        raise TypeError(
            f"{name} must be a PointwiseLoss, such as HuberLoss(), or its name: {loss!r}"
        )
    return found
