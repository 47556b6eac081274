"""Instruction sets, threads, forks and what the import loads; each in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import athena_py
from athena_py import _native


def python(*arguments, **environment):
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )


def printed(code, **environment):
    result = python("-c", code, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("isa", [isa for isa in _native.available_isas if isa != _native.isa])
def test_the_kernels_on_another_instruction_set(isa):
    assert f"set: {isa}" in printed("import athena_py; athena_py.show_config()", ATHENA_PY_ISA=isa)
    result = python(
        "-m", "pytest", "-qx", "-m", "kernels", Path(__file__).parent, ATHENA_PY_ISA=isa
    )
    assert result.returncode == 0, result.stdout


def test_an_unknown_instruction_set_is_refused():
    assert "can run only" in python("-c", "import athena_py", ATHENA_PY_ISA="sse9").stderr


def test_import_loads_only_numpy():
    loaded = set(printed("import sys, athena_py; print(*sys.modules)").split())
    assert not loaded & {"scipy", "sklearn", "matplotlib", "pyarrow", "mpi4py", "pandas"}


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_threads_follow_the_environment_and_small_calls_start_none():
    code = """
import os, numpy as np, athena_py
before = len(os.listdir("/proc/self/task"))
for n in 2000, 100_000:
    athena_py.BCELoss()(np.ones(n), np.ones(n))
    print(len(os.listdir("/proc/self/task")) - before)
"""
    extra = "0" if athena_py.get_config()["OpenMP"] == "not built in" else "2"
    assert printed(code, OMP_NUM_THREADS="3").split() == ["0", extra]


def test_a_forked_child_works():
    code = """
import multiprocessing, numpy as np, athena_py, threadpoolctl
def large(threads):
    with threadpoolctl.threadpool_limits(threads):
        return float(athena_py.MSELoss()(np.ones(200_000), np.zeros(200_000)))
large(2)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(large, [None, 2]).get(60), large(2))
"""
    assert printed(code, OMP_NUM_THREADS="2").strip() == "[1.0, 1.0] 1.0"


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's map of memory")
@pytest.mark.parametrize("isa", _native.available_isas)
def test_the_stack_stays_not_executable(isa):
    maps = printed("import athena_py; print(open('/proc/self/maps').read())", ATHENA_PY_ISA=isa)
    [stack] = (line for line in maps.splitlines() if line.endswith("[stack]"))
    assert stack.split()[1] == "rw-p"
