"""Times our calls beside their peers, and keeps the tables of docs/performance.md.

A benchmark is a script that passes a generator of rows to `report`:

    python benchmarks/kernels.py            print every row
    python benchmarks/kernels.py huber      only the cases whose name holds "huber"
    python benchmarks/kernels.py --record   also rewrite its table in docs/performance.md
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
BURST_SECONDS = 0.02
#: A race goes on past its rounds, up to three times as many, until it has taken this long.
RACE_SECONDS = 1.0

Call = Callable[[], Any]


@dataclass
class Row:
    """One case: our seconds, the fastest peer's, and the ratio that we aim for."""

    case: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float = 2.0

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    def __str__(self) -> str:
        short = "" if self.ratio >= self.target else " (short)"
        return (
            f"| {self.case} | {duration(self.seconds)} | {self.peer} "
            f"| {duration(self.peer_seconds)} | {figure(self.ratio)}x | {self.target:g}x{short} |"
        )


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{figure(seconds / size)} {unit}"


@cache
def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*", help="run the cases whose name holds all of these")
    parser.add_argument("--record", action="store_true", help="rewrite docs/performance.md")
    return parser.parse_args()


def wanted(case: str) -> bool:
    """Whether the command line asks for this case; ask before building its data."""
    return all(word in case for word in options().words)


def burst(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def settle() -> None:
    """Wait for threads to sleep: those of OpenBLAS spin for 0.1 s, and would hold a core."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.005)
        if time.process_time() - start < 0.001:
            return


def race(
    case: str,
    ours: Call,
    peers: Mapping[str, Call],
    check: Callable[[Any, Any], object],
    *,
    target: float = 2.0,
    rounds: int = 5,
) -> Row:
    """Time all calls in turn, at least `rounds` times, and compare the medians.

    `check(our_result, peer_result)` must raise unless our answer is as good as the peer's. A call
    that takes over two seconds is timed once, and a peer that is three times slower than another
    when warm is dropped.
    """
    calls = {"": ours, **peers}
    results, times = {}, {}
    for name, call in calls.items():
        start = time.perf_counter()
        results[name] = call()
        first = time.perf_counter() - start
        times[name] = [first if first > 2 else burst(call, 1 if first > 1e-3 else 10)]
        if name:
            check(results[""], results.pop(name))
    results.clear()
    best = min(times[name][0] for name in peers)
    times = {name: seen for name, seen in times.items() if not name or seen[0] < 3 * best}
    enough = time.perf_counter() + RACE_SECONDS
    for done in range(3 * rounds):
        if done >= rounds and time.perf_counter() > enough:
            break
        for name, seen in times.items():
            if seen[0] <= 2:
                settle()
                repeats = max(1, int(BURST_SECONDS / seen[-1]))
                if seen[-1] < 0.1:
                    calls[name]()
                seen.append(burst(calls[name], repeats))
    medians = {name: statistics.median(seen[1:] or seen) for name, seen in times.items()}
    seconds = medians.pop("")
    peer = min(medians, key=medians.__getitem__)
    return Row(case, seconds, peer, medians[peer], target)


def record(name: str, text: str) -> None:
    """With --record, replace what stands between this table's markers in the docs."""
    if options().record and not options().words:
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        page = PAGE.read_text()
        if start not in page:
            raise SystemExit(f"{PAGE} has no {start} marker")
        pattern = re.compile(f"{re.escape(start)}.*{re.escape(end)}", re.DOTALL)
        PAGE.write_text(pattern.sub(lambda _: f"{start}\n{text}\n{end}", page))


def report(rows: Iterable[Row | str]) -> None:
    """Print rows as they come, and record them under the script's name. Strings are notes."""
    table = ["| Case | athena_py | Fastest peer | Its time | Ratio | Target |", "|---" * 6 + "|"]
    notes = []
    print(*table, sep="\n")
    for row in rows:
        print(row, flush=True)
        if isinstance(row, Row):
            table.append(str(row))
        else:
            notes += ["", row]
    record(Path(sys.argv[0]).stem, "\n".join(table + notes))
