"""Builds our squeue, sacct and sinfo commands, and parses their output from Slurm 20.11 on.

`--json` is no use: older versions lack it, and 22.05's ignores the filters.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudeck.engine.model.cluster import Stock

# Names, paths and comments may hold any ordinary character, newlines too.
FIELD, RECORD = "\x1f", "\x1e"
OVER = frozenset(
    ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL")
) | {"PREEMPTED", "DEADLINE", "REVOKED", "LAUNCH_FAILED"}
_OUT_OF_SERVICE = ("drain", "down", "fail", "maint", "inval", "future", "unknown", "reserved")
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::([^:,=]*?))??[:=](\d+)(?=,|$)")


class SlurmJob(NamedTuple):
    """Holds what squeue or sacct says of one job."""

    id: str  # `12`, or `12_3` for a task of an array
    state: str
    reason: str = ""
    exit_code: int | None = None
    signal: int | None = None
    number: int = 0  # Slurm's own id, which an array's task gets only when it starts
    submitted_at: float | None = None
    started_at: float | None = None  # expected, for a pending job
    ended_at: float | None = None
    nodes: str = ""
    partition: str = ""
    gpus: int = 0  # per node
    output: str = ""
    cwd: str = ""
    comment: str = ""
    command: str = ""
    name: str = ""


def _format(fields: str) -> str:
    return ",".join(f"{name}:{FIELD}" for name in fields.split()) + RECORD


def _records(output: str, width: int) -> Iterator[list[str]]:
    for record in output.split(RECORD):
        fields = ["" if f in ("(null)", "N/A") else f for f in record.lstrip("\n").split(FIELD)]
        if len(fields) == width + 1:
            yield fields[:width]


def squeue_command() -> list[str]:
    fields = (
        "JobID ArrayJobID ArrayTaskID State Reason exit_code SubmitTime StartTime EndTime"
        " NodeList Partition tres-per-node STDOUT WorkDir Comment Command Name"
    )
    scope = ["--all", "--array", "--states=all", f"--user={os.getuid()}"]
    return ["squeue", "--noheader", *scope, f"--Format={_format(fields)}"]


def parse_squeue(output: str) -> dict[str, SlurmJob]:
    jobs = {}
    for number, array, task, state, reason, status, *rest in _records(output, 17):
        submitted, started, ended, nodes, partition, gres, *texts = rest
        job = f"{array}_{task}" if task.isdecimal() else number
        exit_code, signal = _exit_status(status)
        jobs[job] = SlurmJob(job, state, reason, exit_code, signal)._replace(
            number=int(number) if number.isdecimal() else 0,
            submitted_at=_time(submitted),
            started_at=_time(started),
            ended_at=_time(ended),
            nodes=nodes,
            partition=partition,
            gpus=sum(_gpus(gres).values()),
            **dict(zip(("output", "cwd", "comment", "command", "name"), texts, strict=True)),  # type: ignore[arg-type]
        )
    return jobs


def sacct_command(ids: Iterable[str]) -> list[str]:
    jobs = ",".join(sorted({job.partition("_")[0] for job in ids}))
    fields = "--format=JobID,State,ExitCode,End"
    return ["sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={jobs}", fields]


def parse_sacct(output: str) -> dict[str, SlurmJob]:
    jobs = {}
    for line in output.splitlines():
        if len(fields := line.split("|")) == 4 and fields[1]:
            state = fields[1].split()[0].rstrip("+")  # as in "CANCELLED by 1041"
            for job in _tasks(fields[0]):
                found = SlurmJob(job, state, "", *_exit_status(fields[2]))
                jobs[job] = found._replace(ended_at=_time(fields[3]))
    return jobs


def sinfo_command() -> list[str]:
    fields = _format("NodeList Partition StateLong Gres GresUsed Reason")
    return ["sinfo", "--noheader", "--Node", f"--Format={fields}"]


def parse_sinfo(output: str) -> tuple[Stock, ...]:
    stock = []
    for node, partition, state, gres, gres_used, reason in _records(output, 6):
        closed = state.endswith(("*", "$")) or any(word in state for word in _OUT_OF_SERVICE)
        note = state.rstrip("*~#!%$@^-") + (f": {reason}" if reason not in ("", "none") else "")
        present, in_use = _gpus(gres), _gpus(gres_used)
        for kind, total in present.items():
            used = min(total, sum(in_use.values()) if len(present) == 1 else in_use.get(kind, 0))
            counts = (0, used, total - used) if closed else (total - used, used, 0)
            stock.append(
                Stock(partition.rstrip("*"), node, kind, *counts, note if closed else None)
            )
    return tuple(sorted(stock, key=lambda entry: entry.partition))


def _gpus(gres: str) -> dict[str, int]:
    """Count GPUs by type, from the likes of `gpu:a100:4(S:0-1),gpu:2` and `gres/gpu=2`."""
    counts: dict[str, int] = {}
    for kind, count in _GPUS.findall(re.sub(r"\([^)]*\)", "", gres)):
        counts[kind] = counts.get(kind, 0) + int(count)
    return counts


def _exit_status(text: str) -> tuple[int | None, int | None]:
    """Return the exit code and signal in a raw wait status, or in `code:signal`."""
    if re.fullmatch(r"\d+:\d+", text):
        code, signal = map(int, text.split(":"))
    elif text.isdecimal() and int(text) < 1 << 16:
        code, signal = int(text) >> 8, int(text) & 0x7F
    else:
        return None, None
    return (code, None) if not signal else (None, signal if signal <= 64 else None)


def _tasks(job: str) -> list[str]:
    """List the ids in `12_[3-5,8%2]`, as sacct writes the tasks that never started."""
    if not (found := re.fullmatch(r"(\d+)_\[([\d,-]+)(%\d+)?\]", job)):
        return [job]
    spans = [[int(n) for n in part.split("-") if n] for part in found[2].split(",") if part]
    return [f"{found[1]}_{task}" for span in spans for task in range(span[0], span[-1] + 1)]


def _time(text: str) -> float | None:
    return float(text) if text.isdecimal() and int(text) else None
