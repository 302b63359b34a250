#!/usr/bin/env bash
# Sweeps one shard of a profile in each task of a Slurm array:
#
#   sweep=$(sbatch --parsable --array=0-7 --gpus=1 sweep.sbatch app.toml logs --timing gpu)
#   sbatch --dependency="afterok:$sweep" --cpus-per-task=8 \
#     --wrap 'kernelpack build app.toml --log logs/*.log --require measured -o app.kpack'
#
# The folder of logs must be one that all nodes share. Arguments after it go to `kernelpack sweep`. A task that is
# preempted, or submitted again, goes on where its log stops. KERNELPACK names the program if it is not on the path.
#
#SBATCH --job-name=kernelpack-sweep
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [ $# -lt 2 ] || [ -z "${SLURM_ARRAY_TASK_ID:-}" ]; then
  echo "usage: sbatch --array=0-LAST sweep.sbatch PROFILE FOLDER [OPTION]..." >&2
  exit 2
fi
profile=$1 folder=$2
shift 2

# To submit only some tasks again, give the number of shards of the whole: SHARDS=8 sbatch --array=2,5 ...
if [ -z "${SHARDS:-}" ] && [ "$SLURM_ARRAY_TASK_COUNT" -ne $((SLURM_ARRAY_TASK_MAX + 1)) ]; then
  echo "error: number the tasks from 0 without gaps, or set SHARDS" >&2
  exit 2
fi
shard=$SLURM_ARRAY_TASK_ID
exec "${KERNELPACK:-kernelpack}" sweep "$profile" --shard "$shard/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
  --log "$folder/shard-$shard.log" "$@"
