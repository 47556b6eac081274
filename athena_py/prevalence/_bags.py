"""The matrices and targets of one call: their shapes, and what is wrong with their entries."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from athena_py._arrays import ABSENT, FLOAT64, Array, as_real, entry_name
from athena_py._native import kernels
from athena_py.losses._distances import MatchingLoss
from athena_py.losses._distribution import Argument, mismatch
from athena_py.losses._domains import Domain, domains_of
from athena_py.losses._likelihood import LikelihoodLoss
from athena_py.losses._pointwise import PointwiseLoss

# Input that needs a copy is copied this many entries at a time, so that the copy stays in cache.
_CHUNK = 2**20
# Time grows with the cube of the classes, and more than these usually means a transposed matrix.
MOST_CLASSES = 5000


class Bags:
    """`matrix` is one matrix, a stack, or a list of them; `target` is ABSENT if there is none."""

    __slots__ = ("classes", "count", "matrix", "rows", "target")
    matrix: Any
    target: Array
    count: int  #: 0 for a single bag, whose results are not stacked
    rows: int  #: Of the tallest matrix
    classes: int

    def __init__(self, matrix: Any, target: Any) -> None:
        if target is None and isinstance(matrix, (list, tuple)) and _holds_matrices(matrix):
            self._take_list(matrix)
            return
        self.matrix = matrix = as_real(matrix, "matrix")
        shape = matrix.shape
        if not 2 <= len(shape) <= 3:
            raise ValueError(
                f"matrix must be rows x classes, or a stack of those, but has shape {shape}"
            )
        self.count, self.rows, self.classes = shape if len(shape) == 3 else (0, *shape)
        self.target = target = ABSENT if target is None else as_real(target, "target")
        if target is not ABSENT and target.shape != (self.rows,):
            arguments = Argument.of(matrix, "matrix", 2), Argument.of(target, "target")
            if target.shape[-1] != self.rows:
                raise mismatch(*arguments, "target needs an entry for each row of matrix")
            if self.count not in (0, len(target)):
                raise mismatch(*arguments, "they must hold the same number of bags")
            self.count = len(target)

    def _take_list(self, matrices: Any) -> None:
        self.matrix = [
            as_real(matrix, f"matrix[{bag}] (bag {bag})") for bag, matrix in enumerate(matrices)
        ]
        self.target, self.count, self.classes = ABSENT, len(matrices), self.matrix[0].shape[-1]
        for bag, matrix in enumerate(self.matrix):
            if matrix.shape[1:] != (self.classes,):
                raise ValueError(
                    f"matrix[{bag}] has shape {matrix.shape}, but bag {bag} must be items x "
                    f"{self.classes} classes, like bag 0"
                )
        self.rows = max(map(len, self.matrix))

    def __getitem__(self, bags: int | slice) -> tuple[Any, Array]:
        """The matrix and target of one bag or of several."""
        matrix, target = self.matrix, self.target
        stacked = isinstance(matrix, list) or matrix.ndim == 3
        return matrix[bags] if stacked else matrix, target[bags] if target.ndim == 2 else target

    def chunks(self) -> Iterator[slice]:
        """Ranges of bags: all at once if Fortran can read them where they are."""
        copied = self.matrix
        if not isinstance(copied, list):
            stacks = (self.matrix, 3), (self.target, 2)
            copied = next((a for a, rank in stacks if a.ndim == rank and not _is_plain(a)), ())
        start = size = 0
        threads = kernels.get_runtime()[0] if len(copied) else 1
        if isinstance(copied, list):
            for stop, matrix in enumerate(copied[:-1], 1):
                size += matrix.size
                if size >= _CHUNK and stop - start >= threads:
                    yield slice(start, stop)
                    start, size = stop, 0
        elif len(copied):
            step = max(_CHUNK // copied[0].size, threads)
            while start + step < self.count:
                yield slice(start, start := start + step)
        yield slice(start, self.count)

    def check(self, loss: Any, bag: int) -> None:
        """Raise if this bag's entries are not fit for the loss."""
        matrix, target = self[bag]
        shared = matrix is self.matrix
        name, where = "matrix" if shared else f"matrix[{bag}]", "" if shared else f" in bag {bag}"
        matrix_domain, target_domain = _domains(loss)
        normalizes = isinstance(loss, MatchingLoss) and getattr(loss, "normalize", False)
        _check_entries(matrix, name, where, matrix_domain)
        if isinstance(loss, LikelihoodLoss) and not matrix.any():
            raise ValueError(f"{name} is all zero{where}: no class explains any item")
        if normalizes:
            for column in range(self.classes):
                _check_mass(matrix[:, column], f"column {column} of {name}", where)
        shared = target is self.target
        name, where = "target" if shared else f"target[{bag}]", "" if shared else f" in bag {bag}"
        _check_entries(target, name, where, target_domain)
        if normalizes:
            _check_mass(target, name, where)

    def check_form(self, loss: Any) -> None:
        """Raise unless the loss is given the arrays that it needs."""
        if self.classes > MOST_CLASSES:
            raise ValueError(
                f"matrix has {self.classes} classes, but the limit is {MOST_CLASSES}; "
                "the classes belong on its last axis"
            )
        form = getattr(loss, "_form", None)
        if form == "likelihood":
            if self.target is not ABSENT:
                raise TypeError(f"{loss!r} takes no target: matrix holds the items' likelihoods")
            if vars(loss).get("class_axis") in (0, -2):
                raise ValueError(
                    f"matrix must be items x classes, but {loss!r} puts the classes first"
                )
        elif self.target is ABSENT:
            if form or isinstance(loss, PointwiseLoss):
                raise TypeError(f"target is missing: {loss!r} compares the mixture with a target")
        elif form == "energy" and self.rows != self.classes:
            raise ValueError(
                f"matrix must be classes x classes for {loss!r}, but has shape {self.matrix.shape}"
            )


def _holds_matrices(values: Any) -> bool:
    try:
        return len(values) > 0 and (np.ndim(values[0]) == 2 or np.ndim(values[-1]) == 2)
    except ValueError:  # Ragged, which as_real will say better
        return True


def _is_plain(array: Array) -> bool:
    return bool(array.dtype == FLOAT64 and array.flags.c_contiguous and array.flags.aligned)


def _domains(loss: Any) -> tuple[Domain, Domain]:
    if isinstance(loss, LikelihoodLoss) or (isinstance(loss, MatchingLoss) and not loss._signed):
        return Domain.NON_NEGATIVE, Domain.NON_NEGATIVE
    return domains_of(loss._handle if isinstance(loss, PointwiseLoss) else None)


def _check_entries(array: Array, name: str, where: str, domain: Domain) -> None:
    if not (good := domain.holds(array)).all():
        index = np.unravel_index(good.argmin(), good.shape)
        entry = entry_name(name, index).replace("][", ", ")
        raise ValueError(f"{entry} is {array[index]}{where}, but it must be {domain.finite_words}")


def _check_mass(array: Array, name: str, where: str) -> None:
    with np.errstate(over="ignore"):
        mass = array.sum(dtype=np.float64)
    if not np.finfo(np.float64).tiny <= mass < np.inf:
        raise ValueError(f"{name} sums to {mass}{where}, so it cannot be normalised")
