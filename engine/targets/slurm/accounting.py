"""Asks sacct about jobs that have ended: how they ended, what they used, and where they wrote."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from gpudeck.common.files import open_regular
from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.client import call, client_variables
from gpudeck.engine.targets.slurm.queries import FIELD, SlurmJob
from gpudeck.engine.targets.slurm.script import token_of

TIMEOUT, HISTORY_TIMEOUT = 15.0, 120.0
_FIELDS = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "Submit", "Start", "End", "ElapsedRaw"),
    *("TimelimitRaw", "AllocTRES", "ReqTRES", "TotalCPU", "MaxRSS", "TRESUsageInTot", "NNodes"),
    *("NodeList", "Partition", "WorkDir", "Comment", "JobName"),
)
_NEWER_FIELDS = ("SubmitLine", "StdOut", "StdErr")  # from 21.08, and from 24.05
_IDS_IN_A_CALL = 2000
_SCRIPT_HEAD = 1 << 16


def accounted(
    environment: Mapping[str, str], *, ids: Iterable[str] = (), since: float | None = None
) -> dict[str, SlurmJob]:
    """Return these jobs with all of their arrays, or the user's jobs since a time, by id."""
    fields = [*_FIELDS, *_newer_fields(tuple(client_variables(environment).items()))]
    command = ["sacct", "--noheader", "--parsable", f"--delimiter={FIELD}", f"--user={os.getuid()}"]
    command.append(f"--format={','.join(fields)}")
    arrays = sorted({name.partition("_")[0] for name in ids})
    pages = (arrays[at : at + _IDS_IN_A_CALL] for at in range(0, len(arrays), _IDS_IN_A_CALL))
    scopes = [[f"--jobs={','.join(page)}"] for page in pages]
    if since is not None:
        start = time.strftime("%FT%T", time.localtime(max(since, 86400)))
        scopes = [[f"--starttime={start}", "--endtime=now"]]
    timeout = TIMEOUT if since is None else HISTORY_TIMEOUT
    output = "".join(call([*command, *scope], environment, timeout=timeout) for scope in scopes)
    return parse_accounts(output, fields)


def parse_accounts(output: str, fields: Sequence[str]) -> dict[str, SlurmJob]:
    """Read sacct's lines, in which each job is followed by its steps."""
    jobs: dict[str, SlurmJob] = {}
    for row in _rows(output, fields):
        name, _, step = row["JobID"].partition(".")
        name = name if "_" in name else row["JobIDRaw"].partition(".")[0]  # `12+1` is job 13
        if not step and row["State"] and row["WorkDir"]:  # a short job's end may arrive first
            job = _job(row)
            jobs.update((task, job._replace(id=task)) for task in queries.tasks_in(name))
        elif step and name in jobs:
            peak = max(_peak(row), jobs[name].peak_memory or 0) or None
            batch = jobs[name].batch or step == "batch"
            jobs[name] = jobs[name]._replace(peak_memory=peak, batch=batch)
    return jobs


def _rows(output: str, fields: Sequence[str]) -> Iterator[dict[str, str]]:
    """Cut by counting fields, as a name or a command may hold a newline."""
    values = output.split(FIELD)
    for start in range(0, len(values) - len(fields), len(fields)):
        row = dict(zip(fields, values[start : start + len(fields)], strict=True))
        row["JobID"] = row["JobID"].lstrip("\n")
        if re.match(r"\d+", row["JobID"]) and re.match(r"\d+", row["JobIDRaw"]):
            yield row


def _job(row: Mapping[str, str]) -> SlurmJob:
    line, cwd = row.get("SubmitLine", ""), row["WorkDir"]
    state = row["State"].split()[0].rstrip("+")  # as in "CANCELLED by 1041"
    marked = (row["Comment"], row.get("StdOut", ""), *line.split())
    ours = any(token_of(SlurmJob("", "", comment=word, output=word)) for word in marked)
    command, output, error = ("", "", "") if ours else _submitted(line, cwd)
    if row.get("StdOut"):
        output, error = row["StdOut"], row.get("StdErr", "")
    limit, elapsed = row["TimelimitRaw"], row["ElapsedRaw"]
    job = SlurmJob("", state, "", *queries.exit_status(row["ExitCode"]))._replace(
        number=int(row["JobIDRaw"]),
        submitted_at=queries.moment(row["Submit"]),
        started_at=queries.moment(row["Start"]),
        ended_at=queries.moment(row["End"]),
        elapsed=float(elapsed) if elapsed.isdecimal() else None,
        time_limit=int(limit) * 60.0 if limit.isdecimal() else None,
        cpu_seconds=queries.seconds(row["TotalCPU"]) or None,  # 0 where the site gathers none
        nodes="" if row["NodeList"] == "None assigned" else row["NodeList"],
        partition=row["Partition"],
        cwd=cwd,
        name=row["JobName"],
        command=command,
        output=output,
        error=error,
        batch=False,
        accounted=True,
        ours=ours,
    )
    return queries.with_resources(job, row["AllocTRES"] or row["ReqTRES"])


def _peak(step: Mapping[str, str]) -> int:
    """Return the most memory that a step used on a node. MaxRSS is that of one task alone."""
    total = queries.size(queries.tres(step["TRESUsageInTot"]).get("mem", ""))
    nodes = int(step["NNodes"]) if step["NNodes"].isdecimal() else 1
    return max(queries.size(step["MaxRSS"]), total // max(1, nodes))


@lru_cache(maxsize=64)
def _submitted(line: str, cwd: str) -> tuple[str, str, str]:
    """Return what an sbatch command ran, and its --output and --error or else its script's.

    Slurm keeps the line without its quotes, and the script is read as it is now.
    """
    options, _, command = line.partition(" --wrap")
    words, directives, command = options.split(), list[str](), command[1:]
    for at, word in enumerate(words[1:], 1):
        with suppress(OSError, ValueError), open_regular(os.path.join(cwd, word)) as file:
            if (head := file.read(_SCRIPT_HEAD)).startswith(b"#!"):
                command, directives = " ".join(words[at:]), _directives(os.fsdecode(head))
                words = words[:at]
                break
    said = " ".join((*directives, *words))

    def last(short: str, long: str) -> str:
        found = re.findall(rf"""(?:^| )(?:-{short} ?|--{long}[= ])(".*?"|'.*?'|\S+)""", said)
        return found[-1].strip("\"'") if found else ""

    return command, last("o", "output"), last("e", "error")


def _directives(script: str) -> list[str]:
    found = []
    for line in script.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            found.append(" ".join(line.removeprefix("#SBATCH").partition(" #")[0].split()))
    return found


@lru_cache(maxsize=1)
def _newer_fields(variables: tuple[tuple[str, str], ...]) -> list[str]:
    """List those that this sacct has. It answers by itself, without the database."""
    known = call(["sacct", "--helpformat"], dict(variables), timeout=TIMEOUT).split()
    return [field for field in _NEWER_FIELDS if field in known]
