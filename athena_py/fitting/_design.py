"""The matrix X, described to Fortran so that it is read where it lies."""

import copy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from athena_py._arrays import ABSENT, FLOAT32, FLOAT64, Array, as_real, working_dtype
from athena_py._native import kernels

#: Entries in a block of rows that NumPy works on.
BLOCK = 1 << 16
#: A larger X that Fortran cannot read, such as one of integers, is converted a block at a time.
_CONVERTED_WHOLE = 1 << 23
_NO_VIEW = (0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Blocks:
    """An X made of 2-D arrays stacked by rows, such as memory maps, which are read in place.

    `columns` lists the columns that are features, by position; by default all are. `names` has a
    name for each feature.
    """

    parts: Sequence[Any]
    columns: Sequence[int] | None = None
    names: Sequence[str] | None = None


def as_floats(values: Any, name: str) -> Array:
    """Return an array that Fortran can step through, copied only if need be. It may be empty."""
    return _readable(_as_numbers(values, name))


def _as_numbers(values: Any, name: str) -> Array:
    if type(values) is not np.ndarray and hasattr(values, "to_numpy") and hasattr(values, "iloc"):
        values = _from_pandas(values, name)
    if (isinstance(values, np.ndarray) and values.size == 0) or (
        isinstance(values, list | tuple) and not values
    ):
        return np.empty(np.shape(values))
    return as_real(values, name)


def _is_readable(array: Array) -> bool:
    flags, size = array.flags, array.itemsize
    if array.dtype not in (FLOAT64, FLOAT32) or not flags.aligned:
        return False
    return flags.forc or all(step >= 0 and step % size == 0 for step in array.strides)


def _readable(array: Array) -> Array:
    return array if _is_readable(array) else array.astype(working_dtype(array))


def _from_pandas(table: Any, name: str) -> Any:
    kinds = table.dtypes.items() if table.ndim == 2 else [(table.name, table.dtype)]
    plain = True
    for column, dtype in kinds:
        if dtype.kind not in "fiub":
            cells = table[column] if table.ndim == 2 else table
            as_real(cells, f"column {column!r} of {name}" if table.ndim == 2 else name)
        plain = plain and dtype in (FLOAT64, FLOAT32)
    return table.to_numpy() if plain else table.to_numpy(np.float64, na_value=np.nan)


def view(array: Array | None) -> tuple[int, int, int, int, int]:
    """An array as Fortran's `view_type`. The caller keeps it alive."""
    if array is None or array.size == 0:
        return _NO_VIEW
    size, strides = array.itemsize, array.strides
    column_step = strides[1] // size if array.ndim > 1 else 0
    address = kernels.address_of(array) if array.flags.forc else array.ctypes.data
    return address, len(array), max(strides[0] // size, 0), max(column_step, 0), size


class Design:
    """This rank's rows of X, each column less its `centre` and times its `factor`, then ones.

    Sparse columns are centred only where they store every row.
    """

    def __init__(
        self,
        parts: list[Any],
        columns: Array,
        intercept: bool,
        centre: Array | None = None,
        factor: Array | None = None,
    ) -> None:
        self.parts, self.columns, self.intercept = parts, columns, intercept
        self.sparse = bool(parts) and not isinstance(parts[0], np.ndarray)
        self.rows: int = sum(part.shape[0] for part in parts)
        self.features, self.width = len(columns), len(columns) + intercept
        arrays = [parts[0].data, parts[0].indices, parts[0].indptr] if self.sparse else parts
        self._in_place = self.sparse or all(map(_is_readable, parts))
        self._views: list[int] = []
        for array in arrays:
            self._views += (0, len(array), 0, 0, 8) if array.size == 0 else view(array)
        self._describe(centre, factor)

    def _describe(self, centre: Array | None, factor: Array | None) -> None:
        self.centre = np.zeros(self.features) if centre is None else centre
        self.factor = np.ones(self.features) if factor is None else factor
        plain = factor is None or (
            factor[:1].tolist() == [1] and (factor == 1).all() and not self.centre.any()
        )
        addresses = map(kernels.address_of, (self.columns, self.centre, self.factor))
        layout = [self.features, self.intercept, self.sparse, *addresses, bool(plain), *self._views]
        self.layout = np.array(layout, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Design, (self.parts, self.columns, self.intercept, self.centre, self.factor)

    def standardised(self, centre: Array | None, factor: Array | None) -> Design:
        """With None for both, the columns as they were given."""
        design = object.__new__(Design)
        vars(design).update(vars(self))
        design._describe(centre, factor)
        return design

    def subset(self, features: Array) -> Design:
        """The same rows with only these features, which are in rising order."""
        parts, columns = self.parts, self.columns[features]
        if self.sparse:
            parts, columns = [self._sparse_columns(features)], np.arange(len(features))
        return Design(parts, columns, self.intercept, self.centre[features], self.factor[features])

    def squared(self) -> Design:
        """A sparse design with each of its entries squared."""
        matrix = self.parts[0]
        values = matrix.data - self.centre[matrix.indices] if self.centre.any() else matrix.data
        squares = copy.copy(matrix)
        squares.data = np.square(values, dtype=np.float64)
        return Design([squares], self.columns, self.intercept)

    @cached_property
    def stored(self) -> Array:
        """The entries that each feature stores."""
        if not self.sparse:
            return np.full(self.features, self.rows)
        return np.bincount(self.parts[0].indices, minlength=self.features)

    def _sparse_columns(self, features: Array) -> Any:
        """As SciPy's indexing, but several times faster."""
        places, starts = np.full(self.features, -1, np.int32), np.zeros(self.rows + 1, np.int64)
        places[features] = np.arange(len(features))
        kernels.sparse_columns(self.layout, places, starts, 0)
        entries = int(np.cumsum(starts, out=starts)[-1])
        columns, values = kernels.sparse_columns(self.layout, places, starts, entries)
        starts = starts.astype(np.int32) if entries < 2**31 else starts
        return csr_array((values, columns, starts), (self.rows, len(features)))

    def thinned(self, rows: slice) -> Design:
        """Every so many rows of a dense design, still in place."""
        parts, first = [], rows.start
        for part in self.parts:
            parts.append(part[first :: rows.step])
            first = (first - len(part)) % rows.step
        return Design(parts, self.columns, self.intercept, self.centre, self.factor)

    def pieces(self) -> Iterator[tuple[int, Design]]:
        """What Fortran can read of this design at once, each with its first row."""
        if self._in_place:
            yield 0, self
            return
        columns = np.arange(self.features)
        for start, block in self.blocks():
            yield start, Design([block], columns, self.intercept, self.centre, self.factor)

    def predict(self, coef: Array) -> Array:
        """The linear predictor: a vector for a vector, and (rows, outputs) for (outputs, width)."""
        coef = np.ascontiguousarray(coef, np.float64)
        predictor = np.empty((self.rows, *coef.shape[:-1]))
        for start, piece in self.pieces():
            rows = predictor[start : start + piece.rows]
            if rows.size:
                kernels.linear_predict(
                    piece.layout, rows[0].size, coef if coef.size else ABSENT, rows
                )
        return predictor

    def take(self, rows: Array) -> Array:
        """These rows of X as they were given, in float64; `rows` is in rising order."""
        taken, start = [], 0
        for part in self.parts:
            own = rows
            if len(self.parts) > 1:
                own = rows[slice(*rows.searchsorted([start, start + len(part)]))] - start
                start += len(part)
            taken.append(self._features(part[own]))
        return taken[0] if len(taken) == 1 else np.vstack([np.empty((0, self.features)), *taken])

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """All rows of X as they were given, in float64, each block with its first row."""
        start, height = 0, max(BLOCK // max(self.width, 1), min(4 * self.width, 1024), 1)
        for part in self.parts:
            for first in range(0, part.shape[0], height):
                yield start + first, self._features(part[first : first + height])
            start += part.shape[0]

    def standardise(self, block: Array) -> Array:
        """Rows of X as this design sees them."""
        rows = np.ones((len(block), self.width))
        rows[:, : self.features] = (block - self.centre) * self.factor
        return rows

    def _features(self, block: Any) -> Array:
        block = block.toarray() if self.sparse else block.take(self.columns, axis=1)
        return np.asarray(block, np.float64)

    def first_not_finite(self, weights: Array | None) -> tuple[int, int, float] | None:
        """The row, feature and value of the first NaN or infinity in a row that has weight."""
        if self.sparse:
            matrix = self.parts[0]
            entries = np.flatnonzero(~np.isfinite(matrix.data[: matrix.nnz]))
            rows = matrix.indptr.searchsorted(entries, "right") - 1
            found = [(rows, matrix.indices[entries], matrix.data[entries])]
        else:
            found = (  # type: ignore[assignment]
                (start + at[0], at[1], block[at])
                for start, block in self.blocks()
                for at in [np.nonzero(~np.isfinite(block))]
            )
        for rows, features, values in found:
            for i in range(len(rows)) if weights is None else np.flatnonzero(weights[rows]):
                return int(rows[i]), int(features[i]), float(values[i])
        return None


def read_design(X: Any, intercept: bool) -> tuple[Design, list[str] | None]:
    """Return users' X as a design, and its features' names if it has any."""
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
        matrix = _as_csr(sparse, X)
        return Design([matrix], np.arange(matrix.shape[1]), intercept), None
    blocks = X if isinstance(X, Blocks) else None
    parts = [_as_numbers(part, "X") for part in (blocks.parts if blocks else [X])]
    if sum(part.size for part in parts) <= _CONVERTED_WHOLE:
        parts = [_readable(part) for part in parts]
    parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    for part in parts:
        if part.ndim != 2:
            raise ValueError(f"X must be (rows, features), but has shape {part.shape}")
        if part.shape[1] != parts[0].shape[1]:
            raise ValueError(f"X has parts with {parts[0].shape[1]} and {part.shape[1]} columns")
    given = blocks.names if blocks else getattr(X, "columns", None)
    names = None if given is None else [str(name) for name in given]
    if blocks and blocks.columns is not None:
        columns = np.array(blocks.columns)
        stop = parts[0].shape[1] if parts else np.inf
        if columns.ndim != 1 or (columns.size and columns.dtype.kind not in "iu"):
            raise TypeError(f"columns must list positions, not {blocks.columns!r}")
        if ((columns < 0) | (columns >= stop)).any():
            raise ValueError(f"columns must be from 0 to {stop - 1}, not {blocks.columns!r}")
    else:
        columns = np.arange(parts[0].shape[1] if parts else len(names or ()))
    if names is not None and len(names) != len(columns):
        raise ValueError(f"names has {len(names)} entries, but X has {len(columns)} features")
    return Design([part for part in parts if len(part)], columns.astype(np.int64), intercept), names


def _as_csr(sparse: Any, X: Any) -> Any:
    if X.ndim != 2 or X.shape[1] >= 2**31 - 16:
        raise ValueError(f"X must be (rows, features), below 2**31 features, not {X.shape}")
    if X.dtype.kind not in "fiub":
        raise TypeError(f"X must hold real numbers, not {X.dtype}")
    X = X.tocsr()
    arrays = X.data.astype(working_dtype(X.data), copy=False), X.indices, X.indptr
    # A new matrix on the same arrays has no stale flags, and its check leaves the user's alone.
    matrix = sparse.csr_array(tuple(np.ascontiguousarray(a) for a in arrays), shape=X.shape)
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from error
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
