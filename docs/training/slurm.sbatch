#!/bin/bash
# sbatch docs/training/slurm.sbatch planner/qwen2.5-7b-lora --output /shared/runs/planner
#
# Two minutes before the time limit SLURM sends SIGTERM, and Headway saves. A requeued or resubmitted job resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue

MAIN_HOST=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MAIN_HOST
# PyTorch's launcher would otherwise kill the workers 30 seconds after the signal, perhaps in the middle of saving.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=115

# The single quotes leave SLURM_NODEID for each node to fill in.
srun --kill-on-bad-exit --wait=120 bash -c 'exec accelerate launch --config_file recipes/accelerate/multi-node.yaml \
  --num_machines "$SLURM_NNODES" --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$MAIN_HOST" -m headway.train "$@"' -- "$@"
