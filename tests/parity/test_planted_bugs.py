"""Each kind of bug, planted in Fortran, is caught and named; right code passes."""

from functools import cache
from pathlib import Path

import pytest

from athena_py import HuberLoss, parity

REFERENCES = {"huber": HuberLoss(gamma=0.7), "bce": "bce", "cce": "cce"}


@cache
def built(size):
    source = Path(__file__).with_name("planted.F90")
    return parity.FortranCandidate(source, flags=f"-DBYTES={size} -O1")


@pytest.fixture
def planted(monkeypatch):
    def compare(loss, bug, size, **options):
        monkeypatch.setenv("LOSS", loss)
        monkeypatch.setenv("BUG", bug)
        return parity.compare(built(size), REFERENCES[loss], **options)

    return compare


both_kinds = pytest.mark.parametrize("size", [4, 8])


@both_kinds
@pytest.mark.parametrize("loss", REFERENCES)
def test_plain_loops_pass(planted, loss, size):
    report = planted(loss, "chatter", size)
    assert report.passed, report
    assert report.precisions == (f"float{8 * size}",)
    assert report.cases > 50


@both_kinds
@pytest.mark.parametrize(
    ("loss", "bug", "causes"),
    [
        ("huber", "factor", {"constant factor"}),
        ("bce", "factor", {"constant factor"}),
        ("huber", "slight factor", {"constant factor"}),
        ("huber", "sum", {"sum against mean"}),
        ("cce", "sum", {"sum against mean"}),
        ("bce", "per sample", {"sum against mean"}),
        ("huber", "gradient sum", {"sum against mean", "inconsistent"}),
        ("bce", "reversed", {"lost sign", "inconsistent"}),
        ("huber", "absolute", {"lost sign", "inconsistent"}),
        ("huber", "unsigned tail", {"lost sign", "inconsistent"}),
        ("huber", "no abs", {"lost sign", "inconsistent"}),
        ("huber", "swapped", {"swapped arguments", "lost sign", "inconsistent"}),
        ("bce", "swapped", {"swapped arguments", "inconsistent"}),
        ("cce", "swapped", {"swapped arguments", "inconsistent"}),
        ("huber", "transposed", {"transposed layout", "inconsistent"}),
        ("huber", "transposed target", {"transposed layout"}),
        ("cce", "per class", {"transposed layout"}),
        ("huber", "no offset", {"wrong branch"}),
        ("huber", "gap", {"edge"}),
        ("huber", "0/0", {"not finite"}),
        ("huber", "unset", {"not finite"}),
        ("bce", "no floor", {"not finite"}),
        ("bce", "one term", {"missing term"}),
        ("huber", "remainder", {"large arrays"}),
        ("huber", "skips first", {"indexing"}),
    ],
)
def test_bug_is_named(planted, loss, bug, causes, size):
    report = planted(loss, bug, size)
    assert set(report.causes) == causes, report
    if bug != "remainder":
        assert report.worst.predicted.size <= 12


@pytest.mark.parametrize(
    ("loss", "bug"),
    [
        ("huber", "single input"),
        ("huber", "single constant"),
        ("huber", "single result"),
        ("bce", "single input"),
        ("bce", "wide floor, single"),
        ("cce", "single result"),
    ],
)
def test_single_precision_inside(planted, loss, bug):
    report = planted(loss, bug, 8)
    assert report.causes == ["single precision"], report


@both_kinds
@pytest.mark.parametrize("loss", ["bce", "cce"])
@pytest.mark.parametrize("floor", ["added floor", "wide floor"])
def test_another_floor_is_a_note(planted, loss, floor, size):
    report = planted(loss, floor, size)
    assert report.passed, report
    assert "epsilon floor" in {note.cause for note in report.notes}


def test_floor_that_changes_everyday_results_fails(planted):
    assert not planted("bce", "huge floor", 8).passed


@pytest.mark.parametrize(
    ("bug", "cause", "words"),
    [
        ("stop", "stop", "too many samples"),
        ("error stop", "stop", "bad gamma"),
        ("crash", "crash", "Segmentation fault"),
        ("hang", "hang", "no result for 0.5 s"),
    ],
)
def test_death_is_a_finding(planted, monkeypatch, bug, cause, words):
    if bug == "hang":
        monkeypatch.setattr(built(8), "timeout", 0.5)
    report = planted("huber", bug, 8)
    assert report.causes == [cause]
    assert words in str(report)
    assert "predicted = [[" in str(report)
