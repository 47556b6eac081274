"""The `loss` and `info` commands."""

import importlib.metadata
import operator
from argparse import Namespace
from typing import Any

import numpy as np

from athena_py._config import get_config
from athena_py._ranks import Ranks
from athena_py.cli._options import chosen_loss, dialect
from athena_py.cli._output import to_json
from athena_py.cli.tables import choose_columns, read_share


def loss(options: Namespace, ranks: Ranks) -> None:
    function, text = chosen_loss(options), dialect(options)
    columns = choose_columns(
        options.data[0], text, ranks, options.expected, options.predicted, weights=options.weights
    )
    if function.per_sample != (len(columns.features) > 1):
        wanted = "a column for each class" if function.per_sample else "one column"
        raise ValueError(f"--predicted must name {wanted} for --loss {function.name}")
    share = read_share(options.data, columns, text, ranks)
    predicted = share.matrix() if function.per_sample else share.matrix()[:, 0]
    with share.naming_cells(ranks):
        expected = share.target.astype(np.float64)
        value = float(function(predicted, expected, share.weights, comm=ranks.comm))
    if ranks.rank == 0:
        print(to_json({"loss": function.name, "value": value}) if options.json else value)


def info(options: Namespace, ranks: Ranks) -> None:
    facts: dict[str, Any] = {**get_config(), "ranks": ranks.size}
    for package in ("SciPy", "PyArrow", "scikit-learn", "mpi4py"):
        found = importlib.metadata.distributions(name=package)
        facts[package] = next((each.version for each in found), "not installed")
    if ranks.comm is not None:
        from mpi4py import MPI

        facts["MPI"] = " ".join(MPI.Get_library_version().splitlines()[0].split())
        facts["nodes"] = len(ranks.fold({MPI.Get_processor_name()}, operator.or_))
        # Nodes may differ, so each value that occurs is listed.
        for key in ("instruction set", "threads"):
            values = sorted(ranks.fold({facts[key]}, operator.or_))
            facts[key] = values[0] if len(values) == 1 else ", ".join(map(str, values))
    if ranks.rank == 0:
        lines = (f"{key + ':':<17}{value}" for key, value in facts.items())
        print(to_json(facts) if options.json else "\n".join(lines))
