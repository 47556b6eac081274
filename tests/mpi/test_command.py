"""`athena-py` under mpiexec."""

import json
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from athena_py import HuberLoss, fit_linear

ROOT = Path(__file__).parents[2]
rng = np.random.default_rng(0)
DATA = rng.normal(size=(5000, 4))
DATA[:, 3] = DATA[:, :3] @ [1, 2, 3] + rng.standard_t(2, 5000)
DATA[::10, 3] += 100  # So that a fit takes several steps
ROBUST = {"loss": HuberLoss(1.345), "scale": "mad"}
SETS = {"npy": "all.npy", "parquet": "all.parquet", "npy files": "0.npy 1.npy 2.npy"}
SETS["text and parquet files"] = "0.csv 1.csv 2.parquet"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in {"all": DATA, **dict(enumerate(np.split(DATA, [7, 3000])))}.items():
        np.save(f"{name}.npy", part)
        table = pd.DataFrame(part).rename(columns=str)
        table.to_csv(f"{name}.csv", index=False)
        table.to_parquet(f"{name}.parquet")


@pytest.fixture
def command(mpiexec):
    return lambda ranks, line, **more: mpiexec(ranks, "-m", "athena_py.cli", *line.split(), **more)


def check_fit(done):
    assert done.returncode == 0, done.stderr
    fit, wanted = json.loads(done.stdout), fit_linear(DATA[:, :3], DATA[:, 3], **ROBUST)
    assert (fit["rows"], fit["converged"]) == (len(DATA), True)
    found = [*fit["coef"].values(), fit["intercept"]]
    assert_allclose(found, [*wanted.coef, wanted.intercept], rtol=0, atol=1e-10)
    return wanted


@pytest.mark.parametrize(("ranks", "data"), zip([3, 2, 2, 4], SETS.values(), strict=True), ids=SETS)
def test_fit_and_predict(command, ranks, data):
    wanted = check_fit(command(ranks, f"fit {data} --target 3 --json --out fit.json"))
    header, *rows = command(ranks, f"predict fit.json {data}").stdout.split()
    assert header == "predicted"
    assert_allclose(np.array(rows, float), wanted.predict(DATA[:, :3]), rtol=0, atol=1e-9)


def test_each_rank_reads_its_share(mpiexec):
    code = """if True:
        from pathlib import Path
        from mpi4py import MPI
        from athena_py._ranks import Ranks
        from athena_py.cli.tables import Columns, Dialect, read_share
        ranks, paths = Ranks(MPI.COMM_WORLD), [Path("all.parquet")] * 2
        share = read_share(paths, Columns(["0"]), Dialect(), ranks)
        found = ranks.gather([[piece.first_row, len(piece.values)] for piece in share.pieces])
        assert found == [[[0, 3333]], [[3333, 1667], [0, 1666]], [[1666, 3334]]], found
    """
    done = mpiexec(3, "-c", code)
    assert done.returncode == 0, done.stderr


def test_loss_and_info(command):
    done = command(3, "loss all.csv --predicted 0 --expected 3")
    assert float(done.stdout) == pytest.approx(HuberLoss()(DATA[:, 0], DATA[:, 3]), rel=1e-13)
    assert json.loads(command(2, "info --json").stdout)["ranks"] == 2


def test_labels_that_only_one_rank_has(command):
    np.save("t.npy", np.c_[DATA[:, 0] + np.arange(5000) // 2000, np.arange(5000) // 2000 * 5])
    line = "fit t.npy --target 1 --loss cce --json"
    fits = [json.loads(command(ranks, line).stdout) for ranks in (0, 3)]
    assert fits[1]["classes"] == [0, 5, 10]
    assert_allclose(fits[1]["coef"]["0"], fits[0]["coef"]["0"], atol=1e-10)


def test_quantify(command):
    np.save("train.npy", np.c_[DATA[:300, :3], DATA[:300, 3] > 0])
    line = "quantify --train train.npy --target 3 --method EDx --json 0.npy 1.npy 2.npy"
    alone, shared = (json.loads(command(ranks, line).stdout)["bags"] for ranks in (0, 2))
    assert [bag["bag"] for bag in shared] == ["0.npy", "1.npy", "2.npy"]
    for one, other in zip(alone, shared, strict=True):
        assert other["prevalence"] == pytest.approx(one["prevalence"], abs=1e-10)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit 0.npy 1.npy bad.npy --target 3", "bad.npy, row 4999 (counting from 0), column '1'"),
        ("fit all.npy --target 9", "no column '9'"),
        ("fit all.npy", "--target"),
    ],
)
def test_an_error_is_said_once(command, line, message):
    np.save("bad.npy", np.where(DATA[-1, 1] == DATA, np.nan, DATA))
    done = command(3, line)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_ranks_that_mpi_does_not_see(command):
    """Each would otherwise do the whole job, and write the same file."""
    done = command(0, "info", SLURM_PROCID="0", SLURM_STEP_NUM_TASKS="4")
    assert (done.returncode, done.stdout) == (2, "")
    assert "started 4 ranks, but MPI sees 1" in done.stderr


def test_separate_jobs_are_not_mixed(mpiexec):
    code = """if True:
        import os, sys, athena_py.cli
        sys.exit(athena_py.cli.main(f"fit {os.environ['PMI_RANK']}.npy --target 3 --json".split()))
    """
    assert "ATHENA_PY_NO_MPI=1" in mpiexec(2, "-c", code).stderr
    apart = mpiexec(2, "-c", code, ATHENA_PY_NO_MPI="1").stdout
    assert sorted(re.findall(r'"rows": (\d+)', apart)) == ["2993", "7"]


KILLED = """if True:
    import os, sys
    from athena_py.cli import _stored, run
    update, _stored.SAVE_SECONDS = _stored.Checkpoint.update, 0
    def update_and_die(checkpoint, state):
        update(checkpoint, state)
        checkpoint.ranks.sum(0)
        if state["step"] >= 2:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    _stored.Checkpoint.update = update_and_die
    run()
"""


@pytest.mark.parametrize(
    ("number", "before", "after"), [(signal.SIGKILL, 2, 3), (signal.SIGTERM, 3, 0)]
)
def test_a_killed_job_resumes(mpiexec, command, number, before, after):
    line = "fit all.npy --target 3 --json --checkpoint state.json --out fit.json"
    killed = mpiexec(before, "-c", KILLED, *line.split(), SIGNAL=str(int(number)))
    assert (killed.stdout, Path("fit.json").exists()) == ("", False)
    resumed = command(after, line)
    assert resumed.stderr.startswith("athena-py: resuming from step 2\nathena-py: step 3 ")
    check_fit(resumed)


def test_slurm_example(command):
    """Bash reads the script, and mpiexec runs what it would give to srun."""
    script = ROOT / "examples" / "fit.slurm"
    shell = 'srun() { echo "$@"; }; SLURM_CPUS_PER_TASK=1; source "$0" "$@"'
    line = subprocess.check_output(["bash", "-c", shell, script, "all.npy"], text=True)
    done = command(2, line.partition("athena-py")[2])
    done.stdout = Path("fit.json").read_text()
    check_fit(done)


def test_python_example(mpiexec):
    [code] = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "clusters.md").read_text(), re.DOTALL)
    np.save("table.npy", DATA)
    alone, shared = mpiexec(0, "-c", code), mpiexec(2, "-c", code)
    assert shared.returncode == 0, shared.stderr
    assert float(shared.stdout.split()[-1]) == pytest.approx(float(alone.stdout.split()[-1]))
