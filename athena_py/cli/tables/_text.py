"""CSV and TSV files.

DuckDB reads every value, under strict rules. Python's csv module, which is slower but knows its
line numbers, finds the header, explains failures, and evens out a file that DuckDB refuses.
"""

import codecs
import csv
import gzip
import mmap
import re
import tempfile
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from athena_py._arrays import Array
from athena_py.cli.tables import _layout, _sql
from athena_py.cli.tables._table import Dialect, Piece, Span, Table

_DECIMAL_ROWS = 10_000
_GROUPED = re.compile(r"\s*[+-]?[0-9][0-9.,'\s]*")
_TOTAL = re.compile(r"\W*(grand |sub)?(totale?s?|sum(me|a)?|somme|gesamt)\b.*", re.IGNORECASE)


class TextTable(Table):
    def __init__(self, path: Path, wanted: Sequence[str], dialect: Dialect) -> None:
        self.path, self.dialect, self.numbered = path, dialect, not dialect.header
        self.compressed = path.suffix.lower() == ".gz"
        self.utf8 = codecs.lookup(dialect.encoding).name in ("utf-8", "utf-8-sig")
        with self._lines() as lines:
            self.head = list(islice(lines, _layout.HEAD_LINES))
        self.layout = _layout.find_layout(path, self.head, wanted, dialect.header)
        self.names = self.layout.names

    def read(self, numbers: list[int], label: int | None, span: Span) -> Piece:
        """Read the whole file: a line break may be inside quotes, so text cannot be split."""
        _sql.check_size(self.path, len(self.names), 16 * len(numbers) * self._estimate_rows())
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

    def _fetch(
        self, numbers: list[int], label: int | None, decimal: str
    ) -> tuple[Array, Array | None]:
        """Try three ways, of which each is slower and takes more than the last."""
        cells = [f"c{column}" for column in numbers]
        careful = _sql.number("cell", decimal, grouped=bool(self.dialect.decimal))

        def fetch(file: IO[Any], rest: str, convert: str | None) -> tuple[Array, Array | None]:
            values = _sql.fetch_numbers(cells, convert, rest, file)
            return values, None if label is None else _sql.fetch_text(label, rest, file)

        with self.path.open("rb") as file, suppress(_sql.Error):
            if self.utf8 and self._starts_right(file):
                if decimal == "." and self._casts_safely(file):
                    with suppress(_sql.Error):
                        found = fetch(file, self._from(file, typed=set(numbers)), None)
                        if not np.isnan(found[0].min(initial=0)):
                            return found
                return fetch(file, self._from(file), careful)

        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as copy:
            writer = csv.writer(copy, delimiter=self.layout.separator)
            # DuckDB takes the kind of line end from the first that it sees, quoted or not.
            writer.writerow(["-"] * len(self.names))
            writer.writerows(row[: len(self.names)] for *_, row in self._records())
            copy.flush()
            try:
                return fetch(copy, self._from(copy, original=False), careful)
            except _sql.Error as error:
                cause = str(error).splitlines()[0]
                raise ValueError(f"{self.path} cannot be read: {cause}") from error

    def _from(self, file: IO[Any], typed: Set[int] = frozenset(), original: bool = True) -> str:
        """Every cell as text, without the blank rows; or with some columns cast while read."""
        names = [f"c{column}" for column in range(len(self.names))]
        kinds = (f"{c}: '{'DOUBLE' if at in typed else 'VARCHAR'}'" for at, c in enumerate(names))
        has_text = f"regexp_matches(concat({', '.join(names)}), '[^ \\t]')"
        return f"""
            FROM read_csv(
                {_sql.source(file)}, columns = {{{", ".join(kinds)}}},
                delim = '{self.layout.separator}', skip = {self.layout.skip if original else 1},
                compression = '{"gzip" if original and self.compressed else "none"}',
                auto_detect = false, header = false, comment = '', quote = '"', escape = '"',
                strict_mode = true, null_padding = false
            )
            {"" if typed else f"WHERE CASE WHEN c0 >= '!' THEN true ELSE {has_text} END"}
        """

    def _starts_right(self, file: IO[bytes]) -> bool:
        """Whether DuckDB counts the lines above the data as we do."""
        if self.layout.skip <= 1:
            return True
        theirs = _sql.execute(f"SELECT * {self._from(file)} LIMIT 1", file).fetchall()
        ours = [cells[: len(self.names)] for *_, cells in islice(self._records(), 1)]
        return [[(cell or "").strip() for cell in row] for row in theirs] == [
            [cell.strip() for cell in row] for row in ours
        ]

    def _casts_safely(self, file: IO[bytes]) -> bool:
        """Whether the data holds nothing that DuckDB's own cast would misread."""
        if self.compressed:
            return False
        start = len("".join(self.head[: self.layout.skip]).encode())
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            # One byte is found far faster than two, and most files hold no plus sign.
            return all(
                data.find(mark[:1], start) < 0 or data.find(mark, start) < 0
                for mark in map(str.encode, _sql.MISREAD)
            )

    def _estimate_rows(self) -> int:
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

    def _records(self) -> Generator[_layout.Record, None, None]:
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
        opener: Any = gzip.open if self.compressed else open
        try:
            with opener(self.path, "rt", encoding=encoding) as file:
                yield file
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.dialect.encoding} text; save it as CSV in UTF-8, "
                "or name its encoding, such as --encoding cp1252 or --encoding utf-16"
            ) from error
        except (csv.Error, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{self.path}, {error}") from error
