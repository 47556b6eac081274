"""The values that a loss's arguments may take."""

import enum

import numpy as np

from athena_py._arrays import Array
from athena_py._native import Handle, kernels


class Domain(enum.IntEnum):
    """As athena_py__formula numbers them."""

    REAL = 0
    UNIT_INTERVAL = 1
    NON_NEGATIVE = 2
    POSITIVE = 3
    ZERO_OR_ONE = 4

    @property
    def words(self) -> str:
        """What completes "must be"."""
        return ("real", "between 0 and 1", "at least 0", "above 0", "0 or 1")[self]

    @property
    def finite_words(self) -> str:
        """The same for a fit or a solver, which refuse NaN and infinity too."""
        if self in (Domain.NON_NEGATIVE, Domain.POSITIVE):
            return f"finite and {self.words}"
        return self.words if self else "finite"

    def holds(self, values: Array) -> Array:
        """Which entries are inside, and finite."""
        inside: Array = np.isfinite(values)
        if self == Domain.ZERO_OR_ONE:
            inside &= (values == 0) | (values == 1)
        elif self:
            inside &= values > 0 if self == Domain.POSITIVE else values >= 0
        if self == Domain.UNIT_INTERVAL:
            inside &= values <= 1
        return inside


def domains_of(handle: Handle | None) -> tuple[Domain, Domain]:
    """Those of `predicted` and of `expected`. A loss in Python has no handle, and declares none."""
    predicted, expected = kernels.get_domains(handle) if handle else (0, 0)
    return Domain(predicted), Domain(expected)
