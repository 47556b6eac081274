"""The plot of estimated against true proportions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._extras import needs_extra
from athena_py.quantify._metrics import ae, read_proportions

MARKERS = "os^Dv"
#: More classes than this cannot be told apart in a legend.
MAX_LEGEND = 30


def plot_diagonal(
    true: ArrayLike, estimated: ArrayLike, classes: Any = None, ax: Any = None
) -> Any:
    """Plot each bag's estimated against its true proportions, and return the axes (extra: plot).

    A perfect quantifier lies on the diagonal. Of two classes only the second is drawn, since the
    first is its mirror image.
    """
    with needs_extra("plot"):
        import matplotlib.pyplot as plt
    true, estimated = np.atleast_2d(*read_proportions(true, estimated))
    count = true.shape[1]
    names = list(range(count) if classes is None else classes)
    if len(names) != count:
        raise ValueError(f"classes has {len(names)} names, but there are {count} classes")
    if ax is None:
        _, ax = plt.subplots(figsize=(6, 5), layout="constrained")
    shown = range(1 if count == 2 else 0, count)
    top = min(1.0, 1.05 * max(true[:, shown].max(), estimated[:, shown].max(), 0.01))
    ax.plot([0, top], [0, top], color="0.3", linewidth=1, linestyle="--")
    points = [
        ax.scatter(true[:, k], estimated[:, k], s=14, alpha=0.6, lw=0, marker=MARKERS[k // 10 % 5])
        for k in shown
    ]
    limits = (-0.02 * top, 1.02 * top)
    ax.set(xlim=limits, ylim=limits, xlabel="True proportion", ylabel="Estimated proportion")
    ax.set(aspect="equal", title=f"Mean absolute error {ae(true, estimated).mean():.4f}")
    if count <= MAX_LEGEND:
        labels = [str(names[k]).replace("$", r"\$") for k in shown]
        ax.legend(
            points,
            labels,
            title="Class",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            ncols=1 + (count > 15),
            markerscale=1.5,
        )
    return ax
