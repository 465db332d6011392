#!/usr/bin/env bash
# `tokbin build` on a Ray cluster that lasts as long as one Slurm job. See docs/cluster.md.
#
#     sbatch --nodes=4 --cpus-per-task=32 cluster/slurm-ray.sbatch TARGET --from PATH --tokenizer NAME
#
# Submit it with tokbin and ray on PATH. Options given to sbatch replace the ones below.
#SBATCH --job-name=tokbin-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
others=$((${SLURM_JOB_NUM_NODES:?submit this file with sbatch} - 1))

# Other users share the nodes and their network. The token is this job's alone, and is on no command line.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# Left to itself, Ray takes the whole node's CPUs, 30% of its memory, and ports that another job may hold.
# Port 0 is any free one. SLURM_CPUS_ON_NODE is read on each node, since it may differ between them.
# shellcheck disable=SC2016
start='exec ray start --block --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus=0 --object-store-memory=268435456 \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 --disable-usage-stats "$@" >/dev/null'

# Only this script's own children are ended: `ray stop` would end the user's other jobs on the node too.
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait' EXIT

logs=$(mktemp -d /tmp/ray-XXXXXX)  # not in TMPDIR, which may be too long for a socket's path
# Ray's client server can be neither turned off nor given port 0.
free=$(python3 -c 'import socket; s = socket.socket(); s.bind(("", 0)); print(s.getsockname()[1])')
bash -c "$start" ray --head --port=0 --ray-client-server-port="$free" --include-dashboard=false --temp-dir="$logs" &
until [ -s "$logs/ray_current_cluster" ]; do
    if ! kill -0 $! 2>/dev/null || ((SECONDS > 300)); then
        echo "Ray's head did not start; its logs are in $logs on $SLURMD_NODENAME" >&2
        exit 1
    fi
    sleep 0.5
done
address=$(<"$logs/ray_current_cluster")
echo "Ray's head is at $address with $SLURM_CPUS_ON_NODE CPUs; its logs are in $logs on $SLURMD_NODENAME" >&2

# One Ray on each other node, with all of the job's CPUs there. The build takes them in as they join, and outlives any.
if ((others)); then
    unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
    srun --nodes="$others" --ntasks="$others" --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" --cpu-bind=none \
        --export=ALL --no-kill --kill-on-bad-exit=0 --wait=0 bash -c "$start" ray --address="$address" &
fi

tokbin build --address "$address" "$@"
