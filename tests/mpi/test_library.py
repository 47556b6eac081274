"""`comm=` on 2, 3 and 4 ranks, with uneven and empty shards. The calls are in on_ranks.py."""

import json
import os
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def run(mpiexec, tmp_path_factory):
    def run(size):
        folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("on_ranks.py")
        unset = {"OMP_NUM_THREADS": None, "OPENBLAS_NUM_THREADS": None}
        done = mpiexec(size, "-W", "error::UserWarning", script, folder, **unset)
        assert done.returncode == 0, done.stderr
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]

    return run


@pytest.fixture(scope="module")
def alone(run):
    return run(1)[0]


@pytest.fixture(scope="module", params=[2, 3, 4])
def ranks(request, run):
    return run(request.param)


def test_same_answers(alone, ranks):
    for name, wanted in alone.items():
        found = [rank[name] for rank in ranks]
        assert [each.get("error") for each in (wanted, *found)] == [None] * (len(ranks) + 1), name
        assert_allclose(found[0]["value"], wanted["value"], rtol=1e-10, atol=1e-12, err_msg=name)
        assert all(str(each["value"]) == str(found[0]["value"]) for each in found), name


def test_rows_are_never_gathered(alone, ranks):
    """One column of the largest shard is 16,000 bytes or more."""
    for name in alone:
        assert 0 < max(rank[name]["largest message"] for rank in ranks) < 4000, name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nan in y", r"ValueError: .*y.*3000"),
        ("nan in X", r"ValueError: .*X.*3000"),
        ("nan in objective", r"ValueError: .*y.*3000"),
        ("negative count", r"ValueError: .*3000"),
        ("negative weight", r"ValueError: sample_weight\[\d+\] is -1"),
        ("no weight", r"ValueError: sample_weight sums to zero"),
        ("no rows", r"ValueError"),
        ("other width", r"ValueError: .*rank"),
        ("other gamma", r"ValueError: .*same on every rank"),
        ("other penalty", r"ValueError: .*same on every rank"),
        ("other loss value", r"ValueError: loss must be the same on every rank"),
        ("callback", r"OSError: the disk is full"),
        ("bad bag", r"(Value|Index)Error: .*3001"),
        ("mm", r"ValueError: .*mm"),
        ("unreduced", r"ValueError: reduction='none'"),
    ],
)
def test_an_error_raises_on_every_rank(ranks, name, message):
    for rank in ranks:
        assert re.match(message, rank[name].get("error", "no error"))


def test_ranks_share_the_cores(ranks):
    for rank in ranks:
        before, during, after = rank["threads"]["value"]
        assert during == min(before, max(1, len(os.sched_getaffinity(0)) // len(ranks)))
        assert after == before


def test_omp_num_threads_is_respected(mpiexec):
    code = (
        "from mpi4py import MPI; import athena_py._ranks as module, athena_py\n"
        "with module.Ranks(MPI.COMM_WORLD).together():\n"
        "    assert athena_py.get_config()['threads'] == 7"
    )
    assert mpiexec(2, "-c", code, OMP_NUM_THREADS="7").returncode == 0
