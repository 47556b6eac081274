"""The `quantify` command."""

from argparse import Namespace
from typing import Any

import numpy as np

from athena_py._ranks import Ranks
from athena_py.cli._options import dialect
from athena_py.cli._output import as_text, check_outputs, csv_writer, destination, progress, to_json
from athena_py.cli.tables import Columns, choose_columns, read_share
from athena_py.quantify import METHODS


def quantify(options: Namespace, ranks: Ranks) -> None:
    """Every rank trains the same quantifier, and then reads only its own bags."""
    check_outputs(ranks, [options.out], [options.train, *options.bags])
    name, quantifier = _method(options)
    text, alone = dialect(options), Ranks()
    columns = choose_columns(
        options.train, text, ranks, options.target, options.features, options.ignore
    )
    training = read_share([options.train], columns, text, alone, labelled=True)
    classes = training.classes or []
    quantifier.fit(training.matrix(), np.array(classes)[training.target])

    own, results = ranks.share(len(options.bags)), []
    features = Columns(columns.features, width=columns.width)
    with progress(ranks, "bag", len(own), options.quiet) as show:
        for count, index in enumerate(own, 1):
            path = options.bags[index]
            bag = read_share([path], features, text, alone).matrix()
            estimates = {"prevalence": quantifier.predict(bag)}
            if options.interval is not None:
                bounds = quantifier.predict_interval(bag, level=options.interval)
                estimates["lower"], estimates["upper"] = bounds
            results.append((str(path), estimates))
            show(count, path.name)
    results = ranks.fold(results, list.__add__)
    if ranks.rank == 0:
        with destination(options.out) as file:
            if options.json or (options.out and options.out.suffix.lower() == ".json"):
                print(to_json(_report(name, classes, results)), file=file)
            else:
                csv_writer(file, options.out).writerows(_table(classes, results))


def _method(options: Namespace) -> tuple[str, Any]:
    name = {name.lower(): name for name in METHODS}.get(options.method.lower())
    if name is None:
        raise ValueError(f"unknown --method {options.method!r}; choose from {', '.join(METHODS)}")
    quantifier = METHODS[name]()
    if options.precomputed:
        if "estimator" not in quantifier.get_params():
            raise ValueError(f"--precomputed does not apply to {name}, which uses no classifier")
        quantifier.set_params(estimator="precomputed")
    return name, quantifier.set_params(**dict(options.set))


def _report(name: str, classes: list[Any], results: list[Any]) -> dict[str, Any]:
    bags = [
        {"bag": bag} | {kind: dict(zip(classes, row, strict=True)) for kind, row in found.items()}
        for bag, found in results
    ]
    return {"method": name, "classes": classes, "bags": bags}


def _table(classes: list[Any], results: list[Any]) -> list[list[Any]]:
    header = ["bag"] + [
        label if kind == "prevalence" else f"{label} {kind}"
        for kind in results[0][1]
        for label in classes
    ]
    rows = [[bag, *np.concatenate(list(found.values())).tolist()] for bag, found in results]
    return [[as_text(cell) for cell in row] for row in (header, *rows)]
