"""Text tables in which every row has the same cells, quoted by the book: Arrow reads these."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np

from athena_py.cli.tables._arrow import Batch, pa, to_numbers, without_blank_rows
from athena_py.cli.tables._layout import Layout

#: Bytes that are parsed at a time, so that Arrow can reuse its memory.
_SLICE = 1 << 23
_QUOTED_LINES = 1000


class IrregularError(Exception):
    """The file may still be sound, but needs reading row by row."""


@dataclass
class RegularReader:
    """Each row has so many `cells`, of which any beyond the named ones are empty."""

    layout: Layout
    cells: int
    numbers: Sequence[int]
    label: int | None
    decimal: str
    grouped: bool  #: Whether marks may stand between thousands

    def batches(self, file: IO[bytes]) -> Iterator[Batch]:
        # One slice is parsed while the last is stored and the next is read.
        with ThreadPoolExecutor(1) as parser:
            last = None
            while text := file.read(max(_SLICE, 2 * self._block)) + file.readline():
                if quoted := b'"' in text:
                    text = _close_quotes(text, file, self.layout.separator)
                latest = parser.submit(self._parse, text, 0 if last else self.layout.skip, quoted)
                if last:
                    yield last.result()
                last = latest
            if last:
                yield last.result()

    @property
    def _block(self) -> int:
        """Bytes for each of Arrow's threads; each column of a block has a cost of its own."""
        return max(_SLICE // 16, 8192 * self.cells)

    def _parse(self, text: bytes, skip: int, quoted: bool) -> Batch:
        names = [str(column) for column in range(self.cells)]
        wanted, spare = [names[at] for at in self.numbers], names[len(self.layout.names) :]
        label = None if self.label is None else names[self.label]

        def read(kinds: dict[str, Any]) -> Any:
            return pa.csv.read_csv(
                pa.BufferReader(text),
                pa.csv.ReadOptions(block_size=self._block, skip_rows=skip, column_names=names),
                pa.csv.ParseOptions(delimiter=self.layout.separator, newlines_in_values=quoted),
                pa.csv.ConvertOptions(
                    column_types=kinds,
                    include_columns=list(kinds),
                    null_values=[""],
                    decimal_point=self.decimal,
                ),
            )

        empty = dict.fromkeys(spare, pa.null())
        with suppress(pa.ArrowInvalid):
            labels = {label: pa.string()} if label else {}
            table = read(dict.fromkeys(wanted, pa.float64()) | labels | empty)
            if not any(table[name].null_count for name in wanted):
                return [table[name] for name in wanted], label and table[label]
        # There is a row of separators alone, a mark between thousands, or a cell to be refused.
        try:
            table = read(dict.fromkeys(names, pa.string()) | empty).drop_columns(spare)
        except pa.ArrowInvalid as error:
            raise IrregularError from error
        table = without_blank_rows(table)
        columns = [to_numbers(table[name], self.decimal, self.grouped) for name in wanted]
        return columns, label and table[label]


def _close_quotes(text: bytes, file: IO[bytes], separator: str) -> bytes:
    """Read on to the end of a quoted cell. Arrow would let a stray quote swallow whole rows."""
    parts, quotes = [text], text.count(b'"')
    lines = islice(file, _QUOTED_LINES)
    while quotes % 2 and (line := next(lines, None)):
        parts.append(line)
        quotes += line.count(b'"')
    text = b"".join(parts)
    letters = np.frombuffer(b"\n" + text.removeprefix(b"\xef\xbb\xbf") + b"\n", np.uint8)
    at = np.flatnonzero(letters == ord('"'))
    outside = letters[np.concatenate([at[::2] - 1, at[1::2] + 1])]
    if quotes % 2 or not np.isin(outside, list(f'{separator}"\r\n'.encode())).all():
        raise IrregularError
    return text
