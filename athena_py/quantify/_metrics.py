"""Errors of estimated proportions. Each takes one bag or a stack, and gives one value a bag."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import Array, as_real


def read_proportions(true: ArrayLike, estimated: ArrayLike) -> tuple[Array, Array]:
    arrays = []
    for name, values in (("true", true), ("estimated", estimated)):
        array = as_real(values, name).astype(np.float64)
        if array.ndim not in (1, 2) or array.shape[-1] < 2:
            raise ValueError(
                f"{name} must have two or more classes on its last axis, for one bag or a stack, "
                f"but its shape is {array.shape}"
            )
        proper = (array >= -1e-9).all(axis=-1) & (np.abs(array.sum(axis=-1) - 1) < 0.05)
        if not proper.all():
            where = f"{name}[{proper.argmin()}]" if array.ndim == 2 else name
            raise ValueError(f"{where} must hold proportions: finite, not negative, summing to 1")
        arrays.append(np.maximum(array, 0))
    if arrays[0].shape != arrays[1].shape:
        raise ValueError(f"true has shape {arrays[0].shape} but estimated has {arrays[1].shape}")
    return arrays[0], arrays[1]


def _smoothed(true: ArrayLike, estimated: ArrayLike, bag_size: ArrayLike) -> tuple[Array, Array]:
    """Half an item is added to each class, so that an absent one divides nothing by zero."""
    true, estimated = read_proportions(true, estimated)
    sizes = as_real(bag_size, "bag_size")
    if sizes.shape not in ((), true.shape[:-1]) or not (np.isfinite(sizes) & (sizes >= 1)).all():
        raise ValueError(f"bag_size must be a number of items, or one for each bag: {bag_size!r}")
    half = 0.5 / sizes[..., None]
    total = 1 + true.shape[-1] * half
    return (true + half) / total, (estimated + half) / total


def ae(true: ArrayLike, estimated: ArrayLike) -> Any:
    """Absolute error: the mean over classes of |estimated - true|."""
    true, estimated = read_proportions(true, estimated)
    return np.abs(estimated - true).mean(axis=-1)


def rae(true: ArrayLike, estimated: ArrayLike, bag_size: ArrayLike) -> Any:
    """Relative absolute error: the mean over classes of |estimated - true| / true, smoothed."""
    true, estimated = _smoothed(true, estimated, bag_size)
    return (np.abs(estimated - true) / true).mean(axis=-1)


def kld(true: ArrayLike, estimated: ArrayLike, bag_size: ArrayLike) -> Any:
    """Kullback-Leibler divergence: the sum of true * ln(true / estimated), smoothed."""
    true, estimated = _smoothed(true, estimated, bag_size)
    return np.maximum((true * np.log(true / estimated)).sum(axis=-1), 0)


def nkld(true: ArrayLike, estimated: ArrayLike, bag_size: ArrayLike) -> Any:
    """`kld` brought between 0 and 1: tanh(kld / 2)."""
    return np.tanh(kld(true, estimated, bag_size) / 2)


def nmd(true: ArrayLike, estimated: ArrayLike) -> Any:
    """Normalised match distance, for ordinal classes: the mean error of the cumulative shares."""
    true, estimated = read_proportions(true, estimated)
    return np.abs(np.cumsum(estimated - true, axis=-1)[..., :-1]).mean(axis=-1)


#: Each metric as a function of (true, estimated, bag_size).
METRICS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "ae": lambda true, estimated, _: ae(true, estimated),
    "rae": rae,
    "kld": kld,
    "nkld": nkld,
    "nmd": lambda true, estimated, _: nmd(true, estimated),
}
