"""Parquet files. Only the row groups and columns that are asked for are decoded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy from pyarrow.parquet import ParquetFile

from athena_py.cli.tables import _arrow
from athena_py.cli.tables._arrow import pa
from athena_py.cli.tables._table import Piece, Span, Table, rows_in

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_BATCH_CELLS = 1 << 20


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.schema, self.rows = file.schema_arrow, file.metadata.num_rows
        self.names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name in self.schema.names]

    def read(self, numbers: list[int], label: int | None, span: Span) -> Piece:
        rows, wanted = rows_in(span, self.rows), numbers if label is None else [*numbers, label]
        _arrow.check_size(self.path, len(numbers), 8 * len(rows) * len(numbers))
        with self._opened() as file:
            batches = (
                (
                    [self._numbers(part, at) for part, at in zip(parts, numbers, strict=False)],
                    None if label is None else parts[-1].cast(pa.string()),
                )
                for parts in self._batches(file, wanted, rows)
            )
            values, labels = _arrow.stack(batches, len(numbers), len(rows))
        return Piece(self, rows.start, values, list(range(len(numbers))), numbers, labels)

    def cell(self, row: int, column: int) -> tuple[str, str]:
        with self._opened() as file:
            [[cells]] = self._batches(file, [column], range(row, row + 1))
            return f"row {row + 1}", cells.cast(pa.string())[0].as_py() or ""

    def _numbers(self, cells: Any, column: int) -> Any:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        kind, types = cells.type, pa.types
        # Only from its digits is a decimal rounded to the nearest float.
        if types.is_decimal(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
            return _arrow.to_numbers(cells.cast(pa.string()))
        if types.is_floating(kind) or types.is_integer(kind) or kind in (pa.bool_(), pa.null()):
            return cells if kind == pa.float64() else cells.cast(pa.float64(), safe=False)
        raise ValueError(
            f"{self.path}, column {self.names[column]!r}: holds {kind}, not numbers; "
            "convert it, or leave the column out"
        )

    def _batches(self, file: Any, columns: list[int], rows: range) -> Iterator[list[Any]]:
        names, start = [self.names[column] for column in columns], 0
        height = max(_BATCH_CELLS // len(columns), 1024)
        for group in range(file.num_row_groups):
            stop = start + file.metadata.row_group(group).num_rows
            if rows.start < stop and start < rows.stop:
                for batch in file.iter_batches(height, [group], names):
                    own = batch[max(rows.start - start, 0) : max(rows.stop - start, 0)]
                    if len(own):
                        yield [own[name] for name in names]
                    if (start := start + len(batch)) >= rows.stop:
                        return
            start = stop

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        # Given a name, Arrow would take s3:x for an address, and expand ~.
        with self.path.open("rb"), pa.OSFile(str(self.path.absolute())) as source:
            try:
                yield ParquetFile(source)
            except (pa.ArrowException, OSError) as error:
                cause = str(error).splitlines()[0]
                raise ValueError(f"{self.path} cannot be read as Parquet: {cause}") from error
