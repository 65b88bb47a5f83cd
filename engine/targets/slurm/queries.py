"""Builds our squeue, sacct and sinfo commands, and parses their output from Slurm 20.11 on.

`--json` is no use: older versions lack it, and 22.05's ignores the filters.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from gpudeck.common.units import parse_size
from gpudeck.engine.model.cluster import Stock

# Names, paths and comments may hold any ordinary character, newlines too.
FIELD, RECORD = "\x1f", "\x1e"
OVER = frozenset(
    ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL")
) | {"PREEMPTED", "DEADLINE", "REVOKED", "LAUNCH_FAILED"}
TO_RUN = frozenset(
    ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
) | {"EXPEDITING"}  # from 25.11, after --requeue=expedite
SQUEUE_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "State", "Reason", "exit_code", "SubmitTime"),
    *("StartTime", "EndTime", "NodeList", "Partition", "tres-per-node", "STDOUT", "WorkDir"),
    *("Comment", "Command", "Name", "STDERR", "BatchFlag", "BatchHost", "tres-alloc"),
    *("tres-per-job", "tres-per-task", "NumTasks", "TimeLimit", "Account", "QOS"),
    *("Dependency", "RestartCnt"),
)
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
    gpus: int = 0  # on all its nodes, as are `cpus` and `memory`
    output: str = ""
    cwd: str = ""
    comment: str = ""
    command: str = ""
    name: str = ""
    error: str = ""  # the pattern of its file for errors, as `output` is for its output
    batch: bool = True  # it runs a script, and not srun's or salloc's terminal
    host: str = ""  # the node that runs its script
    node_count: int = 1
    cpus: int = 0
    memory: int = 0
    time_limit: float | None = None
    account: str = ""
    qos: str = ""
    dependency: str = ""
    restarts: int = 0
    limit: str = ""  # in words, the limit that it waits for
    # From sacct only.
    accounted: bool = False
    ours: bool = False  # some deck submitted it
    elapsed: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None  # on one node


def _format(fields: str) -> str:
    return ",".join(f"{name}:{FIELD}" for name in fields.split()) + RECORD


def _records(output: str, width: int) -> Iterator[list[str]]:
    for record in output.split(RECORD):
        fields = ["" if f in ("(null)", "N/A") else f for f in record.lstrip("\n").split(FIELD)]
        if len(fields) == width + 1:
            yield fields[:width]


def squeue_command() -> list[str]:
    scope = ["--all", "--array", "--states=all", f"--user={os.getuid()}"]
    return ["squeue", "--noheader", *scope, f"--Format={_format(' '.join(SQUEUE_FIELDS))}"]


def parse_squeue(output: str) -> dict[str, SlurmJob]:
    rows = (
        dict(zip(SQUEUE_FIELDS, row, strict=True)) for row in _records(output, len(SQUEUE_FIELDS))
    )
    return {job.id: job for job in map(_queued_job, rows)}


def _queued_job(row: Mapping[str, str]) -> SlurmJob:
    number, task = row["JobID"], row["ArrayTaskID"]
    job = SlurmJob(
        f"{row['ArrayJobID']}_{task}" if task.isdecimal() else number,
        row["State"],
        row["Reason"],
        *exit_status(row["exit_code"]),
        number=_count(number),
        submitted_at=moment(row["SubmitTime"]),
        started_at=moment(row["StartTime"]),
        ended_at=moment(row["EndTime"]),
        nodes=row["NodeList"],
        partition=row["Partition"],
        output=row["STDOUT"],
        cwd=row["WorkDir"],
        comment=row["Comment"],
        command=row["Command"],
        name=row["Name"],
        error=row["STDERR"],
        batch=row["BatchFlag"] != "0",
        host=row["BatchHost"].removeprefix("n/a"),
        time_limit=seconds(row["TimeLimit"]),
        account=row["Account"],
        qos=row["QOS"],
        dependency=row["Dependency"],
        restarts=_count(row["RestartCnt"]),
    )
    job = with_resources(job, row["tres-alloc"])
    if job.gpus:
        return job
    # Where a site does not account for GPUs, only the request tells of them.
    times = {"job": 1, "node": job.node_count, "task": _count(row["NumTasks"]) or 1}
    asked = (sum(_gpus(row[f"tres-per-{per}"]).values()) * count for per, count in times.items())
    return job._replace(gpus=max(asked))


def with_resources(job: SlurmJob, text: str) -> SlurmJob:
    """Return the job with the totals in the likes of `cpu=2,mem=1G,node=1,gres/gpu=2`."""
    gpus, cpus, memory, nodes = _totals(text)
    return job._replace(gpus=gpus, cpus=cpus, memory=memory, node_count=nodes)


@lru_cache(maxsize=64)  # the tasks of an array ask alike
def _totals(text: str) -> tuple[int, int, int, int]:
    amounts, gpus = tres(text), _gpus(text)
    return (
        gpus.get("") or sum(gpus.values()),  # the count with no type is of all types
        _count(amounts.get("cpu", "")),
        size(amounts.get("mem", "")),
        _count(amounts.get("node", "")) or 1,
    )


def sacct_command(ids: Iterable[str]) -> list[str]:
    jobs = ",".join(sorted({job.partition("_")[0] for job in ids}))
    fields = "--format=JobID,State,ExitCode,End"
    return ["sacct", "--noheader", "--parsable2", "--allocations", f"--jobs={jobs}", fields]


def parse_sacct(output: str) -> dict[str, SlurmJob]:
    jobs = {}
    for line in output.splitlines():
        if len(fields := line.split("|")) == 4 and fields[1]:
            state = fields[1].split()[0].rstrip("+")  # as in "CANCELLED by 1041"
            for job in tasks_in(fields[0]):
                found = SlurmJob(job, state, "", *exit_status(fields[2]))
                jobs[job] = found._replace(ended_at=moment(fields[3]))
    return jobs


def sinfo_command() -> list[str]:
    fields = _format("NodeList Partition StateLong Gres GresUsed CPUsState Memory AllocMem Reason")
    return ["sinfo", "--noheader", "--Node", f"--Format={fields}"]


def parse_sinfo(output: str) -> tuple[Stock, ...]:
    stock = []
    for node, partition, state, gres, gres_used, cpus, memory, taken, reason in _records(output, 9):
        closed = state.endswith(("*", "$")) or any(word in state for word in _OUT_OF_SERVICE)
        note = state.rstrip("*~#!%$@^-") + (f": {reason}" if reason not in ("", "none") else "")
        lacking = "CPU" if cpus.split("/")[1:2] == ["0"] else None
        lacking = lacking or ("memory" if _count(taken) >= _count(memory) > 0 else None)
        present, in_use = _gpus(gres), _gpus(gres_used)
        for kind, total in present.items():
            used = min(total, sum(in_use.values()) if len(present) == 1 else in_use.get(kind, 0))
            entry = Stock(partition.rstrip("*"), node, kind, total - used, used, 0)
            if closed:
                entry = entry._replace(free=0, drained=entry.free, note=note)
            elif lacking and entry.free:
                entry = entry._replace(free=0, barred=entry.free, note=f"no {lacking} left")
            stock.append(entry)
    return tuple(sorted(stock, key=lambda entry: entry.partition))


def _gpus(gres: str) -> dict[str, int]:
    """Count GPUs by type, from the likes of `gpu:a100:4(S:0-1),gpu:2` and `gres/gpu=2`."""
    counts: dict[str, int] = {}
    for kind, count in _GPUS.findall(re.sub(r"\([^)]*\)", "", gres)):
        counts[kind] = counts.get(kind, 0) + int(count)
    return counts


def exit_status(text: str) -> tuple[int | None, int | None]:
    """Return the exit code and signal in a raw wait status, or in `code:signal`."""
    if re.fullmatch(r"\d+:\d+", text):
        code, signal = map(int, text.split(":"))
    elif text.isdecimal() and int(text) < 1 << 16:
        code, signal = int(text) >> 8, int(text) & 0x7F
    else:
        return None, None
    return (code, None) if not signal else (None, signal if signal <= 64 else None)


def tasks_in(job: str) -> list[str]:
    """List the ids in `12_[3-5,8-20:4%2]`, as sacct writes the tasks that never started."""
    array, _, tasks = job.partition("_[")
    spans = re.findall(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", tasks.partition("%")[0])
    ranges = (
        range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans
    )
    return [f"{array}_{task}" for span in ranges for task in span] if tasks else [job]


def task_ranges(tasks: Iterable[int]) -> str:
    """Write the indices of tasks like `0-3,8`."""
    runs = groupby(enumerate(sorted(set(tasks))), lambda pair: pair[1] - pair[0])
    spans = ([task for _, task in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def compact_ids(names: Iterable[str]) -> list[str]:
    """Write the tasks of each array as one id, like `12_[0-3,8]`, which is one request to Slurm."""
    tasks: dict[str, list[int]] = {}
    for array, _, task in (name.partition("_") for name in names):
        tasks.setdefault(array, []).extend([int(task)] if task else [])
    return [f"{array}_[{task_ranges(each)}]" if each else array for array, each in tasks.items()]


def tres(text: str) -> dict[str, str]:
    """Read a list of resources such as `cpu=2,mem=1G`."""
    return dict(part.rpartition("=")[::2] for part in text.split(",") if "=" in part)


def size(text: str) -> int:
    """Return the bytes in the likes of `1.50G`, or 0."""
    try:
        return parse_size(text)
    except ValueError:
        return 0


def seconds(text: str) -> float | None:
    """Read a duration of the form `[[days-]hours:]minutes:seconds`."""
    if not (found := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)):
        return None
    return sum(
        float(n) * unit for n, unit in zip(found.groups("0"), (86400, 3600, 60, 1), strict=True)
    )


def moment(text: str) -> float | None:
    """Read a time, which we ask Slurm to write in seconds since the epoch."""
    return float(text) if text.isdecimal() and int(text) else None


def _count(text: str) -> int:
    return int(text) if text.isdecimal() else 0
