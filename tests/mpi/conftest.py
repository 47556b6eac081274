"""Real MPI ranks, which talk through shared memory and open no port."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig

import pytest

# MPICH's usual launcher listens on every interface; this one only forks.
LAUNCHER = "mpiexec.gforker"
SETTINGS = {
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "UCX_TLS": "self,sm",
    # With more ranks than cores, a rank that waits must let the others run.
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "100",
}


@pytest.fixture(scope="session")
def mpiexec():
    """Run Python with these arguments on some ranks, or with no launcher for 0. A hang fails."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    launcher = shutil.which(LAUNCHER, path=path)
    assert launcher, "these tests need the mpich package, from the test dependency group"
    library = os.path.join(os.path.dirname(launcher), os.pardir, "lib")

    def mpiexec(ranks, *arguments, **variables):
        environment = os.environ | SETTINGS | {"MPI4PY_LIBMPI": library} | variables
        with subprocess.Popen(
            [launcher, "-n", str(ranks)] * bool(ranks)
            + [sys.executable, "-P", *map(str, arguments)],
            env={name: value for name, value in environment.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(timeout=120)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    return mpiexec
