"""The user's plain Slurm jobs: those that gpudeck did not submit."""
