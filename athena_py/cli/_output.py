"""What a command prints and writes. Only rank 0 does either."""

import csv
import json
import math
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from athena_py._extras import needs_extra
from athena_py._ranks import Ranks

LOG_SECONDS = 2.0
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def log(ranks: Ranks, message: str) -> None:
    """One line on stderr, whatever the message quotes from a file."""
    if ranks.rank == 0:
        print(f"athena-py: {printable(' '.join(message.split()))}", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def to_json(data: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            item = item.tolist()
        if isinstance(item, dict):
            return {key: plain(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [plain(value) for value in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(data), indent=2)


def csv_writer(file: IO[str], out: Path | None) -> Any:
    tabs = out is not None and out.suffix.lower() == ".tsv"
    return csv.writer(file, delimiter="\t" if tabs else ",", lineterminator="\n")


def as_text(label: Any) -> Any:
    """A name or label for a CSV cell; an apostrophe stops a spreadsheet from running it."""
    if not isinstance(label, str):
        return label
    label = printable(label)
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label


def check_outputs(
    ranks: Ranks, outputs: Sequence[Path | None], inputs: Iterable[Path | None]
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if ranks.rank:
        return
    taken = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        target = path.resolve()
        for other in taken:
            if target == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"writing {path} would overwrite {other}; choose another name")
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
        if not _is_device(path):
            if not target.parent.is_dir():
                raise ValueError(f"cannot write {path}: there is no folder {target.parent}")
            if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
                raise ValueError(f"cannot write {path}: permission denied")
        taken.append(path)


def _is_device(path: Path) -> bool:
    return path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")))


@contextmanager
def destination(path: Path | None, binary: bool = False) -> Iterator[IO[Any]]:
    """Standard output, or a file that appears whole or not at all."""
    if path is None:
        yield sys.stdout
        return
    how: dict[str, Any] = {} if binary else {"encoding": "utf-8", "errors": "backslashreplace"}
    if _is_device(path):
        with open(path, "ab" if binary else "a", **how) as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(f".athena-py-{os.urandom(6).hex()}.tmp")
    with _removed(draft):
        with open(draft, "xb" if binary else "x", **how) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def _removed(draft: Path) -> Iterator[None]:
    """Delete the file after the block, even if a signal ends the process."""

    def stop(number: int, frame: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        stack.callback(draft.unlink, missing_ok=True)
        yield


@contextmanager
def progress(
    ranks: Ranks, unit: str, total: int | None = None, quiet: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """Give `show(count, note)`: a bar on a terminal, else a plain line now and then."""
    if quiet or ranks.rank:
        yield lambda count, note: None
    elif sys.stderr.isatty():
        with needs_extra("cli"):
            from tqdm import tqdm
        with tqdm(total=total, unit=f" {unit}s", leave=False) as bar:

            def advance(count: int, note: str) -> None:
                bar.set_postfix_str(printable(note), refresh=False)
                bar.update(count - bar.n)

            yield advance
    else:
        # A quick job's log needs no running count.
        start, due = time.monotonic(), LOG_SECONDS if total else 0.0

        def report(count: int, note: str) -> None:
            nonlocal due
            if (elapsed := time.monotonic() - start) >= due:
                due = elapsed + LOG_SECONDS
                of = f" of {total}" if total else ""
                log(ranks, f"{unit} {count}{of} after {elapsed:.1f} s: {note}")

        yield report
