#!/usr/bin/env bash
# `tokbin build` as a Slurm job array, with no Ray cluster. See docs/cluster.md.
#
#     sbatch --array=0-31 cluster/slurm-array.sbatch TARGET --from PATH --tokenizer NAME
#
# Submit it with tokbin on PATH. Options given to sbatch replace the ones below.
#SBATCH --job-name=tokbin
#SBATCH --array=0-7
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# The tasks of one submission share the whole build, whatever their ids. So a task that is submitted again by itself
# is share 0 of 1, and does all that is left.
id=${SLURM_ARRAY_TASK_ID:?submit this file with sbatch}
count=$SLURM_ARRAY_TASK_COUNT
share=$((id - SLURM_ARRAY_TASK_MIN))

# With gaps, as in --array=1,3,7, Slurm does not tell a task its place. Each claims the first free share with a link,
# which only one can make, and finds its own link again when it is requeued.
if ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN >= count)); then
    claims=slurm-$SLURM_ARRAY_JOB_ID.shares
    mkdir -p "$claims"
    for ((share = 0; share < count; share++)); do
        ln -sT "$id" "$claims/$share" 2>/dev/null && break
        owner=$(readlink -v "$claims/$share")
        [ "$owner" = "$id" ] && break
    done
fi

echo "array task $id runs share $share/$count on $SLURM_CPUS_ON_NODE CPUs" >&2
# Not every site binds a job to its CPUs, so tokbin is told how many it has.
exec tokbin build --workers "$SLURM_CPUS_ON_NODE" --task "$share/$count" "$@"
