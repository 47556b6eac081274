"""Our use of DuckDB. No name, label or path enters a query: columns are c0, c1, ..."""

import os
from collections.abc import Sequence
from functools import cache
from typing import IO, Any

import numpy as np

from athena_py._arrays import Array
from athena_py._extras import needs_extra
from athena_py._native import kernels

with needs_extra("cli"):
    import duckdb

Error = duckdb.Error
MAX_COLUMNS = 10_000
#: DuckDB's cast would take 2024_01 and +-1 for numbers.
MISREAD = ("_", "+-")
_SPACES = " '\u00a0\u2009\u202f"


@cache
def connection() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "threads": kernels.get_runtime()[0],
        }
    )
    # Every file is /dev/fd/N to DuckDB, so a cache by name would mix them up.
    database.execute("SET enable_external_file_cache = false; SET enable_progress_bar = false")
    return database


def source(file: IO[Any]) -> str:
    """An open file as a literal. By its name, DuckDB would read a*.csv as a pattern."""
    return f"'/dev/fd/{file.fileno()}'"


def number(text: str, decimal: str = ".", grouped: bool = False) -> str:
    """An expression for the number that a text spells, or NULL. `grouped` allows 1,234.5."""
    other = "," if decimal == "." else "."
    pointed = text if decimal == "." else f"replace({text}, ',', '.')"
    barred = MISREAD if decimal == "." else (*MISREAD, ".")
    clean = " AND ".join(f"NOT contains({text}, '{mark}')" for mark in barred)
    plain = f"CASE WHEN {clean} THEN try_cast({pointed} AS DOUBLE) END"
    if not grouped:
        return plain
    marks = f"[{other}{_SPACES}]".replace("'", "''")
    form = rf" *[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)? *"
    digits = f"replace(regexp_replace({text}, '{marks}', '', 'g'), ',', '.')"
    return (
        f"coalesce({plain}, CASE WHEN regexp_full_match({text}, '{form}') "
        f"THEN try_cast({digits} AS DOUBLE) END)"
    )


def execute(query: str, file: IO[Any]) -> duckdb.DuckDBPyConnection:
    # On some systems, opening /dev/fd/N shares its position.
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return connection().execute(query)


def fetch_numbers(cells: Sequence[str], convert: str | None, rest: str, file: IO[Any]) -> Array:
    """A matrix with these cells in each row, converted as `cell` if need be; NULL becomes NaN."""
    if convert is None:
        selected = ", ".join(f"{cell} AS v{at}" for at, cell in enumerate(cells))
        columns = execute(f"SELECT {selected} {rest}", file).fetchnumpy()
        matrix = np.empty((len(columns["v0"]), len(cells)), order="F")
        for at in range(len(cells)):
            matrix[:, at] = np.ma.filled(columns.pop(f"v{at}"), np.nan)
        return matrix
    # One list, as the time to plan a query grows with the square of its expressions.
    row = f"list_transform([{', '.join(cells)}], lambda cell: coalesce({convert}, 'nan'::DOUBLE))"
    flat = execute(f"SELECT unnest({row}) AS flat {rest}", file).fetchnumpy()["flat"]
    return np.asarray(flat).reshape(-1, len(cells))


def fetch_text(column: int, rest: str, file: IO[Any]) -> Array:
    query = f"SELECT coalesce(c{column}::VARCHAR, '') AS label {rest}"
    return np.asarray(execute(query, file).fetchnumpy()["label"])


def check_size(path: object, columns: int, nbytes: int) -> None:
    """Refuse at once a table that would take minutes to plan, or more memory than there is."""
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {columns:,} columns, but the limit is {MAX_COLUMNS:,}; save it as .npy"
        )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if nbytes > memory:
        raise MemoryError(
            f"{path} needs about {nbytes / 1e9:,.0f} GB, but this node has {memory / 1e9:,.0f}; "
            "spread it over more nodes, or save it as .npy, which is read in place"
        )
