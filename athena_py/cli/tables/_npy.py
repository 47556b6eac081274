"""NumPy's .npy files, mapped into memory and read in place."""

from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from athena_py._arrays import Array
from athena_py.cli.tables._table import Piece, Span, Table, positions, rows_in


class NpyTable(Table):
    """A matrix, a single column, or a structured array whose fields are the columns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            array = np.asarray(open_memmap(path, mode="r"))
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from error
        fields = array.dtype.names
        if array.ndim not in ((1,) if fields else (1, 2)) or 0 in array.shape[1:]:
            raise ValueError(f"{path} has shape {array.shape}, but must be rows by columns")
        self.numbered = self.mapped = not fields
        self.array = array if fields or array.ndim == 2 else array[:, None]
        self.names = list(fields or positions(self.array.shape[1]))

    def read(self, numbers: list[int], label: int | None, span: Span) -> Piece:
        rows = rows_in(span, len(self.array))
        run = slice(rows.start, rows.stop)
        for column in numbers:
            if (cells := self._column(column)).dtype.kind not in "fiub" or cells.ndim > 1:
                raise ValueError(
                    f"{self.path}, column {self.names[column]!r}: holds {cells.dtype}, "
                    "not one real number a row"
                )
        labels = None if label is None else self._column(label)[run]
        if self.mapped:
            return Piece(self, rows.start, self.array[run], numbers, numbers, labels)
        values = np.array([self._column(column)[run] for column in numbers], np.float64).T
        return Piece(self, rows.start, values, list(range(len(numbers))), numbers, labels)

    def cell(self, row: int, column: int) -> tuple[str, str]:
        return f"row {row} (counting from 0)", str(self._column(column)[row])

    def _column(self, column: int) -> Array:
        return self.array[:, column] if self.mapped else self.array[self.names[column]]
