"""Fills in Slurm's patterns for the names of output files, such as `slurm-%j.out`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from gpudeck.engine.batch_scripts.directives import Directives

_NO_TASK = "4294967294"  # what `%a` gives outside an array


def file_name(pattern: str, variables: Mapping[str, str]) -> str:
    """Return the name that a pattern gives, for the script or task that has these variables."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    numbers = {
        "j": job,
        "J": f"{job}.{step}" if step else job,
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": variables.get("SLURM_ARRAY_TASK_ID", _NO_TASK),
        "b": variables.get("SLURM_ARRAY_TASK_ID", _NO_TASK)[-1],
        "n": "0",
        "t": variables["SLURM_PROCID"],
    }
    words = {"x": "SLURM_JOB_NAME", "u": "SLURM_JOB_USER", "N": "SLURMD_NODENAME"}
    texts = {"%": "%", "s": step or "batch", **{k: variables[v] for k, v in words.items()}}

    def fill(found: re.Match[str]) -> str:
        if found[2] in numbers:
            return numbers[found[2]].zfill(min(int(found[1] or 0), 10))
        return texts.get(found[2], found[0])

    return re.sub(r"%(\d{0,9})(.)", fill, pattern)


def open_output(path: str, *, append: bool, umask: int) -> int:
    """Open an output file, making its folder as newer versions of Slurm do."""
    previous = os.umask(umask)
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
        return os.open(path, flags, 0o666)
    finally:
        os.umask(previous)


def output_patterns(directives: Directives) -> tuple[str, str]:
    """Return the patterns that name a script's standard output and standard error."""
    usual = "slurm-%A_%a.out" if "array" in directives else "slurm-%j.out"
    output = directives.get("output") or usual
    names = output, directives.get("error") or output
    first, second = (os.devnull if name.lower() == "none" else name for name in names)
    return first, second
