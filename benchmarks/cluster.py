"""Ranks, memory maps and the command line. Needs 10 GB of free space in the temporary folder.

A file of more than 2**31 elements is fitted only on request: python benchmarks/cluster.py huge
"""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Row, duration, options, report, wanted

COMMAND = shutil.which("athena-py", path=Path(sys.executable).parent)
MPIEXEC = Path(shutil.which("mpiexec.gforker"))
# Shared memory only, and one thread for each rank.
ON_RANKS = os.environ | {
    "MPI4PY_LIBMPI": str(MPIEXEC.parents[1] / "lib"),
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "UCX_TLS": "self,sm",
    "OMP_NUM_THREADS": "1",
}
PEER = """
import json, sys, pandas
from sklearn.linear_model import HuberRegressor
table = pandas.read_csv(sys.argv[1])
fit = HuberRegressor().fit(table.drop(columns="y"), table["y"])
print(json.dumps({"coef": dict(zip(fit.feature_names_in_, fit.coef_))}))
"""


def rows_of(count, features, seed=0, dtype=np.float64):
    """Correlated features, then a target with heavy-tailed errors whose true slopes are all 1."""
    rng = np.random.default_rng(seed)
    table = rng.standard_normal((count, features + 1), dtype)
    table[:, :-1] += table[:, -1:]
    table[:, -1] = table[:, :-1].sum(axis=1) + rng.standard_t(3, count)
    return table


def output(*command, env=None):
    return subprocess.run(
        [str(word) for word in command], env=env, check=True, capture_output=True, text=True
    ).stdout


def timed_output(*command):
    start = time.perf_counter()
    printed = output(*command)
    return time.perf_counter() - start, printed


def slopes(printed):
    return np.array(list(json.loads(printed)["coef"].values()))


def on_ranks():
    """What each rank runs for `scaling`: rank 0 times all the rows alone, then both time half."""
    from mpi4py import MPI

    from athena_py import HuberLoss, fit_linear

    class Metered(MPI.Intracomm):
        def Allreduce(self, *arguments):
            traffic["meetings"] += 1
            return super().Allreduce(*arguments)

        def Reduce(self, own, *arguments):
            traffic["bytes"] += own.nbytes
            return super().Reduce(own, *arguments)

    world = MPI.COMM_WORLD
    own = rows_of(1_000_000, 50, world.rank)
    whole = own if world.rank else np.vstack([own, rows_of(1_000_000, 50, 1)])
    found = {}
    for scale in (None, "mad"):

        def timed(table, comm, scale=scale):
            steps, start = [], time.perf_counter()
            X, y = table[:, :-1], table[:, -1]
            fit = fit_linear(X, y, HuberLoss(1.345), scale=scale, comm=comm, callback=steps.append)
            return time.perf_counter() - start, fit.coef, len(steps)

        one, two = [], []
        for _ in range(3):
            if world.rank == 0:
                one.append(timed(whole, None))
            # A blocking barrier would spin, and slow the rank that is being timed.
            waiting = world.Ibarrier()
            while not waiting.Test():
                time.sleep(0.01)
            traffic = {"meetings": 0, "bytes": 0}
            world.Barrier()
            two.append(timed(own, Metered(world)))
        if world.rank == 0:
            np.testing.assert_allclose(one[0][1], two[0][1], rtol=1e-10)
            seconds = [statistics.median(run[0] for run in runs) for runs in (one, two)]
            found[str(scale)] = {"seconds": seconds, "steps": two[0][2], **traffic}
    if world.rank == 0:
        print(json.dumps(found))


def scaling():
    found = json.loads(output(MPIEXEC, "-n", 2, sys.executable, __file__, "--rank", env=ON_RANKS))
    for scale, name in [("None", "Huber"), ("mad", 'Huber with "mad"')]:
        one, two = found[scale]["seconds"]
        yield Row(f"{name}, 2,000,000 x 50, two ranks of one thread", two, "one rank", one, 1.7)
    yield projection(found["mad"])


def projection(measured, rows=2e9, latency=5e-6, bandwidth=1e9):
    """Each exchange is a meeting, a reduction and a broadcast, each over a binary tree."""
    per_row, exchanges, size = measured["seconds"][1] / 1e6, measured["meetings"], measured["bytes"]
    lines = [
        f'Measured on two ranks, the "mad" fit takes {duration(per_row)} a row on each, '
        f"{measured['steps']} steps and {exchanges} exchanges, and sums {size / 1e3:,.0f} kB over "
        f"ranks in all. **A model, not a measurement**, for {rows:,.0f} rows in memory and a "
        f"network with a latency of {duration(latency)} and {bandwidth / 1e9:g} GB/s:\n",
        "| Ranks | Computing | Exchanges | Efficiency |\n|---|---|---|---|",
    ]
    for ranks in (10, 100, 1000):
        computing = per_row * rows / ranks
        talking = np.ceil(np.log2(ranks)) * (3 * exchanges * latency + 2 * size / bandwidth)
        efficiency = computing / (computing + talking)
        lines.append(
            f"| {ranks:,} | {duration(computing)} | {duration(talking)} | {efficiency:.1%} |"
        )
    return "\n".join(lines)


def mapped(folder, rows, dtype):
    """Fit a file of 50 features, watching the memory that no file backs."""
    path, block = folder / "big.npy", rows_of(1_000_000, 50, dtype=dtype)
    with path.open("wb") as file:
        header = {"descr": block.dtype.str, "fortran_order": False, "shape": (rows, 51)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(rows // len(block) - 1):
            file.write(block)
        # The last rows differ, so that an index that wrapped round would change the answer.
        block[:, -1] += 1
        file.write(block)
    command = [COMMAND, "fit", path, "--target", "-1", "--json", "--quiet"]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("RssAnon"):
                    peak = max(peak, 1024 * int(line.split()[1]))
            time.sleep(0.002)
        seconds, printed = time.perf_counter() - start, process.stdout.read()
    np.testing.assert_allclose(slopes(printed), 1, atol=0.01)
    np.testing.assert_allclose(json.loads(printed)["intercept"], len(block) / rows, atol=0.01)
    size = path.stat().st_size
    path.unlink()
    return (
        f"`athena-py fit` on a {size / 1e9:.1f} GB .npy ({rows:,} x 51, {block.dtype}) takes "
        f"{duration(seconds)} and at most {peak / 1e6:.0f} MB of private memory, "
        f"{peak / size:.1%} of the file (target: under 10%)."
    )


def from_csv(folder, features):
    import pyarrow.csv

    path, table = folder / "table.csv", rows_of(1_000_000, features).round(6)
    names = [*(f"x{column}" for column in range(features)), "y"]
    pyarrow.csv.write_csv(pyarrow.table(list(table.T), names), path)
    commands = [COMMAND, "fit", path, "--target", "y", "--json"], [sys.executable, "-c", PEER, path]
    # `race` would time a long call only once, and a process's first run is the least typical.
    ours, theirs = zip(*([timed_output(*c) for c in commands] for _ in range(3)), strict=True)
    np.testing.assert_allclose(slopes(ours[0][1]), slopes(theirs[0][1]), atol=2e-3)
    seconds, peer = (statistics.median(run[0] for run in runs) for runs in (ours, theirs))
    case = f"`athena-py fit`, CSV of 1,000,000 x {features}, end to end"
    return Row(case, seconds, "pandas + HuberRegressor", peer, 5)


def help_time():
    seconds = statistics.median(timed_output(COMMAND, "--help")[0] for _ in range(7))
    return f"`athena-py --help` takes {duration(seconds)} (target: under 300 ms)."


def cases(folder):
    # As pip does. An editable install saves no bytecode, and would compile it at every start.
    compileall.compile_dir(Path(__file__).parents[1] / "athena_py", quiet=1)
    for features in (3, 10, 50):
        if wanted(f"csv {features} features"):
            yield from_csv(folder, features)
    if wanted("ranks"):
        yield from scaling()
    if wanted("memory"):
        yield mapped(folder, 10_000_000, np.float64)
        yield mapped(folder, 20_000_000, np.float32)
    if "huge" in options().words:
        yield mapped(folder, 44_000_000, np.float32)
    if wanted("help"):
        yield help_time()


if __name__ == "__main__":
    if sys.argv[1:] == ["--rank"]:
        on_ranks()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            report(cases(Path(scratch)))
