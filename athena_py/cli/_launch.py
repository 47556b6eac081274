"""Whether mpiexec or srun started this process. Otherwise MPI is never loaded."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from athena_py._extras import needs_extra
from athena_py._ranks import Ranks

# Each launcher's variables for rank and size. SLURM comes last, since mpiexec may run inside it.
# SLURM_NTASKS would not do: a batch script has it even for a command that srun did not start.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def _place() -> tuple[int, int | None]:
    """This process's rank, and the number of ranks if the launcher tells it."""
    if os.environ.get("ATHENA_PY_NO_MPI"):
        return 0, 1
    for rank, size in _LAUNCHERS:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    if "PMIX_RANK" in os.environ:
        return int(os.environ["PMIX_RANK"]), None
    return 0, 1


def world() -> Any:
    """The communicator of all ranks, or None for a lone process."""
    _, size = _place()
    if size == 1:
        return None
    with needs_extra("mpi"):
        from mpi4py import MPI
    if size not in (None, MPI.COMM_WORLD.size):
        raise RuntimeError(
            f"the launcher started {size} ranks, but MPI sees {MPI.COMM_WORLD.size}; use the "
            "mpiexec of the library that mpi4py loads, or the right srun --mpi=..."
        )
    return MPI.COMM_WORLD


def require_one_job(ranks: Ranks, arguments: Sequence[str]) -> None:
    """Tasks that were meant to be separate jobs would mix their rows into one wrong answer."""
    with ranks.together():
        job = [os.getcwd(), *arguments]
        differ = ranks.sum(job != ranks.broadcast(job))
    if differ:
        raise ValueError(
            "the ranks have different arguments or working folders; "
            "set ATHENA_PY_NO_MPI=1 to run each as a job of its own"
        )


@contextmanager
def first_rank_speaks() -> Iterator[None]:
    """Silence the other ranks, where MPI is not there to tell them apart."""
    if _place()[0] == 0:
        yield
    else:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
