"""A Python loss class from a user's Fortran type."""

import copyreg
import inspect
import keyword
import os
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from athena_py._arrays import as_real
from athena_py._native import Handle, kernels
from athena_py.losses._base import Parameter, flag, number
from athena_py.losses._domains import Domain
from athena_py.losses._pointwise import FortranLoss
from athena_py.parity import _build, _sources
from athena_py.parity._components import Component, UserType, bindings, find_type

#: The type's name, and the name and text of each file: all that a build needs.
type Recipe = tuple[str, tuple[tuple[str, str], ...]]

_REQUIRED = inspect.Parameter.empty
_CHECKS: dict[type, Any] = {float: number("finite", lambda value: True), bool: flag}


def compile_loss(
    source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], type_name: str
) -> type[CompiledLoss]:
    """Return a loss class for a Fortran type that extends `base_loss_type`.

    The type's public real, integer and logical components become keyword parameters. The build
    needs gfortran, a C compiler, meson and ninja, and is kept in `~/.cache/athena_py`.

    Args:
        source: The file that defines the type, or its text, or a list that also has the modules
            that it uses.
        type_name: The type's name.

    Raises:
        BuildError: With the compiler's message.
    """
    files = tuple(
        (f"user/{position}{path.suffix}", _sources.with_includes(path, text))
        for position, (path, text) in enumerate(_sources.as_files(source, "source").items())
    )
    return _make_class((_sources.as_identifier(type_name, "type_name").lower(), files))


class _Compiled(type(FortranLoss)):  # type: ignore[misc]
    """Lets pickle find a compiled class by its recipe, since no module holds it."""


class CompiledLoss(FortranLoss, metaclass=_Compiled):
    """The base of the classes that `compile_loss` returns."""

    _recipe: ClassVar[Recipe]
    _signature: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            arguments = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{self._signature}: {error}") from None
        arguments.apply_defaults()
        # One at a time, parameters that constrain each other might be refused.
        vars(self).update(
            (name, _parameter(type(self), name).check(name, value))
            for name, value in arguments.arguments.items()
        )
        self._formula  # noqa: B018 - asks the type whether it accepts them

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._signature.parameters:
            return super().__setattr__(name, value)
        before = getattr(self, name)
        super().__setattr__(name, value)
        try:
            self._formula  # noqa: B018
        except ValueError:
            super().__setattr__(name, before)
            raise

    @cached_property
    def _formula(self) -> Handle:
        module, user_type = _load(self._recipe)
        given = {name: getattr(self, name) for name in list(self._signature.parameters)[:-1]}
        values = np.hstack([*given.values(), 0.0])  # f2py takes no empty array
        *traits, costly, coupled, valid = module.get_traits(values)
        if not valid:
            raise ValueError(f"{self.name} does not accept the parameters {given}")
        if coupled or traits[2] != self.per_sample:
            raise TypeError(f"{self.name} must not be coupled, nor per_sample for some parameters")
        costly |= user_type.costly
        return Handle(kernels.new_foreign_loss(module.get_blocks(), [*traits, costly], values))


def _parameter(loss: type, name: str) -> Parameter[Any]:
    parameter: Parameter[Any] = getattr(loss, name)
    return parameter


def _reduce_class(loss: Any) -> Any:
    return (_make_class, (loss._recipe,)) if "_recipe" in vars(loss) else loss.__qualname__


copyreg.pickle(_Compiled, _reduce_class)


@cache
def _load(recipe: Recipe) -> tuple[Any, UserType]:
    type_name, files = recipe[0], dict(recipe[1])
    library = {name: text for name, text in _build.project().items() if "_losses" in name}
    user_type = find_type(files, library, type_name)
    glue = bindings(_build.project()["user_loss.F90.in"], user_type)
    return _build.load(files | {"user_loss.F90": glue}), user_type


@cache
def _make_class(recipe: Recipe) -> type[CompiledLoss]:
    module, user_type = _load(recipe)
    room = module.get_defaults(1)[0]
    table = module.get_defaults(room + 1)[1].tolist()
    parameters: dict[str, Parameter[Any]] = {}
    defaults = []
    for each in user_type.components:
        size = int(table.pop(0))
        values, table = [each.kind(value) for value in table[:size]], table[size:]
        defaults += values
        default = (tuple(values) if each.is_array else values[0]) if each.has_default else _REQUIRED
        taken = keyword.iskeyword(each.name) or hasattr(CompiledLoss, each.name)
        parameters[each.name + "_" * taken] = Parameter(_check(each, size), default)
    signature = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=parameter.default)
            for name, parameter in (parameters | {"reduction": CompiledLoss.reduction}).items()
        ]
    )
    traits = module.get_traits([*defaults, 0.0])
    name = "".join(map(str.capitalize, recipe[0].removesuffix("_type").split("_")))
    attributes = {
        "__doc__": f"The Fortran loss {recipe[0]}.",
        "__module__": __name__,
        "__signature__": signature,
        "_signature": signature,
        "_recipe": recipe,
        "name": recipe[0],
        "per_sample": bool(traits[2]),
        "classifies": traits[1] in (Domain.UNIT_INTERVAL, Domain.ZERO_OR_ONE),
    }
    made: type[CompiledLoss] = _Compiled(name, (CompiledLoss,), parameters | attributes)
    return made


def _whole(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if abs(int(value)) >= 2**31:
        raise ValueError(f"{name} must fit in 32 bits, not {value!r}")
    return int(value)


def _check(component: Component, size: int) -> Any:
    check = _CHECKS.get(component.kind, _whole)

    def check_each(name: str, value: Any) -> tuple[Any, ...]:
        if (array := as_real(value, name)).shape != (size,):
            raise ValueError(f"{name} must be a flat list of {size} entries, not {value!r}")
        return tuple(check(name, entry) for entry in array)

    return check_each if component.is_array else check
