"""What the distribution losses share: stacks of bags, and errors that name the bag."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from athena_py._arrays import Array, as_real, entry_name
from athena_py.losses._base import BaseLoss

#: The floor under an entry; a loss call takes a negative entry this small for rounding.
FLOOR = 1e-12
#: A kernel for one bag raises one of these, or gives a value that is not finite, for all input that
#: needs conversion or an error message. The call then takes the long way, through `_evaluate`.
NOT_PLAIN = (TypeError, ValueError, RuntimeError, RuntimeWarning)


class Argument(NamedTuple):
    """One array of a call. It is a stack of bags if it has an axis more than `rank`."""

    name: str
    array: Array
    rank: int
    stack: int  #: Its bags, or 0 if it is not a stack

    @classmethod
    def of(cls, values: Any, name: str, rank: int = 1) -> Argument:
        array = as_real(values, name)
        if array.ndim == rank:
            return cls(name, array, rank, 0)
        if array.ndim == rank + 1:
            return cls(name, array, rank, len(array))
        raise ValueError(
            f"{name} must be a {'vector' if rank == 1 else 'matrix'} or a stack of them, "
            f"but has shape {array.shape}"
        )

    def refuse(self, bad: Array, reason: str) -> None:
        """Raise if any entry is marked `bad`."""
        if bad.any():
            index = np.unravel_index(bad.argmax(), bad.shape)
            bag = f" in bag {index[0]}" if self.stack else ""
            entry = f"{entry_name(self.name, index)} is {self.array[index]}"
            raise ValueError(f"{entry}{bag}, but {self.name} {reason}")

    def check_domain(self, signed: bool) -> None:
        """Refuse what a loss call cannot take. NaN is let through, to reach the result."""
        self.refuse(np.isinf(self.array), "must be finite")
        if not signed:
            self.refuse(self.array < -FLOOR, "must not be negative")


def count_bags(*arguments: Argument) -> int:
    """Return the length of the stacks among these, or 0 if there is none."""
    longest = arguments[0]
    for argument in arguments[1:]:
        if argument.stack and longest.stack and argument.stack != longest.stack:
            raise ValueError(
                f"{longest.name} has {longest.stack} bags but {argument.name} has "
                f"{argument.stack}: their shapes are {longest.array.shape} and "
                f"{argument.array.shape}"
            )
        if argument.stack:
            longest = argument
    return longest.stack


def mismatch(first: Argument, second: Argument, rule: str) -> ValueError:
    return ValueError(
        f"{first.name} has shape {first.array.shape} but {second.name} has shape "
        f"{second.array.shape}; {rule}"
    )


def finish(
    outputs: tuple[Array, Array], bags: int, signed: bool, *arguments: Argument
) -> tuple[Any, Array]:
    """Shape a kernel's values and gradients. It marks bad input by a value that is not finite."""
    values, gradients = outputs
    value = values if bags else values.item()
    if not (np.isfinite(values).all() if bags else math.isfinite(value)):
        for argument in arguments:
            argument.check_domain(signed)
    return value, gradients.reshape(bags, -1) if bags else gradients


class DistributionLoss(BaseLoss):
    """A loss along the last axis: a float for one bag, and an array for a stack of them."""

    #: What `solve_prevalence` takes for it: "matching", "energy" or "likelihood".
    _form: ClassVar[str]

    def value_and_gradient(self, *args: Any, **kwargs: Any) -> tuple[Any, Array]:
        """Take the arguments of a call; return the loss and its gradient in the first of them."""
        return self._evaluate(True, *args, **kwargs)

    def gradient(self, *args: Any, **kwargs: Any) -> Array:
        """Take the arguments of a call; return the gradient in the first of them, for each bag."""
        return self._evaluate(True, *args, **kwargs)[1]

    @abstractmethod
    def _evaluate(self, wanted: bool, /, *args: Any, **kwargs: Any) -> tuple[Any, Array]:
        """Return the loss and its gradient, which is empty unless `wanted`."""

    @abstractmethod
    def _describe(self) -> tuple[int, bool, float, float]:
        """The loss as prevalence.pyf takes it: handle, mean, tau_0 and tau_1."""

    @cached_property
    def _compiled(self) -> tuple[int, bool, float, float] | None:
        """That description, or None if a user's subclass has changed the formula."""
        ours = type(self).__call__.__module__.startswith("athena_py.losses.")
        return self._describe() if ours else None
