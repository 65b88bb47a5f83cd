"""Works out the files to which Slurm sends a batch job's output and errors."""

from __future__ import annotations

import getpass
import os
import re

from gpudeck.engine.targets.slurm.queries import SlurmJob

_NO_TASK = 4294967294  # what %a gives outside an array
_WIDEST = 10


def output_file(job: SlurmJob) -> str:
    """Return a job's output file, or "" if it has none, as under salloc or srun."""
    return _file(job, job.output) if job.batch else ""


def error_file(job: SlurmJob) -> str:
    """Return the file for a job's errors, or "" if they go with its output."""
    return _file(job, job.error) if job.batch and job.error else ""


def _file(job: SlurmJob, pattern: str) -> str:
    usual = os.path.join(job.cwd, "slurm-%A_%a.out" if "_" in job.id else "slurm-%j.out")
    # Before 24.05, squeue gives a task's default as if it were a single job's.
    if not pattern or pattern == f"{job.cwd}/slurm-{job.number}.out":
        pattern = usual
    if pattern.lower() in ("none", os.devnull):
        return ""
    name = pattern.removeprefix(f"{job.cwd}/")  # Slurm fills in no symbol of the folder's name
    if "\\" in name:
        return os.path.join(job.cwd, re.sub(r"\\(.?)", r"\1", name))
    paths = [os.path.join(job.cwd, _filled(name, job, host)) for host in _hosts(job, name)]
    return next(filter(os.path.exists, paths), paths[0]) if len(paths) > 1 else paths[0]


def _hosts(job: SlurmJob, pattern: str) -> list[str]:
    """List what %N may stand for. It is the first node's host name, which Slurm does not tell."""
    node = job.host or first_node(job.nodes)
    if not re.search(r"%\d*N", pattern):
        return [node]
    import glob

    before, *between, after = os.path.join(job.cwd, _filled(pattern, job, "\0")).split("\0")
    if not re.search(r"%\d*[jJ]|%\d*A.*%\d*a", pattern):  # another job's file could match
        return [node, node.partition(".")[0]]
    found = glob.glob("*".join(map(glob.escape, (before, *between, after))))
    host = "([^/]+)" + "".join(re.escape(part) + r"\1" for part in between)
    matches = (re.fullmatch(re.escape(before) + host + re.escape(after), path) for path in found)
    return [node, *sorted(match[1] for match in matches if match)]


def _filled(pattern: str, job: SlurmJob, host: str) -> str:
    array, _, task = job.id.partition("_")
    index = int(task or _NO_TASK)
    numbers = {"j": job.number, "J": job.number, "A": int(array), "a": index, "b": index % 10}
    numbers.update(n=0, t=0, r=job.restarts)
    texts = {"x": job.name, "N": host, "s": "batch", "%": "%"}

    def fill(found: re.Match[str]) -> str:
        if found[2] in numbers:
            return str(numbers[found[2]]).zfill(min(int(found[1] or 0), _WIDEST))
        return getpass.getuser() if found[2] == "u" else texts.get(found[2], found[0])

    return re.sub(r"%(\d{0,9})(.)", fill, pattern)


def first_node(nodes: str) -> str:
    """Return the first of a list of nodes such as `gpu[07-09,12],big1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
