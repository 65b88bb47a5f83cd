"""Runs in a step of a user's job, on its node: measures it, reads its stacks, or joins it."""

from __future__ import annotations

import json
import os
import sys

from gpudeck.common.memory import read_counters, system_memory
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.joining import ATTACHED, visit


def main() -> None:
    action, *arguments = sys.argv[1:]
    if action == "measure":
        print(json.dumps(_measure()))
        return
    token, *command = arguments
    if action == processes.STACK_READER:
        _print_stacks(token)
        return
    pids = _job_processes()
    marked = [pid for pid in pids if token and processes.token_of(pid) == token]
    # With cgroups, each step numbers its GPUs afresh. A point of a pack has only some of them.
    own = {k: v for k, v in os.environ.items() if k == "CUDA_VISIBLE_DEVICES" and not marked}
    command, cwd, environment = visit(marked or pids, command, own)
    try:
        os.chdir(cwd)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"gpudeck: Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        sys.exit(127)


def _job_processes() -> list[int]:
    """List the job's processes on this node, apart from Slurm's own and other visitors."""
    job, found = os.environ["SLURM_JOB_ID"], []
    for pid in processes.all_pids():
        if pid != os.getpid() and processes.variable_of(pid, "SLURM_JOB_ID") == job:
            process = processes.read_process(pid)
            if process and process.name not in ("srun", "slurmstepd"):
                found += [] if processes.variable_of(pid, ATTACHED) else [pid]
    return found


def _print_stacks(token: str) -> None:
    """Print the stacks of the job's processes, or only of those that have this token."""
    from gpudeck.engine.probes.stacks import job_processes, stacks_of

    pids = [] if token else _job_processes()
    roots = [pid for pid in pids if __name__ not in processes.command_of(pid)]  # not other steps
    stacks = [stack.to_json() for stack in stacks_of(job_processes(roots, token))]
    print(processes.STACK_READER + json.dumps(stacks))


def _measure() -> dict[str, object]:
    """Return the job's memory, and its GPUs as a supervisor would report them."""
    from gpudeck.engine.probes.gpus import GpuProbe
    from gpudeck.engine.scheduling.visibility import allocated_gpus

    job, pids = int(os.environ["SLURM_JOB_ID"]), set(_job_processes())
    files = (f"/proc/{pid}/smaps_rollup" for pid in pids)
    sizes = (read_counters(file, "Pss").get("Pss", 0) * 1024 for file in files)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    probe = GpuProbe()
    report = probe.sample()
    probe.close()
    gpus, allocated = [], allocated_gpus(visible, report.gpus)
    for gpu in report.gpus:
        listed = tuple(
            each._replace(job=job, command=os.path.basename("".join(command[:1])))
            if each.pid in pids
            else each
            for each in gpu.processes
            for command in [processes.command_of(each.pid)]
        )
        if gpu in allocated or any(each.job for each in listed):
            gpus.append(gpu._replace(processes=listed, jobs=(job,)))
    return {
        "host": os.environ.get("SLURMD_NODENAME"),
        "memory": system_memory(),
        "gpus": report._replace(gpus=tuple(gpus)).to_json(),
        "job_memory": sum(sizes),
    }
