"""The `athena-py` command. Only what a command needs is imported, so that it starts quickly."""

import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from athena_py._ranks import Ranks
from athena_py.cli import _launch
from athena_py.cli._output import log
from athena_py.cli._parser import parse

FAILED = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    arguments, ranks = sys.argv[1:] if arguments is None else arguments, Ranks()
    try:
        ranks = Ranks(_launch.world())
        _launch.require_one_job(ranks, arguments)
        with _launch.first_rank_speaks():
            options = parse(arguments)
        module, _, function = options.run.partition(":")
        with ranks.together(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", UserWarning)
            command = getattr(importlib.import_module(f"athena_py.cli.{module}"), function)
            status: int = command(options, ranks) or 0
            sys.stdout.flush()
            for message in ranks.fold({str(each.message): 0 for each in caught}, dict.__or__):
                log(ranks, f"warning: {message}")
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("ATHENA_PY_TRACEBACK"):
            raise
        with _launch.first_rank_speaks():
            log(ranks, f"error: {_describe(error)}")
        # A launcher may kill every rank as soon as one exits, so none leaves before this is said.
        ranks.sum(0)
        return FAILED


def run() -> None:
    """The script's entry point."""
    # Outputs are atomic, so stopping at once is safe; and a rank inside MPI runs no Python handler.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    # Collecting every module's objects on the way out takes as long as a small fit.
    gc.freeze()
    sys.exit(status)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    expected = ValueError | TypeError | OSError | ImportError | MemoryError | RuntimeError
    if isinstance(error, expected) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}"
