"""CSV and TSV files.

Python's csv module, which is slow but knows its line numbers, finds the header, explains failures,
and splits the rows of a file that is too irregular for Arrow.
"""

import codecs
import csv
import gzip
import re
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from athena_py._arrays import Array
from athena_py.cli.tables import _arrow, _layout
from athena_py.cli.tables._regular import IrregularError, RegularReader
from athena_py.cli.tables._table import Dialect, Piece, Span, Table

_DECIMAL_ROWS = 10_000
_SPLIT_CELLS = 1 << 15  # Few enough strings to stay in the cache
_GROUPED = re.compile(r"\s*[+-]?[0-9][0-9.,'\s]*")
_TOTAL = re.compile(r"\W*(grand |sub)?(totale?s?|sum(me|a)?|somme|gesamt)\b.*", re.IGNORECASE)


class TextTable(Table):
    def __init__(self, path: Path, wanted: Sequence[str], dialect: Dialect) -> None:
        self.path, self.dialect, self.numbered = path, dialect, not dialect.header
        self.opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        self.utf8 = codecs.lookup(dialect.encoding).name in ("utf-8", "utf-8-sig")
        with self._lines() as lines:
            self.head = list(islice(lines, _layout.HEAD_LINES))
        self.layout = _layout.find_layout(path, self.head, wanted, dialect.header)
        self.names = self.layout.names

    def read(self, numbers: list[int], label: int | None, span: Span) -> Piece:
        """Read the whole file: a line break may be inside quotes, so text cannot be split."""
        _arrow.check_size(self.path, len(self.names), 8 * len(numbers) * self._likely_rows)
        decimal = self.dialect.decimal or _layout.find_decimal(
            self.path,
            self.layout,
            islice(self._records(), None if self.layout.separator == ";" else _DECIMAL_ROWS),
            numbers,
        )
        values, labels = self._fetch(numbers, label, decimal)
        self._refuse_totals(values)
        return Piece(self, 0, values, list(range(len(numbers))), numbers, labels)

    def cell(self, row: int, column: int) -> tuple[str, str]:
        line, _, cells = next(islice(self._records(), row, None))
        return f"row {row + 1} (line {line})", cells[column]

    def advice(self, text: str) -> str:
        if not _GROUPED.fullmatch(text):
            return super().advice(text)
        if self.dialect.decimal:
            return f"the decimal mark is {self.dialect.decimal!r}, and thousands have three digits"
        return "to allow marks between thousands, name the decimal mark: --decimal . or --decimal ,"

    def _fetch(self, numbers: list[int], label: int | None, decimal: str) -> tuple[Array, Array]:
        room, grouped = self._likely_rows * 5 // 4, bool(self.dialect.decimal)
        cells = max([len(self.names), *(len(row) for *_, row in islice(self._records(), 1))])
        if self.utf8:
            reader = RegularReader(self.layout, cells, numbers, label, decimal, grouped)
            with suppress(IrregularError), self._explaining(), self.opener(self.path, "rb") as file:
                return _arrow.stack(reader.batches(file), len(numbers), room)
        return _arrow.stack(self._split(numbers, label, decimal, grouped), len(numbers), room)

    def _split(
        self, numbers: list[int], label: int | None, decimal: str, grouped: bool
    ) -> Iterator[_arrow.Batch]:
        records = self._records()
        while rows := [row for *_, row in islice(records, 1 + _SPLIT_CELLS // len(self.names))]:
            texts = _arrow.pa.array([row[column] for column in numbers for row in rows])
            flat = _arrow.to_numbers(texts, decimal, grouped)
            yield (
                [flat[start : start + len(rows)] for start in range(0, len(flat), len(rows))],
                None if label is None else _arrow.pa.array([row[label] for row in rows]),
            )

    @cached_property
    def _likely_rows(self) -> int:
        return self.path.stat().st_size * len(self.head) // sum(map(len, self.head))

    def _refuse_totals(self, values: Array) -> None:
        """A spreadsheet's row of totals would pass for data if its title is in an unused column."""
        if len(values) < 3:
            return
        with np.errstate(all="ignore"):
            sums = np.einsum("ij->j", values[:-1])
            if not (np.abs(values[-1] - sums) < 0.01 * np.abs(sums)).any():
                return
            exact = np.allclose(values[-1], sums, rtol=1e-9, atol=0)
        [(line, _, cells)] = deque(self._records(), maxlen=1)
        # Among a few small numbers, one may be the sum of the others by chance.
        beyond_chance = exact and np.count_nonzero(values[:-1], axis=0).max() >= 5
        if beyond_chance or any(_TOTAL.fullmatch(cell) for cell in cells):
            raise ValueError(
                f"{self.path}, line {line}: the last row is the total of the rows above; "
                "delete it, or move it up if it is data"
            )

    def _records(self) -> Generator[_layout.Record]:
        """The rows of data, each of which has a cell for every column."""
        width, skip = len(self.names), self.layout.skip
        with self._lines() as lines:
            for record in _layout.records(islice(lines, skip, None), self.layout.separator, skip):
                line, _, cells = record
                if len(cells) != width and not _layout.filled(cells) <= width < len(cells):
                    fault = (
                        f"column {self.names[len(cells)]!r} is missing"
                        if len(cells) < width
                        else f"does a value hold a {self.layout.separator!r} outside quotes?"
                    )
                    raise ValueError(
                        f"{self.path}, line {line}: the row has {len(cells)} cells, "
                        f"but the table has {width} columns; {fault}"
                    )
                yield record

    @contextmanager
    def _lines(self) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if self.utf8 else self.dialect.encoding
        with self._explaining(), self.opener(self.path, "rt", encoding=encoding) as file:
            yield file

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.dialect.encoding} text; save it as CSV in UTF-8, "
                "or name its encoding, such as --encoding cp1252 or --encoding utf-16"
            ) from error
        except (csv.Error, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{self.path}, {error}") from error
