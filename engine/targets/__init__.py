"""Runs attempts on each kind of target: this machine, or a Slurm cluster."""
