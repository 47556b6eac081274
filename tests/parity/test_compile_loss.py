import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import athena_py
from athena_py import HuberLoss, LinearObjective, parity
from athena_py.parity._components import find_type

pytestmark = pytest.mark.kernels

FAIR = Path(__file__).parents[2] / "examples" / "fair_loss.f90"
KITCHEN = """\
module Kitchen  ! Every way to declare a component
  use, intrinsic :: iso_fortran_env, only: real64
  use athena_py__loss
  use constants, only: half
  implicit none
  type, abstract, extends(base_loss_type) :: parent_type
    real :: lambda = 2, rho = max(1.0, 3.0)  ! real :: commented = 1
  end type
  type, extends(parent_type), public :: &
      Kitchen_Type
    double precision needed
    real(kind=kind(1d0)), dimension(2) :: pair = [1, 2]; integer :: power = 2
    logical :: Halved = .false.
    real(real64), private :: hidden = 0
    character(len=9) :: label = "a, b = 1!"
  contains
    procedure :: evaluate, traits
  end type
contains
  subroutine evaluate(this, predicted, expected, value, slope, curvature)
    class(kitchen_type), intent(in) :: this
    real(real64), intent(in) :: predicted(:), expected(:)
    real(real64), intent(out) :: value(:), slope(:), curvature(:)
    type(huber_loss_type) :: huber
    include "factor.inc"
    huber%gamma = this%needed
    call huber%evaluate(predicted, expected, value, slope, curvature)
    value = factor * value + this%epsilon
    slope = factor * slope
    curvature = factor * curvature
  end subroutine
  pure type(traits_type) function traits(this)
    class(kitchen_type), intent(in) :: this
    traits = traits_type(valid=this%lambda < this%rho, expected_domain=non_negative)
  end function
end module
"""
FACTOR = """\
real(real64) :: factor
factor = (this%lambda + this%rho + sum(this%pair))**this%power * merge(half, 1.0, this%halved)
"""
CONSTANTS = "module constants\n real, parameter :: half = 0.5\nend module\n"


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder / "athena_py"


@pytest.fixture(scope="module")
def Fair():
    return parity.compile_loss(FAIR, "fair_loss_type")


@pytest.fixture(scope="module")
def Kitchen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my code é")
    (folder / "kitchen.f90").write_text(KITCHEN)
    (folder / "factor.inc").write_text(FACTOR)
    return parity.compile_loss([folder / "kitchen.f90", CONSTANTS], "kitchen_type")


class FairInPython(athena_py.PointwiseLoss):
    def evaluate(self, p, y):
        u = abs(np.float64(p) - y) / 2
        return 4 * (u - np.log1p(u)), (np.float64(p) - y) / (1 + u), (1 + u) ** -2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_runs_through_the_shared_loop(Fair, dtype, reduction):
    rng = np.random.default_rng(0)
    (p, y), weights = rng.normal(size=(2, 20011, 3)).astype(dtype), rng.random(20011)
    p[5], weights[5] = np.nan, 0
    loss, right = Fair(c=2, reduction=reduction), FairInPython(reduction)
    for method in ("__call__", "gradient", "hessian"):
        got, wanted = (getattr(each, method)(p, y, weights) for each in (loss, right))
        assert got.dtype == dtype
        np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(dtype).eps, atol=4e-15)
        with threadpool_limits(1, "openmp"):
            assert np.array_equal(got, getattr(loss, method)(p, y, weights))


def test_passes_the_checker(Fair):
    parity.assert_parity(Fair(c=2), FairInPython())
    assert (Fair().symmetric, Fair().smooth, Fair().convex) == (True, True, True)


def test_fits(Fair):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = X @ [1, 2, 3] + rng.standard_cauchy(500)
    got, wanted = (
        np.append(*LinearObjective(X, y, loss).value_and_gradient(np.ones(4)))
        for loss in (Fair(c=2), FairInPython())
    )
    np.testing.assert_allclose(got, wanted, rtol=1e-12)
    for scale in (None, "mad"):
        fit, right = (
            athena_py.fit_linear(X, y, f, scale=scale) for f in (Fair(c=2), FairInPython())
        )
        assert fit.converged
        np.testing.assert_allclose(fit.coef, right.coef, rtol=1e-7)


def test_parameters(Fair):
    loss = Fair()
    assert repr(loss) == "FairLoss(c=1.4, reduction='mean')"
    loss.c = 2
    assert loss([3.0], [1.0]) == pytest.approx(4 * (1 - np.log(2)))
    for value, error in ((-1, ValueError), (np.nan, ValueError), ("2", TypeError)):
        with pytest.raises(error, match=r"\bc\b"):
            loss.c = value
        with pytest.raises(error, match=r"\bc\b"):
            Fair(c=value)
    assert loss.c == 2
    with pytest.raises(TypeError, match="gamma"):
        Fair(gamma=1)


def test_every_kind_of_component(Kitchen):
    assert Kitchen(needed=1).parameters == {
        "lambda_": 2.0,
        "rho_": 3.0,
        "needed": 1.0,
        "pair": (1.0, 2.0),
        "power": 2,
        "Halved": False,
        "epsilon": 1e-10,
        "reduction": "mean",
    }
    loss = Kitchen(needed=0.5, lambda_=4, rho_=5, pair=[0, 1], power=3, Halved=True, epsilon=7)
    assert loss([3.0], [1.0]) == 500 * HuberLoss(0.5)([3.0], [1.0]) + 7
    assert pickle.loads(pickle.dumps(loss)).parameters == loss.parameters
    with pytest.raises(ValueError, match=r"expected\[1\] is -1"):
        loss([0.0, 0.0], [0.0, -1.0])
    with pytest.raises(TypeError, match="needed"):
        Kitchen()
    with pytest.raises(ValueError, match="2 entries"):
        loss.pair = [1]
    with pytest.raises(TypeError, match="power must be an integer"):
        loss.power = 1.5


def test_only_costly_formulas_start_threads_early():
    files = {"a.f90": (FAIR.parents[1] / "benchmarks" / "user_losses.f90").read_text()}
    assert not find_type(files, {}, "huber_arrays_type").costly
    assert find_type(files, {}, "cauchy_arrays_type").costly
    files = {"a.f90": FAIR.read_text().replace("log(", "helper(") + "function helper(x)\nend\n"}
    assert not find_type(files, {}, "fair_loss_type").costly
    files["a.f90"] = files["a.f90"].replace("helper(x)", "helper(x)\nhelper = exp(x)")
    assert find_type(files, {}, "fair_loss_type").costly


def test_pickles_keep_the_class(Fair):
    assert parity.compile_loss(str(FAIR), "FAIR_loss_type") is Fair
    assert pickle.loads(pickle.dumps(Fair)) is Fair
    for duplicate in (copy.deepcopy(Fair(c=2)), pickle.loads(pickle.dumps(Fair(c=2)))):
        assert (type(duplicate), duplicate.c) == (Fair, 2)


def test_joblib_workers(Fair):
    joblib = pytest.importorskip("joblib")
    loss = Fair(c=2)
    with joblib.Parallel(2) as parallel:
        assert parallel([joblib.delayed(loss)([3.0], [1.0])]) == [loss([3.0], [1.0])]


def test_many_fresh_processes_build_once(Fair, tmp_path):
    """They have only the pickle and an empty cache; a later one needs no tools."""
    (tmp_path / "loss").write_bytes(pickle.dumps(Fair(c=2)))
    script = """if True:
        import pickle
        from athena_py.parity import _build
        build = _build._build
        _build._build = lambda *arguments: print("built") or build(*arguments)
        print(pickle.load(open("loss", "rb"))([3.0], [1.0]))
    """

    def start():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-c", script]
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)

    printed = b"".join(child.communicate()[0] for child in [start() for _ in range(4)])
    printed += start().communicate()[0]
    assert sorted(printed.decode().split()) == [str(Fair(c=2)([3.0], [1.0]))] * 5 + ["built"]
    assert len(list((tmp_path / "athena_py").glob("*.so"))) == 1
    assert (tmp_path / "athena_py").stat().st_mode & 0o077 == 0


def test_edited_source_is_rebuilt(Fair, tmp_path):
    (tmp_path / FAIR.name).write_text(FAIR.read_text().replace("1.4_real64", "3"))
    assert parity.compile_loss(tmp_path / FAIR.name, "fair_loss_type")().c == 3
    assert Fair().c == 1.4


def test_compiler_message(tmp_path):
    (tmp_path / "typo.f90").write_text(FAIR.read_text().replace("log(1 + u)", "log(1 + v)"))
    with pytest.raises(
        parity.BuildError, match=r"(?s)typo\.f90:24.*value = this.*no IMPLICIT type"
    ) as error:
        parity.compile_loss(tmp_path / "typo.f90", "fair_loss_type")
    assert len(str(error.value)) < 600


def test_missing_tools(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *arguments, **options: None)
    with pytest.raises(parity.BuildError, match=r"meson and ninja.*athena_py\[all\]"):
        parity.compile_loss(FAIR.read_text() + "! new\n", "fair_loss_type")


@pytest.mark.parametrize(
    ("source", "name", "error", "words"),
    [
        (FAIR, "fare_type", ValueError, "its types: fair_loss_type"),
        (FAIR, "a b", ValueError, "type_name must be"),
        ("absent.f90", "a", FileNotFoundError, "absent.f90"),
        (KITCHEN.replace("hidden = 0", "hidden"), "kitchen_type", TypeError, "must be public"),
        (KITCHEN.replace(", private", ", pointer"), "kitchen_type", TypeError, "nothing could set"),
        (3, "a", TypeError, "source must be"),
        ("module m\ntype t\nend type\nend module\n", "t", TypeError, "must extend base_loss_type"),
    ],
)
def test_bad_arguments(source, name, error, words):
    with pytest.raises(error, match=words):
        parity.compile_loss(source, name)
