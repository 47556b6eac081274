"""Building users' sources, and the files for code that is built elsewhere."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from athena_py import HuberLoss, parity

WRAPPER = """\
subroutine wrapped(elements, samples, predicted, expected, value, gradient)
  use legacy, only: squares
  integer, intent(in) :: elements, samples
  real, intent(in) :: predicted(elements, samples), expected(elements, samples)
  real, intent(out) :: value, gradient(elements, samples)
  real, external :: two
  value = squares(predicted - expected) / size(predicted)
  gradient = two() * (predicted - expected) / size(predicted)
end subroutine
"""
LEGACY = """\
module legacy
contains
  real function squares(r)
    real, intent(in) :: r(:, :)
    include "squares.inc"
  end function
end module
"""
IN_MODULE = """\
module mine
contains
  pure subroutine candidate(m, n, p, y, v, g)
    integer, intent(in) :: m, n
    real, intent(in) :: p(:, :), y(:, :)
    real, intent(out) :: v, g(:, :)
    v = sum((p - y)**2) / (m * n)
    g = 2 * (p - y) / (m * n)
  end subroutine
end module
"""
FIXED_FORM = """\
C     Mean squared error
      SUBROUTINE CANDIDATE(M, N, P, Y,
     &                     V, G)
      REAL P(M*N), Y(M*N), G(M*N)
      V = 0
      DO 10 I = 1, M*N
      V = V + (P(I) - Y(I))**2 / (M*N)
   10 G(I) = 2 * (P(I) - Y(I)) / (M*N)
      END
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def test_sources_in_any_order_with_flags_and_a_library():
    write("my code/squares.inc", "squares = sum(r**2)\n")
    write("lib/two.f90", "double precision function two()\n two = 2\nend\n")
    subprocess.run(
        ["gfortran", "-shared", "-fPIC", "lib/two.f90", "-o", "lib/libtwo.so"], check=True
    )
    candidate = parity.FortranCandidate(
        [write("wrapper.f90", WRAPPER), write("my code/legacy.f90", LEGACY)],
        "wrapped",
        flags=["-fdefault-real-8"],
        libraries=["-Llib", "two"],
    )
    assert parity.assert_parity(candidate, "mse").precisions == ("float64",)
    value, gradient = candidate([1, 2], [0, 0])
    assert (value, gradient.tolist()) == (2.5, [1, 2])
    assert parity.compare(candidate, parity.upstream_loss("mse")).causes == ["constant factor"]
    assert not list(Path().rglob("*.mod"))


def test_subroutine_in_a_module_given_by_path():
    assert parity.assert_parity(write("mine.f90", IN_MODULE), "mse").precisions == ("float32",)


def test_fixed_form_under_lenient_flags():
    candidate = parity.FortranCandidate(write("old.f", FIXED_FORM), flags="-std=legacy -w")
    assert parity.assert_parity(candidate, "mse").precisions == ("float32",)
    with pytest.raises(ValueError, match="takes real32"):
        parity.compare(candidate, "mse", precision="float64")


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        (IN_MODULE.replace("2 * (p", "2 * ((p"), parity.BuildError, r"bad\.f90:8"),
        ("subroutine candidate(p, y)\nend\n", parity.BuildError, "must have this form"),
        ("subroutine other()\nend\n", ValueError, "no source has a subroutine candidate"),
        (WRAPPER.replace("wrapped", "candidate"), parity.BuildError, "legacy.mod"),
    ],
)
def test_bad_source(text, error, words):
    with pytest.raises(error, match=words):
        parity.FortranCandidate(write("bad.f90", text))


def test_missing_source():
    with pytest.raises(FileNotFoundError, match=r"absent\.f90"):
        parity.FortranCandidate("absent.f90")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Cases for Huber's loss, and a function that runs them in a program built by hand."""
    folder = tmp_path_factory.mktemp("elsewhere")
    module = parity.export_cases(folder / "cases.txt", HuberLoss(0.7))
    (folder / "main.f90").write_text(
        "use athena_py__cases\nexternal candidate\n"
        "call run_cases32(candidate, 'cases.txt', 'results.txt')\nend\n"
    )
    planted = Path(__file__).with_name("planted.F90")
    subprocess.run(["gfortran", "-std=f2008", "-c", module], cwd=folder, check=True)
    command = ["gfortran", "-DBYTES=4", "-fcheck=all", module, planted, "main.f90"]
    subprocess.run(command, cwd=folder, check=True)

    def run(bug=""):
        subprocess.run("./a.out", cwd=folder, env={"LOSS": "huber", "BUG": bug}, check=True)
        return folder / "cases.txt", folder / "results.txt"

    return run


@pytest.mark.parametrize(
    ("bug", "causes"), [("", []), ("sum", ["sum against mean"]), ("stop", ["stop"])]
)
def test_results_from_elsewhere(elsewhere, bug, causes):
    report = parity.check_results(*elsewhere(bug), HuberLoss(0.7))
    assert (report.causes, report.precisions) == (causes, ("float32",))


def test_case_file_holds_the_right_answers(elsewhere):
    header, case, *numbers = elsewhere()[0].read_text().splitlines()[:6]
    assert header.split()[:2] == ["athena_py-cases", "1"]
    assert case == "ordinary 32 1 1"
    p, y, value, gradient = np.array(numbers, float)[:, None]
    assert (value, gradient) == HuberLoss(0.7).value_and_gradient(p, y)


def test_files_that_do_not_belong_are_refused(elsewhere):
    cases, results = elsewhere()
    loss = HuberLoss(0.7)
    with pytest.raises(ValueError, match="another reference"):
        parity.check_results(cases, results, "huber")
    with pytest.raises(ValueError, match="not a file of parity cases"):
        parity.check_results(results, cases, loss)
    parity.export_cases("other.txt", loss, seed=1)
    with pytest.raises(ValueError, match="results of another file"):
        parity.check_results("other.txt", results, loss)
    newer = write("newer.txt", results.read_text().replace("results 1", "results 2"))
    with pytest.raises(ValueError, match="format version 2"):
        parity.check_results(cases, newer, loss)
    with pytest.raises(ValueError, match="damaged"):
        parity.check_results(write("cut.txt", cases.read_text()[:5000]), results, loss)
    cut = write("cut.txt", results.read_text()[:-10])
    assert parity.check_results(cases, cut, loss).causes == ["stop"]
