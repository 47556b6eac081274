"""What all losses share: validated parameters, repr and pickling."""

import copy
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, overload

import numpy as np


class Parameter[T]:
    """An attribute of a loss that `check(name, value)` validates on every assignment."""

    def __init__(self, check: Callable[[str, Any], T], default: T) -> None:
        self.check, self.default = check, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, loss: None, owner: type) -> Self: ...
    @overload
    def __get__(self, loss: BaseLoss, owner: type) -> T: ...
    def __get__(self, loss: BaseLoss | None, owner: type) -> Any:
        return self if loss is None else vars(loss).get(self.name, self.default)

    def __set__(self, loss: BaseLoss, value: T) -> None:
        vars(loss)[self.name] = self.check(self.name, value)
        for name in loss._derived:
            vars(loss).pop(name, None)


def number(wanted: str, accepts: Callable[[float], bool]) -> Callable[[str, Any], float]:
    """A check for a finite real number; `wanted` completes "must be"."""

    def check(name: str, value: Any) -> float:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a real number, not {value!r}")
        if not (math.isfinite(value) and accepts(float(value))):
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
        return float(value)

    return check


positive = number("positive and finite", lambda value: value > 0)
non_negative = number("finite and not negative", lambda value: value >= 0)
fraction = number("between 0 and 1, exclusive", lambda value: 0 < value < 1)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}: {value!r}")
        return value

    return check


class BaseLoss(ABC):
    """Any loss. A subclass needs only `__call__`."""

    #: The class's parameters, its own before those that it inherits.
    _parameter_names: tuple[str, ...] = ()
    #: Its cached properties, such as the Fortran handle: dropped when a parameter changes.
    _derived: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        names = dict.fromkeys(*vars(base) for base in cls.__mro__)

        def attributes(kind: type) -> tuple[str, ...]:
            return tuple(name for name in names if isinstance(getattr(cls, name, None), kind))

        cls._parameter_names, cls._derived = attributes(Parameter), attributes(cached_property)

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Return the loss."""

    @property
    def parameters(self) -> dict[str, Any]:
        """The keyword arguments that make an equal built-in loss."""
        return {name: getattr(self, name) for name in self._parameter_names}

    # These three let scikit-learn search over `loss__gamma`.
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.parameters

    def set_params(self, **parameters: Any) -> Self:
        for name, value in parameters.items():
            if name not in self._parameter_names and name not in vars(self):
                raise ValueError(f"{self!r} has no parameter {name!r}")
            setattr(self, name, value)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        own = {k: v for k, v in self.__getstate__().items() if not k.startswith("_")}
        arguments = ", ".join(f"{k}={v!r}" for k, v in (self.parameters | own).items())
        return f"{type(self).__name__}({arguments})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._derived}
