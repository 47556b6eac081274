"""`value_and_gradient` of every pointwise loss, beside PyTorch, JAX, scikit-learn and NumPy."""

import statistics
import tracemalloc

import athena_py  # isort: skip  # noqa: F401  Before PyTorch, which shares its OpenMP runtime
import numpy as np
from harness import duration, race, record, wanted
from kernel_peers import LOSSES, agree, make_data, peers_for

SIZES = {"100": 100, "1e4": 10_000, "1e6": 1_000_000, "1e7": 10_000_000}
DTYPES = ("float32", "float64")
ATHENAS = ("huber", "mse", "mae", "bce", "cce", "class_nll", "bce logits", "cce logits")


def cell(case, name, size, dtype):
    p, y = make_data(name, size, dtype)
    loss = LOSSES[name]
    peers, rounds = peers_for(name, p, y), 5 if size > SIZES["1e6"] else 3
    return race(case, lambda: loss.value_and_gradient(p, y), peers, agree, rounds=rounds)


def into_buffer(case, name, dtype):
    """Our time with `out=` over that of np.add, which moves the same bytes; and our peak memory."""
    p, y = make_data(name, SIZES["1e7"], dtype)
    loss, out = LOSSES[name], np.empty_like(p)
    tracemalloc.start()
    loss.value_and_gradient(p, y, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    add = {"np.add": lambda: np.add(p, y, out=out)}
    row = race(case, lambda: loss.value_and_gradient(p, y, out=out), add, lambda *_: None)
    return f"| {case} | {duration(row.seconds)} | {1 / row.ratio:.2f} | {peak} |"


def main():
    columns = [(dtype, label) for dtype in DTYPES for label in SIZES]
    lines = ["| Loss | " + " | ".join(f"f{d[-2:]} {n}" for d, n in columns) + " |"]
    lines.append("|---" * (len(columns) + 1) + "|")
    ratios = {"All losses": [], "athena's six, with both logits forms": []}
    for name in LOSSES:
        cells = []
        for dtype, label in columns:
            if wanted(case := f"{name}, {dtype}, {label}"):
                print(row := cell(case, name, SIZES[label], dtype), flush=True)
                for group in list(ratios.values())[: 1 + (name in ATHENAS)]:
                    group.append(row.ratio)
                text = f"{row.ratio:.1f} {row.peer[0].upper()}"
                cells.append(text if row.ratio >= row.target else f"**{text}**")
        lines.append(f"| {name} | {' | '.join(cells)} |")
    for title, group in ratios.items():
        if group:
            mean, short = statistics.geometric_mean(group), sum(ratio < 2 for ratio in group)
            summary = f"geometric mean {mean:.1f}x; under 2x in {short} of {len(group)} cells"
            lines += ["", f"{title}: {summary}."]
            print(lines[-1])
    lines += ["", "| 1e7 elements | Time | Over `np.add` | Bytes allocated |", "|---" * 4 + "|"]
    for name in ("huber", "mse", "mae"):
        for dtype in DTYPES:
            if wanted(case := f"{name}, {dtype}, out="):
                lines.append(into_buffer(case, name, dtype))
                print(lines[-1])
    record("kernels", "\n".join(lines))


main()
