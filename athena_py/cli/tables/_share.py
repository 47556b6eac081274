"""A set of files as one table, of which each rank reads a run of rows."""

import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py._ranks import Ranks
from athena_py.cli.tables import _labels
from athena_py.cli.tables._npy import NpyTable
from athena_py.cli.tables._table import BLOCK_CELLS, WHOLE, Dialect, Piece, Span, Table, listing
lazy from athena_py.cli.tables._parquet import ParquetTable
lazy from athena_py.cli.tables._text import TextTable

_PARQUET = (".parquet", ".pq", ".parq")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".npz", ".zip", ".h5", ".feather", ".json", ".pkl")
_BAD_VALUE = re.compile(
    r"(?P<name>y|expected|predicted)\[(?P<row>\d+)(, (?P<column>\d+))?\] is "
    r"(?P<fault>.*?)( \(row \d+\))?"
)


@dataclass
class Columns:
    """The columns that a command uses, by name."""

    features: list[str]
    target: str | None = None
    weights: str | None = None
    #: If the names are only positions, how many columns their table had.
    width: int | None = None

    @property
    def names(self) -> list[str]:
        return [*self.features, *(name for name in (self.target, self.weights) if name)]


@dataclass
class Share:
    """This rank's rows. The first `width` columns of each piece are the features."""

    pieces: list[Piece]
    width: int
    target: Array = field(default_factory=lambda: np.empty(0))
    weights: Array | None = None
    #: If the target holds labels, what its entries 0, 1, ... stand for.
    classes: list[Any] | None = None

    def check(self) -> None:
        """Refuse a cell of a mapped file that is not finite; other files are checked when read."""
        for piece in self.pieces:
            if piece.table.mapped:
                piece.check()

    def blocks(self) -> Iterator[Array]:
        """The features in float64, a few rows at a time."""
        step = max(1, BLOCK_CELLS // max(1, self.width))
        for piece in self.pieces:
            for start in range(0, len(piece.values), step):
                block = piece.values[start : start + step, piece.columns[: self.width]]
                yield block.astype(np.float64, copy=False)

    def matrix(self) -> Array:
        """The features as one checked array in memory."""
        self.check()
        return np.concatenate([np.empty((0, self.width)), *self.blocks()])

    def column(self, at: int) -> Array:
        parts = [piece.values[:, piece.columns[at]] for piece in self.pieces] or [np.empty(0)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @contextmanager
    def naming_cells(self, ranks: Ranks, first_row: int = 0) -> Iterator[None]:
        """Make the library's complaint about a value name its file, row and column.

        Mapped files are searched only now, which spares a pass over them when all is well.
        """
        try:
            with ranks.together():
                yield
        except Exception as error:
            with ranks.together():
                self.check()
                if (match := _BAD_VALUE.fullmatch(str(error))) and "(on rank" not in match["fault"]:
                    at = int(match["column"] or 0) if match["name"] == "predicted" else self.width
                    self.refuse(int(match["row"]) - first_row, at, match["fault"])
            raise

    def refuse(self, row: int, at: int, fault: str) -> None:
        for piece in self.pieces:
            if 0 <= row < len(piece.values):
                place, _ = piece.table.place(piece.first_row + row, piece.sources[at])
                raise ValueError(f"{place}: the value is {fault}")
            row -= len(piece.values)


def choose_columns(
    path: Path,
    dialect: Dialect,
    ranks: Ranks,
    target: str,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    weights: str | None = None,
) -> Columns:
    """Find what the user typed in this table. The features default to every other column."""
    if ranks.rank:
        return ranks.broadcast(Columns([]))
    typed = [target, *([] if weights is None else [weights])]
    table = _open(path, [*typed, *(features or ()), *ignore], dialect)

    def find_all(names: Sequence[str]) -> list[int]:
        lists = ([name] if name in table.names else name.split(",") for name in names)
        return [table.find(name) for names in lists for name in names]

    special = [table.find(name) for name in typed]
    left_out = set(find_all(ignore))
    if features is None:
        chosen = [at for at, name in enumerate(table.names) if name and at not in special]
    else:
        chosen = find_all(features)
    chosen = [at for at in chosen if at not in left_out]
    if not chosen:
        raise ValueError(f"{path} has no column left for features; it has {listing(table.names)}")
    columns = Columns(
        [table.names[at] for at in chosen],
        table.names[special[0]],
        None if weights is None else table.names[special[1]],
        len(table.names) if table.numbered else None,
    )
    return ranks.broadcast(columns)


def read_share(
    paths: Sequence[Path], columns: Columns, dialect: Dialect, ranks: Ranks, labelled: bool = False
) -> Share:
    """Read this rank's rows, matching columns by name. `labelled` reads the target as classes."""
    if len({path.suffix.lower() == ".npy" for path in paths}) > 1:
        raise ValueError(".npy files cannot be read as one table with files of another kind")
    pieces, label_columns = [], []
    for path, span in _spans(paths, ranks):
        table = _open(path, columns.names, dialect)
        numbers = _locate(table, columns)
        label = numbers.pop(len(columns.features)) if labelled else None
        piece = table.read(numbers, label, span)
        if not table.mapped:
            piece.check()
        pieces.append(piece)
        label_columns += [] if label is None else [label]
    if not ranks.sum(sum(len(piece.values) for piece in pieces)):
        raise ValueError(f"there are no rows of data in {', '.join(map(str, paths[:3]))}")
    share = Share(pieces, len(columns.features))
    if labelled:
        share.classes, share.target = _labels.encode(pieces, label_columns, ranks)
    elif columns.target:
        share.target = share.column(share.width)
    if columns.weights:
        share.weights = share.column(-1)
        if (negative := share.weights < 0).any():
            row = int(negative.argmax())
            share.refuse(row, -1, f"{share.weights[row]}, but a weight cannot be negative")
    return share


def _locate(table: Table, columns: Columns) -> list[int]:
    names, width = columns.names, len(table.names)
    if table.numbered and columns.width not in (None, width):
        # Positions shift when a column is taken out, so a table must have all or only these.
        if width == len(names) and not columns.target:
            place = {name: at for at, name in enumerate(sorted(names, key=int))}
            return [place[name] for name in names]
        only = "" if columns.target else f", or only the {len(names)} features"
        raise ValueError(
            f"{table.path} has {width} columns and no names to match them by, "
            f"so it must have all {columns.width}{only}"
        )
    found = [table.find(name) for name in names]
    if len(set(found)) < len(found):
        twice = next(column for at, column in enumerate(found) if column in found[:at])
        raise ValueError(f"{table.path}: column {table.names[twice]!r} is asked for twice")
    return found


def _spans(paths: Sequence[Path], ranks: Ranks) -> Iterator[tuple[Path, Span]]:
    """Deal the files' bytes out evenly, so that a rank opens only the files that it needs."""
    sizes = ranks.broadcast([] if ranks.rank else [_size(path) for path in paths])
    low, high = (Fraction(sum(sizes) * rank, ranks.size) for rank in (ranks.rank, ranks.rank + 1))
    start = 0
    for path, size in zip(paths, sizes, strict=True):
        if path.suffix.lower() not in (".npy", *_PARQUET):
            if low <= start + Fraction(size, 2) < high:
                yield path, WHOLE
        elif start < high and low < start + size:
            yield path, (max((low - start) / size, WHOLE[0]), min((high - start) / size, WHOLE[1]))
        start += size


def _size(path: Path) -> int:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ValueError(f"{path} is a folder; name its files, as in {path / '*.parquet'}")
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} is a pipe or device, but a table is read twice; save it first")
    if not status.st_size:
        raise ValueError(f"{path} is empty")
    return status.st_size


def _open(path: Path, wanted: Sequence[str], dialect: Dialect) -> Table:
    _size(path)
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path}: cannot read {suffix}; save it as CSV, TSV, Parquet or .npy")
    if suffix == ".npy":
        return NpyTable(path)
    # Arrow takes time and memory to load, which a job on .npy files need not pay.
    if suffix in _PARQUET:
        return ParquetTable(path)
    return TextTable(path, wanted, dialect)
