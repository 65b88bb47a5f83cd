"""Runs a command inside a running job's allocation, as a step beside the job's own."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.model.stack import Stack
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.probes.joining import Visit
from gpudeck.engine.probes.processes import STACK_READER
from gpudeck.engine.probes.stacks import each_once
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.client import SlurmError, call, client_variables
from gpudeck.engine.targets.slurm.queries import SlurmJob

ON_NODE = "gpudeck.engine.targets.slurm.on_node"
PATIENCE = 10  # seconds to wait for the step to be granted
_STACKS_TIMEOUT = 40.0
# They describe an allocation that our own shell may be in, or would change the step.
_NOT_OURS = ("SLURM_", "SLURMD_", "SRUN_", "CUDA_VISIBLE_DEVICES")


def allocation_of(found: FoundJob) -> SlurmJob:
    """Ask Slurm for the number and the first node of a job that runs. A packed one has its own."""
    record = found.record
    name = (record.attempt.remote_id or "").partition(".")[0]
    try:
        answer = call([*queries.squeue_command(), f"--jobs={name}"], os.environ, timeout=20)
    except SlurmError as error:
        raise UserError(f"Slurm does not tell where job {name} runs: {error}.") from None
    jobs = queries.parse_squeue(answer).values()
    job = next((job for job in jobs if name in (job.id, str(job.number))), None)
    if job is None or job.state != "RUNNING":
        raise UserError(f"Slurm's job {name} is {job.state.lower() if job else 'over'}.")
    if record.remote and record.remote.packed:
        node = read_json(AttemptFolder.latest(found.deck, record).file("node"))
        return job._replace(host=node["host"]) if node else job
    return job


def run_inside(
    job: SlurmJob, command: Sequence[str], timeout: float, *, every_node: bool = False
) -> str:
    """Run a command on a job's first node, or on each with labels, and return its output."""
    srun = [*_srun(job, job.node_count), "--label"] if every_node else _srun(job)
    try:
        return call([*srun, "--input=none", *command], _environment(), timeout=timeout)
    except SlurmError as error:
        raise UserError(f"Slurm cannot run a step in job {job.id}: {error}.") from None


def stacks_inside(job: SlurmJob, token: str = "") -> list[Stack]:
    """Read the stacks on each of a job's nodes; with `token`, only those of our own attempt."""
    command = module_command(ON_NODE, STACK_READER, token)
    lines = run_inside(job, command, _STACKS_TIMEOUT, every_node=True).splitlines()
    by_node: dict[str, str] = defaultdict(str)
    for node, _, text in (line.partition(": ") for line in lines):
        by_node[node] += text  # srun cuts a long line into pieces, and labels each
    stacks: list[Stack] = []
    for text in by_node.values():
        if found := text.partition(STACK_READER)[2]:  # a site's prolog may print too
            stacks += map(Stack.from_json, json.JSONDecoder().raw_decode(found)[0])
    return each_once(stacks)


def attach(job: SlurmJob, token: str, command: Sequence[str]) -> Visit:
    """Return how to run a command in the job's folder and environment, on its node.

    `token` marks the processes of our own job, where several share the allocation.
    """
    terminal = ["--pty"] if sys.stdin.isatty() and sys.stdout.isatty() else []
    inside = module_command(ON_NODE, "attach", token, *command)
    return Visit([*_srun(job), *terminal, *inside], "/", _environment())


def can_overlap() -> bool:
    """Say whether this site's srun has the flag, without which a step waits for the job's own."""
    try:
        return bool(re.search(r"--overlap\b", call(["srun", "--help"], os.environ, timeout=20)))
    except SlurmError:
        return False


def _srun(job: SlurmJob, nodes: int = 1) -> list[str]:
    place = [f"--nodelist={job.host}"] if job.host and job.node_count > nodes else []
    return [
        *("srun", f"--jobid={job.number}", "--overlap", f"--immediate={PATIENCE}", "--quiet"),
        *(f"--nodes={nodes}", f"--ntasks={nodes}", *place, "--mem=0", "--mpi=none"),
        *("--job-name=gpudeck", f"--chdir={job.cwd or '/'}", "--export=ALL"),
    ]


def _environment() -> dict[str, str]:
    kept = client_variables(os.environ)
    return {k: v for k, v in os.environ.items() if k in kept or not k.startswith(_NOT_OURS)}
