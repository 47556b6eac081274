"""Arrow's columns as NumPy's arrays."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
lazy from pyarrow import compute

from athena_py._arrays import Array
from athena_py._extras import needs_extra
from athena_py._native import kernels

with needs_extra("cli"):
    import pyarrow as pa
    import pyarrow.csv

__all__ = ["Batch", "check_size", "pa", "stack", "to_numbers", "without_blank_rows"]

#: Some rows of a table: its columns of float64, and of labels if it has them.
type Batch = tuple[Sequence[Any], Any]

MAX_COLUMNS = 10_000
_SPACES = " '\u00a0\u2009\u202f"

pa.set_cpu_count(kernels.get_runtime()[0])


def to_numbers(texts: Any, decimal: str = ".", grouped: bool = False) -> Any:
    """The numbers that texts spell, or nulls. `grouped` allows 1,234.5."""
    marks = f"[{'.,'.replace(decimal, '')}{_SPACES}]"
    forms = rf"(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][+-]?\d+)?"
    if grouped:
        forms += rf"|[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?"
    texts = compute.ascii_trim_whitespace(texts)
    valid = compute.match_substring_regex(texts, f"^[+-]?({forms})$")
    if grouped:
        texts = compute.replace_substring_regex(texts, marks, "")
    texts = compute.replace_substring(texts, ",", ".")
    return compute.if_else(valid, texts, pa.nulls(len(texts), texts.type)).cast(pa.float64())


def without_blank_rows(texts: Any) -> Any:
    rows = compute.binary_join_element_wise(*texts.columns, "")
    return texts.filter(compute.match_substring_regex(rows, r"[^ \t]"))


def stack(batches: Iterable[Batch], width: int, expected_rows: int) -> tuple[Array, Array]:
    """All the numbers as a matrix, with NaN for null, and all the labels, with "" for null."""
    values, rows, labels = np.empty((expected_rows, width), order="F"), 0, []
    for columns, texts in batches:
        if not (count := len(columns[0])):
            continue
        if rows + count > len(values):
            values, full = np.empty((2 * (rows + count), width), order="F"), values[:rows]
            values[:rows] = full
            del full
        # Arrow's `to_numpy` would import pandas, which takes longer than most files.
        for batch in pa.table(columns, [""] * width).to_batches():
            values[rows : rows + len(batch)] = batch.to_tensor(null_to_nan=True, row_major=False)
            rows += len(batch)
        if texts is not None:
            labels.append(np.array([text or "" for text in texts.to_pylist()], object))
    return values[:rows], np.concatenate(labels) if labels else np.empty(0, object)


def check_size(path: object, columns: int, nbytes: int) -> None:
    """Refuse at once a table that would take minutes to read, or more memory than there is."""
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
