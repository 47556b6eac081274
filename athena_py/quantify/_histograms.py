"""Histograms of every column, for several numbers of bins at once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.losses._base import one_of
from athena_py.quantify._bags import Bags, batches, rows_of
from athena_py.quantify._checks import whole_number
from athena_py.quantify._representations import Representation

MAX_BINS = 100_000
#: Steps in the table that starts the search for a value's cell. A power of two multiplies exactly.
GUESSES = 4096


def _dense(values: Any) -> Array:
    return rows_of(values.toarray() if issparse(values) else values)


@dataclass(repr=False, eq=False)
class HistogramRepresentation(Representation):
    """For each column, one histogram of equal widths for each number in `bins`.

    `span` is "training", each column's range in the training set, or "unit", from 0 to 1. The
    outer bins are unbounded, so no item is lost. Each histogram sums to one.
    """

    bins: Any = 10
    span: str = "training"

    def fit(self, items: Any, y: Array) -> Self:
        counts = np.ravel(self.bins).tolist()
        self.bins_ = np.array([whole_number("bins", count, least=2) for count in counts])
        if not 0 < self.bins_.sum() <= MAX_BINS:
            raise ValueError(f"bins must come to between 2 and {MAX_BINS:,} in all: {self.bins!r}")
        if one_of("training", "unit")("span", self.span) == "unit":
            low, span, slack = np.zeros(items.shape[1]), np.ones(items.shape[1]), 0.0
        else:
            columns = items if issparse(items) else np.asfortranarray(items)  # Quicker to scan
            low = _dense(columns.min(axis=0)).ravel()
            span = _dense(columns.max(axis=0)).ravel() - low
            # Whole numbers often lie on an edge, and must keep their bin when units change.
            slack = 1e-5 if items.dtype == np.float32 else 1e-9
        self._low = low
        self._scale = np.divide(1, span, out=np.zeros_like(span), where=span > 1e-300)

        # The edges of all the histograms cut the span into cells, so an item is located only once.
        inner = [np.linspace(0, 1, count + 1)[1:-1] - slack for count in self.bins_]
        self._edges = np.unique(np.concatenate([*inner, [2.0]]))
        steps = np.arange(GUESSES + 1) / GUESSES
        self._guesses = np.searchsorted(self._edges, steps, "right").astype(np.int32)
        cuts = [np.searchsorted(self._edges, [-1, *edges, 1], "right") for edges in inner]
        for cut in cuts:
            cut[-1] += 1
        bounds = [np.column_stack((cut[:-1], cut[1:])) for cut in cuts]
        self._bounds = np.concatenate(bounds, dtype=np.int32)
        return self

    def transform(self, items: Any) -> Array:
        """Return the cell of each value; every bin is a run of cells."""
        cells = np.empty(items.shape, np.int32)
        if items.shape[1] != len(self._low):
            raise ValueError(f"items has {items.shape[1]} columns, not {len(self._low)}")
        for run in batches(*items.shape):
            values = _dense(items[run])
            kernels.locate_cells(
                *(values, self._low, self._scale, self._edges, self._guesses, cells[run]),
                *(len(self._low), len(values), len(self._edges), len(self._guesses)),
            )
        return cells

    def _average(self, features: Array, bags: Bags) -> Array:
        return bags.histograms(features, self._bounds)
