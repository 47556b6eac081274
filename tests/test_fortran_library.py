"""The library as Fortran programs get it: from meson or fpm, outside the checkout."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import athena_py
from athena_py import _native, get_loss
from athena_py.losses._registry import POINTWISE

ROOT = Path(__file__).parents[1]
PROGRAM = re.compile(r"^```fortran\n(program .*?)^```\n\n```text\n(.*?)^```", re.S | re.M)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    isas = ",".join({"baseline", _native.isa})
    # Built as the kernels were, since bounds checks change the order of sums.
    options = [f"-Disas={isas}", *os.environ.get("KERNEL_OPTION", "").split()]
    run("meson", "setup", folder / "build", ROOT, f"--prefix={folder}/prefix", *options)
    run("meson", "install", "-C", folder / "build")
    shutil.rmtree(folder / "build")
    return folder / "prefix"


@pytest.fixture
def fortran(prefix, tmp_path):
    """Builds a program with the flags from pkg-config, and returns what it prints."""
    search = {"PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = run("pkg-config", "--cflags", "--libs", "athena_py", env=os.environ | search)

    def build_and_run(text):
        (tmp_path / "main.f90").write_text(text)
        compiler = os.environ.get("FC", "gfortran")
        run(compiler, "-ffree-line-length-none", "main.f90", *shlex.split(flags), cwd=tmp_path)
        return run("./a.out", cwd=tmp_path)

    return build_and_run


def check_huber_example(printed):
    predicted, expected = [0.2, 1.0, 2.0, 3.5, 4.0, 9.0], [0.0, 1.0, 2.4, 3.0, 5.0, 5.0]
    right = np.append(*athena_py.HuberLoss(gamma=0.5).value_and_gradient(predicted, expected))
    np.testing.assert_allclose(np.array(printed.split(), float), right, atol=6e-5)


def test_huber_example(fortran, prefix, tmp_path):
    check_huber_example(fortran((ROOT / "examples" / "huber.f90").read_text()))
    assert not [path for path in prefix.rglob("*") if "python" in path.name or path.suffix == ".py"]
    if _native.isa != "baseline" and tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 33):
        assert "glibc-hwcaps" in run("ldd", tmp_path / "a.out")


def test_programs_in_the_docs(fortran):
    programs = PROGRAM.findall((ROOT / "docs" / "fortran.md").read_text())
    assert programs
    for text, printed in programs:
        assert fortran(text).split() == printed.split()


def test_own_loss_in_a_program(fortran):
    main = """
    use fair_loss
    type(fair_loss_type) :: loss
    print *, loss%compute([1.4, 0.0], [0.0, 0.0])
    end
    """
    printed = fortran((ROOT / "examples" / "fair_loss.f90").read_text() + main)
    assert float(printed) == pytest.approx(1.4**2 * (1 - np.log(2)) / 2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="fpm has a wheel only for x86-64")
def test_fpm(tmp_path):
    (tmp_path / "app").mkdir()
    shutil.copy(ROOT / "examples" / "huber.f90", tmp_path / "app" / "main.f90")
    (tmp_path / "fpm.toml").write_text(
        f'name = "user"\n[dependencies]\nathena_py.path = "{os.path.relpath(ROOT, tmp_path)}"\n'
    )
    run("fpm", "build", cwd=tmp_path)
    check_huber_example(run(next(tmp_path.glob("build/*/app/user"))))


def constructor(loss):
    def literal(value):
        if isinstance(value, bool):
            return f".{value}."
        return f"'{value}'" if isinstance(value, str) else f"{value!r}_real64"

    keywords = [
        f"{name}={literal(value)}"
        for name, value in loss.parameters.items()
        if value is not None and name not in ("reduction", "class_axis")
    ]
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(loss).__name__)
    return f"{name.lower()}_type({', '.join(keywords)})"


def test_every_loss_gives_the_same_numbers(fortran, tmp_path):
    """The program prints each call's value and gradient on a line; Python makes the same calls."""
    rng = np.random.default_rng(0)
    p, soft = rng.dirichlet(np.ones(5), size=(2, 9))
    hard, w = np.eye(5)[rng.integers(5, size=9)], rng.random(9)
    np.concatenate([p, soft, hard, w], axis=None).tofile(tmp_path / "data")
    calls, tried = [], set()

    def add(loss, kind, arguments, gradient, answer, options=""):
        tried.add(type(loss).__name__)
        text = f"""
        block
          real({kind}) :: value, gradient{gradient}
          associate (loss => {constructor(loss)})
            call loss%compute_with_gradient({arguments}, value, gradient{options})
            print "(*(es26.17e3))", loss%compute({arguments}{options}), value, gradient
          end associate
        end block"""
        calls.append((text, np.hstack([answer[0], answer[0], answer[1].ravel()]), kind))

    pointwise = [get_loss(name) for name in POINTWISE]
    pointwise += [get_loss(name, from_logits=True) for name in ("bce", "cce", "focal")]
    pointwise += [get_loss("huber", gamma=0.1), get_loss("focal", gamma=1.5, alpha=0.25)]
    for loss in pointwise:
        name, y = ("hard", hard) if loss.name == "hinge" else ("soft", soft)
        for kind, dtype in (("real32", np.float32), ("real64", np.float64)):
            arguments = f"real(p, {kind}), real({name}, {kind})"
            pair = p.astype(dtype), y.astype(dtype)
            add(loss, kind, arguments, "(5, 9)", loss.value_and_gradient(*pair))
            summed = type(loss)(**loss.parameters | {"reduction": "sum"})
            answer = summed.value_and_gradient(*pair, w.astype(dtype))
            add(loss, kind, arguments, "(5, 9)", answer, f", real(w, {kind}), 'sum'")

    distances = ("hellinger", "topsoe", "probsymm", "jeffreys", "sqEuclidean", "euclidean")
    matching = [athena_py.DistanceLoss(distance) for distance in distances]
    for loss in [*matching, athena_py.LeastSquaresLoss(), athena_py.HellingerSurrogateLoss()]:
        add(loss, "real64", "p(:, 1), soft(:, 1)", "(5)", loss.value_and_gradient(p[0], soft[0]))
    for loss, arguments, values in [
        (athena_py.EnergyLoss(), "p(:, 1), p(:, 2), soft(:, :5)", (p[0], p[1], soft[:5])),
        (athena_py.NegativeLogLikelihoodLoss(), "p(:, 1)", (p[0],)),
        (athena_py.MixtureNegativeLogLikelihoodLoss(), "p(:, 1), soft", (p[0], soft)),
        (athena_py.RegularizedMixtureNLLLoss(0.5, 0.25), "p(:, 1), soft", (p[0], soft)),
    ]:
        add(loss, "real64", arguments, "(5)", loss.value_and_gradient(*values))
    every_loss = {name for name in athena_py.losses.__all__ if name.endswith("Loss")}
    assert tried == every_loss - {"BaseLoss", "PointwiseLoss"}

    printed = fortran(f"""
        use, intrinsic :: iso_fortran_env
        use athena_py__loss
        real(real64) :: p(5, 9), soft(5, 9), hard(5, 9), w(9)
        open(10, file="data", access="stream")
        read(10) p, soft, hard, w
        {"".join(text for text, _, _ in calls)}
        end
    """)
    for line, (text, right, kind) in zip(printed.splitlines(), calls, strict=True):
        rounding = 4 * np.finfo(kind.replace("real", "float")).eps
        np.testing.assert_allclose(np.array(line.split(), float), right, rounding, err_msg=text)
