#!/bin/bash
#SBATCH --job-name=athena-fit
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# A robust fit of the last column of a set of .npy files on the others:
#
#     sbatch fit.slurm data/part-*.npy
#
# Match the ranks to a node's sockets, and the CPUs to a socket's cores. If the job is preempted or
# runs out of time, submit it again, with any number of nodes: it resumes from its checkpoint.
set -euo pipefail

# Load your site's MPI module and activate the environment that has athena_py[cli,mpi] here.

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# `srun --mpi=list` shows the choices, if your site's default does not suit the MPI library.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
    athena-py fit "$@" --target -1 --checkpoint checkpoint.json --out fit.json
