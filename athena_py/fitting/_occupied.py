"""Leaves out the empty columns of sparse X, which are most of them if features are hashed."""

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._model import MAX_NEWTON, Model

#: A solver's vectors take about as much memory for a feature as a copy of X for so many entries.
_ENTRIES_PER_FEATURE = 16


class Occupied:
    """`model` lacks the given model's empty columns, where that saves both time and memory."""

    #: The coefficients that `model` has, or None if it has all.
    _kept: Array | None = None

    def __init__(self, model: Model) -> None:
        self.model, design = model, model.design
        self.width = design.width
        if design.features <= MAX_NEWTON or not model.ranks.max(design.sparse):
            return
        stored = model.ranks.sum(design.stored)
        features = np.flatnonzero(stored > 0)
        least = max(design.features / 8, stored[features].sum() / _ENTRIES_PER_FEATURE)
        if len(features) and design.features - len(features) > least:
            model.refuse_not_finite()  # While columns still have their numbers
            self.model = model.replace(design=design.subset(features))
            self._kept = np.r_[features, design.features : design.width]

    def widen(self, narrow: Array, fill: float = 0) -> Array:
        """With `fill` for each empty column, along the last axis."""
        if self._kept is None:
            return narrow
        wide = np.full((*narrow.shape[:-1], self.width), fill, narrow.dtype)
        wide[..., self._kept] = narrow
        return wide

    def narrow(self, wide: Array) -> Array:
        return wide if self._kept is None else wide[..., self._kept]
