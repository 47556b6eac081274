"""The commands' options and their help."""

import argparse
import codecs
import json
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn
lazy from importlib.metadata import version

from athena_py.losses._registry import POINTWISE

LOSS_PARAMETERS = {
    "gamma": "where huber, pseudo_huber, cauchy and tukey stop being quadratic; focal's exponent",
    "beta": "where smooth_l1 turns linear",
    "quantile": "the quantile of --loss quantile (default: 0.5)",
    "power": "the power of --loss tweedie (default: 1.5)",
    "alpha": "focal's weight for class 1",
}
_TABLES = ".csv, .tsv (either may end in .gz), .parquet or .npy"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print("athena-py", version("athena_py"))
        parser.exit()


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="athena-py",
        description="Robust fits, class proportions and losses from tables. Under mpiexec or "
        "srun, the ranks share the work.",
        epilog="athena-py COMMAND --help describes a command.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_fit, _predict, _quantify, _loss, _parity, _info):
        add(commands)
    return parser.parse_args(arguments)


def _command(commands: Any, run: str, summary: str, details: str, *examples: str) -> Any:
    """Add the command that `module:function` runs, and return its `add_argument`."""
    name = run.partition(":")[2]
    parser = commands.add_parser(
        name,
        help=summary,
        description=textwrap.fill(f"{summary[0].upper()}{summary[1:]}. {details}", 78),
        epilog="\n  ".join(["examples:", *(f"athena-py {name} {line}" for line in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(run=run)
    return parser


def _fit(commands: Any) -> None:
    parser = _command(
        commands,
        "_fit:fit",
        "fit a linear model to a table",
        "By default the fit is robust to outliers in the target and free of its units: Huber's "
        "loss with gamma 1.345 times the residuals' scale, as in R's rlm.",
        "plant.csv --target yield",
        "plant.csv --target yield --loss quantile --quantile 0.9 --out fit.json",
        "part-*.npy --target -1 --checkpoint state.json --out fit.json",
    )
    _add_data(parser)
    add = _add_columns(parser, "the column to predict; in .npy, its number from 0, or -1")
    add("--weights", metavar="COLUMN", help="a weight for each row")
    add = _add_loss(parser, "model")
    add(
        "--scale",
        choices=["mad", "mm", "none"],
        help="the unit of gamma: mad is the residuals' scale; mm also resists outliers in the "
        "features, with --loss tukey; none is the target's own unit (default: mad for a loss with "
        "a threshold, but none if you give --gamma or --beta)",
    )
    add("--l2", type=float, default=0.0, metavar="X", help="add X/2 times the squared slopes")
    add("--l1", type=float, default=0.0, metavar="X", help="add X times the absolute slopes")
    add("--no-intercept", action="store_true", help="fit through the origin")
    add(
        "--solver", default="auto", metavar="NAME", help="interior, or a method of SciPy's minimize"
    )
    add = _add_output(parser, "save the fit, for predict")
    add("--checkpoint", type=Path, metavar="FILE", help="keep the state here, and resume from it")
    _add_dialect(parser)


def _predict(commands: Any) -> None:
    parser = _command(
        commands,
        "_predict:predict",
        "apply a saved fit to a table",
        "Columns are matched by name. The output is CSV, with a row for each row of data.",
        "fit.json new.csv --out predictions.csv",
    )
    parser.add_argument("fit", type=Path, metavar="FIT", help="a file from fit --out")
    _add_data(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write .csv, .tsv or .npy")
    _add_dialect(parser)


def _quantify(commands: Any) -> None:
    parser = _command(
        commands,
        "_quantify:quantify",
        "estimate the class proportions of unlabelled tables",
        "The output is CSV, with a row for each bag and a column for each class.",
        "--train labelled.csv --target species --method KDEyML may.csv june.csv",
    )
    add = parser.add_argument
    add("bags", nargs="+", type=Path, metavar="BAG", help=_TABLES)
    add("--train", required=True, type=Path, metavar="FILE", help="the labelled table")
    _add_columns(parser, "the column of labels in the labelled table")
    add = parser.add_argument_group("method").add_argument
    add(
        "--method",
        default="KDEyML",
        metavar="NAME",
        help="any method of athena_py.quantify, such as EMQ, GPACC or HDx (default: KDEyML)",
    )
    add(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="NAME=VALUE",
        help="a parameter of the method, such as bandwidth=0.2",
    )
    add(
        "--precomputed",
        action="store_true",
        help="the features are a classifier's held-out posteriors, in the order of the sorted "
        "labels (default: train logistic regression)",
    )
    add("--interval", type=float, metavar="LEVEL", help="add bootstrap intervals, such as 0.95")
    _add_output(parser, "write .csv, .tsv or .json")
    _add_dialect(parser)


def _loss(commands: Any) -> None:
    parser = _command(
        commands,
        "_loss:loss",
        "score one column against another",
        "The output is one number.",
        "results.csv --predicted forecast --expected observed --loss huber --gamma 0.5",
    )
    _add_data(parser)
    add = parser.add_argument_group("columns").add_argument
    add(
        "--predicted",
        nargs="+",
        default=["predicted"],
        metavar="COLUMN",
        help="one column, or one for each class (default: predicted)",
    )
    add(
        "--expected",
        "--target",
        default="expected",
        metavar="COLUMN",
        help="true values, or classes numbered from 0 (default: expected)",
    )
    add("--weights", metavar="COLUMN", help="a weight for each row")
    _add_whole_loss(parser, "loss")
    parser.add_argument("--json", action="store_true", help="print JSON")
    _add_dialect(parser)


def _parity(commands: Any) -> None:
    parser = _command(
        commands,
        "_parity:parity",
        "check another implementation of a loss against ours",
        "The report names the cause of a difference. The exit status is 0 for a match, 1 for a "
        "mismatch and 2 for an error.",
        "my_loss.f90 --loss huber --gamma 0.5",
        "--upstream mse --loss mse",
        "--export cases.txt --loss huber",
        "--results cases.txt results.txt --loss huber",
    )
    add = parser.add_argument_group("what to check (give one)").add_argument
    add("sources", nargs="*", type=Path, metavar="SOURCE", help="Fortran files, or one .py file")
    add("--upstream", metavar="NAME", help="what athena 2.1.1 computes for this loss")
    add("--export", type=Path, metavar="CASES", help="write cases for code that is built elsewhere")
    add("--results", nargs=2, type=Path, metavar=("CASES", "RESULTS"), help="check its answers")
    add = parser.add_argument_group("building SOURCE").add_argument
    add(
        "--subroutine",
        default="candidate",
        metavar="NAME",
        help="the subroutine or Python function to call (default: candidate)",
    )
    add("--flags", default="", metavar="TEXT", help="compiler flags, as in --flags='-O3 -cpp'")
    add("--library", action="append", default=[], metavar="NAME", help="a library to link")
    add("--timeout", type=float, default=10, metavar="SECONDS", help="for a call (default: 10)")
    _add_whole_loss(parser, "reference")
    add = parser.add_argument_group("cases").add_argument
    add("--precision", choices=["float32", "float64"], help="check only this one")
    add("--hard-targets", action="store_true", help="keep class targets to 0 and 1")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")


def _info(commands: Any) -> None:
    details = "Under mpiexec or srun it also shows the ranks, nodes and MPI library."
    summary = "show the versions, instruction set and threads in use"
    parser = _command(commands, "_loss:info", summary, details, "--json")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_data(parser: Any) -> None:
    help = f"{_TABLES}; several files are read as one table"
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help=help)


def _add_columns(parser: Any, target: str) -> Any:
    add = parser.add_argument_group("columns").add_argument
    add("--target", required=True, metavar="COLUMN", help=target)
    many = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("--features", **many, help="the columns to use (default: all others)")
    add("--ignore", **many, default=[], help="columns to leave out, such as an identifier")
    return add


def _add_loss(parser: Any, title: str) -> Any:
    add = parser.add_argument_group(title).add_argument
    add("--loss", metavar="NAME", help=f"{', '.join(POINTWISE)} (default: huber)")
    for name, meaning in LOSS_PARAMETERS.items():
        add(f"--{name}", type=float, metavar=name[0].upper(), help=meaning)
    return add


def _add_whole_loss(parser: Any, title: str) -> None:
    """A loss with the parameters that a fit sets for itself."""
    add = _add_loss(parser, title)
    add("--from-logits", action="store_true", default=None, help="for bce, cce and focal")
    add("--reduction", choices=["mean", "sum"], help="(default: mean)")


def _add_output(parser: Any, out: str) -> Any:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON")
    add("--out", type=Path, metavar="FILE", help=out)
    add("--quiet", action="store_true", help="show no progress")
    return add


def _add_dialect(parser: Any) -> None:
    add = parser.add_argument_group("text files").add_argument
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="'.' or ','; the other mark may then stand between thousands (default: as the "
        "numbers show, with no marks between thousands)",
    )
    add("--encoding", default="utf-8", type=encoding, metavar="NAME", help="(default: utf-8)")
    add("--no-header", action="store_true", help="number the columns from 0")


def encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError(name) from error
    return codecs.lookup(name).name


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(
            {"True": "true", "False": "false", "None": "null"}.get(value, value)
        )
    except ValueError:
        return name, value
