from dataclasses import dataclass
from pathlib import Path

import pytest

from athena_py.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command line, given as one string of words and then any that hold spaces."""

    def run(words, *more):
        try:
            status = main([*words.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def fails(run):
    """Run a command line that must fail with one line on stderr, and return that line."""

    def fails(words, *more):
        outcome = run(words, *more)
        assert (outcome.status, outcome.out) == (2, "")
        [line] = outcome.err.splitlines()
        assert line.startswith("athena-py: error: ")
        return line

    return fails


@pytest.fixture
def line_csv():
    """A line with one outlier, whose exact fits are known."""
    y = [1.2, 2.9, 5.3, 6.8, 9.1, 30, 13.2, 14.7, 17.4, 18.8]
    Path("line.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(y)))
