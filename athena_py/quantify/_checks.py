"""Arguments that several modules take: counts and labels."""

import numbers
from typing import Any

import numpy as np

from athena_py._arrays import Array


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def read_labels(y: Any) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's position among them."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(f"y must hold one label for each item, but its shape is {labels.shape}")
    if labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() <= labels.size:
        present = np.bincount(labels.astype(np.intp, copy=False)) > 0  # Far quicker than sorting
        return np.flatnonzero(present).astype(labels.dtype), (np.cumsum(present) - 1)[labels]
    # NumPy would turn a NaN in a list of strings into the label "nan".
    given = labels if hasattr(y, "dtype") else np.asarray(y, dtype=object).ravel()
    if (missing := _missing(given)).any():
        raise ValueError(f"y[{missing.argmax()}] is missing; every item needs a label")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"y mixes labels that cannot be sorted: {error}") from error


def _missing(labels: Array) -> Array:
    if labels.dtype.kind != "O":
        return np.asarray(labels != labels)
    # pandas' NA compares to NA, which is neither true nor false.
    known = (True, np.True_)
    return np.array([x is None or not any((x == x) is true for true in known) for x in labels])
