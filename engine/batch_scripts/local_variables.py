"""Gives a script that runs without Slurm the variables that Slurm would set."""

from __future__ import annotations

import getpass
import os
from collections.abc import Mapping

from gpudeck.engine.batch_scripts.directives import Directives
from gpudeck.engine.batch_scripts.request import NodeRequest, gpu_count

# Slurm sets each of these only for a job that gave the option.
_ECHOED = {
    "account": "SLURM_JOB_ACCOUNT",
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "partition": "SLURM_JOB_PARTITION",
    "qos": "SLURM_JOB_QOS",
}
_MEMORY = {"mem-per-cpu": "SLURM_MEM_PER_CPU", "mem-per-gpu": "SLURM_MEM_PER_GPU"}


def job_variables(
    job: int, directives: Directives, request: NodeRequest, devices: str
) -> dict[str, str]:
    """Return the variables of an allocation of one node, which is this machine."""
    host, cpus = os.uname().nodename, request.tasks * (request.cpus_per_task or 1)
    values: dict[str, object] = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME"), host),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), 1),
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), cpus),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        "SLURM_TASKS_PER_NODE": request.tasks,
        "SLURM_SUBMIT_HOST": host,
        "SLURM_CLUSTER_NAME": "local",
        "SLURM_JOB_PARTITION": "local",
        "SLURM_JOB_USER": getpass.getuser(),
        "SLURM_JOB_UID": os.getuid(),
        "SLURM_JOB_GID": os.getgid(),
        **{variable: directives.get(n) for n, variable in _ECHOED.items() if n in directives},
    }
    if request.tasks > 1 or any(name in directives for name in ("ntasks", "ntasks-per-node")):
        values.update(SLURM_NTASKS=request.tasks, SLURM_NPROCS=request.tasks)
    if "ntasks-per-node" in directives:
        values["SLURM_NTASKS_PER_NODE"] = request.tasks
    if request.cpus_per_task:
        values["SLURM_CPUS_PER_TASK"] = request.cpus_per_task
    if request.memory:
        name = next((name for name in _MEMORY if name in directives), "mem")
        shares = {"mem-per-cpu": cpus, "mem-per-gpu": request.gpus}.get(name) or 1
        values[_MEMORY.get(name, "SLURM_MEM_PER_NODE")] = (request.memory >> 20) // shares
    if request.gpus:
        values.update(SLURM_GPUS_ON_NODE=request.gpus, SLURM_JOB_GPUS=devices)
        for name in ("gpus", "gpus-per-node"):
            if gpu_count(name, directives.get(name)):
                values[f"SLURM_{name.upper().replace('-', '_')}"] = request.gpus
    return {name: str(value) for name, value in values.items()}


def exported(value: str) -> Mapping[str, str]:
    """Return the variables that a value of `--export` sets, as in `ALL,SEED=3`."""
    pairs = (entry.partition("=") for entry in value.split(","))
    return {name: assigned.strip("'\"") for name, equals, assigned in pairs if name and equals}
