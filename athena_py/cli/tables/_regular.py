"""Text tables in which every row has the same cells, quoted by the book: Arrow reads these."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import IO

import numpy as np

from athena_py.cli.tables._arrow import Batch, pa
from athena_py.cli.tables._layout import Layout

#: Bytes that are parsed at a time, so that Arrow can reuse its memory.
_SLICE = 1 << 23
_QUOTED_LINES = 1000


class IrregularError(Exception):
    """The file may still be sound, but needs reading row by row."""


def read_regular(
    file: IO[bytes],
    layout: Layout,
    cells: int,
    numbers: Sequence[int],
    label: int | None,
    decimal: str,
) -> Iterator[Batch]:
    """Each row has so many `cells`, of which any beyond the named ones are empty."""
    names = [str(column) for column in range(cells)]
    spare = names[len(layout.names) :]
    kinds = {names[column]: pa.float64() for column in numbers} | dict.fromkeys(spare, pa.null())
    kinds |= {} if label is None else {names[label]: pa.string()}
    convert = pa.csv.ConvertOptions(
        column_types=kinds, include_columns=list(kinds), null_values=[""], decimal_point=decimal
    )
    block = max(_SLICE // 16, 8192 * cells)

    def parse(text: bytes, skip: int, quoted: bool) -> Batch:
        try:
            table = pa.csv.read_csv(
                pa.BufferReader(text),
                pa.csv.ReadOptions(block_size=block, skip_rows=skip, column_names=names),
                pa.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=quoted),
                convert,
            )
        except pa.ArrowInvalid as error:
            raise IrregularError from error
        columns = table.columns[: len(numbers)]
        if any(column.null_count for column in columns):
            raise IrregularError  # Perhaps a row of separators alone
        return columns, None if label is None else table[names[label]]

    # One slice is parsed while the last is stored and the next is read.
    with ThreadPoolExecutor(1) as parser:
        last = None
        while text := file.read(max(_SLICE, 2 * block)) + file.readline():
            if quoted := b'"' in text:
                text = _close_quotes(text, file, layout.separator)
            latest = parser.submit(parse, text, 0 if last else layout.skip, quoted)
            if last:
                yield last.result()
            last = latest
        if last:
            yield last.result()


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
