#!/bin/bash
#SBATCH --job-name=fit
#SBATCH --gres=gpu:1
#SBATCH --time=10:00
#SBATCH --output=fit-%j.out
srun python train.py "$@"
