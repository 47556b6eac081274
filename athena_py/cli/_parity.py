"""The `parity` command."""

import runpy
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from athena_py import parity as checker
from athena_py._ranks import Ranks
from athena_py.cli._options import chosen_loss
from athena_py.cli._output import check_outputs, printable

MISMATCH = 1


def parity(options: Namespace, ranks: Ranks) -> int:
    return ranks.broadcast(0 if ranks.rank else _check(options, ranks))


def _check(options: Namespace, ranks: Ranks) -> int:
    ways = [options.sources, options.upstream, options.export, options.results]
    if sum(map(bool, ways)) != 1:
        raise ValueError("give one of SOURCE files, --upstream, --export and --results")
    reference = chosen_loss(options)
    cases = {
        "precision": options.precision,
        "soft_targets": not options.hard_targets,
        "seed": options.seed,
    }
    if options.export:
        check_outputs(ranks, [options.export], [])
        checker.export_cases(options.export, reference, **cases)
        print(f"Wrote {options.export}, and beside it the Fortran module that reads it.")
        return 0
    if options.results:
        report = checker.check_results(options.results[0], options.results[1], reference)
    else:
        report = checker.compare(_candidate(options), reference, **cases)
    print(printable(str(report)))
    return 0 if report.passed else MISMATCH


def _candidate(options: Namespace) -> Any:
    if options.upstream:
        parameters = {} if options.gamma is None else {"gamma": options.gamma}
        return checker.upstream_loss(options.upstream, **parameters)
    sources: list[Path] = options.sources
    if len(sources) == 1 and sources[0].suffix == ".py":
        sys.path.insert(0, str(sources[0].resolve().parent))
        names = runpy.run_path(str(sources[0]))
        if options.subroutine not in names:
            raise ValueError(f"{sources[0]} defines no {options.subroutine!r}; see --subroutine")
        return names[options.subroutine]
    return checker.FortranCandidate(
        sources,
        options.subroutine,
        flags=shlex.split(options.flags),
        libraries=options.library,
        timeout=options.timeout,
    )
