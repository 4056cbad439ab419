#!/bin/sh
# sbatch --nodes=16 --gpus-per-node=8 nightly.sbatch [SCENARIO [OPTIONS...]]
# With no arguments it runs nightly.yaml on the job's nodes, which must be among that file's hosts.
# A scenario without `nodes` runs on all of the job's nodes. The job's exit code is the run's.
#SBATCH --job-name=orchestrate
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --time=01:00:00
#SBATCH --signal=B:TERM@120
[ $# -gt 0 ] || set -- nightly.yaml --nodes "$SLURM_JOB_NODELIST"
exec orchestrate run "$@"
