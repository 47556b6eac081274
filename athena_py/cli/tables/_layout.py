"""The layout of a text table: its separator, its header, and its decimal mark."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from athena_py.cli.tables._table import name_key, positions

#: A row's first line, its last line and its cells.
type Record = tuple[int, int, list[str]]

#: The header must be among this many lines.
HEAD_LINES = 200
_SEPARATORS = ",;\t|"
NUMBER = re.compile(r"\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\s*")
_MARKED = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass
class Layout:
    separator: str
    names: list[str]
    #: The lines above the data, the header included.
    skip: int


def records(
    lines: Iterable[str], separator: str, skipped: int = 0, strict: bool = True
) -> Iterator[Record]:
    """Split lines into rows, leaving out the rows in which every cell is blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    first = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip(" \t"):
                yield first, skipped + reader.line_num, cells
            first = skipped + reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise csv.Error(
                f"line {first}: a quoted cell does not end properly ({error})"
            ) from error


def filled(cells: Sequence[str]) -> int:
    """How many cells there are, not counting blank ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def find_layout(path: Path, head: list[str], wanted: Sequence[str], header: bool) -> Layout:
    """The header is the row that holds most of the wanted names and best fits the next row."""
    splits = {mark: list(records(head, mark, strict=False)) for mark in _SEPARATORS}
    if not all(splits.values()):
        raise ValueError(f"{path} is empty")
    if not header:
        # Whatever else splits the first row is the separator, and commas are then decimal.
        mark = next((mark for mark in _SEPARATORS[1:] if len(splits[mark][0][2]) > 1), ",")
        return Layout(mark, positions(max(filled(cells) for *_, cells in splits[mark])), 0)

    keys = {name_key(name) for name in wanted}

    def merit(candidate: tuple[str, int]) -> tuple[int, bool, bool, int]:
        rows, at = splits[candidate[0]], candidate[1]
        cells, below = rows[at][2], rows[at + 1][2] if at + 1 < len(rows) else []
        fits = filled(below) <= filled(cells) <= len(below) and _count_numbers(below) > 0
        return (
            len(keys.intersection(map(name_key, cells))),
            fits,
            not _is_data(cells),
            filled(cells),
        )

    # Nothing below the first row of numbers can be the header without dropping that row.
    mark, at = max(
        ((mark, at) for mark, rows in splits.items() for at in range(_data_start(rows) + 1)),
        key=merit,
    )
    first, last, cells = splits[mark][at]
    names = [cell.strip() for cell in cells[: filled(cells)]]
    named = [name for name in names if name]
    if (
        _is_data(names)
        and named != positions(len(named))
        and not any(name_key(name) in keys and not NUMBER.fullmatch(name) for name in names)
        and not (len(named) > 1 and keys.issuperset(map(name_key, named)))
    ):
        raise ValueError(
            f"{path}, line {first}: numbers stand where the column names should; "
            "add a header, or pass --no-header to number the columns from 0"
        )
    return Layout(mark, names, last)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _is_data(cells: Sequence[str]) -> bool:
    return 2 * _count_numbers(cells) > sum(bool(cell.strip()) for cell in cells)


def _data_start(rows: Sequence[Record]) -> int:
    """The first row that is mostly numbers and as wide as the next; a year alone is a title."""
    for at, ((*_, cells), (*_, below)) in enumerate(pairwise(rows)):
        if _is_data(cells) and filled(cells) >= filled(below):
            return at
    return len(rows) - 1


def find_decimal(path: Path, layout: Layout, rows: Iterable[Record], columns: Sequence[int]) -> str:
    """The mark in the first number that can be read in one way only, such as 0,5 or 12.75."""
    doubtful = None
    for line, _, cells in rows:
        for column in columns:
            text = cells[column].strip() if column < len(cells) else ""
            if match := _MARKED.fullmatch(text):
                if not _THOUSANDS.fullmatch(text):
                    return match[1]
                # Where the separator is a semicolon, even 1.234 may be above a thousand.
                if match[1] == "," or layout.separator == ";":
                    doubtful = doubtful or (line, layout.names[column], text, match[1])
    if doubtful is None:
        return "."
    line, name, text, mark = doubtful
    raise ValueError(
        f"{path}, line {line}, column {name!r}: {text!r} is ambiguous; pass --decimal '{mark}' if "
        f"it has three decimals, or --decimal '{'.,'.replace(mark, '')}' if it is in thousands"
    )
