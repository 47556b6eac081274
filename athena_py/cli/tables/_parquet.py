"""Parquet files. Only the row groups and columns that are asked for are decoded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from athena_py.cli.tables import _sql
from athena_py.cli.tables._table import Piece, Span, Table, rows_in

_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\)")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
#: A query's result is copied twice on its way to the matrix, so it is kept to this size.
_QUERY_CELLS = 1 << 24


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            rest = f"FROM read_parquet({_sql.source(file)})"
            schema = _sql.execute(f"DESCRIBE {rest}", file).fetchall()
            [(self.rows,)] = _sql.execute(f"SELECT count(*) {rest}", file).fetchall()
        self.names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name, *_ in schema]
        self.types = [kind for _, kind, *_ in schema]

    def read(self, numbers: list[int], label: int | None, span: Span) -> Piece:
        rows, cells = rows_in(span, self.rows), [self._number(column) for column in numbers]
        _sql.check_size(self.path, len(numbers), 8 * len(rows) * len(numbers))
        values = np.empty((len(rows), len(numbers)), order="F")
        labels = None if label is None else np.empty(len(rows), object)
        step = _QUERY_CELLS // len(numbers)
        with self._opened() as file:
            for start in range(0, len(rows), step):
                run = slice(start, start + step)
                rest = self._from(file, rows[run])
                values[run] = _sql.fetch_numbers(cells, None, rest, file)
                if label is not None and labels is not None:
                    labels[run] = _sql.fetch_text(label, rest, file)
        return Piece(self, rows.start, values, list(range(len(numbers))), numbers, labels)

    def cell(self, row: int, column: int) -> tuple[str, str]:
        with self._opened() as file:
            query = f"SELECT c{column}::VARCHAR {self._from(file, range(row, row + 1))}"
            [(text,)] = _sql.execute(query, file).fetchall()
        return f"row {row + 1}", text or ""

    def _number(self, column: int) -> str:
        kind = self.types[column]
        if kind == "VARCHAR":
            return _sql.number(f"c{column}")
        if not _NUMERIC.fullmatch(kind):
            raise ValueError(
                f"{self.path}, column {self.names[column]!r}: holds {kind}, not numbers; "
                "convert it, or leave the column out"
            )
        return f"c{column}::DOUBLE"

    def _from(self, file: IO[bytes], rows: range) -> str:
        aliases = ", ".join(f"c{column}" for column in range(len(self.names)))
        return (
            f"FROM read_parquet({_sql.source(file)}, file_row_number = true) "
            f"AS t({aliases}, place) "
            f"WHERE place >= {rows.start} AND place < {rows.stop}"
        )

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            try:
                yield file
            except _sql.Error as error:
                cause = str(error).splitlines()[0].replace(_sql.source(file), self.path.name)
                raise ValueError(f"{self.path} cannot be read as Parquet: {cause}") from error
