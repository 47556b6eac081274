"""Bags for evaluation, as row numbers into a labelled set."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import Array, as_real
from athena_py.quantify._bags import Bags
from athena_py.quantify._checks import read_labels, whole_number


def _draw(rows: Array, size: int, rng: np.random.Generator) -> Array:
    """No row is repeated until all have been used."""
    rounds, rest = divmod(size, len(rows))
    return np.concatenate((np.tile(rows, rounds), rng.choice(rows, rest, replace=False)))


def artificial_prevalence_bags(
    y: Any,
    n_bags: int = 100,
    bag_size: int = 100,
    *,
    prevalences: ArrayLike | None = None,
    random_state: Any = 0,
) -> Array:
    """Return row numbers of shape (bags, bag_size), with shifted class proportions.

    The proportions are uniform on the simplex. Otherwise `prevalences` gives rows of them, in the
    order of the sorted labels, and each row gets `n_bags` bags. A bag repeats items only of a
    class that has too few.
    """
    classes = list(Bags.by_class(read_labels(y)[1]))
    n_bags, bag_size = whole_number("n_bags", n_bags), whole_number("bag_size", bag_size)
    rng = np.random.default_rng(random_state)
    if prevalences is None:
        shares = rng.dirichlet(np.ones(len(classes)), n_bags)
    else:
        shares = np.atleast_2d(as_real(prevalences, "prevalences")).repeat(n_bags, axis=0)
        fits = shares.shape[1:] == (len(classes),) and (shares >= 0).all()
        if not (fits and np.allclose(shares.sum(axis=1), 1, atol=1e-3)):
            raise ValueError(f"prevalences must be rows of {len(classes)} shares that sum to 1")
    # The items left over by rounding down go to the classes that lost most by it.
    exact = shares / shares.sum(axis=1, keepdims=True, dtype=np.float64) * bag_size
    counts = exact.astype(np.int64)
    rank = np.argsort(np.argsort(counts - exact, kind="stable"))
    counts += rank < bag_size - counts.sum(axis=1, keepdims=True)
    bags = [
        np.concatenate([_draw(rows, size, rng) for rows, size in zip(classes, sizes, strict=True)])
        for sizes in counts
    ]
    return rng.permuted(np.stack(bags), axis=1)


def natural_prevalence_bags(
    y: Any, n_bags: int = 100, bag_size: int = 100, *, random_state: Any = 0
) -> Array:
    """Return row numbers of shape (bags, bag_size), drawn without regard to class."""
    rows, rng = np.arange(len(read_labels(y)[1])), np.random.default_rng(random_state)
    n_bags, bag_size = whole_number("n_bags", n_bags), whole_number("bag_size", bag_size)
    return np.stack([_draw(rows, bag_size, rng) for _ in range(n_bags)])


def bag_prevalences(y: Any, bags: Any, classes: Any = None) -> Array:
    """Return each bag's true proportions, in the order of `classes` or of y's sorted labels.

    Pass a quantifier's `classes_` if y may lack some of them.
    """
    present, labels = read_labels(y)
    columns = (present if classes is None else np.asarray(classes)).tolist()
    if unknown := [label for label in present.tolist() if label not in columns]:
        raise ValueError(f"y has the labels {unknown}, which are not among the classes {columns}")
    labels = np.array([columns.index(label) for label in present.tolist()])[labels]
    read = Bags.read(bags, len(labels))
    counts = np.stack([np.bincount(labels[bag], minlength=len(columns)) for bag in read])
    return np.asarray(counts / read.sizes[:, None])
