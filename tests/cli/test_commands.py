import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import athena_py
from athena_py.cli import _output
from athena_py.quantify import METHODS

pytestmark = pytest.mark.usefixtures("line_csv")
ROBUST = (1.13669078831, 1.99139089903)


def save(name, header, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def table(text):
    return list(csv.reader(io.StringIO(text)))


def python(code, **variables):
    command = [sys.executable, "-P", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ("", ROBUST),
        ("--loss huber", ROBUST),
        ("--scale mad", ROBUST),
        ("--loss huber --gamma 1.345 --scale mad", ROBUST),
        ("--gamma 1", (218 / 185, 7381 / 3700)),
        ("--scale none", (218 / 185, 7381 / 3700)),
        ("--loss quantile --quantile 0.25", (73 / 80, 159 / 80)),
        ("--loss MSE", (681 / 275, 347 / 165)),
    ],
)
def test_fit(run, options, answer):
    fit = json.loads(run(f"fit line.csv --target Y --json {options}").out)
    assert fit["converged"] is True
    assert_allclose((fit["intercept"], fit["coef"]["x"]), answer, rtol=1e-8)


@pytest.mark.parametrize("name", ["t.csv", "t.npy"])
def test_fit_is_the_library_call(run, name):
    data = np.random.default_rng(0).uniform(size=(50, 5))
    save("t.csv", range(5), data.tolist())
    np.save("t.npy", data)
    options = "--features 3,0 4 --ignore 4 --weights 2 --l1 0.001 --l2 0.1 --no-intercept"
    fit = json.loads(run(f"fit {name} --target 1 --gamma 0.2 --json {options}").out)
    wanted = athena_py.fit_linear(
        data[:, [3, 0]],
        data[:, 1],
        athena_py.HuberLoss(0.2),
        sample_weight=data[:, 2],
        l1=0.001,
        l2=0.1,
        intercept=False,
    )
    assert list(fit["coef"]) == ["3", "0"]
    assert_allclose(list(fit["coef"].values()), wanted.coef, rtol=1e-10)


def test_summary_and_log(run):
    outcome = run("fit line.csv --target y")
    assert outcome.status == 0
    assert "1.9913" in outcome.out
    assert outcome.err.startswith("athena-py: step ")
    assert "\r" not in outcome.err
    assert run("fit line.csv --target y --quiet").err == ""


def test_an_easy_fit_reports_its_steps(run):
    """Large, clean tables need only tiny steps, but it is they that need checkpoints."""
    np.save("t.npy", np.random.default_rng(0).normal(size=(300_000, 3)))
    assert run("fit t.npy --target 0").err.startswith("athena-py: step 1 ")


def test_progress_on_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\r0 steps" in run("fit line.csv --target y").err


def test_a_warning_is_one_line(run):
    save("t.csv", "aby", [(x, 2 * x, x % 3) for x in range(9)])
    outcome = run("fit t.csv --target y --quiet")
    [line] = outcome.err.splitlines()
    assert (outcome.status, line[:19]) == (0, "athena-py: warning:")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("fit line.csv", "--target"),
        ("fit absent.csv --target y", "absent.csv: No such file"),
        ("fit . --target y", "is a folder"),
        ("fit line.csv --target y --loss hubber", "'huber'"),
        ("fit line.csv --target y --loss mse --gamma 2", "--gamma does not apply to --loss mse"),
        ("fit line.csv --target y --gamma -1", "gamma must be positive"),
        ("fit line.csv --target y --features x y", "'y' is asked for twice"),
        ("fit line.csv --target y --ignore x", "no column left"),
        ("fit line.csv --target y --loss bce", "needs two classes, but column 'y' has 10"),
        ("fit line.csv --target y --encoding rot13", "--encoding"),
        ("fit line.csv --target y --out absent/fit.json", "there is no folder"),
        ("fit line.csv --target y --out a --checkpoint ./a", "would overwrite"),
        ("predict line.csv line.csv", "is not a fit"),
        ("loss line.csv --predicted x --expected y --loss cce", "a column for each class"),
        ("quantify --train line.csv --target y --method best line.csv", "KDEyML"),
        ("parity --loss mse", "give one of"),
    ],
)
def test_errors(fails, line, message):
    assert message in fails(line)


def test_errors_name_the_cell(fails):
    np.save("t.npy", np.array([[1, 2, 3], [4, 5, np.nan], [7, 8, 9]]))
    assert "t.npy, row 1 (counting from 0), column '2'" in fails("fit t.npy --target 0")
    save("t.csv", "xwy", [(0.1, 1, 1), (0.2, -1, 2), (3, 1, -1), (0, 1, 0)])
    assert "row 2 (line 3), column 'w'" in fails("fit t.csv --target y --weights w")
    assert "row 3 (line 4), column 'y'" in fails("fit t.csv --target y --loss poisson")
    line = fails("loss t.csv --predicted y --expected x --loss bce")
    assert "row 2 (line 3), column 'y'" in line


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("option", ["--out", "--checkpoint"])
def test_an_input_is_never_overwritten(fails, link, option):
    before = Path("line.csv").read_bytes()
    link("line.csv", "alias")
    for name in ("line.csv", "alias"):
        assert "would overwrite line.csv" in fails(f"fit line.csv --target y {option} {name}")
    assert Path("line.csv").read_bytes() == before


def test_a_failed_write_leaves_the_old_file():
    before = Path("line.csv").read_bytes()
    with pytest.raises(ZeroDivisionError), _output.destination(Path("line.csv")) as file:
        file.write(str(file.write("half") / 0))
    killed = python(
        "import os, pathlib, athena_py.cli._output as output\n"
        "with output.destination(pathlib.Path('line.csv')): os.kill(os.getpid(), 15)"
    )
    assert killed.returncode == -signal.SIGTERM
    assert (os.listdir(), Path("line.csv").read_bytes()) == (["line.csv"], before)


def test_a_replaced_file_stays_private(run):
    Path("fit.json").touch(0o600)
    assert run("fit line.csv --target y --out fit.json").status == 0
    assert Path("fit.json").stat().st_mode & 0o777 == 0o600


def test_predict(run, fails):
    run("fit line.csv --target y --out fit.json")
    save("new.csv", ["note", "X"], [("a", 10), ("b", -1)])
    wanted = ROBUST[0] + ROBUST[1] * np.array([10, -1])
    header, *rows = table(run("predict fit.json new.csv").out)
    assert header == ["predicted"]
    assert_allclose(np.array(rows, float)[:, 0], wanted, rtol=1e-8)
    run("predict fit.json new.csv --out p.npy")
    assert np.load("p.npy").tolist() == [float(row[0]) for row in rows]

    save("other.csv", ["z"], [[1]])
    assert "no column 'x'" in fails("predict fit.json other.csv")
    saved = json.loads(Path("fit.json").read_text())
    for change, message in [({"version": 2}, "version 2"), ({"coef": {"x": None}}, "damaged")]:
        Path("fit.json").write_text(json.dumps(saved | change))
        assert message in fails("predict fit.json new.csv")


def clusters(labels, counts, seed=0):
    classes = np.repeat(range(len(labels)), counts)
    points = np.random.default_rng(seed).normal(size=(len(classes), 2)) + 2 * classes[:, None]
    return points, np.array(labels)[classes]


def save_clusters(name, labels, counts, seed=0):
    points, kinds = clusters(labels, counts, seed)
    save(name, ["a", "b", "kind"], zip(*points.T.tolist(), kinds, strict=True))
    return points, kinds


@pytest.mark.parametrize(
    ("loss", "labels"), [("bce", ["=1+1", "b"]), ("hinge", [-1, 1]), ("cce", ["=1+1", "b", "c"])]
)
def test_classifier(run, loss, labels):
    _, kinds = save_clusters("t.csv", labels, 100)
    assert run(f"fit t.csv --target kind --loss {loss} --l2 0.01 --out fit.json").status == 0
    _, *rows = table(run("predict fit.json t.csv").out)
    wanted = [f"'{kind}" if kind == "=1+1" else str(kind) for kind in kinds]
    assert np.mean([row[0] == kind for row, kind in zip(rows, wanted, strict=True)]) > 0.85


def test_quantify(run):
    labels = ["=A1", "b", "c"]
    training = save_clusters("train.csv", labels, 60)
    bag, _ = save_clusters("@bag.csv", labels, [70, 20, 10], seed=1)
    command = "quantify --train train.csv --target kind --method kdeyml --set bandwidth=0.2"
    header, *rows = table(run(f"{command} @bag.csv train.csv").out)
    wanted = METHODS["KDEyML"](bandwidth=0.2).fit(*training).predict(bag)
    assert header == ["bag", "'=A1", "b", "c"]
    assert [row[0] for row in rows] == ["'@bag.csv", "train.csv"]
    assert_allclose(np.array(rows[0][1:], float), wanted, atol=1e-9)
    assert_allclose(wanted, [0.7, 0.2, 0.1], atol=0.1)

    [found] = json.loads(run(f"{command} @bag.csv --json --interval 0.9").out)["bags"]
    assert all(found["lower"][k] < found["prevalence"][k] < found["upper"][k] for k in labels)


def test_loss(run):
    save("t.csv", ["predicted", "expected", "w"], [(1, 0, 1), (4, 1, 3)])
    assert float(run("loss t.csv --loss mse").out) == 5
    assert float(run("loss t.csv --gamma 2 --weights w --reduction sum").out) == 12.5
    line = "loss t.csv --loss cce --from-logits --predicted predicted w --target expected --json"
    assert json.loads(run(line).out)["value"] == pytest.approx((np.log(2) + np.log1p(np.e)) / 2)


def test_parity(run):
    source = "def candidate(p, y):\n    return ((p - y) ** 2).{}(), 2 * (p - y) / p.size\n"
    for reduction, status in [("mean", 0), ("sum", 1)]:
        Path("mine.py").write_text(source.format(reduction))
        assert run("parity mine.py --loss mse").status == status
    outcome = run("parity --upstream mse --loss mse")
    assert (outcome.status, "factor" in outcome.out) == (1, True)


def test_info(run):
    assert json.loads(run("info --json").out).items() >= athena_py.get_config().items()


@pytest.mark.parametrize("command", ["", "fit", "predict", "quantify", "loss", "parity", "info"])
def test_help(run, command):
    outcome = run(f"{command} --help")
    assert outcome.status == 0
    assert outcome.out.startswith(f"usage: athena-py {command}")


def test_help_loads_no_extra():
    loaded = python("import sys, athena_py.cli; print(*sys.modules)").stdout.split()
    assert "athena_py.cli._parser" in loaded
    assert not {"scipy", "pyarrow", "sklearn", "mpi4py", "tqdm"}.intersection(loaded)


@pytest.mark.parametrize(
    ("package", "extra", "variables"),
    [("pyarrow", "cli", {}), ("mpi4py", "mpi", {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"})],
)
def test_a_missing_extra_is_named(package, extra, variables):
    done = python(
        f"import sys, athena_py.cli; sys.modules['{package}'] = None\n"
        "sys.exit(athena_py.cli.main('fit line.csv --target y'.split()))",
        **variables,
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"athena_py[{extra}]" in done.stderr


def test_checkpoint(run, fails):
    line = "fit line.csv --target y --json --checkpoint state.json"
    first, again = run(line), run(line)
    assert "resuming from step" in again.err
    assert json.loads(again.out)["coef"] == pytest.approx(json.loads(first.out)["coef"], rel=1e-10)

    saved = Path("state.json").read_text()
    assert "other options: l2 was 0.0, not 1.0" in fails(f"{line} --l2 1")
    Path("line.csv").write_text(Path("line.csv").read_text().replace("9.1", "9.2"))
    assert "other data" in fails(line)
    assert Path("state.json").read_text() == saved
    for damaged in (saved[:-9], saved.replace('"step": ', '"step": 1'), "my notes"):
        Path("state.json").write_text(damaged)
        assert "damaged" in fails(line)
        assert Path("state.json").read_text() == damaged
