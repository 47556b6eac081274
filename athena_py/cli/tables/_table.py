"""What every kind of table offers: columns by name, and a run of rows as numbers."""

import difflib
import math
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np

from athena_py._arrays import Array

#: Rows that are converted or checked at once hold about this many cells.
BLOCK_CELLS = 1 << 18
type Span = tuple[Fraction, Fraction]
WHOLE: Span = (Fraction(0), Fraction(1))


@dataclass(frozen=True)
class Dialect:
    """What the user says about text files, where a file cannot say it."""

    decimal: str | None = None
    encoding: str = "utf-8"
    header: bool = True


@dataclass
class Piece:
    """A run of one table's rows. `values[:, columns]` are the numbers that were asked for."""

    table: Table
    first_row: int
    values: Array
    columns: list[int]
    #: The table's own column for each of `columns`.
    sources: list[int]
    labels: Array | None = None

    def check(self) -> None:
        """Refuse the first cell that is not a finite number."""
        step = max(1, BLOCK_CELLS // self.values.shape[1])
        for start in range(0, len(self.values), step):
            finite = np.isfinite(self.values[start : start + step])
            if not finite.all() and not (finite := finite[:, self.columns]).all():
                row, column = np.argwhere(~finite)[0].tolist()
                self.table.refuse(self.first_row + start + row, self.sources[column])


class Table(ABC):
    """One file. A column without a name, such as a data frame's index, has the name ""."""

    path: Path
    names: list[str]
    #: Whether `names` are only positions.
    numbered = False
    #: Whether `read` maps the file, unchecked, rather than copying from it.
    mapped = False

    @abstractmethod
    def read(self, numbers: list[int], label: int | None, span: Span) -> Piece:
        """Read these columns as numbers, and one as labels, in this fraction of the rows."""

    @abstractmethod
    def cell(self, row: int, column: int) -> tuple[str, str]:
        """Return the place of this row as a user would look for it, and the cell's text."""

    def advice(self, text: str) -> str:
        """What to do about a cell that is not a number."""
        if not text.isascii() and any(letter.isdigit() for letter in text):
            return "write it with plain digits and signs, or leave the column out"
        return "correct it, or leave the column out"

    def place(self, row: int, column: int) -> tuple[str, str]:
        """Return the file, row and column of a cell, and its text."""
        row_name, text = self.cell(row, column)
        return f"{self.path}, {row_name}, column {self.names[column]!r}", text

    def refuse(self, row: int, column: int, label: bool = False) -> NoReturn:
        place, text = self.place(row, column)
        shown = repr(text if len(text) <= 40 else f"{text[:40]}...")
        if not text.strip():
            fault = "the value is missing"
        elif label:
            fault = f"{shown} marks a missing label"
        elif text.strip().lower().lstrip("+-") in ("nan", "inf", "infinity"):
            fault = f"{shown} is not a finite number"
        else:
            fault = f"{shown} is not a number; {self.advice(text)}"
        raise ValueError(f"{place}: {fault}")

    def find(self, name: str) -> int:
        """The column of this name, or failing that, of this name in another case or spacing."""
        if self.numbered and re.fullmatch(r"-\d+", name) and -int(name) <= len(self.names):
            return len(self.names) + int(name)
        exact, loose = self._index
        found = exact.get(name) or loose.get(name_key(name), [])
        if len(found) > 1:
            places = " and ".join(str(column + 1) for column in found[:2])
            raise ValueError(f"{self.path}: columns {places} are both named {name!r}; rename one")
        if not found:
            raise ValueError(f"{self.path} has no column {name!r}; {self._suggest(name)}")
        return found[0]

    @cached_property
    def _index(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            if name:
                exact.setdefault(name, []).append(column)
                loose.setdefault(name_key(name), []).append(column)
        return exact, loose

    def _suggest(self, name: str) -> str:
        if self.numbered:
            return f"its columns are numbered from 0 to {len(self.names) - 1}, and -1 is the last"
        names = [name for name in self.names if name]
        if len(names) <= 12:
            return f"its columns are {listing(names)}"
        return f"the nearest are {listing(difflib.get_close_matches(name, names, cutoff=0))}"


def name_key(name: str) -> str:
    """What stays of a name when it is typed again. `np.savetxt` puts "# " before the first."""
    folded = unicodedata.normalize("NFKC", name).casefold().removeprefix("# ")
    return " ".join(folded.replace("_", " ").split())


def listing(names: Sequence[object], most: int = 12) -> str:
    shown = [repr(name[:60] if isinstance(name, str) else name) for name in names[:most]]
    return ", ".join(shown + ["..."] * (len(names) > most))


def positions(count: int) -> list[str]:
    return [str(column) for column in range(count)]


def rows_in(span: Span, rows: int) -> range:
    return range(math.floor(span[0] * rows), math.floor(span[1] * rows))
